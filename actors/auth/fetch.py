"""Requests to an identity provider, whose answers are bounded in time and size."""

import asyncio
import ipaddress
from typing import Any
from urllib.parse import urlsplit

import msgspec
from typing_extensions import TypeVar

from actors.errors import SetupError, Unavailable

T = TypeVar("T", default=dict[str, Any])

_SECONDS = 10
_MOST_BYTES = 1024 * 1024


class AccessDenied(Unavailable):
    """The provider is up, but does not take the request's token for that URL."""


def is_loopback(hostname: str) -> bool:
    try:
        return f".{hostname}".endswith(".localhost") or ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return False


def secure_url(url: object, what: str) -> str:
    """Require HTTPS, or HTTP on loopback, since anyone on the network could forge plain HTTP."""
    parts = urlsplit(url if isinstance(url, str) else "")
    hostname = parts.hostname or ""
    if not hostname or not (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(hostname))
    ):
        raise SetupError(f"{what} must be an https:// URL, not {url!r:.200}.")
    return str(url)


async def fetch_json(
    url: str,
    shape: type[T] = dict[str, Any],  # type: ignore[assignment]
    *,
    form: dict[str, str] | None = None,
    authorization: str | None = None,
) -> T:
    """GET the URL, or POST the form to it. An OAuth error response is returned, not raised."""
    import aiohttp

    host = urlsplit(url).hostname or ""
    headers = {"Accept": "application/json"}
    if authorization:
        headers["Authorization"] = authorization
    body = bytearray()
    try:
        async with (
            asyncio.timeout(_SECONDS),
            aiohttp.ClientSession(trust_env=not is_loopback(host)) as http,
            http.request(
                "POST" if form else "GET", url, data=form, headers=headers, allow_redirects=False
            ) as response,
        ):
            while len(body) <= _MOST_BYTES and (piece := await response.content.readany()):
                body += piece
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable(f"{host} cannot be reached ({type(error).__name__}).") from None
    # GitHub answers 404 in place of 403.
    if authorization and not form and response.status in (401, 403, 404):
        raise AccessDenied(f"{host} answered {response.status}.")
    try:
        answer: T = msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError):
        problem = f"{host} answered {response.status} at {response.url.path}, and not with JSON."
        hint = " Check the issuer or the URL." if response.status == 404 else ""
        raise Unavailable(problem + hint) from None
    is_oauth_error = form and isinstance(answer, dict) and "error" in answer
    if response.status != 200 and not (is_oauth_error and response.status < 500):
        raise Unavailable(f"{host} answered {response.status}.")
    return answer
