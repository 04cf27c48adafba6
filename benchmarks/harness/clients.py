"""The load generator's clients. They use little CPU, so that the server is the bottleneck."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from typing import Any, Self, cast
from urllib.parse import urlsplit

import aiohttp
import httptools
import msgspec
import picows

from benchmarks.harness.benchmark import BenchmarkFailed

_TEXT = picows.WSMsgType.TEXT
_LONGEST_FRAME = 64 * 1024 * 1024


class Refused(BenchmarkFailed):
    """The server answered with an error."""


class Dropped(BenchmarkFailed):
    """The connection ended before the answer came."""


class Frame(msgspec.Struct, gc=False):
    type: str
    id: str = ""
    success: bool = True
    result: Any = None
    error: str = ""
    state: Any = None


_encode = msgspec.json.Encoder().encode


def http_session(base_url: str | None = None) -> aiohttp.ClientSession:
    """A session with no limit on connections or time. An error status raises an exception."""
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    return aiohttp.ClientSession(
        base_url, connector=connector, timeout=timeout, raise_for_status=True
    )


class Sink(asyncio.Protocol):
    bytes_read = 0
    is_open = True

    def data_received(self, data: bytes) -> None:
        self.bytes_read += len(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False


class Socket(picows.WSListener):
    """A WebSocket to one agent."""

    headers: Mapping[str, str] = {}
    _decode = staticmethod(msgspec.json.Decoder(Frame).decode)

    def __init__(self) -> None:
        self.on_state: Callable[[Any], object] | None = None
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count()
        self._calls: dict[str, asyncio.Future[Any]] = {}
        self._greeting: asyncio.Future[None] = self._loop.create_future()
        self._fragments = bytearray()
        self._ending = "with no close frame"

    @classmethod
    async def open(cls, url: str) -> Self:
        """Return once the agent has sent its state."""
        socket = cls()
        await picows.ws_connect(
            lambda: socket,
            url.replace("http", "ws", 1),
            extra_headers=cls.headers,
            websocket_handshake_timeout=None,
            max_frame_size=_LONGEST_FRAME,
        )
        await socket._greeting
        return socket

    def call(self, method: str, *args: object) -> asyncio.Future[Any]:
        if self._transport.is_disconnected:
            raise self._dropped()
        call_id = str(next(self._ids))
        self._calls[call_id] = answer = self._loop.create_future()
        self._transport.send(_TEXT, _encode(self._request(call_id, method, args)))
        return answer

    def stop_reading(self) -> None:
        self._transport.underlying_transport.pause_reading()

    def resume_reading(self) -> None:
        self._transport.underlying_transport.resume_reading()

    def discard_input(self) -> "Sink":
        """Read all that comes from now on, without the cost of parsing it."""
        self._transport.underlying_transport.set_protocol(sink := Sink())
        return sink

    def close(self) -> None:
        for answer in self._calls.values():
            answer.cancel()
        self._transport.send_close(picows.WSCloseCode.OK)
        self._transport.disconnect()

    def on_ws_connected(self, transport: picows.WSTransport) -> None:
        self._transport = transport

    def on_ws_frame(self, transport: picows.WSTransport, frame: picows.WSFrame) -> None:
        kind = frame.msg_type
        if kind == _TEXT and frame.fin:
            self._receive(self._decode(frame.get_payload_as_memoryview()))
        elif kind in (_TEXT, picows.WSMsgType.CONTINUATION):
            self._fragments += frame.get_payload_as_memoryview()
            if frame.fin:
                message, self._fragments = self._fragments, bytearray()
                self._receive(self._decode(message))
        elif kind == picows.WSMsgType.CLOSE:
            self._ending = f"with code {frame.get_close_code()}: {frame.get_close_reason()}"
            transport.disconnect()

    def on_ws_disconnected(self, transport: picows.WSTransport) -> None:
        for waiter in (self._greeting, *self._calls.values()):
            if not waiter.done():
                waiter.set_exception(self._dropped())

    def _request(self, call_id: str, method: str, args: object) -> object:
        return {"type": "rpc", "id": call_id, "method": method, "args": args}

    def _receive(self, frame: Frame) -> None:
        if frame.type == "rpc":
            # A second answer to one call raises here, which ends the socket and so the run.
            answer = self._calls.pop(frame.id)
            if answer.done():
                return
            if frame.success:
                answer.set_result(frame.result)
            else:
                answer.set_exception(Refused(frame.error))
        elif frame.type == "cf_agent_state":
            if self.on_state:
                self.on_state(frame.state)
            elif not self._greeting.done():
                self._greeting.set_result(None)

    def _dropped(self) -> Dropped:
        return Dropped(f"The socket ended {self._ending}")


class Http(asyncio.Protocol):
    """A kept-alive HTTP connection, for one request at a time. It connects at first use."""

    def __init__(self, url: str) -> None:
        self._address = urlsplit(url)
        self._transport: asyncio.Transport | None = None
        self._answer: asyncio.Future[Any] | None = None
        self._body = b""

    async def request(self, method: str, path: str, body: str = "", headers: str = "") -> Any:
        """`body` is ASCII, and each line of `headers` has its line ending."""
        loop = asyncio.get_running_loop()
        if self._transport is None:
            await loop.create_connection(
                lambda: self, self._address.hostname or "", self._address.port or 80
            )
        assert self._transport
        self._answer, self._body = loop.create_future(), b""
        head = f"{method} {path} HTTP/1.1\r\nHost: {self._address.netloc}\r\n{headers}"
        self._transport.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        status = await self._answer
        if status != 200:
            raise Refused(f"{method} {path} answered {status}: {self._body!r:.300}")
        return msgspec.json.decode(self._body)

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpResponseParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        if self._answer and not self._answer.done():
            self._answer.set_exception(Dropped("The HTTP connection ended with no answer."))

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(self._parser.get_status_code())
