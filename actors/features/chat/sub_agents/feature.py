"""The owner's side: a chat starts its sub-agents, shows their work, and ends them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import Struct

from actors.agent.agent import definition_of
from actors.agent.children.api import Children
from actors.agent.clock import Duration, seconds_of
from actors.agent.connection import Connection
from actors.agent.definition.decorators import callable_as, on_event, on_frame
from actors.agent.feature import Feature, instance_of
from actors.agent.jobs.api import FEATURE_PREFIX
from actors.agent.jobs.timing import Retry
from actors.agent.messaging.references import Reference
from actors.errors import LimitExceeded, NotFound, SetupError
from actors.features import delegation
from actors.features.ai.feature import Models
from actors.features.chat.clients import wire
from actors.features.chat.conversation import Conversation
from actors.features.chat.feature import Chat, ChatHooks
from actors.features.chat.recorder import Recorder
from actors.features.chat.store.pending_calls import PendingCall
from actors.features.chat.store.request_queue import ChatRequest
from actors.features.chat.sub_agents.assignments import Assignments
from actors.features.chat.sub_agents.runs import Run, Runs
from actors.features.chat.sub_agents.transcript import approval_request
from actors.features.chat.suspended_calls import inner_call
from actors.features.delegation import Assignment, Ending, Report, WaitingCall
from actors.features.tools import Json, Tool
from actors.observability import tracing
from actors.protocol.ui_messages import UIMessage

_MOST_KEPT = 200
_MOST_ROUNDS = 10
_PREVIEW_LENGTH = 500
_STOPPED = Ending(status="aborted", text="The sub-agent was stopped.")


@dataclass(frozen=True, kw_only=True)
class SubAgentTool(Tool):
    """It tells the app which children a chat has."""

    agent_class: type


class _StopFrame(Struct, rename="camel"):
    run_id: str


class SubAgents(Feature[ChatHooks[Any]]):
    """Every `ChatAgent` has this. List it in `features` to change the limits on its sub-agents.

    `max_running` is for the chat, `max_depth` for all levels below it, and `timeout` for how long
    one may work at a stretch. Waiting for a person does not count.
    """

    kind = "roost-sub-agents"

    def __init__(
        self, *, max_running: int = 10, max_depth: int = 3, timeout: Duration = 3600
    ) -> None:
        self.max_running, self.max_depth = max_running, max_depth
        self.timeout = seconds_of(timeout, "timeout")
        if not all(isinstance(n, int) and n > 0 for n in (max_running, max_depth)):
            raise SetupError("max_running and max_depth must be whole numbers, and at least 1.")

    def child_classes(self, cls: type[ChatHooks[Any]]) -> Sequence[type]:
        if not issubclass(cls, ChatHooks):
            raise SetupError(f"{cls.__name__} must be a ChatAgent to have SubAgents().")
        tools = cls.tools if isinstance(cls.tools, list | tuple) else ()
        return [each.agent_class for each in tools if isinstance(each, SubAgentTool)]

    def greeting(self, agent: ChatHooks[Any], connection: Connection) -> Sequence[object]:
        return SubAgents.of(agent).runs.replay()

    @cached_property
    def runs(self) -> Runs:
        return Runs(instance_of(self.agent))

    @cached_property
    def changed(self) -> defaultdict[str | None, asyncio.Event]:
        """By a run's id, or None for any. Each is set, and then replaced, at a change of state."""
        return defaultdict(asyncio.Event)

    @on_event("start")
    def started(self) -> None:
        chat = self._chat
        chat.suspended.watchers.append(self)
        # Sockets stay open through a crash, and may have missed frames. Clients ignore repeats.
        if chat.instance.crashed_before > 0 and chat.instance.connections.by_socket:
            for frame in self.runs.replay():
                self.agent.broadcast(frame)

    def start(
        self, cls: type, id: str, child: str, prompt: str, call_id: str, in_background: bool
    ) -> Run:
        """Begin a run for a call of the running reply."""
        chat, runs, terms = self._chat, self.runs.all(), Assignments.of(self.agent).terms
        request = chat.requests.all()[0]
        levels = self.max_depth
        if terms and terms.levels_left is not None:
            levels = min(levels, terms.levels_left)
        round = next((run.round + 1 for run in runs if run.reported_in == request.reply_id), 0)
        self._check_limits(runs, levels, round, request.reply_id)
        self._children.create(cls, child)
        run = Run(
            *(id, definition_of(cls).kind, child, cls.__name__, prompt[:_PREVIEW_LENGTH]),
            *(call_id, request.reply_id, request.origin),
            order=runs[-1].order + 1 if runs else 0,
            # A sub-agent's owner takes one answer from it, so it cannot leave work for later.
            in_background=in_background and terms is None,
            round=round,
        )
        assignment = Assignment(
            id=id,
            prompt=prompt,
            user=request.origin.user,
            caused_by=request.origin.caused_by,
            trace=tracing.current(),
            payers=[chat.instance.id, *Models.of(self.agent).payers],
            levels_left=levels - 1,
            acts_for=chat.pending.acts_for,
            approver=chat.pending.last_resort_for(request.origin),
        )
        self.runs.add(run, assignment)
        if not any(_share_child(run, other) and not other.has_ended for other in runs):
            self._assign(run)
        old = (each for each in runs[: 1 - _MOST_KEPT] if each.reply_id != run.reply_id)
        self._forget([each for each in old if each.has_ended], [*runs, run])
        return run

    async def check_started(self, run: Run, recorder: Recorder) -> None:
        """End a new run whose child cannot start. Call this outside a turn."""
        async with recorder.turn():
            child = self._child(run)
        if child and (ending := await delegation.failure_to_start(child)):
            async with recorder.turn():
                if (now := self.runs.get(run.id)) and not now.has_ended:
                    self._stop(now, ending)

    # Jobs and sends store the names in `callable_as`, so they must not change.

    @callable_as(delegation.REPORT)
    def take_report(self, report: Report) -> None:
        if (run := self.runs.get(report.id)) is None:
            return
        self.runs.append(run, report.chunks)
        run.retracted = report.retracted or run.retracted
        self.runs.save(run)
        if run.has_ended:
            return
        self._show_waits(run, report)
        if report.ending:
            self._end(run, report.ending)
            return
        # If one of them has been answered here since, the sub-agent is about to go on.
        waits = report.blocked_by
        self._set_blocked(run, waits is not None and set(waits) <= self._chat.pending.all().keys())

    @callable_as("_sub_agent_timed_out")
    def time_out(self, id: str) -> None:
        if (run := self.runs.get(id)) and run.state == "running":
            error = f"The sub-agent was stopped after {self.timeout:g} seconds of work."
            self._stop(run, Ending(status="error", text=error))

    @callable_as("_announce_sub_agent")
    def announce(self, id: str) -> None:
        """Give the model the report of a run in the background."""
        run = self.runs.get(id)
        if run is None or self._chat.history.position_of(run.reply_id) is None:
            return
        outcome = "has finished" if run.state == "completed" else "has failed"
        text = (
            f"[Not from the user] The sub-agent {run.title} {outcome}. Tell the user.\n"
            f"It was asked: {run.preview}\n\n{self.runs.answer(run)}"
        )
        about = {"subAgent": {"runId": id, "name": run.title, "status": run.state}}
        parts = [{"type": "text", "text": text}]
        request = ChatRequest("answer", run.origin, prompt_id=id)
        run.reported_in = request.reply_id
        self.runs.save(run)
        message = {"id": id, "role": "user", "parts": parts, "metadata": about}
        self._chat.submit(request, message, may_interrupt=False)

    @on_frame("roost_stop_sub_agent")
    def stop_for_client(self, connection: Connection, data: bytes) -> None:
        if (run := self.runs.get(id := wire.read(data, _StopFrame).run_id)) is None:
            raise NotFound(f"This chat has no sub-agent {id!r:.100}.")
        if not run.has_ended:
            self._stop(run, _STOPPED)

    @on_frame("roost_replay_sub_agents", readonly=True)
    def replay_for_client(self, connection: Connection, data: bytes) -> None:
        """For a page that began to listen after its socket had opened."""
        for frame in self.runs.replay():
            connection.send(frame)

    @on_event("child_destroyed")
    def child_destroyed(self, child: Reference[Any]) -> None:
        for run in reversed(self._unfinished()):
            if run.child == child.name and self._child(run) is None:
                self._end(run, Ending(status="error", text="The sub-agent was destroyed."))

    # What the chat tells its `CallWatcher`s

    def inner_call_answered(self, call_id: str, pending: PendingCall, answer: Json) -> None:
        for run in self._unfinished():
            if run.call_id == pending.outer:
                self._tell(run, delegation.ANSWER, call_id, answer)
                self._set_blocked(run, False)

    def call_abandoned(self, call_id: str) -> None:
        for run in self._unfinished():
            if run.call_id == call_id:
                self._abort(run)

    def reply_stopped(self, message: UIMessage) -> None:
        for run in self._unfinished():
            if run.reply_id == message["id"]:
                self._chat.suspended.end_inner_calls(message, run.call_id, _STOPPED.text)

    def hiding_messages(self, position: int) -> None:
        for run in reversed(self._unfinished()):
            if (self._chat.history.position_of(run.reply_id) or 0) >= position:
                self._stop(run, _STOPPED)

    def messages_deleted(self) -> None:
        runs = self.runs.all()
        self._forget([run for run in runs if not self._chat.has_message(run.reply_id)], runs)

    @property
    def _chat(self) -> Conversation:
        return Chat.of(self.agent).conversation

    @property
    def _children(self) -> Children:
        return instance_of(self.agent).get(Children)

    def _unfinished(self) -> list[Run]:
        return [run for run in self.runs.all() if not run.has_ended]

    def _check_limits(self, runs: list[Run], levels: int, round: int, reply_id: str) -> None:
        if levels < 1:
            raise LimitExceeded("Sub-agents may go no deeper than this. Do the work yourself.")
        if sum(not run.has_ended for run in runs) >= self.max_running:
            raise LimitExceeded(
                f"{self.max_running} sub-agents are at work already. Ask again once they are done."
            )
        if sum(run.reply_id == reply_id for run in runs) >= _MOST_KEPT:
            raise LimitExceeded(f"One reply may ask {_MOST_KEPT} sub-agents.")
        if round >= _MOST_ROUNDS:
            raise LimitExceeded("No more sub-agents may start until the user has written again.")

    def _class_of(self, run: Run) -> type | None:
        definition = instance_of(self.agent).host.app.classes.get(run.kind)
        return definition.cls if definition else None

    def _child(self, run: Run) -> Reference[Any] | None:
        return self._children.get(cls, run.child) if (cls := self._class_of(run)) else None

    def _tell(self, run: Run, method: str, *arguments: object) -> None:
        if child := self._child(run):
            self.agent.send(getattr(child, method), *arguments)

    def _assign(self, run: Run) -> None:
        self._tell(run, delegation.ASSIGN, self.runs.take_assignment(run))
        self._set_blocked(run, False)

    def _set_blocked(self, run: Run, is_blocked: bool) -> None:
        before, run.state = run.state, "blocked" if is_blocked else "running"
        if run.state == before:
            return
        self.runs.save(run)
        self._note_change(run)
        if not is_blocked:
            self.agent.schedule(
                self.time_out, run.id, after=self.timeout, id=FEATURE_PREFIX + run.id
            )

    def _note_change(self, run: Run, *, wakes: bool = True) -> None:
        def signal() -> None:
            for key in (run.id, None):
                if event := self.changed.pop(key, None):
                    event.set()

        self._chat.turn.when_committed(signal)
        self.agent.cancel_schedule(FEATURE_PREFIX + run.id)
        if wakes and run.state != "blocked":
            self._chat.suspended.wake(run.call_id)

    def _show_waits(self, run: Run, report: Report) -> None:
        """The calls that wait in the sub-agent become inner calls here, where the user is."""
        chat = self._chat
        if report.asked and chat.history.position_of(run.reply_id) is not None:
            chunks = [chunk for call in report.asked for chunk in self._wait_for(run, call)]
            chat.suspended.amend(run.reply_id, chunks)
        for call_id, fields in report.answered.items():
            chat.suspended.settle(call_id, fields)

    def _wait_for(self, run: Run, call: WaitingCall) -> list[Json]:
        pending = PendingCall(run.reply_id, run.origin, call.approval is not None, call.audience)
        pending.owner, pending.outer = self._chat.pending.owning_user, run.call_id
        self._chat.pending.put(call.id, pending)
        asking = [approval_request(call.id, call.approval)] if call.approval else []
        return [inner_call(run.call_id, call.id, call.name, call.input), *asking]

    def _stop(self, run: Run, ending: Ending) -> None:
        """The reply that asked goes on."""
        if run.state != "queued":
            self._tell(run, delegation.STOP, run.id)
        self._end(run, ending)

    def _abort(self, run: Run) -> None:
        """The call that asked is gone, with its inner calls."""
        if run.state != "queued":
            self._tell(run, delegation.STOP, run.id)
        self.runs.end(run, _STOPPED)
        self._note_change(run, wakes=False)
        self._assign_next(run)

    def _end(self, run: Run, ending: Ending) -> None:
        self.runs.end(run, ending)
        self._chat.suspended.withdraw(run.reply_id, run.call_id, "The sub-agent has ended.")
        self._note_change(run)
        self._assign_next(run)
        if run.in_background and ending.status != "aborted":
            self.agent.queue(self.announce, run.id, retry=Retry(attempts=20))

    def _assign_next(self, ended: Run) -> None:
        waiting = [run for run in self._unfinished() if _share_child(run, ended)]
        if waiting and waiting[0].state == "queued":
            self._assign(waiting[0])

    def _forget(self, gone: list[Run], runs: list[Run]) -> None:
        """Delete these runs, and each child that has no other."""
        ids = {run.id for run in gone}
        kept = {(run.kind, run.child) for run in runs if run.id not in ids}
        for run in gone:
            if not run.has_ended:
                self.runs.end(run, _STOPPED)
                self._note_change(run, wakes=False)
            self.runs.remove(run)
            if (run.kind, run.child) not in kept and (cls := self._class_of(run)):
                self._children.delete(cls, run.child)


def _share_child(one: Run, other: Run) -> bool:
    return (one.kind, one.child) == (other.kind, other.child)
