"""A program that asks sub-agents."""

from itertools import count

import pytest

from actors import App, ChatAgent, CodeMode, Owner, SubAgents
from actors.client import Chat
from actors.testing import Call, Pause, Sandbox
from tests.features.chat.looking import calls_in, status_of, texts
from tests.features.chat.shop.app import EFFECTS
from tests.features.chat.sub_agents.team import ADA, WEEK, Researcher, play
from tests.support.waiting import eventually


class Coder(ChatAgent):
    access = Owner()
    features = (CodeMode(), SubAgents(max_running=2))
    tools = (Researcher.as_tool("ask"), Researcher.as_tool("ask_if_allowed", approval=True))

    def runs(self):
        return [run.state for run in SubAgents.of(self).runs.all()]

    def stored(self):
        return self.messages


app, CODER = App([Coder]), Coder.named("ada")
BUY = Call("buy", {"amount": 5})
BOTH = "await asyncio.gather(ask('a'), ask('b'))"


@pytest.fixture
async def roost():
    EFFECTS.clear()
    async with Sandbox(app) as roost:
        yield roost


@pytest.fixture
async def chat(roost):
    async with Chat(await roost.connect(Coder, "ada", user=ADA)) as chat:
        yield chat


def program(code):
    return {"Go.": [Call("run_code", {"code": f"import asyncio\n{code}"})]}


async def assert_nothing_waits():
    assert await app.approvals(ADA) == []
    assert all(call["state"].startswith("output-") for call in calls_in(*await CODER.stored()))


async def test_they_work_in_parallel(roost, chat):
    play(roost, program(BOTH) | {"a": [[pause := Pause(), "A"]], "b": ["B"]})
    reply = chat.send("Go.")
    await eventually(CODER.runs, ["running", "completed"], seconds=20)
    pause.resume()

    assert texts([await reply]) == ['["A","B"]']
    assert roost.model.requests[0].tools == ["run_code"]


async def test_more_than_may_run_take_turns_up_to_the_most_for_a_reply(roost, chat, monkeypatch):
    monkeypatch.setattr("actors.features.chat.sub_agents.feature._MOST_KEPT", 5)
    code = "print(len(await asyncio.gather(*[ask(x) for x in 'abcde'])))\nawait ask('f')"
    play(roost, program(code))

    (told,) = texts([await chat.send("Go.")])

    assert "One reply may ask 5 sub-agents." in told and "are not undone: ask (5)" in told


async def test_approvals_of_the_call_and_within_it_can_wait_a_week(roost, chat):
    play(roost, program("await ask_if_allowed('a') + await ask('b')") | {"a": [BUY], "b": ["B"]})
    reply = await chat.send("Go.")
    for name in ("ask_if_allowed", "buy"):
        await roost.advance(WEEK)
        assert status_of(reply) == "waiting" and not roost.is_awake(Coder, "ada")
        (asked,) = chat.approvals
        assert asked.name == name
        reply = await chat.approve(asked.id)

    assert (texts([reply]), EFFECTS) == (["Bought.B"], [5])
    await assert_nothing_waits()


@pytest.mark.parametrize("how", ["stop", "write"])
async def test_they_are_stopped_with_the_program(roost, chat, how):
    other = [[Pause()]] if how == "stop" else [BUY]
    play(roost, program(BOTH) | {"a": [BUY], "b": other})
    reply = chat.send("Go.")
    await eventually(lambda: chat.approvals, seconds=20)
    if how == "stop":
        await CODER.stop_reply()
    else:
        await reply
        await chat.send("Never mind.")
    await roost.settle()

    assert await CODER.runs() == ["aborted"] * 2
    await assert_nothing_waits()


async def test_one_that_waits_is_stopped_when_the_program_fails(roost, chat):
    play(roost, program("await asyncio.gather(ask('a'), ask(''))") | {"a": [BUY]})

    assert "must not be empty" in texts([await chat.send("Go.")])[0]
    await roost.settle()
    assert await CODER.runs() == ["aborted"]
    await assert_nothing_waits()


async def test_a_crash_at_any_commit_asks_each_once():
    for commits in count(1, 2):
        EFFECTS.clear()
        async with Sandbox(app) as roost, Chat(await roost.connect(Coder, "ada", user=ADA)) as chat:
            play(roost, program(BOTH) | {"a": [BUY], "b": ["B"]})
            roost.crash_after_commits(commits, Coder)
            chat.send("Go.")
            await roost.advance(30)
            assert len(await app.approvals(ADA)) == 1
            answer = {"toolCallId": chat.approvals[0].id, "approved": True, "autoContinue": True}
            await chat.agent.send({"type": "cf_agent_tool_approval", **answer})
            await roost.advance(30)
            was_killed, roost.store.after_commit = roost.store.after_commit is None, None

            assert texts(await CODER.stored()) == ["Go.", '["Bought.","B"]'], commits
            assert (await CODER.runs(), EFFECTS) == (["completed"] * 2, [5])
        if not was_killed:
            break
    assert commits > 10
