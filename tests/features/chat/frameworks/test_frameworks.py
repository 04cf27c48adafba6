"""LangGraph and the OpenAI Agents SDK, unmodified, as replies."""

import asyncio
from itertools import count

import agents
import pytest
from agents.tracing.processors import default_processor
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt

from actors.client import Chat
from actors.errors import CallFailed
from actors.features.chat.conversation import INTERRUPTED
from actors.protocol.ui_messages import text_of
from actors.testing import Call, Failure, Pause, Sandbox, Thought
from tests.features.chat.frameworks import shops
from tests.features.chat.frameworks.shops import EFFECTS, RESULTS, ByHand, Prebuilt, Sdk
from tests.features.chat.looking import calls_in, status_of
from tests.support.docs import examples
from tests.support.waiting import eventually

each_shop = pytest.mark.parametrize("shop", [Prebuilt, ByHand, Sdk])


@pytest.fixture
def app():
    EFFECTS.clear()
    RESULTS.clear()
    return shops.app


def outcomes(message):
    return [call.get("output") or call.get("errorText") for call in calls_in(message)]


async def until_it_ends(roost, chat, answer):
    """Answer whatever the reply waits for, and return it as it is stored."""

    async def ended():
        await roost.advance(5)
        last = chat.messages[-1]
        status = last.get("metadata", {}).get("status")
        if status == "waiting":
            for call in calls_in(last):
                if frame := answer(call):
                    await chat.agent.send({"toolCallId": call["toolCallId"], **frame})
        return status not in (None, "waiting")

    await eventually(ended)
    return (await chat.agent.fetch("get-messages"))[-1]


def approve(call):
    if call["state"] == "approval-requested":
        return {"type": "cf_agent_tool_approval", "approved": True, "autoContinue": True}
    return None


async def kill_at_every_commit(cls, model, answer, check):
    for commits in count(1):
        EFFECTS.clear()
        async with Sandbox(shops.app) as roost, Chat(await roost.connect(cls)) as chat:
            roost.model.otherwise = model
            roost.crash_after_commits(commits)
            chat.send("Go.")
            reply = await until_it_ends(roost, chat, answer)
            assert status_of(reply) == "completed", (commits, reply)
            assert len(EFFECTS) == len(set(EFFECTS)), commits
            check(reply)
            assert not [part for _, part in roost.store.parts if part == "reply-steps"]
            if roost.store.after_commit:
                assert commits > 8
                return


@pytest.mark.slow
@pytest.mark.parametrize("shop", [Prebuilt, shops.Nested, Sdk])
async def test_a_kill_at_every_commit_runs_no_tool_twice(shop):
    def check(reply):
        assert [p["text"] for p in reply["parts"] if "text" in p] == ["Let me see.", "All is done."]
        told = {
            call["type"][5:]: call.get("output") or call["errorText"] for call in calls_in(reply)
        }
        assert len(calls_in(reply)) == 3
        for name, result in {
            "charge": "Charged 5.",
            "ship": "Shipped.",
            "refund": "Refunded.",
        }.items():
            assert told[name] == INTERRUPTED or (told[name] == result and name in EFFECTS)

    await kill_at_every_commit(shop, shops.by_results, approve, check)


@pytest.mark.slow
async def test_an_agent_that_is_a_tool_survives_a_kill_at_every_commit():
    def model(request):
        if "sign_in" not in request.tools:
            return shops.by_results(request)
        return "Done." if request.last["role"] == "tool" else Call("ask", {"input": "Go."})

    def check(reply):
        assert (text_of(reply), outcomes(reply)[0]) == ("Done.", "All is done.")
        assert len(outcomes(reply)) == 4 and all(outcomes(reply))

    await kill_at_every_commit(shops.Reception, model, approve, check)


@pytest.mark.slow
async def test_each_interrupt_of_a_node_gets_its_own_answer_despite_kills():
    def answer(call):
        if call["input"]["value"] == "Age?":
            return {"type": "cf_agent_tool_result", "output": 7, "autoContinue": True}
        return (frame := approve(call)) and frame | {"approved": call["input"]["value"] == "One?"}

    def check(reply):
        assert text_of(reply) == "[True, False, 7]"

    await kill_at_every_commit(shops.Asking, None, answer, check)


