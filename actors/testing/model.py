"""Stands in for the gateway in tests, and gives the answers that the test has scripted."""

import asyncio
import base64
import inspect
import json
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote

import httpx2
from pydantic import BaseModel

from actors.features.threads import titles
from actors.features.voice.sound import WARM_UP
from actors.testing.model_tasks import BLANK_PNG, silent_wav, word_vector

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    """The model calls a tool. Text as `arguments` is sent as it is, valid or not."""

    tool: str
    arguments: Json | str = field(default_factory=dict)


@dataclass(frozen=True)
class Thought:
    text: str


@dataclass(frozen=True)
class Failure:
    """As an answer's first part, this refuses the request. Later, it ends the answer early."""

    message: str = "The model is not available."
    status: int = 502


_NO_ANSWER = Failure("The scripted model has no answer left. Add one with roost.model.will(...).")


class Pause:
    """The model stops here until `resume()`. Await `reached()` to know that it has."""

    def __init__(self) -> None:
        self._reached = asyncio.Event()
        self._resumed = asyncio.Event()

    async def reached(self) -> None:
        await self._reached.wait()

    def resume(self) -> None:
        self._resumed.set()

    async def hold(self) -> None:
        self._reached.set()
        await self._resumed.wait()


Part = str | BaseModel | Call | Thought | Failure | Pause | float
"""Text is streamed word by word, a pydantic model as JSON. A number is seconds of silence."""


@dataclass
class ModelRequest:
    body: Json
    """The request in OpenAI's format."""
    agent: str
    user: str | None
    closed: bool = False

    @property
    def messages(self) -> list[Json]:
        return list(self.body["messages"])

    @property
    def last(self) -> Json:
        return self.messages[-1]

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]


class ScriptedModel:
    """Each request gets the next answer that `will` added, or else what `otherwise` returns.

    Like a real provider, it refuses a history in which tool calls and their results do not match.
    """

    def __init__(self) -> None:
        self.requests: list[ModelRequest] = []
        self.otherwise: Callable[[ModelRequest], Any] = _unscripted
        """Returns a part, or a list of parts, for a request. It may be async."""
        self.title: Callable[[ModelRequest], Any] = lambda request: ""
        """The same for a thread's title. By default, the title stays the message's first words."""
        self.embed: Callable[[str], Sequence[float]] | None = None
        """Gives a text's vector. By default, texts that share words get similar ones."""
        self.http = httpx2.AsyncClient(transport=httpx2.MockTransport(self.answer))
        self._answers: deque[tuple[Part, ...]] = deque()

    def will(self, *parts: Part) -> "ScriptedModel":
        """Add one answer of the model: `will("Let me look.", Call("weather", {...}))`."""
        self._answers.append(parts)
        return self

    async def answer(self, http: httpx2.Request) -> httpx2.Response:
        if not http.url.path.endswith("/chat/completions"):
            return self._other_task(http)
        agent, user = (unquote(http.headers.get(f"X-Roost-{n}", "")) for n in ("Agent", "User"))
        request = ModelRequest(json.loads(http.content), agent, user or None)
        if request.messages[0].get("content") == titles.INSTRUCTIONS:
            parts = self.title(request)  # It may come at any time, so it is no part of the script.
        else:
            self.requests.append(request)
            if problem := _history_error(request.messages):
                return _refusal(Failure(problem, 400))
            parts = self._answers.popleft() if self._answers else self.otherwise(request)
        parts = await parts if inspect.isawaitable(parts) else parts
        parts = list(parts) if isinstance(parts, list | tuple) else [parts]
        if parts and isinstance(parts[0], Failure):
            return _refusal(parts[0])
        if request.body.get("stream"):
            headers = {"Content-Type": "text/event-stream"}
            return httpx2.Response(200, headers=headers, stream=_Events(request, parts))
        return await _unstreamed(request, parts)

    def _other_task(self, http: httpx2.Request) -> httpx2.Response:
        match http.url.path.rpartition("/")[2]:
            case "embeddings":
                body = json.loads(http.content)
                texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
                usual = partial(word_vector, dimensions=body.get("dimensions"))
                vectors = enumerate(map(self.embed or usual, texts))
                data = [{"index": index, "embedding": list(each)} for index, each in vectors]
                return httpx2.Response(200, json={"data": data})
            case "transcriptions" if WARM_UP in http.content:
                return httpx2.Response(200, json={"text": ""})
            case "transcriptions":
                first, *_ = self._answers.popleft() if self._answers else (_NO_ANSWER,)
                if isinstance(first, Failure):
                    return _refusal(first)
                return httpx2.Response(200, json={"text": str(first)})
            case "speech":
                return httpx2.Response(200, content=silent_wav())
            case "generations":
                image = {"b64_json": base64.b64encode(BLANK_PNG).decode()}
                return httpx2.Response(200, json={"data": [image]})
        return _refusal(Failure(f"The scripted model has no route {http.url.path}.", 404))


