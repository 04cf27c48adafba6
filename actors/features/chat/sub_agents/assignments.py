"""A sub-agent's side: it takes one assignment at a time, and reports on it to its owner.

Invariant: what has been reported is stored in the turn that sends the report.
"""

import asyncio
from contextlib import suppress
from typing import Any

from msgspec import Struct, field, json

from actors.agent.definition.decorators import callable_as, on_event
from actors.agent.feature import Feature, instance_of
from actors.agent.instance import Instance
from actors.agent.messaging.outbox import Outbox
from actors.agent.turns.turn import Turn
from actors.features import delegation
from actors.features.ai.feature import Models
from actors.features.chat.conversation import Conversation
from actors.features.chat.events import ChatChanges
from actors.features.chat.feature import Chat, ChatHooks
from actors.features.chat.store.request_queue import ChatRequest, Origin
from actors.features.chat.sub_agents.transcript import Shown, abridged
from actors.features.delegation import Assignment, Ending, Report, WaitingCall
from actors.protocol.agent_ids import is_sub_agent
from actors.protocol.ui_messages import Part, UIMessage, is_tool, text_of, tool_name
from actors.storage.changes import take_up_to
from actors.storage.store import StoreUnavailable

_PART, _TERMS, _PROGRESS = "assignment", "terms", "progress"
_PAUSE_SECONDS = 0.05
"""Between two reports of live text. Each costs commits on both sides, and is kept for replays."""
_REPORT_BYTES = 512 * 1024
_LONGEST_ANSWER = 170_000
"""In characters. Even if JSON escapes them all, they fit in a tool's result."""


class _Progress(Struct):
    id: str
    replies: list[str]
    """The reply, and any that report its late results."""
    shown: Shown = field(default_factory=Shown)
    asked: dict[str, str] = {}
    """The last reported state of each call that has waited."""
    blocked_by: list[str] | None = None