@each_shop
async def test_streaming_history_the_gateway_and_the_result(shop, roost, open_chat):
    roost.model.will(Call("charge", {"euros": 5})).will("It is", pause := Pause(), " paid.")
    chat = await open_chat(shop)
    reply = chat.send("Pay.")
    await eventually(lambda: text_of(chat.messages[-1]), "It is")
    pause.resume()
    assert text_of(await reply) == "It is paid."
    assert (RESULTS[0].final_output if shop is Sdk else RESULTS[0]["messages"][-1].text) == (
        "It is paid."
    )
    assert (await reply)["metadata"]["usage"]["outputTokens"] == 4
    roost.model.will("Yes.")
    await chat.send("Really?")
    request = roost.model.requests[-1]
    said = [message["content"] or "" for message in request.messages]
    assert said == ["Pay.", "", "Charged 5.", "It is paid.", "Really?"]
    assert request.user == "developer" and request.agent.endswith("/default")


@each_shop
async def test_a_denied_call_does_not_run(shop, roost, open_chat):
    roost.model.will(Call("refund")).will("Sorry.")
    chat = await open_chat(shop)
    assert status_of(await chat.send("Refund.")) == "waiting"
    reply = await chat.deny(chat.approvals[0].id)
    assert [call["state"] for call in calls_in(reply)] == ["output-denied"]
    assert (text_of(reply), status_of(reply), EFFECTS) == ("Sorry.", "completed", [])


@each_shop
async def test_each_call_of_a_step_gets_its_own_answer(shop, roost, open_chat):
    refunds = [Call("refund", {"order": order}) for order in (1, 2, 3)]
    roost.model.will(Call("ship", {"seconds": 0.2}), *refunds).will("Done.")
    chat = await open_chat(shop)
    await chat.send("Go.")

    def answer(call):
        return (frame := approve(call)) and frame | {"approved": call["input"]["order"] != 2}

    reply = await until_it_ends(roost, chat, answer)
    assert sorted(EFFECTS) == ["refund 1", "refund 3", "ship"]
    assert sorted(map(str, outcomes(reply))) == ["None", "Refunded.", "Refunded.", "Shipped."]


async def test_a_tool_may_ask_twice(roost, open_chat):
    roost.model.will(Call("refund", {"twice": True})).will("Done.")
    chat = await open_chat(ByHand)
    await chat.send("Go.")
    assert status_of(await chat.approve(chat.approvals[0].id)) == "waiting"
    assert (status_of(await chat.deny(chat.approvals[0].id)), EFFECTS) == ("completed", [])


@each_shop
async def test_an_approval_after_a_later_message_is_reported_by_a_new_reply(shop, roost, open_chat):
    roost.model.will(Call("refund")).will("It is back.")
    chat = await open_chat(shop)
    await chat.send("Refund.")
    await shop.named("default").say("Meanwhile.")
    await eventually(lambda: len(chat.messages), 3)
    chat.approve(chat.approvals[0].id)
    await eventually(lambda: text_of(chat.messages[-1]), "It is back.")
    assert "refund: Refunded." in roost.model.requests[-1].last["content"]
    assert (EFFECTS, len(roost.model.requests)) == (["refund"], 2)


@each_shop
async def test_stop_ends_the_model_and_the_tools(shop, roost, open_chat):
    roost.model.will(Call("ship", {"seconds": 60})).will("One", pause := Pause(), " two")
    chat = await open_chat(shop)
    reply = chat.send("Ship.")
    await eventually(lambda: EFFECTS, ["ship"])
    await chat.stop()
    await reply
    await eventually(lambda: outcomes(chat.messages[-1]), [INTERRUPTED])
    chat.send("Count.")
    await pause.reached()
    await chat.stop()
    await eventually(lambda: roost.model.requests[-1].closed)


@each_shop
async def test_max_steps_holds(shop, roost, open_chat, monkeypatch):
    monkeypatch.setattr(shop, "max_steps", 2)
    roost.model.otherwise = lambda request: Call("ship")
    reply = await (await open_chat(shop)).send("Ship.")
    assert (outcomes(reply), RESULTS) == (["Shipped."] * 2, [None])


@each_shop
async def test_the_gateways_error_is_shown(shop, roost, open_chat):
    roost.model.will(Failure("The budget is spent.", 429))
    with pytest.raises(Exception, match="The budget is spent"):
        await (await open_chat(shop)).send("Hi.")


