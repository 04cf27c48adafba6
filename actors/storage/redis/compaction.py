"""Has Redis write its files anew, since they hold all that it has deleted since the last time."""

import asyncio
from contextlib import closing, suppress

from actors.storage.redis.address import RedisAddress
from actors.storage.redis.connection import RedisConnection, find_shards
from actors.storage.redis.info import read_info
from actors.storage.redis.replication import replicas_in
from actors.storage.store import StoreUnavailable

_POLL_SECONDS = 0.1
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
_REFUSALS = ("ERR unknown command", "NOPERM")


async def rewrite_files(address: RedisAddress) -> list[str]:
    """Return once every server has. The result has notes on files that it could not reach."""
    notes = []
    for node, count in {each.primary: each.replicas for each in await find_shards(address)}.items():
        try:
            with closing(RedisConnection(address, node)) as connection:
                await _rewrite(connection)
                role = await connection.call("ROLE") if address.layout != "single" else None
        except StoreUnavailable as error:
            if not str(error).startswith(_REFUSALS):
                raise
            notes.append(f"Redis at {node} does not let Roost have its files rewritten.")
            continue
        if role and role[0] != b"master":
            raise StoreUnavailable(f"{node} is no longer the primary")
        for replica in replicas_in(role) if role else ():
            with suppress(StoreUnavailable), closing(RedisConnection(address, replica)) as each:
                await _rewrite(each)
                # Without the wait for replicas, it may not have had the deletions yet.
                count -= address.waits_for_replicas
        if count > 0:
            notes.append("Redis's replicas have files of their own. Run BGREWRITEAOF on each.")
    return notes


async def _rewrite(connection: RedisConnection) -> None:
    info = await _until_idle(connection)
    if info["aof_enabled"] == "1":
        await _run(connection, "BGREWRITEAOF", "aof_last_bgrewrite_status")
    if (await connection.call("CONFIG", "GET", "save"))[1]:
        await _run(connection, "BGSAVE", "rdb_last_bgsave_status")


async def _run(connection: RedisConnection, command: str, status: str) -> None:
    started = (await read_info(connection, "server"))["run_id"]
    await connection.call(command)
    result = (await _until_idle(connection))[status]
    if result != "ok" or (await read_info(connection, "server"))["run_id"] != started:
        raise StoreUnavailable(f"{command} failed. Redis's log says why.")


async def _until_idle(connection: RedisConnection) -> dict[str, str]:
    while True:
        info = await read_info(connection, "persistence")
        if all(info[name] == "0" for name in _BUSY):
            return info
        await asyncio.sleep(_POLL_SECONDS)
