"""The stored format's version, and what Roost asks of a Redis before trusting it with data."""

import asyncio
import re
import secrets
import time
from contextlib import closing

from actors.errors import SetupError
from actors.settings import Settings
from actors.storage.head import fields_of
from actors.storage.redis.app_store import SET_EVEN_IF_FULL
from actors.storage.redis.connection import RedisConnection, find_shards
from actors.storage.redis.info import read_info, scan_keys
from actors.storage.redis.keys import PARTITIONS
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable

VERSION = 2
PAGE_SIZE = 4096

_LAYOUT = f"partitions={PARTITIONS} hash=crc32 page={PAGE_SIZE}"
FORMAT = f"{VERSION} {_LAYOUT}"
FIRST_FORMAT = f"1 {_LAYOUT}"
"""Data of this format is also data of the current one, in which no agent has left Redis yet."""
RESTORING = b"restoring"
"""The value of the format key until a restore has written everything."""

_SAFE_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
_OLDEST_REDIS = (7, 0)
_FAILOVER_COMMANDS = {
    "ROLE": (), "REPLICAOF": ("host", "1"), "CONFIG REWRITE": (), "CLIENT PAUSE": ("1",),
}  # fmt: skip
_SENTINELS_RETURN_SECONDS = 10
"""They connect anew after a failover or a restart."""
_OLDEST_WITH_WAITAOF = (7, 2)
_HIDDEN = "it does not let Roost read its settings with CONFIG GET"
_HOSTED = " If it is a hosted store that is durable by itself, set redis_is_durable = true instead."
_COMMANDS_AT_ONCE = 1000


async def open_format(store: RedisStore) -> None:
    """Mark an empty store with this format, and upgrade one of the first. Refuse any other.

    The upgrade is one write, after which release 0.1 refuses the data. The archiver then copies
    the agents to the object store as it would any others, and may be stopped at any point.
    """
    key = store.keys.of_app("format")
    _check(found := await _set_if_absent(store.connection, key, FORMAT))
    if found == FIRST_FORMAT.encode():
        await store.connection.run(SET_EVEN_IF_FULL, [key], [FORMAT])
    await _set_if_absent(store.connection, store.keys.of_app("secret"), secrets.token_hex(32))


async def check_format(store: RedisStore) -> None:
    """Refuse what `open_format` would, but change nothing."""
    _check(await _format_of(store))


async def needs_upgrade(store: RedisStore) -> bool:
    return await _format_of(store) == FIRST_FORMAT.encode()


async def is_restoring(store: RedisStore) -> bool:
    return await _format_of(store) == RESTORING


async def begin_restore(store: RedisStore) -> None:
    """Keep the app from starting, and delete any keys that an unfinished restore has left."""
    await store.connection.call("SET", kept := store.keys.of_app("format"), RESTORING)
    keys = [key async for key in scan_keys(store.connection, store.keys.root) if key != kept]
    for start in range(0, len(keys), _COMMANDS_AT_ONCE):
        some = keys[start : start + _COMMANDS_AT_ONCE]
        await asyncio.gather(*(store.connection.call("UNLINK", key) for key in some))


async def end_restore(store: RedisStore) -> None:
    await store.connection.call("SET", store.keys.of_app("format"), FORMAT)


async def _format_of(store: RedisStore) -> bytes | None:
    found: bytes | None = await store.connection.call("GET", store.keys.of_app("format"))
    return found


def _check(found: bytes | None) -> None:
    if found == RESTORING:
        raise SetupError("A restore into this Redis has not finished. Wait, or run it again.")
    if found is not None and found.decode() not in (FORMAT, FIRST_FORMAT):
        raise SetupError(
            f"The stored data has format '{found.decode()}', and this release of Roost reads "
            f"'{FORMAT}'. Nothing was changed. Use the release that wrote it, or a later one."
        )


async def _set_if_absent(connection: RedisConnection, key: str, value: str) -> bytes | None:
    """Return the earlier value. It reads first, because a full Redis refuses any SET."""
    found: bytes | None = await connection.call("GET", key)
    return found or await connection.call("SET", key, value, "NX", "GET")


async def read_secret(store: RedisStore) -> str:
    """The secret with which an app's processes authenticate to each other."""
    secret: bytes = await store.connection.call("GET", store.keys.of_app("secret"))
    return secret.decode()


