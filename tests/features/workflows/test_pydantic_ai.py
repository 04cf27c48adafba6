"""A pydantic-ai agent in a workflow."""

from itertools import count

from pydantic_ai import Agent, FunctionToolset, RunContext

from actors import App, Workflow
from actors.testing import Call, Sandbox
from tests.support.docs import examples

EFFECTS = []

clerk = Agent(deps_type=str)


@clerk.tool
def charge(context: RunContext[str], euros: int) -> str:
    EFFECTS.append(euros)
    return f"Charged {context.deps} {euros}."


class Order(Workflow):
    async def run(self) -> str:
        result = await self.generate("clerk", clerk, "Charge twice.", deps="ada")
        await self.sleep("cool off", 3600)
        return result.output


def model(request):
    told = [message["content"] for message in request.messages if message["role"] == "tool"]
    return "|".join(told) or [Call("charge", {"euros": 1}), Call("charge", {"euros": 2})]


async def test_a_kill_at_every_commit_runs_no_tool_twice():
    interrupted = 0
    for commits in count(1):
        EFFECTS.clear()
        async with Sandbox(App([], workflows=[Order])) as roost:
            roost.model.otherwise = model
            roost.crash_after_commits(commits)
            run = await Order.start()
            await roost.advance(60)
            await roost.advance(4000)
            told = (await run.status()).output.split("|")
            assert len(EFFECTS) == len(set(EFFECTS))
            for euros, text in zip((1, 2), told, strict=True):
                assert "interrupted" in text or (
                    text == f"Charged ada {euros}." and euros in EFFECTS
                )
                interrupted += "interrupted" in text
            if roost.store.after_commit:
                assert len(roost.model.requests) == 2
                break
    assert commits > 5 and interrupted


class Lent(Workflow):
    async def run(self) -> str:
        toolsets = [FunctionToolset([charge])]
        return (await self.generate("a", Agent(), "Go.", deps="bob", toolsets=toolsets)).output


async def test_tools_that_are_given_for_one_run_are_refused_because_they_would_repeat():
    async with Sandbox(App([], workflows=[Lent])) as roost:
        roost.model.otherwise = model
        status = await (await Lent.start()).wait()
        assert (status.state, status.steps) == ("failed", [])


async def test_the_manuals_example():
    page = {"__name__": __name__}
    exec(examples("pydantic-ai.md")[0], page)
    async with Sandbox(page["app"]) as roost:
        roost.model.will(Call("charge", {"euros": 5})).will("Paid.")
        run = await page["Order"].start(5)
        await roost.advance(1)
        assert (await run.status()).output == "Paid."
        assert roost.model.requests[-1].last["content"] == "Charged 5 euros."
