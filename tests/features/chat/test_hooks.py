"""The hooks for a reply's end, and for messages that are stored and removed."""

import contextlib
import itertools

import pytest
from pydantic import BaseModel

from actors import App, ChatAgent, Feature, UserError, on_event, tool
from actors.errors import RoostError
from actors.protocol.ui_messages import text_of
from actors.testing import Call, Failure, Pause, Sandbox
from tests.features.chat.looking import status_of, texts
from tests.support.waiting import eventually


class Log(BaseModel):
    events: list[str] = []


class Mirror(Feature):
    """Keeps a copy of the history from the events alone."""

    @on_event("message_stored")
    def add(self, message):
        self.kv[message["id"]] = message

    @on_event("messages_removed")
    async def drop(self, ids):
        for id in ids:
            self.kv.pop(id, None)


class Watched(ChatAgent[Log]):
    features = (Mirror(),)

    @tool
    def look(self) -> str:
        return "Seen."

    @tool(approval=True)
    def book(self) -> str:
        return "Booked."

    def on_message_stored(self, message):
        self.state.events.append(f"stored {text_of(message)}")
        if text_of(message) == "Forbidden.":
            raise UserError("Not that.")

    def on_messages_removed(self, ids):
        self.state.events.append(f"removed {len(ids)}")

    async def on_reply_end(self, message):
        self.state.events.append(status_of(message))
        match text_of(message).strip():
            case "Raise.":
                raise RuntimeError("The hook is broken.")
            case "Spoil.":
                self.state.events.append(object())
            case "Wait.":
                await self.ask("Again.")
            case "Go on.":
                self.respond("Going on.")

    def events(self):
        assert dict(Mirror.of(self).kv) == {each["id"]: each for each in self.messages}
        events, self.state.events = self.state.events, []
        return events


watched = Watched.named("default")


@pytest.fixture
def app():
    return App([Watched])


@pytest.fixture
async def chat(open_chat):
    return await open_chat(Watched)


async def test_a_reply_is_announced_once_however_many_steps_it_has(roost, chat):
    roost.model.will(Call("look")).will(Call("look")).will("Done.")
    await chat.send("Hi.")
    await watched.say("Said.")

    assert await watched.events() == ["stored Hi.", "stored Done.", "completed", "stored Said."]


async def test_a_message_is_removed_only_when_no_version_has_it(roost, chat):
    roost.model.will("One.").will("Two.").will("Three.")
    first = await chat.send("Hi.")
    await watched.events()

    await chat.regenerate()
    await chat.agent.call("delete_version", first["id"])
    assert await watched.events() == ["stored Hi.", "stored Two.", "completed", "removed 1"]
    await chat.edit(chat.messages[0]["id"], "Ho.")
    await chat.clear()
    edit = ["stored Hi.", "stored Ho.", "stored Three.", "completed"]
    assert await watched.events() == [*edit, "removed 4"]


async def test_a_reply_also_ends_by_failing_or_being_stopped(roost, chat):
    roost.model.will(Failure("No.", 400)).will("Half", pause := Pause())
    with pytest.raises(RoostError):
        await chat.send("Hi.")
    assert (await watched.events())[-1] == "failed"

    chat.send("Again.")
    await pause.reached()
    await chat.wait_for(lambda: "Half" in texts(chat.messages))
    await chat.stop()
    assert await watched.events() == ["stored Again.", "stored Half", "stopped"]


async def test_a_reply_that_waits_has_not_ended(roost, chat):
    roost.model.will("May I?", Call("book")).will("Yes.").will(Call("book")).will("Fine.")
    await chat.send("Book.")
    assert await watched.events() == ["stored Book.", "stored May I?"]
    await chat.approve(chat.approvals[0].id)
    assert await watched.events() == ["stored May I?\n\nYes.", "completed"]

    await chat.send("Book again.")
    await chat.send("Never mind.")
    assert (await watched.events()).count("completed") == 2


async def test_a_hook_that_raises_undoes_the_clients_change(roost, chat):
    with pytest.raises(RoostError, match="Not that"):
        await chat.send("Forbidden.")

    assert (await watched.events(), await watched.message_page()) == ([], [])


@pytest.mark.parametrize("fault", ["Raise.", "Spoil.", "Wait."])
@pytest.mark.parametrize("stop", [False, True])
async def test_a_broken_hook_does_not_keep_a_reply_from_ending(roost, chat, caplog, fault, stop):
    roost.model.will(fault, *[Pause()] * stop).will("Next.")
    chat.send("Hi.")
    await chat.wait_for(lambda: fault in texts(chat.messages))
    with contextlib.suppress(RoostError):
        await (chat.stop() if stop else chat.idle())
    await chat.send("More.")

    assert texts(await watched.message_page()) == ["Hi.", fault, "More.", "Next."]
    assert chat.agent.state["events"] == ["stored Hi.", "stored More.", "stored Next.", "completed"]


async def test_a_hook_that_fails_on_a_queued_message_costs_the_reply_nothing(roost, chat):
    roost.model.will("One.", pause := Pause()).will("Two.")
    await watched.respond("Hi.")
    await watched.respond("Forbidden.")
    pause.resume()
    await watched.wait_for_replies()

    events = ["stored Hi.", "stored One.", "completed", "stored Two.", "completed"]
    await eventually(lambda: chat.agent.state["events"], events, seconds=5)


async def test_a_hook_may_start_another_reply(roost, chat):
    roost.model.will("Go on.").will("Done.")
    await chat.send("Hi.")
    await roost.settle()

    assert texts(await watched.message_page()) == ["Hi.", "Go on.", "Going on.", "Done."]
    assert (await watched.events()).count("completed") == 2


async def test_each_hook_runs_once_whichever_commit_a_crash_follows(app):
    for commits in itertools.count(1):
        async with Sandbox(app) as roost:
            roost.model.otherwise = lambda request: "Hello."
            roost.crash_after_commits(commits)
            await watched.respond("Hi.", id="1")
            await eventually(watched.message_page, lambda found: len(found) == 2)
            await roost.advance(10)

            assert await watched.events() == ["stored Hi.", "stored Hello.", "completed"]
            if roost.store.after_commit:
                break
    assert commits > 2
