"""Cloudflare's unmodified `useAgentChat`, in Chromium, against a real server."""

import asyncio
import json
import os
import random
import signal
import uuid
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from actors.features.chat.conversation import INTERRUPTED
from actors.testing import Call, Pause
from tests.features.chat.looking import calls_in, chat_request, status_of, texts, user_message
from tests.features.chat.shop.app import MARKER
from tests.features.chat.sub_agents.team import ask, play
from tests.support.command import roost
from tests.support.served_model import environment_for, served_model
from tests.support.server import DevServer, free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MODEL_PORT = free_port()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    shop, data = Path(__file__).parent / "shop", tmp_path_factory.mktemp("data")
    with DevServer(shop, data, environment_for(MODEL_PORT), ["--no-reload"]) as server:
        yield server


@pytest.fixture
async def model():
    async with served_model(MODEL_PORT) as model:
        yield model


class Room:
    def __init__(self, server, browser):
        self.name = uuid.uuid4().hex
        self._server, self._browser = server, browser

    async def open(self, **options):
        return await self._browser.open(self._server.url, "shop", self.name, **options)

    async def stored(self):
        async with httpx2.AsyncClient(trust_env=False) as http:
            url = f"{self._server.url}/agents/shop/{self.name}/get-messages"
            return (await http.get(url, timeout=60)).json()

    async def agreed(self, expected, *tabs):
        """The stored messages, once they have these texts and each tab is idle and shows them."""

        def has_ended(messages):
            replies = [each for each in messages if each["role"] == "assistant"]
            return texts(messages) == expected and all(map(status_of, replies))

        stored = await eventually(self.stored, has_ended)
        for tab in tabs:
            await tab.until(lambda view: view.idle and view.messages == stored)
        return stored


@pytest.fixture
def room(server, browser):
    return Room(server, browser)


def shows(text):
    return lambda view: text in view.texts


def numbers(first, last):
    return "".join(f" {number}" for number in range(first, last + 1))


async def send_frame(tab, frame):
    await tab.run("(frame) => void tab.agent.send(JSON.stringify(frame))", frame)


@pytest.mark.smoke
async def test_stop_really_stops(room, model):
    model.will(numbers(1, 20), Pause(), numbers(21, 200))
    one, two = await room.open(), await room.open()
    await one.send("Count.")
    await two.until(shows(numbers(1, 20)))
    await one.stop()
    await eventually(lambda: model.requests[0].closed)
    stored = await room.agreed(["Count.", numbers(1, 20)], one, two)
    assert status_of(stored[1]) == "stopped"
    await one.reload()
    assert (await one.view()).messages == stored


async def test_resuming_twice_shows_each_number_once(room, model):
    first, second, third = Pause(), Pause(), Pause()
    model.will(numbers(1, 30), first, numbers(31, 60), second, numbers(61, 99), third, " 100")
    sender = await room.open()
    await sender.send("Count.")
    await first.reached()
    late = await room.open()
    await late.until(shows(numbers(1, 30)))
    await late.run("() => { tab.begin('resumeStream'); tab.begin('resumeStream'); }")
    first.resume()
    await late.until(shows(numbers(1, 60)))
    await late.go_offline()
    second.resume()
    await late.go_online()
    view = await late.until(shows(numbers(1, 99)))
    assert view.texts == ["Count.", numbers(1, 99)]
    third.resume()
    stored = await room.agreed(["Count.", numbers(1, 100)], late, sender)
    assert [part["type"] for part in stored[1]["parts"]] == ["step-start", "text"]


