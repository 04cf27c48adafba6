"""What an operator asks of an agent. Each request is a turn in which none of the app's code runs.

They therefore work on an agent that cannot start.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from actors.agent import lifecycle
from actors.agent.children import ownership
from actors.agent.dispatch.streams import ResponseStream
from actors.agent.instance import SENT, Instance
from actors.agent.jobs.api import Jobs
from actors.agent.messaging.dedup_gc import INBOX_PART
from actors.agent.messaging.outbox import SEND_PREFIX, SENDS_PART, Outbox
from actors.agent.turns import due_times
from actors.agent.turns.tasks import become_task
from actors.agent.turns.turn import Turn
from actors.errors import LimitExceeded, NotFound, Unavailable, UserError
from actors.protocol import messages
from actors.storage.changes import HEAD, KEEP, Changes, at_once
from actors.storage.head import FIRST_LIFE, LIFE, REPLACED


def missing(agent: str) -> NotFound:
    return NotFound(f"There is no agent {agent}.")


def taken(agent: str) -> UserError:
    return UserError(
        f"{agent} exists. Import under another name, or ask to replace it.", status=409
    )


async def handle(
    instance: Instance, turn: Turn, request: messages.Inspect, stream: ResponseStream
) -> bytes | None:
    action = request.action
    ticket = action.ticket if isinstance(action, messages.Destroy) else None
    if ticket and not instance.is_in_life(ticket):
        return None
    has_only_history = instance.first_life and isinstance(action, messages.Destroy)
    if instance.life is None and not has_only_history and not isinstance(action, messages.Replace):
        raise missing(instance.id)
    match action:
        case messages.Query():
            from actors.agent.dispatch import admin_sql  # SQLite is slow to import.

            return admin_sql.run(instance, turn, action)
        case messages.RetryJob():
            instance.get(Jobs).retry(turn, action.id)
        case messages.CancelJob() if action.id.startswith(SEND_PREFIX):
            if not instance.get(Outbox).drop(action.id.removeprefix(SEND_PREFIX)):
                raise NotFound(f"There are no stuck sends {action.id!r}.")
        case messages.CancelJob():
            if not instance.get(Jobs).cancel(turn, action.id):
                raise NotFound(f"There is no job {action.id!r}.")
        case messages.Sleep():
            turn.output(instance.host.put_to_sleep, instance.id)
        case messages.Destroy():
            lifecycle.destroy(instance, turn, by_owner=ticket is not None)
        case messages.Hold():
            with _paused(instance):
                await _hold(turn, action, stream)
        case messages.Replace():
            with _paused(instance):
                await _replace(instance, await _under_ticket(instance, turn, action))
    return None


@contextmanager
def _paused(instance: Instance) -> Iterator[None]:
    instance.is_paused = True
    try:
        yield
    finally:
        instance.is_paused = False


async def _hold(turn: Turn, action: messages.Hold, stream: ResponseStream) -> None:
    """Send an empty piece once all is stored, then keep the turn until the reader has gone."""
    await become_task()  # Not `own_task`, because this wait has its own deadline.
    stream.put(b"")
    await turn.commit()
    with suppress(TimeoutError):
        async with asyncio.timeout(action.seconds):
            return await stream.abandoned()
    raise LimitExceeded(f"The export took more than {action.seconds:g} s, so the agent went on.")


async def _under_ticket(instance: Instance, turn: Turn, new: messages.Replace) -> messages.Replace:
    """Only a child that its owner has can be replaced, and it stays that child."""
    if instance.owner is None:
        return new
    if (ticket := await ownership.ask_for_ticket(instance, turn)) is None:
        raise ownership.no_such_child(instance.id)
    return new if new.life.startswith(ticket) else replace(new, life=ticket + new.life)


async def _replace(instance: Instance, new: messages.Replace) -> None:
    """End this activation with a commit that swaps in the staged parts.

    The router then sends the request again, and the next activation answers it.
    """
    await become_task()
    [last] = await instance.host.store.read_head(instance.id, [REPLACED])
    if last and last.split()[0] == new.id.encode():
        return
    first_life = instance.first_life or (instance.life.encode() if instance.life else None)
    if new.first_life not in (None, first_life):
        raise NotFound(f"{instance.id} was destroyed meanwhile, and its history with it.")
    if instance.life and not new.overwrite:
        raise taken(instance.id)
    if SENDS_PART in new.staged and due_times.SENDS in instance.due_times.times:
        raise Unavailable(f"{instance.id} still has messages to send. Try again once it has.")
    replaced = new.id
    if new.first_life and (cold := instance.host.store.cold):  # So that it can be undone.
        await instance.buffer.stored()
        replaced += f" {await cold.checkpoint(instance.limits.call_seconds / 2)}"
    if instance.closed:
        raise asyncio.CancelledError

    changes = Changes()
    # The present records of received sends and of children match other agents as they are now.
    kept = instance.buffer.parts & {INBOX_PART, ownership.CHILDREN_PART}
    moves = {staged: part for part, staged in new.staged.items() if part not in kept}
    if first_life:
        changes.put(HEAD, FIRST_LIFE, first_life)  # Its history goes on.
    lifecycle.erase(instance, lifecycle.RESTARTED, "The agent was imported or restored.", kept)
    instance.life = new.life
    changes.moves = moves
    changes.update(HEAD, new.head | {REPLACED: replaced.encode()})
    changes.update(HEAD, {LIFE: new.life.encode(), SENT: b"%d" % max(instance.sent, new.sent)})
    now = at_once(instance.host.clock.now())
    # A child starts right away, because its owner may keep track of what it holds.
    instance.due_times.set(due_times.JOBS, now if instance.owner else new.jobs_due, changes)
    if SENDS_PART in new.staged:
        instance.due_times.set(due_times.SENDS, now, changes)
    changes.expiries = dict.fromkeys((HEAD, INBOX_PART, *moves.values()), KEEP)
    changes.listed = True
    instance.buffer.add(changes)
