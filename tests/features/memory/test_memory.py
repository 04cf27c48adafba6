"""What one thread remembers, all of that user's threads know, and nobody else's."""

import asyncio
from itertools import pairwise

import pytest

from actors import App, ChatAgent, Memory, Owner, SignedIn, Threads, User
from actors.client import Chat
from actors.errors import RoostError
from actors.testing import Call, Sandbox
from tests.support.docs import examples

ADA, BOB = User("ada"), User("bob")


class Assistant(ChatAgent):
    access = Owner()
    features = (Memory(max_bytes=1000),)


class Small(Assistant):
    context_tokens = 1500


class Home(Threads[Assistant]):
    access = Owner()
    features = (Memory(),)

    async def ask_while_holding_the_turn(self, id: str):
        return await self.children.get(Assistant, id).ask("Hi.")


class Team(Threads[Assistant]):
    access = SignedIn()


ada = Home.named("ada")


@pytest.fixture
async def roost():
    app = App([Home, Team, Assistant, Small], auth=lambda request: None)
    async with Sandbox(app, production=True) as sandbox:
        sandbox.model.otherwise = lambda request: "Noted."
        yield sandbox


async def new_thread(home=ada):
    return Assistant.named(await home.create_thread("A title"), owner=home)


async def remembered(agent):
    return [each.text for each in await agent.list_memories()]


async def prompt_of(roost, thread):
    await thread.ask("Hi.")
    return str(roost.model.requests[-1].messages)


async def test_the_manuals_app_remembers_across_threads():
    exec(examples("memory.md")[0], page := {"__name__": __name__})
    async with Sandbox(page["app"]) as roost:
        home = page["Home"].named("ada")
        one, two = [page["Assistant"].named(await home.create_thread(), owner=home) for _ in "12"]
        roost.model.will("Hello.").will(Call("remember", {"text": "Is vegan."})).will("Noted.")
        roost.model.will(Call("forget", {"id": 1})).will("Forgotten.").will("Hello.")
        await two.ask("Hi.")
        await one.ask("I am vegan.")
        await roost.restart()

        await two.ask("Forget my diet.")
        assert "1: Is vegan." in roost.model.requests[3].last["content"]
        assert "vegan" not in await prompt_of(roost, two)


async def test_the_user_sees_edits_and_deletes_from_a_thread_or_its_owner(roost):
    thread = await new_thread()
    tab = await roost.connect(Assistant, thread.name, owner=ada, user=ADA)
    home = await roost.connect(Home, "@me", user=ADA)
    first = await tab.call("add_memory", "Likes\n tea.")
    assert await tab.call("add_memory", "likes tea.") == first
    second = await home.call("add_memory", "Has a cat.")
    assert "Likes tea." in await prompt_of(roost, thread)

    await tab.call("edit_memory", first, "Likes coffee.")
    with pytest.raises(RoostError, match="changed or deleted"):
        await home.call("edit_memory", first, "Likes milk.")
    await tab.call("delete_memory", first)
    await home.call("delete_memory", second)

    assert [each["text"] for each in await tab.call("list_memories")] == ["Likes coffee."]
    prompt = await prompt_of(roost, thread)
    assert ["coffee" in prompt, " tea." in prompt, "a cat" in prompt] == [True, False, False]
    await tab.call("clear_memories")
    assert await home.call("list_memories") == []


@pytest.mark.parametrize("commits", range(9))
async def test_threads_that_write_at_once_lose_nothing_even_in_a_crash(roost, commits):
    def answer(request):
        last = request.last
        text = last["content"].rpartition("\n")[2]
        return "Noted." if last["role"] == "tool" else Call("remember", {"text": text})

    roost.model.otherwise = answer
    threads = [await new_thread() for _ in range(5)]
    facts = [f"Fact {number}." for number in range(5)]
    await asyncio.gather(*(each.respond(fact) for each, fact in zip(threads, facts, strict=True)))
    roost.crash_after_commits(commits, Home if commits % 2 else Assistant)
    await roost.settle(10)
    roost.store.after_commit = None

    assert sorted(await remembered(ada)) == facts


