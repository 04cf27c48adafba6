"""`self.ai`: an agent's client for models. Every call goes through the gateway."""

import asyncio
import base64
import re
import secrets
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload
from urllib.parse import quote

import msgspec
from pydantic import BaseModel, ValidationError

from actors.agent.serialization import explain, to_json
from actors.agent.turns.turn import current_turn
from actors.errors import (
    InvalidInput,
    LimitExceeded,
    ModelFailed,
    NotFound,
    RoostError,
    SetupError,
    Unavailable,
)
from actors.features.ai.content import CUT_OFF, as_content, file_part, text_part, usable_name
from actors.features.ai.reconnect import GatewayLost, GatewayUnreachable, Reconnector
from actors.features.media_types import SIGNATURES, media_type_of
from actors.features.tool_calls import check_call, error_text, run_call
from actors.features.tool_results import to_result
from actors.features.tools import Json, Tool, ToolContext, as_tool
from actors.observability import gen_ai, tracing
from actors.settings import DevSettings
from inference.chat_format import STATE, STATE_HEADER, is_cut_off, text_in
from inference.errors import NOT_RUNNING
from inference.sse import DONE, EventParser

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI

Prompt = str | Sequence[Mapping[str, Any]]
"""A question, or messages in OpenAI's format."""
Media = bytes | Path
Output = TypeVar("Output", bound=BaseModel)

_ERRORS: dict[int, type[RoostError]] = {
    400: InvalidInput,
    404: NotFound,
    413: LimitExceeded,
    429: LimitExceeded,
    503: Unavailable,
}
_LIMIT_CODES = ("rate_limit_exceeded", "budget_exceeded")
"""The gateway's own refusals, which are meant for the user."""
_PASSED_HEADERS = ("accept", "content-type")
_ROUTES_WITH_USAGE = ("chat/completions", "embeddings")

_pools: "dict[asyncio.AbstractEventLoop, httpx2.AsyncClient]" = {}


