"""Sub-agents beside threads and programs."""

import pytest

from actors import App, ChatAgent, CodeMode, Owner, Threads, tool
from actors.client import Chat
from actors.testing import Call
from tests.features.chat.looking import texts
from tests.features.chat.shop.app import EFFECTS
from tests.features.chat.sub_agents.team import ADA, WEEK, play


class Coder(ChatAgent):
    features = (CodeMode(),)

    @tool(approval=True)
    def buy(self, amount: int) -> int:
        EFFECTS.append(amount)
        return amount


class Assistant(ChatAgent):
    features = (CodeMode(),)
    tools = (Coder.as_tool(),)


class Home(Threads[Assistant]):
    access = Owner()


@pytest.fixture
def app():
    return App([Home])


async def test_a_program_in_a_threads_sub_agent_asks_twice_and_goes_with_the_thread(roost):
    program = Call("run_code", {"code": "await buy(amount=1) + await buy(amount=2)"})
    asking = Call("run_code", {"code": "await ask_coder('a')"})
    play(roost, {"Go.": [asking], "a": [program, "Both are bought."]})
    home = await roost.connect(Home, "ada", user=ADA)
    id = await home.call("create_thread")
    async with Chat(await roost.connect(Assistant, id, owner=Home.named("ada"), user=ADA)) as chat:
        await chat.send("Go.")
        for amount in (1, 2):
            await roost.advance(WEEK)
            (asked,) = chat.approvals
            assert asked.input == {"amount": amount}
            reply = await chat.approve(asked.id)
    assert (texts([reply]), EFFECTS) == (["Both are bought."], [1, 2])

    await home.call("delete_thread", id)
    await roost.settle()
    listed = (await roost.http.get("/_roost/api/agents")).json()["agents"]
    assert [each["id"] for each in listed if "@sub" in each["id"]] == []