@pytest.mark.smoke
async def test_an_approved_call_shows_its_result_in_every_tab(room, model, tmp_path):
    model.will("Asking.", Call("write_line", {"path": str(tmp_path / "lines")}))
    model.will("It is", pause := Pause(), " written.")
    one, two = await room.open(), await room.open()
    await one.ask("Write.")
    await two.approve()
    await pause.reached()
    late = await room.open()
    await one.go_offline()
    await one.go_online()
    for tab in (one, two, late):
        view = await tab.until(shows("Asking.\n\nIt is"))
        assert [call["output"] for call in view.tools()] == ["Written."]
    # Without this frame, about one reconnect in ten doubles the text.
    assert sum(bool(frame.get("goesOn")) for frame in await one.frames()) == 1
    pause.resume()
    await room.agreed(["Write.", "Asking.\n\nIt is written."], one, two, late)
    await one.until(lambda view: view.idle and not view.recovering)
    assert (tmp_path / "lines").read_text() == "line\n"
    assert (await two.view()).errors == []


async def test_a_scheduled_turn_waits_for_the_users(room, model):
    model.will("First", pause := Pause(), " reply.").will("Second reply.")
    one, two = await room.open(), await room.open()
    await one.send("From the user.")
    await pause.reached()
    await two.call("respond_soon", "From a schedule.")
    await eventually(room.stored, lambda messages: "From a schedule." in texts(messages))
    assert await two.call("is_replying") and len(model.requests) == 1
    pause.resume()
    expected = ["From the user.", "First reply.", "From a schedule.", "Second reply."]
    await room.agreed(expected, one, two)
    assert [each["content"] for each in model.requests[1].messages[1:]] == expected[:3]


async def test_offline_while_the_reply_ends(room, model):
    model.will("The first half,", pause := Pause(), " and the second.")
    tab = await room.open()
    await tab.send("Tell me.")
    await tab.until(shows("The first half,"))
    await tab.go_offline()
    pause.resume()
    expected = ["Tell me.", "The first half, and the second."]
    await room.agreed(expected)
    await tab.go_online()
    await room.agreed(expected, tab)


async def test_the_handler_raises(room, model, server):
    model.will("Fine.")
    one, two = await room.open(), await room.open()
    await one.ask("raise after 0")
    await room.agreed(["raise after 0", ""], one, two)
    view = await one.ask("raise after 3")
    expected = ["raise after 0", "", "raise after 3", "chunk0 chunk1 chunk2 "]
    assert status_of((await room.agreed(expected, one, two))[3]) == "failed"
    frames = await one.frames()
    failures = [frame for frame in frames if frame.get("error")]
    assert [(each["done"], each["body"]) for each in failures] == [(True, e) for e in view.errors]
    assert len(failures) == 2 and MARKER not in str(frames)
    server.wait_for_output(view.errors[0].removeprefix("Internal error (id ").rstrip(")"))
    await one.ask("Again.")
    await room.agreed([*expected, "Again.", "Fine."], one, two)


async def test_read_only_means_read_only(room, model):
    model.will(Call("write_line"), Call("timezone")).will("Still", pause := Pause(), " here.")
    writer, reader = await room.open(), await room.open(query={"readonly": "1"})
    await writer.ask("Go.")
    before = await room.agreed(["Go.", ""], writer, reader)
    refused = 0

    async def is_refused(action):
        nonlocal refused
        await action
        refused += 1
        await eventually(reader.frames, lambda frames: str(frames).count("is readonly") == refused)

    for action in (reader.approve, reader.deny, reader.clear):
        await is_refused(action())
        assert await room.agreed(["Go.", ""], reader) == before
    await is_refused(reader.set_messages([user_message("x", "Forged.")]))
    await is_refused(reader.send("Hello?"))
    assert await room.agreed(["Go.", ""], reader) == before
    await is_refused(reader.tool_result("UTC"))
    assert (await room.stored(), len(model.requests)) == (before, 1)
    await writer.send("Never mind.")
    await reader.until(shows("Still"))
    await is_refused(reader.stop())
    pause.resume()
    await room.agreed(["Go.", "", "Never mind.", "Still here."], writer, reader)


