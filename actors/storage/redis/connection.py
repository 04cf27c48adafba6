"""One pipelined connection to Redis, for the event loop.

Every commit goes through here. It uses hiredis directly, because redis-py's asyncio client needs
much more CPU for a command (see benchmarks/redis_clients.py) and opens a connection for each
concurrent command. It never repeats a command.
"""

import asyncio
import hashlib
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from functools import cached_property, partial
from typing import Any, cast

import hiredis
import redis

from actors.storage import batching
from actors.storage.redis import replication
from actors.storage.redis.address import Node, RedisAddress, Shard
from actors.storage.redis.topology import Topology, topology_of
from actors.storage.store import StoreFull, StoreUnavailable

Argument = str | bytes | int | float

_Waiter = asyncio.Future[Any] | Callable[[Any], None]

_CONNECT_SECONDS = 3
_SILENCE_SECONDS = 10
_WATCH_SECONDS = 0.25


def flatten(pairs: Iterable[tuple[Argument, Argument]]) -> list[Argument]:
    return [each for pair in pairs for each in pair]


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.digest = hashlib.sha1(source.encode()).hexdigest()

    @cached_property
    def even_if_full(self) -> "Script":
        """The same script, marked so that Redis runs it even when it is past `maxmemory`."""
        return Script(self.source.replace("#!lua\n", "#!lua flags=allow-oom\n", 1))


class _RedisProtocol(asyncio.Protocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader()
        self._waiting: deque[_Waiter] = deque()
        self._unsent: list[bytes] = []
        self._heard = True
        self._silence_timer: asyncio.TimerHandle | None = None
        self._loss = "the connection to Redis was lost"
        self.open = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, command: tuple[Argument, ...]) -> asyncio.Future[Any]:
        reply = self._loop.create_future()
        self.post(command, reply)
        return reply

    def post(self, command: tuple[Argument, ...], waiter: _Waiter) -> None:
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]
        if not self._waiting:
            self.transport.write(packed)
        else:
            if not self._unsent:
                batching.soon(self._flush)
            self._unsent.append(packed)
        self._waiting.append(waiter)
        if self._silence_timer is None:
            self._check_for_silence()

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if self.open:
            self.transport.writelines(unsent)

    def _check_for_silence(self) -> None:
        if not self._waiting:
            self._silence_timer, self._heard = None, True
        elif self._heard:
            self._heard = False
            self._silence_timer = self._loop.call_later(_SILENCE_SECONDS, self._check_for_silence)
        else:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._heard = True
        self._reader.feed(data)
        batching.handle_input(self._read_replies)

    def _read_replies(self) -> None:
        while self._waiting and (reply := self._reader.gets()) is not False:
            self._answer(self._waiting.popleft(), reply)

    def _answer(self, waiter: _Waiter, reply: Any) -> None:
        if type(reply) is hiredis.ReplyError:
            if str(reply).startswith("READONLY"):  # Another server is the primary now.
                self._abandon(str(reply))
            _fail(waiter, str(reply))
        elif callable(waiter):
            waiter(reply)
        elif not waiter.cancelled():
            waiter.set_result(reply)

    def _abandon(self, reason: str) -> None:
        self.open, self._loss = False, reason
        self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.open = False
        if self._silence_timer:
            self._silence_timer.cancel()
        for waiter in self._waiting:
            _fail(waiter, self._loss)


class _ReplicatedProtocol(_RedisProtocol):
    """Sends one batch at a time, and holds back its replies until the replicas have caught up.

    Redis would not read a second batch meanwhile. What arrives in that time shares the next wait.
    """

    def __init__(self, topology: Topology, node: Node) -> None:
        super().__init__()
        self._topology, self._node = topology, node
        self._unsent_keys: list[replication.Key | None] = []
        self._keys: list[replication.Key | None] = []
        """The key of each command of the batch. Its waiters are the first in `_waiting`."""
        self._replies: list[Any] = []
        self._expected = 0
        self._sent_at = 0.0
        self._watch_timer: asyncio.TimerHandle | None = None
        self._refreshing: asyncio.Future[None] | None = None

    def post(self, command: tuple[Argument, ...], waiter: _Waiter) -> None:
        self._unsent.append(hiredis.pack_command(command))  # type: ignore[arg-type]
        self._unsent_keys.append(replication.key_of(command))
        self._waiting.append(waiter)
        if len(self._waiting) == 1:
            batching.soon(self._flush)
        if self._silence_timer is None:
            self._check_for_silence()

    def _flush(self) -> None:
        if not self._keys and self._unsent and self.open:
            self._keys, self._unsent_keys = self._unsent_keys, []
            batch, self._unsent = self._unsent, []
            self._sent_at = time.monotonic()
            self._refresh(is_stuck=False)
            self._watch_timer = self._watch_timer or self._watch_later()
            self._send_with_wait(batch, next(filter(None, self._keys), None))

    def _send_with_wait(self, batch: list[bytes], key: replication.Key | None) -> None:
        if (needed := self._needed() if key else replication.NOTHING) is None:
            return
        commands = replication.wait_commands(key, needed) if key else []
        self._expected = len(self._keys) + len(commands)
        self.transport.writelines([*batch, *map(hiredis.pack_command, commands)])
        if len(self._replies) == self._expected:  # No replica is needed any more.
            self._settle()

    def _read_replies(self) -> None:
        while self.open and self._keys and (reply := self._reader.gets()) is not False:
            self._replies.append(reply)
            if len(self._replies) == self._expected:
                self._settle()

    def _settle(self) -> None:
        size = len(self._keys)
        replies, waited = self._replies[:size], self._replies[size:]
        errors = [str(each) for each in self._replies if type(each) is hiredis.ReplyError]
        if deposed := [each for each in errors if each.startswith(("READONLY", "UNBLOCKED"))]:
            return self._abandon(deposed[0])
        pairs = zip(self._keys, replies, strict=True)
        keys = [key for key, reply in pairs if key and type(reply) is not hiredis.ReplyError]
        if (needed := self._needed() if keys else replication.NOTHING) is None:
            return None
        shortfall = replication.shortfall(waited, needed)
        if shortfall is None:
            self._keys, self._replies = [], []
            for reply in replies:
                self._answer(self._waiting.popleft(), reply)
            if self._unsent:
                batching.soon(self._flush)
        elif time.monotonic() > self._sent_at + replication.SECONDS:
            self._abandon(self._topology.explain(shortfall))
        else:
            self._replies = replies
            # Any of the keys will do, unless its slot is being moved.
            again = partial(self._send_with_wait, [], random.choice(keys))
            self._loop.call_later(replication.RETRY_SECONDS, again)
        return None

    def _needed(self) -> replication.Need | None:
        try:
            return self._topology.needed(self._node) if self.open else None
        except redis.ConnectionError as error:
            self._abandon(str(error))
            return None

    def _watch_later(self) -> asyncio.TimerHandle:
        return self._loop.call_later(_WATCH_SECONDS, self._watch, context=Context())

    def _watch(self) -> None:
        """A primary that is frozen or cut off says nothing, so ask who has taken its place."""
        self._watch_timer = None
        if self._keys and self.open:
            self._watch_timer = self._watch_later()
            if time.monotonic() > self._sent_at + _WATCH_SECONDS:
                self._refresh(is_stuck=True)
                if not self._topology.is_primary(self._node):
                    self._abandon(f"{self._node} is no longer the primary")

    def _refresh(self, is_stuck: bool) -> None:
        is_idle = self._refreshing is None or self._refreshing.done()
        if is_idle and self._topology.is_stale(is_stuck=is_stuck):
            refresh = partial(self._topology.refresh, is_stuck=is_stuck)
            self._refreshing = self._loop.run_in_executor(None, refresh)


