"""A chat's tool as a LangChain tool."""

from typing import Any

from langchain_core.tools import BaseTool, ToolException

from actors.features.chat.frameworks.chat_tools import ChatTool, ToolFailed


class _LangChainTool(BaseTool):
    """A `StructuredTool` would take an argument named `config` for its own."""

    offered: ChatTool

    def _run(self, /, **arguments: Any) -> Any:
        raise NotImplementedError("A chat's tool is async. Use ainvoke().")

    async def _arun(self, /, **arguments: Any) -> Any:
        try:
            return await self.offered.call(arguments)
        except ToolFailed as error:
            raise ToolException(str(error)) from None


def langchain_tool(offered: ChatTool) -> BaseTool:
    tool = offered.tool
    return _LangChainTool(
        offered=offered,
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters,
        metadata={"idempotent": tool.idempotent},
        handle_tool_error=True,
    )
