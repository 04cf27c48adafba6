"""What a stop, a clear, a destroy or a job means for approvals and for other agents."""

import asyncio
import hashlib

import pytest

from actors import Agent, App, Approval, ChatAgent, Owner, Role, User, tool
from actors.agent.messaging import on_destroy
from actors.agent.messaging.references import existing_agent
from actors.errors import CallFailed, Forbidden, NotFound
from actors.testing import Call, Pause, Sandbox
from tests.features.chat.looking import calls_in, status_of, texts
from tests.features.chat.shop.app import EFFECTS

ADA = User("ada")
ASK = Call("ask_helper", {"request": "Look it up."})


async def is_large(amount):
    await asyncio.sleep(0)
    return amount > 100


class Helper(ChatAgent):
    @tool(approval=Approval(when=is_large))
    def spend(self, amount: int) -> None: ...

    def stored(self):
        return self.messages


@tool(approval=True)
async def pay(amount: int) -> str:
    EFFECTS.append(amount)
    if amount == 1:
        Hasty.deadline.reschedule(0)
        await asyncio.Event().wait()
    return "Paid."


class Lead(ChatAgent):
    tools = (
        Helper.as_tool(),
        Helper.as_tool("ask_shared", instance="shared"),
        Helper.as_tool("ask_again", fresh=False),
        pay,
    )

    def have_old_helper(self):
        """Leave what release 0.1 stored when the chat first asked its helper."""
        name = hashlib.sha256(f"{self._roost.life}:chat".encode()).hexdigest()[:24]
        on_destroy.arrange(self._roost, "helper:helper", Helper.named(f"tool-of-{name}")._dismiss)

    def leave(self):
        self.destroy()


class Hasty(ChatAgent):
    tools = (pay,)

    async def on_chat(self, reply):
        try:
            async with asyncio.timeout(None) as Hasty.deadline:
                await reply.generate()
        except TimeoutError:
            reply.text("That took too long.")


class Owned(ChatAgent):
    access = Owner()

    @tool(approval=Approval(by=Role("manager")))
    def refund(self) -> None:
        EFFECTS.append("refund")

    def later(self):
        self.schedule(self.respond, "Refund me.", after=60)


@pytest.fixture
def app():
    return App([Helper, Lead, Hasty, Owned])


def helper_of(roost):
    (name,) = {each.agent for each in roost.model.requests if each.agent.startswith("helper/")}
    return existing_agent(roost.app, name)


async def test_a_destroyed_chat_leaves_no_approval_listed(app, roost, open_chat):
    roost.model.will(Call("pay", {"amount": 5}))
    await (await open_chat(Lead, user=ADA)).send("Pay.")
    await roost.settle()
    assert len(await app.approvals(ADA)) == 1
    await roost.restart()
    await Lead.named("default").leave()
    await roost.settle()
    assert await app.approvals(ADA) == []


async def test_a_stop_reaches_the_agent_that_was_asked(roost, open_chat):
    roost.model.will(ASK).will("So far", pause := Pause(), " and no further.")
    chat = await open_chat(Lead)
    chat.send("Ask.")
    await pause.reached()
    await chat.stop()
    await roost.settle()
    pause.resume()
    await roost.settle()
    assert status_of((await helper_of(roost).stored())[-1]) == "stopped"


async def test_a_crash_does_not_stop_the_agent_that_was_asked(roost, open_chat):
    roost.model.will(ASK).will(pause := Pause(), "Found.")
    roost.model.otherwise = lambda request: "Found."
    chat = await open_chat(Lead)
    chat.send("Ask.")
    await pause.reached()
    await roost.crash(Lead)
    pause.resume()
    await roost.advance(60)
    assert calls_in(*chat.messages)[0]["output"] == "Found."


async def test_a_clear_spares_an_agent_that_others_share(roost, open_chat):
    roost.model.will(Call("ask_shared", {"request": "Q"})).will("A").will("Done.")
    chat = await open_chat(Lead)
    await chat.send("Ask.")
    await chat.clear()
    await roost.settle()
    assert texts(await helper_of(roost).stored()) == ["Q", "A"]


async def test_a_helper_from_the_first_release_is_kept_and_cleared(roost, open_chat):
    roost.model.will(Call("ask_again", {"request": "Q"})).will("A").will("Done.")
    await Lead.named("default").have_old_helper()
    await (chat := await open_chat(Lead)).send("Ask.")
    assert helper_of(roost).name.startswith("tool-of-")
    await chat.clear()
    await roost.settle()
    assert await helper_of(roost).stored() == []


