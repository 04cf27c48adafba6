"""The log: for each cut, an entry with all that changed in its epoch.

Invariant: an entry's last object is written after its others, and the entry counts only once Redis
or a later entry names it. Marks are cleared only after that, so the entries that count have every
change. An archiver that is killed part-way leaves objects that nothing reads.

Because many agents share these objects, they last only until they have been folded.
"""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import apsw
import msgspec

from actors.storage.objects.layout import LOG
from actors.storage.objects.store import ObjectStore
from actors.storage.tiers.checked import get_checked, put_checked
from actors.storage.tiers.control import LogState
from actors.storage.tiers.fold import Change, Changes

_PIECE_BYTES = 8 * 1024 * 1024
_NAME = re.compile(r"[0-9a-f]{20}")
_NAME_LENGTH = 20

Row = tuple[str, bool, bytes]
"""An agent, whether the change is broken, and the change."""

_decoder = msgspec.msgpack.Decoder(Change)


class Entry(msgspec.Struct):
    state: LogState
    pieces: int
    """How many other objects have rows, which come before these."""
    rows: list[Row]


def entry_name(term: int, epoch: int) -> str:
    return f"{term:08x}{epoch:012x}"


def term_of(name: str) -> int:
    return int(name[:8] or "0", 16)


def piece_keys(name: str, entry: Entry) -> list[str]:
    return [f"{LOG}{name}-{number}" for number in range(entry.pieces)]


async def entry_names(objects: ObjectStore) -> list[str]:
    names = [each.key.removeprefix(LOG) async for each in objects.list(LOG)]
    return sorted(filter(_NAME.fullmatch, names))


async def read_entry(objects: ObjectStore, name: str) -> Entry:
    return await get_checked(objects, LOG + name, Entry)


async def entries_up_to(objects: ObjectStore, last: LogState) -> AsyncIterator[Entry]:
    """The entries that count and may not be folded yet, the latest first."""
    name = last.name
    while name > last.folded:
        yield (entry := await read_entry(objects, name))
        name = entry.state.previous


async def delete_up_to(objects: ObjectStore, name: str) -> None:
    keys = [each.key async for each in objects.list(LOG)]
    if old := [key for key in keys if key.removeprefix(LOG)[:_NAME_LENGTH] <= name]:
        await objects.delete(old)


class Spool:
    """The archiver's own copy of the log, in a temporary file, from which it reads by agent."""

    def __init__(self) -> None:
        self.size = 0
        self._connection = apsw.Connection("")
        self._connection.execute("""
            PRAGMA journal_mode=off; PRAGMA page_size=16384;
            CREATE TABLE changes (agent, moment, is_broken, data);
            CREATE INDEX by_agent ON changes (agent, moment, is_broken, length(data));
        """).fetchall()

    def close(self) -> None:
        self._connection.close(True)

    def add(self, moment: int, rows: list[Row]) -> int:
        """Return their size, as `load` does."""
        with _translate_errors(), self._connection:
            self._connection.executemany(f"INSERT INTO changes VALUES (?, {moment:d}, ?, ?)", rows)
        self.size += (size := sum(len(row[2]) for row in rows))
        return size

    async def load(self, objects: ObjectStore, entry: Entry) -> int:
        size = 0
        for key in piece_keys(entry.state.name, entry):
            size += self.add(entry.state.moment, await get_checked(objects, key, list[Row]))
        return size + self.add(entry.state.moment, entry.rows)

    def agents(self, until: int) -> list[str]:
        """Those with changes up to that moment, the largest first."""
        query = "SELECT agent FROM changes WHERE moment <= ? GROUP BY 1 ORDER BY -sum(length(data))"
        return [agent for (agent,) in self._connection.execute(query, (until,))]

    def last_broken(self, agent: str, after: int, until: int) -> int | None:
        query = "SELECT max(moment) FROM changes WHERE agent = ? AND moment > ? AND moment <= ?"
        found: int | None = self._connection.execute(
            f"{query} AND is_broken", (agent, after, until)
        ).get
        return found

    def has_changes(self, agent: str, until: int) -> bool:
        query = "SELECT 1 FROM changes WHERE agent = ? AND moment <= ? LIMIT 1"
        return bool(self._connection.execute(query, (agent, until)).get)

    def changes(self, agent: str, after: int, until: int) -> Changes:
        query = "SELECT moment, rowid FROM changes WHERE agent = ? AND moment > ? AND moment <= ?"
        for moment, rowid in sorted(self._connection.execute(query, (agent, after, until))):
            data = self._connection.execute(
                "SELECT data FROM changes WHERE rowid = ?", (rowid,)
            ).get
            yield moment, _decoder.decode(data)

    def remove_agent(self, agent: str, until: int) -> None:
        self._remove("agent = ? AND moment <= ?", agent, until)

    def remove_moments(self, after: int, until: int) -> None:
        self._remove("moment > ? AND moment <= ?", after, until)

    def _remove(self, condition: str, *values: str | int) -> None:
        with _translate_errors():
            query = f"SELECT total(length(data)) FROM changes WHERE {condition}"
            self.size -= int(self._connection.execute(query, values).get)
            self._connection.execute(f"DELETE FROM changes WHERE {condition}", values)


class EntryWriter:
    def __init__(self, objects: ObjectStore, spool: Spool, name: str, moment: int) -> None:
        self.size = 0
        self._objects = objects
        self._spool = spool
        self._name = name
        self._moment = moment
        self._rows: list[Row] = []
        self._pieces = self._size_written = 0

    async def add(self, agent: str, change: Change) -> None:
        self._rows.append((agent, change.is_broken, data := msgspec.msgpack.encode(change)))
        self.size += len(data)
        if self.size - self._size_written >= _PIECE_BYTES:
            rows, self._rows, self._size_written = self._rows, [], self.size
            self._spool.add(self._moment, rows)
            await put_checked(self._objects, f"{LOG}{self._name}-{self._pieces}", rows)
            self._pieces += 1

    async def finish(self, state: LogState) -> None:
        self._spool.add(self._moment, self._rows)
        await put_checked(self._objects, LOG + self._name, Entry(state, self._pieces, self._rows))


class SpoolFailed(Exception):
    """The spool can no longer be trusted, so the archiver has to begin a new term."""


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except apsw.Error as error:
        raise SpoolFailed(f"The archiver cannot use its temporary file: {error}") from None
