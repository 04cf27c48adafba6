"""The store on Redis. Redis alone decides who owns an agent and which commit comes next."""

import asyncio
import heapq
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

from actors.storage.changes import FIELD_OVERHEAD, HEAD, KEEP, NEVER, due_by
from actors.storage.head import OWNER
from actors.storage.objects.store import ObjectStore
from actors.storage.redis import marks
from actors.storage.redis.address import RedisAddress
from actors.storage.redis.connection import Argument, RedisConnection, Script
from actors.storage.redis.keys import PARTITIONS, Keys, partition_of
from actors.storage.redis.reader import BlockingReader
from actors.storage.redis.recovery import Recovery
from actors.storage.store import (
    STAGED_SECONDS,
    TOMBSTONE_SECONDS,
    Claim,
    ColdTier,
    Commit,
    Flag,
    StoreFull,
)

# Lua's unpack() takes fewer than 8,000 values.
_ARGUMENTS_PER_COMMAND = 4000
_DUE_PER_PARTITION = 2000

ABSENT = "absent"

# ARGV: the head, the host, the token, a host that is fenced, and how long a new head lasts.
_CLAIM = Script("""#!lua
if redis.call('HEXISTS', KEYS[1], 'closed') == 1 then return redis.error_reply('RESTORING') end
local head, host, token, fenced = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local held = redis.call('HMGET', head, 'host', 'token')
local owner = held[1]
if owner and owner ~= host and owner ~= fenced then return {owner} end
if held[2] ~= token then
  local is_lasting = redis.call('TTL', head) == -1
  redis.call('HSET', head, 'host', host, 'token', token, 'seq', 0)
  if not is_lasting then redis.call('EXPIRE', head, ARGV[5]) end
end
return {owner, redis.call('HGETALL', head)}
""")

# ARGV holds the group, and then for each head in KEYS: token, sequence, a length, and that many
# values, which are commands, each after its own length. A script that fails keeps its earlier
# writes, so whatever could fail is checked first; `#!lua` makes Redis check its memory before the
# script starts.
COMMIT = Script(f"""#!lua
{marks.LIBRARY}
local function types_fit(head, at, stop)
  while at < stop do
    local key = ARGV[at + 2]
    if key ~= head then
      local found = redis.call('TYPE', key).ok
      local wanted = string.sub(ARGV[at + 1], 1, 1) == 'Z' and 'zset' or 'hash'
      if found == 'none' and ARGV[at + 1] == 'RENAME' then return false end
      if found ~= 'none' and found ~= wanted then return false end
    end
    at = at + ARGV[at] + 1
  end
  return true
end

local group = ARGV[1]
local state = call('HMGET', group .. '~state', 'epoch', 'reading', 'held')
local epoch, is_reading, held_until = state[1], state[2], state[3]
if held_until then
  local time = call('TIME')
  if time[1] * 1000 + time[2] / 1000 < tonumber(held_until) then
    return redis.error_reply('{marks.HELD}')
  end
  call('HDEL', group .. '~state', 'held')
end

local verdicts, at = {{}}, 2
for i, head in ipairs(KEYS) do
  local held = call('HMGET', head, 'token', 'seq', 'epoch', 'cold')
  -- A failover may keep the claim of a cold agent, and lose the return of its data.
  local ahead = held[1] == ARGV[at] and not held[4] and ARGV[at + 1] - held[2]
  local stop = at + 3 + ARGV[at + 2]
  at = at + 3
  verdicts[i] = ahead == 0 and 1 or 0
  if ahead == 1 and types_fit(head, at, stop) then
    if epoch and held[3] ~= epoch then enter_epoch(group, head, held[3], epoch, is_reading) end
    while at < stop do
      local last = at + ARGV[at]
      if epoch and ARGV[at + 2] ~= head then mark(head, at + 1, last, epoch, is_reading) end
      call(unpack(ARGV, at + 1, last))
      at = last + 1
    end
    verdicts[i] = 1
  end
  at = stop
end
return verdicts
""")

# Redis refuses even this while it is past `maxmemory`.
_NEEDS_ROOM = Script("#!lua\nreturn 1")

_STAGE = Script("""#!lua
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
redis.call('EXPIRE', KEYS[1], ARGV[1])
""")

_ANNOTATE = Script("""#!lua flags=allow-oom
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end
""")

# KEYS: a list of agents, scored by when each leaves it. ARGV: the agent, its score, and the time.
_FLAG = Script("""#!lua flags=allow-oom
redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[3])
""")

_SIZED_AT_ONCE = 1024 * 1024
_SIZE_OF_SOME = Script(f"""#!lua flags=no-writes
local found, size = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', ARGV[2]), 0
for _, each in ipairs(found[2]) do size = size + #each + {FIELD_OVERHEAD // 2} end
return {{found[1], size}}
""")

