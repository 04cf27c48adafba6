"""A client's WebSocket. Uvicorn hands the connection over as soon as it sees the upgrade.

Through ASGI, each socket would cost two tasks and each message a queue and a dict, and a broadcast
would be framed once for every socket.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

from websockets.frames import BINARY, CONT, TEXT, CloseCode, Frame
from websockets.http11 import Request
from websockets.protocol import OPEN
from websockets.server import ServerProtocol

from actors.errors import TooMany
from actors.ingress.auth.rate_limits import UNLIMITED, TokenBucket
from actors.ingress.transport.backlog import PIECE_BYTES, Backlog, BacklogBudget
from actors.ingress.transport.framing import frame_to_client, min_wire_bytes, single_text_message
from actors.runtime.routing.socket_session import SocketSession
from actors.storage import batching

_TRANSPORT_BYTES = 64 * 1024
"""Past this, frames wait in the socket's backlog, where they are counted."""
_GATHERED_BYTES = 4096
_AFTER_CLOSE_BYTES = 1024 * 1024
"""A client may still be sending after the server's close frame. It is cut off past this much."""
_CLOSE_SECONDS = 10
_REASON_BYTES = 123

OpenSocket = Callable[[SocketSession, dict[str, Any]], Awaitable[TokenBucket]]


