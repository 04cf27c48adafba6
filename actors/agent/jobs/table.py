"""An agent's jobs as they are stored, and which of them is next."""

import heapq
from typing import Literal

import msgspec

from actors.agent.instance import Instance
from actors.agent.jobs.timing import Recurrence
from actors.agent.turns import due_times
from actors.agent.turns.turn import Participant, Turn
from actors.protocol.messages import Arguments
from actors.storage.changes import NEVER, Changes, at_once

JOBS_PART = "jobs"
SEND_OVERHEAD = 1024
"""About what a send that waits takes in memory and in Redis, beyond its arguments."""
Origin = Literal["schedule", "queue", "send"]
StoredRetry = tuple[int, float, str, float]


class Job(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    origin: Origin
    method: str
    arguments: Arguments
    due: float
    order: int
    """Of jobs due at the same time, the lowest runs first."""
    retry: StoredRetry
    recurrence: Recurrence | None = msgspec.field(default=None, name="rhythm")
    tick: float = 0
    """The time that a repeating job was due, before any retries."""
    failures: int = 0
    crashes: int = 0
    immediate: bool = False
    """Whether this is a schedule that was already due when it was made."""
    caused_by: str | None = None
    """The id of the user whose action led to this job."""
    trace: str | None = None
    """The `traceparent` of the span in which it was made."""

    @property
    def is_ready(self) -> bool:
        """Whether it waits only for the jobs ahead of it, whatever the clock says."""
        return (self.immediate or self.origin != "schedule") and not self.failures

    @property
    def indexed_at(self) -> float:
        return at_once(self.due) if self.is_ready else self.due


class JobTable(Participant):
    """A turn's entry in `touched` has each job that it changed, as it was before."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._on_change = instance.due_times.on_jobs_changed
        stored = instance.buffer.read_all(JOBS_PART)
        self.jobs = {id: msgspec.msgpack.decode(data, type=Job) for id, data in stored.items()}
        self.received_bytes = sum(map(_received_bytes, self.jobs.values()))
        """The size of the sends and webhooks that have yet to run."""
        self.running: set[str] = set()
        self._last_order = max((job.order for job in self.jobs.values()), default=0)
        self._latest_ready = 0.0
        self._heap: list[tuple[float, int, str]] = []
        # After a crash, only jobs that were due by the time of the wake count as interrupted.
        woken = instance.crashed_before if instance.crashed_before > 0 else NEVER
        self._move_ready_jobs_before(min(instance.host.clock.now(), woken))

    def next_order(self) -> int:
        self._last_order += 1
        return self._last_order

    def follow_clock(self) -> float:
        """Give the time. If the clock has gone back, the jobs that are ready go back with it."""
        now = self._instance.host.clock.now()
        if now < self._latest_ready:
            self._move_ready_jobs_before(now)
        return now

    def _move_ready_jobs_before(self, now: float) -> None:
        """Only memory is changed, so this also restores the queue's order after each wake."""
        self._latest_ready = next_queued = now
        ready = (job for job in self.jobs.values() if job.is_ready)
        for job in sorted(ready, key=lambda job: -job.order):
            due = min(job.due, now if job.immediate else next_queued)
            next_queued = next_queued if job.immediate else due
            if due < job.due:
                self.jobs[job.id] = msgspec.structs.replace(job, due=due)
        self._rebuild()

    def put(self, turn: Turn, id: str, job: Job | None) -> None:
        turn.touched.setdefault(self, {}).setdefault(id, self.jobs.get(id))
        turn.changes.put(JOBS_PART, id, msgspec.msgpack.encode(job) if job else None)
        self._set(id, job)

    def add_without_turn(self, changes: Changes, job: Job) -> None:
        """The job must be due now, so that the due time holds however a running turn ends."""
        changes.put(JOBS_PART, job.id, msgspec.msgpack.encode(job))
        self._set(job.id, job)
        self.store_due_time(changes)

    def first(self) -> Job | None:
        """The earliest job that is not running."""
        self.follow_clock()
        while self._heap:
            due, order, id = self._heap[0]
            job = self.jobs.get(id)
            if job and (job.due, job.order) == (due, order) and id not in self.running:
                return job
            heapq.heappop(self._heap)
        return None

    def is_running(self, method: str) -> bool:
        return any(self.jobs[id].method == method for id in self.running if id in self.jobs)

    def stop_running(self, id: str) -> None:
        if id in self.running:
            self.running.remove(id)
            self._set(id, self.jobs.get(id))

    def on_commit(self, turn: Turn) -> None:
        if not turn.touched[self]:
            return
        turn.touched[self].clear()
        self.store_due_time(turn.changes)

    def store_due_time(self, changes: Changes) -> None:
        first = self.first()
        # A job that is running is still due: if the process dies, it has to run again.
        times = [self.jobs[id].due for id in self.running if id in self.jobs]
        due = min(times + ([first.due] if first else []), default=NEVER)
        is_due = due <= self._instance.host.clock.now()
        self._instance.due_times.set(due_times.JOBS, at_once(due) if is_due else due, changes)
        self._on_change()

    def roll_back(self, turn: Turn) -> None:
        if not turn.touched[self]:
            return
        for id, before in turn.touched[self].items():
            self._set(id, before)
        turn.touched[self].clear()
        self._on_change()

    def _set(self, id: str, job: Job | None) -> None:
        self.received_bytes += _received_bytes(job) - _received_bytes(self.jobs.get(id))
        if job is None:
            self.jobs.pop(id, None)
            return
        self.jobs[id] = job
        if job.due > self._latest_ready and job.is_ready:
            self._latest_ready = job.due
        heapq.heappush(self._heap, (job.due, job.order, id))
        if len(self._heap) > 2 * len(self.jobs) + 16:
            self._rebuild()

    def _rebuild(self) -> None:
        self._heap = sorted((job.due, job.order, job.id) for job in self.jobs.values())


def _received_bytes(job: Job | None) -> int:
    return job.arguments.size + SEND_OVERHEAD if job and job.origin == "send" else 0
