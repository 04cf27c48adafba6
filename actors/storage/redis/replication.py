"""The wait for replicas, which every reply from a replicated Redis goes through.

Invariant: a command with a key is answered only once enough replicas have on disk all that its
server had when it ran. `Topology.needed` says which are enough. Reads wait too, so that nobody
acts on a write that a failover takes back, or on what a deposed primary still remembers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from actors.storage.redis.address import Node
from actors.storage.redis.succession import POSITION, STEP, SYNCS

Key = str | bytes

SECONDS = 10
"""After this long without enough replicas, a command fails and its outcome is unknown."""
RETRY_SECONDS = 0.02

_WAIT_MILLISECONDS = 200
_BEHIND = "the replicas of Redis are not keeping up"
_KEYLESS = frozenset((
    "ACL", "AUTH", "BGREWRITEAOF", "BGSAVE", "CLIENT", "CONFIG", "HELLO", "INFO", "MEMORY", "PING",
    "SCAN", "SCRIPT", "SELECT",
))  # fmt: skip

# WAITAOF covers only the connection's own last write. A read makes none, and neither does a commit
# that is repeated after a lost reply, so this makes one, and leaves nothing behind.
_WRITE = """#!lua flags=allow-oom
redis.call('SET', KEYS[1], '')
redis.call('DEL', KEYS[1])
return {tonumber(ARGV[1])}
"""


class Need(NamedTuple):
    replicas: int
    out_of: int = 0
    epoch: int | None = None
    """Only behind Sentinel, where a write that leaves a replica out must advance the position."""


NOTHING = Need(0)
UNKNOWN = Need(-1)
"""There were no replicas, but that is old news. Nothing counts until it has been asked again."""


def key_of(command: Sequence[Any]) -> Key | None:
    """The command's first key."""
    verb = command[0]
    if verb in ("EVALSHA", "EVAL"):
        return command[3] if command[2] else None
    return None if len(command) < 2 or verb.partition(" ")[0] in _KEYLESS else command[1]


def wait_commands(key: Key, need: Need) -> list[tuple[Any, ...]]:
    """What to send after commands that used this key.

    A replica answers WAITAOF's question before it has synced the writes that came with it, and
    does not report again for up to a second. WAIT comes first so that the question comes later.
    """
    if need == NOTHING:
        return []
    if need == UNKNOWN:
        return [("PING",)]
    count, spare = need.replicas, (key.encode() if isinstance(key, str) else key) + b"~wait"
    waits = [("WAIT", count, _WAIT_MILLISECONDS), ("WAITAOF", 0, count, _WAIT_MILLISECONDS)]
    if need.epoch is None:
        return [("EVAL", _WRITE, 1, spare, count), *waits]
    step = ("EVAL", STEP, 2, POSITION, spare, need.epoch, need.out_of, count)
    return [step, *waits, ("EVAL", SYNCS, 0)]


def shortfall(replies: Sequence[Any], need: Need) -> str | None:
    """Given the replies to `wait_commands`, or none if none were sent, say what is missing.

    The need may have changed since they were sent.
    """
    if need == NOTHING:
        return None
    if errors := [each for each in replies if isinstance(each, Exception)]:
        return f"Redis could not wait for its replicas: {errors[0]}"
    if need == UNKNOWN:
        return "Redis has not said whether it has replicas"
    if len(replies) <= 1:
        return _BEHIND
    (required, *syncs), received, (_, synced), *syncs_afterwards = replies
    if syncs != syncs_afterwards:
        return _BEHIND
    count = max(required, need.replicas)
    if synced < count <= received:
        return "a replica of Redis does not get writes onto its disk. Each needs appendonly yes"
    return None if synced >= count else _BEHIND


def replicas_in(role: Sequence[Any]) -> dict[Node, int]:
    """From a primary's answer to ROLE, each replica and the offset that it has acknowledged."""
    return {Node(host.decode(), int(port)): int(offset) for host, port, offset in role[2]}


def followers_in(info: dict[str, Any]) -> list[dict[str, Any]]:
    """The replicas in a primary's INFO. It counts one whose link has just broken, with no line."""
    return [value for name, value in info.items() if name.removeprefix("slave").isdigit()]
