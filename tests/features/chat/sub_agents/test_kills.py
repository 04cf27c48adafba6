"""A kill of the chat or of a sub-agent, at every commit in turn."""

from itertools import count

import pytest

from actors.client import Chat
from actors.testing import Call, Pause, Sandbox
from tests.features.chat.looking import texts
from tests.features.chat.sub_agents import team
from tests.features.chat.sub_agents.team import ADA, Lead, Researcher, ask, play
from tests.support.waiting import eventually

SCRIPT = {
    "Go.": [[ask("a"), ask("b", "ask_later")], "Over."],
    "a": [
        ["Let me look.", Call("search")],
        ["I will ask.", Call("locate")],
        ["One two", " three."],
    ],
    "b": ["Four five six."],
}
WHOLE = [
    ["Let me look.", "A page for ada.", "I will ask.", "Oslo", "One two three."],
    ["Four five six."],
]


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    """Every word is then reported by itself, so that commits fall inside the text."""
    monkeypatch.setattr("actors.features.chat.sub_agents.assignments._PAUSE_SECONDS", 0)


async def survives(commits, victim):
    """Whether there were that many commits."""
    async with Sandbox(team.app) as roost, Chat(await roost.connect(Lead, "ada", user=ADA)) as chat:
        play(roost, SCRIPT)
        page = chat.agent.page
        roost.crash_after_commits(commits, victim)
        chat.send("Go.")
        await roost.advance(30)
        calls = [part for each in chat.messages for part in each["parts"]]
        (call,) = [part for part in calls if part["type"] == "tool-locate"]
        answer = {"toolCallId": call["toolCallId"], "output": "Oslo", "autoContinue": True}
        await chat.agent.send({"type": "cf_agent_tool_result", **answer})
        await roost.advance(30)
        was_killed, roost.store.after_commit = roost.store.after_commit is None, None

        reloaded = (await roost.connect(Lead, "ada", user=ADA)).page
        await roost.settle()
        for each in (page, reloaded):
            assert (each.transcripts, each.statuses) == (WHOLE, ["finished"] * 2), commits
        stored = (await roost.http.get("/agents/lead/ada/get-messages")).json()
        assert stored[1]["parts"][1]["output"] == "Let me look.\n\nI will ask.\n\nOne two three."
        assert sum(text.endswith("Four five six.") for text in texts(stored)) == 1, commits
        assert {each["metadata"]["status"] for each in stored if each["role"] != "user"} == {
            "completed"
        }
        assert len(await Lead.named("ada").team()) == 2
        return was_killed


@pytest.mark.parametrize("victim", [Lead, Researcher])
async def test_the_transcript_is_the_same(victim):
    for commits in count(1):
        if not await survives(commits, victim):
            break
    assert commits > 10


@pytest.mark.parametrize(
    ("again", "shown"), [("One two three.", []), ("Uno dos.", ["One two"]), ("One", ["One two"])]
)
async def test_text_that_is_written_again(roost, chat, page, reload, again, shown):
    roost.model.will(ask("a")).will("One two", Pause()).will(again).will("Done.")
    reply = chat.send("Go.")
    await eventually(lambda: page.transcripts, [["One two"]], seconds=20)
    await roost.crash(Researcher, page.runs[0]["runId"], owner=Lead.named("ada"))
    await roost.advance(30)
    await reply

    assert page.transcripts == [[*shown, again]]
    assert (await reload()).transcripts == [[again]]
