"""Has a scripted model call one tool of a chat agent."""

from actors.client import Chat
from actors.protocol.ui_messages import is_tool
from actors.testing import Call


async def reply_with_call(roost, cls, tool, /, **arguments):
    """The reply in which the model made that call."""
    roost.model.will(Call(tool, arguments)).will("Done.")
    async with Chat(await roost.connect(cls)) as chat:
        return await chat.send("Go.")


def result_in(reply):
    """The output of the reply's first call, or `failed: ` and its error."""
    call = next(filter(is_tool, reply["parts"]))
    return f"failed: {call['errorText']}" if "errorText" in call else call["output"]


async def use(roost, cls, tool, /, **arguments):
    return result_in(await reply_with_call(roost, cls, tool, **arguments))


def files_in(reply):
    return [part for part in reply["parts"] if part["type"] == "file"]
