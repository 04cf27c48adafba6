"""The record in Redis that names the current build.

Only hosts of that build may wake agents. Hosts of any other build finish their work and exit.
"""

import msgspec

from actors.errors import SetupError
from actors.runtime.builds.snapshot import Build
from actors.runtime.placement.leases import BUILD, Leases
from actors.settings import DevSettings, Settings
from actors.storage.format import check_format, check_server, needs_upgrade, open_format
from actors.storage.redis.address import connection_url
from actors.storage.redis.connection import Script
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable
from actors.storage.tiers import cold_tier
from actors.storage.tiers.identity import open_tiers

# An app has to start on a full Redis, or nobody could delete anything.
_PUBLISH = Script("""#!lua flags=allow-oom
redis.call('HSET', KEYS[1], 'build', ARGV[1])
return redis.call('HINCRBY', KEYS[1], 'number', 1)
""")
_RENUMBER = Script("#!lua flags=allow-oom\nredis.call('HINCRBY', KEYS[1], 'number', 1)")


def open_store(settings: Settings, app_name: str) -> RedisStore:
    if not settings.redis_url:
        raise SetupError("No Redis is set. Set ROOST_REDIS_URL.")
    url, wait = connection_url(settings), settings.limits.wait_seconds
    return cold_tier.open_store(url, app_name, settings.storage.url, wait_seconds=wait)


async def publish(settings: Settings, build: Build) -> None:
    """Check that Redis can keep the app's data safely, and make this the current build."""
    if build.unguarded and not isinstance(settings, DevSettings):
        raise SetupError("\n".join(build.unguarded))
    store = open_store(settings, build.app_name)
    try:
        await check_server(store.connection, settings)
        await open_data(store, settings)
        await store.connection.run(
            _PUBLISH, [store.keys.of_app(BUILD)], [msgspec.msgpack.encode(build)]
        )
    except StoreUnavailable as error:
        raise SetupError(
            f"Redis at {store.connection.location} cannot be used: {str(error).rstrip('.')}. "
            "Start it, or correct redis_url (ROOST_REDIS_URL)."
        ) from None
    finally:
        store.close()


async def open_data(store: RedisStore, settings: Settings) -> None:
    """Check the stored data, in Redis and in the object store, and upgrade it if it is older."""
    if await needs_upgrade(store):
        # A process of release 0.1 would take a cold agent for an empty one.
        leases = Leases(store)
        if not await leases.wait_until_ended(await leases.holders(), settings.limits.wait_seconds):
            raise SetupError(
                "Release 0.1 is still running on this Redis. Stop it, and start this one again. "
                "Nothing was changed."
            )
    await check_format(store)
    await open_tiers(store)
    await open_format(store)


async def renumber(store: RedisStore) -> None:
    """Have every host put its agents to sleep and exit, as it would for new code."""
    if await current_number(store):
        await store.connection.run(_RENUMBER, [store.keys.of_app(BUILD)], ())


async def current_number(store: RedisStore) -> int:
    return int(await store.connection.call("HGET", store.keys.of_app(BUILD), "number") or 0)


async def current_build(store: RedisStore) -> tuple[int, Build]:
    number, data = await store.connection.call("HMGET", store.keys.of_app(BUILD), "number", "build")
    if data is None:
        raise SetupError("Redis holds no code for this app. Was it emptied while the app ran?")
    return int(number), msgspec.msgpack.decode(data, type=Build)
