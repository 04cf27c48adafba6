"""Offers MCP servers' tools to a model: directly or, if there are many, through a search."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from actors.agent.instance import Instance
from actors.errors import InvalidInput, NotFound, UserError
from actors.features.mcp_client.client import McpClient
from actors.features.mcp_client.registry import McpTool, ServerRegistry, owner_for_caller
from actors.features.tool_results import to_result
from actors.features.tool_search import best_matches
from actors.features.tools import Approval, Json, Tool, ToolContext

SEARCH, CALL = "mcp_search_tools", "mcp_call_tool"

_NAME_LENGTH = 64
_DESCRIPTION_LENGTH = 1024
_BYTES_PER_LISTED_TOOL = 1024
_TEXT = {"type": "string"}


def chat_tools(instance: Instance, taken: Collection[str], unabridged: bool) -> list[Tool]:
    """`taken` has the names of the chat's other tools. With `unabridged`, there is no search."""
    who, most = owner_for_caller(instance), instance.host.settings.mcp.listed_tools
    mcp = McpClient(instance, who)
    offered, servers = mcp.tools(), instance.get(ServerRegistry).visible(who)
    tools: dict[str, Tool] = {}
    for name, each in zip(_names(offered, {*taken, SEARCH, CALL}), offered, strict=True):
        approval = servers[each.server].approval_for(each.name)
        description = each.description[:_DESCRIPTION_LENGTH]
        run = partial(_run, mcp, each)
        tools[name] = Tool(name, description, {"properties": {}} | each.input_schema, run, approval)
    if unabridged:
        return list(tools.values())
    fits = len(tools) <= most and (
        len(msgspec.json.encode(list(map(_shown, tools.values())))) <= most * _BYTES_PER_LISTED_TOOL
    )
    return list(tools.values()) if fits or not tools else _behind_a_search(tools, offered)


def _names(tools: list[McpTool], taken: set[str]) -> list[str]:
    plain = [f"{_slug(each.server).lower()}__{_slug(each.name)}" for each in tools]
    uses = Counter([*plain, *taken])
    return [
        name if uses[name] == 1 and len(name) <= _NAME_LENGTH else _with_hash(name, each)
        for name, each in zip(plain, tools, strict=True)
    ]


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_") or "mcp"


def _with_hash(name: str, tool: McpTool) -> str:
    digest = hashlib.sha256(msgspec.json.encode((tool.server, tool.name))).hexdigest()[:12]
    return f"{name[: _NAME_LENGTH - len(digest) - 1]}_{digest}"


async def _run(mcp: McpClient, tool: McpTool, arguments: Json, context: ToolContext) -> Any:
    answer = await mcp.call(tool.server, tool.name, arguments)
    result = to_result(answer)
    if answer.is_error:
        told = result.output
        text = told if isinstance(told, str) else msgspec.json.encode(told).decode()
        raise UserError(text or "The tool failed.")
    return result


def _shown(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


@dataclass(frozen=True)
class _CallByName(Tool):
    tools: dict[str, Tool] = field(default_factory=dict)

    async def approval_for(self, arguments: Json) -> Approval | None:
        return await self.tools[arguments["name"]].approval_for(arguments["arguments"])


def _behind_a_search(tools: dict[str, Tool], offered: list[McpTool]) -> list[Tool]:
    async def search(arguments: Json, context: ToolContext) -> list[Json] | str:
        found = best_matches(list(tools.values()), str(arguments.get("query", "")))
        return list(map(_shown, found)) or "No tool matches. Try other words."

    def check(given: Json) -> Json:
        name, arguments = given.get("name"), given.get("arguments", {})
        if not isinstance(name, str) or name not in tools:
            raise NotFound(f"There is no tool {name!s:.100}. Find one with {SEARCH}.")
        if not isinstance(arguments, dict):
            raise InvalidInput("arguments must be a JSON object.")
        return {"name": name, "arguments": arguments}

    async def call(given: Json, context: ToolContext) -> Any:
        run = tools[given["name"]].run
        assert run is not None
        return await run(given["arguments"], context)

    servers = ", ".join(dict.fromkeys(each.server for each in offered))
    about = f"Find tools by keywords, among {len(tools)} from: {servers}. Then use {CALL}."
    about_call = f"Call a tool that {SEARCH} has found."
    parameters = _object(name=_TEXT, arguments={"type": "object"})
    return [
        Tool(SEARCH, about, _object(query=_TEXT), search, idempotent=True),
        _CallByName(CALL, about_call, parameters, call, check=check, tools=tools),
    ]


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}
