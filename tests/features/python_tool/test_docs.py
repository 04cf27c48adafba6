"""Runs the examples of docs/code.md."""

from actors import App
from actors.testing import Sandbox
from tests.support.docs import examples
from tests.support.tool_use import use


def defined(name):
    names = {"__name__": __name__}
    exec(next(text for text in examples("code.md") if f"class {name}(" in text), names)
    return names[name]


async def test_the_researcher():
    researcher = defined("Researcher")
    async with Sandbox(App([researcher])) as roost:
        assert (
            await use(roost, researcher, "write_file", path="a", text="b") == "Saved a (1 bytes)."
        )

    assert "fetch" in roost.model.requests[0].tools


async def test_the_analyst(bubblewrap):
    analyst = defined("Analyst")
    async with Sandbox(App([analyst])) as roost:
        assert await use(roost, analyst, "run_python", code="import numpy; 6 * 7") == "42"
