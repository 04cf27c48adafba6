"""The follower's side: one sequence of chunks, however often the agent crashes or moves."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import msgspec

from actors.agent.messaging.references import CallChannel, Reference, RemoteMethod, id_of
from actors.errors import CallCycle, CallFailed, InvalidInput, OutcomeUnknown, Unavailable
from actors.features.chat.following import serving
from actors.features.chat.following.catch_up import chunks_between, missed_deltas
from actors.features.chat.following.messages import (
    Began,
    Chunks,
    Ended,
    Event,
    Found,
    Join,
    Opening,
    ReplyPage,
    Respond,
    StoredReply,
    status_of,
)
from actors.features.chat.recorder import current_recorder
from actors.features.chat.store.request_queue import new_id
from actors.protocol.error_mapping import from_failure
from actors.protocol.messages import Arguments, Body, Call, Direct, Failure, Interrupt, Part
from actors.protocol.ui_messages import Chunk, MessageBuilder, UIMessage, is_tool
from actors.security.access import User

_MOVING_SECONDS = 0.05
_MOST_SILENT_SECONDS = 600
_events: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class RemoteChat:
    """A chat, as one user reaches it. Whoever makes this has checked that user's access."""

    def __init__(self, channel: CallChannel, agent: str, user: User | None) -> None:
        self._channel = channel
        self.agent = agent
        self.user = user

    async def follow(self, opening: Opening, shown: UIMessage | None = None) -> "Follower":
        """Raises if the chat refuses the opening. `shown` is what the reader has of the reply."""
        follower = Follower(self, shown)
        await follower.open(opening)
        return follower

    async def stop_running(self) -> None:
        seconds = self._channel.call_seconds
        await self._ask(Call("stop_reply", Arguments([], {}), (), self.user, seconds))

    async def stop(self, reply_id: str) -> bool:
        """Stop a reply that is queued, running or waiting. Give False if it ended otherwise."""
        await self._ask(Interrupt(_name(serving.interrupt), reply_id.encode()))
        return bool(await self._ask(Direct(_name(serving.stop), reply_id.encode(), self.user)))

    async def read(self, reply_id: str = "") -> list[StoredReply]:
        data = await self._ask(Direct(_name(serving.read), reply_id.encode(), self.user))
        return msgspec.json.decode(data, type=ReplyPage).replies

    async def request_events(self, opening: Opening, on_part: Callable[[Part], None]) -> None:
        request = Direct(_name(serving.follow), msgspec.json.encode(opening), self.user)
        seconds = serving.LONGEST_SECONDS + self._channel.call_seconds
        result = await self._channel.ask(self.agent, request, seconds, on_part)
        if isinstance(result, Failure):
            raise from_failure(result)

    async def _ask(self, body: Body) -> bytes:
        result = await self._channel.ask(self.agent, body, self._channel.call_seconds)
        if isinstance(result, Failure):
            raise from_failure(result)
        return result if isinstance(result, bytes) else b""


