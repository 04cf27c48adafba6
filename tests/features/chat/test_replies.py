"""Replies: streaming, the queue, stop, clear, edits, and what server code can do."""

import asyncio

import pytest
from pydantic import BaseModel

from actors import App, ChatAgent, User, UserError
from actors.agent.messaging.references import existing_agent
from actors.errors import CallCycle, CallFailed
from actors.protocol.agent_ids import name_of, owner_of
from actors.testing import Call, Failure, Pause, Thought
from tests.features.chat.looking import calls_in, status_of, texts
from tests.features.chat.shop.app import MARKER, Shop
from tests.support.waiting import eventually


class Custom(ChatAgent):
    async def on_chat(self, reply):
        yield "Hello, "
        yield f"{reply.body['name']}."
        reply.source("https://example.com/a", "A")
        reply.file("data:image/png;base64,AAAA", "image/png")
        reply.data("progress", 1, id="p")
        reply.data("progress", 2, id="p")
        reply.data("toast", "hi", transient=True)


class Careless(ChatAgent):
    def on_chat(self, reply):
        yield {"type": "text-start", "id": "t"}
        yield {"type": "text-delta", "id": "t", "delta": 7}


class Prefaced(ChatAgent):
    async def on_chat(self, reply):
        reply.text("One moment.")
        await reply.generate(model="small", instructions="Be brief.")


class Impatient(ChatAgent):
    async def on_chat(self, reply):
        async with self.turn():
            await self.wait_for_replies()


class Verdict(BaseModel):
    score: int


class Judge(ChatAgent):
    """Scores a text."""

    output = Verdict


class Personal(ChatAgent):
    async def instructions(self):
        return f"You are talking to {self.caller.user.id}."

    def tools(self):
        def greet(name: str) -> str:
            return name

        return [greet] if self.caller.user.roles else []

    def say_then_fail(self):
        self.say("Never.")
        self.respond("Nor this.")
        self.clear_messages()
        raise UserError("No.")


class Editor(ChatAgent):
    tools = (Judge.as_tool(),)


@pytest.fixture
def app():
    return App([Shop, Careless, Custom, Prefaced, Impatient, Judge, Personal, Editor])


async def test_a_second_client_sees_a_reply_live_and_it_outlives_a_restart(roost, open_chat):
    roost.model.will(Thought("Hm."), Call("lookup", {"order": 7}))
    roost.model.will("It has", pause := Pause(), " shipped.")
    sender, watcher = await open_chat(user=User("ada")), await open_chat()
    reply = sender.send("Where is order 7?")
    await watcher.wait_for(lambda: texts(watcher.messages) == ["Where is order 7?", "It has"])
    assert calls_in(*watcher.messages)[0]["output"] == {"order": 7, "status": "shipped"}
    pause.resume()
    message = await reply
    assert [part["type"] for part in message["parts"]] == [
        *("step-start", "reasoning", "tool-lookup", "step-start", "text")
    ]
    assert message["metadata"]["usage"] == {"inputTokens": 15, "outputTokens": 5, "totalTokens": 20}
    assert {(each.agent, each.user) for each in roost.model.requests} == {("shop/default", "ada")}
    await roost.restart()
    assert await Shop.named("default").stored() == sender.messages == watcher.messages


async def test_overlapping_messages_queue_and_each_reply_sees_the_one_before(roost, open_chat):
    roost.model.will("First.", pause := Pause()).will("Second.").will("Third.")
    one, two, shop = await open_chat(), await open_chat(), Shop.named("default")
    first = one.send("a")
    await pause.reached()
    second = two.send("b")
    await roost.settle(0.05)
    await shop.say("Aside.")
    await shop.respond("c")
    assert await shop.is_replying()
    waiting = asyncio.ensure_future(shop.wait_for_replies())
    await roost.settle(0.05)
    assert not waiting.done()
    pause.resume()
    await asyncio.gather(first, second, waiting)
    expected = ["a", "First.", "b", "Second.", "Aside.", "c", "Third."]
    assert texts(one.messages) == texts(two.messages) == expected
    assert [each["content"] for each in roost.model.requests[1].messages[1:]] == expected[:3]


async def test_stop_closes_the_request_and_keeps_a_queued_message_unanswered(roost, open_chat):
    roost.model.will("So far", Pause())
    chat = await open_chat()
    first, second = chat.send("a"), chat.send("b")
    await chat.wait_for(lambda: "So far" in texts(chat.messages))
    await chat.stop()
    assert status_of(await first) == "stopped"
    await second
    await eventually(lambda: roost.model.requests[0].closed)
    assert texts(await Shop.named("default").stored()) == ["a", "So far", "b"]
    assert (second.outcome, len(roost.model.requests)) == ("skipped", 1)


async def test_regenerate_and_edit_drop_what_follows(roost, open_chat):
    roost.model.will("1").will("2").will("2 again").will("3")
    chat = await open_chat()
    await chat.send("a")
    await chat.send("b")
    await chat.regenerate()
    assert texts(chat.messages) == ["a", "1", "b", "2 again"]
    await chat.edit(chat.messages[0]["id"], "A")
    assert texts(await Shop.named("default").stored()) == ["A", "3"]
    assert roost.model.requests[-1].messages[1:] == [{"role": "user", "content": "A"}]


