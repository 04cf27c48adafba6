"""Forking a thread, and adopting a chat."""

import asyncio
import contextlib
import itertools

import pytest

from actors.client import Chat
from actors.errors import CallFailed, OutcomeUnknown, UserError
from actors.settings import Limits, Settings
from actors.testing import Call, Pause, Sandbox
from tests.features.chat.looking import calls_in, status_of, texts
from tests.features.threads.assistant.app import ADA, Assistant, Home, ada, app, thread

old = Assistant.named("ada")
FILLED = ["glad", {"key": "value"}, [{"text": "row"}], {"a.txt": "bytes"}]


async def history(agent):
    return texts(await agent.message_page(limit=1000))


async def chats(roost):
    await roost.settle()
    return await roost.store.agents(prefix="assistant/", after="", limit=100)


async def test_a_fork_has_the_messages_up_to_one_and_goes_its_own_way(
    roost, home, new_thread, open_thread, found
):
    id, chat = await new_thread("Walrus.", "Penguin.")

    fork = await home.call("fork_thread", id, chat.messages[1]["id"])
    await (await open_thread(fork)).send("Narwhal.")

    assert [each["content"] for each in roost.model.requests[-1].messages[1:]] == [
        *("Walrus.", "Noted.", "Narwhal.")
    ]
    assert [await found(word) for word in ("penguin", "narwhal")] == [[id], [fork]]
    await home.call("delete_thread", id)
    assert await found("noted") == [fork]
    assert [each.title for each in await ada.list_threads()] == ["Walrus."]
    await thread(fork).clear_messages()
    assert await found("walrus") == []


async def test_a_long_fork_is_whole_and_has_the_files(roost):
    id = await ada.create_thread()
    await thread(id).fill()
    said = ["x" * 700_000] * 3 + [f"Number {number}" for number in range(130)]
    ids = await thread(id).say_all(said)

    fork = await ada.fork_thread(id, ids[-2])
    await ada.delete_thread(id)
    await roost.settle()

    link = f"See /agents/home/ada/sub/assistant/{fork}/_files/a.txt"
    assert await history(thread(fork)) == [link, *said[:-1]]
    assert await thread(fork).contents() == ["calm", {}, [], {"a.txt": "bytes"}]


async def test_a_fork_does_not_copy_a_request_for_approval(roost, home, new_thread, open_thread):
    roost.model.will(Call("book"))
    id, chat = await new_thread("Book it.")

    fork = await open_thread(await home.call("fork_thread", id, chat.messages[1]["id"]))
    await fork.send("Go on.")

    assert status_of(fork.messages[1]) == "stopped"
    assert [call["state"] for call in calls_in(*fork.messages)] == ["output-denied"]
    assert (len(chat.approvals), len(await app.approvals.all())) == (1, 1)


async def test_a_fork_at_an_unknown_message_leaves_nothing(home, new_thread):
    id, _ = await new_thread("Hello.")

    with pytest.raises(CallFailed, match="no message 'other'"):
        await home.call("fork_thread", id, "other")

    assert await ada.child_count() == 1


async def test_a_users_forks_are_limited():
    async with Sandbox(app, Settings(limits=Limits(new_agents_per_hour=2))) as roost:
        home = await roost.connect(Home, "ada", user=ADA)
        id = await home.call("create_thread")
        message = await thread(id).say("Hello.")
        for _ in range(2):
            await home.call("fork_thread", id, message)
        with pytest.raises(CallFailed, match="Too many forks"):
            await home.call("fork_thread", id, message)

        await roost.advance(3600)
        await home.call("fork_thread", id, message)


@pytest.mark.parametrize("cls", [Home, Assistant])
async def test_a_fork_is_whole_or_gone_whichever_commit_a_crash_follows(cls):
    for commits in itertools.count(1):
        async with Sandbox(app) as roost:
            id, said = await ada.create_thread(), [f"Number {number}" for number in range(70)]
            ids = await thread(id).say_all(said)
            await roost.settle()
            roost.crash_after_commits(commits, cls)
            with contextlib.suppress(OutcomeUnknown):
                await ada.fork_thread(id, ids[-1])
            has_crashed, roost.store.after_commit = not roost.store.after_commit, None
            await roost.advance(700)

            listed = await ada.list_threads()
            assert len(await chats(roost)) == len(listed) == await ada.child_count()
            assert [await history(thread(each.id)) for each in listed] == [said] * len(listed)
            assert len(await ada.search_threads("69")) == len(listed)
            if not has_crashed:
                break
    assert commits > 2


