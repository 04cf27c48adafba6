"""The response to one MCP request: JSON for a single message, or else a stream of events.

A stream that waits for events is connected to the agent as a socket, so the agent may sleep.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import UNSET, msgpack
from starlette.types import Receive, Scope, Send

from actors.agent.definition.agent_definition import AgentDefinition
from actors.features.mcp_server import wire
from actors.features.mcp_server.wire import Event, Incoming, Listener, Message, Outcome
from actors.ingress.auth.authenticator import Principal
from actors.ingress.auth.socket_registry import SocketRegistry
from actors.protocol import messages, sse
from actors.protocol.error_mapping import to_failure
from actors.runtime.routing.answer_queue import AnswerQueue
from actors.runtime.routing.http_exchange import send_reply
from actors.runtime.routing.router import Router
from actors.runtime.routing.socket_session import SocketSession
from actors.runtime.routing.unread_output import StreamBroken, UnreadOutput, unread_output
from actors.security.access import Access, User

KEEP_ALIVE_SECONDS = 15.0
PING_SECONDS = 1.0
"""When the ingress answers a ping itself. Otherwise a slow tool would look like a dead server."""

_WATCH_AFTER_SECONDS = 0.1
"""When to start the task that watches for a disconnect. Most answers come before this."""
_MOST_UNSENT_BYTES = 32 * 1024 * 1024

_events = msgpack.Decoder(Event)
_outcomes = msgpack.Decoder(Outcome)


class _Signal(Enum):
    TICK = auto()
    PONG = auto()
    END = auto()


_Answers = AnswerQueue[Event | _Signal]


def json_reply(status: int, body: bytes) -> messages.HttpReply:
    headers = [(b"content-type", b"application/json")] if body else []
    if status != 204:
        headers.append((b"content-length", b"%d" % len(body)))
    return messages.HttpReply(status, headers, body)


def tell(router: Router, agent: str, body: messages.Body) -> None:
    """Send a request whose answer nobody waits for."""
    router.submit(router.route(agent), body, AnswerQueue())


class _Socket(SocketSession):
    def __init__(self, answers: _Answers, unread: UnreadOutput) -> None:
        super().__init__()
        self.unread = unread
        self._answers = answers

    def encode(self, data: bytes, text: bool) -> None:
        """Frames and broadcasts are for WebSockets. Events come through `on_push`."""

    def write(self, encoded: object, is_state: bool = False) -> None: ...

    def on_push(self, message: messages.Push | messages.Handshake | messages.CloseSocket) -> None:
        if not isinstance(message, messages.Push):
            super().on_push(message)
        elif message.data.startswith(wire.EVENT_MARK):
            event = _events.decode(message.data[len(wire.EVENT_MARK) :])
            if self.unread.size > _MOST_UNSENT_BYTES:
                self.end()
                self._answers.put(_Signal.END)
            else:
                self.unread.add(len(event.message))
                self._answers.put(event)

    def hang_up(self, code: int, reason: str) -> None:
        self._answers.put(_Signal.END)

    def set_reading(self, reading: bool) -> None: ...

    def when_writable(self, callback: Callable[[], None]) -> None:
        callback()


@dataclass(slots=True)
class McpResponse:
    sockets: SocketRegistry
    router: Router
    spec: AgentDefinition
    agent: str
    scope: Scope
    send: Send
    is_signed_in: Callable[[], Awaitable[bool]]
    _answers: _Answers = field(default_factory=AnswerQueue)
    _streaming: bool = False
    _stream: str = ""
    _watcher: asyncio.Task[None] | None = None

    async def run(
        self, request: messages.Direct, incoming: Incoming, message: Message, receive: Receive
    ) -> None:
        self._stream = incoming.stream if incoming.session else ""
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_WATCH_AFTER_SECONDS, self._watch, receive)
        try:
            outcome = await self._ask(request, incoming, message)
            if outcome and outcome.listener:
                access = Access.READ if incoming.readonly else Access.WRITE
                async with unread_output() as unread:
                    socket = _Socket(self._answers, unread)
                    await self._listen(
                        socket, outcome.listener, outcome.event, request.user, access
                    )
            elif outcome and not self._streaming:
                reply = json_reply(outcome.status, outcome.event.message if outcome.event else b"")
                if message.method == "initialize" and outcome.status == 200:
                    reply.headers.append((b"mcp-session-id", incoming.session.encode()))
                    reply.headers.append((b"access-control-expose-headers", b"mcp-session-id"))
                return await send_reply(self.send, reply)
            elif outcome and outcome.event:
                await self._send_event(outcome.event)
            await self._write(b"", more=False)
        except Exception as error:
            if not self._streaming or isinstance(error, StreamBroken):
                raise
            to_failure(error, self.agent)
            await self._write(b"", more=False)
        finally:
            timer.cancel()
            if self._watcher:
                self._watcher.cancel()
        return None

    async def _ask(
        self, request: messages.Direct, incoming: Incoming, message: Message
    ) -> Outcome | None:
        """Relay the call's events until it ends. None means that the client has left."""
        router = self.router
        pending = router.submit(router.route(self.agent), request, self._answers, len(request.data))
        may_stream = message.id is not UNSET and message.method not in (None, "initialize")
        is_ping = may_stream and message.method == "ping" and incoming.session
        later = asyncio.get_running_loop().call_later
        timer = later(PING_SECONDS, self._answers.put, _Signal.PONG) if is_ping else None
        try:
            while (item := await self._answers.next()) is not _Signal.END:
                if isinstance(item, bytes):
                    return _outcomes.decode(item)
                if item is _Signal.PONG:
                    return Outcome(200, Event(wire.encode(id=message.id, result={})))
                if isinstance(item, messages.Failure):
                    status = 200 if may_stream else item.status
                    refusal = wire.Refused(wire.INTERNAL_ERROR, item.message, status=status)
                    return refusal.outcome(message.id)
                if isinstance(item, messages.Part) and isinstance(item.piece, bytes):
                    await self._send_event(_events.decode(item.piece))
                    if item.waits:
                        router.proceed(pending, True)
                elif may_stream:
                    await self._write(b": ping\n\n")
            if not incoming.session:  # With no session to resume in, leaving cancels the call.
                key = wire.call_key(request.user, "", incoming.stream)
                tell(router, self.agent, messages.Interrupt(wire.CANCEL, key))
            return None
        finally:
            router.proceed(pending, False)
            if timer:
                timer.cancel()

    async def _listen(
        self,
        socket: _Socket,
        listener: Listener,
        first: Event | None,
        user: User | None,
        access: Access,
    ) -> None:
        self.sockets.add(socket, Principal(user), self.scope, self.agent, access)
        self._stream = listener.stream
        opening = messages.Http(wire.LISTEN, "", "", b"", [], msgpack.encode(listener), user, True)
        try:
            socket.begin(self.router, self.spec, self.agent, "", opening)
            await (self._send_event(first) if first else self._write(b": open\n\n"))
            seen = listener.after
            while (item := await self._answers.next()) is not _Signal.END:
                if not isinstance(item, Event):
                    if not await self.is_signed_in():
                        return
                    await self._write(b": ping\n\n")
                    continue
                socket.unread.add(-len(item.message))
                if not 0 < item.number <= seen:
                    seen = item.number or seen
                    await self._send_event(item)
                if item.last:
                    return
        finally:
            socket.end()

    def _watch(self, receive: Receive) -> None:
        async def watch() -> None:
            # After the body, the only message that can come is the disconnect.
            gone = asyncio.ensure_future(receive())
            try:
                while not (await asyncio.wait([gone], timeout=KEEP_ALIVE_SECONDS))[0]:
                    # A tick also makes the stream check its sign-in, so busy streams get one too.
                    if _Signal.TICK not in self._answers.items:
                        self._answers.put(_Signal.TICK)
            finally:
                gone.cancel()
            self._answers.put(_Signal.END)

        self._watcher = asyncio.create_task(watch())

    async def _send_event(self, event: Event) -> None:
        id = f"id: {self._stream}-{event.number}\n".encode() if self._stream else b""
        if event.message:
            await self._write(b"%bdata: %b\n\n" % (id if event.number else b"", event.message))
        else:
            await self._write(b"%bretry: 1000\ndata: \n\n" % id)

    async def _write(self, data: bytes, *, more: bool = True) -> None:
        if not self._streaming:
            self._streaming = True
            start = {"status": 200, "headers": list(sse.HEADERS)}
            await self.send({"type": "http.response.start", **start})
        await self.send({"type": "http.response.body", "body": data, "more_body": more})
