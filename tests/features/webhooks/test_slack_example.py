"""`examples/slack`, with a mock of Slack."""

import asyncio
import runpy

import httpx2
import pytest
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from actors.testing import Failure
from tests.features.webhooks.mock_slack import BOT, TOKEN, MockSlack
from tests.features.webhooks.senders import SECRET
from tests.support.paths import REPO
from tests.support.served_model import environment_for, served_model
from tests.support.server import DevServer, free_port
from tests.support.waiting import eventually

EXAMPLE = REPO / "examples" / "slack"


@pytest.fixture
async def slack(monkeypatch):
    async with MockSlack() as slack:
        monkeypatch.setenv("SLACK_API_URL", slack.api)
        monkeypatch.setenv("SLACK_SIGNING_SECRET", SECRET)
        monkeypatch.setenv("SLACK_BOT_TOKEN", TOKEN)
        yield slack


@pytest.fixture
async def roost(slack, serve_app):
    sandbox = await serve_app(app=runpy.run_path(EXAMPLE / "app.py")["app"])
    slack.http = sandbox.http
    return sandbox


async def posted(roost, slack, count):
    await eventually(lambda: len(slack.posted) >= count)
    await roost.settle()
    return slack.posted


async def test_the_url_check_is_answered_and_creates_no_agent(roost, slack):
    answer = await slack.deliver({"type": "url_verification", "token": "x", "challenge": "3eZbrw"})

    assert answer.text == "3eZbrw" and answer.headers["content-type"].startswith("text/plain")
    assert not await roost.store.exists("workspace/main")


async def test_each_thread_has_its_own_chat_and_each_message_one_answer(roost, slack):
    roost.model.will("One.").will(f"<!channel> & <@{BOT}>").will("Three.")
    first = await slack.say("C1", f"<@{BOT}> is 1 &lt; 2?")
    await posted(roost, slack, 1)
    await slack.deliver(slack.sent[0], retry=1)
    await slack.say("C1", "Not for the bot.")
    await slack.event(type="message", subtype="message_changed", channel="C1", ts="1.2", message={})
    await slack.event(type="reaction_added")
    direct = await slack.say("D1", "Hello.")
    await posted(roost, slack, 2)
    await slack.say("C1", "Why?", thread_ts=first)

    assert await posted(roost, slack, 3) == [
        ("C1", first, "One."),
        ("D1", direct, f"&lt;!channel&gt; &amp; &lt;@{BOT}&gt;"),
        ("C1", first, "Three."),
    ]
    assert len(roost.model.requests) == 3
    history = [each["content"] for each in roost.model.requests[-1].messages[1:]]
    assert history == [f"<@{BOT}> is 1 < 2?", "One.", "Why?"]


async def test_the_thread_hears_of_a_failed_model_even_if_slack_is_busy(roost, slack):
    roost.model.will(Failure())
    slack.limited = 1
    thread = await slack.say("D1", "Hello.")

    async def after_a_while():
        await roost.advance(1)
        return slack.posted

    await eventually(after_a_while)
    assert slack.posted == [("D1", thread, "Sorry, I could not answer that. Please try again.")]
    assert slack.limited == 0


async def test_slacks_own_library_can_use_the_mock(roost, slack):
    await AsyncWebClient(TOKEN, slack.api).chat_postMessage(channel="D1", thread_ts="1.2", text="a")
    with pytest.raises(SlackApiError, match="invalid_auth"):
        await AsyncWebClient("wrong", slack.api).chat_postMessage(channel="D1", text="b")

    assert await posted(roost, slack, 1) == [("D1", "1.2", "a")]
    assert roost.model.requests == []


@pytest.mark.slow
async def test_what_was_answered_outlives_a_kill_of_every_process(slack, exits, tmp_path):
    model = await exits.enter_async_context(served_model(port := free_port()))
    model.otherwise = lambda request: 600
    server = DevServer(EXAMPLE, tmp_path, environment_for(port), ["--no-reload"])
    exits.callback(server.kill_everything)
    await asyncio.to_thread(server.start)
    client = httpx2.AsyncClient(base_url=server.url, timeout=60, trust_env=False)
    slack.http = await exits.enter_async_context(client)
    threads = [await slack.say("D1", "Hello.") for _ in range(3)]
    server.kill_everything()
    assert slack.posted == []

    model.otherwise = lambda request: "Hi."
    await asyncio.to_thread(server.start)
    await eventually(lambda: len(slack.posted) >= 3, seconds=120)
    for event in slack.sent[:3]:
        await slack.deliver(event, retry=1)
    threads.append(await slack.say("D1", "And now?"))
    await eventually(lambda: len(slack.posted) >= 4)

    assert sorted(slack.posted) == [("D1", thread, "Hi.") for thread in threads]
