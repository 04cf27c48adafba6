"""Threads on Ray and Redis, with Cloudflare's hooks in Chromium."""

import json
import os
import signal
from pathlib import Path

import pytest
import redis

from actors.client import Chat, connect
from actors.testing import Call
from tests.support.browser import Browser
from tests.support.docs import examples
from tests.support.served_model import environment_for, served_model
from tests.support.server import DevServer, free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MODEL_PORT = free_port()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data):
    app, env = Path(__file__).parent / "assistant", environment_for(MODEL_PORT)
    with DevServer(app, data, env | {"ROOST_PLACEMENT": "own"}, ["--no-reload", "--sign-in"]) as it:
        yield it


@pytest.fixture
async def model():
    async with served_model(MODEL_PORT) as model:
        yield model


def in_redis(data, text):
    with redis.Redis.from_url(json.loads((data / "run.json").read_text())["redis_url"]) as client:
        keys = (key for key in client.scan_iter(_type="HASH") if b"{gateway}" not in key)
        return [key for key in keys if any(text in value for value in client.hvals(key))]


async def test_a_page_follows_the_list_and_chats_in_threads(server, model, chromium, hooks_page):
    model.will("Fish.").title = lambda request: "Cat food"
    apply_frame = examples("threads.md", "js")[0].removeprefix("export ")
    listed = f"() => tab.frames.map((f) => JSON.parse(f)).reduce({apply_frame}, [])"
    async with Browser(chromium, hooks_page) as browser:

        def open(**how):
            return browser.open(server.url, "home", "@me", query={"token": "bo"}, **how)

        async def shows(tab, *titles):
            await eventually(
                lambda: tab.run(listed), lambda ts: [t["title"] for t in ts] == [*titles]
            )

        home = await open(chat=False)
        id = await home.call("create_thread")
        other = await home.call("create_thread", "Other")
        thread = await open(sub=[{"agent": "assistant", "name": id}])
        view = await thread.ask("What do cats eat?")
        await shows(home, "Cat food", "Other")

        fork = await home.call("fork_thread", id, view.messages[0]["id"])
        forked = await open(basePath=f"agents/home/@me/sub/assistant/{fork}")
        await forked.until(lambda view: view.texts == ["What do cats eat?"])
        await home.call("delete_thread", other)
        await thread.clear()
        for tab in (home, await open(chat=False)):
            await shows(tab, "", "Cat food")
        assert [match["id"] for match in await home.call("search_threads", "eat")] == [fork]


async def test_a_chat_is_adopted_and_then_erased_across_a_kill(server, data):
    async with connect(server.url, "home", "@me", query={"token": "cy"}) as home:
        id = await home.call("adopt_old_chat", "A walrus.")
        await eventually(lambda: home.call("search_threads", "walrus"))
        assert await home.call("contents_of", id) == [
            *("glad", {"key": "value"}, [{"text": "row"}], {"a.txt": "bytes"})
        ]
        assert len(in_redis(data, b"walrus")) == 2

        pid = await home.call("pid")
        await home.call("delete_thread", id)
        os.kill(pid, signal.SIGKILL)

        await eventually(lambda: in_redis(data, b"walrus"), [])
        assert await home.call("list_threads") == []


async def test_threads_in_two_processes_share_a_memory(server, model):
    model.will(Call("remember", {"text": "Is vegan."})).will("Noted.").will("Tofu.")
    async with connect(server.url, "home", "@me", query={"token": "di"}) as home:
        for text in ("I am vegan.", "What is for dinner?"):
            sub = [("assistant", await home.call("create_thread", "A title"))]
            async with (
                connect(server.url, "home", "@me", sub=sub, query={"token": "di"}) as tab,
                Chat(tab) as chat,
            ):
                await chat.send(text)

    assert model.requests[-1].messages[0]["content"].endswith("1: Is vegan.")
