import asyncio

import pytest
from pydantic import BaseModel

from actors import App, Approval, ChatAgent, Owner, User, tool
from actors.testing import Call, Failure, Pause, Sandbox
from tests.features.chat.sub_agents.team import Broken
from tests.features.workflows.kit import ALICE, DAY, Desk, job, outcome
from tests.support.waiting import eventually


class Writer(ChatAgent):
    @tool(approval=True)
    def publish(self) -> str:
        return "Published."

    @tool(approval=Approval(by=Owner()))
    def sign(self) -> str:
        return "Signed."

    @tool(client=True)
    def locate(self) -> str: ...


class Score(BaseModel):
    points: int


class Judge(ChatAgent):
    output = Score


class Editor(ChatAgent):
    tools = (Writer.as_tool(),)


CLASSES = {cls.__name__: cls for cls in (Writer, Editor, Desk, Broken)}


async def one_step(self, cls: str = "Writer", timeout: float | None = None):
    return await self.agent_step("write", CLASSES[cls], "Write.", timeout=timeout)


async def write_and_judge(self):
    drafts = await asyncio.gather(*(self.agent_step(name, Writer, name) for name in "ab"))
    return (await self.agent_step("judge", Judge, " ".join(drafts))).points


Job, Contest = job(one_step), job(write_and_judge, "contest")


@pytest.fixture
def app():
    return App([Desk], children=[Judge, Editor, Broken], workflows=[Job, Contest])


@pytest.fixture
async def roost(app):
    async with Sandbox(app) as roost:
        yield roost


@pytest.fixture
def begin(roost):
    async def begin(*args):
        desk = await roost.connect(Desk, "d", user=ALICE)
        return Job.named(await desk.call("begin", *args))

    return begin


def echo(request):
    return Score(points=len(request.last["content"])) if "judge" in request.agent else "Draft."


@pytest.mark.parametrize("commits", range(1, 30, 2))
async def test_each_step_is_asked_of_one_child_despite_a_crash(app, commits):
    async with Sandbox(app) as roost:
        roost.model.otherwise = echo
        run = await Contest.start()
        roost.crash_after_commits(commits)
        await roost.advance(30)
        assert await outcome(roost, run) == ("complete", len("Draft. Draft."))
        assert len({request.agent for request in roost.model.requests}) == 3


async def test_a_cancel_stops_its_agents_at_every_level(roost, begin):
    roost.model.will(Call("ask_writer", {"request": "Go."})).will(pause := Pause())
    run = await begin("Editor")
    await pause.reached()
    await run.cancel()
    await eventually(lambda: roost.model.requests[-1].closed, seconds=20)
    assert (await outcome(roost, run))[0] == "cancelled"
    assert [request.user for request in roost.model.requests] == ["alice", "alice"]


@pytest.mark.parametrize(("name", "user"), [("publish", ALICE), ("sign", User("d"))])
async def test_an_approval_is_listed_and_can_wait(app, roost, begin, name, user):
    roost.model.will(Call(name)).will("Done.")
    run = await begin()
    await roost.advance(7 * DAY)
    await app.approvals.approve((await app.approvals(user))[0].id, by=user)
    assert await outcome(roost, run) == ("complete", "Done.")


async def test_with_no_user_an_operator_decides_and_a_timeout_withdraws_it(app, roost):
    roost.model.will(Call("publish"))
    run = await Job.start("Writer", DAY)
    await roost.settle()
    assert (len(await app.approvals.all()), await app.approvals(ALICE)) == (1, [])
    await roost.advance(DAY)
    assert "timed out" in (await outcome(roost, run))[1]
    assert await app.approvals.all() == []


@pytest.mark.parametrize(
    ("cls", "answer", "error"),
    [
        ("Writer", Failure("Down."), "Down."),
        ("Writer", Call("locate"), "runs in a client"),
        ("Broken", "", "It cannot start."),
        ("Desk", "", "subclass of ChatAgent"),
    ],
)
async def test_a_failure_says_why(roost, begin, cls, answer, error):
    roost.model.will(answer)
    state, why = await outcome(roost, await begin(cls))
    assert state == "failed"
    assert error in why
