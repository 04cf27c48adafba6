"""The nodes that take agents. A node's ingress keeps it on a list in Redis.

So a node leaves the list by itself when it dies, freezes or cannot reach Redis.
"""

from actors.storage.redis.connection import Script
from actors.storage.redis.store import RedisStore

RENEW_SECONDS = 0.5

_LISTED_SECONDS = 2.5
"""Shorter than a lease, so that the agents of a lost node are not placed there again."""
_KEY = "nodes:open"

# KEYS: the list, scored by when each entry runs out. ARGV: the node.
_ANNOUNCE = Script(f"""#!lua flags=allow-oom
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
redis.call('ZADD', KEYS[1], now + {_LISTED_SECONDS}, ARGV[1])
""")
_READ = Script("""#!lua flags=no-writes
local time = redis.call('TIME')
return redis.call('ZRANGE', KEYS[1], time[1] + time[2] / 1e6, '+inf', 'BYSCORE')
""")


async def announce(store: RedisStore, node: str) -> None:
    await store.connection.run(_ANNOUNCE, [store.keys.of_app(_KEY)], [node])


async def read(store: RedisStore) -> set[str]:
    nodes = await store.connection.run(_READ, [store.keys.of_app(_KEY)], ())
    return {node.decode() for node in nodes}
