"""Finished steps and calls are never repeated, wherever the agent dies."""

import asyncio
import random
from collections import Counter

import msgspec
import pytest

from actors import App, Approval, ChatAgent, ToolContext, tool
from actors.errors import RoostError
from actors.features.chat.conversation import INTERRUPTED
from actors.features.chat.overlap import MODES
from actors.features.chat.store.request_queue import ChatRequest
from actors.storage.head import ISOLATED
from actors.testing import Call, Pause
from tests.features.chat.looking import calls_in, status_of, texts
from tests.features.chat.shop.app import EFFECTS, Shop
from tests.support.waiting import eventually


class Careful(ChatAgent):
    @tool(approval=True, idempotent=True)
    async def charge(self, context: ToolContext) -> str:
        EFFECTS.append(context.idempotency_key)
        await asyncio.sleep(60 if len(EFFECTS) == 1 else 0)
        return "Charged."


class Crowded(Shop):
    placement = "shared"
    turn_seconds = 0.2
    kill = None

    @tool(idempotent=True)
    async def crash_again(self) -> None:
        await self.crash()

    @tool
    async def crash(self) -> None:
        EFFECTS.append(self._roost.host.only)
        await Crowded.kill(Crowded, self.name)

    @tool
    async def hang(self) -> None:
        self.state.refunded = 1
        await asyncio.Event().wait()

    @tool(approval=Approval(when=lambda: asyncio.Event().wait()))
    def undecided(self) -> None: ...

    async def on_chat(self, reply):
        if self.name == "deadly":
            await self.crash()
        await super().on_chat(reply)


@pytest.fixture
def app():
    return App([Shop, Careful, Crowded])


@pytest.fixture(autouse=True)
def kill(roost, monkeypatch):
    monkeypatch.setattr(Crowded, "kill", roost.crash)


async def last_reply(roost, name):
    async def ended():
        await roost.settle(0.05)
        messages = await Crowded.named(name).stored()
        return "status" in messages[-1].get("metadata", {}) and messages[-1]

    return await eventually(ended)


@pytest.mark.parametrize("how", ["crash", "sleep"])
async def test_a_reply_goes_on_from_its_last_step(roost, open_chat, how):
    roost.model.will("Looking.", Call("refund", {"amount": 5})).will("Lost", pause := Pause())
    roost.model.will("Done.")
    chat = await open_chat()
    reply = chat.send("Refund.")
    await pause.reached()
    await getattr(roost, how)(Shop)
    await roost.settle(10)
    assert texts([await reply]) == ["Looking.\n\nDone."]
    assert (len(EFFECTS), len(roost.model.requests)) == (1, 3)
    assert chat.messages == await Shop.named("default").stored()


async def test_a_reply_goes_on_with_no_client_to_wake_it(roost):
    roost.model.will(pause := Pause()).will("Here.").will("And here.")
    await Shop.named("a").respond("One.")
    await Shop.named("a").respond("Two.")
    await pause.reached()
    await roost.restart(down_for=60)
    await eventually(lambda: len(roost.model.requests) == 3)
    await roost.settle()
    assert texts(await Shop.named("a").stored()) == ["One.", "Here.", "Two.", "And here."]


async def test_an_idempotent_call_runs_again_with_the_same_key(roost, open_chat):
    roost.model.will(Call("charge")).will("Done.")
    chat = await open_chat(Careful)
    await chat.send("Pay.")
    reply = chat.approve(chat.approvals[0].id)
    await eventually(lambda: EFFECTS)
    await roost.crash(Careful)
    assert calls_in(await reply)[0]["output"] == "Charged."
    assert [EFFECTS[0]] * 2 == EFFECTS


async def test_a_reply_that_keeps_crashing_fails_and_the_chat_lives(roost):
    shop = Shop.named("a")
    roost.model.will("Begun.", Call("lookup", {"order": 1}))
    roost.model.otherwise = lambda request: Pause()
    await shop.respond("One.")
    for crashes in range(3):
        await eventually(lambda: len(roost.model.requests) == crashes + 2)  # noqa: B023
        await roost.crash(Shop, "a")
        await roost.settle(0.05)
    assert status_of((await shop.stored())[-1]) == "failed"
    assert "died 3 times" in (await shop.stored())[-1]["metadata"]["error"]
    roost.model.will("Fine.")
    assert await shop.ask("Two.") == "Fine."


@pytest.mark.parametrize("name", ["hang", "undecided"])
async def test_a_tool_that_passes_the_turn_deadline_fails_only_its_call(roost, open_chat, name):
    roost.model.will(Call(name), Call("lookup", {"order": 1})).will("Done.")
    chat = await open_chat(Crowded)
    late, other = calls_in(await chat.send("Go."))
    assert "turn_seconds" in late["errorText"] and other["state"] == "output-available"
    assert (texts(chat.messages), chat.agent.state) == (["Go.", "Done."], {"refunded": 0})


async def test_a_tool_that_crashes_a_shared_host_gets_its_agent_isolated(roost):
    roost.model.will(Call("crash_again"))
    await Crowded.named("a").respond("Go.")
    assert "died 3 times" in (await last_reply(roost, "a"))["metadata"]["error"]
    assert EFFECTS == [None, None, "crowded/a"]


async def test_so_does_one_that_is_never_repeated(roost):
    for _ in range(3):
        roost.model.will(Call("crash")).will("I cannot tell.")
        await Crowded.named("a").respond("Go.")
        assert status_of(await last_reply(roost, "a")) == "completed"
    assert EFFECTS == [None, None, "crowded/a"]


