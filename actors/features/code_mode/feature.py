"""`CodeMode`, which gives the model `run_code` in place of the agent's tools."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from actors.agent.definition.decorators import on_event
from actors.agent.feature import Feature
from actors.errors import SetupError
from actors.features.chat.agent import ChatAgent
from actors.features.chat.feature import Chat
from actors.features.code_mode.functions import Functions
from actors.features.code_mode.store import Limits, forget_ended_programs
from actors.features.tool_results import ToolResult
from actors.features.tools import Tool, ToolContext, as_tool, tool_wrapper
from actors.settings import MIB

NAME = "run_code"


@dataclass(frozen=True, kw_only=True)
class CodeMode(Feature[Any]):
    """The model gets one tool, `run_code(code)`, whose Python calls the agent's other tools."""

    direct: Collection[str] = ()
    """The names of tools that the model still calls by itself."""
    seconds: float = 10
    """For a program's own computing. The time that it waits for tools or people is not counted."""
    memory_bytes: int = 64 * MIB
    max_calls: int = 1000

    def check(self, cls: type) -> None:
        if not issubclass(cls, ChatAgent):
            raise SetupError(f"{cls.__name__} must be a ChatAgent to have CodeMode().")
        if not find_spec("pydantic_monty"):
            raise SetupError('CodeMode() needs an extra. Run: uv add "roost-agents[code]"')
        if isinstance(self.direct, str):
            raise SetupError(f"{cls.__name__}: CodeMode(direct=) must be a list of names.")
        for name in ("seconds", "memory_bytes", "max_calls"):
            if not isinstance(most := getattr(self, name), int | float) or not most > 0:
                raise SetupError(f"{cls.__name__}: CodeMode({name}=) must be more than 0.")

    @tool_wrapper
    def in_place_of(self, tools: dict[str, Tool]) -> dict[str, Tool]:
        if NAME in tools:
            raise SetupError(f"{type(self.agent).__name__} has two tools with the name {NAME}.")
        direct = {name: each for name, each in tools.items() if name in self.direct}
        functions = Functions(each for name, each in tools.items() if name not in direct)
        limits = Limits(self.seconds, int(self.memory_bytes), int(self.max_calls))

        async def run(code: str, context: ToolContext) -> ToolResult:
            from actors.features.code_mode.run import Run

            return await Run(code, functions, limits, context).result()

        # Running it again is how a program goes on, from where it was last stored.
        about = functions.manual()
        tool = replace(as_tool(run), name=NAME, description=about, idempotent=True, suspends=True)
        return {NAME: tool} | direct

    @on_event("reply_end")
    def forget_after_reply(self, message: object) -> None:
        forget_ended_programs(Chat.of(self.agent).conversation)

    @on_event("messages_removed")
    def forget_removed(self, ids: object) -> None:
        forget_ended_programs(Chat.of(self.agent).conversation)
