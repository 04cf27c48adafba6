"""The base class of Roost's indexes. Each is split over several agents, to spread the writes.

Invariant: the database has nothing that a user wrote, and their ids only as hashes. All of that is
in records beside it. Erasing a user can take a record out of the index's history and leave the
history of all others whole, which it could not do with part of a page.
"""

import asyncio
import zlib
from typing import Any, ClassVar, Self

from actors.agent.agent import BaseAgent
from actors.agent.feature import instance_of
from actors.agent.messaging.dedup_gc import SENDERS_PART
from actors.agent.messaging.references import Reference
from actors.security.hashing import short_hash

# This is part of the stored format. With another number, old entries would not be found.
SHARDS = 8

PERSONAL_PART = "personal"
"""JSON objects by their hash, each with the `agent` and `requester` whom it concerns."""

Row = dict[str, Any]

_ROWS_PER_UPGRADE = 500


class ShardedIndex(BaseAgent[None]):
    """The column `personal` names a row's record. Rows that release 0.1 wrote have none."""

    placement = "shared"
    table: ClassVar[str]

    @classmethod
    def shard(cls, key: str) -> Reference[Self]:
        return cls.named(str(zlib.crc32(key.encode(errors="replace")) % SHARDS))

    @classmethod
    async def ask_all(cls, method: str, *args: object) -> list[Any]:
        """Call a method that returns a list on every shard, and join the answers."""
        calls = (getattr(cls.named(str(shard)), method)(*args) for shard in range(SHARDS))
        return [item for answer in await asyncio.gather(*calls) for item in answer]

    def upgrade(self) -> bool:
        """Give records to some of the rows that have none, and say whether there were any."""
        self.sql("PRAGMA secure_delete = ON")
        query = f"SELECT * FROM {self.table} WHERE personal IS NULL LIMIT {_ROWS_PER_UPGRADE}"
        for row in (rows := self.sql(query)):
            self._write_again(row)
        return bool(rows)

    def forget(self, records: list[str], senders: list[str]) -> None:
        """Delete these records with their rows, and the names behind these sender ids."""
        instance = instance_of(self)
        for record in records:
            self.sql(f"DELETE FROM {self.table} WHERE personal = ?", record)
            instance.records(PERSONAL_PART).put(record, None)
        for sender in senders:
            instance.records(SENDERS_PART).put(sender, b"")

    def _write_again(self, row: Row) -> None:
        raise NotImplementedError

    def _put(self, row: Row, personal: str) -> None:
        """The row's first column is its primary key."""
        records, record = instance_of(self).records(PERSONAL_PART), short_hash(personal)
        column, key = next(iter(row.items()))
        old = self.sql(f"SELECT personal FROM {self.table} WHERE {column} = ?", key)
        columns, marks = ", ".join(row), "?, " * len(row)
        query = f"REPLACE INTO {self.table} ({columns}, personal) VALUES ({marks}?)"
        self.sql(query, *row.values(), record)
        if old != [{"personal": record}]:
            records.put(record, personal.encode())
            self._drop_unused(old)

    def _delete(self, column: str, key: str) -> None:
        query = f"DELETE FROM {self.table} WHERE {column} = ? RETURNING personal"
        self._drop_unused(self.sql(query, key))

    def _drop_unused(self, rows: list[Row]) -> None:
        for record in filter(None, (row["personal"] for row in rows)):
            if not self.sql(f"SELECT 1 FROM {self.table} WHERE personal = ? LIMIT 1", record):
                instance_of(self).records(PERSONAL_PART).put(record, None)

    def _rows(self, query: str, values: list[Any], limit: int) -> list[tuple[Row, bytes | None]]:
        """Each with its record. A restore may bring back rows of an erased user, but no records."""
        asked = limit
        while True:
            rows = self.sql(f"{query} LIMIT ?", *values, asked)
            names = list({row["personal"] for row in rows} - {None})
            values_found = instance_of(self).records(PERSONAL_PART).get_many(names)
            records = dict(zip(names, values_found, strict=True))
            pairs = ((row, records.get(row["personal"])) for row in rows)
            found = [(row, record) for row, record in pairs if record or not row["personal"]]
            if len(rows) != asked or len(found) >= limit:
                return found if limit < 0 else found[:limit]
            asked *= 2

    def _forms_of(self, text: str) -> list[str]:
        """What a column of hashes may hold for this text."""
        query = f"SELECT 1 FROM {self.table} WHERE personal IS NULL LIMIT 1"
        return [short_hash(text), text] if self.sql(query) else [short_hash(text)]


def placeholders(values: list[str]) -> str:
    return f"({', '.join('?' * len(values))})"