class AI:
    """Calls the models named in `roost.toml`.

    With no `model`, a call takes `default`, or the first model with the right task. Other keywords
    go to the model as they are, such as `temperature` and `max_tokens`.
    """

    def __init__(
        self,
        base_url: str,
        key: str,
        *,
        agent: str,
        user: str | None,
        before_call: Callable[[], Awaitable[object]],
        http: "httpx2.AsyncClient | None" = None,
        owner: object = None,
    ) -> None:
        self._owner = owner
        self._base_url = base_url
        self._key = key
        self._agent = agent
        self.payers: Sequence[str] = ()
        self._user = user
        self._before_call = before_call
        self._http = http

    @overload
    async def chat(self, prompt: Prompt, *, output: type[Output], **options: Any) -> Output: ...
    @overload
    async def chat(self, prompt: Prompt, *, output: None = None, **options: Any) -> str: ...

    async def chat(
        self,
        prompt: Prompt,
        *,
        output: type[BaseModel] | None = None,
        instructions: str | None = None,
        images: Sequence[Media | str] = (),
        tools: Sequence[Tool | Callable[..., Any]] = (),
        max_steps: int = 8,
        **options: Any,
    ) -> Any:
        """Return the model's answer: text, or an instance of `output`.

        `images` are files, their bytes or URLs. The model may call the functions in `tools`, and
        is asked at most `max_steps` times.
        """
        messages = await _messages(prompt, instructions, images)
        offered = {tool.name: tool for tool in map(_runnable_tool, tools)}
        if offered:
            options["tools"] = list(map(_declared, offered.values()))
        if output:
            name = re.sub(r"[^A-Za-z0-9]", "_", output.__name__)[:64]
            schema = {"name": name, "schema": output.model_json_schema()}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        for _ in range(max_steps):
            body = {**options, "messages": messages}
            answer = (await self._post("chat/completions", json=body)).json()
            choice = answer["choices"][0]
            message, ending = choice["message"], choice.get("finish_reason")
            text = text_in(message)
            if not (calls := message.get("tool_calls")):
                if not text and message.get("images"):
                    raise ModelFailed("The model answered with an image. Use self.ai.image().")
                return _parse(text, output, ending) if output else text
            said = {"role": "assistant", "content": text, "tool_calls": list(map(_sendable, calls))}
            messages.append(said | ({STATE: answer[STATE]} if STATE in answer else {}))
            for call in calls:
                function = call.get("function") or {}
                result: str | list[Json] = CUT_OFF
                if not is_cut_off(
                    function.get("arguments") or "", ending, is_last=call is calls[-1]
                ):
                    result = await _result_of(call, offered, self._runner, self._owner)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        raise ModelFailed(f"The model was still calling tools after {max_steps} steps.")

    async def stream(
        self,
        prompt: Prompt,
        *,
        instructions: str | None = None,
        images: Sequence[Media | str] = (),
        **options: Any,
    ) -> AsyncIterator[str]:
        """Yield the answer's text as the model writes it. Closing the iterator stops the model."""
        messages = await _messages(prompt, instructions, images)
        async with aclosing(self.chunks({**options, "messages": messages})) as batches:
            async for batch in batches:
                for choice in (each for chunk in batch for each in chunk.get("choices") or ()):
                    if text := text_in(choice.get("delta") or {}):
                        yield text

    async def chunks(self, body: Json) -> AsyncGenerator[list[Json], None]:
        """Stream a request in OpenAI's format. Chunks that arrive together come in one list.

        If the gateway goes away after the first of them, this raises `GatewayLost`, because only
        the caller can take back what it has been given.
        """
        reconnector, has_begun = Reconnector(), False
        while True:
            try:
                async with aclosing(self._chunks_once(body)) as batches:
                    async for batch in batches:
                        has_begun = True
                        yield batch
                return
            except (GatewayUnreachable, GatewayLost) as error:
                if has_begun:
                    raise
                await reconnector.wait(error)

    async def _chunks_once(self, body: Json) -> AsyncGenerator[list[Json], None]:
        done, parser, body = False, EventParser(), {**body, "stream": True}
        async with self._open("chat/completions", json=body) as (response, span):
            # Read to the very end, or the connection could not be used again.
            async for received in response.aiter_bytes():
                if not (events := [data for _, data in parser.feed(received)]):
                    continue
                done = done or DONE in events
                batch = [msgspec.json.decode(data) for data in events if data != DONE]
                for chunk in batch if span.trace_id else ():
                    gen_ai.note_answer(span, chunk)
                yield [chunk for chunk in batch if not chunk.get("error")]
                for error in filter(None, (chunk.get("error") for chunk in batch)):
                    is_lost = error.get("code") == NOT_RUNNING
                    raise GatewayLost() if is_lost else kept_private(ModelFailed(error["message"]))
        if not done:
            raise GatewayLost

    @overload
    async def embed(self, text: str, **options: Any) -> list[float]: ...
    @overload
    async def embed(self, text: list[str], **options: Any) -> list[list[float]]: ...

    async def embed(self, text: str | list[str], **options: Any) -> Any:
        """Return a vector for a text, or one for each text of a list."""
        if text == []:
            return []
        answer = await self._post("embeddings", json={**options, "input": text})
        items = sorted(answer.json()["data"], key=lambda item: item["index"])
        return items[0]["embedding"] if isinstance(text, str) else [i["embedding"] for i in items]

    async def transcribe(self, audio: Media, **options: Any) -> str:
        """Return the words spoken in a sound file."""
        data, kind = await _read(audio, "audio")
        files = {"file": (kind.replace("/", "."), data, kind)}
        fields = {name: value for name, value in options.items() if value is not None}
        answer = await self._post("audio/transcriptions", data=fields, files=files)
        is_json = "json" in answer.headers["content-type"]
        return str(answer.json()["text"] if is_json else answer.text)

    async def speak(self, text: str, **options: Any) -> bytes:
        """Return a WAV file of the text, spoken, unless `response_format` names another kind."""
        body = {"response_format": "wav", **options, "input": text}
        return (await self._post("audio/speech", json=body)).content

    async def image(self, prompt: str, **options: Any) -> bytes:
        """Return the file of a generated image."""
        body = {**options, "prompt": prompt, "response_format": "b64_json"}
        answer = await self._post("images/generations", json=body)
        if not (encoded := answer.json()["data"][0].get("b64_json")):
            raise ModelFailed("The model's server sent a link instead of the image.")
        return base64.b64decode(encoded)

    def client(self) -> "AsyncOpenAI":
        """OpenAI's own client on the gateway. Its calls count to this agent and user."""
        from actors.features.ai.openai_client import openai_client

        return openai_client(self.send)

    async def completion(self, body: Json) -> Json:
        """Answer a request in OpenAI's format, whole."""
        return dict((await self._post("chat/completions", json=body)).json())

    async def send(self, request: "httpx2.Request") -> "httpx2.Response":
        """Pass a request for a route under `/v1` to the gateway. The caller closes the response."""
        import httpx2

        await self._before_call()
        headers = self._headers() | {"Accept-Encoding": "identity"}
        headers |= {k: v for k, v in request.headers.items() if k in _PASSED_HEADERS}
        url = self._base_url + request.url.raw_path.decode().removeprefix("/v1")
        http, timeout = self._http or _pool(), httpx2.Timeout(None, connect=10)
        passed = http.build_request(
            request.method, url, headers=headers, content=await request.aread(), timeout=timeout
        )
        reconnector = Reconnector()
        while True:
            try:
                return await http.send(passed, stream=True)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                await reconnector.wait(GatewayUnreachable())
            except httpx2.TransportError:
                await reconnector.wait(GatewayLost())

    def _headers(self) -> dict[str, str]:
        headers = {
            "Authorization": f"Bearer {self._key}",
            "X-Roost-Agent": quote(self._agent),
            "X-Roost-User": quote(self._user or ""),
        }
        if self.payers:
            headers["X-Roost-Payers"] = ",".join(map(quote, self.payers))
        return headers

    async def _post(self, route: str, **request: Any) -> "httpx2.Response":
        reconnector = Reconnector()
        while True:
            try:
                async with self._open(route, **request) as (response, span):
                    await response.aread()
                    if span.trace_id and route in _ROUTES_WITH_USAGE:
                        gen_ai.note_answer(span, response.json())
                    return response
            except (GatewayUnreachable, GatewayLost) as error:
                await reconnector.wait(error)

    @property
    def _runner(self) -> str:
        """A workflow's calls count to the agent that started it, but its spans are the run's."""
        return turn.lock.buffer.agent if (turn := current_turn.get()) else self._agent

    @asynccontextmanager
    async def _open(
        self, route: str, **request: Any
    ) -> "AsyncIterator[tuple[httpx2.Response, tracing.Span]]":
        import httpx2

        await self._before_call()
        headers = self._headers() | {STATE_HEADER: "1"}
        # No read time-out: the gateway enforces each model's, and may have to download the model.
        timeout = httpx2.Timeout(None, connect=10)
        model = request.get("json", request.get("data", {})).get("model")
        try:
            with tracing.ending(gen_ai.begin_model_call(route, model, self._runner)) as span:
                if parent := span.traceparent:
                    headers["traceparent"] = parent
                async with (self._http or _pool()).stream(
                    "POST", f"{self._base_url}/{route}", headers=headers, timeout=timeout, **request
                ) as response:
                    span.note({"roost.gateway.call": response.headers.get("x-request-id")})
                    if response.status_code != 200:
                        raise refusal(response.status_code, await response.aread())
                    yield response, span
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise GatewayUnreachable from error
        except httpx2.TransportError as error:
            raise GatewayLost from error