@each_shop
async def test_trying_again_repeats_no_call(shop, roost, open_chat):
    roost.model.will(Call("charge", {"euros": 5})).will(Failure("Down.")).will("Paid.")
    chat = await open_chat(shop)
    with pytest.raises(Exception, match="Down"):
        await chat.send("Pay.")
    assert text_of(await chat.retry()) == "Paid."
    assert roost.model.requests[-1].messages[-1]["content"] == "Charged 5."
    assert EFFECTS == ["charge"]


async def test_a_nodes_retry_policy_repeats_only_the_call_that_failed(roost, open_chat):
    calls = [Call("charge", {"euros": 5}), Call("ship", {"seconds": 0.3}), Call("track")]
    roost.model.will(*calls).will("Done.")
    await (await open_chat(shops.Retrying)).send("Go.")
    assert sorted(EFFECTS) == ["charge", "ship", "track", "track"]
    told = [each["content"] for each in roost.model.requests[-1].messages[-3:]]
    assert told == ["Charged 5.", "Shipped.", "Found."]


async def test_a_subgraph_may_be_invoked_from_a_thread(roost, open_chat):
    roost.model.will(Call("charge", {"euros": 5})).will(Call("refund")).will("Done.")
    chat = await open_chat(shops.Nested, "in-a-thread")
    await chat.send("Go.")
    reply = await chat.approve(chat.approvals[0].id)
    assert outcomes(reply) == ["Charged 5.", "Refunded."]


async def test_a_graphs_state_follows_the_history(roost, open_chat):
    chat = await open_chat(shops.Counting)
    assert text_of(await chat.send("a")) == "0 visits, 1 messages."
    await roost.crash(shops.Counting)
    assert text_of(await chat.send("b")) == "1 visits, 3 messages."
    assert text_of(await chat.regenerate()) == "1 visits, 3 messages."
    await chat.clear()
    await roost.settle()
    assert not [part for _, part in roost.store.parts if part.startswith("reply-")]
    assert text_of(await chat.send("c")) == "0 visits, 1 messages."


async def test_a_node_that_calls_tools_itself_fails_rather_than_repeat_one(roost, open_chat):
    reply = (await open_chat(shops.OwnToolNode)).send("Buy.")
    await eventually(lambda: EFFECTS, ["charge", "ship"])
    await roost.crash(shops.OwnToolNode)
    with pytest.raises(Exception, match="the tool charge a second time"):
        await reply
    assert EFFECTS == ["charge", "ship"]


@pytest.mark.parametrize(
    "call", [Call("transfer_to_clerk"), Call("ask", {"input": "Refund."})], ids=["handoff", "tool"]
)
async def test_other_agents_of_the_sdk_are_durable_and_send_no_traces(
    call, roost, open_chat, monkeypatch
):
    traces = []
    monkeypatch.setattr(type(default_processor()), "on_trace_start", traces.append)
    monkeypatch.setattr(type(default_processor()), "on_span_end", traces.append)
    roost.model.will(Call("sign_in")).will(call).will(Call("charge", {"euros": 1}))
    roost.model.will(Call("refund")).otherwise = lambda request: "Done."
    chat = await open_chat(shops.Reception)
    await chat.send("Hi.")
    await roost.crash(shops.Reception)
    reply = await until_it_ends(roost, chat, approve)
    assert (text_of(reply), EFFECTS) == ("Done.", ["sign_in", "charge", "refund"])
    assert {each["state"] for each in calls_in(reply)} == {"output-available"}
    assert RESULTS[-1].context_wrapper.context == {"customer": "ada"}
    assert traces == []
    with agents.trace("outside a reply"):
        assert len(traces) == 1


@pytest.mark.parametrize("name", ["langgraph.md", "openai-agents.md"])
async def test_the_manuals_example(name):
    page = {"__name__": __name__}
    exec(examples(name)[0], page)
    async with Sandbox(page["app"]) as roost, Chat(await roost.connect(page["Shop"])) as chat:
        roost.model.will(Call("charge", {"euros": 5})).will("Paid.")
        await chat.send("Pay.")
        reply = await chat.approve(chat.approvals[0].id)
        assert (outcomes(reply), text_of(reply)) == (["Charged 5 euros."], "Paid.")


