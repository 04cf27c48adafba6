"""`fetch_tool()`: a web page as text, under the address rules of MCP."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from actors.agent.feature import instance_of
from actors.errors import InvalidInput, McpFailed, SetupError, UserError
from actors.features.reading_tools.texts import (
    DOCUMENTS,
    MOST_BYTES,
    portion,
    text_in,
    text_of_page,
)
from actors.features.tools import Approval, Tool, ToolContext, as_tool
from actors.settings import Settings

if TYPE_CHECKING:
    import httpx2

_MOST_REDIRECTS = 10
_HEADERS = {"user-agent": "Roost", "accept": "text/html, text/*;q=0.9, */*;q=0.8"}
_PAGES = ("text/html", "application/xhtml+xml")


def fetch_tool(
    *, seconds: float = 30, name: str = "fetch", approval: Approval | bool = False
) -> Tool:
    """A tool that gives a model the text of a public web page or document."""
    if not find_spec("lxml"):
        raise SetupError('fetch_tool() needs an extra. Run: uv add "roost-agents[knowledge]"')

    async def fetch(url: str, context: ToolContext, start: int = 0) -> str:
        """Get the text of a web page or document, from its full address with https://."""
        response = await _get(url, instance_of(context.agent).host.settings, seconds)
        data, kind = response.content, response.headers.get("content-type", "")
        address, is_document = str(response.url.copy_with(userinfo=b"")), data.startswith(DOCUMENTS)
        # Some servers name a charset for everything that they send.
        if not is_document and (charset := response.charset_encoding):
            with suppress(LookupError, ValueError):
                data = data.decode(_as_browsers_take(charset)).encode()
        if not is_document and kind.partition(";")[0].strip().lower() in _PAGES:
            text = portion(await text_of_page(data, address, context), start)
        else:
            text = portion(await text_in(data, "The page", context), start)
        if context.reply and not start:
            context.reply.source(address)
        return text

    return replace(as_tool(fetch), name=name, approval=approval, idempotent=True)


async def _get(url: str, settings: Settings, seconds: float) -> "httpx2.Response":
    import httpx2

    from actors.features.mcp_client.guard import AddressGuard, guarded_client

    async def check(request: httpx2.Request) -> None:
        if request.url.scheme not in ("http", "https") or not request.url.host:
            raise InvalidInput(f"An address must start with https://, unlike {url!r:.200}.")
        if not 0 < (request.url.port or 1) < 65536:
            raise InvalidInput(f"{request.url.port} is not a port.")

    http = guarded_client(AddressGuard.of(settings), MOST_BYTES, headers=_HEADERS)
    http.max_redirects, http.event_hooks = _MOST_REDIRECTS, {"request": [check]}
    try:
        async with asyncio.timeout(seconds), http:
            response = await http.get(url.strip(), follow_redirects=True)
    except TimeoutError:
        raise UserError(f"The page did not arrive within {seconds:g} seconds.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, McpFailed, UnicodeError) as error:
        reason = str(error) or type(error).__name__
        raise UserError(f"The page could not be fetched: {reason}") from None
    if not response.is_success:
        raise UserError(f"The server answered with the status {response.status_code}.")
    return response


def _as_browsers_take(charset: str) -> str:
    if charset in ("iso-8859-1", "latin1", "us-ascii"):
        return "cp1252"
    # Python also has codecs that are no character sets, and this one takes quadratic time.
    return "utf-8" if charset in ("punycode", "idna") else charset
