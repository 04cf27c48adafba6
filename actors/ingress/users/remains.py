"""Removes the bytes that destroyed agents leave in Redis and the object store."""

import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from actors.errors import Unavailable
from actors.features.erasure import Subjects
from actors.ingress.users.records import logs_of
from actors.security.hashing import full_hash
from actors.storage.changes import NEVER
from actors.storage.redis.compaction import rewrite_files
from actors.storage.redis.info import memory_use, scan_keys
from actors.storage.redis.store import RedisStore
from actors.storage.redis.streams import rewrite_stream
from actors.storage.store import Problem
from actors.storage.tiers.groups import TIDY, lowest_in
from actors.storage.tiers.purge import Purge, purge
from inference.gateway import Gateway


class Remains:
    def __init__(self, store: RedisStore, gateway: Gateway, redis_folder: Path) -> None:
        """`redis_folder` exists if Roost runs Redis itself on this machine."""
        self._store = store
        self._gateway = gateway
        self._redis_folder = redis_folder

    async def remove(self, subjects: Subjects, fields: dict[str, set[tuple[str, str]]]) -> None:
        """`fields` are those whose history is to go, in agents that stay."""
        store, agents = self._store, await self._keys_by_agent(subjects)
        await purge(store, Purge(secrets.token_hex(8), agents, fields))
        for problem in get_args(Problem):
            for agent in filter(subjects.has_agent, (await store.flagged(problem, -1))[1]):
                await store.flag(problem, agent, 0)
        hashes = {*subjects.users, *subjects.agents, *map(full_hash, agents)}
        await self._gateway.erase(hashes, subjects.has_user, subjects.has_agent)
        for log in logs_of(store.keys, subjects):
            await rewrite_stream(store.connection, log.key, log.erased)

    async def rewrite_files(self) -> Sequence[str]:
        """Return notes for the operator."""
        address, folder = self._store.connection.address, self._redis_folder
        if not folder.is_dir():
            return await rewrite_files(address)
        # The new files are written beside the old ones, and a full disk would stop Redis.
        if shutil.disk_usage(folder).free < 1.2 * (await memory_use(address))[0][0]:
            raise Unavailable(f"The disk that holds {folder} has no room for Redis's new files.")
        notes = [
            f"Delete {path}, which may have their data." for path in folder.glob("*.damaged-*")
        ]
        return [*await rewrite_files(address), *notes]

    async def _keys_by_agent(self, subjects: Subjects) -> dict[str, list[str]]:
        """This finds destroyed agents too, and those of which only objects are left."""
        store, keys = self._store, self._store.keys
        untidy = await lowest_in(store, TIDY, NEVER)
        found: dict[str, list[str]] = {agent: [] for agent in filter(subjects.has_agent, untidy)}
        async for key in scan_keys(store.connection, f"{keys.root}{{[0-9]*}}:[^~]*:*:"):
            if subjects.has_agent(agent := keys.agent_of(key)):
                found.setdefault(agent, []).append(key)
        return found
