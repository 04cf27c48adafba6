import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from actors.client import Chat, SocketClosed, ToolCall, connect
from actors.errors import CallFailed, InvalidInput, NotFound, OutcomeUnknown
from actors.protocol.ui_messages import fold, text_of
from tests.support.scripted_chat import calls, says, user


@asynccontextmanager
async def opened(bot, **options):
    async with connect(bot.server.url) as agent, Chat(agent, **options) as chat:
        yield chat


def texts(chat):
    return [text_of(message) for message in chat.messages]


async def shows(chat, *expected):
    async with asyncio.timeout(60):
        await chat.wait_for(lambda: texts(chat) == list(expected))


async def test_a_request_carries_only_the_new_message(bot, tmp_path):
    bot.history += [user("Hi"), fold(says("Hello", id="a0"))]
    (tmp_path / "dot.png").write_bytes(b"png")
    async with opened(bot, body={"team": "blue"}, tool_schemas=[{"name": "clock"}]) as chat:
        reply = chat.send("Look", files=[tmp_path / "dot.png"])
        assert texts(chat) == ["Hi", "Hello", "Look"]
        body = await bot.answer(says("A ", "dot"))
        assert [piece async for piece in reply.text()] == ["A ", "dot"]
        assert (chat.messages, chat.busy, reply.outcome) == (bot.history, False, "completed")
    (message,) = body.pop("messages")
    assert message["parts"][0] == {
        "type": "file",
        "mediaType": "image/png",
        "filename": "dot.png",
        "url": "data:image/png;base64,cG5n",
    }
    assert body == {"team": "blue", "clientTools": [{"name": "clock"}], "trigger": "submit-message"}


async def test_the_stored_message_wins_over_the_streamed_one(bot):
    async with opened(bot) as chat:
        reply = chat.send("Count")
        id, _ = await bot.request()
        await bot.stream(id, says("1")[:-1])
        await shows(chat, "Count", "1")
        await chat.stop()
        assert (await bot.expect("chat_request_cancel"))["id"] == id
        bot.history.append({**fold(says("1")), "metadata": {"stopped": True}})
        await bot.done(id, outcome="aborted")
        assert ((await reply)["metadata"], reply.outcome) == ({"stopped": True}, "aborted")


async def test_another_clients_reply_shows_live_with_its_transient_data(bot):
    note = {"type": "data-note", "data": 1, "transient": True}
    async with opened(bot) as chat:
        chunks = chat.chunks()
        await bot.send("chat_messages", messages=[user("Hi")])
        await bot.stream("theirs", [note, *says("Hel")[:-1]])
        await shows(chat, "Hi", "Hel")
        assert chat.busy
        assert await anext(chunks) == note


async def test_replays_after_joining_and_after_a_drop_give_each_word_once(bot):
    chunks = says("1", "2", "3")
    bot.history.append(user("Count"))
    bot.running = "r"
    async with opened(bot) as chat:
        assert chat.busy
        seen = chat.chunks()
        await bot.stream("r", chunks[3:4], first=3)
        await bot.expect("stream_resume_ack")
        await bot.stream("r", chunks[:3], replay=True)
        await shows(chat, "Count", "1")
        bot.peer.cut()
        await bot.expect("stream_resume_ack")
        await bot.stream("r", chunks[:4], replay=True)
        await bot.stream("r", chunks[4:], first=4)
        await shows(chat, "Count", "123")
    assert [chunk async for chunk in seen] == chunks


async def test_a_replay_that_is_numbered_for_a_fresh_start_is_followed(bot):
    chunks = says("1", "2", "3")
    bot.history.append(user("Count"))
    bot.running = "r"
    async with opened(bot) as chat:
        await bot.expect("stream_resume_ack")
        await bot.stream("r", chunks[:3], replay=True)
        await shows(chat, "Count", "1")
        bot.peer.cut()
        await bot.expect("stream_resume_ack")
        await bot.send("use_chat_response", id="r", done=True, outcome="recovering", goesOn=True)
        for seq, chunk in enumerate(chunks[:4]):
            frame = {"id": "r", "body": json.dumps(chunk), "replay": True, "replaySeq": seq}
            await bot.send("use_chat_response", done=False, **frame)
        await bot.stream("r", chunks[4:], first=4)
        await shows(chat, "Count", "123")


async def test_a_reply_that_ends_while_the_client_is_away_is_given_whole(bot):
    async with opened(bot) as chat:
        reply = chat.send("Count")
        id, _ = await bot.request()
        await bot.stream(id, says("1")[:-1])
        await shows(chat, "Count", "1")
        bot.history.append(fold(says("123")))
        bot.running = None
        bot.peer.cut()
        assert [piece async for piece in reply.text()] == ["1", "23"]
        assert (chat.messages, chat.busy) == (bot.history, False)


async def test_a_reply_restarted_under_a_new_id_settles_the_request(bot):
    async with opened(bot) as chat:
        reply = chat.send("Count")
        id, body = await bot.request()
        await bot.stream(id, says("x")[:-1])
        bot.running = "again"
        await bot.send("use_chat_response", id=id, body="", done=True, outcome="recovering")
        await bot.expect("stream_resume_ack")
        await bot.stream("again", says("123"))
        bot.history.append(fold(says("123")))
        await bot.done("again", messageIds=[body["messages"][0]["id"]])
        assert text_of(await reply) == "123"


