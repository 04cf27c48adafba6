import secrets

import pytest
import redis

from actors.storage.redis.store import RedisStore
from actors.storage.redis.streams import entries_in, rewrite_stream


@pytest.mark.parametrize("count", [0, 1, 250, 600])
async def test_a_rewritten_stream_keeps_its_ids_and_what_arrives_meanwhile(redis_url, exits, count):
    def change(value):
        if value == b"%d" % (count - 1):
            writer.xadd(key, {"e": b"late"})
        return value if value == b"late" or int(value) % 2 else None

    store, key = RedisStore(redis_url, "any", wait_seconds=5), secrets.token_hex()
    exits.callback(store.close)
    writer = exits.enter_context(redis.Redis.from_url(redis_url))
    ids = [writer.xadd(key, {"e": number}) for number in range(count)]

    await rewrite_stream(store.connection, key, change)

    kept = [b"%d" % number for number in range(1, count, 2)] + [b"late"] * bool(count)
    assert [value async for value in entries_in(store.connection, key)] == kept
    assert [id for id, _ in writer.xrange(key)][:-1] == ids[1::2]
    assert writer.keys(f"{key}:*") == []