async def test_so_does_on_chat(roost):
    await Crowded.named("deadly").respond("Go.")
    await eventually(lambda: roost.settle(0.05), lambda _: len(EFFECTS) == 5)
    await eventually(lambda: roost.settle(0.05), lambda _: roost.is_awake(Crowded, "deadly"))
    await Crowded.named("deadly").wait_for_replies()
    assert EFFECTS == [None] * 4 + ["crowded/deadly"]


async def test_a_neighbours_crash_loop_does_not_fail_a_reply(roost):
    roost.model.otherwise = lambda request: Pause() if len(roost.model.requests) < 4 else "Done."
    await Crowded.named("a").respond("Go.")
    for crashes in range(3):
        await eventually(lambda: len(roost.model.requests) == crashes + 1)  # noqa: B023
        await roost.crash(Crowded, "a")
        await roost.settle(0.05)
    assert texts([await last_reply(roost, "a")]) == ["Done."]
    assert await roost.store.read_head("crowded/a", [ISOLATED]) == [None]


async def test_moves_do_not_count_as_crashes(roost):
    roost.model.otherwise = lambda request: Pause() if len(roost.model.requests) < 6 else "Done."
    await Shop.named("a").respond("One.")
    for moves in range(5):
        await eventually(lambda: len(roost.model.requests) == moves + 1)  # noqa: B023
        await roost.sleep(Shop, "a")
        await roost.settle(0.05)
    await Shop.named("a").wait_for_replies()
    assert texts(await Shop.named("a").stored()) == ["One.", "Done."]


def test_a_request_keeps_the_field_names_of_format_1():
    stored = b'{"action":"resume","in_place":true,"begun":["a"],"interruptions":2}'
    request = msgspec.json.decode(stored, type=ChatRequest)
    assert (request.tools_only, request.started_calls, request.crashes) == (True, ["a"], 2)


@pytest.mark.parametrize("commits", range(1, 6))
async def test_a_crash_at_any_commit_after_an_approval(roost, open_chat, commits):
    roost.model.will(Call("refund", {"amount": 500}))
    roost.model.otherwise = lambda request: "Done."
    chat = await open_chat()
    await chat.send("Refund.")
    await roost.settle()
    roost.crash_after_commits(commits, Shop)
    chat.approve(chat.approvals[0].id)
    await roost.settle(10)
    await chat.idle()
    (call,) = calls_in(*chat.messages)
    if call["state"] == "output-error":
        assert (call["errorText"], chat.agent.state) == (INTERRUPTED, {"refunded": 0})
        assert len(EFFECTS) <= 1
    else:
        assert (chat.agent.state, len(EFFECTS)) == ({"refunded": 500}, 1)
    assert texts(chat.messages) == ["Refund.", "Done."]


CALLS = [
    Call("lookup", {"order": 1}),
    Call("lookup", {"order": 404}),
    Call("refund", {"amount": 1}),
    Call("refund", {"amount": 500}),
    Call("write_line"),
    Call("timezone"),
]


@pytest.mark.parametrize("seed", range(12))
async def test_any_mix_of_actions_leaves_every_tab_with_the_same_valid_history(
    roost, open_chat, seed, monkeypatch
):
    monkeypatch.setattr(Shop, "overlap", MODES[seed % len(MODES)])
    dice, answered = random.Random(seed), []

    def answer(request):
        answered.append(request)
        calls = dice.choices(CALLS, k=dice.choice([0, 0, 1, 2, 3]))
        return ["a few words of text", *calls]

    roost.model.otherwise = answer
    tabs = [await open_chat() for _ in range(3)]
    started = []
    for number in range(60):
        place = dice.randrange(len(tabs))
        tab, action = tabs[place], dice.choice("sssaaaadrrxcckngeCy")
        try:
            if action == "s":
                started.append(tab.send(f"message {number}"))
            elif action in "ad" and tab.approvals:
                decide = tab.approve if action == "a" else tab.deny
                started.append(decide(dice.choice(tab.approvals).id))
            elif action == "r" and tab.tool_calls:
                started.append(tab.tool_result(dice.choice(tab.tool_calls).id, "UTC"))
            elif action == "x":
                await tab.stop()
            elif action == "c":
                await roost.crash(Shop)
            elif action == "k":
                roost.crash_after_commits(dice.randint(1, 4), Shop)
            elif action == "n":
                tabs[place] = await open_chat()
            elif action == "g":
                started.append(tab.regenerate())
            elif action == "e":
                await roost.sleep(Shop)
            elif action == "C" and dice.random() < 0.3:
                await tab.clear()
            elif action == "y":
                await Shop.named("default").say("An aside.")
        except RoostError:
            pass  # A tab may act on what has just changed, and is told so.
        for _ in range(dice.choice([0, 3, 20, 100, 400])):
            await asyncio.sleep(0)
    roost.store.after_commit = None
    await roost.settle(30)
    async with asyncio.timeout(30):
        await asyncio.gather(*started, return_exceptions=True)
        await roost.settle(30)
    stored = await Shop.named("default").stored()
    assert [tab.messages for tab in tabs] == [stored] * len(tabs)
    assert not any(tab.busy for tab in tabs)
    assert len({message["id"] for message in stored}) == len(stored)
    assert answered and len(answered) == len(roost.model.requests), "the model refused a history"
    assert set(Counter(EFFECTS).values()) <= {1}
    waiting = [call for call in calls_in(*stored) if call["state"] == "approval-requested"]
    listed = await roost.app.approvals.all()
    assert {each.key for each in listed} == {call["toolCallId"] for call in waiting}