_RANGE_OF_EACH = Script("""#!lua flags=no-writes
local found = {}
for i, key in ipairs(KEYS) do found[i] = redis.call('ZRANGE', key, unpack(ARGV)) end
return found
""")


class RedisStore:
    _connection_class: type[RedisConnection] = RedisConnection

    def __init__(self, url: str, app: str, *, wait_seconds: float) -> None:
        self.url = url
        self.keys = Keys(app)
        self.objects: ObjectStore | None = None
        self.connection = self._connection_class(RedisAddress(url))
        self.reads_may_lag = self.connection.address.layout != "single"
        self.cold: ColdTier | None = None
        self.room = Recovery()
        self.has_room: asyncio.Event = self.room
        self._reader = BlockingReader(url, self.connection, wait_seconds)

    def close(self) -> None:
        self.connection.close()
        self.room.close()
        self._reader.close()

    @cached_property
    def groups(self) -> list[str]:
        """For each group of agents that one script can reach, the prefix of its own keys."""
        return [self.keys.of_app("")]

    def group_of(self, agent: str) -> str:
        return self.groups[0]

    async def run_in_group(self, script: Script, group: str, arguments: Sequence[Argument]) -> Any:
        return await self.connection.run(script, _keys_of(group), arguments)

    async def owner(self, agent: str) -> str | None:
        owner: bytes | None = await self.connection.call("HGET", self.keys.head(agent), OWNER)
        return owner.decode() if owner else None

    async def read_head(self, agent: str, fields: Sequence[str]) -> list[bytes | None]:
        key = self.keys.of_agent(agent, HEAD)
        values: list[bytes | None] = await self.connection.call("HMGET", key, *fields)
        return values

    async def annotate(self, agent: str, field: str, value: bytes) -> None:
        await self.connection.run(_ANNOTATE, [self.keys.of_agent(agent, HEAD)], (field, value))

    async def flag(self, problem: Flag, agent: str, seconds: float) -> None:
        key, now = self.keys.of_app(f"problems:{problem}"), time.time()
        await self.connection.run(_FLAG, [key], (agent, now + seconds, now))

    async def flagged(self, problem: Flag, limit: int) -> tuple[int, list[str]]:
        key, call = self.keys.of_app(f"problems:{problem}"), self.connection.call
        span = (f"({time.time()}", "+inf")
        agents = await call("ZRANGE", key, *span, "BYSCORE", "LIMIT", 0, limit)
        return await call("ZCOUNT", key, *span), [agent.decode() for agent in agents]

    async def exists(self, agent: str) -> bool:
        key = self.keys.of_partition(partition_of(agent), "agents")
        return await self.connection.call("ZSCORE", key, agent) is not None

    async def claim(self, agent: str, host: str, token: str, *, fenced: str | None) -> Claim:
        keys, head_key = _keys_of(self.group_of(agent)), self.keys.head(agent)
        arguments: list[Argument] = [head_key, host, token, fenced or "", TOMBSTONE_SECONDS]
        owner, *won = await self._run_even_if_full(_CLAIM, keys, arguments)
        self._reader.is_answering.set()
        head = {field.decode(): value for field, value in _pairs(won[0])} if won else None
        return Claim(owner and owner.decode(), head)

    async def commit(self, commits: Sequence[Commit]) -> Sequence[int]:
        verdicts: list[int] = await self._run_even_if_full(COMMIT, *self._script_input(commits))
        return verdicts

    def try_commit(
        self, commits: Sequence[Commit], answered: Callable[[Sequence[int] | None], None]
    ) -> bool:
        return self.connection.try_run(COMMIT, *self._script_input(commits), answered)

    async def _run_even_if_full(
        self, script: Script, keys: Sequence[str], arguments: Sequence[Argument]
    ) -> Any:
        """The first try is how this process learns that Redis is full."""
        try:
            result = await self.connection.run(script, keys, arguments)
        except StoreFull:
            self.room.clear_until(partial(self.connection.run, _NEEDS_ROOM, keys[:1], ()))
            return await self.connection.run(script.even_if_full, keys, arguments)
        if self.connection.address.layout != "cluster":  # There, another server may be full.
            self.room.set()
        return result

    def _script_input(self, commits: Sequence[Commit]) -> tuple[list[str], list[Argument]]:
        heads: list[str] = []
        arguments: list[Argument] = [self.group_of(commits[0].agent)]
        for commit in commits:
            token, sequence = commit.token, commit.sequence
            heads.append(head := self.keys.head(commit.agent))
            if writes := commit.changes.only_head_writes(_ARGUMENTS_PER_COMMAND // 4):
                length = 2 * len(writes) + 4
                arguments += (token, sequence, length + 1, length, "HSET", head, "seq", sequence)
                for pair in writes.items():
                    arguments += pair
            else:
                commands = self._commands(commit)
                arguments += (token, sequence, len(commands), *commands)
        return heads, arguments

    def _commands(self, commit: Commit) -> list[Argument]:
        agent, sequence, changes = commit.agent, commit.sequence, commit.changes
        prefix = self.keys.agent_prefix(agent)
        commands: list[Argument] = []
        for part in changes.cleared:
            commands += (2, "UNLINK", prefix + part)
        for part in changes.parts if HEAD in changes.parts else (HEAD, *changes.parts):
            written: list[Argument] = ["seq", sequence] if part == HEAD else []
            deleted: list[Argument] = []
            for field, value in changes.parts.get(part, {}).items():
                if value is None:
                    deleted.append(field)
                else:
                    written += (field, value)
            for verb, values in (("HSET", written), ("HDEL", deleted)):
                for start in range(0, len(values), _ARGUMENTS_PER_COMMAND):
                    some = values[start : start + _ARGUMENTS_PER_COMMAND]
                    commands += (len(some) + 2, verb, prefix + part, *some)
        for staged, part in changes.moves.items():
            commands += (3, "RENAME", prefix + staged, prefix + part)
        for part, seconds in changes.expiries.items():
            key = prefix + part
            commands += (2, "PERSIST", key) if seconds == KEEP else (3, "EXPIRE", key, seconds)
        if changes.due is not None:
            commands += self._index("due", agent, changes.due)
        if changes.listed is not None:
            commands += self._index("agents", agent, 0 if changes.listed else NEVER)
        return commands

    def _index(self, name: str, agent: str, score: float) -> tuple[Argument, ...]:
        key = self.keys.of_partition(partition_of(agent), name)
        return (3, "ZREM", key, agent) if score == NEVER else (4, "ZADD", key, score, agent)

    async def stage(self, agent: str, part: str, fields: Mapping[str, bytes]) -> None:
        arguments: list[Any] = [STAGED_SECONDS, *chain.from_iterable(fields.items())]
        await self.connection.run(_STAGE, [self.keys.of_agent(agent, part)], arguments)

    async def size(self, agent: str, part: str) -> int:
        keys, cursor, total = [self.keys.of_agent(agent, part)], None, 0
        count = 2
        while cursor != b"0":
            cursor, size = await self.connection.run(_SIZE_OF_SOME, keys, (cursor or 0, count))
            count = max(2, count // 2) if size > _SIZED_AT_ONCE else min(1024, 2 * count)
            total += size
        return total

    async def due(self, until: float, *, with_all_ready: bool = False) -> list[tuple[str, float]]:
        query = ("-inf", until, "BYSCORE", "LIMIT", 0, _DUE_PER_PARTITION, "WITHSCORES")
        found = chain.from_iterable(await self._range_of_each("due", query))
        times = ((agent.decode(), float(when)) for agent, when in _pairs(list(found)))
        return due_by(times, until, with_all_ready)

    async def agents(self, *, prefix: str, after: str, limit: int) -> list[str]:
        start = (f"({after}" if after >= prefix else f"[{prefix}").encode()
        end, share = b"(" + prefix.encode() + b"\xff", 2 * limit // PARTITIONS + 8
        found: list[bytes] = []
        while len(found) < limit:
            ranges = await self._range_of_each("agents", (start, end, "BYLEX", "LIMIT", 0, share))
            # A partition that filled its share may have more, so the merge is whole only so far.
            sure = min((each[-1] for each in ranges if len(each) == share), default=None)
            found += (agent for agent in heapq.merge(*ranges) if sure is None or agent <= sure)
            if sure is None:
                break
            start = b"(" + sure
        return [agent.decode() for agent in found[:limit]]

    async def _range_of_each(self, name: str, query: Sequence[Argument]) -> list[list[bytes]]:
        keys = [self.keys.of_partition(partition, name) for partition in range(PARTITIONS)]
        found: list[list[bytes]] = await self.connection.run(_RANGE_OF_EACH, keys, query)
        return found

    def read(self, agent: str, part: str, fields: Sequence[str]) -> list[bytes | None]:
        key = self.keys.of_agent(agent, part)
        values: list[bytes | None] = self._reader.read("HMGET", key, *fields)
        return values

    def fields(self, agent: str, part: str) -> list[str]:
        key = self.keys.of_agent(agent, part)
        return [field.decode() for field in self._reader.read("HKEYS", key)]

    def read_key(self, key: str) -> bytes | None:
        value: bytes | None = self._reader.read("GET", key)
        return value


def _keys_of(group: str) -> list[str]:
    """Naming a key that never exists makes Redis refuse a script while the slot is being moved.

    Otherwise the script would fail midway, at the first key that has already moved.
    """
    return [group + marks.STATE, group + ABSENT]


def _pairs(flat: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    return zip(flat[::2], flat[1::2], strict=True)