async def test_no_user_reaches_the_memories_of_another(roost):
    await ada.add_memory("Ada's secret.")
    assert "secret" not in await prompt_of(roost, await new_thread(Home.named("bob")))
    with pytest.raises(RoostError):
        await roost.connect(Assistant, (await new_thread()).name, owner=ada, user=BOB)

    shared = await new_thread(team := Team.named("default"))
    hers, his = [
        await roost.connect(Assistant, shared.name, owner=team, user=u) for u in (ADA, BOB)
    ]
    id = await hers.call("add_memory", "Ada's secret.")
    await his.call("delete_memory", id)
    await his.call("clear_memories")
    assert await his.call("list_memories") == await shared.list_memories() == []
    for tab, is_told in ((hers, True), (his, False)):
        async with Chat(tab) as chat:
            await chat.send("Hi.")
        assert ("secret" in str(roost.model.requests[-1].messages)) == is_told


async def test_a_full_memory_refuses_and_keeps_what_it_has(roost):
    thread = await new_thread()
    ids = [await thread.add_memory(letter * 450) for letter in "ab"]
    for text, why in (("c" * 450, "memory is full"), ("c" * 501, "1 to 500"), (" ", "1 to 500")):
        roost.model.will(Call("remember", {"text": text}))
        await thread.ask("Remember.")
        assert why in roost.model.requests[-1].last["content"]
    with pytest.raises(RoostError, match="full"):
        await thread.edit_memory(ids[0], "é" * 450)

    assert await remembered(thread) == ["a" * 450, "b" * 450]


async def test_new_memories_leave_the_start_of_the_prompt_alone(roost):
    thread = await new_thread()
    for number in range(6):
        await ada.add_memory(f"Fact {number}.")
        prompt = await prompt_of(roost, thread)
        assert [prompt.count(f"Fact {each}.") for each in range(number + 1)] == [1] * (number + 1)
        await roost.restart()

    for before, after in pairwise(roost.model.requests):
        assert after.messages[: len(before.messages)] == before.messages
    assert "Fact" not in str(await thread.message_page())


async def test_memories_outlast_the_messages_that_they_were_put_before(roost):
    chat = Small.named("ada")
    await chat.ask("Hi.")
    await chat.add_memory("Is vegan.")
    for _ in range(8):
        await chat.ask("word " * 100)
    assert "Is vegan." in roost.model.requests[-1].messages[0]["content"]

    await chat.clear_messages()
    assert "Is vegan." in await prompt_of(roost, chat)


async def test_a_reply_does_not_wait_for_a_busy_owner(roost):
    await ada.add_memory("Is vegan.")
    assert await ada.ask_while_holding_the_turn((await new_thread()).name) == "Noted."
    assert "Is vegan." in roost.model.requests[-1].messages[0]["content"]


async def test_the_model_changes_memories_while_the_owner_awaits_its_reply(roost, monkeypatch):
    monkeypatch.setattr("actors.features.memory.feature._TOOL_SECONDS", 0.05, raising=False)
    ids = [await ada.add_memory(text) for text in ("Has a cat.", "a" * 450, "b" * 450)]
    roost.model.will(Call("remember", {"text": "c" * 450}))
    roost.model.will(Call("remember", {"text": "Is vegan."})).will(Call("forget", {"id": ids[0]}))

    assert await ada.ask_while_holding_the_turn((await new_thread()).name) == "Noted."
    await roost.settle(10)

    full, saved, forgotten = (each.last["content"] for each in roost.model.requests[1:])
    assert "memory is full" in full and (saved, forgotten) == ("Saved.", "Forgotten.")
    assert await remembered(ada) == ["a" * 450, "b" * 450, "Is vegan."]


async def test_an_adopted_chat_brings_its_memories(roost):
    await Assistant.named("ada").add_memory("Is vegan.")
    await ada.add_memory("Has a cat.")
    thread = Assistant.named(await ada.adopt_thread("ada"), owner=ada)
    await roost.settle()
    assert await remembered(ada) == ["Has a cat.", "Is vegan."]

    await ada.clear_memories()
    await roost.restart()
    assert "vegan" not in await prompt_of(roost, thread)


async def test_erasing_a_user_erases_their_memories(roost):
    await (await new_thread()).add_memory("Is vegan.")
    await roost.app.erase_user("ada")

    assert await remembered(await new_thread()) == []
