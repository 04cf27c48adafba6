"""Saves copies of Redis and their objects as a backup, and reads one agent back from a backup."""

import asyncio
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, Self

import msgspec
import redis

from actors.errors import InvalidInput, NotFound
from actors.storage.backup import files
from actors.storage.backup.files import Backup, BackupEntry, BackupWriter, Manifest
from actors.storage.backup.objects import ObjectSaver
from actors.storage.format import FIRST_FORMAT, FORMAT
from actors.storage.head import BASE, IMAGE, PART_MARK
from actors.storage.objects.store import ObjectStore
from actors.storage.redis.app_store import TIERS
from actors.storage.redis.keys import Keys, partition_of
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.control import LogState
from actors.storage.tiers.file_contents import FILES_PART

_AGENTS_AT_ONCE = 8
_NEEDED_OF_HEAD = (IMAGE, BASE, PART_MARK + FILES_PART)


async def save_copies(
    copies: list[redis.Redis],
    objects: ObjectStore | None,
    taken_at: datetime,
    place: ObjectStore,
    app: str,
    agent: str | None,
) -> Manifest:
    """Back up an app, or one agent of it. `copies` has one unchanging Redis for each primary."""
    keys = Keys(app)
    manifest = _manifest_of(copies, keys, app, agent, taken_at)
    if manifest.log and objects is None:
        raise InvalidInput("This app has an object store. Set storage.url to it.")
    manifest.places = [each.location for each in (place, objects) if each]
    writer = BackupWriter(place, manifest)
    saver = ObjectSaver(objects, place) if objects and manifest.log else None
    entries = chain.from_iterable(files.entries_in(copy, keys, agent) for copy in copies)
    await place.create()
    heads: dict[str, dict[str, bytes]] = {}
    file_records: dict[str, list[bytes]] = {}
    while piece := await asyncio.to_thread(files.take_piece, entries):
        await writer.write(piece)
        if saver:
            for each, fields in _heads_in(keys, piece):
                heads.setdefault(each, {}).update(fields)
            for entry in piece:
                if owner := files.file_records_in(keys, entry):
                    file_records.setdefault(owner, []).extend(entry.fields().values())
    if saver and manifest.log:

        async def save(item: tuple[str, dict[str, bytes]]) -> None:
            await saver.save_agent(*item, file_records.pop(item[0], []))
            if len(saver.entries) >= files.OBJECTS_PER_PIECE:
                piece, saver.entries = saver.entries, []
                await writer.write(piece)

        await for_each(heads.items(), save, _AGENTS_AT_ONCE)
        if agent is None:
            await saver.save_log(manifest.log)
        await writer.write(saver.entries)
        manifest.has_files, manifest.problems = saver.has_files, saver.problems
    await writer.finish()
    return manifest


def _manifest_of(
    copies: list[redis.Redis], keys: Keys, app: str, agent: str | None, taken_at: datetime
) -> Manifest:
    def find(*command: str) -> Any:
        found = (copy.execute_command(*command) for copy in copies)  # type: ignore[no-untyped-call]
        return next((each for each in found if each is not None), None)

    if (found := find("GET", keys.of_app("format")).decode()) not in (FORMAT, FIRST_FORMAT):
        raise InvalidInput(
            f"The stored data has format '{found}', and this release reads '{FORMAT}'."
        )
    if agent and find("ZSCORE", keys.of_partition(partition_of(agent), "agents"), agent) is None:
        raise NotFound(f"There is no agent {agent}.")
    state = find("HGET", keys.of_app(TIERS), "log")
    log = msgspec.msgpack.decode(state, type=LogState) if state else None
    if log and log.unfinished is not None:
        raise InvalidInput("`roost restore --at` has not finished. Wait, or run it again.")
    return Manifest(app, agent, taken_at, found, log=log)


def _heads_in(keys: Keys, piece: list[BackupEntry]) -> Iterator[tuple[str, dict[str, bytes]]]:
    for entry in piece:
        if agent := files.head_in(keys, entry):
            fields = entry.fields()
            yield agent, {name: fields[name] for name in _NEEDED_OF_HEAD if name in fields}


class SavedAgent:
    """One agent of a backup, with the members of `Store` that an export needs to read it."""

    def __init__(self, objects: ObjectStore) -> None:
        self.objects = objects
        self._parts: dict[str, dict[str, bytes]] = {}

    @classmethod
    async def load(cls, backup: Backup, agent: str) -> Self:
        saved, keys = cls(backup.objects), Keys(backup.manifest.app)
        prefix = keys.agent_prefix(agent).removeprefix(keys.root)
        async for piece in backup.pieces():
            for entry in piece:
                if entry.key.startswith(prefix):
                    saved._parts.setdefault(entry.key.removeprefix(prefix), {}).update(
                        entry.fields()
                    )
        return saved

    def read(self, agent: str, part: str, fields: Sequence[str]) -> list[bytes | None]:
        return [self._parts.get(part, {}).get(field) for field in fields]

    def fields(self, agent: str, part: str) -> list[str]:
        return list(self._parts.get(part, ()))
