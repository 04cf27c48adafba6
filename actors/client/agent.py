"""A client for one agent: its state, its methods and its messages."""

import asyncio
import json
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Protocol, Self
from weakref import WeakSet

from actors.client.feed import Feed
from actors.client.frames import Frame, encode, protocol_frame
from actors.client.reconnecting_socket import ReconnectingSocket
from actors.client.transport import Dial, Fetch, Request, SocketClosed
from actors.errors import CallFailed, InvalidInput, OutcomeUnknown

if TYPE_CHECKING:
    from actors.client.files import FilesClient

# This is longer than the server's own limits, so that its more specific errors arrive first.
DEFAULT_TIMEOUT = 60.0


class Listener(Protocol):
    """A feature that shares the agent's socket, as chat does."""

    def opened(self) -> None: ...

    def frame(self, frame: Frame) -> None: ...

    def dropped(self, error: SocketClosed) -> None: ...

    def ended(self, error: Exception | None) -> None: ...


class _PendingCall:
    """A call that is waiting for its answer. It ends once, and is never sent again."""

    def __init__(self, method: str) -> None:
        self.method = method
        self.chunks: Feed[Any] = Feed()
        self.result: Any = None

    def answer(self, frame: Frame, size: int) -> None:
        """Take one chunk of a stream, or the final result or error."""
        if self.chunks.end_reason:
            return
        if not frame.get("success"):
            kind = OutcomeUnknown if frame.get("code") == OutcomeUnknown.code else CallFailed
            self.chunks.end(kind(str(frame.get("error", "The call failed."))))
        elif frame.get("done") is False:
            self.chunks.put(frame.get("result"), size)
        else:
            self.result = frame.get("result")
            self.chunks.end()

    def abandon(self, why: object) -> None:
        """Stop waiting. This does nothing if the call has already ended."""
        message = f"The outcome of {self.method} is unknown: it may have run. {why}"
        self.chunks.end(OutcomeUnknown(message))


