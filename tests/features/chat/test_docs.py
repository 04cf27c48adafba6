"""Runs the examples of docs/chat.md."""

import pytest

from actors import App, ChatAgent
from actors.testing import Call, Sandbox
from tests.support.docs import DOCS, examples

PAGE = (DOCS / "chat.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def page():
    names = {"__name__": __name__}
    for example in examples("chat.md"):
        exec(example, names)
    return names


async def test_the_app_passes_the_test(page):
    async with Sandbox(page["app"]) as roost:
        await page["test_a_large_refund_waits_for_a_manager"](roost)


async def test_the_hooks(page):
    async with Sandbox(App([page["Librarian"], page["Bank"]])) as roost:
        roost.model.will("Free.").will(Call("balance")).will("Ten.")
        librarian = page["Librarian"].named("a")
        assert await librarian.ask("Returns?") == "Free."
        assert (await librarian.message_page())[1]["parts"][0]["title"] == "Returns"
        assert await page["Bank"].named("ada").ask("Balance?") == "Ten."
        assert roost.model.requests[-1].last["content"] == "ada has 10 euros."


async def test_the_hook_for_a_replys_end(page):
    async with Sandbox(App([page["Metered"]])) as roost:
        roost.model.will("Hello.")
        await page["Metered"].named("a").ask("Hi.")
        stored = await roost.http.get("/_roost/api/agent/kv", params={"id": "metered/a"})
        assert stored.json()["values"] == {"completed": 1}


def test_each_setting_has_a_row():
    settings = [name for name in ChatAgent.__annotations__ if not name.startswith("_")]
    assert [name for name in settings if f"| `{name}` |" not in PAGE] == []


async def test_a_feature_adds_to_the_instructions_and_the_tools():
    page = {"__name__": __name__}
    for example in examples("features.md"):
        if "class Glossary" in example:
            exec("from actors import Feature\n" + example, page)
    async with Sandbox(App([page["Tutor"]])) as roost:
        roost.model.will(Call("define_tack")).will("Turn.")
        await page["Tutor"].named("a").ask("What is a tack?")
    told = "You teach sailing.\n\nYou can look up these terms: tack."
    assert roost.model.requests[0].messages[0] == {"role": "system", "content": told}
    assert roost.model.requests[1].last["content"] == "To turn the bow through the wind."


async def test_the_summary(page, monkeypatch):
    monkeypatch.setattr(page["Minutes"], "context_tokens", 1000)
    async with Sandbox(App([page["Minutes"]])) as roost:
        roost.model.will("Agreed.").will("We ship.").will("Yes.")
        for text in ("Ship it. " * 200, "Sure? " * 100):
            await page["Minutes"].named("a").ask(text)
    assert roost.model.requests[-1].messages[0]["content"].endswith("We ship.")
