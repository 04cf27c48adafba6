"""Finds what the indexes of runs and approvals have about some users, now and in their history."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from actors.agent.jobs.table import JOBS_PART, Job
from actors.agent.messaging.dedup_gc import SENDERS_PART
from actors.agent.messaging.references import Reference, existing_agent
from actors.app import App
from actors.errors import StoredDataError
from actors.features.erasure import Subjects
from actors.features.sharded_index import PERSONAL_PART, SHARDS, ShardedIndex
from actors.ingress.admin.agents.stored import StoredAgent
from actors.storage.head import IMAGE
from actors.storage.store import Store
from actors.storage.tiers.image import AgentObjects
from actors.storage.tiers.undo import records_in

RUN_KIND, _RUN_INDEX_KIND = "roost-run", "roost-runs"
_CHECKPOINT_SECONDS = 60
_FIELDS_PER_CALL = 500


class _Entry(msgspec.Struct):
    agent: str | None = None
    requester: str | None = None
    source: str = "workflow"
    """A tool's approval belongs to its chat, whoever asked for it."""


class Indexes:
    def __init__(self, app: App, store: Store, subjects: Subjects) -> None:
        self._app = app
        self._store = store
        self._subjects = subjects

    async def runs(self) -> list[str]:
        """As the ids of their agents. A parent is older than its children, and so comes first."""
        found: list[str] = []
        for shard in await self._shards():
            if shard.startswith(f"{_RUN_INDEX_KIND}/"):
                for records in _batches(await self._present(shard, PERSONAL_PART)):
                    found += await self._index(shard).started_by(records)
        return [f"{RUN_KIND}/{id}" for id in sorted(found)]

    async def forget(self) -> bool:
        """Take them out of the indexes as those are now. Say whether there was anything."""
        found = False
        for shard in await self._shards():
            for records in _batches(await self._present(shard, PERSONAL_PART)):
                await self._index(shard).forget(records, [])
                found = True
            for senders in _batches(await self._present(shard, SENDERS_PART)):
                await self._index(shard).forget([], senders)
        return found

    async def past_fields(self) -> dict[str, set[tuple[str, str]]]:
        """For each shard, the parts and fields in whose history they are."""
        return {shard: await self._past(shard) for shard in await self._shards(with_removed=True)}

    async def _shards(self, *, with_removed: bool = False) -> list[str]:
        """A shard that a restore of the whole app has removed still has its history."""
        kinds = [k for k, each in self._app.classes.items() if issubclass(each.cls, ShardedIndex)]
        return [
            shard
            for shard in (f"{kind}/{number}" for kind in kinds for number in range(SHARDS))
            if await self._store.exists(shard)
            or (with_removed and any(await self._store.read_head(shard, [IMAGE])))
        ]

    def _index(self, shard: str) -> Reference[Any]:
        return existing_agent(self._app, shard)

    async def _present(self, shard: str, part: str) -> list[str]:
        def read() -> list[str]:
            items = StoredAgent(self._store, shard).items(part)
            return [field for field, value in items if self._is_theirs(shard, part, value)]

        while await self._index(shard).upgrade():
            pass
        return await asyncio.to_thread(read)

    async def _past(self, shard: str) -> set[tuple[str, str]]:
        def among(records: Iterable[tuple[int, str, str, bytes | None]]) -> set[tuple[str, str]]:
            return {(p, f) for _, p, f, old in records if old and self._is_theirs(shard, p, old)}

        store, found = self._store, set[tuple[str, str]]()
        if store.cold is None or store.objects is None:
            return found
        objects = AgentObjects(store.objects, shard)
        async with store.cold.pinned(shard):
            await store.cold.checkpoint(_CHECKPOINT_SECONDS, shard)
            [image] = await store.read_head(shard, [IMAGE])
            for segment in (await objects.root(image.decode())).undo if image else ():
                with suppress(StoredDataError):
                    found |= await asyncio.to_thread(among, await records_in(objects, segment))
        return found

    def _is_theirs(self, shard: str, part: str, value: bytes) -> bool:
        if part == SENDERS_PART:
            return self._subjects.has_agent(value.decode())
        if part == PERSONAL_PART:
            entry = msgspec.json.decode(value, type=_Entry)
        elif part == JOBS_PART:  # A send waits as a job.
            job = msgspec.msgpack.decode(value, type=Job)
            signature = self._app.class_for(shard).method(job.method).signature
            [sent], _ = signature.parse(job.arguments.positional, job.arguments.named)
            if isinstance(sent, str):
                return self._subjects.has_user(job.caused_by)
            entry = msgspec.convert(sent, _Entry, from_attributes=True)
        else:
            return False
        requester = entry.requester if entry.source == "workflow" else None
        return self._subjects.has_run(entry.agent, requester)


def _batches(fields: list[str]) -> Iterator[list[str]]:
    return (fields[at : at + _FIELDS_PER_CALL] for at in range(0, len(fields), _FIELDS_PER_CALL))