@pytest.mark.parametrize("approval_first", [True, False])
async def test_a_client_tool_and_an_approval_together(room, model, tmp_path, approval_first):
    model.will(Call("timezone"), Call("write_line", {"path": str(tmp_path / "lines")}))
    model.will("Both done.")
    tab = await room.open()
    assert len((await tab.ask("Go.")).tools()) == 2
    first, second = [tab.approve, lambda: tab.tool_result("UTC")][:: 1 if approval_first else -1]
    await first()
    await tab.until(lambda view: view.tools("output-available") and view.idle)
    assert len(model.requests) == 1
    await second()
    await room.agreed(["Go.", "Both done."], tab)
    assert [each["content"] for each in model.requests[1].messages[-2:]] == ["UTC", "Written."]
    assert (len(model.requests), (tmp_path / "lines").read_text()) == (2, "line\n")
    assert (await tab.view()).errors == []


async def test_two_tabs_that_both_answer_a_client_tool_get_one_reply(room, model):
    model.will(Call("timezone")).will("Noon.")
    one, two = [await room.open(tools={"timezone": "UTC"}) for _ in range(2)]
    await one.send("Time?")
    await room.agreed(["Time?", "Noon."], one, two)
    assert len(model.requests) == 2


async def test_sending_from_a_second_tab(room, model):
    model.will("1").will("2", pause := Pause()).will("3").will("3 again").will("1 anew")
    one, two = await room.open(), await room.open()
    await one.ask("a")
    await two.send("b")
    await one.until(shows("2"))
    await one.send("c")
    await eventually(room.stored, lambda messages: "c" in texts(messages))
    pause.resume()
    stored = await room.agreed(["a", "1", "b", "2", "c", "3"], one, two)
    await send_frame(two, chat_request("again", *stored[:3]))
    await eventually(
        two.frames, lambda frames: any(each.get("outcome") == "skipped" for each in frames)
    )
    assert (await room.stored(), len(model.requests)) == (stored, 3)
    await two.regenerate()
    await room.agreed(["a", "1", "b", "2", "c", "3 again"], one, two)
    await one.send("A", messageId=stored[0]["id"])
    await room.agreed(["A", "1 anew"], one, two)


async def test_an_approval_in_an_earlier_message(room, model):
    model.will(Call("refund", {"amount": 500})).will("Not yet.").will("Approved.")
    one, two = await room.open(), await room.open()
    await one.ask("Refund.")
    await one.ask("News?")
    await two.approve()
    stored = await room.agreed(["Refund.", "", "News?", "Not yet.", "Approved."], one, two)
    assert calls_in(*stored)[0]["output"] == "Refunded 500."


@pytest.mark.parametrize("seed", range(2))
async def test_any_mix_of_actions_leaves_the_tabs_agreeing(room, model, seed):
    dice, calls = random.Random(seed), [Call("write_line"), Call("timezone"), Call("lookup", "{}")]
    model.otherwise = lambda request: [
        *("some", 0.05, " words", 0.05, *dice.choices(calls, k=dice.choice([0, 0, 1, 2])))
    ]
    tabs = [await room.open(tools={"timezone": "UTC"}) for _ in range(2)]
    for number in range(20):
        tab, action = dice.choice(tabs), dice.choice("ssssaaaxonr")
        view = await tab.view()
        if action == "s":
            await tab.run("(text) => tab.begin('sendMessage', { text })", f"message {number}")
        elif action == "a" and (asking := view.tools("approval-requested")):
            answer = {"id": asking[0]["approval"]["id"], "approved": dice.random() < 0.7}
            await tab.run("(answer) => tab.begin('addToolApprovalResponse', answer)", answer)
        elif action == "x":
            await tab.stop()
        elif action == "o":
            await tab.go_offline()
            await tab.go_online()
        elif action == "n":
            await tab.reload()
        elif action == "r" and view.idle and view.messages:
            await tab.regenerate()
        await asyncio.sleep(dice.choice([0, 0.05, 0.2]))

    async def everything():
        return await room.stored(), [await tab.view() for tab in tabs]

    await eventually(
        everything, lambda seen: all(v.idle and v.messages == seen[0] for v in seen[1])
    )