class _Events(httpx2.AsyncByteStream):
    def __init__(self, request: ModelRequest, parts: list[Part]) -> None:
        self._request = request
        self._parts = parts

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in _chunks(self._request, self._parts):
            yield f"data: {json.dumps(chunk)}\n\n".encode()
        yield b"data: [DONE]\n\n"

    async def aclose(self) -> None:
        self._request.closed = True


async def _chunks(request: ModelRequest, parts: list[Part]) -> AsyncIterator[Json]:
    calls = tokens = 0
    for part in parts:
        deltas: list[Json] = []
        match part:
            case str():
                deltas = [{"content": word} for word in re.findall(r"\s*\S+|\s+", part)]
            case BaseModel():
                deltas = [{"content": part.model_dump_json()}]
            case Thought():
                deltas = [{"reasoning_content": part.text}]
            case Call(name, given):
                text = given if isinstance(given, str) else json.dumps(given)
                call = {"index": calls, "id": f"call_{calls}", "type": "function"}
                deltas = [{"tool_calls": [call | {"function": {"name": name, "arguments": text}}]}]
                calls += 1
            case Failure():
                yield {"error": {"message": part.message}}
                return
            case Pause():
                await part.hold()
            case _:
                await asyncio.sleep(part)
        tokens += len(deltas)
        for delta in deltas:
            yield {"choices": [{"index": 0, "delta": delta}]}
            await asyncio.sleep(0)
    ending = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
    words = sum(len(str(message.get("content") or "").split()) for message in request.messages)
    yield {"choices": [ending], "usage": {"prompt_tokens": words, "completion_tokens": tokens}}


async def _unstreamed(request: ModelRequest, parts: list[Part]) -> httpx2.Response:
    message: Json = {"role": "assistant", "content": ""}
    async for chunk in _chunks(request, parts):
        if "error" in chunk:
            return _refusal(Failure(chunk["error"]["message"]))
        delta = chunk["choices"][0]["delta"]
        message["content"] += delta.get("content", "")
        if calls := delta.get("tool_calls"):
            message.setdefault("tool_calls", []).extend(calls)
    request.closed = True
    choice = {"index": 0, "message": message, "finish_reason": chunk["choices"][0]["finish_reason"]}
    usage = chunk["usage"] | {"total_tokens": sum(chunk["usage"].values())}
    about = {"id": "scripted", "object": "chat.completion", "created": 1, "model": "scripted"}
    return httpx2.Response(200, json={**about, "choices": [choice], "usage": usage})


def _history_error(messages: list[Json]) -> str | None:
    unanswered: set[str] = set()
    for place, message in enumerate(messages):
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return f"Message {place} is the result of no call."
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        elif not (message.get("content") or message.get("tool_calls")):
            return f"Message {place} is empty."
        else:
            unanswered = {call["id"] for call in message.get("tool_calls") or ()}
    return f"The calls {sorted(unanswered)} have no results." if unanswered else None


def _refusal(failure: Failure) -> httpx2.Response:
    return httpx2.Response(failure.status, json={"error": {"message": failure.message}})


def _unscripted(request: ModelRequest) -> Failure:
    return _NO_ANSWER