def running(agent, monkeypatch):
    monkeypatch.setattr(Sdk, "agent_to_run", staticmethod(lambda: agent))
    return Sdk


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (StateGraph(MessagesState).add_node("node", lambda state: state), "must be compiled"),
        (agents.Agent("Finder", tools=[agents.WebSearchTool()]), "not a WebSearchTool"),
    ],
    ids=["uncompiled", "hosted"],
)
async def test_what_cannot_run_says_why(agent, words, open_chat, monkeypatch):
    with pytest.raises(CallFailed, match=words):
        await (await open_chat(running(agent, monkeypatch))).send("Hi.")


async def test_an_interrupt_can_ask_for_a_dict(open_chat, monkeypatch):
    def ask(state):
        return {"messages": [AIMessage(interrupt("Help?", response_schema=dict)["data"])]}

    chat = await open_chat(running(shops.one_node(ask), monkeypatch))
    await chat.send("Hi.")
    assert text_of(await chat.tool_result(chat.tool_calls[0].id, {"data": "Yes."})) == "Yes."


async def refuse_homework(context, agent, said):
    await asyncio.sleep(0.2)  # Time for a model that ran beside it to answer.
    return agents.GuardrailFunctionOutput(None, "homework" in str(said))


async def test_nothing_is_shown_of_an_answer_to_refused_input(roost, open_chat, monkeypatch):
    desk = shops.clerk.clone(name="Desk", input_guardrails=[agents.InputGuardrail(refuse_homework)])
    desk.handoffs = [shops.clerk.clone(handoffs=[desk])]
    chat = await open_chat(running(desk, monkeypatch))
    roost.model.will(Call("transfer_to_clerk")).will(Call("transfer_to_desk"))
    roost.model.will(Call("refund")).otherwise = lambda request: "Done."
    await chat.send("Refund.")
    assert (text_of(await chat.approve(chat.approvals[0].id)), EFFECTS) == ("Done.", ["refund"])

    with pytest.raises(CallFailed, match="A guardrail refused this message"):
        await chat.send("Do my homework.")
    assert (text_of(chat.messages[-1]), len(roost.model.requests)) == ("", 4)
    assert desk.input_guardrails[0].run_in_parallel


async def test_a_tripwire_is_still_the_sdks_error(roost, open_chat, monkeypatch):
    tutor = agents.Agent("Tutor", output_guardrails=[agents.OutputGuardrail(refuse_homework)])

    async def on_chat(self, reply):
        try:
            await reply.generate(tutor)
        except agents.OutputGuardrailTripwireTriggered as error:
            RESULTS.append((error.guardrail_result.agent_output, error.run_data.last_agent))
            raise

    monkeypatch.setattr(Sdk, "on_chat", on_chat)
    roost.model.will("Your homework.")
    with pytest.raises(CallFailed, match="A guardrail refused this answer"):
        await (await open_chat(Sdk)).send("Hi.")
    assert [("Your homework.", tutor)] == RESULTS


async def test_nothing_is_shown_of_a_refused_answer(roost, open_chat, monkeypatch):
    tutor = agents.Agent("Tutor", output_guardrails=[agents.OutputGuardrail(refuse_homework)])
    chat = await open_chat(running(agents.Agent("Desk", handoffs=[tutor]), monkeypatch))
    for answer in ("Your homework.", "A hint."):
        roost.model.will(Call("transfer_to_tutor")).will(Thought(f"I say: {answer}"), answer)

    chunks = []
    with pytest.raises(CallFailed, match="A guardrail refused this answer"):
        async for chunk in chat.send("Solve it."):
            chunks.append(chunk)
    assert chunks and "homework" not in str([chunks, await chat.agent.fetch("get-messages")])

    passed = await chat.send("Help me, then.")
    assert [part["text"] for part in passed["parts"] if "text" in part] == [
        "I say: A hint.",
        "A hint.",
    ]


async def test_an_answer_that_was_held_is_shown_once_after_any_crash(monkeypatch):
    def passes(context, agent, said):
        return agents.GuardrailFunctionOutput(None, False)

    tutor = agents.Agent("Tutor", output_guardrails=[agents.OutputGuardrail(passes)])

    async def on_chat(self, reply):
        await reply.generate(tutor)
        for name in "abcde":
            await reply.step(name, str, idempotent=True)

    def check(reply):
        assert text_of(reply) == "A hint."

    monkeypatch.setattr(Sdk, "on_chat", on_chat)
    await kill_at_every_commit(Sdk, lambda request: "A hint.", approve, check)
