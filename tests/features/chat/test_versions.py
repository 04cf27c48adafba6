"""An edit or a regeneration keeps what it replaces, and the user can go back to it."""

import json
import random
from dataclasses import dataclass, field

import pytest

from actors import App, ChatAgent, tool
from actors.errors import CallFailed, RoostError
from actors.testing import Call, Failure, Pause
from tests.features.chat.looking import (
    Frames,
    calls_in,
    chat_request,
    status_of,
    texts,
    user_message,
)
from tests.support.waiting import eventually


class Writer(ChatAgent):
    @tool(approval=True)
    def book(self) -> str:
        return "Booked."

    def on_chat(self, reply):
        return None if reply.body.get("silent") else reply.generate()

    def on_message_stored(self, message):
        self.kv[message["id"]] = True

    def on_messages_removed(self, ids):
        for id in ids:
            del self.kv[id]

    def count_kept(self):
        hidden = self._roost.records("hidden-messages").fields()
        assert len(self.kv) == len(self.messages) + len(hidden) / 2
        return len(self.kv)


class Brief(Writer):
    max_versions = 2


class Forgetful(Writer):
    max_versions = 1


@pytest.fixture
def app():
    return App([Writer, Brief, Forgetful])


@pytest.fixture(autouse=True)
def numbered_replies(roost):
    roost.model.otherwise = lambda request: f"Reply {len(roost.model.requests)}."


@pytest.fixture
async def chat(open_chat):
    return await open_chat(Writer)


async def versions_of(chat, place):
    id = chat.messages[place]["id"]
    return (await chat.agent.call("list_versions")).get(id, [id])


async def switch(chat, id):
    await chat.agent.call("switch_version", id)
    await chat.idle()
    return texts(chat.messages)


async def next_versions(frames):
    return json.loads(await anext(frames))["versions"]


async def test_every_tab_follows_a_regeneration_and_a_switch(roost, chat, open_chat):
    other = await open_chat(Writer)
    frames = other.agent.messages()
    first = await chat.send("Hi.")
    await chat.send("More.")
    second = await chat.regenerate(first["id"])
    both = [first["id"], second["id"]]
    assert texts(chat.messages) == ["Hi.", "Reply 3."]

    await roost.sleep(Writer)
    await chat.agent.call("switch_version", first["id"])
    await roost.settle()

    assert texts(other.messages) == ["Hi.", "Reply 1.", "More.", "Reply 2."]
    assert await next_versions(frames) == {second["id"]: both}
    assert await next_versions(frames) == {first["id"]: both}
    assert await next_versions((await roost.connect(Writer)).messages()) == {first["id"]: both}
    await chat.send("On.")
    assert "Reply 3." not in str(roost.model.requests[-1].messages)


async def test_a_waiting_approval_ends_with_its_version(roost, chat):
    roost.model.will(Call("book"))
    waiting = await chat.send("Book.")
    await chat.regenerate()
    assert await roost.app.approvals.all() == []

    await switch(chat, waiting["id"])

    assert status_of(chat.messages[-1]) == "stopped"
    assert calls_in(*chat.messages)[0]["state"] == "output-denied"


async def test_what_cannot_be_switched_or_deleted_is_refused(roost, chat):
    first = await chat.send("Hi.")
    roost.model.will("Half", pause := Pause())
    chat.regenerate()
    await pause.reached()
    for method, id, why in (
        ("switch_version", first["id"], "being written"),
        ("switch_version", "unknown", "no message"),
        ("delete_version", "unknown", "no message"),
        ("delete_version", chat.messages[0]["id"], "being shown"),
    ):
        with pytest.raises(RoostError, match=why):
            await chat.agent.call(method, id)


async def test_a_tab_that_missed_a_switch_cannot_mix_two_versions(roost, chat):
    await chat.send("One.")
    await chat.send("Two.")
    stale = chat.messages
    await chat.edit(stale[0]["id"], "Uno.")
    frames = Frames(chat.agent)

    await chat.set_messages(stale)
    await Writer.named("default").respond("Two.", id=stale[2]["id"])
    await chat.agent.send(chat_request("r", *stale[:3], trigger="regenerate-message"))
    await eventually(lambda: "another version" in str(list(frames)))

    assert texts(await Writer.named("default").message_page()) == ["Uno.", "Reply 3."]


