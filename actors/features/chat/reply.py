"""`Reply`: the assistant's message while it is being written."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from actors.agent.serialization import to_json
from actors.errors import InvalidInput
from actors.features.chat import notes
from actors.features.chat.recorder import Recorder
from actors.features.chat.store.request_queue import new_id
from actors.features.tools import Tool
from actors.protocol.ui_messages import Chunk, UIMessage
from actors.security.access import User

if TYPE_CHECKING:
    from actors.features.chat.frameworks.chat_tools import ChatTool
    from actors.features.chat.journal import Journal

_RESERVED = ("start", "finish", "error", "abort", "reset-step")
# The fields that must be valid, because later replies read them from the history.
_FIELDS: dict[str, dict[str, type]] = {
    "text-delta": {"delta": str},
    "reasoning-delta": {"delta": str},
    "tool-input-delta": {"inputTextDelta": str},
    "tool-output-error": {"errorText": str},
    "tool-input-error": {"errorText": str},
    "file": {"url": str, "mediaType": str},
    "message-metadata": {"messageMetadata": dict},
}


class Reply:
    """Whatever is added reaches every tab at once, and is stored when the step or reply ends."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, request = recorder, recorder.request
        self.id = request.reply_id
        self.user: User | None = request.origin.user
        self.body = request.origin.body
        """The app's own keys in the client's request. A client may send anything."""
        self.resumed = recorder.stream.base is not None
        """Whether stored steps exist, because the reply continues after an answer or a crash."""
        self.prompt = recorder.chat.history.find(request.prompt_id) if request.prompt_id else None
        """The message that is being answered. None after an approval or a client's result."""

    @property
    def message(self) -> UIMessage:
        """The message so far."""
        return self._recorder.message

    def text(self, delta: str) -> None:
        self._recorder.write("text", _checked(delta))

    def reasoning(self, delta: str) -> None:
        self._recorder.write("reasoning", _checked(delta))

    def source(self, url: str, title: str | None = None) -> None:
        titled = {"title": title} if title else {}
        self.emit({"type": "source-url", "sourceId": new_id(), "url": url, **titled})

    def file(self, url: str, media_type: str) -> None:
        """`url` may be a data URL."""
        self.emit({"type": "file", "url": url, "mediaType": media_type})

    def data(
        self, name: str, value: object, *, id: str | None = None, transient: bool = False
    ) -> None:
        """Add a `data-NAME` part, or replace the one with this id. A transient one isn't stored."""
        options = {key: given for key, given in (("id", id), ("transient", transient)) if given}
        self.emit({"type": f"data-{name}", "data": value, **options})

    def emit(self, chunk: Chunk) -> None:
        """Add a chunk of the AI SDK's UI message stream."""
        chunk = msgspec.json.decode(to_json(chunk, "The chunk"))
        kind = chunk.get("type") if isinstance(chunk, dict) else None
        if not isinstance(kind, str) or kind in _RESERVED or kind.startswith("tool-approval"):
            raise InvalidInput(f"A reply cannot emit a chunk of the type {kind!r}.")
        for name, expected in _FIELDS.get(kind, {}).items():
            if not isinstance(chunk.get(name), expected):
                raise InvalidInput(f"A {kind} chunk needs {name}, as a {expected.__name__}.")
        self._recorder.add(chunk)

    async def generate(
        self,
        agent: Any = None,
        *,
        deps: Any = None,
        model: str | None = None,
        instructions: str | None = None,
        tools: Iterable[Tool | Callable[..., Any]] | None = None,
        output: Any = None,
    ) -> Any:
        """Have the model write the reply and call tools, until it is done or has to wait.

        The options replace the class's settings. `agent` is a pydantic-ai agent, a LangGraph graph
        or an agent of the OpenAI Agents SDK to run, with `deps`. Finished steps and calls are
        stored, and a second run continues after them.

        Returns the run's result, or None if the reply waits or ends before there is one.
        """
        from actors.features.chat.frameworks import choice
        from actors.features.chat.generation import loop  # pydantic-ai is slow to import.

        options = loop.Options(agent, deps, model, instructions, tools, output)
        async with self._recorder.restarting_if_gateway_lost():
            if choice.framework_of(agent) is None:
                result = await loop.generate(self._recorder, self, options)
            elif (instructions, tools, output) != (None, None, None):
                raise InvalidInput("Such an agent has its own instructions, tools and output.")
            else:
                result = await choice.generate(self._journal, agent, deps, model)
        self._recorder.generated = result
        return result

    async def instructions(self) -> str:
        """The instructions of the class and its features, with memories, for another framework."""
        from actors.features.chat.generation.toolbox import instructions_of

        agent = self._recorder.chat.agent
        async with self._recorder.turn():
            noted = await notes.gathered(agent, self._recorder.request.prompt_id)
            texts = [await instructions_of(agent, None), *(note.text for note in noted)]
        return "\n\n".join(filter(None, texts))

    async def langchain_tools(self) -> list[Any]:
        """The chat's tools that never wait for a person or a sub-agent, for a LangGraph graph."""
        from actors.features.chat.frameworks.langgraph.chat_tool import langchain_tool

        return [langchain_tool(each) for each in await self._chat_tools()]

    async def openai_agents_tools(self) -> list[Any]:
        """The same tools, for an agent of the OpenAI Agents SDK."""
        from actors.features.chat.frameworks.openai_agents import function_tool

        return [function_tool(each) for each in await self._chat_tools()]

    async def _chat_tools(self) -> list["ChatTool"]:
        from actors.features.chat.frameworks.chat_tools import chat_tools

        self._journal.has_offered_tools = True
        return await chat_tools(self._recorder, self)

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        idempotent: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Call the function once, and store its result for when `on_chat` runs again.

        If a crash cut it short, this raises `CallFailed`, unless it is `idempotent`.
        """
        return await self._journal.step(name, function, args, kwargs, idempotent)

    @cached_property
    def _journal(self) -> "Journal":
        from actors.features.chat.journal import Journal

        return Journal(self._recorder)


def _checked(delta: object) -> str:
    if not isinstance(delta, str):
        raise InvalidInput(f"A reply's text must be a str, not {type(delta).__name__}.")
    return delta
