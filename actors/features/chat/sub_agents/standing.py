"""Asks an agent that is not a child: one that `instance=` names, or a helper from release 0.1."""

import hashlib
from contextlib import suppress
from typing import Any

from actors.agent.messaging import on_destroy
from actors.agent.messaging.references import Reference
from actors.errors import OutcomeUnknown
from actors.features.chat.conversation import STOP_PREFIX, SUB_AGENT_PREFIX, Conversation
from actors.features.chat.recorder import Recorder
from actors.features.chat.settings import ChatSettings

_DEADLINE_SECONDS = 600
_ATTEMPTS = 3


def is_in_use(chat: Conversation, kind: str, id: str, keeps_history: bool) -> bool:
    """Whether the chat has such a helper, and wants its history or was asking it at the upgrade."""
    hooks = chat.instance.records(on_destroy.PARTING_PART)
    if not (hooks.get(STOP_PREFIX + id) or (keeps_history and hooks.get(SUB_AGENT_PREFIX + kind))):
        return False
    return SUB_AGENT_PREFIX + kind in on_destroy.arranged(chat.instance, chat.turn)


async def ask(
    recorder: Recorder, cls: type[ChatSettings[Any]], name: str | None, request: str, id: str
) -> str:
    instance = recorder.chat.instance
    caller = hashlib.sha256(f"{instance.life}:chat".encode()).hexdigest()[:24]
    agent = cls.named(name or f"tool-of-{caller}").within(_DEADLINE_SECONDS)
    async with recorder.turn():
        # The stop is stored now, and is sent by the turn that ends this reply.
        on_destroy.arrange(instance, STOP_PREFIX + id, agent._stop_answering, id)
    answer = await _answer_of(agent, request, id)
    async with recorder.turn():
        on_destroy.cancel(instance, STOP_PREFIX + id)
    return answer


async def _answer_of(agent: Reference[Any], request: str, id: str) -> str:
    for _ in range(_ATTEMPTS - 1):
        # If the sub-agent crashes, it continues its reply, and the same id waits for that reply.
        with suppress(OutcomeUnknown):
            return str(await agent._ask_as_tool(request, id))
    return str(await agent._ask_as_tool(request, id))
