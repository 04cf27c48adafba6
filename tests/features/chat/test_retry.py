"""A reply that did not finish is stored, and a retry goes on from it."""

import asyncio

import pytest

from actors import Reply, User
from actors.errors import CallFailed, NotFound
from actors.testing import Call, Failure, Pause
from tests.features.chat.looking import (
    Frames,
    calls_in,
    chat_request,
    status_of,
    texts,
    user_message,
)
from tests.features.chat.shop.app import EFFECTS, Shop


async def fail(reply):
    with pytest.raises(CallFailed):
        await reply


def told(roost):
    """What the model was last sent, after its instructions."""
    messages = roost.model.requests[-1].body["messages"][1:]
    return [(each["role"], each.get("content")) for each in messages]


async def test_a_failure_before_the_first_token_is_stored_for_every_client(roost, open_chat):
    roost.model.will(Failure(400))
    one, two = await open_chat(), await open_chat()

    await fail(one.send("Hello."))
    await roost.crash(Shop)

    _, reply = (later := await open_chat()).messages
    assert (reply["parts"], status_of(reply)) == ([], "failed")
    assert reply["metadata"]["error"] == one.error
    assert reply["metadata"]["errorCode"] == "model_failed"
    assert one.messages == two.messages == later.messages


async def test_a_stop_before_the_first_token_is_stored_and_can_be_retried(roost, open_chat):
    roost.model.will(Pause(), "Never.").will("Hello to you.")
    chat = await open_chat()
    reply = chat.send("Hello.")
    while not roost.model.requests:
        await asyncio.sleep(0.01)
    await chat.stop()
    await reply

    assert status_of((await open_chat()).messages[-1]) == "stopped"
    await chat.retry()
    assert texts(chat.messages) == ["Hello.", "", "Hello to you."]
    assert told(roost) == [("user", "Hello.")]


async def test_a_stopped_request_is_not_joined_to_the_next(roost, open_chat):
    roost.model.will(Pause(), "Never.").will("It is on its way.")
    chat = await open_chat()
    reply = chat.send("Cancel my order.")
    while not roost.model.requests:
        await asyncio.sleep(0.01)
    await chat.stop()
    await reply

    await chat.send("Where is my order?")

    assert told(roost) == [
        ("user", "Cancel my order."),
        ("assistant", "[The user stopped this reply before it began.]"),
        ("user", "Where is my order?"),
    ]


async def test_a_retry_repeats_no_tool_and_deletes_nothing(roost, open_chat):
    roost.model.will(Call("refund", {"amount": 5})).will("It is", Failure(400))
    roost.model.will(Failure(400)).will("Refunded.").will("You are welcome.")
    chat = await open_chat()
    await fail(chat.send("Refund 5."))
    await Shop.named("default").say("Reminder: tea")
    await chat.wait_for(lambda: len(chat.messages) == 3)
    await fail(chat.retry())
    await roost.crash(Shop)

    answer = await chat.retry()

    assert texts(chat.messages) == ["Refund 5.", "It is", "Reminder: tea", "", "Refunded."]
    assert told(roost) == [("user", "Refund 5."), ("assistant", ""), ("tool", "Refunded 5.")]
    assert len(EFFECTS) == len(calls_in(*chat.messages)) == 1
    assert chat.messages[3]["metadata"]["retriedBy"] == answer["id"]
    assert await Shop.named("default").ask("Refund 5.", id=chat.messages[0]["id"]) == "Refunded."
    await chat.send("Thanks.")
    assert told(roost)[3:] == [("assistant", "Reminder: tea\n\nRefunded."), ("user", "Thanks.")]


