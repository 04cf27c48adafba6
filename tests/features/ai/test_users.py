"""Every model call is counted to the user whose action led to it."""

import pytest

from actors import Agent, App, ChatAgent, Owner, Role, User, Workflow, rpc
from actors.client import Chat
from actors.testing import Call, Sandbox

ADA, GRACE = User("ada"), User("grace", roles=["manager"])
CALLERS = []


class Helper(Agent):
    async def work(self) -> None:
        CALLERS.append(self.caller and self.caller.user)
        await self.ai.chat("Work")

    def work_later(self) -> None:
        self.queue(self.work)


class Researcher(ChatAgent):
    """Finds things out."""


class Talker(ChatAgent):
    tools = (Researcher.as_tool(),)


class Inner(Workflow):
    async def run(self) -> None:
        await self.step("ask", self.ask)

    async def ask(self) -> None:
        await self.ai.chat("Step")
        await Helper.named("h").work()


class Outer(Workflow):
    async def run(self) -> None:
        await self.approval("check", by=Role("manager"))
        await self.child("inner", Inner)


class Room(Helper):
    @rpc
    def begin(self, way: str, from_a_job: bool) -> None:
        if from_a_job:
            self.schedule(self.go, way, after=60)
        else:
            self.go(way)

    def go(self, way: str) -> None:
        match way:
            case "queue":
                self.queue(self.work)
            case "schedule":
                self.schedule(self.work, after=60)
            case "send":
                self.send(Helper.named("h").work_later)
            case "child":
                self.send(self.children.create(Helper).work_later)
            case "call":
                self.queue(self.call_helper)
            case "task":
                self.spawn(self.in_a_task())
            case "chat":
                self.send(Talker.named("t").respond, "Look it up")
            case "workflow":
                self.start_workflow(Outer)

    async def call_helper(self) -> None:
        await Helper.named("h").work()

    async def in_a_task(self) -> None:
        await self.ai.chat("Task")
        async with self.turn():
            self.queue(self.work)

    async def on_workflow_complete(self, run, output) -> None:
        await self.work()


class Digest(Helper):
    def on_start(self) -> None:
        self.schedule(self.work, after=60)


class Diary(Digest):
    access = Owner()

    def on_start(self) -> None:
        super().on_start()
        self.send(self.children.create(Digest, "page").work_later)


app = App([Helper, Researcher, Talker, Room, Digest, Diary], workflows=[Inner, Outer])


@pytest.fixture
async def roost():
    CALLERS.clear()
    async with Sandbox(app) as sandbox:
        sandbox.model.otherwise = lambda request: "Done."
        yield sandbox


def users(roost):
    return [request.user for request in roost.model.requests]


@pytest.mark.parametrize("from_a_job", [False, True])
@pytest.mark.parametrize(
    ("way", "calls"),
    [
        *((way, 1) for way in ("queue", "schedule", "send", "call", "child")),
        *(("task", 2), ("chat", 3), ("workflow", 3)),
    ],
)
async def test_work_carries_its_user_and_gains_no_caller(roost, way, calls, from_a_job):
    if way == "chat":
        roost.model.will(Call("ask_researcher", {"request": "Herons"}))

    await (await roost.connect(Room, user=ADA)).call("begin", way, from_a_job)
    for _ in range(2):
        await roost.settle()
        await roost.restart()
        await roost.advance(60)
    for request in await app.approvals(GRACE):
        await app.approvals.approve(request.id, by=GRACE)
    await roost.settle()

    assert users(roost) == ["ada"] * calls
    assert not any(CALLERS)


async def test_one_users_job_is_not_counted_to_the_next_caller(roost):
    for user in (ADA, None, GRACE):
        await (await roost.connect(Room, user=user)).call("begin", "schedule", False)

    await roost.advance(60)

    assert users(roost) == ["ada", None, "grace"]


async def test_a_reply_is_counted_to_its_own_sender(roost):
    chats = [Chat(await roost.connect(Talker, user=user)) for user in (ADA, None)]
    roost.model.will(1.0, "Slowly.")

    async with chats[0] as first, chats[1] as second:
        replies = [first.send("One"), second.send("Two")]
        for reply in replies:
            await reply

    assert sorted(users(roost), key=str) == [None, "ada"]


async def test_work_that_no_user_caused_is_the_owners_or_nobodys(roost):
    await roost.connect(Diary, "ada", user=ADA)
    await roost.connect(Digest, user=GRACE)

    await roost.settle()
    await roost.advance(60)

    assert sorted(users(roost), key=str) == [None, *["ada"] * 3]