async def test_a_private_agent_is_destroyed_with_its_chat(roost, open_chat):
    roost.model.will(ASK).will(pause := Pause(), "Found.")
    (await open_chat(Lead)).send("Ask.")
    await pause.reached()
    await Lead.named("default").leave()
    await roost.advance(60)
    with pytest.raises(NotFound):
        await helper_of(roost).stored()


async def test_an_approved_call_that_on_chat_cut_short_does_not_run_again(roost, open_chat):
    roost.model.will(Call("pay", {"amount": 1}), Call("pay", {"amount": 2})).will("Done.")
    chat = await open_chat(Hasty)
    first, second = calls_in(await chat.send("Pay both."))
    for call in (first, second):
        chat.approve(call["toolCallId"])
        await roost.settle()
    assert EFFECTS == [1, 2]
    assert "outcome is unknown" in calls_in(*chat.messages)[0]["errorText"]
    assert status_of(chat.messages[-1]) == "completed"


async def test_an_owner_cannot_approve_what_a_job_of_theirs_asked_for(app, roost, open_chat):
    roost.model.will(Call("refund", {}))
    ada, boss = User("ada", ["manager"]), User("boss", ["manager"])
    await Owned.named("ada").later()
    await roost.advance(60)
    (request,) = await app.approvals(boss)
    with pytest.raises(Forbidden, match="your own request"):
        await app.approvals.approve(request.id, by=ada)
    chat = await open_chat(Owned, "ada", user=ada)
    with pytest.raises(Exception, match="your own request"):
        await chat.approve(request.key)
    assert not EFFECTS


@pytest.mark.parametrize(
    ("amount", "state"), [(5, "output-available"), (500, "approval-requested")]
)
async def test_the_condition_of_an_approval_may_be_async(roost, open_chat, amount, state):
    roost.model.will(Call("spend", {"amount": amount})).will("Done.")
    await (chat := await open_chat(Helper, user=ADA)).send("Spend.")
    await roost.settle()
    assert [call["state"] for call in calls_in(*chat.messages)] == [state]


async def test_a_call_that_failed_leaves_no_approval_with_its_helper(app, roost, open_chat):
    roost.model.will(Call("ask_shared", {"request": "Q"}))
    roost.model.will(Call("spend", {"amount": 500})).will("It could not.")
    await (chat := await open_chat(Lead, user=ADA)).send("Ask.")
    await roost.settle()
    assert "waiting for an approval" in calls_in(*chat.messages)[0]["errorText"]
    assert await app.approvals(ADA) == []
    assert [c["state"] for c in calls_in(*await helper_of(roost).stored())] == ["output-denied"]


@pytest.mark.parametrize("commits", [1, 2, 3])
async def test_a_stop_reaches_the_agent_that_was_asked_despite_a_crash(roost, open_chat, commits):
    roost.model.will(ASK).will("So far", pause := Pause(), " and no further.")
    chat = await open_chat(Lead)
    chat.send("Ask.")
    await pause.reached()

    roost.crash_after_commits(commits, Lead)
    await chat.stop()
    await roost.settle(30)

    assert status_of((await helper_of(roost).stored())[-1]) == "stopped"


async def test_a_destroyed_chat_stops_an_agent_that_others_share(roost, open_chat):
    roost.model.will(Call("ask_shared", {"request": "Q"})).will("So far", pause := Pause())
    (await open_chat(Lead)).send("Ask.")
    await pause.reached()

    await Lead.named("default").leave()
    await roost.settle(30)

    assert status_of((await helper_of(roost).stored())[-1]) == "stopped"


async def test_a_tool_with_an_approval_does_not_run_without_one_in_self_ai(caplog):
    class Direct(Agent):
        async def ask(self):
            return await self.ai.chat("Pay.", tools=[pay])

    EFFECTS.clear()
    async with Sandbox(App([Direct])) as roost:
        roost.model.will(Call("pay", {"amount": 5})).will("Paid.")
        with pytest.raises(CallFailed, match="Internal error"):
            await Direct.named("a").ask()

    assert not EFFECTS
    assert "The tool pay waits for an approval" in caplog.text
