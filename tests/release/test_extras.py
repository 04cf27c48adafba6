"""Without its extra, a feature gives the command that installs it."""

import sys

import pytest

import actors
from actors import App, ChatAgent, CodeMode
from actors.errors import SetupError, UserError
from actors.testing import Sandbox


class Plain(ChatAgent):
    pass


async def a2a():
    async with Sandbox(App([Plain])) as roost:
        answer = await roost.http.get("/agents/plain/a/_a2a/.well-known/agent-card.json")
    raise UserError(answer.json()["error"])


async def code():
    class Coder(ChatAgent):
        features = (CodeMode(),)

    async with Sandbox(App([Coder])):
        pass


async def email():
    async with Sandbox(App([Plain])) as roost:
        await roost.write_email("plain/a", "Hello.")


async def knowledge():
    actors.fetch_tool()


async def langgraph():
    actors.langchain_model()


@pytest.mark.parametrize(
    ("use", "module"),
    [
        (a2a, "a2a"),
        (code, "pydantic_monty"),
        (email, "aiosmtpd"),
        (knowledge, "lxml"),
        (langgraph, "actors.features.chat.frameworks.langgraph.model"),
    ],
)
async def test_a_missing_extra_is_named(use, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises((SetupError, UserError)) as refusal:
        await use()

    assert str(refusal.value).endswith(f'Run: uv add "roost-agents[{use.__name__}]"')
