"""A stop ends the reply's tools, also one that holds the agent's turn."""

import asyncio
import json
import threading
from contextlib import suppress

import pydantic_ai
import pytest
from pydantic import BaseModel

from actors import Access, Agent, App, Approval, ChatAgent, User, rpc, tool
from actors.errors import OutcomeUnknown
from actors.testing import Call
from tests.features.chat.looking import Frames, status_of
from tests.features.chat.shop.app import EFFECTS
from tests.support.waiting import eventually

THREAD_MAY_END = threading.Event()


class Count(BaseModel):
    count: int = 0


async def hang():
    EFFECTS.append("began")
    try:
        await asyncio.Event().wait()
    finally:
        EFFECTS.append("cancelled")


async def with_cleanup() -> None:
    try:
        await hang()
    finally:
        await asyncio.sleep(0.01)
        EFFECTS.append("cleaned")


def block() -> None:
    EFFECTS.append("began")
    THREAD_MAY_END.wait()


class Worker(ChatAgent[Count]):
    tools = (with_cleanup, block)

    @classmethod
    def authorize(cls, user, name):
        return Access.READ if user.id == "watcher" else Access.WRITE

    async def on_chat(self, reply):
        self.spawn(self.stop_when_wanted())
        if self.name == "pydantic-ai":
            await reply.generate(pydantic_ai.Agent(tools=[block]), tools=[])
        else:
            await reply.generate()

    async def stop_when_wanted(self):
        await eventually(lambda: "stop" in EFFECTS)
        EFFECTS.remove("stop")
        self.stop_reply()

    @tool
    async def hold(self) -> None:
        self.state.count += 1
        await hang()

    @tool
    async def hold_and_catch(self) -> None:
        self.state.count += 1
        with suppress(asyncio.CancelledError):
            await hang()

    @tool(approval=Approval(when=hang))
    def hold_to_decide(self) -> None:
        self.state.count += 1

    @rpc
    def queued(self) -> int:
        return len(self._chat.requests.all())

    @rpc(readonly=True)
    def summary(self) -> tuple[int, list[str]]:
        return self.state.count, [status_of(m) for m in self.messages if m["role"] == "assistant"]


class Stubborn(Worker):
    def stop_reply(self):
        """This one never stops."""


class Manager(ChatAgent):
    tools = (Worker.as_tool("delegate", instance="default"),)


class Remote(Agent):
    def press(self, method: str) -> None:
        self.send(getattr(Worker.named("default"), method))


@pytest.fixture
def app():
    THREAD_MAY_END.clear()
    yield App([Worker, Stubborn, Manager, Remote])
    THREAD_MAY_END.set()


async def from_a_task(chat):
    EFFECTS.append("stop")


STOPS = {
    "socket": lambda chat: chat.stop(),
    "call": lambda chat: Worker.named("default").stop_reply(),
    "send": lambda chat: Remote.named("a").press("stop_reply"),
    "task": from_a_task,
}
CLEARS = {
    "socket": lambda chat: chat.clear(),
    "call": lambda chat: Worker.named("default").clear_messages(),
    "send": lambda chat: Remote.named("a").press("clear_messages"),
}


@pytest.fixture
def working(roost, open_chat):
    """Opens a chat, and returns it once the tool of that name has begun."""

    async def begin(tool, cls=Worker, name="default"):
        roost.model.will(Call(tool))
        roost.model.otherwise = lambda request: "Done."
        chat = await open_chat(cls, name)
        chat.send("Work.")
        await eventually(lambda: EFFECTS, ["began"])
        return chat

    return begin


@pytest.mark.parametrize("how", STOPS)
@pytest.mark.parametrize("tool", ["hold", "hold_and_catch", "hold_to_decide"])
async def test_a_stop_cancels_the_tool_and_rolls_back_its_turn(working, tool, how):
    chat = await working(tool)
    async with asyncio.timeout(20):
        await STOPS[how](chat)
        await chat.idle()
    assert EFFECTS == ["began", "cancelled"]
    assert await Worker.named("default").summary() == (0, ["stopped"])


@pytest.mark.parametrize("how", CLEARS)
async def test_so_does_a_clear(working, how):
    chat = await working("hold")
    async with asyncio.timeout(20):
        await CLEARS[how](chat)
        await chat.wait_for(lambda: not chat.messages)
    assert EFFECTS == ["began", "cancelled"]
    assert await Worker.named("default").summary() == (0, [])


@pytest.mark.parametrize("how", ["call", "send"])
async def test_the_next_reply_is_not_stopped_too(working, how):
    chat = await working("with_cleanup")
    following = chat.send("Again.")
    await eventually(lambda: chat.agent.call("queued"), 2)
    await STOPS[how](chat)
    await following
    assert EFFECTS == ["began", "cancelled", "cleaned"]
    assert await Worker.named("default").summary() == (0, ["stopped", "completed"])


async def test_nor_is_one_that_waited_behind_the_turn(working):
    chat = await working("hold")
    following = chat.send("Again.")
    await STOPS["send"](chat)
    await following
    assert await Worker.named("default").summary() == (0, ["stopped", "completed"])


@pytest.mark.parametrize("name", ["default", "pydantic-ai"])
async def test_a_tool_in_a_thread_does_not_hold_up_the_next_reply(working, name):
    chat = await working("block", name=name)
    async with asyncio.timeout(20):
        await chat.stop()
        assert await Worker.named(name).ask("Again.") == "Done."


async def test_a_stop_reaches_the_tool_of_a_sub_agent(roost, working):
    roost.model.will(Call("delegate", {"request": "Work."}))
    chat = await working("hold", Manager)
    await chat.stop()
    await eventually(lambda: EFFECTS, ["began", "cancelled"], seconds=20)
    await roost.settle()
    assert await Worker.named("default").summary() == (0, ["stopped"])


async def test_what_would_not_stop_the_reply_leaves_the_tool_alone(roost, open_chat):
    roost.model.will(Call("hold"))
    writer = await roost.connect(Stubborn)
    watcher = await roost.connect(Stubborn, user=User("watcher"))
    frames = Frames(watcher)
    await Stubborn.named("default").respond("Work.")
    await eventually(lambda: EFFECTS, ["began"])
    running = next(frame["id"] for frame in frames if "seq" in frame)

    await watcher.send(json.dumps({"type": "cf_agent_chat_request_cancel", "id": running}))
    await watcher.send(json.dumps({"type": "cf_agent_chat_clear"}))
    for id in ("another", None):
        await writer.send(json.dumps({"type": "cf_agent_chat_request_cancel", "id": id}))
    with pytest.raises(OutcomeUnknown, match="did not answer"):
        await Stubborn.named("default").within(0.1).stop_reply()

    assert EFFECTS == ["began"]