@pytest.mark.parametrize("asks_model", [True, False], ids=["in the model", "before the model"])
async def test_each_retry_of_news_about_a_late_approval_is_about_that(
    app, roost, open_chat, monkeypatch, asks_model
):
    roost.model.will(Call("refund", {"amount": 500})).will("Hello to you.")
    chat = await open_chat(user=User("ada"))
    await chat.send("Refund 500.")
    await chat.send("Hello.")
    prompts = []

    async def generate(reply):
        prompts.append(reply.prompt)
        # The first call only runs the tool that was approved.
        if len(prompts) in (2, 3) and not asks_model:
            raise RuntimeError("The database is down.")
        await real_generate(reply)

    real_generate = Reply.generate
    monkeypatch.setattr(Reply, "generate", generate)
    for _ in range(2 * asks_model):
        roost.model.will(Failure(400))
    roost.model.will("It is refunded.")
    await roost.settle()
    (approval,) = await app.approvals.all()
    await app.approvals.approve(approval.id, by=User("mia", roles={"manager"}))
    await chat.wait_for(lambda: "error" in chat.messages[-1].get("metadata", {}))

    await fail(chat.retry())
    await chat.retry()

    assert [prompt for prompt in prompts if prompt] == []
    assert told(roost)[-1][1].count("refund: Refunded 500.") == 1
    assert "".join(str(text) for _, text in told(roost)).count("Calls that waited") == 1
    assert len(EFFECTS) == 1


async def test_an_apps_own_metadata_does_not_upset_a_retry(roost, open_chat, monkeypatch):
    async def generate(reply):
        reply.emit({"type": "message-metadata", "messageMetadata": {"follows": 3}})
        await real_generate(reply)

    real_generate = Reply.generate
    monkeypatch.setattr(Reply, "generate", generate)
    roost.model.will(Failure(400)).will("Here.")
    chat = await open_chat()
    await fail(chat.send("Hello."))

    await chat.retry()

    assert told(roost) == [("user", "Hello.")]
    assert texts(chat.messages)[-1] == "Here."


@pytest.mark.parametrize("before", [[], [Call("lookup", {"order": 1})]], ids=["alone", "tool"])
async def test_an_empty_answer_can_be_retried(roost, open_chat, before):
    if before:
        roost.model.will(*before)
    roost.model.will(" ").will("Here.")
    chat = await open_chat()
    await chat.send("Hello.")

    await chat.retry()

    assert texts(chat.messages)[2:] == ["Here."]
    with pytest.raises(NotFound):
        chat.retry()


async def test_two_clients_that_retry_at_once_start_one_reply(roost, open_chat):
    roost.model.will(Failure(400)).will("Here.")
    one, two = await open_chat(), await open_chat()
    await fail(one.send("Hello."))
    await two.wait_for(lambda: len(two.messages) == 2)

    await asyncio.gather(one.retry(), two.retry())
    await roost.settle()

    assert texts((await open_chat()).messages) == ["Hello.", "", "Here."]
    assert len(roost.model.requests) == 2


@pytest.mark.parametrize("which", [0, 1, 3], ids=["prompt", "old failure", "answer"])
async def test_no_other_message_can_be_retried(roost, open_chat, which):
    roost.model.will(Failure(400)).will("Fine.")
    chat = await open_chat()
    await fail(chat.send("Hello."))
    await chat.send("Never mind.")
    before, frames = chat.messages, Frames(chat.agent)

    await chat.agent.send(chat_request("again", before[which], trigger="retry-message"))
    await chat.wait_for(lambda: frames and frames[-1].get("done"))

    assert "Only the newest reply" in frames[-1]["body"]
    assert (await open_chat()).messages == before


@pytest.mark.parametrize("sent", [1, 2], ids=["the prompt", "the whole list"])
async def test_sending_again_after_an_early_failure_starts_a_reply(roost, open_chat, sent):
    roost.model.will(Failure(400)).will("Here.")
    chat = await open_chat()
    await chat.agent.send(chat_request("first", user_message("u1", "Hello.")))
    await chat.wait_for(lambda: len(chat.messages) == 2)

    await chat.agent.send(chat_request("again", *chat.messages[:sent]))

    await chat.wait_for(lambda: texts(chat.messages)[-1] == "Here.")
    assert told(roost) == [("user", "Hello.")]
