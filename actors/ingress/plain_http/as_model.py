"""`model="agent/KIND/NAME"` at `/v1`: a chat as a model, in each of the gateway's formats."""

import time
from collections.abc import Collection
from itertools import takewhile
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from actors.errors import InvalidInput, NotFound
from actors.features.chat.agent import ChatAgent
from actors.features.chat.clients import wire
from actors.features.chat.following.catch_up import RESET
from actors.features.chat.following.follower import Follower
from actors.features.chat.following.messages import Answer, Opening
from actors.ingress import paths
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.plain_http.exchange import (
    Exchange,
    as_text,
    awaiting_approval,
    calls_in,
    convert,
)
from actors.ingress.plain_http.routes import PlainHttp, require_plain_http
from actors.ingress.plain_http.watched_stream import WatchedStream
from actors.ingress.request_parts import bearer_token, header
from actors.ingress.transport.request_body import RequestBody
from actors.protocol import sse
from actors.protocol.error_mapping import to_failure
from actors.protocol.ui_messages import Part, tool_name
from inference.chat_format import chat_call
from inference.errors import ModelError
from inference.gateway import keys
from inference.gateway.app import FORMATS
from inference.gateway.asgi import ResponseWriter, read_headers
from inference.gateway.chat_servers import for_chat_server
from inference.gateway.requests import parse
from inference.protocol import EngineAnswer
from inference.sse import DONE, EVENT_STREAM, encode_events

Json = dict[str, Any]

_PREFIX = "agent/"
_ROUTES = {f"/v1/{route}": route for route in ("chat/completions", "responses", "messages")}
_FINISH_REASONS = {"length": "length", "content-filter": "content_filter"}


class _Named(msgspec.Struct):
    model: str = ""


class AgentModels:
    """Stands before the gateway, and passes on every request that does not name an agent."""

    def __init__(self, gateway: ASGIApp, access_control: AccessControl, http: PlainHttp) -> None:
        self._gateway = gateway
        self._control = access_control
        self._http = http
        self._limit = access_control.settings.limits.message_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = _ROUTES.get(scope["path"])
        if route is None or scope["method"] != "POST" or self._is_for_gateway(scope):
            return await self._gateway(scope, receive, send)
        stream = WatchedStream(self._control.sockets, send)
        response = ResponseWriter(stream.send, FORMATS[route]() if route in FORMATS else None)
        try:
            bucket = self._control.quotas.bucket(None, scope)
            body = await RequestBody(scope, receive, self._limit, bucket).read()
            if model := _agent_named_in(body, self._control.settings.models):
                return await self._answer(model, route, body, response, scope, receive, stream)
        except ClientDisconnect:
            return None
        except ModelError as error:
            return await response.fail(error)
        except Exception as error:
            failure = to_failure(error, "an agent at /v1")
            code = "model_not_found" if failure.status == 404 else failure.code
            return await response.fail(
                ModelError(failure.message, status=failure.status, code=code)
            )
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._gateway(scope, again, send)

    def _is_for_gateway(self, scope: Scope) -> bool:
        """A gateway key is no user's. And the gateway has a larger limit for bodies."""
        headers = scope["headers"]
        return (
            header(headers, b"x-roost-agent") is not None
            or (_token(scope) or "").startswith(keys.PREFIX)
            or int(header(headers, b"content-length") or 0) > self._limit
        )

    async def _answer(
        self,
        model: str,
        route: str,
        body: bytes,
        response: ResponseWriter,
        scope: Scope,
        receive: Receive,
        stream: WatchedStream,
    ) -> None:
        if not model.removeprefix(_PREFIX).partition("/")[2]:
            raise NotFound(f"{model!r:.200} names no agent. Use {_PREFIX}KIND/NAME.")
        path = paths.PREFIX + quote(model.removeprefix(_PREFIX), safe="/%@")
        target = paths.parse(self._control.app, path.encode())
        definition = target.hops[-1][0] if target.hops else target.definition
        if target.rest or not issubclass(definition.cls, ChatAgent):
            raise NotFound(f"{model!r:.200} is not a chat agent. Write a / in a name as %2F.")
        headers = list(scope["headers"])
        if bearer_token(scope) is None and (token := _token(scope)):
            headers.insert(0, (b"authorization", f"Bearer {token}".encode("latin-1")))
        inner = {**scope, "path": unquote(path), "raw_path": path.encode(), "headers": headers}
        admitted = await self._control.admit(inner)
        require_plain_http(definition)
        exchange = self._http.exchange(admitted, scope, receive, stream.send)
        parsed = await parse(route, read_headers(scope), body, "", response.format)
        request = for_chat_server(parsed).body  # Like those servers, a chat takes results as text.
        async with stream.watching(admitted, is_reply=True):
            follower = await exchange.chat.follow(await _opening(exchange, request))
            work = _Completion(model, request, follower, response).write()
            await exchange.relay(follower, work, stops=True)


def _token(scope: Scope) -> str | None:
    """Anthropic's clients use a header of their own."""
    return bearer_token(scope) or (header(scope["headers"], b"x-api-key") or b"").decode("latin-1")


def _agent_named_in(body: bytes, models: Collection[str]) -> str | None:
    try:
        name = msgspec.json.decode(body, type=_Named).model
    except (ValueError, RecursionError):
        return None
    return name if name.startswith(_PREFIX) and name not in models else None


