"""Changes which path names which bytes, in the agent's turn, and tells the agent's features."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import msgspec

from actors.agent.instance import Instance
from actors.agent.turns.turn import Participant, Turn
from actors.features.files.contents import Contents, too_slow
from actors.features.files.file import File
from actors.features.files.records import (
    TOTALS,
    TOTALS_PART,
    Catalog,
    FileRecord,
)
from actors.storage.changes import NEVER, Changes
from actors.storage.tiers.file_contents import FILES_PART, UPLOAD_SECONDS

T = TypeVar("T")


class _Guard(Participant):
    """Keeps a turn from committing a change that it must not, even if the app catches errors."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        """After this, the collector may be about to take the bytes that the change names."""
        self.refusal: Exception | None = None
        """What a hook raised. Other hooks may have run, so only the whole turn can be undone."""

    async def stage(self, turn: Turn) -> None:
        if self.refusal:
            raise self.refusal
        if turn.lock.host.clock.now() > self.deadline:
            raise too_slow()

    def on_commit(self, turn: Turn) -> None:
        self.deadline, self.refusal = NEVER, None

    roll_back = on_commit


class Directory:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        buffer = instance.buffer
        self.catalog = Catalog(
            lambda part, fields: buffer.read(part, fields, self._changes()),
            lambda part: buffer.fields(part, self._changes()),
        )
        """Outside a turn, it shows what the last turn left."""

    async def put(self, path: str, record: FileRecord, began: float) -> File:
        """`began` is when the upload of its bytes did."""
        record = msgspec.structs.replace(record, modified=self._instance.host.clock.now())
        await self._replace(path, self.catalog.find(path), record, began + UPLOAD_SECONDS)
        return record.file(path)

    async def delete(self, path: str) -> bool:
        if old := self.catalog.find(path):
            await self._replace(path, old, None, NEVER)
        return old is not None

    async def _replace(
        self, path: str, old: FileRecord | None, new: FileRecord | None, deadline: float
    ) -> None:
        instance, guard = self._instance, _Guard(deadline)
        turn = instance.turns.require("self.files")
        totals = self.catalog.totals().replacing(old, new.size if new else None)
        turn.touched[guard] = None
        turn.changes.put(FILES_PART, path, msgspec.json.encode(new) if new else None)
        turn.changes.put(TOTALS_PART, TOTALS, msgspec.json.encode(totals) if totals.files else None)
        try:
            if old:
                await instance.run_hooks(turn, "file_deleted", old.file(path))
            if new:
                await instance.run_hooks(turn, "file_put", new.file(path))
        except Exception as error:
            guard.refusal = error
            raise

    def _changes(self) -> Changes | None:
        turn = self._instance.turns.held()
        return turn.changes if turn else None


async def catalog_of(instance: Instance, agent: str, read: Callable[[Catalog], T]) -> T:
    """Read this agent's records, or those that another has committed, without waking it."""
    if agent == instance.id or instance.host.store.objects is None:  # Then nobody has files.
        return read(instance.get(Directory).catalog)
    return await asyncio.to_thread(read, Contents(instance.host.store, agent).committed())