class WebSocket(SocketSession, asyncio.Protocol):
    __slots__ = (
        *("_max_bytes", "_open_socket", "_all", "_wire", "_transport", "_pieces", "_text"),
        *("_admitting", "_early", "_backlog", "_budget", "_heard", "_pinged"),
        *("_reading", "_bucket", "_throttled", "_unfinished", "_unparsed", "_gathered"),
    )

    _transport: asyncio.Transport

    def __init__(
        self,
        max_bytes: int,
        open_socket: OpenSocket,
        all_open: set["WebSocket"],
        budget: BacklogBudget,
    ) -> None:
        super().__init__()
        self._max_bytes = max_bytes
        self._open_socket = open_socket
        self._all = all_open
        self._wire = ServerProtocol(max_size=max_bytes)
        self._pieces: list[bytes] = []
        self._text = self._pinged = self._throttled = False
        self._bucket = UNLIMITED
        self._unfinished = 0
        self._unparsed = 0
        """Never 0 while the library's parser is in the middle of a frame."""
        self._heard = self._reading = True
        self._admitting: asyncio.Task[None] | None = None
        self._early: list[tuple[bytes, bool]] = []
        self._budget = budget
        self._backlog: Backlog | None = None
        self._gathered = b""
        """Frames that may yet share a system call with an answer. They go before the backlog."""

    # From the client

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_TRANSPORT_BYTES)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.discard(self)
        self._bucket.held -= self._unfinished
        self.end()
        self._close_backlog()

    def data_received(self, data: bytes) -> None:
        self._heard = True
        between_messages = not self._unparsed and not self._pieces and self._wire.state is OPEN
        message = single_text_message(data) if between_messages else None
        if message is None or len(message) > self._max_bytes:
            return self._parse(data)
        self._charge(1)
        return self._deliver(message, True)

    def _parse(self, data: bytes) -> None:
        wire = self._wire
        if wire.state is OPEN:
            self._unparsed += len(data)
        wire.receive_data(data)
        events = wire.events_received()
        self._charge(len(events))
        for event in events:
            if not isinstance(event, Frame):
                self._upgrade(cast(Request, event))
                continue
            self._unparsed -= min_wire_bytes(event)
            if event.opcode is TEXT or event.opcode is BINARY:
                self._text = event.opcode is TEXT
                self._assemble(event)
            elif event.opcode is CONT:
                self._assemble(event)
        if self._unfinished or self._pieces or not events:
            self._count_unfinished()
        if wire.writes:
            self._flush()

    def _count_unfinished(self) -> None:
        """Count the bytes of a partly received message against the user's quota."""
        wire = self._wire
        if wire.parser_exc:  # After an error the parser discards all input.
            return
        waiting = len(wire.reader.buffer) + (wire.current_size or 0)
        more, self._unfinished = waiting - self._unfinished, waiting
        try:
            self._bucket.hold(more)
        except TooMany as error:
            if more > 0:
                self.hang_up(CloseCode.TRY_AGAIN_LATER, str(error))
        if wire.state is not OPEN and more > 0 and waiting > _AFTER_CLOSE_BYTES:
            self._transport.abort()

    def _charge(self, frames: int) -> None:
        """Count frames against the user's rate limit. Over it, pause reading; nothing is lost."""
        bucket = self._bucket
        bucket.left -= frames
        if bucket.left >= 0:
            return
        seconds = bucket.refill()
        self._throttled = seconds > 0 and not self._transport.is_closing()
        self.set_reading(self._reading)
        if self._throttled:
            asyncio.get_running_loop().call_later(seconds, self._end_throttle)

    def _end_throttle(self) -> None:
        self._throttled = False
        self.set_reading(self._reading)

    def _assemble(self, frame: Frame) -> None:
        data = bytes(frame.data)
        if not frame.fin or self._pieces:
            if data or not self._pieces:
                self._pieces.append(data)
            if not frame.fin:
                return None
            data, self._pieces = b"".join(self._pieces), []
        return self._deliver(data, self._text)

    def _deliver(self, data: bytes, text: bool) -> None:
        if text and not data.isascii():
            try:
                data.decode()
            except UnicodeDecodeError:
                self.hang_up(CloseCode.INVALID_DATA, "A text frame must be UTF-8.")
                return self.end()  # Later frames must not run without this one.
        if self._admitting:
            return self._early.append((data, text))
        return self.received(data, text)

    def _upgrade(self, request: Request) -> None:
        # Accept first and check access afterwards: browser clients retry a refused upgrade for
        # ever, and give a slow one only 4 seconds.
        self._wire.send_response(self._wire.accept(request))
        if self._wire.state is OPEN:
            self._transport.pause_reading()
            self._admitting = asyncio.get_running_loop().create_task(self._admit(request))

    async def _admit(self, upgrade: Request) -> None:
        self._bucket = await self._open_socket(self, self._scope(upgrade))
        self._admitting = None
        self.set_reading(True)
        while self._early:
            self.received(*self._early.pop(0))
        if self not in self._all:
            self.end()

    def _scope(self, upgrade: Request) -> dict[str, Any]:
        path, _, query = upgrade.path.partition("?")
        headers = [
            (name.lower().encode(), value.encode("latin-1", "surrogateescape"))
            for name, value in upgrade.headers.raw_items()
        ]
        return {
            "type": "http",
            "method": "GET",
            "scheme": "https" if self._transport.get_extra_info("sslcontext") else "http",
            "path": path,
            "raw_path": path.encode("latin-1", "surrogateescape"),
            "query_string": query.encode("latin-1", "surrogateescape"),
            "headers": headers,
            "client": self._transport.get_extra_info("peername")[:2],
        }

    def set_reading(self, reading: bool) -> None:
        self._reading = reading
        if self._transport.is_closing():
            return
        if reading and not self._throttled:
            self._transport.resume_reading()
        else:
            self._transport.pause_reading()

    # To the client

    encode = staticmethod(frame_to_client)

    def write(self, encoded: bytes, is_state: bool = False) -> None:
        transport = self._transport
        if self._wire.state is not OPEN or transport.is_closing():
            return
        if self._backlog is not None or len(encoded) > PIECE_BYTES:
            self._write_in_order(encoded, is_state)
        elif self._unanswered and len(self._gathered) + len(encoded) <= _GATHERED_BYTES:
            if not self._gathered:
                batching.soon(self._write_gathered)
            self._gathered += encoded
        else:
            encoded, self._gathered = self._gathered + encoded, b""
            transport.write(encoded)

    def _write_gathered(self) -> None:
        if self._gathered and not self._transport.is_closing():
            gathered, self._gathered = self._gathered, b""
            self._transport.write(gathered)

    def pause_writing(self) -> None:
        self._open_backlog().is_paused = True

    def resume_writing(self) -> None:
        if backlog := self._backlog:
            backlog.is_paused = False
            self._flush_backlog(backlog)

    def when_writable(self, callback: Callable[[], None]) -> None:
        if self._backlog:
            self._backlog.on_cleared.append(callback)
        else:
            callback()

    def _write_in_order(self, frame: bytes, is_state: bool) -> None:
        self._write_gathered()
        backlog = self._open_backlog()
        backlog.add(frame, is_state)
        self._flush_backlog(backlog)

    def _open_backlog(self) -> Backlog:
        self._backlog = self._backlog or Backlog(self._transport, self._budget)
        return self._backlog

    def _flush_backlog(self, backlog: Backlog) -> None:
        if backlog.flush():
            self._close_backlog()

    def _close_backlog(self) -> None:
        backlog, self._backlog = self._backlog, None
        if backlog:
            backlog.close()

    def _flush(self) -> None:
        """Send the library's own frames. An empty one asks for the connection to be closed."""
        for data in self._wire.data_to_send():
            if self._transport.is_closing():
                return
            if data:
                self._write_in_order(data, False)
            else:
                self.when_writable(self._close_transport)
                asyncio.get_running_loop().call_later(_CLOSE_SECONDS, self._transport.abort)

    def _close_transport(self) -> None:
        self._write_gathered()
        if self._transport.is_closing():
            return
        if self._wire.parser_exc and self._transport.can_write_eof():
            # The client may still be sending, and a full close would reset what it has not read.
            self._transport.write_eof()
        else:
            self._transport.close()

    # Ending

    def hang_up(self, code: int, reason: str) -> None:
        if self._wire.state is OPEN:
            self._wire.send_close(code, reason.encode()[:_REASON_BYTES].decode(errors="ignore"))
            self._flush()
            self.set_reading(True)
            loop = asyncio.get_running_loop()
            loop.call_soon(self.end)
            loop.call_later(_CLOSE_SECONDS, self._transport.abort)

    def keep_alive(self) -> None:
        """Called at intervals: ping a quiet client, and drop one that did not answer the last."""
        heard, self._heard = self._heard or self._throttled or not self._reading, False
        if heard:
            self._pinged = False
        elif self._pinged:
            self._transport.abort()
        elif self._wire.state is OPEN:
            self._pinged = True
            self._wire.send_ping(b"")
            self._flush()
