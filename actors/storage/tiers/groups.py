"""Runs the archiver's scripts, each on one group of agents.

Invariant: a script of an earlier term changes nothing. A new archiver writes its term into every
group before it does anything else.
"""

from collections.abc import Sequence
from typing import Any

from actors.storage.redis import marks
from actors.storage.redis.connection import Argument, Script
from actors.storage.redis.store import RedisStore
from actors.storage.tiers.concurrency import together

DEPOSED = "DEPOSED"
"""The error of a script whose term has ended."""

DIRTY, AWAKE, ASLEEP, LARGE, TIDY = "~dirty", "~awake", "~asleep", "~large", "~tidy"
"""Each group's sorted sets of heads. An agent that is in Redis is awake or asleep, by the time of
its last change, and may be large too. In the last set are those whose objects need looking at."""

_OPENING = f"""#!lua flags=allow-oom
local state, group = KEYS[1], string.sub(KEYS[1], 1, -7)
if redis.call('HGET', state, 'term') ~= ARGV[1] then return redis.error_reply('{DEPOSED}') end
"""

# ARGV[2] says whether claims are refused. Returns the group's epoch.
_ENTER = Script(f"""#!lua flags=allow-oom
if tonumber(redis.call('HGET', KEYS[1], 'term') or 0) > tonumber(ARGV[1]) then
  return redis.error_reply('{DEPOSED}')
end
redis.call('HSET', KEYS[1], 'term', ARGV[1])
redis.call('HSETNX', KEYS[1], 'epoch', 1)
redis.call('HDEL', KEYS[1], 'reading', 'held', 'closed')
if ARGV[2] == '1' then redis.call('HSET', KEYS[1], 'closed', 1) end
return redis.call('HGET', KEYS[1], 'epoch')
""")


def group_script(body: str) -> Script:
    """It has `state`, `group` and the functions of `marks`. Its own arguments start at ARGV[2]."""
    return Script(_OPENING + marks.LIBRARY + body)


_SET_CLOSED = group_script("""
if ARGV[2] == '1' then call('HSET', state, 'closed', 1) else call('HDEL', state, 'closed') end
""")


class Groups:
    def __init__(self, store: RedisStore, term: int) -> None:
        self.store = store
        self.term = term
        self.all = store.groups

    async def enter(self, *, is_closed: bool) -> int:
        """Fence earlier terms, and have commits mark their changes. Return the latest epoch."""
        return max(map(int, await self.run_on_all(_ENTER, int(is_closed))))

    async def set_closed(self, is_closed: bool) -> None:
        """No agent can be claimed while its group is closed."""
        await self.run_on_all(_SET_CLOSED, int(is_closed))

    async def run(self, script: Script, group: str, *arguments: Argument) -> Any:
        return await self.store.run_in_group(script, group, [self.term, *arguments])

    async def run_on(self, script: Script, agent: str, *arguments: Argument) -> Any:
        """ARGV[2] is the agent's head."""
        group, head = self.store.group_of(agent), self.store.keys.head(agent)
        return await self.run(script, group, head, *arguments)

    async def run_on_all(self, script: Script, *arguments: Argument) -> list[Any]:
        return await together(*(self.run(script, group, *arguments) for group in self.all))


async def count_in(store: RedisStore, name: str) -> int:
    """How many agents are in one of the sorted sets."""
    return sum(
        await together(*(store.connection.call("ZCARD", each + name) for each in store.groups))
    )


async def lowest_in(
    store: RedisStore, name: str, until: float, limit: int | None = None
) -> list[str]:
    """The agents whose scores in one of the sorted sets are at most `until`, the lowest first."""
    share = -1 if limit is None else max(2 * limit // len(store.groups), 4)
    query: Sequence[Argument] = ("-inf", until, "BYSCORE", "LIMIT", 0, share, "WITHSCORES")
    call = store.connection.call
    ranges = await together(*(call("ZRANGE", group + name, *query) for group in store.groups))
    found = [
        pair for flat in ranges for pair in zip(map(float, flat[1::2]), flat[::2], strict=True)
    ]
    return [store.keys.agent_of(head.decode()) for _, head in sorted(found)[:limit]]
