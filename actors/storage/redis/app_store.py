"""The app store on Redis.

Its records are written even when Redis is full, so that an operator can sign in and make room.
Each of them expires or has a size limit.
"""

import math

from actors.storage.redis.capped_log import CappedLog
from actors.storage.redis.connection import Argument, Script
from actors.storage.redis.info import scan_keys
from actors.storage.redis.marks import ALL
from actors.storage.redis.store import RedisStore

KEY_PREFIX = "shelf:"
"""Part of the stored format, so it cannot be renamed."""

TIERS = "tiers"
"""The key of the archiver's record, which exists if the app has an object store."""
CHANGED_RECORDS = f"{TIERS}:changed"

SET_EVEN_IF_FULL = Script("""#!lua flags=allow-oom
redis.call('SET', KEYS[1], unpack(ARGV))
""")

_MOST_MARKS = 50_000

# KEYS: the record, the archiver's record, and the names that have changed. ARGV: the record's name,
# whether it must have the value that follows, and then the arguments of SET, or none to delete it.
_WRITE = Script(f"""#!lua flags=allow-oom
if ARGV[2] == '1' and (redis.call('GET', KEYS[1]) or '') ~= ARGV[3] then return 0 end
if ARGV[4] then redis.call('SET', KEYS[1], unpack(ARGV, 4)) else redis.call('DEL', KEYS[1]) end
if redis.call('EXISTS', KEYS[2]) == 1 then
  local has_too_many = redis.call('SCARD', KEYS[3]) > {_MOST_MARKS}
  if has_too_many then redis.call('UNLINK', KEYS[3]) end
  redis.call('SADD', KEYS[3], has_too_many and '{ALL}' or ARGV[1])
end
return 1
""")

_ADD_TO_SET = Script("""#!lua
if redis.call('SISMEMBER', KEYS[1], ARGV[1]) == 1 then return 1 end
if redis.call('SCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('SADD', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], ARGV[3], 'NX')
return 1
""")


class RedisAppStore:
    def __init__(self, store: RedisStore) -> None:
        self._store = store
        self._connection = store.connection
        self._prefix = store.keys.of_app(KEY_PREFIX)

    async def get(self, name: str) -> bytes:
        return await self._connection.call("GET", self._prefix + name) or b""

    def read(self, name: str) -> bytes:
        return self._store.read_key(self._prefix + name) or b""

    async def put(self, name: str, value: bytes, seconds: float) -> None:
        await self._write(name, None, value, "EX", math.ceil(seconds))

    async def swap(self, name: str, old: bytes, new: bytes, seconds: float | None = None) -> bool:
        expiry: tuple[str | int, ...] = () if seconds is None else ("EX", math.ceil(seconds))
        return await self._write(name, old, new, *expiry)

    async def delete(self, name: str) -> None:
        await self._write(name, None)

    async def names(self, prefix: str) -> list[str]:
        keys = scan_keys(self._connection, self._prefix + prefix)
        return list({key.removeprefix(self._prefix) async for key in keys})

    async def add_to_set(self, name: str, member: str, most: int, seconds: int) -> bool:
        key = self._prefix + name
        return bool(await self._connection.run(_ADD_TO_SET, [key], [member, most, seconds]))

    async def append(self, name: str, entry: bytes, keep: int) -> None:
        await CappedLog(self._store, KEY_PREFIX + name).append(entry, keep)

    async def entries(self, name: str, before: str | None, limit: int) -> list[tuple[str, bytes]]:
        return await CappedLog(self._store, KEY_PREFIX + name).page(before, limit)

    async def _write(self, name: str, old: bytes | None, *new: Argument) -> bool:
        keys = [self._prefix + name, *map(self._store.keys.of_app, (TIERS, CHANGED_RECORDS))]
        arguments: list[Argument] = [name, int(old is not None), old or b"", *new]
        return bool(await self._connection.run(_WRITE, keys, arguments))
