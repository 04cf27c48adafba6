"""What Redis's servers report about themselves and their keys."""

from collections.abc import AsyncIterator
from contextlib import closing

from actors.storage.redis.address import RedisAddress
from actors.storage.redis.connection import RedisConnection, find_shards


async def read_info(connection: RedisConnection, *sections: str) -> dict[str, str]:
    text: bytes = await connection.call("INFO", *sections)
    return dict(row.split(":", 1) for row in text.decode().splitlines() if ":" in row)


async def memory_use(address: RedisAddress) -> list[tuple[int, int]]:
    """For each primary, the bytes that it uses and the most that it may use, or 0 if unknown."""
    found = []
    for node in {each.primary for each in await find_shards(address)}:
        with closing(RedisConnection(address, node)) as connection:
            info = await read_info(connection, "memory")
        used = int(info["used_memory"]) - int(info.get("mem_not_counted_for_evict", 0))
        limit = int(info.get("maxmemory", 0)) or int(info.get("total_system_memory", 0))
        found.append((used, limit))
    return found


async def scan_keys(connection: RedisConnection, prefix: str) -> AsyncIterator[str]:
    """The keys that begin with a prefix, which is read as a glob."""
    for server in await connection.primaries():
        cursor = None
        while cursor != b"0":
            cursor, keys = await server.call(
                "SCAN", cursor or 0, "MATCH", f"{prefix}*", "COUNT", 1000
            )
            for key in keys:
                yield key.decode()
