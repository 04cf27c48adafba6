"""The stored memories of one user, and the changes to them.

Invariant: an id always stands for the same text, and is never used again. A change names only the
memories that it adds or drops, and is a turn of the agent that keeps them. So changes that were
decided on at the same time cannot undo one another.
"""

from datetime import UTC, datetime

import msgspec
from msgspec import Struct, msgpack
from pydantic import BaseModel

from actors.agent.dispatch.streams import ResponseStream
from actors.agent.instance import Instance
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput, NotFound, UserError

PART = "memories"
LONGEST_TEXT = 500
_OVERHEAD_BYTES = 10
"""Roughly what the id takes in a prompt."""


class MemoryEntry(BaseModel):
    id: int
    text: str
    created: datetime


class Entry(Struct, array_like=True):
    id: int
    text: str
    created: datetime

    def shown(self) -> MemoryEntry:
        return MemoryEntry(id=self.id, text=self.text, created=self.created)


class Stored(Struct):
    last_id: int = 0
    entries: list[Entry] = []


class Change(Struct):
    field: str
    add: list[str] = []
    drop: int | None = None
    drop_all: bool = False
    most_bytes: int | None = None


def field_for(user: str) -> str:
    return f"user:{user}"


def decode(data: bytes | None) -> Stored:
    return msgspec.json.decode(data or b"{}", type=Stored)


def checked(text: str) -> str:
    """One line, so that it cannot pass for several memories in a prompt."""
    if not 0 < len(text := " ".join(text.split())) <= LONGEST_TEXT:
        raise InvalidInput(f"A memory has 1 to {LONGEST_TEXT} characters, not {len(text):,}.")
    return text


def apply(keeper: Instance, change: Change) -> int | None:
    records = keeper.records(PART)
    stored = decode(records.get(change.field))
    id = make(change, stored, datetime.fromtimestamp(keeper.host.clock.now(), UTC))
    if stored.last_id:
        records.put(change.field, msgspec.json.encode(stored))
    return id


def make(change: Change, stored: Stored, now: datetime) -> int | None:
    """Give the id of the last text added. A text that is there already keeps its id."""
    before, id = _size(stored.entries), None
    others = [each for each in stored.entries if each.id != change.drop]
    if change.add and change.drop is not None and len(others) == len(stored.entries):
        raise NotFound(f"The memory {change.drop} has been changed or deleted.")
    stored.entries = [] if change.drop_all else others
    for text in change.add:
        id = next((e.id for e in stored.entries if e.text.casefold() == text.casefold()), None)
        if id is None:
            stored.last_id = id = stored.last_id + 1
            stored.entries.append(Entry(id, text, now))
    if change.most_bytes and _size(stored.entries) > max(change.most_bytes, before):
        raise UserError(
            f"The memory is full, at {change.most_bytes:,} bytes. Remove what matters least first.",
            status=409,
        )
    return id


async def apply_for_child(keeper: Instance, turn: Turn, data: bytes, _: ResponseStream) -> bytes:
    [change] = msgpack.decode(data, type=tuple[Change])
    return msgpack.encode(apply(keeper, change))


def _size(entries: list[Entry]) -> int:
    return sum(len(each.text.encode()) + _OVERHEAD_BYTES for each in entries)
