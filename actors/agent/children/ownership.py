"""How an owner and its children stay in step.

Invariant: a child exists only under a ticket, a random id that its owner has recorded. Creating a
child only writes that record. The child comes into being at its first request, within which it
asks the owner for the ticket, and the id of its life then begins with the ticket. The turn that
removes a record also sends the order to destroy that life. So the order either waits for the
child's first turn and undoes it, or comes earlier, and then the child finds no record.
"""

import secrets
from collections.abc import Sequence

from msgspec import Struct, msgpack

from actors.agent.instance import Instance
from actors.agent.jobs.api import Jobs
from actors.agent.jobs.timing import Retry
from actors.agent.messaging.outbox import Outbox
from actors.agent.messaging.references import Ask
from actors.agent.turns import due_times
from actors.agent.turns.turn import Turn
from actors.errors import LimitExceeded, NotFound, Unavailable
from actors.protocol import agent_ids
from actors.protocol.messages import Arguments, Deliver, Destroy, Failure, FindChild, Inspect
from actors.storage.changes import HEAD

CHILDREN_PART = "children"
"""The ticket of each child, by `KIND/NAME`."""
CHILD_DESTROYED = "_child_destroyed"
"""The method that runs the owner's hooks. A child that another destroys sends it."""
MOST_CHILDREN = 100_000
"""One turn has to order them all destroyed."""

_COUNT = "count"
_TICKET_LENGTH = 16
_USED_TICKET = "used-ticket"
"""The head field that keeps a destroyed child from returning before its owner has heard."""


class _Record(Struct, array_like=True):
    ticket: str
    former: list[str]
    """The tickets of deleted children of the same name, which may not be destroyed yet."""


def no_such_child(child: str) -> NotFound:
    kind, name = child.partition("/")[0], agent_ids.name_of(child)
    return NotFound(f"{agent_ids.owner_of(child)} has no child {kind}/{name}.")


# The owner's side


def ticket_of(owner: Instance, child: str) -> str | None:
    stored = owner.records(CHILDREN_PART).get(_field(child))
    return stored.decode() if stored else None


def tickets(owner: Instance, turn: Turn) -> dict[str, str]:
    """The ticket of each child, by its id, in order."""
    return {
        _child_at(owner, field): ticket.decode()
        for field, ticket in owner.buffer.read_all(CHILDREN_PART, turn.changes).items()
        if field != _COUNT
    }


def record(owner: Instance, child: str) -> str:
    records, ticket = owner.records(CHILDREN_PART), secrets.token_hex(_TICKET_LENGTH // 2)
    if (count := int(records.get(_COUNT) or 0)) >= MOST_CHILDREN:
        raise LimitExceeded(f"An agent may have {MOST_CHILDREN:,} children. Delete some first.")
    records.put(_COUNT, b"%d" % (count + 1))
    records.put(_field(child), ticket.encode())
    return ticket


def is_uncommitted(child: str, turn: Turn) -> bool:
    return turn.changes.parts.get(CHILDREN_PART, {}).get(_field(child)) is not None


def delete(owner: Instance, turn: Turn, child: str, ticket: str) -> None:
    _forget(owner, child)
    owner.get(Outbox).send_destroy(turn, child, ticket)
    if "child_destroyed" in owner.definition.events:
        owner.get(Jobs).enqueue(turn, (CHILD_DESTROYED, _naming(owner, child)), Retry(attempts=1))


def look_up(owner: Instance, child: str) -> bytes | None:
    """Answer `FindChild` from what has committed. This needs neither a turn nor the app's code."""
    [ticket] = owner.buffer.read(CHILDREN_PART, [_field(child)], None)
    if ticket is None:
        return None
    return msgpack.encode(_Record(ticket.decode(), former_tickets(owner, child)))


def former_tickets(owner: Instance, child: str) -> list[str]:
    has_sends = due_times.SENDS in owner.due_times.times
    return owner.get(Outbox).waiting_destroys(child) if has_sends else []


def admit_delivery(owner: Instance, delivery: Deliver) -> Deliver:
    """Drop the sends of a child that has been deleted, and forget one that says it is gone."""
    child = delivery.sender
    if child is None or agent_ids.owner_of(child) != owner.id:
        return delivery
    ticket = ticket_of(owner, child)
    sends = [send for send in delivery.sends if ticket and send.life.startswith(ticket)]
    if any(send.method == CHILD_DESTROYED for send in sends):
        _forget(owner, child)
    return Deliver(sends, child)


def _forget(owner: Instance, child: str) -> None:
    records = owner.records(CHILDREN_PART)
    records.put(_COUNT, b"%d" % (int(records.get(_COUNT) or 0) - 1))
    records.put(_field(child), None)


def _field(child: str) -> str:
    return f"{child.partition('/')[0]}/{child.rpartition('/')[2]}"


def _child_at(owner: Instance, field: str) -> str:
    kind, _, encoded_name = field.partition("/")
    return agent_ids.child_id(owner.id, kind, "") + encoded_name


# The child's side


async def ask_for_ticket(child: Instance, turn: Turn) -> str | None:
    """The ticket under which the child may come into being, if its owner has one."""
    await turn.own_task()
    found = await _find(child.host.ask, child.id, child.limits.call_seconds)
    if found is None:
        return None
    [used] = await child.host.store.read_head(child.id, [_USED_TICKET])
    return None if used == found.ticket.encode() else found.ticket


# Either side


def before_destroy(instance: Instance, turn: Turn, *, by_owner: bool) -> bool:
    """Order the agent's children destroyed, and tell its owner. Say whether anything was sent."""
    children = tickets(instance, turn)
    for child, ticket in children.items():
        instance.get(Outbox).send_destroy(turn, child, ticket)
    if by_owner or instance.owner is None or instance.life is None:
        return bool(children)
    instance.get(Outbox).add(turn, instance.owner, CHILD_DESTROYED, _naming(instance, instance.id))
    turn.changes.put(HEAD, _USED_TICKET, instance.life[:_TICKET_LENGTH].encode())
    return True


def _naming(instance: Instance, child: str) -> Arguments:
    return instance.definition.method(CHILD_DESTROYED).signature.pack([child], {})


# Callers


async def require_child(ask: Ask, child: str, seconds: float) -> None:
    """Raise `NotFound` unless the child's owner has it."""
    if (found := await _find(ask, child, seconds)) is None:
        raise no_such_child(child)
    await destroy_now(ask, child, found.former, seconds)


async def destroy_now(ask: Ask, child: str, former: Sequence[str], seconds: float) -> None:
    """Without this, a request for a new child could reach the deleted one whose name it has."""
    for ticket in former:
        if isinstance(result := await ask(child, Inspect(Destroy(ticket)), seconds), Failure):
            raise Unavailable(f"An earlier {child} has yet to be destroyed: {result.message}")


async def _find(ask: Ask, child: str, seconds: float) -> _Record | None:
    owner = agent_ids.owner_of(child)
    assert owner is not None
    result = await ask(owner, FindChild(child), seconds)
    if isinstance(result, Failure) and result.code != NotFound.code:
        raise Unavailable(f"The owner of {child} could not be asked for it: {result.message}")
    return msgpack.decode(result, type=_Record) if isinstance(result, bytes) else None
