"""The list of threads, their titles, and who may reach them."""

import pytest
from pydantic import BaseModel

from actors import App, ChatAgent, Threads, User
from actors.agent.messaging.references import id_of
from actors.client import Chat, SocketClosed
from actors.errors import CallFailed, InvalidInput, NotFound, SetupError
from actors.testing import Failure, Pause, Sandbox
from tests.features.chat.looking import texts
from tests.features.threads.assistant.app import ADA, Assistant, Home, ada, thread


async def titles(home):
    return [each["title"] for each in await home.call("list_threads")]


async def test_each_thread_has_its_own_history_and_the_latest_is_listed_first(
    roost, home, new_thread
):
    first, chat = await new_thread("About cats.")
    second, other = await new_thread("About dogs.")
    assert [each["id"] for each in await home.call("list_threads")] == [second, first]

    await chat.send("More.")
    await roost.restart()

    assert await titles(home) == ["About cats.", "About dogs."]
    assert texts(other.messages) == ["About dogs.", "Noted."]


async def test_pages_cover_the_list_although_the_clock_stands_still(roost, home):
    ids = [await home.call("create_thread") for _ in range(120)]

    listed, page = [], await home.call("list_threads")
    while page:
        listed += page
        await home.call("delete_thread", page[-1]["id"])
        page = await home.call("list_threads", page[-1]["updated"])

    assert [each["id"] for each in listed] == ids[::-1]


async def test_clients_get_the_first_page_and_then_only_changes(roost, home, new_thread):
    ids = [await home.call("create_thread", f"Number {number}") for number in range(60)]
    tab = await roost.connect(Home, "ada", user=ADA)
    first = await tab.receive_json()
    assert first == {
        "type": "roost_threads",
        "reset": True,
        "kind": "assistant",
        "threads": await home.call("list_threads"),
        "deleted": [],
    }
    assert len(first["threads"]) == 50

    await home.call("rename_thread", ids[0], "  A new\nname ")
    await thread(ids[1]).say("Hello.")
    await roost.settle()
    await home.call("delete_thread", ids[2])

    renamed, written, deleted = [await tab.receive_json() for _ in range(3)]
    assert [each["title"] for each in renamed["threads"]] == ["A new name"]
    assert written["threads"] == await home.call("list_threads", None, 1)
    assert (deleted["reset"], deleted["threads"], deleted["deleted"]) == (False, [], [ids[2]])


async def test_the_model_writes_the_title_once_after_the_first_reply(
    roost, home, new_thread, found
):
    asked = []
    roost.model.title = lambda request: asked.append(request) or '**Title: "Feline diets"**\nMore.'
    roost.model.will("Fish", pause := Pause())
    id, chat = await new_thread()
    reply = chat.send("What do cats eat? " * 10)
    await pause.reached()
    await roost.settle(0.1)
    assert await titles(home) == ["What do cats eat? What do cats eat? What do cats eat? What…"]

    pause.resume()
    await reply
    await chat.send("And dogs?")

    assert await found("feline") == [id]
    assert await titles(home) == ["Feline diets"]
    assert [(each.user, each.last["content"][:9]) for each in asked] == [("ada", "What do c")]


async def test_a_title_that_the_user_chose_stays(roost, home, new_thread):
    roost.model.title = lambda request: "The model's"
    _, chat = await new_thread("Hello.", title="Mine")
    await chat.clear()
    await roost.settle()

    assert await titles(home) == ["Mine"]


async def test_a_failing_model_leaves_the_first_words(roost, home, new_thread):
    roost.model.title = lambda request: Failure("No.", 400)
    await new_thread("Hello.")

    assert (await titles(home), await ada.failed_jobs()) == (["Hello."], [])


@pytest.mark.parametrize(
    ("action", "left"), [("rename", ["Mine"]), ("clear", [""]), ("delete", [])]
)
async def test_a_late_title_does_not_undo_what_the_user_did(roost, home, new_thread, action, left):
    pause = Pause()
    roost.model.title = lambda request: [pause, "Late"]
    id, chat = await new_thread()
    await chat.send("Hello.")
    await pause.reached()

    if action == "clear":
        await chat.clear()
    else:
        await home.call(f"{action}_thread", id, *["Mine"] * (action == "rename"))
    await roost.settle(0.1)
    pause.resume()
    await roost.settle()

    assert (await titles(home), await ada.failed_jobs()) == (left, [])


