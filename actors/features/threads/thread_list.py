"""The table of an owner's threads, and what clients see of it."""

from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from actors.errors import NotFound
from actors.features.threads.search_index import Query

SCHEMA = """
CREATE TABLE roost_threads (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, created INTEGER,
    updated INTEGER UNIQUE, title TEXT, title_source TEXT, wants_title INTEGER);
"""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Thread(BaseModel):
    id: str
    title: str
    created: datetime
    updated: datetime
    """When its messages last changed. No two threads have the same time, so it marks a page."""


class ThreadMatch(Thread):
    message_id: str | None
    """The newest message that matches, or None if only the title does."""
    excerpt: str


@dataclass
class ThreadRow:
    number: int
    id: str
    created: int
    updated: int
    """Both are in milliseconds, which is all that a JavaScript date keeps."""
    title: str
    title_source: str | None
    """The id of the message that the title comes from, unless a user chose the title."""
    wants_title: bool
    """Whether the title is that message's first words, and the model has yet to be asked."""

    def shown(self) -> Thread:
        created, updated = (_EPOCH + each * _MILLISECOND for each in (self.created, self.updated))
        return Thread(id=self.id, title=self.title, created=created, updated=updated)


class ThreadList:
    def __init__(self, sql: Query) -> None:
        self._sql = sql

    def add(self, id: str, now: datetime) -> ThreadRow:
        time = self.next_time(now)
        insert = "INSERT INTO roost_threads VALUES (NULL, ?, ?, ?, '', NULL, FALSE) RETURNING *"
        return ThreadRow(**self._sql(insert, id, time, time)[0])

    def save(self, row: ThreadRow) -> None:
        self._sql("REPLACE INTO roost_threads VALUES (?, ?, ?, ?, ?, ?, ?)", *astuple(row))

    def remove(self, row: ThreadRow) -> None:
        self._sql("DELETE FROM roost_threads WHERE number = ?", row.number)

    def find(self, id: str) -> ThreadRow | None:
        return next(iter(self._select("id = ?", id)), None)

    def require(self, id: str) -> ThreadRow:
        if row := self.find(id):
            return row
        raise NotFound(f"There is no thread {id!r:.100}.")

    def ids(self) -> set[str]:
        return {row["id"] for row in self._sql("SELECT id FROM roost_threads")}

    def id_after(self, id: str) -> str | None:
        return next((row.id for row in self._select("id > ? ORDER BY id LIMIT 1", id)), None)

    def numbered(self, number: int) -> ThreadRow:
        return self._select("number = ?", number)[0]

    def newest(self, before: datetime | None, limit: int) -> list[ThreadRow]:
        end = _milliseconds(before) if before else 2**62
        return self._select("updated < ? ORDER BY updated DESC LIMIT ?", end, limit)

    def next_time(self, now: datetime) -> int:
        [row] = self._sql("SELECT max(updated) AS latest FROM roost_threads")
        latest: int = row["latest"] or 0
        return max(_milliseconds(now), latest + 1)

    def _select(self, condition: str, *values: object) -> list[ThreadRow]:
        rows = self._sql(f"SELECT * FROM roost_threads WHERE {condition}", *values)
        return [ThreadRow(**row) for row in rows]


def _milliseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MILLISECOND
