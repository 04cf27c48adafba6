"""Chats that each answer with the user's own lines, after passing them through one feature."""

import asyncio

import agents
import pydantic_ai
from langchain.agents import create_agent

from actors import ChatAgent, CodeMode, Reply, SubAgents, Voice, langchain_model, python_tool, tool
from actors.protocol.ui_messages import text_of


async def same(request: str) -> str:
    """Return the request."""
    return request


class Parrot(ChatAgent):
    """Repeats what it is told."""

    async def on_chat(self, reply: Reply) -> None:
        assert reply.prompt
        for line in text_of(reply.prompt).splitlines(keepends=True):
            reply.text(line)
            await asyncio.sleep(0)


class Speaker(Parrot):
    features = (Voice(),)


class ToolUser(ChatAgent):
    tools = (tool(same),)


class Lead(ChatAgent):
    features = (SubAgents(max_running=200),)
    tools = (Parrot.as_tool(name="same"),)


class Coder(ChatAgent):
    features = (CodeMode(),)
    tools = (tool(same),)


class Analyst(ChatAgent):
    tools = (python_tool(packages=[]),)


class Pydantic(ChatAgent):
    framework: object = pydantic_ai.Agent(tools=[same])

    async def on_chat(self, reply: Reply) -> None:
        await reply.generate(self.framework)


class Graph(Pydantic):
    framework = create_agent(langchain_model("default"), [same])


class Openai(Pydantic):
    framework = agents.Agent(name="Clerk", tools=[agents.function_tool(same)])


CHATS = [Parrot, Speaker, ToolUser, Lead, Coder, Analyst, Pydantic, Graph, Openai]
