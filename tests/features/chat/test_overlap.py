"""A message that is sent during a reply waits for it, steers it or interrupts it."""

import asyncio

import pytest
from pydantic_ai import Agent

from actors import App, ChatAgent, User, tool
from actors.errors import RoostError, SetupError
from actors.testing import Call, Pause
from tests.features.chat.looking import calls_in, status_of, texts
from tests.support.waiting import eventually

wrapped = Agent()


@wrapped.tool_plain
def look() -> str:
    return "Seen."


class Queued(ChatAgent):
    @tool(idempotent=True)
    def look(self) -> str:
        self.kv["looks"] = self.looks() + 1
        return "Seen."

    @tool
    def line_up(self) -> None:
        self.respond("Next.")

    def looks(self):
        return self.kv.get("looks", 0)


class Steered(Queued):
    overlap = "steer"


class Wrapped(ChatAgent):
    overlap = "steer"

    def on_chat(self, reply):
        return reply.generate(wrapped)


class Interrupted(Queued):
    overlap = "interrupt"


@pytest.fixture
def app():
    return App([Queued, Steered, Wrapped, Interrupted])


def told(request):
    return [message["content"] for message in request.messages if message["role"] != "assistant"]


@pytest.mark.parametrize("cls", [Steered, Wrapped])
async def test_messages_reach_the_model_together_at_its_next_step(roost, open_chat, cls):
    roost.model.will("Looking.", pause := Pause(), Call("look")).will("In French, briefly.")
    chat, other = await open_chat(cls), await open_chat(cls)
    asking = asyncio.ensure_future(chat.send("Find it."))
    await pause.reached()
    later = [chat.send("In French."), chat.send("Briefly.")]
    await roost.settle(0.1)
    pause.resume()
    await asyncio.gather(asking, *later)
    await roost.settle()

    assert list(map(told, roost.model.requests)) == [
        ["Find it."],
        ["Find it.", "Seen.", "In French.\n\nBriefly."],
    ]
    stored = await cls.named("default").message_page()
    assert texts(stored) == [
        "Find it.",
        "Looking.",
        "In French.",
        "Briefly.",
        "In French, briefly.",
    ]
    assert stored[-1]["metadata"]["alsoAnswers"] == [stored[0]["id"], stored[2]["id"]]
    assert chat.messages == other.messages == stored


async def test_ask_gives_the_answer_that_took_over(roost):
    roost.model.will("Looking.", pause := Pause(), Call("look")).will("Both.")
    asking = asyncio.ensure_future(Steered.named("a").ask("One."))
    await pause.reached()
    await Steered.named("a").respond("Two.")
    pause.resume()

    assert await asking == "Both."


async def test_a_message_that_comes_in_the_last_step_is_answered_next(roost):
    roost.model.will("First", pause := Pause(), ".").will("Second.")
    asking = asyncio.ensure_future(Steered.named("a").ask("One."))
    await pause.reached()
    await Steered.named("a").respond("Two.", id="two")
    pause.resume()

    assert (await asking, await Steered.named("a").ask("Two.", id="two")) == ("First.", "Second.")


async def test_an_interruption_keeps_what_was_written(roost, open_chat):
    roost.model.will("Half", pause := Pause()).will("Other.")
    chat = await open_chat(Interrupted)
    first = chat.send("One.")
    await pause.reached()
    await chat.wait_for(lambda: "Half" in texts(chat.messages))

    await chat.send("Two.")

    assert status_of(await first) == "stopped"
    assert texts(chat.messages) == ["One.", "Half", "Two.", "Other."]
    await eventually(lambda: roost.model.requests[0].closed)


@pytest.mark.parametrize(
    ("cls", "second"),
    [(Queued, "ada"), (Steered, "bob"), (Interrupted, "bob"), (Interrupted, None)],
)
async def test_other_messages_wait(roost, open_chat, cls, second):
    roost.model.will(pause := Pause(), Call("look")).will("Found.").will("Next.")
    ada = await open_chat(cls, user=User("ada"))
    first = ada.send("One.")
    await pause.reached()
    if second:
        (await open_chat(cls, user=User(second))).send("Two.")
    else:
        await cls.named("default").respond("Two.")
    await roost.settle(0.1)
    pause.resume()
    await first
    await roost.settle()

    assert texts(ada.messages) == ["One.", "Found.", "Two.", "Next."]


async def test_a_reply_does_not_interrupt_itself(roost):
    roost.model.will(Call("line_up")).will("Lined up.").will("Done.")
    assert await Interrupted.named("a").ask("Go.") == "Lined up."


@pytest.mark.parametrize("commits", range(1, 9))
@pytest.mark.parametrize("cls", [Steered, Interrupted])
async def test_each_message_is_answered_once_whichever_commit_a_crash_follows(roost, cls, commits):
    def answer(request):
        if told(request) == ["One."]:
            return [Call("look")]
        return "Both." if "Two." in told(request)[-1] else [Pause()]

    roost.model.will(pause := Pause(), Call("look"))
    roost.model.otherwise = answer
    agent = cls.named("a")
    await agent.respond("One.")
    await pause.reached()
    roost.crash_after_commits(commits, cls)
    try:
        await agent.respond("Two.", id="two")
    except RoostError:
        await agent.respond("Two.", id="two")
    pause.resume()
    await roost.settle(10)
    roost.store.after_commit = None

    stored = await agent.message_page()
    assert list(filter(None, texts(stored))) == ["One.", "Two.", "Both."]
    assert await agent.looks() == len(calls_in(*stored)) <= 1
    assert status_of(stored[-1]) == "completed"


def test_an_unknown_mode_is_refused_and_an_apps_own_attribute_is_not():
    App([type("Chunker", (ChatAgent,), {"overlap": 200})]).check(".")
    with pytest.raises(SetupError, match='overlap must be "queue"'):
        App([type("Wrong", (ChatAgent,), {"overlap": "merge"})]).check(".")
