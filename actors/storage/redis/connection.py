"""One pipelined connection to Redis, for the event loop.

Every commit goes through here. It uses hiredis directly, because redis-py's asyncio client needs
much more CPU for a command (docs/performance.md has the figures) and opens a connection for each
concurrent command. It never repeats a command.
"""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, cast

import hiredis
import redis

from actors.storage import batching
from actors.storage.redis.address import Node, RedisAddress, Shard
from actors.storage.store import StoreFull, StoreUnavailable

Argument = str | bytes | int | float

_Waiter = asyncio.Future[Any] | Callable[[Any], None]

_CONNECT_SECONDS = 3
_SILENCE_SECONDS = 10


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
            waiter = self._waiting.popleft()
            if type(reply) is hiredis.ReplyError:
                if str(reply).startswith("READONLY"):  # Another server is the primary now.
                    self.open = False
                    self.transport.abort()
                _fail(waiter, str(reply))
            elif callable(waiter):
                waiter(reply)
            elif not waiter.cancelled():
                waiter.set_result(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        self.open = False
        if self._silence_timer:
            self._silence_timer.cancel()
        for waiter in self._waiting:
            _fail(waiter, "the connection to Redis was lost")


def _fail(waiter: _Waiter, reason: str) -> None:
    if callable(waiter):
        waiter(None)
    elif not waiter.cancelled():
        kind = StoreFull if reason.startswith("OOM") else StoreUnavailable
        waiter.set_exception(kind(reason))


async def find_shards(address: RedisAddress) -> list[Shard]:
    try:
        return await asyncio.to_thread(address.shards)
    except redis.RedisError as error:
        raise StoreUnavailable(str(error)) from error


class RedisConnection:
    """Sends commands in order, and reconnects when it has to. Any failure is `StoreUnavailable`."""

    def __init__(self, address: RedisAddress, node: Node | None = None) -> None:
        """With no `node`, connect to the only server, or to the primary that Sentinel names."""
        self.address = address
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
        host, port = self._node or (await find_shards(self.address))[0].primary
        if not port:
            return (await loop.create_unix_connection(_RedisProtocol, host))[1]
        return (await loop.create_connection(_RedisProtocol, host, port, ssl=self._tls))[1]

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
