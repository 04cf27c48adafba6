"""Runs the examples of docs/sub-agents.md."""

from actors.client import Chat
from actors.testing import Call, Sandbox
from tests.features.chat.looking import texts
from tests.features.chat.sub_agents.team import ADA, ask, play
from tests.support.docs import examples


async def test_the_chat_and_the_workflow():
    page, (chat_example, workflow_example) = {"__name__": __name__}, examples("sub-agents.md")
    exec(chat_example, page)
    async with Sandbox(page["app"]) as roost:
        play(roost, {"Go.": [ask("a")], "a": [Call("buy_report", {"title": "Birds"})]})
        async with Chat(await roost.connect(page["Assistant"], "@me", user=ADA)) as chat:
            await chat.send("Go.")
            reply = await chat.approve(chat.approvals[0].id)
        assert texts([reply]) == ["Birds says that herons nest in trees."]

    exec(workflow_example, page)
    async with Sandbox(page["app"]) as roost:
        roost.model.will("They nest in trees.")
        run = await page["Briefing"].start("herons")
        await roost.settle()
        assert (await run.status()).output == "They nest in trees."
