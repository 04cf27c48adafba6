"""The chat's side. Each request sends a limited amount, and the follower then asks for more.

So a follower that is slow or gone costs the agent nothing, and one that lost the agent asks again.
"""

import asyncio
import time
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from actors.agent.dispatch.streams import ResponseStream
from actors.agent.instance import Instance
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput, LimitExceeded, NotFound
from actors.features.chat.clients import wire
from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.conversation import Conversation
from actors.features.chat.feature import Chat
from actors.features.chat.following.messages import (
    Answer,
    Began,
    Ended,
    Event,
    Found,
    Join,
    Opening,
    ReplyPage,
    Respond,
    Send,
    StoredReply,
    status_of,
)
from actors.features.chat.store.pending_calls import MOST_RESULT_BYTES
from actors.features.chat.store.request_queue import ChatRequest
from actors.protocol.ui_messages import UIMessage, text_of

LONGEST_SECONDS = 15
MOST_LISTED = 1000

_MOST_BYTES = 128 * 1024
_CHECK_SECONDS = 1
_CHUNKS = '{"type":"Chunks","stream":%s,"first":%d,"chunks":[%s]}'
_openings: msgspec.json.Decoder[Opening] = msgspec.json.Decoder(Opening)


async def follow(instance: Instance, turn: Turn, data: bytes, out: ResponseStream) -> bytes:
    feature, opening = Chat.of(instance.agent), _openings.decode(data)
    chat = feature.conversation
    turn.on_partway = None  # It is safe to run again, so it needs no receipt.
    await turn.own_task()
    found = await _open(feature, opening)
    sender = _Sender(chat, out, opening if isinstance(opening, Join) else Join())
    sender.put(found)
    while found.reply_id and _request_for(chat, found.reply_id):
        if not sender.may_go_on():
            return b""
        stream, next_ending = chat.stream(), chat.request_ended
        async with turn.released():
            if stream and stream.reply_id == found.reply_id:
                await sender.send_chunks(stream)
            else:
                await _briefly(next_ending)
    reply_id = found.reply_id or ""
    sender.put(Ended(chat.history.find(reply_id), _client_calls(chat, reply_id)))
    return b""


def interrupt(instance: Instance, reply_id: bytes) -> None:
    """Cancel the reply's task now, because one of its tools may be holding the turn."""
    stream = Chat.of(instance.agent).conversation.running
    if stream and stream.reply_id == reply_id.decode():
        stream.interrupt()


async def stop(instance: Instance, turn: Turn, data: bytes, out: ResponseStream) -> bytes:
    chat, reply_id = Chat.of(instance.agent).conversation, data.decode()
    if (request := _request_for(chat, reply_id)) and request.action == "answer":
        chat.cancel(request.id)
    chat.cancel_continuation(reply_id)
    chat.stop_if_waiting(chat.history.find(reply_id))
    return b"stopped" if request or status_of(chat.history.find(reply_id)) == "stopped" else b""


async def read(instance: Instance, turn: Turn, data: bytes, out: ResponseStream) -> bytes:
    """The reply with the id in `data`, or without one the latest replies, newest first."""
    chat = Chat.of(instance.agent).conversation
    queue = [each for each in chat.requests.all() if each.action != "add"]
    ids = [data.decode()]
    if not data:
        stored = (each["id"] for each in chat.history.newest_first() if each["role"] != "user")
        ids = [*dict.fromkeys([*(r.reply_id for r in queue[::-1]), *islice(stored, MOST_LISTED)])]
    replies, room = [], instance.limits.message_bytes
    for id in ids:
        request, message = next((r for r in queue if r.reply_id == id), None), chat.history.find(id)
        if not request and (message is None or message["role"] == "user"):
            continue
        is_running = bool(queue) and request is queue[0]
        if is_running and (stream := chat.stream()):
            message = stream.builder.message
        prompt, calls = _prompt_of(chat, id), _client_calls(chat, id)
        replies.append(StoredReply(id, bool(request), is_running, prompt, message, calls))
        if (room := room - len(msgspec.json.encode(replies[-1]))) < 0:
            break
    return msgspec.json.encode(ReplyPage(replies))


async def _open(feature: Chat, opening: Opening) -> Found:
    chat = feature.conversation
    match opening:
        case Send():
            return Found(await _send(feature, opening))
        case Respond():
            agent: Any = chat.agent
            chat.turn.caused_by = opening.caused_by
            return Found(_reply_to(chat, agent.respond(opening.text, id=opening.id)))
        case Answer():
            return _answer(feature, opening)
        case Join(reply_id=None):
            running = chat.requests.first()
            return Found(running.reply_id if running else None)
        case Join():
            return Found(opening.reply_id)


