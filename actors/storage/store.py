"""What the rest of Roost needs of a store. Redis is the real one; tests may use memory."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from actors.storage.changes import Changes
from actors.storage.objects.store import ObjectStore

Problem = Literal["stuck-turn", "stuck-send", "cannot-start", "damaged"]
Flag = Problem | Literal["long-job"]
"""A long job is no problem. It explains why its agent's due time is long past."""

DAMAGED_SECONDS = 3600
"""How long an agent is listed after one of its objects was found missing or damaged."""

TOMBSTONE_SECONDS = 3600
"""How long the head of an agent that does not exist is kept, to recognise resends."""

STAGED_SECONDS = 3600
"""How long a staged part is kept if no commit uses it."""

_RETRY_SECONDS = 0.05

T = TypeVar("T")


class StoreUnavailable(Exception):
    """The store did not answer, or cannot take writes now. Trying again is safe."""


class StoreFull(StoreUnavailable):
    """The store has no room for more data. Nothing was written."""


class ReadFailed(StoreUnavailable):
    """A blocking read gave up."""


async def retry_until(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Repeat the attempt while the store is unavailable, for at most that many seconds."""
    deadline = (loop := asyncio.get_running_loop()).time() + seconds
    while True:
        try:
            return await attempt()
        except StoreUnavailable:
            if loop.time() > deadline:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


class Commit(Struct, gc=False):
    agent: str
    token: str
    sequence: int
    changes: Changes


class Claim(NamedTuple):
    previous_owner: str | None
    head: dict[str, bytes] | None
    """None if the claim was refused, because `previous_owner` still owns the agent."""


class ColdTier(Protocol):
    """The agents, and the pages of large databases, that are in the object store alone."""

    async def thaw(self, agent: str, token: str, stub: dict[str, bytes]) -> dict[str, bytes] | None:
        """Load a cold agent after claiming it. Give its head, or None if the claim was lost."""

    def fill_pages(
        self, agent: str, fields: Sequence[str], values: list[bytes | None]
    ) -> list[bytes | None]:
        """Add the pages that Redis lacks to those that it has. This blocks."""

    def own_time(self) -> float:
        """A monotonic clock that stands still during `fill_pages`."""

    async def wait_for_room(self) -> None:
        """Redis is full. Wait while it is likely that idle agents are about to make room."""

    async def checkpoint(self, seconds: float, agent: str = "") -> int:
        """Wait until history has all that was committed, and return that moment.

        With `agent`, also wait until that agent's image is up to date.
        """

    def pinned(self, agent: str) -> AbstractAsyncContextManager[None]:
        """Keep the agent's objects from being deleted. Read the name of its image only inside."""

    async def schedule_tidying(self, agent: str, when: float) -> None:
        """Have the objects of the agent that nothing names looked for, by that time."""

    async def discard(self, agent: str) -> bool:
        """Destroy a cold agent without loading it. Return False if it is not cold."""


class Store(Protocol):
    cold: ColdTier | None
    """None if agents never leave this store."""
    objects: ObjectStore | None
    """The app's object store, if it has one."""
    reads_may_lag: bool
    """Whether `read` may miss another process's commit, as it may just after a failover."""
    has_room: asyncio.Event
    """Cleared while the store is known to be full. Claims and commits succeed all the same, so
    that reads and deletes work: it is for each turn to hold back what would add data."""

    async def owner(self, agent: str) -> str | None:
        """The host that owns the agent, which may have died."""

    async def read_head(self, agent: str, fields: Sequence[str]) -> list[bytes | None]: ...

    async def annotate(self, agent: str, field: str, value: bytes) -> None:
        """Set a head field without owning the agent, if it has a head. Its next host reads it."""

    async def flag(self, problem: Flag, agent: str, seconds: float) -> None:
        """List the agent as having this problem for that long. With 0, take it off the list."""

    async def flagged(self, problem: Flag, limit: int) -> tuple[int, list[str]]:
        """How many agents have this problem now, and up to `limit` of them."""

    async def exists(self, agent: str) -> bool: ...

    async def claim(self, agent: str, host: str, token: str, *, fenced: str | None) -> Claim:
        """Take the agent, if its owner is nobody, `host` or `fenced`. Older tokens stop working."""

    async def commit(self, commits: Sequence[Commit]) -> Sequence[int]:
        """Store each commit that has the current token and the next sequence number.

        The result for each is true if it is stored now, or was stored by an earlier attempt.
        """

    def try_commit(
        self, commits: Sequence[Commit], answered: Callable[[Sequence[int] | None], None]
    ) -> bool:
        """Start `commit` without a task, or return False. After a failure, `answered` gets None."""

    async def stage(self, agent: str, part: str, fields: Mapping[str, bytes]) -> None:
        """Add to a part that nothing reads. It expires, unless a commit renames it."""

    async def size(self, agent: str, part: str) -> int:
        """The sum of `size_of` over a part, which nothing may change meanwhile."""

    async def due(self, until: float, *, with_all_ready: bool = False) -> list[tuple[str, float]]:
        """The agents that have work due by then, each with the time at which it is due.

        `with_all_ready` adds those whose work became ready later, as after the clock went back.
        """

    async def agents(self, *, prefix: str, after: str, limit: int) -> list[str]:
        """A page of the agents that exist, in order."""

    # Reads block, because `self.kv` and SQLite ask for data in the middle of plain functions.
    # On an event loop they raise `ReadFailed` after a brief wait.

    def read(self, agent: str, part: str, fields: Sequence[str]) -> list[bytes | None]: ...

    def fields(self, agent: str, part: str) -> list[str]: ...
