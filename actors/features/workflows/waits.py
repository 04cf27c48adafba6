"""Sleeps, events, approvals and children: the entries that something outside the run finishes.

These methods run in a turn and use only the journal, so the code need not be in memory.
"""

from collections.abc import Callable
from typing import Any

from msgspec import msgpack
from pydantic import BaseModel
from pydantic_core import from_json

from actors.agent.agent import BaseAgent
from actors.agent.clock import date_of
from actors.agent.turns.records import Records
from actors.errors import LimitExceeded
from actors.features import approvals
from actors.features.approvals import ApprovalIndex, Decision
from actors.features.workflows import agent_steps
from actors.features.workflows.errors import conflict
from actors.features.workflows.ids import new_id
from actors.features.workflows.journal import Journal, JournalEntry, StepState

MOST_KEPT_EVENTS = 10_000


class WaitHandler:
    def __init__(
        self, run: BaseAgent[Any], journal: Journal, wake: Callable[[JournalEntry], None]
    ) -> None:
        self._run = run
        self._journal = journal
        self._wake = wake
        self._events = _EventQueue(journal.instance.records("events"))

    def finish(self, entry: JournalEntry, state: StepState, result: bytes | None = None) -> None:
        if entry.kind == "approval":
            approvals.withdraw(self._run, _key(entry))
        elif entry.kind == "agent" and state != "done":
            agent_steps.stop(self._run, entry)
        self._journal.finish(entry, state, result)
        self._wake(entry)

    def finish_due(self) -> bool:
        """Handle the sleeps, timeouts and retries that are due, and say whether there were any."""
        journal, any_due = self._journal, False
        while True:
            due, entry = journal.first_due()
            if entry is None or due > journal.now():
                return any_due
            any_due = True
            if entry.state == "retrying":
                entry.state, entry.due = "running", None
                journal.save(entry)
                self._wake(entry)
            elif entry.kind == "sleep":
                self.finish(entry, "done", b"null")
            else:
                self.finish(entry, "timed_out")

    def abandon(self, entry: JournalEntry) -> None:
        """Cancel an entry that the code no longer waits for."""
        if entry.kind == "event" and entry.state == "done":
            # The event arrived just as the wait was cancelled, so keep it for the next wait.
            payload = self._journal.result(entry)
            self._journal.cancel(entry)
            self.send_event(entry.subject or "", payload, first=True)
        elif entry.name in self._journal.waiting or entry.name in self._journal.working:
            if entry.kind == "approval":
                approvals.withdraw(self._run, _key(entry))
            elif entry.kind == "child" and entry.subject:
                self._run.send(type(self._run).named(entry.subject).parent_left)
            elif entry.kind == "agent":
                agent_steps.stop(self._run, entry)
            self._journal.cancel(entry)

    def open_event(self, entry: JournalEntry) -> None:
        self._journal.add(entry)
        if (payload := self._events.take(entry.subject or "")) is not None:
            self.finish(entry, "done", payload)

    def send_event(self, name: str, payload: bytes, *, first: bool = False) -> None:
        """With `first`, an event that nothing waits for goes to the front of its queue."""
        for entry in self._journal.waiting.values():
            if entry.kind == "event" and entry.subject == name:
                return self.finish(entry, "done", payload)
        return self._events.keep(name, payload, first=first)

    def open_child(self, entry: JournalEntry, request: BaseModel) -> None:
        entry.subject = new_id()
        self._journal.add(entry)
        self._run.send(type(self._run).named(entry.subject).begin, request)

    def open_approval(self, entry: JournalEntry, details: bytes) -> None:
        record = self._journal.record
        self._journal.add(entry)
        id = approvals.register(
            self._run,
            _key(entry),
            source="workflow",
            name=entry.name,
            by=entry.subject or "",
            requester=record.origin.requester,
            details=from_json(details),
            expires=None if entry.due is None else date_of(entry.due),
            agent=record.origin.agent,
        )
        if (index := ApprovalIndex.shard(id).remove.target) not in record.indexes:
            record.indexes.append(index)
            self._journal.save_record()

    def approval_named(self, name: str) -> JournalEntry:
        """Raises an error that says why if the approval is not waiting for a decision."""
        entry = self._journal.entries.get(name)
        if entry is None or entry.kind != "approval":
            names = [repr(n) for n, e in self._journal.waiting.items() if e.kind == "approval"]
            others = f" It waits for {', '.join(names[:20])}." if names else ""
            raise conflict(f"The run has not asked for an approval named {name!r}.{others}")
        if entry.state == "done":
            decision = Decision.model_validate_json(self._journal.result(entry))
            verdict = "approved" if decision.approved else "rejected"
            raise conflict(f"The approval {name!r} was already {verdict} by {decision.by}.")
        if entry.state != "waiting":
            fate = "timed out" if entry.state == "timed_out" else "was cancelled"
            raise conflict(f"The approval {name!r} {fate}, so it can no longer be decided.")
        return entry

    def approval_listed_as(self, key: str) -> JournalEntry | None:
        entry = self._journal.waiting.get(key.partition(":")[2])
        return entry if entry and _key(entry) == key else None

    def decide(self, entry: JournalEntry, decision: Decision) -> None:
        self.finish(entry, "done", decision.model_dump_json().encode())


class _EventQueue:
    """Events that nothing waits for yet, in a queue for each name."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def keep(self, name: str, payload: bytes, *, first: bool) -> None:
        if not first and self._count() >= MOST_KEPT_EVENTS:
            raise LimitExceeded(f"The run has {MOST_KEPT_EVENTS:,} events that it has not taken.")
        start, stop = self._span(name)
        self._records.put(f"{start - 1 if first else stop}:{name}", payload)
        self._resize(name, start - first, stop + (not first), 1)

    def take(self, name: str) -> bytes | None:
        start, stop = self._span(name)
        if start == stop:
            return None
        payload = self._records.get(f"{start}:{name}")
        self._records.put(f"{start}:{name}", None)
        self._resize(name, start + 1, stop, -1)
        return payload

    def _count(self) -> int:
        return int(self._records.get("count") or 0)

    def _span(self, name: str) -> tuple[int, int]:
        data = self._records.get(f"span:{name}")
        return msgpack.decode(data, type=tuple[int, int]) if data else (0, 0)

    def _resize(self, name: str, start: int, stop: int, change: int) -> None:
        self._records.put(f"span:{name}", msgpack.encode((start, stop)) if start < stop else None)
        self._records.put("count", b"%d" % (self._count() + change))


def _key(entry: JournalEntry) -> str:
    return f"{entry.number}:{entry.name}"
