"""Children and threads, which leave Redis and have histories of their own."""

import pytest

from actors.agent.messaging.references import id_of
from actors.storage.head import COLD
from actors.storage.objects.layout import agent_prefix
from tests.features.chat.looking import texts
from tests.features.threads.assistant.app import Assistant, ada, app, thread
from tests.support.tiers import TieredSandbox, all_objects
from tests.support.waiting import eventually

FILLED = ["glad", {"key": "value"}, [{"text": "row"}], {"a.txt": "bytes"}]


@pytest.fixture
async def roost(redis_url, tmp_path):
    url = str(tmp_path / "objects")
    async with TieredSandbox(app, redis_url, url, storage={"cold_after": 0}) as roost:
        yield roost


async def agents(roost):
    await roost.settle()
    return await roost.store.agents(prefix="", after="", limit=100)


async def freeze_all(roost):
    async def step():
        await roost.restart()
        await roost.cut()
        roost.pass_time(60)
        await roost.archiver.evictor.make_room()
        return {(await roost.store.read_head(each, [COLD]))[0] for each in await agents(roost)}

    await eventually(step, {b""}, seconds=20)


async def found(words):
    return [match.id for match in await ada.search_threads(words)]


async def new_thread(title, text):
    id = await ada.create_thread(title)
    await thread(id).say(text)
    await eventually(lambda: found(text), [id])
    return id


async def test_cold_threads_are_listed_searched_and_forked(roost):
    id = await new_thread("Zoo", "Walrus.")
    await thread(id).fill()
    [last] = await thread(id).say_all(["Penguin."])
    await eventually(lambda: found("penguin"), [id])
    await freeze_all(roost)

    assert [each.title for each in await ada.list_threads()] == ["Zoo"]
    assert await found("walrus") == [id]
    assert await roost.store.read_head(id_of(thread(id)), [COLD]) == [b""]
    fork = await ada.fork_thread(id, last)
    await freeze_all(roost)
    assert await thread(id).contents() == FILLED
    assert (await thread(fork).contents())[3] == {"a.txt": "bytes"}
    await thread(fork).say("Narwhal.")
    await eventually(lambda: found("narwhal"), [fork])


async def test_a_cold_chat_is_adopted_whole(roost):
    await Assistant.named("ada").fill()
    await freeze_all(roost)

    id = await ada.adopt_thread("ada")
    await freeze_all(roost)
    await roost.tidy()

    assert await thread(id).contents() == FILLED


async def test_destroying_a_cold_owner_deletes_its_cold_children_and_their_history(roost):
    id = await new_thread("Zoo", "Walrus.")
    await freeze_all(roost)
    await thread(id).say("Walrus again.")
    await freeze_all(roost)
    assert b"Walrus" in b"".join((await all_objects(roost.objects)).values())

    (await roost.http.delete("/_roost/api/agent", params={"id": "home/ada"})).raise_for_status()
    await eventually(lambda: agents(roost), [], seconds=20)
    await roost.tidy()

    stored = await all_objects(roost.objects)
    assert not [key for key, data in stored.items() if b"Walrus" in data or "/undo-" in key]


async def test_destroying_a_damaged_owner_destroys_its_children(roost):
    await new_thread("Zoo", "Walrus.")
    await freeze_all(roost)
    await roost.objects.delete_prefix(agent_prefix("home/ada"))

    (await roost.http.delete("/_roost/api/agent", params={"id": "home/ada"})).raise_for_status()

    await eventually(lambda: agents(roost), [], seconds=20)


async def test_a_restored_owner_lists_the_threads_that_it_has_now(roost):
    kept = await new_thread("Kept", "Walrus.")
    deleted = await new_thread("Deleted", "Penguin.")
    then = await roost.cut()
    await ada.rename_thread(kept, "Renamed")
    await ada.delete_thread(deleted)
    later = await new_thread("", "Narwhal.")
    unused = await ada.create_thread()

    (await roost.restore_agent("home/ada", then)).raise_for_status()

    listed = {each.id: each.title for each in await ada.list_threads()}
    assert listed.keys() == {kept, later, unused} and listed[kept] == "Kept"
    assert (await found("walrus"), await found("penguin")) == ([kept], [])
    await eventually(lambda: found("narwhal"), [later])


async def test_a_restored_owner_does_not_find_what_has_been_cleared_since(roost):
    untouched, id = await new_thread("Farm", "Hen."), await new_thread("Zoo", "Walrus.")
    then, before = await roost.cut(), (await ada.list_threads())[1]
    await thread(id).clear_messages()
    await thread(id).say("Narwhal.")
    await eventually(lambda: found("narwhal"), [id])

    (await roost.restore_agent("home/ada", then)).raise_for_status()

    await eventually(lambda: found("narwhal"), [id])
    assert (await found("walrus"), await found("hen")) == ([], [untouched])
    assert (await ada.list_threads())[1] == before


async def test_search_follows_a_restored_thread(roost):
    id = await new_thread("Zoo", "Walrus.")
    then = await roost.cut()
    await thread(id).clear_messages()
    await thread(id).say("Penguin.")
    await eventually(lambda: found("penguin"), [id])

    (await roost.restore_agent(id_of(thread(id)), then)).raise_for_status()

    await eventually(lambda: found("walrus"), [id])
    assert await found("penguin") == []


async def test_a_child_goes_back_by_itself_and_can_be_copied(roost):
    id = await new_thread("Zoo", "Walrus.")
    then = await roost.cut()
    await thread(id).say("Penguin.")
    await freeze_all(roost)

    (await roost.restore_agent(id_of(thread(id)), then, name="copy")).raise_for_status()
    (await roost.restore_agent(id_of(thread(id)), then)).raise_for_status()

    for chat in (thread(id), Assistant.named("copy")):
        assert texts(await chat.message_page()) == ["Walrus."]
    await thread(id).say("Narwhal.")
    await eventually(lambda: found("narwhal"), [id])