class Follower:
    """Call `close()` when done with it. That does not stop the reply."""

    def __init__(self, chat: RemoteChat, shown: UIMessage | None) -> None:
        self.chat = chat
        self.reply_id: str | None = None
        """None if there is no reply to follow."""
        self.ended = Ended(None)
        """What was stored, once `batches()` is exhausted."""
        self.has_ended = False
        self._shown = shown
        self._open_texts: dict[tuple[str, str], None] = {}
        self._stream: str | None = None
        self._seen = 0
        self._arrived: deque[Event] = deque()
        self._changed = asyncio.Event()

    async def open(self, opening: Opening) -> None:
        self._request(opening)
        try:
            while not self._arrived:
                if self._task.done():
                    self._task.result()
                    self._request(opening)  # It was answered from a receipt, after a crash.
                await self._wait()
        except BaseException:
            self.close()
            raise
        found = self._arrived.popleft()
        assert isinstance(found, Found)
        self.reply_id = found.reply_id
        self._builder = MessageBuilder(self._shown or found.before)
        self._used_before = (found.before or {}).get("metadata", {}).get("usage", {})

    def close(self) -> None:
        if not self._task.cancel() and not self._task.cancelled():
            self._task.exception()  # Or asyncio would log it.

    @property
    def status(self) -> str:
        return str(status_of(self.ended.message))

    @property
    def metadata(self) -> dict[str, Any]:
        return dict((self.ended.message or {}).get("metadata", {}))

    async def batches(self) -> AsyncGenerator[list[Chunk], None]:
        """All chunks but `start` and `finish`. An empty batch comes now and then in a silence."""
        while True:
            batch: list[Chunk] = []
            while self._arrived:
                event = self._arrived.popleft()
                batch += self._take(event)
                if isinstance(event, Ended):
                    yield batch
                    return
            if batch:
                yield batch
            elif self._task.done():
                await self._ask_again()
                yield []
            else:
                await self._wait()

    def last_chunks(self) -> list[Chunk]:
        """How the AI SDK is told of the end."""
        metadata = self.metadata
        told: list[Chunk] = [{"type": "message-metadata", "messageMetadata": metadata}]
        if self.status == "failed":
            return [*told, {"type": "error", "errorText": metadata["error"]}]
        if self.status == "stopped":
            return [*told, {"type": "abort"}]
        reason = metadata.get("finishReason", "stop")
        return [{"type": "finish", "finishReason": reason, "messageMetadata": metadata}]

    def tokens_used(self, kind: str) -> int:
        """Since the reply last waited. `kind` is a key of its `usage`."""
        return int(self.metadata.get("usage", {}).get(kind, 0) - self._used_before.get(kind, 0))

    @property
    def needs_answer(self) -> bool:
        """Whether the reply waits for a person's approval or a client's result."""
        parts = (self.ended.message or {}).get("parts", ())
        return bool(self.ended.client_calls) or any(
            part.get("state") == "approval-requested" for part in parts
        )

    @property
    def ends_in_calls(self) -> bool:
        """Whether the reader's last step has a tool call."""
        parts = reversed(self._builder.message["parts"])
        return next((is_tool(p) for p in parts if is_tool(p) or p["type"] == "step-start"), False)

    def _take(self, event: Event) -> list[Chunk]:
        match event:
            case Chunks() if event.stream == self._stream and event.first <= self._seen:
                fresh = event.chunks[self._seen - event.first :]
                self._seen += len(fresh)
                return self._show([_inner(each) for each in fresh if _is_shown(each)])
            case Began() if event.stream != self._stream:
                self._stream, self._seen = event.stream, 0
                return self._catch_up(event.base)
            case Ended():
                self.ended, self.has_ended = event, True
                return self._catch_up(event.message)
        return []

    def _catch_up(self, stored: UIMessage | None) -> list[Chunk]:
        stored = stored or {"parts": []}
        ends = [*missed_deltas(self._builder.message, self._open_texts, stored)]
        ends += ({"type": f"{kind}-end", "id": id} for kind, id in self._open_texts)
        return self._show(ends) + self._show([*chunks_between(self._builder.message, stored)])

    def _show(self, chunks: list[Chunk]) -> list[Chunk]:
        for chunk in chunks:
            self._builder.add(chunk)
            kind, _, stage = chunk["type"].partition("-")
            if stage == "start" and kind in ("text", "reasoning"):
                self._open_texts[kind, chunk["id"]] = None
            elif stage == "end" and kind in ("text", "reasoning"):
                self._open_texts.pop((kind, chunk["id"]), None)
            elif kind == "reset":
                self._open_texts.clear()
        return chunks

    async def _ask_again(self) -> None:
        # Asking again changes nothing. A tool may hold the turn for longer than a call may wait.
        try:
            self._task.result()
        except (OutcomeUnknown, Unavailable):
            if time.monotonic() - self._heard_at > _MOST_SILENT_SECONDS:
                raise
        if not self._progressed:
            await asyncio.sleep(_MOVING_SECONDS)
        self._request(Join(self.reply_id, self._stream, self._seen))

    def _request(self, opening: Opening) -> None:
        self._progressed = False
        self._task = asyncio.create_task(self.chat.request_events(opening, self._on_part))
        self._task.add_done_callback(lambda _: self._changed.set())

    def _on_part(self, part: Part) -> None:
        assert isinstance(part.piece, bytes)
        self._arrived.append(event := _events.decode(part.piece))
        self._heard_at = time.monotonic()
        self._progressed |= isinstance(event, Chunks)
        self._changed.set()

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()


async def stream(
    reference: Reference[Any], text: str, *, id: str | None = None
) -> AsyncGenerator[Chunk, None]:
    """Add a user's message, and yield its reply's chunks. A repeat with that `id` adds nothing."""
    agent = id_of(reference)
    if not isinstance(text, str) or not isinstance(id, str | None):
        raise InvalidInput("stream() takes text, and its id must be text too.")
    if (recorder := current_recorder.get()) and recorder.chat.instance.id == agent:
        raise CallCycle("A reply cannot wait for replies, which start only after it has ended.")
    call = Call("respond", Arguments([], {}), (), None, 0)
    channel = await RemoteMethod(reference, "respond").prepare(call)
    chat = RemoteChat(channel, agent, call.user)
    follower = await chat.follow(Respond(text, id or new_id(), call.caused_by))
    try:
        yield {"type": "start", "messageId": follower.reply_id}
        async with aclosing(follower.batches()) as batches:
            async for batch in batches:
                for chunk in batch:
                    yield chunk
    finally:
        follower.close()
    if follower.status == "failed":
        raise CallFailed(follower.metadata["error"])
    for chunk in follower.last_chunks():
        yield chunk


def _is_shown(chunk: Chunk) -> bool:
    return chunk["type"] not in ("start", "finish") or "messageMetadata" in chunk


def _inner(chunk: Chunk) -> Chunk:
    """A follower makes the `start` and the `finish` itself, so only their metadata is passed on."""
    if chunk["type"] in ("start", "finish"):
        return {"type": "message-metadata", "messageMetadata": chunk["messageMetadata"]}
    return chunk


def _name(handler: Callable[..., object]) -> str:
    return f"{handler.__module__}:{handler.__name__}"