async def test_a_reply_that_never_began_is_no_version(roost, chat):
    await chat.send("Hi.")
    roost.model.will(Failure("No.", 400))
    with pytest.raises(CallFailed):
        await chat.regenerate()
    await chat.regenerate()

    assert len(await versions_of(chat, 1)) == 2


async def test_a_regeneration_that_says_nothing_leaves_the_reply(roost, chat):
    await chat.send("Hi.")
    prompt = user_message(chat.messages[0]["id"], "Hi.")
    await chat.agent.send(chat_request("r", prompt, trigger="regenerate-message", silent=True))
    await roost.settle()

    assert texts(await Writer.named("default").message_page()) == ["Hi.", "Reply 1."]
    assert await chat.agent.call("list_versions") == {}


@pytest.mark.parametrize(("cls", "kept"), [(Brief, ["c", "d"]), (Forgetful, ["d"])])
async def test_the_oldest_versions_go_at_the_limit(open_chat, cls, kept):
    chat = await open_chat(cls)
    await chat.send("a")
    for text in "bcd":
        await chat.edit(chat.messages[0]["id"], text)

    assert [(await switch(chat, id))[0] for id in await versions_of(chat, 0)] == kept
    assert await cls.named("default").count_kept() == 2 * len(kept)


@dataclass(eq=False)
class Node:
    text: str = ""
    children: list["Node"] = field(default_factory=list)
    shown: "Node | None" = None

    def add(self, text):
        self.children.append(child := Node(text))
        self.shown = child
        return child

    def path(self):
        return [self, *(self.shown.path() if self.shown else ())]

    def size(self):
        return sum(1 + child.size() for child in self.children)


@pytest.mark.parametrize("seed", range(3))
async def test_any_mix_of_actions_matches_a_plain_tree(roost, chat, seed):
    dice, root = random.Random(seed), Node()
    for number in range(50):
        path = root.path()
        action = dice.choice("sseegggwwwwd") if chat.messages else "s"
        place = dice.randrange(len(path) - 1) if chat.messages else 0
        parent, text, reply = (
            path[place],
            f"Text {number}.",
            f"Reply {len(roost.model.requests) + 1}.",
        )
        if action == "s":
            await chat.send(text)
            path[-1].add(text).add(reply)
        elif action == "e":
            await chat.edit(chat.messages[place & ~1]["id"], text)
            path[place & ~1].add(text).add(reply)
        elif action == "g":
            await chat.regenerate(chat.messages[place | 1]["id"])
            path[place | 1].add(reply)
        else:
            ids = await versions_of(chat, place)
            id, node = dice.choice(list(zip(ids, parent.children, strict=True)))
            if action == "w":
                await switch(chat, id)
                parent.shown = node
            elif node is not parent.shown:
                await chat.agent.call("delete_version", id)
                parent.children.remove(node)
        assert texts(chat.messages) == [each.text for each in root.path()[1:]]
        assert await Writer.named("default").count_kept() == root.size()
    await chat.clear()
    assert await Writer.named("default").count_kept() == 0


async def test_any_message_of_any_version_can_be_shown_by_its_id(chat):
    await chat.send("One.")
    deep = await chat.send("Two.")
    await chat.regenerate()
    await chat.edit(chat.messages[0]["id"], "Uno.")

    assert await switch(chat, deep["id"]) == ["One.", "Reply 1.", "Two.", "Reply 2."]


async def test_an_export_has_every_version(roost, chat, open_chat):
    first = await chat.send("Hi.")
    await chat.edit(chat.messages[0]["id"], "Ho.")
    export = await roost.http.get("/_roost/api/agent/export?id=writer/default")
    await roost.http.put("/_roost/api/agent/import?id=writer/copy", content=export.content)

    assert await switch(await open_chat(Writer, "copy"), first["id"]) == ["Hi.", "Reply 1."]