async def test_an_adopted_chat_keeps_all_that_it_had(roost, home, open_thread, found):
    roost.model.title = lambda request: "Sea life"
    await old.ask("A walrus.")
    await old.fill()

    id = await ada.adopt_thread("ada")

    assert await found("walrus") == await found("sea life") == [id]
    assert await chats(roost) == [f"assistant/@sub/home/ada/{id}"]
    assert await thread(id).contents() == FILLED
    await roost.advance(3600)
    chat = await open_thread(id)
    await chat.send("More.")
    link = f"See /agents/home/ada/sub/assistant/{id}/_files/a.txt"
    assert texts(chat.messages) == ["A walrus.", "Noted.", link, "Reminder.", "More.", "Noted."]
    assert (await ada.adopt_thread("ada"), await ada.adopt_thread("nobody")) == (None, None)
    await home.call("delete_thread", id)
    assert await chats(roost) == []


async def test_a_name_that_is_used_again_does_not_overwrite_the_adopted_thread(roost):
    await old.say("First.")
    first, same = await asyncio.gather(ada.adopt_thread("ada"), ada.adopt_thread("ada"))
    await old.say("Second.")
    second = await ada.adopt_thread("ada")

    assert same in (first, None)
    assert [await history(thread(id)) for id in (first, second)] == [["First."], ["Second."]]


@pytest.mark.parametrize("busy", ["reply", "approval", "workflow", "children"])
async def test_a_chat_that_others_look_for_is_left_as_it_is(roost, busy):
    roost.model.will(Pause() if busy == "reply" else Call("book"))
    await old.say("Hello.")
    if busy in ("reply", "approval"):
        await old.respond("Book it.")
    else:
        await (old.start_waiting() if busy == "workflow" else old.add_child())
    await roost.settle(0.2)

    with pytest.raises(UserError, match=f"cannot become a thread while.*{busy}"):
        await ada.adopt_thread("ada")

    assert (await history(old))[0] == "Hello."
    assert (await ada.list_threads(), await ada.schedules()) == ([], [])


@pytest.mark.parametrize("cls", [Home, Assistant])
async def test_an_adoption_loses_nothing_whichever_commit_a_crash_follows(cls):
    for commits in itertools.count(1):
        async with Sandbox(app) as roost:
            await old.say("A walrus.")
            await old.fill()
            await ada.list_threads()
            roost.crash_after_commits(commits, cls)
            with contextlib.suppress(OutcomeUnknown):
                await ada.adopt_thread("ada")
            has_crashed, roost.store.after_commit = not roost.store.after_commit, None
            await roost.advance(120)

            [match] = await ada.search_threads("walrus")
            assert await chats(roost) == [f"assistant/@sub/home/ada/{match.id}"]
            assert await thread(match.id).contents() == FILLED
            assert len(await history(thread(match.id))) == 2
            if not has_crashed:
                break
    assert commits > 2


async def test_search_and_forks_follow_the_version_that_is_shown(
    roost, home, new_thread, open_thread, found
):
    id, chat = await new_thread("A walrus.")
    await chat.edit(prompt := chat.messages[0]["id"], "A penguin.")
    assert (await found("walrus"), await found("penguin")) == ([], [id])

    await chat.agent.call("switch_version", (await chat.agent.call("list_versions"))[prompt][0])
    assert (await found("walrus"), await found("penguin")) == ([id], [])
    assert [each.title for each in await ada.list_threads()] == ["A walrus."]

    fork = await open_thread(await home.call("fork_thread", id, chat.messages[-1]["id"]))
    assert (fork.messages, await fork.agent.call("list_versions")) == (chat.messages, {})


async def test_an_adopted_chat_keeps_its_versions(roost, open_thread):
    roost.model.will("One.")
    async with Chat(await roost.connect(Assistant, "ada")) as old:
        first = await old.send("Hi.")
        await old.regenerate()

    chat = await open_thread(await ada.adopt_thread("ada"))
    await chat.agent.call("switch_version", first["id"])
    await chat.idle()

    assert chat.messages[-1] == first