def _fail(waiter: _Waiter, reason: str) -> None:
    if callable(waiter):
        waiter(None)
    elif not waiter.cancelled():
        kind = StoreFull if reason.startswith("OOM") else StoreUnavailable
        waiter.set_exception(kind(reason))


async def find_shards(address: RedisAddress) -> list[Shard]:
    try:
        return await asyncio.to_thread(topology_of(address).find)
    except redis.RedisError as error:
        raise StoreUnavailable(str(error)) from error


class RedisConnection:
    """Sends commands in order, and reconnects when it has to. Any failure is `StoreUnavailable`."""

    def __init__(self, address: RedisAddress, node: Node | None = None) -> None:
        """With no `node`, connect to the only server, or to the primary that Sentinel names."""
        self.address = address
        self.topology = topology_of(address)
        self.location = str(node or address.location)
        self._node = node or (address.seeds[0] if address.layout == "single" else None)
        self._tls = address.tls_context()
        self._protocol: _RedisProtocol | None = None
        self._connecting = asyncio.Lock()

    async def call(self, *command: Argument) -> Any:
        protocol = self._protocol
        if protocol is None or not protocol.open:
            protocol = await self._connect()
        return await protocol.send(command)

    async def run(self, script: Script, keys: Sequence[str], arguments: Sequence[Argument]) -> Any:
        try:
            return await self.call("EVALSHA", script.digest, len(keys), *keys, *arguments)
        except StoreUnavailable as error:
            if not str(error).startswith("NOSCRIPT"):
                raise
        return await self.call("EVAL", script.source, len(keys), *keys, *arguments)

    def try_run(
        self,
        script: Script,
        keys: Sequence[str],
        arguments: Sequence[Argument],
        on_reply: Callable[[Any], None],
    ) -> bool:
        """Send a script now, or return False if not connected. A failure gives `on_reply` None."""
        protocol = self._protocol
        if protocol is None or not protocol.open:
            return False
        protocol.post(("EVALSHA", script.digest, len(keys), *keys, *arguments), on_reply)
        return True

    async def primaries(self) -> Sequence["RedisConnection"]:
        """A connection to each server that takes writes. They close with this one."""
        return [self]

    def close(self) -> None:
        if self._protocol:
            self._protocol.transport.close()

    async def _connect(self) -> _RedisProtocol:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS), self._connecting:
                if self._protocol is None or not self._protocol.open:
                    self._protocol = await self._authenticate(await self._dial())
                return self._protocol
        except OSError as error:
            raise StoreUnavailable(error.strerror or "Redis did not answer") from error

    async def _dial(self) -> _RedisProtocol:
        loop = asyncio.get_running_loop()
        host, port = node = self._node or (await find_shards(self.address))[0].primary
        if not port:
            return (await loop.create_unix_connection(_RedisProtocol, host))[1]
        kind: Callable[[], _RedisProtocol] = _RedisProtocol
        if self.address.layout != "single":
            kind = partial(_ReplicatedProtocol, self.topology, node)
        return (await loop.create_connection(kind, host, port, ssl=self._tls))[1]

    async def _authenticate(self, protocol: _RedisProtocol) -> _RedisProtocol:
        address = self.address
        try:
            # As in redis-py, a user with no password signs in as that user, not as "default".
            if address.username or address.password:
                await protocol.send(("AUTH", address.username or "default", address.password or ""))
            if address.db:
                await protocol.send(("SELECT", address.db))
        except BaseException:
            protocol.transport.abort()
            raise
        return protocol
