"""Takes entries out of a Redis stream so that nothing of them is left.

`XDEL` and `XTRIM` only mark an entry. Its bytes stay in memory, and are written to every new file
of Redis, until its neighbours have gone too. So the stream is copied without it instead.
"""

import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any

from actors.storage.redis.connection import Argument, RedisConnection, Script

_ENTRIES_PER_READ = 250

# KEYS: the stream, its copy, and who is making that. ARGV[1] is the caller.
_BEGIN = Script("""#!lua flags=allow-oom
redis.call('UNLINK', KEYS[2])
redis.call('SET', KEYS[3], ARGV[1])
""")

# Further ARGV: the last id that was read if that was the end, then each id, field and value.
# What has arrived since the end was read is copied as it is.
_COPY = Script("""#!lua flags=allow-oom
if redis.call('GET', KEYS[3]) ~= ARGV[1] then return redis.error_reply('Another is copying it') end
for i = 3, #ARGV, 3 do redis.call('XADD', KEYS[2], unpack(ARGV, i, i + 2)) end
if ARGV[2] == '' then return end
for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '(' .. ARGV[2], '+')) do
  redis.call('XADD', KEYS[2], entry[1], unpack(entry[2]))
end
redis.call('UNLINK', KEYS[1], KEYS[3])
if redis.call('EXISTS', KEYS[2]) == 1 then redis.call('RENAME', KEYS[2], KEYS[1]) end
""")


async def entries_in(connection: RedisConnection, key: str) -> AsyncIterator[bytes]:
    """The value of each entry, the oldest first."""
    last = b"0-0"
    while rows := await _page(connection, key, last):
        for last, (_, value) in rows:  # noqa: B007
            yield value


async def rewrite_stream(
    connection: RedisConnection, key: str, change: Callable[[bytes], bytes | None]
) -> None:
    """Each entry has one field. `change` gives its new value, or None to leave the entry out."""
    keys, caller = [key, f"{key}:copy", f"{key}:copier"], secrets.token_hex(8)
    await connection.run(_BEGIN, keys, [caller])
    last, is_end = b"0-0", False
    while not is_end:
        rows = await _page(connection, key, last)
        kept: list[Argument] = []
        for last, (field, value) in rows:
            if (new := change(value)) is not None:
                kept += (last, field, new)
        is_end = len(rows) < _ENTRIES_PER_READ
        await connection.run(_COPY, keys, [caller, last if is_end else "", *kept])


async def _page(connection: RedisConnection, key: str, after: bytes) -> Any:
    return await connection.call("XRANGE", key, b"(" + after, "+", "COUNT", _ENTRIES_PER_READ)