async def test_an_unexpected_error_shows_only_its_id(roost, open_chat, caplog):
    chat = await open_chat()
    with pytest.raises(CallFailed, match=r"^Internal error \(id \w+\)$") as raised:
        await chat.send("raise after 3")
    assert str(raised.value)[-13:-1] in caplog.text and MARKER in caplog.text
    assert status_of(chat.messages[-1]) == "failed"
    assert MARKER not in str(chat.messages)


async def test_a_model_that_fails_ends_the_reply_and_not_the_chat(roost, open_chat):
    roost.model.will(Failure("Overloaded.")).will("Half", Failure("Lost.")).will().will("Fine.")
    chat = await open_chat()
    for error in ("Overloaded.", "Lost."):
        with pytest.raises(CallFailed, match=error):
            await chat.send("a")
    await chat.send("b")
    await chat.send("c")
    assert texts(chat.messages) == ["a", "", "a", "Half", "b", "", "c", "Fine."]
    roles = [message["role"] for message in roost.model.requests[-1].messages]
    assert roles == ["system", "user", "assistant", "user"]


async def test_max_steps_ends_the_reply_normally(roost, open_chat):
    roost.model.otherwise = lambda request: Call("lookup", {"order": 1})
    message = await (await open_chat()).send("Loop.")
    assert len(roost.model.requests) == len(calls_in(message)) == Shop.max_steps
    assert (status_of(message), message["metadata"]["finishReason"]) == ("completed", "tool-calls")


async def test_on_chat_takes_over_with_sources_files_and_data(roost, open_chat):
    reply = (await open_chat(Custom, body={"name": "Ada"})).send("hi")
    assert "data-toast" in [chunk["type"] async for chunk in reply]
    text, source, file, data = (await reply)["parts"]
    assert (text["text"], source["title"], file["mediaType"]) == ("Hello, Ada.", "A", "image/png")
    assert data == {"type": "data-progress", "id": "p", "data": 2}
    assert not roost.model.requests


async def test_a_chunk_that_would_spoil_the_history_fails_its_reply(roost):
    with pytest.raises(CallFailed, match="needs delta, as a str"):
        await Careless.named("a").ask("hi")


async def test_on_chat_may_write_before_the_model(roost):
    roost.model.will("Here.")
    assert await Prefaced.named("a").ask("hi") == "One moment.\n\nHere."
    (request,) = roost.model.requests
    assert (request.body["model"], request.messages[0]["content"]) == ("small", "Be brief.")


async def test_a_reply_cannot_wait_for_itself(roost):
    with pytest.raises((CallCycle, CallFailed), match="cannot wait for replies"):
        await Impatient.named("a").ask("hi")


async def test_structured_output_is_checked_and_asked_for_again(roost, open_chat):
    roost.model.will('{"score": "high"}').will(Verdict(score=9))
    message = await (await open_chat(Judge)).send("Rate it.")
    assert message["parts"][-1] == {"type": "data-output", "data": {"score": 9}}
    first, second = roost.model.requests
    assert "score" in first.body["response_format"]["json_schema"]["schema"]["properties"]
    assert "valid integer" in second.last["content"]


async def test_instructions_and_tools_may_depend_on_the_user(roost, open_chat):
    roost.model.otherwise = lambda request: "Hi."
    await (await open_chat(Personal, user=User("ada", ["staff"]))).send("hi")
    await (await open_chat(Personal, user=User("bob"))).send("hi")
    assert [(each.messages[0]["content"], each.tools) for each in roost.model.requests] == [
        ("You are talking to ada.", ["greet"]),
        ("You are talking to bob.", []),
    ]


async def test_a_turn_that_fails_leaves_the_chat_and_its_reply_alone(roost, open_chat):
    roost.model.will("One", pause := Pause(), " two")
    chat = await open_chat(Personal)
    reply = chat.send("hi")
    await pause.reached()
    with pytest.raises(UserError):
        await Personal.named("default").say_then_fail()
    pause.resume()
    await reply
    assert texts(await Personal.named("default").message_page()) == ["hi", "One two"]


async def test_one_agent_is_the_tool_of_another_even_through_its_crash(roost):
    roost.model.will(Call("ask_judge", {"request": "Rate it."})).will(pause := Pause())
    roost.model.will(Verdict(score=4)).will("It got 4.")
    asking = asyncio.ensure_future(Editor.named("a").ask("How good?"))
    await pause.reached()
    judge = roost.model.requests[1].agent
    await roost.crash(Judge, name_of(judge), owner=existing_agent(roost.app, owner_of(judge)))
    await roost.settle()
    assert await asking == "It got 4."
    first, _, again, last = roost.model.requests
    assert first.body["tools"][0]["function"]["description"] == "Scores a text."
    assert again.messages == [{"role": "user", "content": "Rate it."}]
    assert last.last["content"] == '{"score":4}'
