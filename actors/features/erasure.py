"""Says what belongs to a user, and orders it erased. An ingress carries the order out."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import ClassVar

from actors.agent.definition.agent_definition import BUILT_IN
from actors.agent.definition.registry import AppRegistry
from actors.agent.turns.turn import current_turn
from actors.errors import InvalidInput
from actors.protocol.agent_ids import lineage, owner_of
from actors.security.hashing import full_hash, short_hash
from actors.security.secrets import Vault
from actors.storage.erasures import Erasure, Erasures

_GRANTS_KIND = "roost-mcp-grants"
_POLL_SECONDS = 0.05
_WAIT_SECONDS = 20


class NewOrder:
    """Lets the eraser of this process, if it has one, begin without waiting for its next look."""

    event: ClassVar[asyncio.Event | None] = None


class Subjects:
    """Tells whether something belongs to one of the users of these erasures."""

    def __init__(self, app: AppRegistry, erasures: Iterable[Erasure] = ()) -> None:
        self._app = app
        self.users: set[str] = set()
        self.agents: set[str] = set()
        for each in erasures:
            self.users.add(each.user)
            self.agents.update(each.agents)

    def has_user(self, id: str | None) -> bool:
        return bool(self.users and id and full_hash(id) in self.users)

    def has_agent(self, id: str | None) -> bool:
        return bool(self.agents and id) and is_among(id or "", self.agents)

    def has_run(self, agent: str | None, requester: str | None) -> bool:
        """What they started in another user's agent is that user's."""
        is_shared = agent is None or self._app.owning_user(agent) is None
        return self.has_agent(agent) or (is_shared and self.has_user(requester))


def is_among(agent: str, hashes: set[str]) -> bool:
    """Whether the agent, or one of its owners, has one of these hashes."""
    return any(full_hash(each) in hashes for each in lineage(agent))


def refuse_if_erased(agent: str, since_backup: Iterable[Erasure]) -> None:
    if any(is_among(agent, {*each.agents}) for each in since_backup):
        raise InvalidInput(f"{agent} belongs to a user who has been erased since this backup.")


def describe(app: AppRegistry, user: str, kinds: Iterable[str], others: Sequence[str]) -> Erasure:
    """`kinds` name their agents after users, and `others` are the ids of further agents."""
    if not (isinstance(user, str) and user) or user != user.encode(errors="replace").decode():
        raise InvalidInput(f"A user's id must be text that is not empty, not {user!r}.")
    if isinstance(others, str):
        raise InvalidInput(f'agents= takes a list of ids, such as ["{others}"].')
    # An id that is spelled like the name of a child would name a child of someone else's.
    agents = [id for kind in kinds if owner_of(id := f"{kind}/{user}") is None]
    agents += (app.checked_id(_not_built_in(id)) for id in others)
    agents.append(f"{_GRANTS_KIND}/{short_hash(user)}")
    return Erasure(full_hash(user), sorted(set(map(full_hash, agents))), time.time())


async def order(erasure: Erasure) -> Erasure:
    """In a turn this does not wait, since the agent that asks may be one of those that go."""
    erasures, turn = Erasures(Vault.running().app_store), current_turn.get()
    if turn:
        await turn.lock.buffer.stored()
    await erasures.order(erasure)
    if NewOrder.event:
        NewOrder.event.set()
    deadline = time.monotonic() + _WAIT_SECONDS
    while not (turn or erasure.destroyed) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        erasure = await erasures.get(erasure.id) or erasure
    return erasure


def _not_built_in(id: str) -> str:
    if not isinstance(id, str) or id.startswith(BUILT_IN):
        raise InvalidInput(f"Give one of the app's own agents as KIND/NAME, not {id!r}.")
    return id
