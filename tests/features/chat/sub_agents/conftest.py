import json

import pytest

from actors.client import AgentClient
from tests.features.chat.sub_agents import team


@pytest.fixture
def app():
    return team.app


@pytest.fixture(autouse=True)
def pages(monkeypatch):
    """Gives each client a `page`, which has every frame since its socket opened."""
    received = AgentClient.received

    def keep(client, message):
        vars(client).setdefault("page", team.Page()).append(json.loads(message))
        received(client, message)

    monkeypatch.setattr(AgentClient, "received", keep)


@pytest.fixture
async def chat(open_chat, pages):
    return await open_chat(team.Lead, "ada", user=team.ADA)


@pytest.fixture
def page(chat):
    return chat.agent.page


@pytest.fixture
def reload(roost):
    async def open():
        client = await roost.connect(team.Lead, "ada", user=team.ADA)
        await roost.settle()
        return client.page

    return open