def _runnable_tool(offered: Tool | Callable[..., Any]) -> Tool:
    tool = as_tool(offered)
    if tool.approval or tool.run is None:
        raise SetupError(
            f"The tool {tool.name} waits for an approval or a client, which only a ChatAgent can."
        )
    return tool


def _declared(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _sendable(call: Json) -> Json:
    """The call as a provider takes it back, even if the model wrote it badly."""
    function = call.get("function") or {}
    arguments = function.get("arguments") or ""
    try:
        msgspec.json.decode(arguments, type=Json)
    except (ValueError, RecursionError):
        arguments = "{}"
    function = {"name": usable_name(function.get("name") or ""), "arguments": arguments}
    return {"id": call["id"], "type": "function", "function": function}


async def _result_of(
    call: Json, tools: Mapping[str, Tool], agent: str, owner: object
) -> str | list[Json]:
    """Run one call, and return what the model is told."""
    function = call.get("function") or {}
    name, given = function.get("name") or "", None
    with suppress(msgspec.DecodeError):
        given = msgspec.json.decode(function["arguments"])
    caller = turn.caller if (turn := current_turn.get()) else None
    context = ToolContext(caller.user if caller else None, secrets.token_hex(16), agent=owner)
    try:
        tool, arguments = check_call(tools, name, given)
        with tracing.inside(gen_ai.begin_tool(tool.name, call["id"], agent)):
            result = to_result(await run_call(tool, arguments, context))
    except Exception as error:
        return f"The call failed: {error_text(error, name)}"
    output = result.output
    text = output if isinstance(output, str) else to_json(output, "The tool's result").decode()
    return as_content([text_part(text), *(file_part(x.media_type, x.url) for x in result.files)])


def _pool() -> "httpx2.AsyncClient":
    import httpx2

    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for closed in [other for other in _pools if other.is_closed()]:
            del _pools[closed]
        # Drop idle connections before the server does, so that none is reused while it closes.
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
        # The gateway is plain HTTP on loopback, and loading certificates costs each agent 1.6 MB.
        trusting_none = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        _pools[loop] = httpx2.AsyncClient(limits=limits, trust_env=False, verify=trusting_none)
    return _pools[loop]


async def _messages(
    prompt: Prompt, instructions: str | None, images: Sequence[Media | str]
) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    parts: list[Json] = [
        {"type": "image_url", "image_url": {"url": await _image_url(image)}} for image in images
    ]
    if not isinstance(prompt, str):
        pictures = [{"role": "user", "content": parts}] if parts else []
        return [*messages, *map(dict, prompt), *pictures]
    content = [*parts, {"type": "text", "text": prompt}] if parts else prompt
    return [*messages, {"role": "user", "content": content}]


async def _image_url(image: Media | str) -> str:
    if not isinstance(image, str):
        data, kind = await _read(image, "image")
        return f"data:{kind};base64,{base64.b64encode(data).decode()}"
    if not image.startswith(("http://", "https://", "data:")):
        raise InvalidInput("An image given as text must be a URL. Pass a file as a Path or bytes.")
    return image


async def _read(media: Media, family: str) -> tuple[bytes, str]:
    if not isinstance(media, Media):
        raise InvalidInput(f"Pass the {family} as a Path or bytes, not {type(media).__name__}.")
    data = await asyncio.to_thread(media.read_bytes) if isinstance(media, Path) else media
    known = [kind for kind in SIGNATURES.values() if kind.startswith(family)]
    if (kind := media_type_of(data)) and kind in known:
        return data, kind
    names = ", ".join(kind.partition("/")[2] for kind in known)
    raise InvalidInput(f"The {family} must be a file of one of these kinds: {names}.")


def _parse(text: str, output: type[BaseModel], finish_reason: str | None) -> BaseModel:
    try:
        return output.model_validate_json(text)
    except ValidationError as error:
        cause = "it reached max_tokens" if finish_reason == "length" else explain(error)
        raise ModelFailed(
            f"The model's answer is not a valid {output.__name__}: {cause}."
        ) from None


def refusal(status: int, body: bytes) -> RoostError:
    try:
        details = msgspec.json.decode(body)["error"]
        message = str(details["message"])
    except (ValueError, KeyError, TypeError):
        # The gateway's own errors are JSON. A server that is stopping cuts calls off with a 500.
        return GatewayLost() if status == 500 else ModelFailed(f"The gateway answered {status}.")
    if details.get("code") == NOT_RUNNING:
        return GatewayUnreachable()
    error = _ERRORS.get(status, ModelFailed)(message)
    if status == 429:
        error.status = status
    return error if details.get("code") in _LIMIT_CODES else kept_private(error)


def kept_private(error: RoostError) -> RoostError:
    """A provider's words may name the app's account or addresses, or quote its prompt."""
    turn = current_turn.get()
    if not (turn and isinstance(turn.lock.host.settings, DevSettings)):
        error.shown_as = "The model could not answer"
    return error
