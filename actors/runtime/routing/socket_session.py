"""A client's socket, as the router sees it. Subclasses supply the transport."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from actors.agent.definition.agent_definition import AgentDefinition
from actors.protocol import frames
from actors.protocol.messages import (
    Close,
    CloseSocket,
    Failure,
    Frame,
    Handshake,
    Http,
    Open,
    Part,
    Push,
    Result,
)
from actors.runtime.routing.frame_queue import FrameQueue
from actors.runtime.routing.router import TOO_BUSY, Router
from actors.runtime.routing.routes import Pending, Route

_TURNED_AWAY = 1008
_FAILED = 1011

_MOST_UNANSWERED = 256
_MOST_UNANSWERED_BYTES = 16 * 1024 * 1024


class SocketSession(ABC):
    __slots__ = (
        *("socket", "greeted", "_router", "_route", "_must_report_close", "_unanswered"),
        *("_unanswered_bytes", "_queue", "_paused", "_ended", "on_end", "_user"),
    )

    _router: Router
    _route: Route

    def __init__(self) -> None:
        self.socket = secrets.token_hex(8)
        self.greeted = self._must_report_close = self._paused = False
        self._ended = True
        self._queue: FrameQueue | None = None
        self.on_end: Callable[[SocketSession], None] | None = None
        self._unanswered = self._unanswered_bytes = 0

    @abstractmethod
    def encode(self, data: bytes, text: bool) -> Any:
        """A message in the form that `write` takes. One result serves a whole broadcast."""

    @abstractmethod
    def write(self, encoded: Any, is_state: bool = False) -> None: ...

    @abstractmethod
    def hang_up(self, code: int, reason: str) -> None:
        """Close the socket. `end` is to be called later, not from within this."""

    @abstractmethod
    def set_reading(self, reading: bool) -> None: ...

    @abstractmethod
    def when_writable(self, callback: Callable[[], None]) -> None:
        """Call back when the client has caught up, or has gone."""

    def begin(
        self, router: Router, definition: AgentDefinition, agent: str, id: str, request: Http
    ) -> None:
        self._router, self._route, self._ended = router, router.route(agent), False
        self._user = request.user.id if request.user else None
        self._must_report_close = "close" in definition.events
        self._route.sessions[self.socket] = self
        router.submit(
            self._route, Open(self.socket, id or self.socket, request), self, 0, self._user
        )

    def received(self, data: bytes, text: bool) -> None:
        if self._ended:
            return
        frame = Frame(self.socket, data, text, not self.greeted)
        if self._queue is None and self._has_room():
            self._submit(frame)
            return
        if self._queue is None:
            self._queue = FrameQueue(self._router.limits.queue_seconds, self._drain_queue)
        self._queue.put(frame)
        self._drain_queue()

    def end(self) -> None:
        """The socket has closed. Frames that it sent before still run."""
        if self._ended:
            return
        self._ended = True
        if self.on_end:
            self.on_end(self)
        if self._queue is not None:
            self._drain_queue()
        else:
            self._close()

    def on_push(self, message: Push | Handshake | CloseSocket) -> None:
        if isinstance(message, Push):
            self.write(self.encode(message.data, message.text), message.is_state)
        elif isinstance(message, Handshake):
            self.greeted = True
            for frame in message.frames:
                self.write(self.encode(frame, True))
        else:
            self.hang_up(message.code, message.reason)

    def answered(self, pending: Pending, result: Result) -> None:
        body = pending.request.body
        if isinstance(body, Frame):
            self._unanswered -= 1
            self._unanswered_bytes -= pending.size
            if isinstance(result, Failure):
                result = frames.failure(body.data if body.text else None, result)
            if isinstance(result, bytes):
                self.write(self.encode(result, True))
            if self._queue is not None:
                self._queue.answers += 1
                self._drain_queue()
        elif isinstance(body, Close):
            self._leave()
        elif isinstance(result, Failure):
            self.refuse(result)

    def refuse(self, failure: Failure) -> None:
        """Close with a code after which clients reconnect only if the fault is the server's."""
        self.hang_up(_TURNED_AWAY if failure.status < 500 else _FAILED, failure.message)

    def streamed(self, pending: Pending, part: Part) -> None:
        assert isinstance(part.piece, bytes)
        self.write(self.encode(part.piece, True))
        if self._ended:
            self._router.proceed(pending, False)
        elif part.waits:
            self.when_writable(lambda: self._router.proceed(pending, not self._ended))

    def _has_room(self) -> bool:
        return (
            self._unanswered < _MOST_UNANSWERED and self._unanswered_bytes < _MOST_UNANSWERED_BYTES
        )

    def _submit(self, frame: Frame) -> None:
        self._unanswered += 1
        self._unanswered_bytes += (size := len(frame.data))
        self._router.submit(self._route, frame, self, size, self._user)

    def _drain_queue(self) -> None:
        queue = self._queue
        if queue is None or queue.draining:  # A frame that is refused is answered at once.
            return
        queue.draining = True
        while queue:
            has_room = self._has_room()
            is_in_time = has_room and self._unanswered < queue.most_calls
            if not is_in_time and (call := queue.take_refused()):
                self.write(self.encode(frames.failure(call.data, TOO_BUSY), True))
            elif has_room:
                self._submit(queue.take())
            else:
                break
        queue.draining = False
        if self._paused != queue.is_full:
            self._paused = not self._paused
            self.set_reading(not self._paused)
        has_caught_up = self._unanswered < min(_MOST_UNANSWERED, queue.most_calls) / 2
        if not queue and (self._ended or has_caught_up):
            queue.close()
            self._queue = None
            if self._ended:
                self._close()

    def _close(self) -> None:
        route = self._route
        if route.host or route.locating or self._must_report_close:
            self._router.submit(route, Close(self.socket), self).wakes = self._must_report_close
        else:
            self._leave()  # The agent will find out when it next wakes.

    def _leave(self) -> None:
        del self._route.sessions[self.socket]
        self._router.forget_if_unused(self._route)
