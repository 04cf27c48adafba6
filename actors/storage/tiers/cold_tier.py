"""What a host and the admin API need of the object store: the `ColdTier` of a Redis store."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from actors.storage.objects.layout import objects_of_app
from actors.storage.objects.store import ObjectStore
from actors.storage.redis import marks
from actors.storage.redis.cluster_store import store_at
from actors.storage.redis.connection import Script
from actors.storage.redis.keys import partition_of
from actors.storage.redis.store import RedisStore
from actors.storage.store import TOMBSTONE_SECONDS
from actors.storage.tiers.control import Control
from actors.storage.tiers.image import Fields
from actors.storage.tiers.reader import TieredReader
from actors.storage.tiers.residence import DROP_DATA
from actors.storage.tiers.thaw import Thaw

_ROOM_SECONDS = 10
"""If Redis has been full for this long, no room is coming, and reads are not to wait for any."""

# ARGV: the head, the agent, and the prefix of its partition's keys.
_DISCARD = Script(f"""#!lua flags=allow-oom
{marks.LIBRARY}{DROP_DATA}
local head, group = ARGV[1], string.sub(KEYS[1], 1, -7)
local held, now = call('HMGET', head, 'cold', 'image'), call('HMGET', KEYS[1], 'epoch', 'reading')
if not held[1] then return 0 end
drop_data(group, head)
call('HSET', head, 'image', held[2])
call('EXPIRE', head, {TOMBSTONE_SECONDS})
call('ZREM', ARGV[3] .. 'due', ARGV[2])
call('ZREM', ARGV[3] .. 'agents', ARGV[2])
enter_epoch(group, head, false, now[1], now[2])
call('SADD', prefix_of(head) .. '~changed', '{marks.ALL}', '{marks.BROKEN}')
return 1
""")


class RedisColdTier(Control):
    def __init__(self, store: RedisStore, objects: ObjectStore, wait_seconds: float) -> None:
        super().__init__(store)
        self._objects = objects
        self._wait_seconds = wait_seconds
        self._reader = TieredReader(store, objects)

    async def thaw(self, agent: str, token: str, stub: Fields) -> Fields | None:
        return await Thaw(self._store, self._objects, agent, token, self._wait_seconds).run(stub)

    def fill_pages(
        self, agent: str, fields: Sequence[str], values: list[bytes | None]
    ) -> list[bytes | None]:
        return self._reader.fill_pages(agent, fields, values)

    def own_time(self) -> float:
        return time.monotonic() - self._reader.waited

    async def wait_for_room(self) -> None:
        room = self._store.room
        with suppress(TimeoutError):
            while (
                not room.is_set()
                and (left := room.cleared_at + _ROOM_SECONDS - time.monotonic()) > 0
            ):
                await asyncio.wait_for(room.wait(), left)

    async def discard(self, agent: str) -> bool:
        store = self._store
        arguments = [
            store.keys.head(agent),
            agent,
            store.keys.of_partition(partition_of(agent), ""),
        ]
        return bool(await store.run_in_group(_DISCARD, store.group_of(agent), arguments))


def open_store(url: str, app: str, storage_url: str | None, *, wait_seconds: float) -> RedisStore:
    """An app's store, with both tiers if it has an object store. Nothing is connected yet."""
    store = store_at(url, app, wait_seconds=wait_seconds)
    if storage_url:
        store.objects = objects_of_app(storage_url, app)
        store.cold = RedisColdTier(store, store.objects, wait_seconds)
    return store