class AgentClient:
    """A connection to one agent that reconnects by itself.

    It connects on first use. `timeout` limits each call, and each wait for a connection. If the
    first attempt fails, it tries for `wait` seconds more and then raises the reason.
    """

    def __init__(
        self,
        dial: Dial,
        fetch: Fetch | None = None,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        wait: float = 0,
        request: Request | None = None,
    ) -> None:
        self.name = ""
        self.kind = ""
        self.state: Any = None
        self.mcp: dict[str, Any] = {}
        self.timeout = timeout
        self.listeners: list[Listener] = []
        self._fetch = fetch
        self._request = request
        self._socket = ReconnectingSocket(dial, self, wait=wait)
        self._calls: dict[str, _PendingCall] = {}
        self._states: WeakSet[Feed[Any]] = WeakSet()
        self._state_errors: Feed[str] = Feed(lossy=True)
        self._messages: Feed[str | bytes] = Feed()
        self._has_state = False

    async def __aenter__(self) -> Self:
        try:
            await self.ready()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    @property
    def connected(self) -> bool:
        return self._socket.connected

    async def ready(self) -> None:
        """Wait until the socket is open, and `name` and `state` are current."""
        await self._socket.ready(self.timeout)

    async def close(self) -> None:
        """Close the client for good. Calls in flight fail with `OutcomeUnknown`."""
        await self._socket.close()

    async def call(
        self,
        method: str,
        *args: object,
        timeout: float | None = None,
        on_chunk: Callable[[Any], object] | None = None,
    ) -> Any:
        """Call a method and return its result.

        If it streams, its chunks go to `on_chunk`, or else are returned as a list.
        Raises `CallFailed` with the agent's error, `Unavailable` if the call was never sent, and
        `OutcomeUnknown` if it was sent and no answer came. It is never sent twice.
        """
        call = _PendingCall(method)
        chunks: list[Any] = []
        async with aclosing(self._run(call, args, timeout or self.timeout)) as stream:
            async for chunk in stream:
                (on_chunk or chunks.append)(chunk)
        return chunks if chunks and call.result is None else call.result

    def stream(
        self, method: str, *args: object, timeout: float | None = None
    ) -> AsyncGenerator[Any, None]:
        """Call a streaming method and yield its chunks. Only `timeout` limits how long it runs."""
        return self._run(_PendingCall(method), args, timeout)

    async def set_state(self, state: object) -> None:
        """Replace the whole state. `state` changes at once, and `state_errors()` has refusals."""
        frame = encode({"type": "cf_agent_state", "state": state})
        await self._socket.send(
            frame, self.timeout, lambda: self._show_state(json.loads(frame)["state"], len(frame))
        )

    def states(self) -> AsyncIterator[Any]:
        """Yield the current state and each later one. A reader that is far behind skips some."""
        feed: Feed[Any] = Feed(lossy=True)
        if self._has_state:
            feed.put(self.state)
        if self._socket.error:
            feed.end(self._socket.error)
        self._states.add(feed)
        self._socket.start()
        return feed

    async def wait_for_state(
        self, predicate: Callable[[Any], object], *, timeout: float | None = None
    ) -> Any:
        """Return the first state, from the current one on, that satisfies `predicate`."""
        try:
            async with asyncio.timeout(timeout or self.timeout):
                async for state in self.states():
                    if predicate(state):
                        return state
        except TimeoutError:
            raise TimeoutError(f"The state is still {self.state!r:.500}") from None
        raise self._closed()

    def state_errors(self) -> AsyncIterator[str]:
        """Yield the reason for each `set_state` that the agent refused."""
        return self._state_errors

    async def send(self, message: object) -> None:
        """Send text or bytes as they are, and anything else as JSON, to `on_message`."""
        data = message if isinstance(message, str | bytes) else encode(message)
        await self._socket.send(data, self.timeout)

    def messages(self) -> AsyncIterator[str | bytes]:
        """Yield the app's own messages since the client was created. Each is read only once."""
        self._socket.start()
        return self._messages

    async def receive(self, *, timeout: float | None = None) -> str | bytes:
        """Return the next message from `messages()`."""
        async with asyncio.timeout(timeout or self.timeout):
            async for message in self.messages():
                return message
        raise self._closed()

    async def receive_json(self, *, timeout: float | None = None) -> Any:
        return json.loads(await self.receive(timeout=timeout))

    async def fetch(self, path: str) -> Any:
        """GET a path below the agent's URL and return its JSON."""
        if self._fetch is None:
            raise InvalidInput("This client was made without `fetch`, so it cannot use HTTP.")
        return await self._fetch(path)

    @property
    def files(self) -> "FilesClient":
        """Uploads and downloads, which go by HTTP and do not need the socket."""
        from actors.client.files import FilesClient

        if self._request is None:
            raise InvalidInput("This client was made without `request`, so it cannot move files.")
        return FilesClient(self._request)

    async def _run(
        self, call: _PendingCall, args: tuple[object, ...], timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        call_id = uuid.uuid4().hex
        frame = encode({"type": "rpc", "id": call_id, "method": call.method, "args": args})
        timer = None
        if timeout is not None:
            late = f"No answer came within {timeout:g} s."
            timer = asyncio.get_running_loop().call_later(timeout, call.abandon, late)
        try:
            await self._socket.send(
                frame, timeout or self.timeout, lambda: self._calls.update({call_id: call})
            )
            async for chunk in call.chunks:
                yield chunk
        finally:
            self._calls.pop(call_id, None)
            if timer:
                timer.cancel()

    def _closed(self) -> Exception:
        return self._socket.error or SocketClosed()

    def _show_state(self, state: Any, size: int) -> None:
        self.state = state
        self._has_state = True
        for feed in self._states:
            feed.put(state, size)

    def _handshake_done(self) -> None:
        if not self.connected:
            self._socket.mark_ready()
            for listener in self.listeners:
                listener.opened()

    # The methods below implement `Receiver`, and are called by the `ReconnectingSocket`.

    def received(self, message: str | bytes) -> None:
        frame = protocol_frame(message)
        if frame is None:
            self._messages.put(message, len(message))
            return
        match frame["type"]:
            case "rpc":
                if call := self._calls.get(str(frame.get("id"))):
                    call.answer(frame, len(message))
            case "cf_agent_identity":
                self.name, self.kind = frame["name"], frame["agent"]
                if not frame.get("stateFollows"):
                    self._handshake_done()
            case "cf_agent_state":
                self._show_state(frame.get("state"), len(message))
                self._handshake_done()
            case "cf_agent_state_error":
                self._state_errors.put(str(frame.get("error")), len(message))
            case "cf_agent_mcp_servers":
                self.mcp = frame["mcp"]
            case kind:
                if kind == "roost_error":  # It may answer the app's own message.
                    self._messages.put(message, len(message))
                for listener in self.listeners:
                    listener.frame(frame)

    def dropped(self, error: SocketClosed) -> None:
        for call in self._calls.values():
            call.abandon(error)
        for listener in self.listeners:
            listener.dropped(error)

    def ended(self, error: Exception | None) -> None:
        for call in self._calls.values():
            call.abandon(self._closed())
        for feed in (*self._states, self._state_errors, self._messages):
            feed.end(error)
        for listener in self.listeners:
            listener.ended(error)