async def _opening(exchange: Exchange, request: Json) -> Opening:
    """The agent has its own history, so only the end of the caller's list is read."""
    latest_first = request["messages"][::-1]
    new = [*takewhile(lambda each: each["role"] == "user", latest_first)]
    results = [
        convert({"toolCallId": m.get("tool_call_id"), "output": m.get("content")}, wire.ToolResult)
        for m in takewhile(lambda each: each["role"] == "tool", latest_first[len(new) :])
    ]
    if not (new or results):
        raise InvalidInput("The last message must be a user's, or a tool's result.")
    if not new:
        return Answer(results, [])
    parts = [part for each in reversed(new) for part in _parts(each.get("content"))]
    tools = [tool.get("function") for tool in request.get("tools") or ()]
    message = {"id": exchange.new_id("prompt"), "role": "user", "parts": parts}
    opening = exchange.sending(message, clientTools=tools)
    await exchange.store_results(results)
    return opening


def _parts(content: Any) -> list[Part]:
    parts: list[Part] = []
    for each in content if isinstance(content, list) else [{"type": "text", "text": content}]:
        match each:
            case {"type": "text", "text": str(text)}:
                parts.append({"type": "text", "text": text})
            case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}}:
                kind = url[5:].partition(";")[0] if url.startswith("data:") else "image/*"
                parts.append({"type": "file", "url": url, "mediaType": kind})
                match each:
                    case {"file": {"filename": str(name)}}:
                        parts[-1]["filename"] = name
            case _:
                raise InvalidInput(
                    "An agent takes text, images and files that come with their data."
                )
    return parts


class _Completion:
    def __init__(
        self, model: str, request: Json, follower: Follower, response: ResponseWriter
    ) -> None:
        self._follower, self._response = follower, response
        self._streams = bool(request.get("stream"))
        self._wants_usage = (request.get("stream_options") or {}).get("include_usage")
        id = f"chatcmpl-{follower.reply_id}"
        self._head = {"id": id, "created": int(time.time()), "model": model}
        self._text: list[str] = []
        self._step_start = 0

    async def write(self) -> None:
        follower = self._follower
        await self._send({"role": "assistant", "content": ""})
        async for batch in follower.batches():
            sent = len(self._text)
            for chunk in batch:
                sent = self._add(chunk, sent)
            await self._send({"content": "".join(self._text[sent:])})
        if follower.status == "failed":
            raise ModelError(follower.metadata["error"], code=follower.metadata["errorCode"])
        if follower.status == "stopped":
            raise ModelError("The agent's reply was stopped.", status=409, code="stopped")
        if names := [tool_name(call) for call in awaiting_approval(follower.ended.message)]:
            self._text.append(f"{self._gap()}This is waiting for approval: {', '.join(names)}.")
            await self._send({"content": self._text[-1]})
        await self._finish()

    def _add(self, chunk: Json, sent: int) -> int:
        """Give how many of the pieces of text have been sent."""
        match chunk["type"]:
            case "text-start":
                self._text.append(self._gap())
            case "text-delta":
                self._text.append(chunk["delta"])
            case "start-step":
                self._step_start = len(self._text)
            case kind if kind == RESET:
                if self._streams and any(self._text[self._step_start : sent]):
                    raise ModelError(
                        "The agent restarted, and has dropped some of this text. Its reply goes "
                        "on. A request with the same Idempotency-Key gets all of it.",
                        code="restarted",
                    )
                del self._text[self._step_start :]
        return min(sent, len(self._text))

    def _gap(self) -> str:
        return "\n\n" if any(self._text) else ""

    async def _send(self, delta: Json) -> None:
        if self._streams:
            is_empty = delta == {"content": ""}
            event = sse.KEEP_ALIVE if is_empty else encode_events([self._chunk(delta, None)])
            await self._response.part(event)

    async def _finish(self) -> None:
        follower = self._follower
        waiting = follower.ended.client_calls
        calls = [_call(c) for c in calls_in(follower.ended.message) if c["toolCallId"] in waiting]
        reason = _FINISH_REASONS.get(follower.metadata.get("finishReason", ""), "stop")
        reason = "tool_calls" if calls else reason
        usage = {
            f"{name}_tokens": follower.tokens_used(f"{own}Tokens")
            for name, own in (("prompt", "input"), ("completion", "output"), ("total", "total"))
        }
        if not self._streams:
            message: Json = {"role": "assistant", "content": "".join(self._text)}
            message |= {"tool_calls": calls} if calls else {}
            choice = {"index": 0, "message": message, "finish_reason": reason}
            body = {**self._head, "object": "chat.completion", "choices": [choice], "usage": usage}
            return await self._response.finish(EngineAnswer.of(body))
        numbered = [call | {"index": at} for at, call in enumerate(calls)]
        last = [self._chunk({"tool_calls": numbered}, None)] if calls else []
        last.append(self._chunk({}, reason))
        if self._wants_usage:
            last.append(self._encode(choices=[], usage=usage))
        return await self._response.finish(EngineAnswer(encode_events([*last, DONE]), EVENT_STREAM))

    def _chunk(self, delta: Json, reason: str | None) -> bytes:
        return self._encode(choices=[{"index": 0, "delta": delta, "finish_reason": reason}])

    def _encode(self, **fields: Any) -> bytes:
        return msgspec.json.encode({**self._head, "object": "chat.completion.chunk", **fields})


def _call(part: Part) -> Json:
    return chat_call(part["toolCallId"], tool_name(part), as_text(part.get("input") or {}))
