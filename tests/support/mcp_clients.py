"""Ways to reach an app as MCP clients and browsers do."""

import asyncio
import contextlib
import html
import json
import re
import socket
from urllib.parse import urlsplit

import httpx2
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from actors import ApiKeys, User
from tests.support.identity import bearer
from tests.support.waiting import eventually

KEYS = {name: f"the-key-of-{name}".ljust(40, "0") for name in ("ada", "bob")}
AUTH = ApiKeys({key: User(name) for name, key in KEYS.items()})
ACCEPT = {"accept": "application/json, text/event-stream"}
LATEST = "2026-07-28"
ERAS = ["legacy", LATEST]


def signed_in(name):
    return bearer(KEYS[name]) if name else {}


def text_of(result):
    return result.content[0].text


class _Server(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def listening(asgi, port=0, ws="none"):
    """Leaving cuts every connection, as the death of a process would."""
    options = {"lifespan": "off", "log_config": None, "ws": ws, "proxy_headers": False}
    server = _Server(uvicorn.Config(asgi, interface="asgi3", **options))
    listener = socket.create_server(("127.0.0.1", port))
    serving = asyncio.create_task(server.serve([listener]))
    await eventually(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        for each in server.servers:
            each.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        tasks = [serving, *server.server_state.tasks]
        await asyncio.sleep(0.01)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def http_client(**options):
    return httpx2.AsyncClient(timeout=30, verify=False, **options)  # Loading certificates is slow.


@contextlib.asynccontextmanager
async def sdk_client(url, user="ada", *, auth=None, **options):
    """The official Python client."""
    async with (
        http_client(headers=signed_in(user), auth=auth) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


class RawSession:
    """A session by hand, for what the SDK's client would hide."""

    def __init__(self, http, url):
        self.http, self.url, self.headers = http, url, dict(ACCEPT)
        self._ids = iter(range(1, 10**6))

    async def open(self, version="2025-11-25", **capabilities):
        info = {"name": "test", "version": "1"}
        params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}
        response = await self.post(self.request("initialize", **params))
        self.greeting = response.json()["result"]
        self.id = self.headers["mcp-session-id"] = response.headers["mcp-session-id"]
        return self

    def request(self, method, /, **params):
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    async def post(self, message):
        return await self.http.post(self.url, json=message, headers=self.headers)

    async def call(self, tool, **arguments):
        response = await self.post(self.request("tools/call", name=tool, arguments=arguments))
        return response.raise_for_status().json()["result"]

    @contextlib.asynccontextmanager
    async def stream(self, message=None, *, after=None):
        """Gives the events as (id, message), without the empty ones."""
        headers = self.headers | ({"last-event-id": after} if after else {})
        verb = "POST" if message else "GET"
        async with self.http.stream(verb, self.url, json=message, headers=headers) as response:
            events = httpx2.EventSource(response.raise_for_status())
            async with contextlib.aclosing(_messages(events)) as messages:
                yield messages


async def _messages(events):
    async for event in events:
        if event.data:
            yield event.id, json.loads(event.data)


async def browse(browser, url, decision="allow"):
    """Follow redirects and answer a consent page. Give the last page, or the way back."""
    response = await browser.get(url)
    while True:
        if response.is_redirect and "/back" not in urlsplit(response.headers["location"]).path:
            response = await browser.get(response.next_request.url)
        elif 'name="decision"' in response.text:
            form = {"request": hidden_field(response), "decision": decision}
            response = await browser.post(response.url.join("/oauth/consent"), data=form)
        else:
            return response


def hidden_field(page):
    return html.unescape(re.search(r'name="request" value="([^"]+)"', page.text)[1])
