"""A call's way into the chat: it asks, stops replies and reads them as they are written."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from actors.agent.connection import Connection
from actors.features.chat.clients import wire
from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.conversation import Conversation
from actors.features.chat.store.pending_calls import open_calls
from actors.features.chat.store.request_queue import ChatRequest, Origin, new_id
from actors.protocol.ui_messages import Chunk, UIMessage, text_of

_FINISH_REASONS = {"length": "output_limit", "content-filter": "content_filtered"}


def ask(chat: Conversation, connection: Connection, text: str) -> str:
    """Add the words as a message from that client, and give the id of the reply."""
    given = {"id": new_id(), "role": "user", "parts": [{"type": "text", "text": text}]}
    message = wire.read_user_message(msgspec.json.encode(given), chat.agent.max_message_bytes)
    stop(chat, connection)
    origin = Origin(connection.user)
    request = ChatRequest("answer", origin, prompt_id=message["id"], from_client=True)
    chat.submit(request, message)
    return request.reply_id


def stop(chat: Conversation, connection: Connection) -> None:
    """Stop the replies to this user, but cut no tool short: a word must not undo half an action."""
    user, running = connection.user and connection.user.id, chat.stream()
    for request in reversed(chat.requests.all()):
        origin, goes_on = request.origin, request.action == "resume" or request.follows
        is_own = (origin.user and origin.user.id) == user and not origin.email
        is_own &= bool(request.from_client or goes_on)
        if is_own and not (running and running.id == request.id and is_in_tool(running)):
            chat.cancel(request.id)


def is_in_tool(stream: ReplyStream) -> bool:
    return any(call["state"] != "input-streaming" for call in open_calls(stream.builder.message))


async def chunks_of(stream: ReplyStream) -> AsyncIterator[Chunk]:
    changed, seen = asyncio.Event(), 0
    stream.watchers.add(changed)
    try:
        while True:
            changed.clear()
            for body in stream.bodies_from(seen):
                seen += 1
                yield msgspec.json.decode(body)
            if not changed.is_set():
                if stream.ended:
                    return
                await changed.wait()
    finally:
        stream.watchers.discard(changed)


def outcome_of(reply: UIMessage | None) -> str:
    """In the protocol's words. A reply that has no status was cleared, or starts again."""
    metadata = (reply or {}).get("metadata", {})
    match metadata.get("status"):
        case "failed":
            return "model_error"
        case "waiting":
            return "completed"
        case "completed" if reply:
            usual = "completed" if text_of(reply) else "no_output"
            return _FINISH_REASONS.get(metadata.get("finishReason"), usual)
    return "aborted"


def needs_approval(reply: UIMessage) -> bool:
    return any(part.get("state") == "approval-requested" for part in reply["parts"])