async def test_the_terminal_asks_for_an_approval(room, model, server):
    model.will(Call("write_line")).will("It is written.")
    command = ("chat", f"shop/{room.name}", "--url", server.url)
    status, output, errors = await roost(*command, input=b"Write.\ny\n")
    assert (status, "It is written." in output) == (0, True), errors
    assert calls_in(*await room.stored())[0]["output"] == "Written."


async def test_a_reply_goes_on_when_its_actor_is_killed(room, model, server):
    model.will("Looking.", Call("lookup", {"order": 1})).will("Lost", Pause())
    model.will("Found", pause := Pause(), " it.")
    one, two = await room.open(), await room.open()
    await one.send("Find.")
    await two.until(shows("Looking.\n\nLost"))
    os.kill(await asyncio.to_thread(server.actor_pid, f"shop/{room.name}"), signal.SIGKILL)
    for tab in (one, two):
        await tab.until(shows("Looking.\n\nFound"))
    pause.resume()
    await room.agreed(["Find.", "Looking.\n\nFound it."], one, two)
    assert (len(model.requests), (await one.view()).errors) == (3, [])


async def test_a_reply_that_starts_again_and_ends_while_its_tabs_are_offline(room, model, server):
    model.will("Looking.", Call("lookup", {"order": 1})).will("Lost", Pause()).will("Found it.")
    tabs = await room.open(), await room.open()
    await tabs[0].send("Find.")
    for tab in tabs:
        await tab.until(shows("Looking.\n\nLost"))
        await tab.go_offline()
    os.kill(await asyncio.to_thread(server.actor_pid, f"shop/{room.name}"), signal.SIGKILL)
    await room.agreed(["Find.", "Looking.\n\nFound it."])
    for tab in tabs:
        await tab.go_online()
    await room.agreed(["Find.", "Looking.\n\nFound it."], *tabs)


async def test_a_reply_goes_on_when_only_the_ingress_is_killed(room, model, server):
    model.will("Looking.", Call("lookup", {"order": 1})).will("Lost", Pause())
    model.will("Found", pause := Pause(), " it.")
    one, two = await room.open(), await room.open()
    await one.send("Find.")
    await two.until(shows("Looking.\n\nLost"))
    os.kill(await asyncio.to_thread(server.ingress_pid), signal.SIGKILL)
    for tab in (one, two):
        # A client that has reconnected shows the rest as a message of its own until the end.
        view = await tab.until(lambda view: view.texts[-1].endswith("Found"))
        assert "".join(view.texts).replace("\n", "") == "Find.Looking.Found"
    pause.resume()
    await room.agreed(["Find.", "Looking.\n\nFound it."], one, two)
    assert len(model.requests) == 3


async def test_a_clear_and_an_approved_call_through_a_power_cut(
    room, model, server, browser, tmp_path
):
    cleared, lines = Room(server, browser), tmp_path / "lines"
    model.will("Old words", Pause())
    one, two = await cleared.open(), await cleared.open()
    await one.send("Old question.")
    await two.until(shows("Old words"))
    await two.clear()
    await eventually(lambda: model.requests[0].closed)
    await cleared.agreed([], one, two)
    await one.reload()
    await cleared.agreed([], one)

    model.will(Call("write_line", {"path": str(lines), "seconds": 600})).will("I cannot tell.")
    tab = await room.open()
    (call,) = (await tab.ask("Write.")).tools()
    await tab.approve()
    await eventually(lambda: lines.exists() and lines.read_text())
    await asyncio.to_thread(server.kill_everything)
    await asyncio.to_thread(server.start)
    stored = await room.agreed(["Write.", "I cannot tell."], tab)
    assert calls_in(*stored)[0]["errorText"] == INTERRUPTED
    assert INTERRUPTED in model.requests[-1].last["content"]
    again = {"type": "cf_agent_tool_approval", "toolCallId": call["toolCallId"], "approved": True}
    await send_frame(tab, again)
    assert not await tab.call("is_replying")
    assert lines.read_text() == "line\n"

    model.will("New words.")
    await one.until(lambda view: view.connected)
    await cleared.agreed([], one, two)
    await one.ask("New question.")
    await cleared.agreed(["New question.", "New words."], one, two)
    assert "Old" not in str(model.requests[-1].messages)


