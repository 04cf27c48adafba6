"""OpenAI's own client, with the gateway behind it."""

from collections.abc import AsyncIterator, Awaitable, Callable

import httpx2
from openai import AsyncOpenAI

from actors.features.ai.reconnect import GatewayLost

Send = Callable[[httpx2.Request], Awaitable[httpx2.Response]]

BASE_URL = "http://gateway.invalid/v1"
"""No request goes here. `send` knows the real address, and the key."""


def openai_client(send: Send) -> AsyncOpenAI:
    # The gateway has each model's retries and time-out.
    http = http_client(send)
    return AsyncOpenAI(
        base_url=BASE_URL, api_key="roost", http_client=http, max_retries=0, timeout=None
    )


def http_client(send: Send) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_Transport(send), trust_env=False, timeout=None)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, send: Send) -> None:
        self._send = send

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        answer = await self._send(request)
        return httpx2.Response(answer.status_code, headers=answer.headers, stream=_Body(answer))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, answer: httpx2.Response) -> None:
        self._answer = answer

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for data in self._answer.aiter_bytes():
                yield data
        except httpx2.TransportError as error:
            raise GatewayLost from error

    async def aclose(self) -> None:
        await self._answer.aclose()
