"""Decides which node is the head, by a lease in Redis.

Each node that could be the head counts up a heartbeat in Redis. The lease lasts for as long as its
holder's count goes up. It has no expiry time, because it must outlast a failover of Redis, during
which nobody can renew anything. No clocks are compared.

Two heads at once do no harm to agents, since Redis alone decides who owns one. So a head that
cannot reach Redis keeps its role until it sees that another has the lease.
"""

import secrets
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import redis

from actors.runtime.node_environment import RAY_PORT

SILENT_SECONDS = 4
"""A node whose heartbeat has stood still for this long is not there."""
LOST_SECONDS = 60
"""After this long, a spare machine takes its place among those that keep Redis."""

_GRACE_SECONDS = 1.5
"""How long a head gets to find Redis again after a failover, if its Ray does not listen."""
_LONG_GRACE_SECONDS = 8
_PROBE_SECONDS = 0.5

# They all run in a full Redis too, which needs a head as much as any.
_BEAT = "#!lua flags=allow-oom\nreturn redis.call('HINCRBY', KEYS[1], ARGV[1], 1)"
_SET = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], ARGV[1])"
_SWAP = """#!lua flags=allow-oom
if (redis.call('GET', KEYS[1]) or '') == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end
return redis.call('GET', KEYS[1])
"""


def key(name: str) -> str:
    return f"roost-nodes:{{app}}:{name}"


def set_key(client: redis.Redis, name: str, value: bytes) -> None:
    client.eval(_SET, 1, key(name), value)


class Term(NamedTuple):
    """One life of one head's Ray. Every node starts its own Ray anew for each."""

    head: str
    id: str

    def encode(self) -> bytes:
        return " ".join(self).encode()


def _decode(lease: Any) -> Term | None:
    return Term(*lease.decode().split()) if lease else None


def listens(host: str, port: int = RAY_PORT) -> bool:
    try:
        socket.create_connection((host, port), _PROBE_SECONDS).close()
    except OSError:
        return False
    return True


class Election:
    def __init__(self, address: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._address, self._clock = address, clock
        self._beats: dict[str, tuple[bytes | None, float]] = {}
        """Each node's count, and when it was first seen."""
        self._watching_since: float | None = None
        self._read_at = 0.0
        """Silence is measured up to here, so that a stall of this node blames no other."""
        self.term: Term | None = None

    def watch(self, client: redis.Redis, *, beat: bool) -> None:
        """Read the lease. With `beat`, also show that this node is there, and see who else is."""
        if beat:
            client.eval(_BEAT, 1, key("beats"), self._address)
        self.term = _decode(client.get(key("head")))
        if not beat:
            return
        counts: Any = client.hgetall(key("beats"))
        now, before = self._clock(), self._beats
        self._beats = {}
        for node, count in ((node.decode(), count) for node, count in counts.items()):
            is_same = node in before and before[node][0] == count
            self._beats[node] = before[node] if is_same else (count, now)
        if self._watching_since is None or now - self._read_at > SILENT_SECONDS:
            self._watching_since = now
        self._read_at = now

    def interrupt(self) -> None:
        """Redis could not be used, so the others' silence until now says little about them."""
        self._watching_since = None

    def present(self) -> list[str]:
        """The nodes whose heartbeat goes on, this one first."""
        if self._watched() <= SILENT_SECONDS:
            return [self._address]
        found = (node for node in self._beats if self._silence(node) < SILENT_SECONDS)
        return sorted(found, key=lambda node: (node != self._address, node))

    def has_rivals(self) -> bool:
        others = self._beats.keys() - {self._address}
        return any(self._silence(node) < SILENT_SECONDS for node in others)

    def is_lost(self, node: str) -> bool:
        return min(self._silence(node), self._watched()) > LOST_SECONDS

    def forget(self, client: redis.Redis, keep: tuple[str, ...]) -> None:
        if gone := [node for node in self._beats if node not in keep and self.is_lost(node)]:
            client.hdel(key("beats"), *gone)

    def has_lapsed(self) -> bool:
        if self.term is None:
            return self._watched() > _LONG_GRACE_SECONDS
        silence = self._silence(self.term.head)
        watched = min(silence, self._watched())
        if silence < SILENT_SECONDS or watched < _GRACE_SECONDS:
            return False
        return watched > _LONG_GRACE_SECONDS or not listens(self.term.head)

    def take(self, client: redis.Redis) -> bool:
        """Begin a term here, unless the lease has changed since it was read."""
        new, old = Term(self._address, secrets.token_hex(8)), self.term
        lease = client.eval(_SWAP, 1, key("head"), old.encode() if old else b"", new.encode())
        self.term = _decode(lease)
        return self.term == new

    def _watched(self) -> float:
        return 0 if self._watching_since is None else self._read_at - self._watching_since

    def _silence(self, node: str) -> float:
        return self._read_at - self._beats[node][1] if node in self._beats else self._watched()
