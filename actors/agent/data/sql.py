"""`self.sql`: opens the agent's database at first use, and closes it when it goes unused."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from actors.agent.clock import Timer
from actors.agent.instance import Instance
from actors.agent.turns.turn import Participant, Turn
from actors.storage.changes import LARGE_PAGES, PAGES, Changes

if TYPE_CHECKING:
    from actors.storage.sqlite.database import Database, Row
    from actors.storage.sqlite.vfs import ReadFields


_UNUSED_SECONDS = 30


def open_database(instance: Instance, read: "ReadFields") -> "Database":
    from actors.storage.sqlite.database import Database  # SQLite is slow to import.

    limits, cold = instance.limits, instance.host.store.cold
    # A query that is in time on a hot agent must not fail because the agent has been cold.
    clock = cold.own_time if cold else time.monotonic
    return Database(read, max_bytes=limits.sql_bytes, max_seconds=limits.sql_seconds, clock=clock)


class Sql(Participant):
    order = 4

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._database: Database | None = None
        self._ahead_of_buffer = False
        self._used = self._is_large = False
        self._timer: Timer | None = None
        instance.at_close += (self.close,)

    def query(self, text: str, parameters: Sequence[Any]) -> "list[Row]":
        self._instance.turns.require("self.sql").touched[self] = None
        self._used = True
        return (self._database or self._open()).query(text, parameters)

    async def stage(self, turn: Turn) -> None:
        if self._database and (pages := self._database.commit()):
            self._ahead_of_buffer = True
            turn.changes.update(PAGES, pages)

    def on_commit(self, turn: Turn) -> None:
        self._ahead_of_buffer = False
        if self._database and not self._is_large and self._database.pages > LARGE_PAGES:
            self._is_large, host = True, self._instance.host
            if host.store.cold:  # Its pages may leave Redis, and a query then waits for them.
                turn.output(host.isolate, self._instance.id, "its database is large")

    def roll_back(self, turn: Turn) -> None:
        if self._ahead_of_buffer:
            # SQLite has committed what the turn now will not, so its cached pages are wrong.
            self.close()
        elif self._database:
            self._database.roll_back()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._database:
            self._database.close()
        self._database, self._ahead_of_buffer = None, False

    def _open(self) -> "Database":
        instance = self._instance
        database = open_database(instance, lambda fields: instance.buffer.read(PAGES, fields, None))
        try:
            migrated = database.migrate(instance.definition.cls.sql_migrations)
        except BaseException:
            database.close()
            raise
        if migrated:
            # Migrations commit on their own, so that a turn which fails does not undo them.
            changes = Changes()
            changes.update(PAGES, migrated)
            instance.buffer.add(changes)
        self._database = database
        self._close_if_unused()
        return database

    def _close_if_unused(self) -> None:
        holder, clock = self._instance.turns.holder, self._instance.host.clock
        if self._used or (holder and self in holder.touched):
            self._used = False
            self._timer = clock.call_at(clock.now() + _UNUSED_SECONDS, self._close_if_unused)
        else:
            self.close()
