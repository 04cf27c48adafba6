"""The wait for replicas, which every reply from a replicated Redis goes through.

Invariant: a command with a key is answered only once enough replicas have on disk all that its
server had when it ran. `Topology.needed` says how many are enough. Reads wait too, so that nobody
acts on a write that a failover takes back, or on what a deposed primary still remembers.
"""

from collections.abc import Sequence
from typing import Any

Key = str | bytes

SECONDS = 10
"""After this long without enough replicas, a command fails and its outcome is unknown."""
RETRY_SECONDS = 0.02

_WAIT_MILLISECONDS = 200
_KEYLESS = frozenset((
    "ACL", "AUTH", "BGREWRITEAOF", "BGSAVE", "CLIENT", "CONFIG", "HELLO", "INFO", "MEMORY", "PING",
    "SCAN", "SCRIPT", "SELECT",
))  # fmt: skip

# WAITAOF covers only the connection's own last write. A read makes none, and neither does a commit
# that is repeated after a lost reply, so this makes one, and leaves nothing behind.
_WRITE = "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"


def key_of(command: Sequence[Any]) -> Key | None:
    """The command's first key."""
    verb = command[0]
    if verb in ("EVALSHA", "EVAL"):
        return command[3] if command[2] else None
    return None if len(command) < 2 or verb.partition(" ")[0] in _KEYLESS else command[1]


def wait_commands(key: Key, replicas: int) -> list[tuple[Any, ...]]:
    """What to send after commands that used this key.

    A replica answers WAITAOF's question before it has synced the writes that came with it, and
    does not report again for up to a second. WAIT comes first so that the question comes later.
    """
    beside = (key.encode() if isinstance(key, str) else key) + b"~wait"
    return [
        ("EVAL", _WRITE, 1, beside),
        ("WAIT", replicas, _WAIT_MILLISECONDS),
        ("WAITAOF", 0, replicas, _WAIT_MILLISECONDS),
    ]


def shortfall(replies: Sequence[Any], needed: int) -> str | None:
    """Given the replies to `wait_commands`, or none if none were sent, say what is missing."""
    if not needed:
        return None
    if errors := [each for each in replies if isinstance(each, Exception)]:
        return f"Redis could not wait for its replicas: {errors[0]}"
    if (count := replies[2][1] if replies else 0) >= needed:
        return None
    if replies and replies[1] >= needed:
        return "a replica of Redis does not get writes onto its disk. Each needs appendonly yes"
    return f"only {count} of the {needed} replicas that Redis needs are keeping up"
