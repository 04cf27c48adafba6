"""Writes a backup into a Redis and an object store that have no data of that app.

Invariant: until the restore has finished, the format key says `restoring` and the app cannot start.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator
from itertools import islice

from actors.errors import InvalidInput
from actors.storage.backup import objects as saved_objects
from actors.storage.backup.erasures import LaterErasures, erased_since, note_backup
from actors.storage.backup.files import Backup, BackupEntry, head_in
from actors.storage.changes import PAGES
from actors.storage.erasures import Erasures
from actors.storage.format import begin_restore, end_restore, is_restoring
from actors.storage.head import BASE, COLD, IMAGE, LIFE, PARTIAL
from actors.storage.objects.layout import AGENTS, ERASED, IDENTITY, LOG
from actors.storage.objects.store import ObjectStore
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.connection import Argument
from actors.storage.redis.store import RedisStore
from actors.storage.tiers.app_records import APP_RECORDS
from actors.storage.tiers.archiver import Term
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.control import Control, LogState
from actors.storage.tiers.cuts import mark_all_of
from actors.storage.tiers.groups import Groups
from actors.storage.tiers.identity import identity_of
from actors.storage.tiers.image import AgentObjects, Root
from actors.storage.tiers.thaw import commands_to_load

_VERBS = {"string": "SET", "hash": "HSET", "set": "SADD", "zset": "ZADD", "stream": "XADD"}
_COMMANDS_AT_ONCE = 256
_AGENTS_AT_ONCE = 16
_RESTORING = "restoring"
"""The object store's identity until it has everything."""


async def restore(store: RedisStore, backup: Backup) -> LaterErasures:
    manifest = backup.manifest
    objects = store.objects if manifest.log else None
    if manifest.has_files and objects is None:
        raise InvalidInput("The backup has files, which need an object store. Set storage.url.")
    erasures = await erased_since(backup)
    await _check_empty(store)
    if store.objects:
        for prefix in (LOG, AGENTS, ERASED):
            await store.objects.delete_prefix(prefix)
        await store.objects.delete([IDENTITY])
    if objects:
        await objects.put(IDENTITY, _RESTORING.encode())
    await begin_restore(store)
    agents: dict[str, None] = {}
    async for piece in backup.pieces():
        commands = _commands(store.keys.root, piece)
        while some := list(islice(commands, _COMMANDS_AT_ONCE)):
            await asyncio.gather(*(store.connection.call(*command) for command in some))
        if manifest.log:
            agents |= dict.fromkeys(agent for each in piece if (agent := head_in(store.keys, each)))
        if objects:
            saved = [each for each in piece if each.kind == "object"]
            await saved_objects.put_back(backup.place, objects, saved)
    if objects and manifest.log:
        await _go_on_with_tiers(store, objects, manifest.log, list(agents))
    else:
        await for_each(
            agents, lambda agent: _load_whole(store, backup.objects, agent), _AGENTS_AT_ONCE
        )
    await note_backup(app_store := RedisAppStore(store), backup)
    for each in erasures.orders:
        await Erasures(app_store).order(each)
    await end_restore(store)
    return erasures


async def _check_empty(store: RedisStore) -> None:
    """Either may hold what an unfinished restore wrote."""
    has_app = await store.connection.call("EXISTS", store.keys.of_app("format"))
    if has_app and not await is_restoring(store):
        raise InvalidInput(
            "This Redis already has the app, so nothing was changed. Restore to an empty Redis or "
            "a new --data-dir, before the app first starts there, or restore one --agent."
        )
    if objects := store.objects:
        await objects.create()
        if await identity_of(objects) != _RESTORING and not await objects.is_empty():
            raise InvalidInput(
                f"{objects.location} already has data of the app, so nothing was changed. Restore "
                "with another storage.url or a new --data-dir, or use `roost restore --at`."
            )


def _commands(root: str, entries: list[BackupEntry]) -> Iterator[tuple[Argument, ...]]:
    for entry in entries:
        if entry.kind != "object":
            yield (_VERBS[entry.kind], root + entry.key, *entry.values)
        if entry.expires >= 0:
            yield ("PEXPIREAT", root + entry.key, entry.expires)


async def _go_on_with_tiers(
    store: RedisStore, objects: ObjectStore, last: LogState, agents: list[str]
) -> None:
    """A backup has no marks, so every agent that is in Redis is marked as a whole."""
    control, identity = Control(store), secrets.token_hex(16)
    await control.continue_from(identity, objects.location, last)

    async def mark(agent: str) -> None:
        if agent != APP_RECORDS:
            await mark_all_of(groups, agent)
        if await store.read_head(agent, [LIFE]) == [None]:
            await control.schedule_tidying(agent, time.time())

    async with Term.begin(store, time.time(), by_force=True) as term:
        assert term is not None
        await (groups := Groups(store, term.number)).enter(is_closed=False)
        await for_each(agents, mark, _AGENTS_AT_ONCE)
    await objects.put(IDENTITY, identity.encode())


async def _load_whole(store: RedisStore, saved: ObjectStore, agent: str) -> None:
    """For an app with no object store. Its history is left behind."""
    call, objects, head = store.connection.call, AgentObjects(saved, agent), store.keys.head(agent)
    if agent == APP_RECORDS:
        await call("DEL", head)
        return
    image, cold, partial, base = await store.read_head(agent, (IMAGE, COLD, PARTIAL, BASE))
    if cold is not None or partial is not None:
        root = await objects.root(image.decode()) if image else Root(agent)
        if cold is not None:
            async for command in commands_to_load(store, objects, root, 0):
                await call(*command)
        else:
            if base and base != root.head.get(BASE):
                root = await objects.root(base.decode())
            key = store.keys.of_agent(agent, PAGES)
            async for pages in objects.blocks(root.parts[PAGES]):
                await asyncio.gather(*(call("HSETNX", key, *page) for page in pages.items()))
    await call("HDEL", head, IMAGE, COLD, PARTIAL, BASE)
