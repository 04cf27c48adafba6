"""Tool calls that wait, with the agent asleep, and then run again.

A tool stores how far it has come and calls `suspend` in the same turn, and then raises `Suspended`.
After `wake`, it runs again with the same `ToolContext.call_id`. Meanwhile it may `ask` for answers
to *inner calls*, such as those of a program or a sub-agent. An inner call is a tool part of the
reply, which any client can show and answer, and which the model never sees. Its answer is put into
that part at once, and wakes the outer call. An inner call may itself be suspended and have inner
calls, as when a program asks a sub-agent. Waking it wakes its outer call, which runs it again.

All methods need a turn.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.clients.sync import ClientSync
from actors.features.chat.store.history import History
from actors.features.chat.store.pending_calls import PendingCall, PendingCalls, call_in, end_call
from actors.features.chat.store.request_queue import ChatRequest, RequestQueue
from actors.features.tools import Approval, Json
from actors.protocol.ui_messages import OUTER_CALL, Chunk, UIMessage, fold, is_inner_call


class Suspended(Exception):
    """A tool raises this, outside a turn, after `suspend`. The call stays without a result."""


class CallWatcher(Protocol):
    """A feature whose tools leave work elsewhere. It is told in the turn that makes the change."""

    def inner_call_answered(self, call_id: str, pending: PendingCall, answer: Json) -> None: ...
    def call_abandoned(self, call_id: str) -> None: ...
    def reply_stopped(self, message: UIMessage) -> None: ...
    def hiding_messages(self, position: int) -> None: ...
    def messages_deleted(self) -> None: ...


class _Chat(Protocol):
    history: History
    pending: PendingCalls
    requests: RequestQueue
    clients: ClientSync

    @property
    def turn(self) -> Any: ...
    def stream(self) -> ReplyStream | None: ...
    def answer(self, call_id: str, answer: Json, resume: bool) -> None: ...


class SuspendedCalls:
    def __init__(self, chat: _Chat) -> None:
        self._chat = chat
        self.watchers: list[CallWatcher] = []

    def suspend(self, call_id: str) -> None:
        """Make a call of the running reply wait. It may run again even if it is not idempotent."""
        chat, request = self._chat, self._chat.requests.all()[0]
        request.started_calls = [id for id in request.started_calls if id != call_id]
        chat.requests.replace(request.id, request)
        pending = PendingCall(request.reply_id, request.origin, False, is_suspended=True)
        if is_inner_call(call := call_in(chat.history.with_call(call_id), call_id)):
            pending.outer = call["toolMetadata"][OUTER_CALL]
        chat.pending.put(call_id, pending)

    def wake(self, call_id: str) -> None:
        """Have the call run again. Nothing happens unless it is suspended."""
        pending = self._chat.pending.all().get(call_id)
        if pending and pending.is_suspended and not pending.answer:
            self._chat.answer(call_id, {"state": "input-available"}, True)

    def ask(
        self, outer_id: str, call_id: str, name: str, input: object, approval: Approval | None
    ) -> None:
        """Add an inner call to the running reply. It waits for an approval, or else for a client.

        `call_id` must be new to the chat. Read the answer with `call_in(reply.message, call_id)`.
        """
        chat, request = self._chat, self._chat.requests.all()[0]
        chunks = [inner_call(outer_id, call_id, name, input)]
        chunks += self._wait_for(chunks[0], request, approval)
        pending = chat.pending.all()[call_id]
        pending.outer = outer_id
        chat.pending.put(call_id, pending)
        self.amend(request.reply_id, chunks)

    def amend(self, reply_id: str, chunks: Sequence[Chunk]) -> None:
        """Add chunks to a stored reply, whether or not it is being written.

        Do not call `Recorder.record` later in the same turn, which would store it without them.
        """
        chat = self._chat
        if not chunks or (stored := chat.history.find(reply_id)) is None:
            return
        self._store(fold(chunks, stored))
        if stream := self._stream_of(reply_id):
            for chunk in chunks:
                chat.turn.when_committed(partial(stream.emit, chunk))

    def settle(self, call_id: str, fields: Json) -> None:
        """Change an inner call's part, which then waits no longer."""
        chat = self._chat
        if call_id in chat.pending.all():
            chat.pending.remove(call_id)
        message = chat.history.with_call(call_id)
        call_in(message, call_id).update(fields)
        self._store(message)
        if stream := self._stream_of(message["id"]):
            if chunk := _chunk_for(call_in(message, call_id)):
                chat.turn.when_committed(partial(stream.emit, chunk))
            chat.turn.when_committed(partial(stream.builder.update_call, call_id, fields))

    def take_answer(self, call_id: str, pending: PendingCall, answer: Json) -> None:
        assert pending.outer is not None
        self.settle(call_id, answer)
        for watcher in self.watchers:
            watcher.inner_call_answered(call_id, pending, answer)
        self.wake(pending.outer)

    def end_inner_calls(self, message: UIMessage, outer_id: str, reason: str) -> None:
        """End those of an outer call that ends with no result. The caller stores the message."""
        for id, pending in self._chat.pending.all().items():
            if pending.outer == outer_id:
                self._chat.pending.remove(id)
        for part in message["parts"]:
            if _is_open_within(part, outer_id):
                self.end_inner_calls(message, part["toolCallId"], reason)
                end_call(part, reason)
        for watcher in self.watchers:
            watcher.call_abandoned(outer_id)

    def withdraw(self, reply_id: str, outer_id: str, reason: str) -> None:
        """End the inner calls that have no result, and leave the outer call as it is."""
        for part in (self._chat.history.find(reply_id) or {"parts": []})["parts"]:
            if _is_open_within(part, outer_id):
                self.withdraw(reply_id, part["toolCallId"], reason)
                end_call(part, reason)
                self.settle(part["toolCallId"], part)
                for watcher in self.watchers:
                    watcher.call_abandoned(part["toolCallId"])

    def _wait_for(self, call: Chunk, request: ChatRequest, by: Approval | None) -> list[Chunk]:
        if by:
            return [self._chat.pending.ask_approval(call, request, by)]
        self._chat.pending.await_client(call["toolCallId"], request)
        return []

    def _stream_of(self, reply_id: str) -> ReplyStream | None:
        stream = self._chat.stream()
        return stream if stream and stream.reply_id == reply_id else None

    def _store(self, message: UIMessage) -> None:
        stream = self._stream_of(message["id"])  # First, so that it begins without this change.
        self._chat.history.put(message)
        if stream is None or stream.silent:
            self._chat.clients.update(message)


