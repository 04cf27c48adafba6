"""What a commit carries.

An agent's storage is a set of *parts*, each a map from text fields to bytes. The head is read
whole at every activation; the other parts are read when they are needed.
"""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import TypeVar

from msgspec import Struct

T = TypeVar("T")

HEAD = "head"
PAGES = "pages"

PAGE_COUNT = "count"
"""The one field among the pages that is not a page."""

LARGE_PAGES = 16_384
"""A database with more pages than this, 64 MiB, need not be in Redis whole while it is in use."""

STATE = "state"
"""The head field that holds the agent's state."""

NEVER = float("inf")
"""The due time of an agent with no work left."""

_AT_ONCE_SHIFT = 2.0**33

FIELD_OVERHEAD = 64

KEEP = 0
"""The expiry of a part that must never expire."""

Writes = dict[str, bytes | None]
"""New values by field; None deletes."""

_NO_MOVES: Mapping[str, str] = MappingProxyType({})


def size_of(field: str, value: bytes | None) -> int:
    """About what a field takes in Redis."""
    return 0 if value is None else len(field.encode()) + len(value) + FIELD_OVERHEAD


def at_once(since: float) -> float:
    """The due time of work that is ready now. It is negative, so no step of the clock delays it."""
    return since - _AT_ONCE_SHIFT


def due_by(
    times: Iterable[tuple[str, float]], until: float, with_all_ready: bool
) -> list[tuple[str, float]]:
    """Read due times from the index, as `Store.due` gives them."""
    found = ((agent, when + _AT_ONCE_SHIFT * (when < 0), when < 0) for agent, when in times)
    return [
        (agent, when) for agent, when, ready in found if when <= until or (ready and with_all_ready)
    ]


class Changes(Struct, eq=False, gc=False):
    """Writes to one agent that reach the store whole or not at all."""

    parts: dict[str, Writes] = {}
    cleared: frozenset[str] = frozenset()
    """Parts that are emptied before `parts` is written."""
    moves: Mapping[str, str] = _NO_MOVES
    """Staged parts to rename, each to a cleared part. Only for an activation's last commit."""
    expiries: dict[str, int] = {}
    """For each part, the seconds after which it expires."""
    due: float | None = None
    """The agent's new time in the index of due work."""
    listed: bool | None = None
    """Whether the agent enters or leaves the list of agents."""
    size: int = 0
    """The bytes of the values that were `put`."""

    def __bool__(self) -> bool:
        return bool(self.parts or self.cleared)

    def put(self, part: str, field: str, value: bytes | None) -> None:
        writes = self.parts.get(part)
        if writes is None:
            writes = self.parts[part] = {}
        elif replaced := writes.get(field):
            self.size -= len(replaced)
        if value:
            self.size += len(value)
        writes[field] = value

    @property
    def only_writes(self) -> bool:
        """Whether `parts` is all that there is."""
        has_more = self.cleared or self.moves or self.expiries
        return not has_more and self.due is None and self.listed is None

    def only_head_writes(self, most: int) -> Mapping[str, bytes] | None:
        """The writes, if the commit only sets up to `most` fields of the head, as is usual."""
        writes = self.parts.get(HEAD)
        if writes is None or len(self.parts) > 1 or len(writes) > most or None in writes.values():
            return None
        return writes if self.only_writes else None  # type: ignore[return-value]

    def update(self, part: str, writes: Mapping[str, bytes | None]) -> None:
        for field, value in writes.items():
            self.put(part, field, value)

    def clear(self, part: str) -> None:
        self.size -= sum(len(value or b"") for value in self.parts.pop(part, {}).values())
        self.cleared |= {part}

    def merge(self, later: "Changes") -> None:
        for part in later.cleared:
            self.clear(part)
        for part, writes in later.parts.items():
            self.update(part, writes)
        self.moves = later.moves or self.moves
        self.expiries.update(later.expiries)
        if later.due is not None:
            self.due = later.due
        if later.listed is not None:
            self.listed = later.listed


def take_up_to(most_bytes: int, items: Iterable[T], size_of: Callable[[T], int]) -> list[T]:
    """Take one batch of items. The last may go over `most_bytes`, so that a large one is taken."""
    taken = []
    for item in items:
        taken.append(item)
        if (most_bytes := most_bytes - size_of(item)) <= 0:
            break
    return taken