async def check_server(connection: RedisConnection, settings: Settings) -> None:
    address, risks = connection.address, []
    shards = await find_shards(address)
    for node in {each.primary for each in shards}:
        with closing(RedisConnection(address, node)) as to_node:
            _check_kind(to_node, info := await read_info(to_node))
            if settings.redis_is_durable:
                risks += _eviction_risks(info)
                continue
            risks += await _risks(to_node)
            if address.layout == "sentinel" or any(each.replicas for each in shards):
                risks += _failover_risks(connection, info)
            if address.layout == "sentinel" and not risks:
                risks += await _sentinel_risks(to_node)
                if not risks and address.waits_for_replicas:
                    await _check_own_rights(to_node)
    if risks and not settings.accept_redis_data_loss:
        hosted = "" if _HIDDEN not in risks else _HOSTED
        raise SetupError(
            f"This Redis could lose acknowledged writes: {'; '.join(dict.fromkeys(risks))}. "
            f"Change that, or set accept_redis_data_loss = true in roost.toml.{hosted}"
        )


def _version(info: dict[str, str]) -> tuple[int, ...]:
    return tuple(map(int, info["redis_version"].split(".")[:2]))


def _eviction_risks(info: dict[str, str]) -> list[str]:
    policy = info.get("maxmemory_policy", "noeviction")
    return [] if policy == "noeviction" else [f"maxmemory-policy is '{policy}', not 'noeviction'"]


def _failover_risks(connection: RedisConnection, info: dict[str, str]) -> list[str]:
    risks = [
        f"a Sentinel has a quorum of {each.quorum}, and a majority is {each.majority}"
        for each in connection.topology.sentinels.reports
        if each.quorum < each.majority
    ]
    if _version(info) < _OLDEST_WITH_WAITAOF:
        risks.append("before version 7.2, it cannot tell when its replicas have a write on disk")
    elif not connection.address.waits_for_replicas:
        risks.append("after a failover, the new primary may lack the latest writes")
    return risks


async def _sentinel_risks(connection: RedisConnection) -> list[str]:
    try:
        if not (users := await _sentinels_users(connection)):
            return ["no Sentinel is connected to the primary, so Roost cannot check their rights"]
        return [
            f"the Sentinels' user, {user}, could make the servers copy one that lacks writes. "
            "Give it the rules -replicaof -slaveof +replicaof|no +slaveof|no"
            for user in sorted(users)
            for command in ("REPLICAOF", "SLAVEOF")
            if await connection.call("ACL", "DRYRUN", user, command, "host", 1) == b"OK"
        ]
    except StoreUnavailable as error:
        if not str(error).startswith(("ERR", "NOPERM")):
            raise
        return ["it does not let Roost check the Sentinels' rights with CLIENT LIST and ACL DRYRUN"]


async def _sentinels_users(connection: RedisConnection) -> set[str]:
    deadline = time.monotonic() + _SENTINELS_RETURN_SECONDS
    while True:
        clients: bytes = await connection.call("CLIENT", "LIST", "TYPE", "pubsub")
        users = set(re.findall(r" name=sentinel-.* user=(\S+)", clients.decode()))
        if users or time.monotonic() > deadline:
            return users
        await asyncio.sleep(0.1)


async def _check_own_rights(connection: RedisConnection) -> None:
    user = connection.address.username or "default"
    missing = [
        name
        for name, arguments in _FAILOVER_COMMANDS.items()
        if await connection.call("ACL", "DRYRUN", user, *name.split(), *arguments) != b"OK"
    ]
    if missing:
        raise SetupError(
            f"Roost's Redis user, {user}, may not run {', '.join(missing)}, so writes would stop "
            "after a failover. Allow that on every server."
        )


def _check_kind(connection: RedisConnection, info: dict[str, str]) -> None:
    if _version(info) < _OLDEST_REDIS:
        raise SetupError(f"Roost needs Redis 7.0 or later; this one is {info['redis_version']}.")
    if info.get("cluster_enabled") == "1" and connection.address.layout != "cluster":
        raise SetupError(
            f"{connection.location} is part of a Cluster. Write redis+cluster:// in redis_url."
        )
    if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
        raise SetupError(
            f"{connection.location} is a Sentinel. Write redis+sentinel://{connection.location}/NAME."
        )
    if info.get("role") == "slave":
        raise SetupError(f"{connection.location} is a replica. Give the primary in redis_url.")


async def _risks(connection: RedisConnection) -> list[str]:
    try:
        flat: list[bytes] = await connection.call("CONFIG", "GET", *_SAFE_SETTINGS)
    except StoreUnavailable:
        return [_HIDDEN]
    found = {name: value.decode() for name, value in fields_of(flat).items()}
    return [
        f"{name} is '{found.get(name)}', not '{wanted}'"
        for name, wanted in _SAFE_SETTINGS.items()
        if found.get(name) != wanted
    ]
