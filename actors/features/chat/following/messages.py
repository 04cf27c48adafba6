"""What a follower and a chat say to each other, as JSON."""

from typing import Any

from msgspec import Raw, Struct

from actors.features.chat.clients.wire import ToolApproval, ToolResult
from actors.features.chat.store.request_queue import Origin
from actors.protocol.ui_messages import Chunk, UIMessage

# The first thing that a follower asks. A chat may get each twice, and applies it once.


class Send(Struct, tag=True):
    """A client's message. It is treated as the last one of a `useAgentChat` request."""

    message: Raw
    origin: Origin
    reply_id: str
    """The id of the reply, if this starts one. If the chat has it already, nothing starts."""
    trigger: str = "submit-message"


class Respond(Struct, tag=True):
    """Server code's message."""

    text: str
    id: str
    caused_by: str | None


class Answer(Struct, tag=True):
    """Answers to the waiting calls of one reply. Calls that no longer wait are passed over."""

    results: list[ToolResult]
    approvals: list[ToolApproval]
    reply_id: str | None = None


class Join(Struct, tag=True):
    reply_id: str | None = None
    """By default, the reply that is being written."""
    stream: str | None = None
    seen: int = 0
    """How many chunks of that stream the follower has."""


Opening = Send | Respond | Answer | Join


# What the chat sends.


class Found(Struct, tag=True):
    reply_id: str | None
    before: UIMessage | None = None
    """For an `Answer`, the reply as it was until then."""


class Began(Struct, tag=True):
    """A stream of the reply. There is a new one after a crash, and after each wait."""

    stream: str
    base: UIMessage | None


class Chunks(Struct, tag=True):
    stream: str
    first: int
    chunks: list[Chunk]


class Ended(Struct, tag=True):
    message: UIMessage | None
    """None if the reply was silent, never began or has been deleted."""
    client_calls: list[str] = []
    """The ids of the calls that wait for a client's result."""


Event = Found | Began | Chunks | Ended


class StoredReply(Struct):
    id: str
    is_queued: bool
    is_running: bool
    prompt: UIMessage | None
    message: UIMessage | None
    client_calls: list[str]


class ReplyPage(Struct):
    replies: list[StoredReply]


def status_of(message: UIMessage | None) -> Any:
    """A reply that `say()` added has no status, and neither has a silent one."""
    return (message or {}).get("metadata", {}).get("status", "completed")
