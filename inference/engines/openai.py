"""The engine for OpenAI, and for any other server that offers its API."""

import asyncio
import re
from contextlib import aclosing, suppress

import aiohttp

from inference.engines.upstream import Upstream
from inference.errors import ModelError
from inference.protocol import CHAT, ChunkStream, Engine, EngineAnswer, EngineRequest, Json, Upload
from inference.sse import DONE

# vLLM names both fields when a limit is too large, so the name alone is not enough.
_ASKS_FOR_NEW_NAME = re.compile(r"max_completion_tokens\W* instead")


class OpenAIEngine(Engine):
    loads = False

    def __init__(self, upstream: Upstream, model: str, *, at_openai: bool = False) -> None:
        self._at_openai = at_openai
        self._renames_max_tokens = at_openai
        self._upstream = upstream
        self._model = model

    async def answer(self, request: EngineRequest) -> EngineAnswer:
        body = self._body(request)
        payload = _form(body, request.upload) if request.upload else body
        try:
            answer = await self._upstream.fetch(request.route, payload)
        except ModelError as error:
            self._learn_from(error, request.route, body)
            answer = await self._upstream.fetch(request.route, self._body(request))
        self._upstream.raise_if_error(answer.body)
        return answer

    async def stream(self, request: EngineRequest) -> ChunkStream:
        while True:
            body, started = self._body(request), False
            try:
                async with aclosing(self._upstream.events(request.route, body)) as batches:
                    async for batch in batches:
                        start, started = 0, True
                        for index, event in enumerate(batch):
                            if event == DONE:
                                yield batch[start : index + 1]
                                await _drain(batches)
                                return
                            if b'"error"' in event:
                                # The caller still gets the chunks that came before an error.
                                yield batch[start:index]
                                start = index
                                self._upstream.raise_if_error(event)
                        yield batch[start:]
                return
            except ModelError as error:
                if started:
                    raise
                self._learn_from(error, request.route, body)

    def _learn_from(self, error: ModelError, route: str, body: Json) -> None:
        """Raise the error, unless it asks for the newer name of `max_tokens`.

        OpenAI's reasoning models do so wherever they are served, and other models know only the
        older name. An address does not tell which kind is behind it.
        """
        asks = error.status == 400 and _ASKS_FOR_NEW_NAME.search(str(error))
        if not (asks and route == CHAT and "max_tokens" in body):
            raise error
        self._renames_max_tokens = True

    def _body(self, request: EngineRequest) -> Json:
        body = {**request.body, "model": self._model}
        if self._renames_max_tokens and request.route == CHAT and "max_tokens" in body:
            longest = body.pop("max_tokens")
            body["max_completion_tokens"] = body.get("max_completion_tokens") or longest
        elif self._at_openai and request.route == "audio/speech":
            body.setdefault("voice", "alloy")
        elif self._at_openai and body.get("response_format") == "b64_json":
            del body["response_format"]
        return body


async def _drain(batches: ChunkStream) -> None:
    """Wait briefly for the end of the response, so that its connection can be used again."""
    with suppress(TimeoutError, ModelError):
        async with asyncio.timeout(0.05):
            await anext(batches, None)


def _form(fields: Json, upload: Upload) -> aiohttp.FormData:
    form = aiohttp.FormData()
    for name, value in fields.items():
        for item in value if isinstance(value, list) else [value]:
            form.add_field(name, str(item))
    form.add_field("file", upload.data, filename=upload.name, content_type=upload.content_type)
    return form
