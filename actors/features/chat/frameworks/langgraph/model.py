"""A LangChain model on the gateway. Its calls count to the reply that is running at the time."""

import asyncio
from collections.abc import Iterator
from typing import Any

import httpx2
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from actors.errors import SetupError
from actors.features.ai.openai_client import BASE_URL, http_client
from actors.features.ai.reconnect import GatewayLost
from actors.features.chat.frameworks.langgraph.threads import wait_for
from actors.features.chat.recorder import Recorder, current_recorder


def chat_model(model: str, options: dict[str, Any]) -> ChatOpenAI:
    defaults: dict[str, Any] = {"max_retries": 0, "stream_usage": True, "use_responses_api": False}
    return ChatOpenAI(
        model=model,
        base_url=BASE_URL,
        api_key=SecretStr("roost"),
        http_async_client=http_client(_send),
        http_client=httpx2.Client(transport=_Blocking(), trust_env=False),
        **defaults | options,
    )


def _recorder() -> Recorder:
    if (recorder := current_recorder.get()) is None:
        raise SetupError("langchain_model() works only while a ChatAgent writes a reply.")
    return recorder


async def _send(request: httpx2.Request) -> httpx2.Response:
    return await _recorder().chat.agent.ai.send(request)


class _Blocking(httpx2.BaseTransport):
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        answer = wait_for(recorder := _recorder(), _send(request))
        body = _Body(recorder, answer)
        return httpx2.Response(answer.status_code, headers=answer.headers, stream=body)


class _Body(httpx2.SyncByteStream):
    def __init__(self, recorder: Recorder, answer: httpx2.Response) -> None:
        self._recorder = recorder
        self._answer = answer
        self._pieces = answer.aiter_bytes()

    def __iter__(self) -> Iterator[bytes]:
        while (data := wait_for(self._recorder, self._next())) is not None:
            yield data

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._answer.aclose(), self._recorder.loop)

    async def _next(self) -> bytes | None:
        try:
            return await anext(self._pieces, None)
        except httpx2.TransportError as error:
            raise GatewayLost from error
