"""Which server may copy which after a failover, so that it does not matter whom Sentinel promotes.

Invariant: every acknowledged write is on a majority of the servers, and a server that has it never
copies one that lacks it. A primary that lacks it therefore never gains the majority that it needs
to acknowledge anything. No clock and no opinion of a Sentinel is relied on.

A write that does not wait for every replica is followed by a step of the *position*, a key that is
replicated like any other. So a server whose position is not behind another's has every acknowledged
write that the other has. The Sentinels may promote a server, but may not make one a replica. Roost
does that, once it has compared their positions.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import redis

from actors.storage.redis.address import Node

POSITION = "roost-position"
"""It is always in database 0, since the apps in all of a server's databases share its fate."""

# KEYS: the position, and a spare key. ARGV: the epoch, how many replicas there are, and how many
# are to be waited for. It returns how many must have what was written before it.
#
# Only a primary that a majority follows may step on. Any other could be one that lacks writes.
ADVANCE = """#!lua flags=allow-oom
local epoch, wanted = tonumber(ARGV[1]), tonumber(ARGV[3])
local state = redis.call('INFO', 'replication')
local followers = tonumber(string.match(state, 'connected_slaves:(%d+)'))
local all = math.max(tonumber(ARGV[2]), followers)
if wanted >= all or followers < math.ceil(all / 2) then
  redis.call('SET', KEYS[2], '')
  redis.call('DEL', KEYS[2])
  return all
end
redis.call('SELECT', 0)
local era, last, step = string.match(redis.call('GET', KEYS[1]) or '0 0 0', '(%d+) (%d+) (%d+)')
if epoch < tonumber(last) then era = era + 1 end
redis.call('SET', KEYS[1], string.format('%d %d %d', era, epoch, step + 1))
return all > 1 and math.max(wanted, math.ceil(all / 2)) or wanted
"""


class Position(NamedTuple):
    era: int = 0
    """It goes up when new Sentinels count their epochs from the start."""
    epoch: int = 0
    """That of the failover which named the primary. It outranks the last steps of an old one."""
    step: int = 0


def position_of(server: redis.Redis) -> Position:
    stored: Any = server.get(POSITION)
    return Position(*map(int, (stored or b"").split()))


def fewest(replicas: int) -> int:
    """How many of so many replicas make a majority with their primary."""
    return (replicas + 1) // 2


def advance(primary: redis.Redis, epoch: int, replicas: int) -> None:
    """Step on without a write, if a majority follows. That puts it ahead of any old primary."""
    primary.eval(ADVANCE, 2, POSITION, f"{POSITION}~wait", epoch, replicas, -1)


def follow(server: redis.Redis, primary: Node, at: Position) -> bool:
    """Make the server a replica of a primary that is `at` that position, unless it is ahead."""
    with server.pipeline() as steps:
        steps.watch(POSITION)  # type: ignore[no-untyped-call]
        if position_of(steps) > at:
            return False
        steps.multi()
        steps.replicaof(*primary)
        steps.config_rewrite()  # This fails, and does no harm, if the server has no such file.
        if isinstance(reply := steps.execute(raise_on_error=False)[0], Exception):
            raise reply
    return True


def gather(
    servers: dict[Node, redis.Redis], primary: Node, at: Position
) -> tuple[list[Node], list[Node]]:
    """Have the servers follow. Return those that do, and those that are ahead of the primary."""
    following, ahead = list[Node](), list[Node]()
    for node, server in servers.items():
        with suppress(redis.RedisError):
            role: Any = server.role()
            does = role[:3] == [b"slave", primary.host.encode(), primary.port]
            (following if does or follow(server, primary, at) else ahead).append(node)
    return following, ahead
