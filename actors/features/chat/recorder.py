"""Records a reply: sends its chunks to clients as they come, and stores it after each step."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

from msgspec.structs import replace

from actors.agent.stray_exits import WorkEnded
from actors.features.ai.reconnect import MOST_LOSSES, GatewayLost
from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.conversation import Conversation
from actors.features.chat.store.request_queue import ChatRequest, new_id
from actors.protocol.ui_messages import Chunk, UIMessage, fold

current_recorder: ContextVar["Recorder | None"] = ContextVar("current_recorder", default=None)
"""Set while `on_chat`, or a tool that it calls, is running."""


class Recorder:
    def __init__(self, chat: Conversation, request: ChatRequest, stream: ReplyStream) -> None:
        self.chat = chat
        self.request = request
        """The request as it was when the reply began. `stored_request()` has later changes."""
        self.stream = stream
        self.generated: Any = None
        """What `generate` last returned. It is in the reply already, if `on_chat` returns it."""
        self._open_text: tuple[str, str] | None = None
        """The kind and id of the text or reasoning part that is being written."""
        self.loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def message(self) -> UIMessage:
        return self.stream.builder.message

    def add(self, chunk: Chunk) -> None:
        """Send a chunk at once. It is stored with the next step."""
        self._outside_turn(self._add, chunk)

    def write(self, kind: str, delta: str) -> None:
        """Add to the open part of this kind, which is "text" or "reasoning", or start one."""
        if delta:
            self._outside_turn(self._write, kind, delta)

    def end_text(self) -> None:
        if self._open_text:
            (kind, id), self._open_text = self._open_text, None
            self.stream.emit({"type": f"{kind}-end", "id": id})

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Take a turn, or cancel the caller if the reply has been stopped in the meantime."""
        async with self.chat.agent.turn():
            if self.stream.interrupted or self.chat.stream() is not self.stream:
                raise WorkEnded
            yield
            if self.stream.interrupted:  # The app's code has caught the cancellation.
                raise WorkEnded

    async def store(self, *chunks: Chunk) -> None:
        async with self.turn():
            self.record(*chunks)

    def record(self, *chunks: Chunk, is_progress: bool = True) -> None:
        """Store the message with these chunks in this turn, and send them when it commits."""
        chat = self.chat
        if chat.stream() is not self.stream:  # A tool has stopped or cleared its own reply.
            return
        message = fold(chunks, self.message)
        if self.stream.silent:
            chat.update(message)
        else:
            chat.history.put(message)
        if is_progress:
            self.update_request(crashes=0, gateways_lost=0)
        for chunk in chunks:
            chat.turn.when_committed(partial(self.stream.emit, chunk))

    @asynccontextmanager
    async def restarting_if_gateway_lost(self) -> AsyncIterator[None]:
        """Clients have seen part of a lost answer, so the reply goes on as it does after a move."""
        try:
            yield
        except GatewayLost:
            async with self.turn():
                request = self.stored_request()
                if request.gateways_lost + 1 >= MOST_LOSSES:
                    raise
                self.chat.restart(replace(request, gateways_lost=request.gateways_lost + 1))
            raise WorkEnded from None

    def stored_request(self) -> ChatRequest:
        return self.chat.requests.all()[0]

    def update_request(self, **changes: Any) -> None:
        request = self.stored_request()
        if (changed := replace(request, **changes)) != request:
            self.chat.requests.replace(request.id, changed)

    def _outside_turn(self, action: Callable[..., None], *arguments: object) -> None:
        """Run on the event loop but in no turn, since a turn holds its output until it commits."""
        if threading.get_ident() == self._thread:
            Context().run(action, *arguments)
        else:
            self.loop.call_soon_threadsafe(action, *arguments, context=Context())

    def _add(self, chunk: Chunk) -> None:
        if not chunk.get("transient"):
            self.end_text()
        self.stream.emit(chunk)

    def _write(self, kind: str, delta: str) -> None:
        if self._open_text is None or self._open_text[0] != kind:
            self.end_text()
            self._open_text = (kind, new_id()[:8])
            self.stream.emit({"type": f"{kind}-start", "id": self._open_text[1]})
        self.stream.emit({"type": f"{kind}-delta", "id": self._open_text[1], "delta": delta})