async def test_an_edit_and_a_regeneration_can_be_gone_back_from(room, model):
    async def switch_to_first(tab, place):
        id = (await room.stored())[place]["id"]
        frames = map(json.loads, await tab.run("() => tab.frames"))
        versions = [each["versions"] for each in frames if each["type"] == "roost_versions"][-1]
        assert versions[id][1:] == [id]
        await tab.run("(id) => tab.agent.call('switch_version', [id])", versions[id][0])

    model.will("One.").will("Two.").will("Three.")
    one, two = await room.open(), await room.open()
    await one.send("Hi.")
    prompt, _ = await room.agreed(["Hi.", "One."], one, two)
    await one.run("() => tab.begin('regenerate')")
    await room.agreed(["Hi.", "Two."], one, two)
    await one.run("(id) => tab.begin('sendMessage', {text: 'Ho.', messageId: id})", prompt["id"])
    await room.agreed(["Ho.", "Three."], one, two)

    await switch_to_first(two, 0)
    await room.agreed(["Hi.", "Two."], one, two)
    await switch_to_first(one, 1)
    await room.agreed(["Hi.", "One."], one, two)


@pytest.mark.parametrize("overlap", ["steer", "interrupt"])
async def test_a_message_during_a_reply_changes_its_course(room, model, overlap):
    room.name = f"{overlap}-{room.name}"
    model.will("Looking.", pause := Pause(), Call("lookup", {"order": 1})).will("Voilà.")
    one, two = await room.open(), await room.open()
    await one.send("Find it.")
    await one.until(shows("Looking."))
    await one.send("In French.")
    await eventually(room.stored, lambda messages: "In French." in texts(messages))
    pause.resume()

    stored = await room.agreed(["Find it.", "Looking.", "In French.", "Voilà."], one, two)

    assert status_of(stored[1]) == {"steer": "completed", "interrupt": "stopped"}[overlap]
    assert len(model.requests) == 2


async def test_sub_agents_are_shown_live_and_ask_for_approval(server, browser, model):
    async def shown(tab):
        runs = await tab.run(
            "() => Object.values(tab.runs).flat().sort((a, b) => a.order - b.order)"
        )
        parts = [[p.get("text") or p.get("state") for p in run["parts"]] for run in runs]
        return [[run["status"], *filter(None, each)] for run, each in zip(runs, parts, strict=True)]

    script = {"a": [["One", pause := Pause(), " two."]], "b": [["May I?", Call("sign")], "Signed."]}
    play(SimpleNamespace(model=model), {"Go.": [[ask(n, "ask_deputy") for n in "ab"]], **script})
    tab = await browser.open(server.url, "chief", uuid.uuid4().hex)
    await tab.send("Go.")
    live = [["running", "One"], ["running", "May I?", "approval-requested"]]
    await eventually(lambda: shown(tab), live)
    await tab.reload()
    await eventually(lambda: shown(tab), live)

    await tab.go_offline()
    pause.resume()
    await tab.go_online()
    await tab.approve()

    view = await tab.until(lambda view: view.idle and "One two. May I?\n\nSigned." in view.texts)
    whole = [["completed", "One two."], ["completed", "May I?", "output-available", "Signed."]]
    assert await shown(tab) == whole
    assert set(view.errors) <= {"WebSocket closed mid-stream"}
    assert set(await tab.run("() => tab.runs")) == {c["toolCallId"] for c in view.tools()[:2]}
    await tab.reload()
    await eventually(lambda: shown(tab), whole)