async def _send(feature: Chat, send: Send) -> str | None:
    chat, id = feature.conversation, send.reply_id
    head = wire.read(send.message, wire.MessageHead, "message")
    if _request_for(chat, id) or chat.has_message(id):
        if head.role == "user" and (earlier := _prompt_of(chat, id)):
            given = wire.read_user_message(send.message, chat.agent.max_message_bytes)
            if text_of(given) != text_of(earlier):
                raise InvalidInput("This Idempotency-Key was used for a different message.")
        return id
    asked = wire.ReplyRequest(id, send.message, send.trigger, send.origin)
    await feature.take_request(asked, reply_id=id)
    if request := next((each for each in chat.requests.all() if each.has_id(id)), None):
        return request.reply_id
    return _reply_to(chat, head.id) if head.role == "user" else head.id


def _answer(feature: Chat, answer: Answer) -> Found:
    chat, calls = feature.conversation, feature.conversation.pending.all()
    user = chat.turn.caller.user if chat.turn.caller else None
    named = [each.tool_call_id for each in answer.approvals]
    named += [each.tool_call_id for each in answer.results]
    if answer.reply_id:
        if (before := chat.history.find(answer.reply_id)) is None:
            raise NotFound(f"This chat has no message {answer.reply_id!r:.100}.")
    else:
        before = chat.history.with_call(next((id for id in named if id in calls), named[0]))
    waiting = {id: c for id, c in calls.items() if c.reply_id == before["id"] and not c.answer}
    for approval in answer.approvals:
        if waiting.pop(approval.tool_call_id, None):
            feature.take_approval(user, approval)
    for result in answer.results:
        if waiting.pop(result.tool_call_id, None):
            if len(msgspec.json.encode(result)) > MOST_RESULT_BYTES:
                raise LimitExceeded(f"A tool's result may have {MOST_RESULT_BYTES:,} bytes.")
            feature.take_result(user, result)
    return Found(before["id"], before)


def _request_for(chat: Conversation, reply_id: str) -> ChatRequest | None:
    requests = chat.requests.all()
    return next((r for r in requests if r.reply_id == reply_id and r.action != "add"), None)


def _reply_to(chat: Conversation, prompt_id: str) -> str | None:
    for request in chat.requests.all():
        if request.prompt_id == prompt_id and request.action != "add":
            return request.reply_id
    reply = chat.history.after(prompt_id)
    return reply["id"] if reply and reply["role"] == "assistant" else None


def _prompt_of(chat: Conversation, reply_id: str) -> UIMessage | None:
    if (request := _request_for(chat, reply_id)) and request.prompt_id:
        queued = chat.requests.prompt(request)
        return msgspec.json.decode(queued) if queued else chat.history.find(request.prompt_id)
    position = chat.history.position_of(reply_id)
    before = chat.history[position - 1] if position else None
    return before if before and before["role"] == "user" else None


def _client_calls(chat: Conversation, reply_id: str) -> list[str]:
    return [
        id
        for id, call in chat.pending.all().items()
        if call.reply_id == reply_id and not (call.for_approval or call.is_suspended or call.answer)
    ]


async def _briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_CHECK_SECONDS):
            await event.wait()


class _Sender:
    def __init__(self, chat: Conversation, out: ResponseStream, at: Join) -> None:
        self._instance, self._out = chat.instance, out
        self._stream, self._seen = at.stream, at.seen
        self._room = _MOST_BYTES
        self._until = time.monotonic() + LONGEST_SECONDS

    def may_go_on(self) -> bool:
        is_wanted = self._out.wanted and not self._instance.leaving
        return is_wanted and self._room > 0 and time.monotonic() < self._until

    def put(self, event: Event) -> None:
        self._out.put(msgspec.json.encode(event))

    async def send_chunks(self, stream: ReplyStream) -> None:
        """Go on until the stream or this request ends. This needs no turn."""
        if stream.id != self._stream:
            self._stream, self._seen = stream.id, 0
            self.put(Began(stream.id, stream.base))
        id, changed = msgspec.json.encode(stream.id).decode(), asyncio.Event()
        stream.watchers.add(changed)
        try:
            while self._room > 0:
                changed.clear()
                if bodies := self._take(stream):
                    self._out.put((_CHUNKS % (id, self._seen, ",".join(bodies))).encode())
                    self._seen += len(bodies)
                # An agent that is leaving still has time to finish its reply.
                if stream.ended or not self._out.wanted or time.monotonic() > self._until:
                    return
                if self._room > 0:
                    await _briefly(changed)
        finally:
            stream.watchers.discard(changed)

    def _take(self, stream: ReplyStream) -> list[str]:
        taken = []
        for body in stream.bodies_from(self._seen):
            taken.append(body)
            self._room -= len(body)
            if self._room <= 0:
                break
        return taken
