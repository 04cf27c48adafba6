"""Tells the index, and the agent or run that started a run, what becomes of it, by sends."""

from itertools import islice
from typing import Any

from actors.agent.agent import BaseAgent
from actors.agent.messaging import on_destroy
from actors.agent.messaging.outbox import Outbox
from actors.agent.serialization import to_json
from actors.features.workflows.index import RunIndex
from actors.features.workflows.info import ENDED, REPORT_METHOD, ReportKind, RunState
from actors.features.workflows.journal import Journal
from actors.features.workflows.status import info_of, summary_of
from actors.protocol.messages import Arguments

_MOST_NAMES = 20
_HOOK_KEY = "parent"


class Reporter:
    def __init__(self, run: BaseAgent[Any], journal: Journal) -> None:
        self._run = run
        self._journal = journal
        self._instance = journal.instance
        self._record = journal.record
        self._origin = origin = journal.record.origin
        self._agent = None if origin.parent else origin.agent
        """The agent to report to. A child reports only to its parent."""

    def started(self) -> None:
        run, origin = self._run, self._origin
        self._update_index()
        if origin.parent:  # A child that is destroyed before it ends must not leave it waiting.
            report = type(run).named(origin.parent).child_ended
            arguments = (origin.parent_step, run.name, None, "The run was destroyed.")
            on_destroy.arrange(self._instance, _HOOK_KEY, report, *arguments, to_life=origin.life)

    def update_state(self) -> None:
        """Work out the state of a run that has not ended, and report it if it has changed."""
        journal, record = self._journal, self._record
        if record.state not in ENDED:
            waits = journal.waiting and not journal.working
            state: RunState = "paused" if record.paused else "waiting" if waits else "running"
            waiting_for = list(islice(journal.waiting, _MOST_NAMES))
            if state != record.state or waiting_for != record.waiting_for:
                self.set_state(state, waiting_for)

    def set_state(self, state: RunState, waiting_for: list[str]) -> None:
        record, origin = self._record, self._origin
        record.state, record.waiting_for, record.updated = state, waiting_for, self._journal.now()
        self._journal.save_record()
        self._update_index()
        self._tell_agent("state")
        # If the child can still be resumed with other code, its parent keeps waiting.
        if origin.parent and state in ENDED and not record.resumable:
            report = type(self._run).named(origin.parent).child_ended
            arguments = (
                origin.parent_step,
                self._run.name,
                self._journal.value("output"),
                record.error,
            )
            self._send(report.target, report.name, report.signature.pack(arguments, {}))
            on_destroy.cancel(self._instance, _HOOK_KEY)

    def progress(self, data: bytes, position: tuple[int, int] | None) -> None:
        if position:
            self._record.reported = position
            self._journal.save_record()
        self._journal.set_value("progress", data)
        self._tell_agent("progress")

    def expired(self) -> None:
        """Tell the indexes and the agent to forget the run, which is about to be destroyed."""
        outbox, turn = self._instance.get(Outbox), self._journal.touch()
        remove = RunIndex.shard(self._run.name).remove
        self._run.send(remove, summary_of(self._journal))
        for target in (remove.target, *self._record.indexes):
            outbox.send_end_marker(turn, target)
        if self._agent:
            self._tell_agent("expired")
            outbox.send_end_marker(turn, self._agent, self._origin.life)

    def _update_index(self) -> None:
        self._run.send(RunIndex.shard(self._run.name).put, summary_of(self._journal))

    def _tell_agent(self, kind: ReportKind) -> None:
        if self._agent:
            run = summary_of(self._journal) if kind == "expired" else info_of(self._journal)
            arguments = [to_json(kind, "The report"), run.model_dump_json().encode()]
            self._send(self._agent, REPORT_METHOD, Arguments(arguments, {}))

    def _send(self, target: str, method: str, arguments: Arguments) -> None:
        """Send to the agent or run that started this one, unless that has been destroyed."""
        turn, origin = self._journal.touch(), self._origin
        outbox, user = self._instance.get(Outbox), origin.user_id
        trace = None if origin.parent else origin.trace
        outbox.add(turn, target, method, arguments, origin.life, caused_by=user, trace=trace)
