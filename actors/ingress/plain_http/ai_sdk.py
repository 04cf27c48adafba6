"""`/_chat`: the AI SDK's UI message stream, for its own `useChat`."""

from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from msgspec import Struct

from actors.errors import InvalidInput, NotFound, RoostError
from actors.features.chat.clients import wire
from actors.features.chat.following.follower import Follower
from actors.features.chat.following.messages import Answer, Join, Opening, Send
from actors.ingress.plain_http.exchange import Exchange, calls_in, convert, events
from actors.protocol import sse
from actors.protocol.messages import HttpReply
from actors.protocol.ui_messages import Chunk, UIMessage, is_tool
from actors.runtime.routing.http_exchange import send_reply

_HEADERS = [(b"x-vercel-ai-ui-message-stream", b"v1")]
_OWN_FIELDS = ("id", "messageId")


class _Body(Struct, rename="camel"):
    messages: list[msgspec.Raw] = []
    message_id: str | None = None
    text: str | None = None


class _Approval(Struct):
    id: str
    approved: bool | None = None


class _Part(Struct, rename="camel"):
    """The fields of a client's copy of a reply that are read here."""

    type: str
    text: str | None = None
    state: str | None = None
    tool_call_id: str | None = None
    approval: _Approval | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self) -> None:
        if self.type in ("text", "reasoning") and self.text is None:
            raise ValueError("It needs a `text`")
        if is_tool({"type": self.type}) and not (self.state and self.tool_call_id):
            raise ValueError("It needs a `state` and a `toolCallId`")


class _Reply(Struct):
    parts: list[_Part]


async def serve(exchange: Exchange, path: str) -> None:
    if path == "stop":
        exchange.require_method("POST")
        await exchange.chat.stop_running()
        return await send_reply(exchange.send, HttpReply(204, [], b""))
    opening: Opening
    if path.rpartition("/")[2] == "stream":
        exchange.require_method("GET")
        opening, shown = Join(), None
    elif not path:
        exchange.require_method("POST")
        opening, shown = _read(exchange)
    else:
        raise NotFound("A chat has _chat, _chat/stop and _chat/ID/stream.")
    follower = await exchange.chat.follow(opening, shown)
    if isinstance(opening, Join) and follower.reply_id is None:
        follower.close()
        return await send_reply(exchange.send, HttpReply(204, [], b""))
    work = exchange.send_events(_pieces(follower), _HEADERS)
    return await exchange.relay(follower, work, stops=False)


def _read(exchange: Exchange) -> tuple[Opening, UIMessage | None]:
    """What to ask of the chat, and the client's copy of the reply that it continues, if any."""
    data = exchange.request.body
    body = wire.read(data, _Body, "request")
    if not body.messages:
        if not body.text:
            raise InvalidInput('Send {"text": "…"}, or the "messages" that useChat sends.')
        extra = wire.read(data, dict[str, Any], "request")
        parts = [{"type": "text", "text": extra.pop("text")}]
        message = {"id": exchange.new_id("prompt"), "role": "user", "parts": parts}
        return exchange.sending(message, **extra), None
    asked = wire.read_body("", data, exchange.request.user)
    heads = [wire.read(each, wire.MessageHead, "message") for each in body.messages]
    at = next((at for at, head in enumerate(heads) if head.id == body.message_id), -1)
    if heads[at].role == "assistant" and asked.trigger == "submit-message":
        wire.read(body.messages[at], _Reply, "message")
        shown = wire.read(body.messages[at], UIMessage, "message")
        if shown["parts"]:
            return _answers_in(shown), shown
    for field in _OWN_FIELDS:
        asked.origin.body.pop(field, None)
    return Send(asked.last, asked.origin, exchange.new_id("reply"), asked.trigger), None


def _answers_in(reply: UIMessage) -> Answer:
    answer = Answer([], [], reply["id"])
    for call in calls_in(reply):
        if call["state"] == "approval-responded":
            given = call.get("approval", {}) | {"toolCallId": call["toolCallId"]}
            answer.approvals.append(convert(given, wire.ToolApproval))
        elif call["state"] in ("output-available", "output-error") and not call.get("preliminary"):
            answer.results.append(convert(call, wire.ToolResult))
    return answer


async def _pieces(follower: Follower) -> AsyncGenerator[bytes, None]:
    id = follower.reply_id
    yield events([{"type": "start", "messageId": id} if id else {"type": "start"}])
    last: list[Chunk] = []
    try:
        async for batch in follower.batches():
            yield events(batch)
    except RoostError as error:
        last.append({"type": "error", "errorText": str(error)})
    else:
        # Otherwise `sendAutomaticallyWhen` would send a finished step's results again for ever.
        if follower.ends_in_calls and not follower.needs_answer:
            last += [{"type": "start-step"}, {"type": "finish-step"}]
        last += follower.last_chunks()
    yield events(last) + sse.event(b"[DONE]")
