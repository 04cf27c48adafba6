"""Summarises the messages that no longer fit the model's context."""

from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.turns.tasks import is_awaitable
from actors.errors import InvalidInput
from actors.features.chat.conversation import Conversation
from actors.features.chat.generation.model_messages import result_of
from actors.features.chat.store.context_window import BYTES_PER_TOKEN
from actors.features.chat.store.old_results import with_short_results
from actors.observability.logger import logger
from actors.protocol.ui_messages import UIMessage, is_tool, text_of, tool_name

_INSTRUCTIONS = (
    "Summarise this conversation in brief. Keep names, numbers, decisions and open tasks."
)


async def updated(
    chat: Conversation, summary: str, dropped: list[UIMessage], model: str, budget: int
) -> str:
    """The summary with these messages too. If that fails, it stays as it was."""
    agent = chat.agent
    try:
        if agent.summarize_history:
            with stray_exits_as_errors:
                result = agent.summarize_history(summary, dropped)
                new = await result if is_awaitable(result) else result
            if not isinstance(new, str):
                raise InvalidInput(f"summarize_history must return text, not {new!r:.50}.")
        elif agent.summarize:
            new = await _by_model(chat, summary, dropped, model, budget)
        else:
            return summary
    except Exception as error:
        reason = chat.instance.report(error, "the chat's summary").message
        logger.warning("%s continues without a new summary: %s", chat.instance.id, reason)
        return summary
    return new.encode()[: budget // 3].decode(errors="ignore")


async def _by_model(
    chat: Conversation, summary: str, dropped: list[UIMessage], model: str, budget: int
) -> str:
    lines = [summary, *(_line(with_short_results(message)) for message in dropped)]
    text = "\n".join(filter(None, lines)).encode()
    if len(text) > budget:
        text = text[: budget // 2] + b"\n...\n" + text[-budget // 2 :]
    return await chat.agent.ai.chat(
        text.decode(errors="ignore"),
        model=model,
        instructions=_INSTRUCTIONS,
        max_tokens=max(budget // BYTES_PER_TOKEN // 6, 64),
    )


def _line(message: UIMessage) -> str:
    calls = [f"[{tool_name(p)}: {result_of(p)[1]}]" for p in message["parts"] if is_tool(p)]
    return " ".join([f"{message['role']}:", *calls, text_of(message)])
