"""`/_agui`, through AG-UI's own `HttpAgent`, which checks each event and their order."""

import asyncio

import pytest

from actors.testing import Call, Failure, Pause, Thought
from tests.ingress.plain_http.desk.app import Desk
from tests.ingress.plain_http.kit import DESK, NEW_AG_UI_AGENT, script, until_status
from tests.support.waiting import eventually

HI = {"role": "user", "content": "Hi"}


@pytest.fixture
async def run(roost, node):
    await node.run(NEW_AG_UI_AGENT, roost.url + DESK)
    return lambda message=None, **options: node.run("run", message, options)


def said(result):
    return [(each["role"], each.get("content") or "") for each in result["messages"][1:]]


async def test_thoughts_text_and_both_kinds_of_tools(roost, run):
    first = [Thought("Hm."), "Looking.", Call("lookup", {"order": 7})]
    script(roost, first, [Call("paint", {"color": "red"})], "Done.")
    tools = [{"name": "paint", "description": "Paint the page.", "parameters": {"type": "object"}}]
    result = await run(HI, tools=tools)
    [call] = result["messages"][-1]["toolCalls"]
    assert call["function"] == {"name": "paint", "arguments": '{"color":"red"}'}
    assert result["last"]["outcome"] == {"type": "success", "pendingToolCallIds": [call["id"]]}
    result = await run({"role": "tool", "toolCallId": call["id"], "content": "ok"}, tools=tools)
    assert said(result) == [
        ("reasoning", "Hm."),
        ("assistant", "Looking."),
        ("tool", "Order 7 has shipped."),
        ("assistant", ""),
        ("tool", "ok"),
        ("assistant", "Done."),
    ]


@pytest.mark.parametrize(
    ("entry", "refunded"),
    [
        ({"status": "resolved", "payload": {"approved": True}}, 5),
        ({"status": "resolved", "payload": {"approved": False}}, 0),
        ({"status": "cancelled"}, 0),
    ],
)
async def test_an_approval_is_an_interrupt(roost, run, entry, refunded):
    script(roost, [Call("refund", {"amount": 5})], "Done.")
    [interrupt] = (await run(HI))["last"]["outcome"]["interrupts"]
    result = await run(resume=[entry | {"interruptId": interrupt["id"]}])
    outcome = "Refunded." if refunded else "The call was not approved."
    assert said(result)[1:] == [("tool", outcome), ("assistant", "Done.")]
    assert await Desk.named("a").refunded() == refunded


async def test_a_crash_takes_back_the_lost_text(roost, run):
    script(roost, ["Lost", pause := Pause()], "Kept.")
    running = asyncio.create_task(run(HI))
    await pause.reached()
    await roost.crash(Desk, "a")
    assert said(await running) == [("assistant", "Kept.")]


async def test_a_failure_is_an_error_and_aborting_stops_the_reply(roost, node, run):
    script(roost, [Failure("No.", status=400)], ["One", Pause()])
    assert (await run(HI))["last"]["type"] == "RUN_ERROR"
    await node.run("(message) => void run(message).catch(() => {})", HI)
    await eventually(lambda: node.run("() => agent.messages.at(-1).content"), lambda t: t == "One")
    await node.run("() => agent.abortRun()")
    await until_status("stopped")


async def test_a_result_need_not_be_the_last_message(roost, node, run):
    """Clients put it right after its call, so it may come before the step's later text."""
    script(roost, [Call("timezone")], "Done.")
    [call] = (await run(HI))["last"]["outcome"]["pendingToolCallIds"]
    content = [{"type": "text", "text": "UTC"}]
    result = {"id": "r", "role": "tool", "toolCallId": call, "content": content}
    await node.run("(message) => agent.addMessage(message)", result)
    assert said(await run({"role": "assistant", "content": "Wait."}))[-1] == ("assistant", "Done.")
    assert roost.model.requests[-1].messages[-1]["content"] == "UTC"


async def test_a_result_that_comes_with_the_next_message_is_kept(roost, node, run):
    script(roost, [Call("timezone")], "Noon.", "Bye.")
    [call] = (await run(HI))["last"]["outcome"]["pendingToolCallIds"]
    result = {"id": "r", "role": "tool", "toolCallId": call, "content": "UTC"}
    await node.run("(message) => agent.addMessage(message)", result)
    assert said(await run(HI | {"content": "When?"}))[-1] == ("assistant", "Noon.")
    assert [each["content"] for each in roost.model.requests[-1].messages[-2:]] == ["UTC", "When?"]
    unknown = result | {"id": "s", "toolCallId": "x"}
    await node.run("(message) => agent.addMessage(message)", unknown)
    assert said(await run(HI))[-1] == ("assistant", "Bye.")
