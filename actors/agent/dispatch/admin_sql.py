"""An operator's SQL. It runs on a connection of its own, whose pages are kept only if asked."""

import base64
import math
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

import apsw
import msgspec

from actors.agent.data.sql import Sql, open_database
from actors.agent.instance import Instance
from actors.agent.turns.turn import Turn
from actors.errors import Forbidden, InvalidInput, StoredDataError
from actors.protocol.messages import Query
from actors.storage.changes import PAGES, Writes
from actors.storage.sqlite.database import Database


class _Enough(Exception):
    pass


class _Table:
    """Collects the rows of the last statement that gives any, up to a count and a size."""

    def __init__(self, query: Query, most_bytes: int) -> None:
        self.columns: list[str] = []
        self.rows: list[msgspec.Raw] = []
        self.truncated = False
        self._query = query
        self._room = most_bytes
        self._seen = 0

    def add(self, cursor: apsw.Cursor, row: tuple[Any, ...]) -> None:
        columns = [column[0] for column in cursor.get_description()]
        if columns != self.columns:
            self.columns, self.rows, self.truncated, self._seen = columns, [], False, 0
        self._seen += 1
        if not self.truncated and self._seen > self._query.offset:
            data = msgspec.json.encode(list(map(_as_json, row)))
            self._room -= len(data)
            self.truncated = self._room < 0 or len(self.rows) == self._query.limit
            if not self.truncated:
                self.rows.append(msgspec.Raw(data))
            elif not self._query.write:  # A write has to run to its end.
                raise _Enough


def run(instance: Instance, turn: Turn, query: Query) -> bytes:
    limits = instance.limits
    pages: Writes = {}

    def read(fields: Sequence[str]) -> list[bytes | None]:
        stored = instance.buffer.read(PAGES, fields, None)
        return [pages.get(field, value) for field, value in zip(fields, stored, strict=True)]

    table = _Table(query, limits.message_bytes)
    database = open_database(instance, read)
    with closing(database):
        try:
            pages |= database.migrate(instance.definition.cls.sql_migrations)
        except StoredDataError:
            database.roll_back()  # This query may be the repair.
        try:
            before = _rows_changed(database)
            with suppress(_Enough):
                database.query(query.text, msgspec.json.decode(query.parameters), table.add)
            rows_changed = _rows_changed(database) - before
            written = database.commit()
        except (apsw.Error, TypeError, ValueError, OverflowError) as error:
            raise InvalidInput(f"SQL: {error}") from None
    if written and not query.write:
        raise Forbidden("This query changes the database, and changes were not allowed.")
    if written:
        instance.get(Sql).close()  # The pages that it has cached are out of date.
        turn.changes.update(PAGES, pages | written)
    result = {"columns": table.columns, "rows": table.rows, "truncated": table.truncated}
    return msgspec.json.encode(result | {"changed": bool(written), "rows_changed": rows_changed})


def _rows_changed(database: Database) -> int:
    counts: list[int] = []
    database.query("SELECT total_changes()", [], lambda _, row: counts.append(row[0]))
    return counts[0]


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return str(value) if isinstance(value, float) and math.isinf(value) else value