@pytest.mark.parametrize("how", ["rpc", "children", "itself", "operator"])
async def test_a_thread_leaves_the_list_however_it_ends(roost, home, new_thread, found, how):
    id, chat = await new_thread("Walrus.")

    if how == "operator":
        await roost.http_as(User("op", unrestricted=True)).delete(
            "/_roost/api/agent", params={"id": id_of(thread(id))}
        )
    else:
        ways = {"rpc": ada.delete_thread, "children": ada.delete_as_child}
        await (ways[how](id) if how in ways else thread(id).destroy())

    assert (await found("walrus"), await titles(home), await ada.child_count()) == ([], [], 0)
    with pytest.raises(SocketClosed):
        await chat.agent.call("anything")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("create_thread", "x" * 201), "at most 200"),
        (("rename_thread", "nothing", "A"), "no thread 'nothing'"),
        (("fork_thread", "../x", "A"), "no thread"),
        (("list_threads", "yesterday"), "before"),
        (("list_threads", None, 0), "limit"),
        (("search_threads", "x" * 201), "words"),
        (("adopt_thread", "bo"), "does not exist"),
        (("_on_thread_changed", "a", [], [], False), "does not exist"),
    ],
)
async def test_bad_input_is_named_and_changes_nothing(home, call, message):
    with pytest.raises(CallFailed, match=message):
        await home.call(*call)

    assert await ada.child_count() == 0


async def test_no_user_reaches_anothers_thread(roost, home, new_thread):
    id, chat = await new_thread("A secret.")
    eve, http = await roost.connect(Home, "@me", user=User("eve")), roost.http_as(User("eve"))
    child = id_of(thread(id))

    for path in (
        f"home/ada/sub/assistant/{id}",
        f"home/@me/sub/assistant/{id}",
        f"assistant/{id}",
        f"assistant/{child.partition('/')[2].replace('/', '%2F')}",
        f"assistant/{child.partition('/')[2]}",
    ):
        for client in (http, roost.http_as(None)):
            answer = await client.get(f"/agents/{path}/get-messages")
            assert answer.status_code in (401, 403, 404, 422), path
    for owner in (ada, Home.named("@me"), None):
        with pytest.raises(SocketClosed):
            await roost.connect(Assistant, id, owner=owner, user=User("eve"))
    assert (await http.get("/_roost/api/agent", params={"id": child})).status_code == 403
    for name in (id, child):
        for call in (("fork_thread", name, chat.messages[0]["id"]), ("rename_thread", name, "X")):
            with pytest.raises(CallFailed, match="no thread"):
                await eve.call(*call)
        await eve.call("delete_thread", name)
    assert await eve.call("list_threads") == await eve.call("search_threads", "secret") == []
    await roost.settle()
    assert texts(await thread(id).message_page()) == ["A secret.", "Noted."]


async def test_the_owner_may_have_state_and_the_app_need_not_list_the_chats_class():
    class Settings(BaseModel):
        theme: str = "dark"

    class Talk(ChatAgent):
        pass

    class Base(Threads[Talk, Settings]):
        async def suggest_title(self, text):
            return text.upper()

    class Desk(Base):
        pass

    async with Sandbox(App([Desk])) as roost:
        roost.model.will("Hello.")
        desk = await roost.connect(Desk)
        await Talk.named(await desk.call("create_thread"), owner=Desk.named("default")).ask("hi")
        await roost.settle()

        assert (desk.state, await titles(desk)) == ({"theme": "dark"}, ["HI"])
        assert (await roost.http.get("/agents/talk/a/get-messages")).status_code == 404


def test_threads_need_a_chat_class():
    class Bare(Threads):
        pass

    with pytest.raises(SetupError, match=r"Bare\(Threads\[Assistant\]\)"):
        App([Bare])


async def test_mistaking_the_owner_or_a_thread_for_a_chat_says_so():
    async with Sandbox(App([Home])) as roost:
        answer = await roost.http.post("/agents/assistant/ada/_chat", json={"text": "Hello"})
        assert answer.status_code == 404 and "/sub/assistant/ID" in answer.json()["error"]

        with pytest.raises(NotFound, match="home is not a chat agent"):
            async with Chat(await roost.connect(Home, "ada", user=ADA)):
                pass
        with pytest.raises(InvalidInput, match="Expected a user"):
            await roost.connect(Home, "ada", user="ada")

        described = (await roost.http.get("/_roost/api/app")).json()
        assert {"kind": "home", "chat": False, "threads": True} in described["agents"]
        assert not any(each["threads"] for each in described["children"])
