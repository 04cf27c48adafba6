"""Gathers one reply's instructions, and the tools that it may call."""

from collections.abc import Callable, Iterable
from typing import Any

from actors.agent.turns.tasks import is_awaitable
from actors.errors import SetupError
from actors.features.chat.recorder import Recorder
from actors.features.mcp_client.feature import McpServers
from actors.features.tools import (
    Tool,
    as_tool,
    instruction_sources,
    marked_tools,
    tool_sources,
    tool_wrappers,
)

ToolList = Iterable[Tool | Callable[..., Any]]


async def instructions_of(agent: Any, chosen: str | None) -> str:
    """The `chosen` instructions, or by default the agent's, and then those of its features."""
    sources = [chosen or agent.instructions, *instruction_sources(agent)]
    return "\n\n".join(filter(None, [await value_of(source) for source in sources]))


async def tools_of(recorder: Recorder, chosen: ToolList | None) -> dict[str, Tool]:
    """The `chosen` tools, or by default the agent's, plus the client's, by name."""
    agent = recorder.chat.agent
    offered: list[Any]
    if chosen is None:
        offered = [*marked_tools(agent), *await value_of(agent.tools)]
        for source in tool_sources(agent):
            offered += await value_of(source)
    else:
        offered = list(chosen)
    tools: dict[str, Tool] = {}
    for tool in (as_tool(each, agent) for each in offered):
        if tools.setdefault(tool.name, tool) is not tool:
            raise SetupError(f"{type(agent).__name__} has two tools with the name {tool.name}.")
    if chosen is None:
        wrappers = tool_wrappers(agent)
        remote = McpServers.of(agent).chat_tools(tools, unabridged=bool(wrappers))
        tools = {tool.name: tool for tool in remote} | tools
        for wrap in wrappers:
            tools = wrap(tools)
    if agent.accept_client_tools:
        for each in recorder.request.origin.client_tools:
            schema: dict[str, Any] = {"parameters": each.parameters} if each.parameters else {}
            tools.setdefault(each.name, Tool(each.name, each.description or "", **schema))
    return tools


async def value_of(setting: Any) -> Any:
    """A class's setting may be a value, or a method that returns it."""
    value = setting() if callable(setting) else setting
    return await value if is_awaitable(value) else value
