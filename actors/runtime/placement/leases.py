"""Leases: how a process shows that it lives, and how others make sure that it has stopped.

Invariant: a host sends output only within `SECONDS` of asking for a renewal that succeeded, and is
fenced only when it is certainly dead, or Redis has counted at least that long since the last one.
A host's fenced lease is deleted, and can never be renewed. A renewal counts only once Redis's
replicas have it, and a new primary, whose clock may differ, counts the time anew.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec
import redis

from actors.runtime.transport.socket_mesh import Address
from actors.storage.redis.clients import blocking_client
from actors.storage.redis.connection import Script
from actors.storage.redis.info import scan_keys
from actors.storage.redis.store import RedisStore

SECONDS = 4
OVERDUE_SECONDS = 2.6
"""With less than this left, a lease has missed a renewal."""

_RENEW_SECONDS = 1.0
_RETRY_SECONDS = 0.1
_DRIFT_SECONDS = 0.1
"""A margin, in case Redis's clock runs faster than the host's."""
_RECORD_SECONDS = 24 * 3600

# Unlike the monotonic clock on Linux, this one counts the time that a laptop is suspended.
_now = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))

_THIS_CLOCK = "string.match(redis.call('INFO', 'server'), 'run_id:(%x+)') or ''"

# KEYS: the lease, the current build, then the lists of hosts that may be evicted.
# ARGV: the peer, its record (a host's only the first time), since when it has been idle, and, if it
# has given up all its agents but one, that one.
_RENEW = f"""#!lua flags=allow-oom
if ARGV[2] ~= '' then redis.call('HSET', KEYS[1], 'record', ARGV[2]) end
if redis.call('EXPIRE', KEYS[1], {_RECORD_SECONDS}) == 0 then return -1 end
local time = redis.call('TIME')
redis.call('HSET', KEYS[1], 'until', time[1] + time[2] / 1e6 + {SECONDS + _DRIFT_SECONDS})
if ARGV[4] then redis.call('HSET', KEYS[1], 'only', ARGV[4]) end
for i = 3, #KEYS do redis.call('ZADD', KEYS[i], ARGV[3], ARGV[1]) end
return tonumber(redis.call('HGET', KEYS[2], 'number')) or 0
"""

# Where another server may take over, a lease also says on whose clock it ends.
_RENEW_WITH_CLOCK = _RENEW.replace(
    "local time", f"redis.call('HSET', KEYS[1], 'clock', {_THIS_CLOCK})\nlocal time"
)

# KEYS: the lease, then the lists of hosts. ARGV: the peer, and the seconds of grace.
# Grace counts from when the lease was first found expired, since Redis may have been away before.
_FENCE = Script(f"""#!lua flags=allow-oom
local held = redis.call('HMGET', KEYS[1], 'until', 'record', 'doubted', 'clock')
local time = redis.call('TIME')
local now, grace = time[1] + time[2] / 1e6, tonumber(ARGV[2])
if held[1] and grace >= 0 then
  local clock = held[4] and ({_THIS_CLOCK})
  if clock ~= held[4] then
    redis.call('HSET', KEYS[1], 'clock', clock, 'until', now + {SECONDS + _DRIFT_SECONDS})
    redis.call('HDEL', KEYS[1], 'doubted')
    return false
  end
  local expiry, doubted = tonumber(held[1]), tonumber(held[3]) or 0
  if now < expiry then return false end
  if doubted < expiry then
    doubted = now
    redis.call('HSET', KEYS[1], 'doubted', now)
  end
  if now - doubted < grace then return false end
end
redis.call('DEL', KEYS[1])
for i = 2, #KEYS do redis.call('ZREM', KEYS[i], ARGV[1]) end
return held[2] or ''
""")

OWN_HOSTS = "hosts:own"
HOSTS_WITH_RESOURCES = "hosts:resources"
BUILD = "build"

CERTAINLY_DEAD = -1


class LeaseRecord(msgspec.Struct, frozen=True):
    address: Address
    actor_name: str | None = None
    actor_id: str | None = None
    pid: int | None = None


class Leases:
    """Every process's lease, seen from outside."""

    def __init__(self, store: RedisStore) -> None:
        self._connection = store.connection
        self._keys = store.keys

    async def address(self, peer: str) -> Address | None:
        data = await self._connection.call("HGET", self._keys.of_app(f"lease:{peer}"), "record")
        return msgspec.msgpack.decode(data, type=LeaseRecord).address if data else None

    async def holder(self, peer: str) -> LeaseRecord | None:
        """The record of the lease's holder, unless the lease has run out."""
        record, seconds_left = await self.read(peer)
        return record if seconds_left > 0 else None

    async def read(self, peer: str) -> tuple[LeaseRecord | None, float]:
        """The holder's record (None once it is fenced), and the seconds that the lease has left."""
        key = self._keys.of_app(f"lease:{peer}")
        until, data = await self._connection.call("HMGET", key, "until", "record")
        if not data:
            return None, 0
        seconds, microseconds = map(int, await self._connection.call("TIME"))
        left = float(until) - seconds - microseconds / 1e6
        return msgspec.msgpack.decode(data, type=LeaseRecord), left

    async def holders(self) -> dict[str, LeaseRecord]:
        """Every process that has not been fenced, though its lease may have run out."""
        prefix = self._keys.of_app("lease:")
        peers = [key.removeprefix(prefix) async for key in scan_keys(self._connection, prefix)]
        records = {peer: (await self.read(peer))[0] for peer in peers}
        return {peer: record for peer, record in records.items() if record}

    async def wait_until_ended(self, peers: Iterable[str], seconds: float) -> bool:
        """Fence each as soon as its lease has run out. Say whether all were in time."""
        left, deadline = list(peers), time.monotonic() + seconds
        while left := [peer for peer in left if not (await self.fence(peer, 0))[0]]:
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(_RETRY_SECONDS)
        return True

    async def restriction(self, peer: str) -> str | None:
        """If the host has given up its agents, the one that it has kept, or "" for none."""
        only = await self._connection.call("HGET", self._keys.of_app(f"lease:{peer}"), "only")
        return None if only is None else str(only.decode())

    async def fence(self, peer: str, grace: float) -> tuple[bool, LeaseRecord | None]:
        """End a lease that expired `grace` seconds ago. Give whether it ended, and its record."""
        keys = [*map(self._keys.of_app, (f"lease:{peer}", OWN_HOSTS, HOSTS_WITH_RESOURCES))]
        data = await self._connection.run(_FENCE, keys, (peer, grace))
        return data is not None, msgspec.msgpack.decode(data, type=LeaseRecord) if data else None