async def test_a_request_lost_with_its_socket_fails_and_leaves_the_transcript(bot):
    async with opened(bot) as chat:
        reply = chat.send("Hello?")
        await bot.expect("use_chat_request")
        bot.peer.cut()
        with pytest.raises(OutcomeUnknown):
            await reply
        assert chat.messages == []


async def test_closing_settles_a_reply(bot):
    async with opened(bot) as chat:
        reply = chat.send("Hello?")
        await bot.request()
    with pytest.raises(OutcomeUnknown, match="closed"):
        await reply


async def test_a_failed_reply_raises_and_the_next_one_works(bot):
    async with opened(bot) as chat:
        reply = chat.send("One")
        id, _ = await bot.request()
        await bot.done(id, error=True, body="The model is away")
        with pytest.raises(CallFailed, match="model is away"):
            await reply
        assert chat.error == "The model is away"
        reply = chat.send("Two")
        await bot.answer(says("Back"))
        await reply
        assert (texts(chat), chat.error) == (["One", "Two", "Back"], None)


async def test_regenerate_and_edit_drop_what_follows(bot):
    bot.history += [user("A"), fold(says("a")), user("B", "u2"), fold(says("b", id="a2"))]
    async with opened(bot) as chat:
        reply = chat.regenerate()
        assert (await bot.answer(says("b2", id="a3")))["trigger"] == "regenerate-message"
        await reply
        assert texts(chat) == ["A", "a", "B", "b2"]
        reply = chat.edit("u1", "C")
        assert texts(chat) == ["C"]
        await bot.answer(says("c", id="a4"))
        await reply
        assert texts(chat) == ["C", "c"]
        with pytest.raises(InvalidInput):
            chat.edit("a4", "Forged")


async def test_an_approval_continues_the_same_message(bot):
    bot.history += [user("Pay"), fold(says("Sure.") + calls("pay", approval=True, sum=5))]
    async with opened(bot) as chat:
        assert chat.approvals == [ToolCall("c1", "pay", {"sum": 5})]
        with pytest.raises(NotFound):
            chat.approve("other")
        reply = chat.approve("c1")
        assert (await bot.expect("tool_approval"))["approved"] is True
        output = {"type": "tool-output-available", "toolCallId": "c1", "output": "ok"}
        await bot.go_on([output, *says("Paid.", id=None)])
        assert [piece async for piece in reply.text()] == ["\n\nPaid."]
        assert (chat.messages, chat.approvals) == (bot.history, [])


async def test_an_answer_settles_while_another_call_still_waits(bot):
    asked = says("Two.") + calls("pay", approval=True) + calls("clock", id="c2")
    bot.history += [user("Pay"), fold(asked)]
    async with opened(bot) as chat:
        reply = chat.deny("c1", "Too much")
        assert (await bot.expect("tool_approval"))["reason"] == "Too much"
        bot.history[-1] = fold([*asked, {"type": "tool-output-denied", "toolCallId": "c1"}])
        await bot.send("message_updated", message=bot.history[-1])
        assert await reply == bot.history[-1]


@pytest.mark.parametrize(
    ("divisor", "expected"), [(2, {"output": 3}), (0, {"errorText": "division by zero"})]
)
async def test_a_client_tool_runs_as_part_of_the_reply(bot, divisor, expected):
    async with opened(bot, tools={"divide": lambda by: 6 / by}) as chat:
        reply = chat.send("Divide")
        await bot.answer(says("Wait.") + calls("divide", by=divisor))
        assert expected.items() <= (await bot.expect("tool_result")).items()
        output = {"type": "tool-output-available", "toolCallId": "c1", "output": 3}
        await bot.go_on([output, *says("Done.", id=None)])
        assert "".join([piece async for piece in reply.text()]) == "Wait.\n\nDone."


async def test_a_clear_elsewhere_ends_running_and_queued_replies(bot):
    async with opened(bot) as chat:
        running, queued = chat.send("One"), chat.send("Two")
        id, _ = await bot.request()
        await bot.request()
        await bot.stream(id, says("1")[:-1])
        await shows(chat, "One", "1", "Two")
        bot.history.clear()
        await bot.send("chat_clear")
        await bot.stream(id, says("late"))
        await bot.done(id, outcome="aborted")
        assert [await running, await queued, chat.messages] == [None, None, []]


async def test_a_clear_that_the_agent_ignores_is_an_error(bot):
    bot.history.append(user("Keep"))
    async with opened(bot) as chat:
        with pytest.raises(CallFailed, match="did not clear"):
            await chat.clear()
        assert texts(chat) == ["Keep"]
        bot.history.clear()
        await chat.clear()
        assert chat.messages == []


async def test_the_chunks_of_a_closed_chat_end_at_once(bot):
    async with opened(bot) as chat:
        pass

    with pytest.raises(SocketClosed):
        await asyncio.wait_for(anext(chat.chunks()), 5)


async def test_a_chat_that_was_never_opened_says_so(bot):
    async with opened(bot) as chat:
        with pytest.raises(InvalidInput, match="async with"):
            Chat(chat.agent).send("Hi")
