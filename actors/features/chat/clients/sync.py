"""Keeps clients up to date with a chat's messages, and tells them when a request has ended."""

from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from actors.agent.connection import Connection
from actors.agent.feature import instance_of
from actors.agent.turns.turn import Participant, Turn
from actors.features.chat.clients import wire
from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.settings import ChatSettings
from actors.features.chat.store.history import History
from actors.features.chat.store.request_queue import ChatRequest, RequestQueue
from actors.protocol.ui_messages import UIMessage

Outcome = Literal["completed", "aborted", "error", "skipped"]

_FIELD = "endings"
_MOST_KEPT = 8
_KEPT_SECONDS = 30


class _FinalFrame(Struct, array_like=True):
    ids: list[str]
    prompt_id: str | None
    outcome: Outcome
    error: str | None
    time: float

    def frame(self, id: str, **fields: object) -> str:
        answered = [self.prompt_id] if self.prompt_id else None
        fields |= {"outcome": self.outcome, "messageIds": answered, "error": self.error and True}
        return wire.response(id, self.error or "", done=True, **fields)


class ClientSync(Participant):
    def __init__(
        self,
        agent: ChatSettings[Any],
        history: History,
        requests: RequestQueue,
        current_stream: Callable[[], ReplyStream | None],
    ) -> None:
        self._agent, self._instance = agent, instance_of(agent)
        self._history, self._requests, self._current_stream = history, requests, current_stream
        self._records = self._instance.records("endings")
        self._broadcast = agent.broadcast

    def transcript(self) -> bytes:
        """The newest messages as JSON, without what a replay of the stream would add to them."""
        stream, end, extra = self._current_stream(), len(self._history), []
        if stream and not stream.silent and self._history.is_last(stream.reply_id):
            end -= 1
            extra = [msgspec.json.encode(stream.base)] if stream.base else []
        # Clients add a continued reply to their last message, so no queued prompt may follow it.
        if not (stream and stream.continues):
            extra += self._requests.new_prompts()
        return self.page(end, extra)

    def page(self, end: int, extra: list[bytes], limit: int | None = None) -> bytes:
        """A JSON list of the stored messages before `end`, followed by those in `extra`."""
        # A client sends its whole list with each message, so the list must fit in a frame.
        budget = self._instance.limits.message_bytes // 2
        while len(extra) > 1 and sum(map(len, extra)) > budget:
            extra.pop()
        budget -= sum(map(len, extra))
        stored = self._history.page(end, limit or self._agent.page_size, budget)
        return b"[%b]" % b",".join(stored + extra)

    def show(self, connection: Connection | None = None, **fields: object) -> None:
        """Send the transcript to one connection, or to all."""
        if connection or self._instance.connections.by_socket:
            frame = wire.frame("chat_messages", messages=msgspec.Raw(self.transcript()), **fields)
            (connection.send if connection else self._broadcast)(frame)

    def show_at_commit(self) -> None:
        """Send the transcript once, however many messages this turn adds."""
        self._instance.turns.require("The chat").touched[self] = True

    async def stage(self, turn: Turn) -> None:
        if turn.touched[self]:
            turn.touched[self] = False
            self.show()

    def roll_back(self, turn: Turn) -> None:
        turn.touched[self] = False

    def show_stored(self) -> None:
        """Send all clients the stored messages, ignoring the next request's stream."""
        if self._instance.connections.by_socket:
            messages = msgspec.Raw(self.page(len(self._history), self._requests.new_prompts()))
            self._broadcast(wire.frame("chat_messages", messages=messages))

    def update(self, message: UIMessage) -> None:
        self._broadcast(wire.frame("message_updated", message=message))

    def recovering(self, request: ChatRequest) -> None:
        self.end_former_attempts(request)
        self._broadcast(wire.frame("chat_recovering", recovering=True, id=request.id))

    def end_former_attempts(
        self, request: ChatRequest, connection: Connection | None = None
    ) -> None:
        """A client keeps an attempt's partial text, and waits for more, until it gets this."""
        for id in request.former_ids:
            frame = wire.response(id, done=True, outcome="recovering")
            (connection.send if connection else self._broadcast)(frame)

    def recovered(self) -> None:
        self._broadcast(wire.frame("chat_recovering", recovering=False))

    def end(
        self,
        request: ChatRequest,
        outcome: Outcome,
        error: str | None = None,
        continues: bool = False,
    ) -> None:
        """Send a request's final frame. It is also stored, in case a crash loses it on its way."""
        now, ids = self._instance.host.clock.now(), [*request.former_ids, request.id]
        final = _FinalFrame(ids, request.prompt_id, outcome, error, now)
        recent = [each for each in self._final_frames() if each.time > now - _KEPT_SECONDS]
        self._records.put(_FIELD, msgspec.json.encode([*recent, final][-_MOST_KEPT:]))
        self._broadcast(final.frame(request.id, continuation=continues or None))
        if request.former_ids:
            self.recovered()

    def resend_final_frames(self) -> None:
        """Sockets stay open through a crash, and may have missed these. Clients ignore repeats."""
        for final in self._final_frames():
            for id in final.ids:
                self._broadcast(final.frame(id))
        self.recovered()

    def _final_frames(self) -> list[_FinalFrame]:
        return msgspec.json.decode(self._records.get(_FIELD) or b"[]", type=list[_FinalFrame])