class OwnLease:
    """This process's lease. A thread renews it, so that an agent may keep the event loop busy."""

    def __init__(self, store: RedisStore, peer: str, lists: list[str], wait_seconds: float) -> None:
        self.on_fenced: Callable[[], None] = lambda: None
        self.on_store_unavailable: Callable[[], None] = lambda: None
        self.on_new_build: Callable[[int], None] = lambda _: None
        self.idle_since: Callable[[], float] = time.time
        self._store = store
        self._peer = peer
        self._script = _RENEW if store.connection.address.layout == "single" else _RENEW_WITH_CLOCK
        self._keys = [*map(store.keys.of_app, (f"lease:{peer}", BUILD, *lists))]
        self._wait_seconds = wait_seconds
        self._loop = asyncio.get_running_loop()
        self._valid_until = 0.0
        self._is_suspended = False
        self._only: tuple[str, ...] = ()
        self._renew_now = threading.Event()
        self._waiting: set[Callable[[], None]] = set()
        self._ended = threading.Event()

    async def begin(self, record: LeaseRecord, build: int) -> None:
        asked = _now()
        data = msgspec.msgpack.encode(record)
        await self._store.connection.run(
            Script(self._script), self._keys, (self._peer, data, time.time())
        )
        self._valid_until = asked + SECONDS
        # An ingress owns no agents, so it may come back when Redis has lost its lease.
        again = b"" if record.actor_name else data
        threading.Thread(target=self._keep, args=[build, again], name="lease", daemon=True).start()

    def end(self) -> None:
        self._valid_until = 0
        self._ended.set()
        self._renew_now.set()

    def restrict_to(self, agent: str, drop_others: Callable[[], None]) -> None:
        """Let other hosts claim all agents but one. Call it from another thread than the loop's.

        No output leaves from now until the loop has run `drop_others`.
        """

        def resume() -> None:
            drop_others()
            self._is_suspended = False
            self._tell_waiting()

        self._is_suspended = True
        self._loop.call_soon_threadsafe(resume)
        self._only = (agent,)
        self._renew_now.set()

    def valid(self) -> bool:
        return _now() < self._valid_until and not self._is_suspended

    def when_renewed(self, callback: Callable[[], None]) -> None:
        self._waiting.add(callback)
        if self.valid():  # The thread may have renewed it just now, and seen nothing waiting.
            self._loop.call_soon(self._tell_waiting)

    def _tell_waiting(self) -> None:
        waiting, self._waiting = self._waiting, set()
        for callback in waiting:
            callback()

    def _keep(self, build: int, record: bytes) -> None:
        renew, pause, failing_since = None, _RENEW_SECONDS, None
        while True:
            if self._renew_now.wait(pause):
                self._renew_now.clear()
            if self._ended.is_set():
                return
            renew = renew or blocking_client(self._store.url, SECONDS).register_script(self._script)
            asked = _now()
            try:
                current: Any = renew(
                    self._keys, (self._peer, record, self.idle_since(), *self._only)
                )
            except redis.RedisError:
                pause, failing_since = _RETRY_SECONDS, failing_since or asked
                if asked - failing_since > self._wait_seconds:
                    failing_since = None
                    self._loop.call_soon_threadsafe(self.on_store_unavailable)
                continue
            if self._ended.is_set():
                return
            if current < 0:
                self.end()
                self._loop.call_soon_threadsafe(self.on_fenced)
                return
            pause, failing_since, self._valid_until = _RENEW_SECONDS, None, asked + SECONDS
            if self._waiting:
                self._loop.call_soon_threadsafe(self._tell_waiting)
            if current != build:
                self._loop.call_soon_threadsafe(self.on_new_build, build := current)
