"""Schedules and the queue, as an agent's code sees them."""

import hashlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec

from actors.agent.clock import date_of
from actors.agent.definition.signatures import in_json, unpack
from actors.agent.instance import Instance
from actors.agent.jobs.table import Job, JobTable, Origin, StoredRetry
from actors.agent.jobs.timing import Recurrence, Retry
from actors.agent.serialization import check_size
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput, NotFound
from actors.observability import tracing
from actors.protocol.messages import Arguments, Send
from actors.storage.changes import Changes

FAILED_PART = "failed-jobs"
FEATURE_PREFIX = "roost:"
"""Jobs whose ids start with this belong to features such as chat, and are not listed."""

_Call = tuple[str, Arguments]
"""A method's name and its arguments."""
_ONCE = Retry(attempts=1)
_LONGEST_ID = 512

# Not dataclasses.astuple, whose deep copy would cost more than the rest of making a job.
_stored = attrgetter("attempts", "delay", "backoff", "max_delay")


@dataclass(frozen=True)
class Schedule:
    id: str
    method: str
    args: list[Any]
    kwargs: dict[str, Any]
    due: datetime
    """When it runs next."""
    every: float | None
    cron: str | None
    timezone: str | None


@dataclass(frozen=True)
class FailedJob:
    id: str
    method: str
    args: list[Any]
    kwargs: dict[str, Any]
    attempts: int
    error: str
    """As a caller would have seen it. An id in it finds the trace in the log."""
    failed_at: datetime


class Failed(msgspec.Struct):
    job: Job
    error: str
    time: float

    def describe(self) -> FailedJob:
        job, when = self.job, date_of(self.time)
        return FailedJob(job.id, job.method, *unpack(job.arguments), job.failures, self.error, when)


class Jobs:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.table = JobTable(instance)
        self._failed = instance.records(FAILED_PART)

    def schedule(
        self,
        turn: Turn,
        call: _Call,
        due: float,
        repeat: Recurrence | None,
        id: str | None,
        retry: Retry,
    ) -> str:
        if id is None:
            id = _repeatable_id(*call) if turn.starting else _new_id()
        elif not (isinstance(id, str) and 0 < len(id) <= _LONGEST_ID and id.isprintable()):
            raise InvalidInput(f"A schedule's id must be 1 to {_LONGEST_ID} printable characters.")
        # Work that comes round again and again would make a trace that never ends.
        is_traced = tracing.start and not (
            repeat
            or turn.starting
            or id.startswith(FEATURE_PREFIX)
            or self.table.is_running(call[0])
        )
        job = Job(
            id,
            "schedule",
            *call,
            due,
            self.table.next_order(),
            _stored(retry),
            repeat,
            due,
            immediate=due <= self._instance.host.clock.now(),
            caused_by=turn.user_id,
            trace=tracing.current() if is_traced else None,
        )
        old = self.table.jobs.get(id)
        if old is None or _task(old) != _task(job) or not (repeat or turn.starting):
            self.table.put(turn, id, job)
        elif old.retry != job.retry:
            self.table.put(turn, id, msgspec.structs.replace(old, retry=job.retry))
        return id

    def enqueue(self, turn: Turn, call: _Call, retry: Retry) -> str:
        user, trace = turn.user_id, tracing.current()
        return self._append(turn, _new_id(), "queue", call, _stored(retry), user, trace)

    def accept(self, turn: Turn, send: Send) -> None:
        """Queue another agent's send. A retry would let later sends overtake it, so it has none."""
        call = send.method, send.arguments
        self._append(turn, _new_id(), "send", call, _stored(_ONCE), send.caused_by, send.trace)

    def accept_without_turn(self, changes: Changes, call: _Call, retry: Retry) -> None:
        """Queue work from outside. The caller adds `changes` to the buffer in this same step."""
        table = self.table
        due, order = table.follow_clock(), table.next_order()
        table.add_without_turn(changes, Job(_new_id(), "send", *call, due, order, _stored(retry)))

    def pack(
        self, method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None
    ) -> _Call:
        instance = self._instance
        name = instance.definition.name_of(method, instance.agent)
        if name is None:
            raise InvalidInput(
                f"A job must be one of this agent's own methods, such as self.tick, not {method!r}."
            )
        arguments = instance.definition.method(name).signature.pack(args, kwargs or {})
        size = msgspec.msgpack.encode(arguments)
        check_size(size, "The job, with its arguments,", instance.limits.state_bytes)
        return name, arguments

    def cancel(self, turn: Turn, id: str) -> bool:
        """Remove a job that waits or has failed."""
        waiting, failed = id in self.table.jobs, self._failed.get(id) is not None
        if waiting:
            self.table.put(turn, id, None)
        if failed:
            self._failed.put(id, None)
        return waiting or failed

    def schedules(self) -> list[Schedule]:
        jobs = sorted(self.table.jobs.values(), key=lambda job: (job.due, job.order))
        return [
            describe(job)
            for job in jobs
            if job.origin == "schedule" and not job.id.startswith(FEATURE_PREFIX)
        ]

    def record_failure(self, job: Job, error: str) -> None:
        failed = Failed(job, error, self._instance.host.clock.now())
        self._failed.put(job.id, msgspec.msgpack.encode(failed))

    def failed(self) -> list[FailedJob]:
        stored = filter(None, self._failed.get_many(self._failed.fields()))
        records = [msgspec.msgpack.decode(data, type=Failed) for data in stored]
        records.sort(key=lambda each: (each.time, each.job.order))
        return [each.describe() for each in records]

    def retry(self, turn: Turn, id: str) -> None:
        data = self._failed.get(id)
        if data is None:
            raise NotFound(f"There is no failed job {id!r}.")
        old = msgspec.msgpack.decode(data, type=Failed).job
        self._failed.put(id, None)
        # A repeating job has gone on under its id.
        id = _new_id() if id in self.table.jobs else id
        call = old.method, old.arguments
        self._append(turn, id, "queue", call, old.retry, old.caused_by, old.trace)

    def _append(
        self,
        turn: Turn,
        id: str,
        origin: Origin,
        call: _Call,
        retry: StoredRetry,
        user: str | None,
        trace: str | None,
    ) -> str:
        table = self.table
        due, order = table.follow_clock(), table.next_order()
        table.put(turn, id, Job(id, origin, *call, due, order, retry, caused_by=user, trace=trace))
        return id


def _new_id() -> str:
    return secrets.token_hex(8)


def _repeatable_id(method: str, arguments: Arguments) -> str:
    """Ids from earlier releases are stored, so this is made from the arguments' JSON as before."""
    digest = hashlib.sha256(msgspec.msgpack.encode((method, in_json(arguments)))).hexdigest()
    return f"{method}:{digest[:16]}"


def _task(job: Job) -> tuple[object, ...]:
    return job.method, job.arguments, job.recurrence


def describe(job: Job) -> Schedule:
    every, cron, timezone = msgspec.structs.astuple(job.recurrence or Recurrence())
    call = job.method, *unpack(job.arguments)
    return Schedule(job.id, *call, date_of(job.due), every, cron, timezone if cron else None)
