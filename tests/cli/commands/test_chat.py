import json
import signal

import pytest

from actors.protocol.ui_messages import fold
from tests.support.command import roost, roost_on_terminal
from tests.support.scripted_chat import calls, says, scripted_chat, user

ASKS = [{"type": "start", "messageId": "a1"}, *calls("refund", approval=True, amount=5)]
REFUNDED = {"type": "tool-output-available", "toolCallId": "c1", "output": "sent"}


def chat_with(bot, *flags):
    return ("chat", "bot/a", "--url", bot.server.base_url, *flags)


def app_with(**is_chat):
    return {"name": "shop", "agents": [{"kind": k, "chat": v} for k, v in is_chat.items()]}


async def test_with_no_agent_named_it_finds_the_apps_chat_agent(bot):
    bot.server.pages["app"] = app_with(counter=False, bot=True)
    command = roost("chat", "--url", bot.server.base_url, "-m", "Hi")
    await bot.answer(says("Hel", "lo **you**\x1b[2J"))
    assert bot.peer.request.path.startswith("/agents/bot/default?")
    assert await command == (0, "Hello **you**\ufffd[2J\n", "")


async def test_an_agent_with_threads_gets_a_new_one(scripted):
    home = {"kind": "home", "chat": False, "threads": True}
    scripted.pages |= {"app": {"name": "shop", "agents": [home]}, "get-messages": None}
    command = roost("chat", "--url", scripted.base_url, "-m", "Hi")
    peer = await scripted.accept()
    await peer.socket.send("The app's own words.")
    await peer.send("roost_threads", reset=True, kind="bot", threads=[], deleted=[])
    await peer.answer(await peer.receive(), [])
    call = await peer.receive()
    assert call["method"] == "create_thread"
    async with scripted_chat(scripted) as bot:
        await peer.answer(call, "t1")
        await bot.answer(says("Hello"))
        result = await command
    assert bot.peer.request.path.startswith("/agents/home/@me/sub/bot/t1?")
    assert result.out == "Hello\n" and "name home/@me/sub/bot/t1." in result.err


@pytest.mark.parametrize(
    ("app", "message"),
    [
        (app_with(counter=False), "The app shop has no chat agent."),
        (app_with(a=True, b=True), "Name one of the app's chat agents: a, b."),
        ({"other": "server"}, "is not a Roost app"),
    ],
)
async def test_it_does_not_guess_the_agent(scripted, app, message):
    scripted.pages["app"] = app
    result = await roost("chat", "--url", scripted.base_url)
    assert result.status == 1
    assert message in result.err


async def test_piped_lines_are_sent_in_turn_and_can_approve(bot):
    command = roost(*chat_with(bot), input="\ufeffRefund\r\n\r\ny\r\nThanks".encode())
    await bot.answer(ASKS)
    assert (await bot.expect("tool_approval"))["approved"] is True
    await bot.go_on([REFUNDED, *says("Done", id=None)])
    await bot.answer(says("Welcome", id="a2"))
    assert (await command).out.splitlines() == [
        "> Refund",
        '* refund {"amount": 5}',
        "Run refund? [y/n] ",
        "  refund: sent",
        "Done",
        "> Thanks",
        "Welcome",
    ]


async def test_json_gives_each_new_message_and_leaves_an_approval_open(bot):
    bot.history += [user("Old", id="u0"), fold(says("Older", id="a0"))]
    command = roost(*chat_with(bot, "--json", "-m", "Refund"))
    await bot.answer(ASKS)
    result = await command
    assert [json.loads(line) for line in result.out.splitlines()] == bot.history[2:]
    assert result.err == "refund still waits for approval.\n"


async def test_a_failed_reply_fails_the_command(bot):
    command = roost(*chat_with(bot, "-m", "Hi"))
    id, _ = await bot.request()
    await bot.done(id, error=True, body="The model is away.")
    result = await command
    assert (result.status, result.err) == (1, "error: The model is away.\n")


async def test_a_client_tool_is_answered_with_an_error(bot):
    command = roost(*chat_with(bot, "-m", "Where am I?"))
    await bot.answer([{"type": "start", "messageId": "a1"}, *calls("locate")])
    assert (await bot.expect("tool_result"))["state"] == "output-error"
    await bot.go_on(says("I cannot tell.", id=None))
    assert (await command).out.endswith("I cannot tell.\n")


async def test_a_conversation_on_a_terminal(bot):
    bot.history += [user("Earlier", id="u0"), fold(says("Some **bold** <b>\n\n- item", id="a0"))]
    async with roost_on_terminal(*chat_with(bot)) as terminal:
        await terminal.expect("Some bold <b>")
        await terminal.expect("• item")

        await terminal.expect(">")
        terminal.type("Refund\r")
        await bot.answer(ASKS)
        await terminal.expect("Run refund? [y/n]")
        terminal.type("n\r")
        assert (await bot.expect("tool_approval"))["approved"] is False
        await bot.go_on([{"type": "tool-output-denied", "toolCallId": "c1"}])
        await terminal.expect("refund: denied")

        await terminal.expect(">")
        terminal.type("Count\r")
        id, _ = await bot.request()
        await bot.stream(id, says("one two", id="a2")[:-1])
        await terminal.expect("one two")
        terminal.process.send_signal(signal.SIGINT)
        assert (await bot.expect("chat_request_cancel"))["id"] == id
        bot.history.append(fold(says("one two", id="a2")))
        await bot.done(id, outcome="aborted")
        await terminal.expect("Stopped.")

        await terminal.expect(">")
        bot.history += [user("From a tab", id="u3"), fold(says("Seen live", id="a3"))]
        await bot.send("chat_messages", messages=bot.history)
        await terminal.expect("Seen live")

        await terminal.expect(">")
        terminal.type("\x04")
        assert await terminal.process.wait() == 0
