"""The app's own records in the object store: the keyring, secrets, sessions and gateway keys.

They are kept as the parts of one agent that no app can have. They have no history: a restore gives
the latest, so that it never brings back a key or a session that was revoked.
"""

from collections.abc import AsyncIterator, Mapping

import msgspec

from actors.storage.head import LIFE, PART_MARK
from actors.storage.redis.app_store import CHANGED_RECORDS, KEY_PREFIX, TIERS
from actors.storage.redis.connection import Argument, Script
from actors.storage.redis.info import scan_keys
from actors.storage.redis.marks import ALL
from actors.storage.redis.store import RedisStore
from actors.storage.tiers.control import IN_TERM
from actors.storage.tiers.fold import Change, PartChange

APP_RECORDS = "_app/records"

_RECORDS = "records"
_GATEWAY_PARTS = ("keys", "key-names")
_HEAD = [LIFE.encode(), b"app", *(f"{PART_MARK}{_RECORDS}".encode(), b"")]
_RECORDS_PER_READ = 100

_SEAL = Script(f"""{IN_TERM}
redis.call('SUNIONSTORE', KEYS[3], KEYS[3], KEYS[2])
redis.call('DEL', KEYS[2])
return redis.call('SMEMBERS', KEYS[3])
""")
_CLEAR = Script(f"{IN_TERM}redis.call('DEL', KEYS[3])")

# Sets and logs are left out: they hold quotas and the audit log.
_READ = Script("""#!lua flags=no-writes
local found = {}
for i, key in ipairs(KEYS) do
  local is_record = redis.call('TYPE', key).ok == 'string'
  found[i] = is_record and {redis.call('GET', key), redis.call('PEXPIRETIME', key)}
end
return found
""")


class AppRecords:
    def __init__(self, store: RedisStore, term: int) -> None:
        self._store = store
        self._term = term
        self._keys = [*map(store.keys.of_app, (TIERS, CHANGED_RECORDS, f"{TIERS}:sealed"))]
        self._stored_keys: list[list[bytes]] | None = None
        self._read_keys: list[list[bytes]] | None = None
        self._marks: list[bool] = []
        """For each call of `mark_all` that is not stored yet, its argument."""
        self._marks_read = 0

    def mark_all(self, *, is_broken: bool = False) -> None:
        """This is also how records that have expired leave the image."""
        self._marks.append(is_broken)

    async def have_changed(self) -> bool:
        if self._marks or await self._store.connection.call("EXISTS", *self._keys[1:]):
            return True
        return await self._gateway_keys() != self._stored_keys

    async def changes(self) -> AsyncIterator[Change]:
        """Read after a cut, so that the keyring opens whatever the agents had encrypted by then."""
        connection, prefix = self._store.connection, self._store.keys.of_app(KEY_PREFIX)
        names = [each.decode() for each in await connection.run(_SEAL, self._keys, [self._term])]
        is_whole, is_broken = bool(self._marks) or ALL in names, any(self._marks)
        self._marks_read = len(self._marks)
        if is_whole:
            names = [key.removeprefix(prefix) async for key in scan_keys(connection, prefix)]
        self._read_keys = await self._gateway_keys()
        if not (is_whole or names or self._read_keys != self._stored_keys):
            return
        parts = [
            PartChange(part, True, flat[::2], list(flat[1::2]))
            for part, flat in zip(_GATEWAY_PARTS, self._read_keys, strict=True)
        ]
        yield Change([*parts, PartChange(_RECORDS, is_whole, [], [])], _HEAD, is_broken=is_broken)
        for start in range(0, len(names), _RECORDS_PER_READ):
            some = names[start : start + _RECORDS_PER_READ]
            found = await connection.run(_READ, [prefix + name for name in some], ())
            values = [each and msgspec.msgpack.encode(each) for each in found]
            yield Change([PartChange(_RECORDS, False, [name.encode() for name in some], values)])

    async def clear_marks(self) -> None:
        await self._store.connection.run(_CLEAR, self._keys, [self._term])
        self._stored_keys = self._read_keys
        del self._marks[: self._marks_read]

    async def _gateway_keys(self) -> list[list[bytes]]:
        keys = (self._store.keys.of_gateway(part) for part in _GATEWAY_PARTS)
        return [await self._store.connection.call("HGETALL", key) for key in keys]


async def put_back(store: RedisStore, part: str, fields: Mapping[str, bytes]) -> None:
    """Write some fields of the image into a Redis that is being restored."""
    for name, data in fields.items():
        if part in _GATEWAY_PARTS:
            await store.connection.call("HSET", store.keys.of_gateway(part), name, data)
        else:
            value, expires = msgspec.msgpack.decode(data)
            expiry: tuple[Argument, ...] = ("PXAT", expires) if expires > 0 else ()
            await store.connection.call("SET", store.keys.of_app(KEY_PREFIX + name), value, *expiry)
