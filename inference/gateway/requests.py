"""Checks the fields of a request that the gateway relies on. The engine checks the others."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from inference.chat_format import STATE, STATE_HEADER
from inference.errors import ModelError, bad_request
from inference.gateway.formats.base import Format
from inference.protocol import AGENTS, CHAT, EngineRequest, Json, Upload

Count = Annotated[int, Meta(ge=1, le=128)]
Tokens = Annotated[int, Meta(ge=1, le=10_000_000)]
Text = Annotated[str, Meta(min_length=1)]
Items = Annotated[list[Any], Meta(min_length=1)]


class _Common(Struct, kw_only=True):
    model: Annotated[str, Meta(max_length=100)] | None = None
    user: Annotated[str, Meta(max_length=512)] | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    n: Count | None = None
    best_of: Count | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None


class _ToolCall(Struct):
    function: Json | None = None


class _Message(Struct):
    role: str
    content: str | list[Json] | None = None
    tool_calls: list[_ToolCall] | None = None
    provider_state: str | None = None


class _Chat(_Common):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    tools: list[Json] | None = None


class _Completion(_Common):
    prompt: str | Items


class _Embedding(_Common):
    input: Text | Items


class _Speech(_Common):
    input: Text


class _Image(_Common):
    prompt: Text


SHAPES: dict[str, type[_Common]] = {
    CHAT: _Chat,
    "completions": _Completion,
    "embeddings": _Embedding,
    "audio/transcriptions": _Common,
    "audio/speech": _Speech,
    "images/generations": _Image,
}
STREAMING_ROUTES = (CHAT, "completions")


async def parse(
    route: str, headers: dict[str, str], data: bytes, key: str, format: Format | None
) -> EngineRequest:
    """With a `format`, the request is in that one, and becomes a chat request."""
    upload, translated_from = None, None
    try:
        if route == "audio/transcriptions":
            _expect_type(headers, "multipart/form-data")
            body, upload = await _parse_form(headers, data)
        else:
            _expect_type(headers, "application/json")
            body = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=Json)
        if format:
            route, translated_from, body = CHAT, route, format.read_request(body)
        msgspec.convert(body, SHAPES[route])
    except (ValueError, RecursionError, MultiPartException) as error:
        raise bad_request(f"The request cannot be read: {error}") from None
    if body.get("stream") and route not in STREAMING_ROUTES:
        raise bad_request(f"/v1/{route} does not stream.")
    if route != CHAT:
        return EngineRequest(route, body, upload, key)
    states = {}
    for place, message in enumerate(body["messages"]):
        _fill_empty_arguments(message)
        if state := message.pop(STATE, None):
            states[place] = state
    carries_state = not format and key == AGENTS and STATE_HEADER in headers
    states = states if carries_state else {}
    return EngineRequest(route, body, None, key, states, carries_state, translated_from)


def _fill_empty_arguments(message: Json) -> None:
    """Write `{}` for a tool call's empty arguments, which models produce but servers refuse."""
    for call in message.get("tool_calls") or ():
        if function := call.get("function"):
            given = function.get("arguments")
            if not (given.strip() if isinstance(given, str) else given):
                function["arguments"] = "{}"


def _expect_type(headers: dict[str, str], expected: str) -> None:
    if headers.get("content-type", "").partition(";")[0].strip().lower() != expected:
        raise ModelError(f"Send this as {expected}.", status=415, code="invalid_request")


async def _parse_form(headers: dict[str, str], data: bytes) -> tuple[Json, Upload]:
    async def chunks() -> AsyncGenerator[bytes, None]:
        yield data

    form = await MultiPartParser(Headers(headers), chunks(), max_files=1, max_fields=64).parse()
    try:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise bad_request("Send the audio as a form field named `file`.")
        body: Json = {
            name: form.getlist(name) if name.endswith("[]") else form[name]
            for name in form
            if name != "file"
        }
        if body.pop("stream", "false").lower() != "false":
            body["stream"] = True
        kind = file.content_type or ""
        kind = kind if kind and kind.isprintable() else "application/octet-stream"
        return body, Upload(file.filename or "audio", kind, await file.read())
    finally:
        await form.close()
