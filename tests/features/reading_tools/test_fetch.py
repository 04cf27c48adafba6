"""`fetch_tool()`, on a server that the test starts and on a fake network."""

import asyncio
import io

import docx
import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from actors import App, ChatAgent, fetch_tool
from actors.features.mcp_client import guard
from actors.features.reading_tools.texts import MOST_BYTES
from actors.testing import Sandbox
from tests.features.mcp_client.test_guard import PUBLIC, World
from tests.support.mcp_clients import listening
from tests.support.tool_use import reply_with_call, result_in, use

PAGE = "<title>Menu</title><script>track()</script><h1>Caf\xe9</h1><p>Tea &amp; <b>cake</b>, €3"


class Reader(ChatAgent):
    tools = (fetch_tool(), fetch_tool(name="hasty", seconds=0.05))


@pytest.fixture
async def roost():
    async with Sandbox(App([Reader])) as sandbox:
        yield sandbox


@pytest.fixture
def world(monkeypatch):
    """Nothing is resolved or sent."""
    world = World()
    monkeypatch.setattr(guard, "resolve", world.resolve)
    monkeypatch.setattr(guard, "network", lambda: httpx2.MockTransport(world.handle))
    return world


@pytest.fixture
def fetch(roost, world):
    return lambda url="https://public.example", **more: use(roost, Reader, "fetch", url=url, **more)


async def test_a_page_becomes_text_and_a_source(roost):
    page = Response(PAGE.encode("cp1252"), media_type="text/html; charset=ISO-8859-1")
    routes = [Route("/old", RedirectResponse("/new")), Route("/new", page)]
    async with listening(Starlette(routes=routes)) as base:
        reply = await reply_with_call(roost, Reader, "fetch", url=f"{base}/old")

    assert result_in(reply) == "Menu\nCafé\nTea & cake, €3"
    assert [x["url"] for x in reply["parts"] if x["type"] == "source-url"] == [f"{base}/new"]


async def test_a_page_keeps_its_links_and_the_indentation_of_its_code(fetch, world):
    html = (
        '<p>See <a href="../a b?x=1&amp;y=é">the <b>rest</b></a>, <a href="#top">above</a>, '
        '<a href="javascript:go()">this</a> and <a href="https://[">that</a>.'
        "<pre>if a:\n\n            b()</pre><p>" + "word " * 2000
    )
    world.answer = lambda request: httpx2.Response(200, html=html)

    assert (await fetch("https://public.example/docs/v1/page")).split("\n") == [
        "See the rest <https://public.example/docs/a%20b?x=1&y=%C3%A9>, above, this and that.",
        *("if a:", "", " " * 12 + "b()"),
        ("word " * 2000).strip(),
    ]


async def test_a_document_is_not_taken_for_text_in_the_charset_that_came_with_it(fetch, world):
    (document := docx.Document()).add_paragraph("Tea.")
    document.save(data := io.BytesIO())
    headers = {"content-type": "application/octet-stream; charset=ISO-8859-15"}
    world.answer = lambda request: httpx2.Response(200, content=data.getvalue(), headers=headers)

    assert await fetch() == "Tea."


async def test_long_text_comes_in_portions(fetch, world):
    world.answer = lambda request: httpx2.Response(200, text="a" * 20_000 + "  <b>")

    assert (await fetch()).endswith("a\n[It has 20005 characters. For more, pass start=20000.]")
    assert await fetch(start=20_000) == "  <b>"


@pytest.mark.parametrize(
    ("url", "told"),
    [
        ("https://inner.example/", "not a public address"),
        ("https://10.0.0.5/", "not a public address"),
        ("http://public.example/", "must start with https"),
        ("ftp://public.example/a", "must start with https"),
        ("https://public.example:99999/", "not a port"),
    ],
)
async def test_the_address_rules_hold_also_after_a_redirect(fetch, world, url, told):
    assert told in await fetch(url)
    assert world.requests == []

    world.answer = lambda request: httpx2.Response(302, headers={"location": url})
    assert told in await fetch()
    assert [request.url.host for request in world.requests] == [PUBLIC]


async def test_it_opens_no_file(fetch, world, tmp_path):
    (secret := tmp_path / "secret").write_text("hush")

    for url in (secret.as_uri(), str(secret), "", "public.example"):
        assert "must start with https" in await fetch(url)
    assert world.requests == []


async def endless():
    while True:
        yield bytes(MOST_BYTES // 4)


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ({"status_code": 404}, "status 404"),
        ({"status_code": 302, "headers": {"location": "/"}}, "redirects"),
        ({"status_code": 200, "content": bytes(range(256))}, "is not text"),
        ({"status_code": 200, "content": endless()}, "more than 20,971,520 bytes"),
    ],
)
async def test_a_failure_names_its_cause(fetch, world, answer, told):
    world.answer = lambda request: httpx2.Response(**answer)

    assert told in await fetch()


async def test_a_page_that_never_comes_is_given_up(roost, world):
    world.answer = lambda request: asyncio.Event().wait()

    assert "within 0.05 seconds" in await use(roost, Reader, "hasty", url="https://public.example")
