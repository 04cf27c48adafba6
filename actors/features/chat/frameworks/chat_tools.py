"""Offers a chat's own tools to another framework, which runs and stores the calls as its own."""

from typing import Any

from actors.errors import SetupError
from actors.features.chat.frameworks.run import running_call
from actors.features.chat.generation.tool_runner import context_for, success
from actors.features.chat.generation.toolbox import tools_of
from actors.features.chat.recorder import Recorder
from actors.features.mcp_client.feature import McpServers
from actors.features.tool_calls import check_call, error_text, run_call
from actors.features.tools import ReplyWriter, Tool


class ToolFailed(Exception):
    """The text is for the model."""


class ChatTool:
    def __init__(self, recorder: Recorder, reply: ReplyWriter, tool: Tool) -> None:
        self._recorder, self._reply, self.tool = recorder, reply, tool

    async def call(self, given: object) -> Any:
        """Return the result as JSON. Its files go to the reply."""
        recorder, tool = self._recorder, self.tool
        if (id := running_call.get()) is None:
            raise SetupError(
                f"The chat's tool {tool.name} runs only when a model calls it in reply.generate(). "
                "In a graph, put it in a ToolNode."
            )
        context = context_for(recorder, self._reply, {"toolCallId": id})
        try:
            _, arguments = check_call({tool.name: tool}, tool.name, given)
            if tool.in_turn:
                async with recorder.turn():
                    result, *files = success(id, await run_call(tool, arguments, context))
            else:
                result, *files = success(id, await run_call(tool, arguments, context, thread=True))
        except Exception as error:
            raise ToolFailed(error_text(error, tool.name, recorder.chat.instance)) from None
        for file in files:
            recorder.add(file)
        return result["output"]


async def chat_tools(recorder: Recorder, reply: ReplyWriter) -> list[ChatTool]:
    """Those that never wait. Only Roost's own loop can put a call to sleep and go on with it."""
    await McpServers.of(recorder.chat.agent).wait_for_tools(recorder.request.origin.user)
    async with recorder.turn():
        tools = await tools_of(recorder, None)
    ready = (each for each in tools.values() if each.run and not (each.approval or each.suspends))
    return [ChatTool(recorder, reply, each) for each in ready]