class Assignments(Feature[ChatHooks[Any]]):
    kind = "roost-assignments"

    terms: Assignment | None = None
    """The latest assignment, without its prompt. None unless this agent is a sub-agent."""
    _has_news = _is_relaying = False

    @on_event("start")
    def started(self) -> None:
        instance = instance_of(self.agent)
        if is_sub_agent(instance.id) and (stored := instance.records(_PART).get(_TERMS)):
            self._adopt(Assignment.model_validate_json(stored))

    @callable_as(delegation.ASSIGN)
    async def take(self, assignment: Assignment) -> None:
        """A send is not tried again, so the owner has to be told if a hook refuses the message."""
        chat = self._chat
        try:
            self._begin(assignment)
            await chat.turn.commit_partway()
        except StoreUnavailable:
            raise
        except Exception as error:
            chat.turn.roll_back()
            text = chat.instance.report(error, "a sub-agent's assignment").message
            self._send(Report(id=assignment.id, ending=Ending(status="error", text=text)))

    @callable_as(delegation.READY)
    def is_ready(self) -> None:
        """That the call succeeds is its answer."""

    def _begin(self, assignment: Assignment) -> None:
        terms, id = assignment.model_copy(update={"prompt": ""}), assignment.id
        origin = Origin(terms.user, caused_by=terms.caused_by, trace=terms.trace)
        request = ChatRequest("answer", origin, prompt_id=id)
        records = self._chat.instance.records(_PART)
        records.put(_TERMS, terms.model_dump_json().encode())
        records.put(_PROGRESS, json.encode(_Progress(id, [request.reply_id])))
        self._adopt(terms)
        parts = [{"type": "text", "text": assignment.prompt}]
        self._chat.submit(request, {"id": id, "role": "user", "parts": parts})

    @callable_as(delegation.STOP)
    def stop(self, id: str) -> None:
        chat, progress = self._chat, self._progress()
        if progress is None or progress.id != id:
            return
        for request in reversed(chat.requests.all()):
            if request.reply_id in progress.replies and request.action != "resume":
                chat.cancel(request.id)
        for reply_id in progress.replies:
            chat.cancel_continuation(reply_id)
            chat.stop_if_waiting(chat.history.find(reply_id))
        self._report()

    @callable_as(delegation.ANSWER)
    def answer(self, call_id: str, answer: dict[str, Any]) -> None:
        """The owner has checked who gave it. If another answer came first, that one stands."""
        pending = self._chat.pending.all().get(call_id)
        if pending and not pending.answer:
            self._chat.answer(call_id, answer, True)
            self._report()

    def child_chat_changed(self, child: Instance, turn: Turn, changes: ChatChanges) -> None:
        if is_sub_agent(child.id):
            Assignments.of(child.agent)._report()

    @property
    def _chat(self) -> Conversation:
        return Chat.of(self.agent).conversation

    def _adopt(self, terms: Assignment) -> None:
        self.terms, chat = terms, self._chat
        Models.of(self.agent).payers = terms.payers
        chat.pending.acts_for, chat.pending.last_resort = terms.acts_for, terms.approver
        if terms.is_watched:
            chat.on_chunk = self._note_chunk

    def _note_chunk(self) -> None:
        self._has_news = True
        if not self._is_relaying:
            self._is_relaying, instance = True, instance_of(self.agent)
            instance.tasks.spawn(self._relay(), instance.turns.background_context())

    async def _relay(self) -> None:
        try:
            with suppress(StoreUnavailable):  # A later report has all that this one had.
                while self._has_news:
                    async with self.agent.turn():
                        self._has_news = False
                        self._report()
                    await instance_of(self.agent).buffer.stored()
                    await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            self._is_relaying = False

    def _progress(self) -> _Progress | None:
        stored = self._chat.instance.records(_PART).get(_PROGRESS)
        return json.decode(stored, type=_Progress) if stored else None

    def _report(self) -> None:
        """Tell the owner what has changed, if anything has."""
        chat, progress = self._chat, self._progress()
        if progress is None or self.terms is None:
            return
        before, requests = json.encode(progress), chat.requests.all()
        for request in requests:
            if request.follows in progress.replies and request.reply_id not in progress.replies:
                progress.replies.append(request.reply_id)
        messages = list(filter(None, map(chat.history.find, progress.replies)))
        is_busy = any(r.reply_id in progress.replies and r.action != "add" for r in requests)
        report = Report(id=progress.id, ending=None if is_busy else _ending_of(messages))
        if self.terms.is_watched:
            self._add_transcript(report, progress, messages)
            self._add_waits(report, progress, messages, is_busy)
        elif not is_busy and self._waits_for_client():
            error = "It called a tool that runs in a client, and a workflow has none."
            report.ending = Ending(status="error", text=error)
        if report.ending or json.encode(progress) != before:
            stored = None if report.ending else json.encode(progress)
            chat.instance.records(_PART).put(_PROGRESS, stored)
            self._send(report)

    def _waits_for_client(self) -> bool:
        calls = self._chat.pending.all().values()
        return any(not (each.for_approval or each.is_suspended) for each in calls)

    def _add_transcript(self, report: Report, progress: _Progress, stored: list[UIMessage]) -> None:
        live, stream = stored, self._chat.stream()
        if stream and stream.reply_id in progress.replies:
            live = [*(m for m in stored if m["id"] != stream.reply_id), stream.builder.message]
        shown, is_final = progress.shown, report.ending is not None
        report.chunks = shown.advance(_parts_of(stored), _parts_of(live), is_final=is_final)
        report.retracted = shown.retracted

    def _add_waits(
        self, report: Report, progress: _Progress, messages: list[UIMessage], is_busy: bool
    ) -> None:
        pending, waiting = self._chat.pending.all(), []
        for call in filter(is_tool, _parts_of(messages)):
            wait = pending.get(id := call["toolCallId"])
            if wait and not (wait.is_suspended or wait.answer):
                waiting.append(id)
                if id not in progress.asked:
                    progress.asked[id] = call["state"]
                    approval = call["approval"] if wait.for_approval else None
                    about = {"name": tool_name(call), "input": call["input"], "approval": approval}
                    report.asked.append(WaitingCall(id=id, audience=wait.audience, **about))
            elif id in progress.asked:
                now = call | ((wait and wait.answer) or {})
                if progress.asked[id] != now["state"] != "input-available":
                    progress.asked[id] = now["state"]
                    names = now.keys() & {"state", "approval", "output", "errorText"}
                    report.answered[id] = {name: abridged(now[name]) for name in names}
        progress.blocked_by = report.blocked_by = None if is_busy else waiting

    def _send(self, report: Report) -> None:
        chat, chunks = self._chat, report.chunks
        owner = chat.instance.owner
        assert owner is not None
        signature = chat.instance.host.app.class_for(owner).method(delegation.REPORT).signature
        while True:
            some = take_up_to(_REPORT_BYTES, chunks, lambda chunk: len(json.encode(chunk)))
            chunks = chunks[len(some) :]
            piece = Report(id=report.id) if chunks else report
            piece.chunks = some
            arguments = signature.pack([piece], {})
            chat.instance.get(Outbox).add(chat.turn, owner, delegation.REPORT, arguments)
            if not chunks:
                return


def _parts_of(messages: list[UIMessage]) -> list[Part]:
    return [part for message in messages for part in message["parts"]]


def _ending_of(messages: list[UIMessage]) -> Ending | None:
    metadata = messages[-1].get("metadata", {}) if messages else {}
    match metadata.get("status"):
        case "waiting":
            return None
        case "stopped":
            return Ending(status="aborted", text="The sub-agent was stopped.")
        case "completed":
            text = text_of(messages[-1])
            if len(text) > _LONGEST_ANSWER:
                text = f"{text[:_LONGEST_ANSWER]}\n[The rest is left out, because it is too long.]"
            outputs = (p["data"] for p in _parts_of(messages)[::-1] if p["type"] == "data-output")
            return Ending(status="completed", text=text, output=next(outputs, None))
    return Ending(status="error", text=metadata.get("error") or "The sub-agent gave no reply.")
