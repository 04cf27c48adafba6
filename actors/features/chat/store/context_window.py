"""Chooses which messages of the history a model is shown. The stored history stays whole.

Nothing changes until the messages outgrow the model's context. Then, in one go, old tool results
are shortened, and if that frees too little, the older messages are left out. The following requests
all begin with the same text, which the model's server can keep cached.
"""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from actors.agent.feature import instance_of
from actors.agent.turns.records import Records
from actors.features.ai.content import is_text_file
from actors.features.chat.settings import ChatSettings
from actors.features.chat.store.history import History, decode
from actors.features.chat.store.old_results import with_short_results
from actors.protocol.ui_messages import UIMessage, is_inner_call

BYTES_PER_TOKEN = 3
"""A cautious estimate for English. If a model still refuses a request, the budget is halved."""
LEAST_BYTES = 600

_CUTOFF = "cut"
_UNKNOWN_TOKENS = 32_000
_PICTURE_BYTES = 1000 * BYTES_PER_TOKEN
_MESSAGE_BYTES = 8 * BYTES_PER_TOKEN


class Cutoff(Struct, frozen=True):
    start: int = 0
    """The position of the first message that the model sees."""
    summary: str = ""
    """A summary of the messages before `start`."""
    whole_from: int = 0
    """The messages before this position have their tool results shortened."""


class Selection(NamedTuple):
    cutoff: Cutoff
    messages: list[UIMessage]
    dropped: list[UIMessage]
    """The messages that no longer fit, and that the summary does not cover yet."""
    has_moved: bool = False
    """Whether the cutoff differs from the stored one."""


class ContextWindow:
    def __init__(self, agent: ChatSettings[Any], history: History, records: Records) -> None:
        self._agent = agent
        self._history = history
        self._records = records
        self._learnt: dict[str, int] = {}

    def budget(self, model: str, fixed_bytes: int) -> int:
        """Bytes for the messages: three quarters of the context, less instructions and tools."""
        settings = instance_of(self._agent).host.settings.models.get(model)
        tokens = self._agent.context_tokens or getattr(settings, "context", 0) or _UNKNOWN_TOKENS
        budget = tokens * BYTES_PER_TOKEN * 3 // 4 - fixed_bytes
        return max(min(budget, self._learnt.get(model, budget)), LEAST_BYTES)

    def learn(self, model: str, budget: int) -> None:
        """Remember that the model accepted this budget after it had refused a larger one."""
        self._learnt[model] = budget

    def select(self, end: int, budget: int) -> Selection:
        """The messages before `end` that fit. The last user message and later ones always stay."""
        cutoff = self._cutoff()
        budget -= min(len(cutoff.summary.encode()), budget // 2)
        start = min(cutoff.start, max(end - 1, 0))
        newest, size = [], 0
        for position, stored in self._history.backwards(end, start):
            newest.append(message := _as_seen(decode(stored), position, cutoff.whole_from))
            size += weight(message)
            if size > budget:
                return self._make_room(cutoff, start, end, budget)
        return Selection(cutoff, newest[::-1], [])

    def _make_room(self, old: Cutoff, start: int, end: int, budget: int) -> Selection:
        """Free at least a third of the budget, so that the next change is many requests away."""
        newest: list[UIMessage] = []
        seen: list[UIMessage] = []
        size, kept, whole_from = 0, 0, old.whole_from
        for position, stored in self._history.backwards(end, start):
            newest.append(message := decode(stored))
            if kept and position >= whole_from and size + weight(message) > budget // 4:
                whole_from = position + 1
            seen.append(_as_seen(message, position, whole_from))
            size += weight(seen[-1])
            if message["role"] == "user" and (size <= budget // 2 or not kept):
                kept = len(newest)
            if size > 2 * budget:
                break
        kept = len(newest) if size <= budget * 2 // 3 else kept or 1
        cutoff = Cutoff(end - kept, old.summary, whole_from)
        return Selection(cutoff, seen[:kept][::-1], newest[kept:][::-1], cutoff != old)

    def keep(self, cutoff: Cutoff) -> None:
        self._records.put(_CUTOFF, msgspec.json.encode(cutoff))

    def rewind(self, length: int) -> None:
        cutoff = self._cutoff()
        if cutoff.start > length:
            self.forget()
        elif cutoff.whole_from > length:
            self.keep(replace(cutoff, whole_from=length))

    def forget(self) -> None:
        self._records.clear()

    def _cutoff(self) -> Cutoff:
        return msgspec.json.decode(self._records.get(_CUTOFF) or b"{}", type=Cutoff)


def _as_seen(message: UIMessage, position: int, whole_from: int) -> UIMessage:
    return with_short_results(message) if position < whole_from else message


def weight(message: UIMessage) -> int:
    """About how many bytes of a request the message takes."""
    size = _MESSAGE_BYTES
    for part in message["parts"]:
        kind = part["type"]
        if kind == "text":
            size += len(part["text"].encode())
        elif kind == "file":
            is_text = is_text_file(part["mediaType"])
            size += len(part["url"]) * 3 // 4 if is_text else _PICTURE_BYTES
        elif "toolCallId" in part and not is_inner_call(part):
            size += len(msgspec.json.encode(part))
    return size
