"""A run's status, as `RunHandle.status()` and the admin API give it."""

from datetime import datetime
from typing import Any

from msgspec import Raw, json
from pydantic import BaseModel

from actors.agent.clock import date_of
from actors.agent.definition.signatures import unpack
from actors.features.workflows.info import RunInfo
from actors.features.workflows.journal import EntryKind, Journal, JournalEntry, StepState


class FailedAttempt(BaseModel):
    started: datetime
    ended: datetime
    error: str


class StepStatus(BaseModel):
    name: str
    kind: EntryKind
    state: StepState
    started: datetime
    ended: datetime | None
    seconds: float | None
    """From the start of the first attempt to the end of the last."""
    due: datetime | None
    """When a sleep ends, a wait times out or the next attempt begins."""
    attempts: int
    failed_attempts: list[FailedAttempt]
    """Only the last ten are kept."""
    result: Any
    """The result as plain JSON, or None if it is over 1 KiB."""
    error: str | None
    by: str | None
    """Who may decide an approval."""
    child: str | None
    """The id of a child's run."""
    event: str | None
    """The name of the event that it waits for."""


class RunStatus(RunInfo):
    resumable: bool
    """Whether changed code stopped it, so that it can be resumed or cancelled."""
    args: list[Any]
    kwargs: dict[str, Any]
    steps: list[StepStatus]
    """In the order that they began."""


def summary_of(journal: Journal) -> RunInfo:
    """The run without its progress and its output, which may be large."""
    record = journal.record
    return RunInfo(
        id=journal.instance.name,
        workflow=record.workflow,
        state=record.state,
        waiting_for=record.waiting_for,
        agent=record.origin.agent,
        parent=record.origin.parent,
        requester=record.origin.requester,
        created=date_of(record.created),
        updated=date_of(record.updated),
        error=record.error,
    )


def info_of(journal: Journal) -> RunInfo:
    run = summary_of(journal)
    run.progress = journal.value("progress")
    if run.state == "complete":
        run.output = journal.value("output")
    return run


def status_json(journal: Journal, with_steps: bool) -> str:
    """A `RunStatus`. The caller makes the models, so that the host need not."""
    args, kwargs = unpack(journal.arguments()) if with_steps else ([], {})
    status = {
        **vars(info_of(journal)),
        "resumable": journal.record.resumable,
        "args": args,
        "kwargs": kwargs,
        "steps": list(map(_step_status, journal.entries.values())) if with_steps else [],
    }
    return json.encode(status).decode()


def _step_status(entry: JournalEntry) -> dict[str, Any]:
    return {
        "name": entry.name,
        "kind": entry.kind,
        "state": entry.state,
        "started": date_of(entry.started),
        "ended": None if entry.ended is None else date_of(entry.ended),
        "seconds": None if entry.ended is None else entry.ended - entry.started,
        "due": None if entry.due is None else date_of(entry.due),
        "attempts": entry.attempts,
        "failed_attempts": [
            {"started": date_of(each.started), "ended": date_of(each.ended), "error": each.error}
            for each in entry.last_failures
        ],
        "result": entry.result and Raw(entry.result),
        "error": entry.error,
        "by": entry.subject if entry.kind == "approval" else None,
        "child": entry.subject if entry.kind == "child" else None,
        "event": entry.subject if entry.kind == "event" else None,
    }
