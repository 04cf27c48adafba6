"""What passes between the gateway and an engine: requests and answers in OpenAI's format."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec

from inference.settings import DEFAULT_MAX_TOKENS, Task

Json = dict[str, Any]

AGENTS = "agents"
"""The name of the key that the app's own agents use."""
CHAT = "chat/completions"
ROUTES: dict[str, Task] = {
    CHAT: "chat",
    "completions": "chat",
    "embeddings": "embed",
    "audio/transcriptions": "transcribe",
    "audio/speech": "speak",
    "images/generations": "image",
}

ChunkStream = AsyncGenerator[list[bytes], None]
"""The JSON chunks of a streamed answer, and `DONE` if the server sent it. Chunks that arrived
together are in one list."""


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    content_type: str
    data: bytes


@dataclass(frozen=True, slots=True)
class EngineRequest:
    route: str
    body: Json
    upload: Upload | None = None
    key: str = ""
    """The name of the gateway key that it came with."""
    states: dict[int, str] = field(default_factory=dict)
    """What the provider needs back with its earlier steps, by the place of each step's message."""
    carries_state: bool = False
    """Whether the caller stores each step's state, and sends it back."""
    translated_from: str | None = None
    """The route that the request came by, if that has another format."""

    @property
    def is_plain(self) -> bool:
        """Whether the body is meant for a Chat Completions server exactly as it is."""
        return not (self.carries_state or self.translated_from)

    @property
    def task(self) -> Task:
        return ROUTES[self.route]

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is True

    @property
    def prompt(self) -> Any:
        """Ray's prefix router chooses a replica by an attribute of this name."""
        return self.body.get("messages") or self.body.get("prompt") or ""

    @property
    def max_tokens(self) -> int | None:
        """The limit on the answer's length, under either of OpenAI's names for it."""
        limits = (self.body.get(name) or 0 for name in ("max_tokens", "max_completion_tokens"))
        return max(limits) or None

    @property
    def attachments(self) -> list[Json]:
        """The parts of a chat's messages that are images, sound, video or files."""
        return [
            part
            for message in (self.body["messages"] if self.route == CHAT else ())
            if isinstance(message.get("content"), list)
            for part in message["content"]
            if part.get("type") not in ("text", "refusal")
        ]

    def with_fields(self, **fields: Any) -> Self:
        return replace(self, body=self.body | fields)


@dataclass(frozen=True, slots=True)
class EngineAnswer:
    body: bytes
    content_type: str = "application/json"

    @classmethod
    def of(cls, value: Json) -> Self:
        return cls(msgspec.json.encode(value))


class Engine:
    """One way to run a model. Every failure is a `ModelError`."""

    translates = False
    """Whether it rewrites requests for another API. It then reads and writes the states itself."""
    loads = True
    """Whether `load` has anything to do."""

    async def load(self) -> None:
        """Wait until the model can answer. This may download it."""

    async def answer(self, request: EngineRequest) -> EngineAnswer:
        raise NotImplementedError

    def stream(self, request: EngineRequest) -> ChunkStream:
        raise NotImplementedError

    async def count_tokens(self, request: EngineRequest) -> int | None:
        """Return the size of the prompt, if the model's server will count it for free."""
        return None

    async def usual_max_tokens(self) -> int:
        """Return a limit that leaves room for a whole answer, with any thinking before it."""
        return DEFAULT_MAX_TOKENS

    async def aclose(self) -> None:
        """Stop the processes and tasks that the engine has started."""
