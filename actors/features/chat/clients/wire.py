"""The chat frames of Cloudflare's Agents protocol. What a client sends is checked here."""

import base64
import re
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from actors.errors import InvalidInput, LimitExceeded
from actors.features.chat.store.request_queue import ClientTool, Origin
from actors.features.tools import TOOL_NAME
from actors.protocol.ui_messages import Part, UIMessage
from actors.security.access import User

T = TypeVar("T")
Id = Annotated[str, Meta(min_length=1, max_length=256)]

_MOST_EXTRA_BYTES = 64 * 1024
_DEEPEST = 64
_OWN_FILE = re.compile(r"(/[\w.~-]+)*/agents/.*/_files/")


class _Init(Struct):
    body: str


class _RequestFrame(Struct):
    id: Id
    init: _Init


class _Body(Struct, rename="camel"):
    messages: Annotated[list[Raw], Meta(min_length=1)]
    trigger: Literal["submit-message", "regenerate-message", "retry-message"] = "submit-message"
    client_tools: list[ClientTool] | None = None


class MessageHead(Struct):
    """The fields that identify a client's message."""

    id: Id
    role: str


class _Message(MessageHead):
    parts: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    metadata: Any = None


class _Text(Struct):
    text: str


class _File(Struct, rename="camel"):
    media_type: str
    url: str
    filename: str | None = None


class ReplyRequest(NamedTuple):
    id: str
    last: Raw
    """The last message of the client's list. The server uses its own history for the rest."""
    trigger: str
    origin: Origin


class StreamId(Struct):
    id: Id


class Cancel(Struct):
    id: Id | None = None
    continuation: bool = False
    """The client has answered a tool call, and does not yet know the id of what follows."""

    def __post_init__(self) -> None:
        if self.id is None and not self.continuation:
            raise ValueError("It needs an `id`")


class ResumeRequest(Struct, rename="camel"):
    probe_id: Id | None = None


class MessageList(Struct):
    messages: list[Raw]


class ToolResult(Struct, rename="camel"):
    tool_call_id: Id
    output: Any = None
    state: Literal["output-available", "output-error"] = "output-available"
    error_text: str | None = None
    auto_continue: bool = True


class ToolApproval(Struct, rename="camel"):
    tool_call_id: Id
    approved: bool
    reason: Annotated[str, Meta(max_length=10_000)] | None = None
    auto_continue: bool = True


def read(data: bytes | str | Raw, shape: type[T], what: str = "frame") -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidInput(f"The chat {what} is malformed: {error!s:.200}") from None


def read_request(data: bytes, user: User | None) -> ReplyRequest:
    frame = read(data, _RequestFrame, "request")
    return read_body(frame.id, frame.init.body, user)


def read_body(id: str, data: bytes | str, user: User | None) -> ReplyRequest:
    body = read(data, _Body, "request")
    keys = read(data, dict[str, Raw], "request")
    del keys["messages"]
    if sum(len(key) + len(value) for key, value in keys.items()) > _MOST_EXTRA_BYTES:
        raise LimitExceeded(f"A request's body and tools may have {_MOST_EXTRA_BYTES:,} bytes.")
    extra = read(msgspec.json.encode(keys), dict[str, Any], "request")
    check_depth(extra)
    own = {key: value for key, value in extra.items() if key not in ("trigger", "clientTools")}
    for tool in body.client_tools or ():
        if not TOOL_NAME.fullmatch(tool.name):
            raise InvalidInput(f"{tool.name!r:.80} is not a name that a tool may have.")
    origin = Origin(user, own, body.client_tools or [])
    return ReplyRequest(id, body.messages[-1], body.trigger, origin)


def read_user_message(data: bytes | Raw, most_bytes: int) -> UIMessage:
    if len(data) > most_bytes:
        raise LimitExceeded(
            f"The message, with its attachments, is {len(data):,} bytes; "
            f"max_message_bytes is {most_bytes:,}."
        )
    given = read(data, _Message, "message")
    if given.role != "user":
        raise InvalidInput(f"A client may only add user messages, not {given.role!r:.40} ones.")
    message: UIMessage = {"id": given.id, "role": "user", "parts": given.parts}
    if given.metadata is not None:
        message["metadata"] = given.metadata
    check_depth(message)
    for part in given.parts:
        _check_part(part)
    return message


def check_depth(value: object) -> None:
    """Refuse deeply nested JSON. Once stored, it could hit the recursion limit at every read."""
    level = [value]
    for _ in range(_DEEPEST):
        inner = (e.values() if isinstance(e, dict) else e for e in level if type(e) in (dict, list))
        if not (level := [item for items in inner for item in items]):  # type: ignore[attr-defined]
            return
    raise InvalidInput(f"The JSON is nested more than {_DEEPEST} deep.")


def file_bytes(url: str) -> bytes:
    head, _, encoded = url.partition(",")
    if head.endswith(";base64"):
        with suppress(ValueError):
            return base64.b64decode(encoded, validate=True)
    raise InvalidInput("A file's data URL must be valid base64.")


def _check_part(part: Part) -> None:
    kind = part.get("type")
    try:
        if kind == "text":
            msgspec.convert(part, _Text)
        elif kind == "file":
            url = msgspec.convert(part, _File).url
            if url.startswith("data:"):
                file_bytes(url)
            elif not url.startswith(("https://", "http://")) and not _OWN_FILE.match(url):
                raise InvalidInput("A file's URL must be a data, https or http URL, or a file's.")
        elif not (isinstance(kind, str) and kind.startswith("data-")):
            raise InvalidInput(f"A user's message holds text, files and data, not {kind!r:.80}.")
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The message's {kind} part is malformed: {error}") from None


def frame(kind: str, **fields: object) -> str:
    """A frame for clients, without the fields that are None."""
    given = {name: value for name, value in fields.items() if value is not None}
    return msgspec.json.encode({"type": f"cf_agent_{kind}", **given}).decode()


def versions(of_shown: dict[str, list[str]]) -> str:
    return msgspec.json.encode({"type": "roost_versions", "versions": of_shown}).decode()


def response(id: str, body: str = "", *, done: bool = False, **fields: object) -> str:
    return frame("use_chat_response", id=id, body=body, done=done, **fields)
