"""The transport that reaches an agent over WebSocket and HTTP."""

import inspect
import json
import ssl
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from websockets.asyncio.client import ClientConnection
from websockets.asyncio.client import connect as open_websocket
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from actors.client.agent import DEFAULT_TIMEOUT, AgentClient
from actors.client.frames import encode
from actors.client.transport import SocketClosed
from actors.errors import (
    CallFailed,
    Forbidden,
    InvalidInput,
    NotFound,
    OutcomeUnknown,
    RoostError,
    Unavailable,
)

if TYPE_CHECKING:
    import httpx2

Token = str | Callable[[], str | Awaitable[str]]

# This is well above what a server accepts, because a chat's whole history arrives as one message.
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
_SECURE = {"http": False, "ws": False, "https": True, "wss": True}
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


def connect(
    url: str,
    kind: str | None = None,
    name: str = "default",
    *,
    sub: Sequence[tuple[str, str]] = (),
    query: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    token: Token | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    wait: float = 0,
) -> AgentClient:
    """A client for the agent at `url`, or for the agent `kind`/`name` of the app at `url`.

    `sub` goes on from that agent to a child, with a kind and a name for each level.
    `token` is sent as a bearer token. If it is a function, it is called before every attempt.
    """
    endpoint = Endpoint(url, query=query, headers=headers, token=token)
    if kind is not None:
        endpoint.path += f"/agents/{_segment(kind)}/{_segment(name)}"
    for hop in sub:
        if isinstance(hop, str) or len(hop) != 2:
            raise InvalidInput(f'sub= takes pairs, as in [("assistant", id)], not {sub!r:.100}.')
        endpoint.path += f"/sub/{_segment(hop[0])}/{_segment(hop[1])}"
    return AgentClient(
        endpoint.dial, endpoint.fetch, timeout=timeout, wait=wait, request=endpoint.request
    )


class Endpoint:
    """An address, and the credentials that go with each request to it."""

    def __init__(
        self,
        url: str,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        token: Token | None = None,
        transport: "httpx2.AsyncBaseTransport | None" = None,
    ) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in _SECURE and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InvalidInput(f"Expected a URL such as http://127.0.0.1:8787, not {url!r}.")
        self.path = quote(parts.path.rstrip("/"), safe="/%@:+,;=!$&'()*")
        self._netloc = parts.netloc
        self._tls = "s" if _SECURE[parts.scheme] else ""
        self._use_proxy = parts.hostname not in _LOOPBACK
        self._query = [parts.query, urlencode(query or {})]
        self._headers = dict(headers or {})
        self._token = token
        self._transport = transport
        self._connection_id = uuid.uuid4()

    def __str__(self) -> str:
        """The server's address, without any password."""
        return f"http{self._tls}://{self._netloc.rpartition('@')[2]}"

    async def dial(self) -> "NetworkSocket":
        headers = await self._fresh_headers()
        try:
            websocket = await open_websocket(
                self._url("ws", self.path, f"_pk={self._connection_id}"),
                additional_headers=headers,
                max_size=MAX_MESSAGE_BYTES,
                compression=None,
                close_timeout=1,
                proxy=self._use_proxy or None,
            )
        except InvalidStatus as error:
            response = error.response
            raise self._refusal(self.path, response.status_code, bytes(response.body)) from None
        except (OSError, WebSocketException) as error:
            raise self._unreachable(error) from error
        return NetworkSocket(websocket)

    async def fetch(self, path: str, method: str = "GET", json: object = None) -> Any:
        encode(json)  # This refuses what JSON cannot carry, with a clearer error than httpx2's.
        async with self.request(path, method, json=json, timeout=DEFAULT_TIMEOUT) as response:
            await response.aread()
        try:
            return None if response.status_code == 204 else response.json()
        except ValueError:
            raise CallFailed(f"{self}{response.url.path} did not answer with JSON.") from None

    @asynccontextmanager
    async def request(
        self, path: str, method: str = "GET", headers: Mapping[str, str] = {}, **options: Any
    ) -> AsyncIterator["httpx2.Response"]:
        """Yield a successful response whose body is not read yet. `options` go to httpx2."""
        import httpx2  # Slow to import, and most clients never use HTTP.

        path, _, query = f"{self.path}/{path.lstrip('/')}".partition("?")
        url, headers = self._url("http", path, query), {**await self._fresh_headers(), **headers}
        has_begun = False
        try:
            async with (
                httpx2.AsyncClient(
                    trust_env=self._use_proxy, verify=self._ssl_context, transport=self._transport
                ) as http,
                http.stream(method, url, headers=headers, **options) as response,
            ):
                if not response.is_success:
                    raise self._refusal(path, response.status_code, await response.aread())
                has_begun = True
                yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise self._unreachable(error) from error
        except httpx2.HTTPError as error:
            if method == "GET" and has_begun:
                raise Unavailable(
                    f"The download from {self} broke off. If the app is at fault, as with a "
                    "damaged file, its log says why: see `roost tail --level error`."
                ) from None
            if method == "GET":
                raise self._unreachable(error) from error
            raise OutcomeUnknown(f"{self} did not answer, so the request may have run.") from error

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        """Made once, and only for TLS: loading the system's certificates is slow and blocks."""
        import httpx2

        return httpx2.create_ssl_context() if self._tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def _url(self, scheme: str, path: str, own_query: str) -> str:
        query = "&".join(filter(None, [own_query, *self._query]))
        return f"{scheme}{self._tls}://{self._netloc}{path}?{query}".removesuffix("?")

    async def _fresh_headers(self) -> dict[str, str]:
        token = self._token() if callable(self._token) else self._token
        if inspect.isawaitable(token):
            token = await token
        if token is None:
            return self._headers
        token = token.strip()
        # The HTTP libraries refuse these too, but their errors would quote the secret.
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("The token has characters that an HTTP header cannot carry.")
        return {**self._headers, "Authorization": f"Bearer {token}"}

    def _unreachable(self, error: Exception) -> Unavailable:
        return Unavailable(f"Cannot reach {self}: {str(error) or type(error).__name__}.")

    def _refusal(self, path: str, status: int, body: bytes) -> RoostError:
        kinds = {401: Forbidden, 403: Forbidden, 404: NotFound, 429: Unavailable}
        kind = kinds.get(status, Unavailable if status >= 500 else CallFailed)
        with suppress(ValueError, TypeError, KeyError):
            if (own := json.loads(body))["code"] and isinstance(own["error"], str):
                return kind(own["error"])  # Roost's own errors are written for people.
        detail = " ".join(body[:300].decode(errors="replace").split())
        return kind(f"{self}{path} answered {status}. {detail}".rstrip())


class NetworkSocket:
    def __init__(self, websocket: ClientConnection) -> None:
        self._websocket = websocket

    async def send(self, message: str | bytes, /) -> None:
        try:
            await self._websocket.send(message)
        except ConnectionClosed as error:
            raise _closed(error) from None

    async def recv(self) -> str | bytes:
        try:
            return await self._websocket.recv()
        except ConnectionClosed as error:
            raise _closed(error) from None

    async def close(self) -> None:
        await self._websocket.close()


def _closed(error: ConnectionClosed) -> SocketClosed:
    frame = error.rcvd or error.sent
    return SocketClosed(int(frame.code), frame.reason) if frame else SocketClosed()


def _segment(text: str) -> str:
    if text not in ("", ".", ".."):
        with suppress(UnicodeEncodeError):
            return quote(text, safe="@")
    raise InvalidInput(f"{text!r} cannot be an agent's kind or name: a URL cannot carry it.")
