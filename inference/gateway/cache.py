"""A cache of complete answers to identical requests. Each key and user has separate entries.

Roost's Redis never evicts keys, so the cache limits its own size.
"""

import hashlib
import logging

import msgspec

from inference.gateway.records import ApiCaller
from inference.gateway.redis_pool import REDIS_ERRORS, GatewayRedis
from inference.protocol import AGENTS, EngineAnswer, EngineRequest
from inference.settings import Model

logger = logging.getLogger(__name__)

ENTRY_OVERHEAD = 512

# KEYS: the entry, the index of entries by expiry time, and the total size of all entries.
# ARGV: the value, its lifetime, its size, and the cache's capacity.
# Each member of the index is "<size> <key>". The entries nearest to expiry are removed to fit.
PUT = """#!lua
local now, size = tonumber(redis.call('TIME')[1]), tonumber(ARGV[3])
local used = tonumber(redis.call('GET', KEYS[3]) or 0)
local replaced = redis.call('STRLEN', KEYS[1]) + size - #ARGV[1]
used = used - replaced * redis.call('ZREM', KEYS[2], replaced .. ' ' .. KEYS[1])
while true do
  local first = redis.call('ZRANGE', KEYS[2], 0, 0, 'WITHSCORES')
  if not first[1] then used = 0 break end
  if tonumber(first[2]) > now and used + size <= tonumber(ARGV[4]) then break end
  local bytes, key = string.match(first[1], '(%d+) (.*)')
  redis.call('ZREM', KEYS[2], first[1])
  redis.call('DEL', key)
  used = used - bytes
end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
used = used + size * redis.call('ZADD', KEYS[2], now + ARGV[2], size .. ' ' .. KEYS[1])
redis.call('SET', KEYS[3], used)
"""


class AnswerCache:
    def __init__(self, redis: GatewayRedis, capacity: int, name: str = "cache") -> None:
        self._redis = redis
        self._prefix = f"{redis.prefix}{name}:"
        self._capacity = capacity
        self._put = redis.client.register_script(PUT)

    def key(self, caller: ApiCaller, model: Model, request: EngineRequest) -> str:
        # Calls with no user are kept apart by agent, since two agents may belong to two people.
        owner = (caller.key, caller.user, None if caller.user else caller.agent)
        # The tag lets the answers of one of the app's users, or of an agent, be erased.
        whose = (caller.user or caller.agent or "") if caller.key == AGENTS else ""
        tag = hashlib.sha256(whose.encode()).hexdigest() + ":"
        return self.key_for(owner, model.model_dump_json(), request, tag=tag)

    def key_for(self, *parts: object, tag: str = "") -> str:
        return self._prefix + tag + hashlib.sha256(msgspec.json.encode(parts)).hexdigest()

    async def get(self, key: str) -> EngineAnswer | None:
        return (await self.get_many([key]))[0]

    async def get_many(self, keys: list[str]) -> list[EngineAnswer | None]:
        try:
            values = await self._redis.client.mget(keys) if keys else []
        except REDIS_ERRORS:
            return [None] * len(keys)
        return [value and msgspec.msgpack.decode(value, type=EngineAnswer) for value in values]

    async def put(self, key: str, answer: EngineAnswer, seconds: int) -> None:
        value = msgspec.msgpack.encode(answer)
        size = len(value) + ENTRY_OVERHEAD
        if size > self._capacity / 8:
            return
        keys = [key, f"{self._prefix}index", f"{self._prefix}size"]
        try:
            await self._put(keys, [value, seconds, size, self._capacity])
        except REDIS_ERRORS as error:
            logger.warning("An answer was not cached: %s", error)
