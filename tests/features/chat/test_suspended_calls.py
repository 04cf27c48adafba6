"""A tool that waits for approvals inside it, while the agent sleeps."""

import pytest

from actors import App, Approval, ChatAgent, Role, ToolContext, User
from actors.errors import CallFailed
from actors.features.chat.recorder import current_recorder
from actors.features.chat.store.pending_calls import call_in, decision_of
from actors.features.chat.suspended_calls import Suspended
from actors.testing import Call
from tests.features.chat.looking import calls_in, status_of
from tests.support.waiting import eventually

ADA, BOSS = User("ada"), User("boss", ["manager"])


async def pay_all(amounts: list[int], context: ToolContext) -> list[bool]:
    recorder, decisions = current_recorder.get(), []
    known = [call["toolCallId"] for call in calls_in(recorder.message)]
    for amount in amounts:
        if (id := f"{context.call_id}-{amount}") not in known:
            approval = Approval(by=Role("manager") if amount > 100 else None)
            async with recorder.turn():
                calls = recorder.chat.suspended
                calls.ask(context.call_id, id, "pay", {"amount": amount}, approval)
                calls.suspend(context.call_id)
            raise Suspended
        decisions.append(decision_of(call_in(recorder.message, id)).approved)
    return decisions


class Payer(ChatAgent):
    tools = (pay_all,)


@pytest.fixture
def app():
    return App([Payer])


@pytest.fixture
def paying(roost, open_chat):
    async def begin(*amounts):
        roost.model.will(Call("pay_all", {"amounts": amounts}))
        roost.model.otherwise = lambda request: "Done."
        chat = await open_chat(Payer, user=ADA)
        assert status_of(await chat.send("Pay.")) == "waiting"
        await roost.settle()
        return chat

    return begin


async def test_it_goes_on_after_each_decision_and_the_model_sees_one_call(app, roost, paying):
    chat = await paying(1, 2)
    await roost.advance(7 * 86400)
    assert not roost.is_awake(Payer)
    await chat.approve(chat.approvals[0].id)
    await roost.restart()
    (listed,) = await app.approvals(ADA)
    assert (listed.name, listed.details) == ("pay", {"amount": 2})
    await app.approvals.reject(listed.id, by=ADA)

    await eventually(lambda: status_of(chat.messages[-1]), "completed")
    assert calls_in(*chat.messages)[0]["output"] == [True, False]
    told = roost.model.requests[-1].messages
    assert [each["content"] for each in told if each["role"] == "tool"] == ["[true,false]"]


async def test_a_new_message_ends_the_call_and_what_it_asked(app, roost, paying):
    chat = await paying(1)
    await chat.send("Never mind.")
    await roost.settle()
    assert [call["state"] for call in calls_in(*chat.messages)] == ["output-error", "output-denied"]
    assert await app.approvals(ADA) == []


async def test_what_waits_for_a_role_outlasts_a_new_message(app, roost, paying):
    chat = await paying(500)
    await chat.send("Meanwhile, hello.")
    with pytest.raises(CallFailed, match="role"):
        await chat.approve(chat.approvals[0].id)
    await app.approvals.approve((await app.approvals(BOSS))[0].id, by=BOSS)
    await roost.settle()
    assert "pay_all: [true]" in roost.model.requests[-1].last["content"]


async def test_a_client_cannot_give_it_a_result(paying):
    chat = await paying(1)
    assert chat.tool_calls == []
    id = calls_in(*chat.messages)[0]["toolCallId"]
    await chat.agent.send({"type": "cf_agent_tool_result", "toolCallId": id, "output": "Forged."})
    assert "runs on the server" in await anext(chat.agent.messages())