def answers_awaited(calls: dict[str, PendingCall], call_id: str) -> list[PendingCall]:
    """The call itself or, if it is suspended, those within it that someone can answer."""
    if not calls[call_id].is_suspended:
        return [calls[call_id]]
    inner = (id for id, each in calls.items() if each.outer == call_id)
    return [awaited for id in inner for awaited in answers_awaited(calls, id)]


def inner_call(outer_id: str, call_id: str, name: str, input: object) -> Chunk:
    call = {"toolCallId": call_id, "toolName": name, "input": input}
    return {"type": "tool-input-available", **call, "toolMetadata": {OUTER_CALL: outer_id}}


def _is_open_within(part: Json, outer_id: str) -> bool:
    is_within = is_inner_call(part) and part["toolMetadata"][OUTER_CALL] == outer_id
    return is_within and not part["state"].startswith("output-")


def _chunk_for(call: Json) -> Chunk | None:
    """The chunk that takes a client's copy of a call to the state that it has here."""
    if call["state"] == "approval-responded":
        approval = call["approval"]
        answer = {"approvalId": approval["id"], "approved": approval["approved"]}
        return {"type": "tool-approval-response", **answer}
    if not call["state"].startswith("output-"):
        return None
    result: Json = {name: call[name] for name in ("output", "errorText") if name in call}
    return {"type": f"tool-{call['state']}", "toolCallId": call["toolCallId"], **result}
