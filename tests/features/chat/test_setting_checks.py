"""Mistakes in a chat's settings stop the app, and say what to write."""

import re

import pytest

from actors import Agent, App, ChatAgent, Memory, SubAgents, file_tools, python_tool
from actors.errors import SetupError
from actors.testing import Sandbox


class Helper(ChatAgent):
    """Helps."""


async def start(base, **settings):
    async with Sandbox(App(children=[cls := type("Mine", (base,), settings)])):
        return await cls.named("a").ask("Hello")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"tools": [python_tool]}, "Write python_tool()."),
        ({"tools": [Helper.as_tool]}, "Write as_tool()."),
        ({"tools": [Helper]}, "Write Helper.as_tool()."),
        ({"tools": [file_tools()]}, "as in [*file_tools()]."),
        ({"tools": [Memory()]}, "the feature Memory. Move it to features."),
        ({"tools": Helper.as_tool()}, "Mine.tools must be a list."),
        ({"tools": [Helper.as_tool(), Helper.as_tool()]}, "two tools with the name ask_helper."),
        ({"features": [Helper.as_tool()]}, "the tool ask_helper. Move it to tools."),
        ({"tools": [{"type": "web_search"}]}, "Mine.tools has a dict. It takes functions"),
        ({"model": object()}, "Mine.model must be the name of a model"),
        ({"instructions": ("Be brief.", "Be kind.")}, "Mine.instructions must be one text"),
        ({"system_prompt": "Be brief."}, "Mine.system_prompt. Rename it to instructions."),
    ],
)
async def test_a_mistake_is_named_before_the_first_reply(settings, advice):
    with pytest.raises(SetupError, match=re.escape(advice)):
        await start(ChatAgent, **settings)


async def test_only_a_chat_has_sub_agents():
    with pytest.raises(SetupError, match="Mine must be a ChatAgent to have SubAgents"):
        await start(Agent, features=[SubAgents()])


async def test_tools_of_another_framework_are_left_to_on_chat():
    def on_chat(self, reply):
        reply.text(f"I have {len(self.tools)} tools.")

    tools = [object(), {"type": "web_search"}, len]
    settings = {"tools": tools, "model": object(), "system_prompt": "Be brief."}

    assert await start(ChatAgent, **settings, on_chat=on_chat) == "I have 3 tools."
