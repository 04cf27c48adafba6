"""Runs jobs when they are due, in order, each as a turn that also removes or moves the job.

Only one job waits for the agent at a time, so a long queue does not keep callers out.
"""

import asyncio
from contextvars import Context

from msgspec import msgpack
from msgspec.structs import replace

from actors.agent import lifecycle
from actors.agent.clock import Timer
from actors.agent.dispatch import crash_guard, turn_spans
from actors.agent.instance import Instance
from actors.agent.jobs.api import Jobs
from actors.agent.jobs.table import JOBS_PART, Job
from actors.agent.jobs.timing import Retry
from actors.agent.turns import due_times
from actors.agent.turns.interruption import TurnTooLong
from actors.agent.turns.tasks import become_task
from actors.agent.turns.turn import Turn
from actors.errors import NotFound
from actors.observability import tracing
from actors.observability.logger import logger
from actors.protocol.error_mapping import to_failure
from actors.storage.changes import NEVER
from actors.storage.store import StoreUnavailable

_LONG_JOB_SECONDS = 20


class JobRunner:
    __slots__ = (
        "_admitted",
        "_check_is_scheduled",
        "_has_paused",
        "_has_rested",
        "_instance",
        "_long_job_timer",
        "_timer",
        "_waiting",
    )

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._timer: Timer | None = None
        self._long_job_timer: asyncio.TimerHandle | None = None
        self._check_is_scheduled = self._waiting = self._has_paused = False
        self._has_rested = True
        """Whether no job was due at the last look."""
        self._admitted: str | None = None
        """The last job whose crash was counted, so that a slow start does not count it again."""
        instance.due_times.on_jobs_changed = self.check_soon

    def check_soon(self) -> None:
        if not self._check_is_scheduled:
            self._check_is_scheduled = True
            asyncio.get_running_loop().call_soon(self._check_again, context=Context())

    def cancel_timers(self) -> None:
        for timer in (self._timer, self._long_job_timer):
            if timer:
                timer.cancel()

    def _check_again(self) -> None:
        self._check_is_scheduled = False
        self.check_due()

    def check_due(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._waiting or self._instance.leaving:
            return
        instance, clock = self._instance, self._instance.host.clock
        due = self._next_due()
        if due <= clock.now():
            self._waiting = True
            instance.tasks.start(self._run_next())
            return
        self._has_rested = True
        if due != NEVER:
            self._timer = clock.call_at(due, self.check_due)

    def _next_due(self) -> float:
        times, jobs = self._instance.due_times, self._instance.find(Jobs)
        stored = times.times.get(due_times.JOBS, NEVER)
        if times.failed_starts:  # The code may be new, so each activation tries once at once.
            return stored if self._has_paused else 0
        if jobs is None:
            return stored
        first = jobs.table.first()
        if jobs.table.running:  # The stored time is that of a running job.
            return first.due if first else NEVER
        return min(first.due if first else NEVER, stored)

    def _watch_for_long_job(self) -> None:
        if self._long_job_timer is None:
            self._long_job_timer = asyncio.get_running_loop().call_later(
                _LONG_JOB_SECONDS, self._flag_long_job, context=Context()
            )

    def _flag_long_job(self) -> None:
        """A job stays due while it runs, and must not pass for overdue unless others wait."""
        instance, self._long_job_timer = self._instance, None
        if instance.get(Jobs).table.running and not instance.closed:
            late = instance.host.clock.now() - _LONG_JOB_SECONDS
            if instance.due_times.next < late < self._next_due():
                instance.host.flag("long-job", instance.id, 3 * _LONG_JOB_SECONDS)
            self._watch_for_long_job()

    def _let_next_in(self) -> None:
        self._waiting = False
        self.check_soon()

    async def _run_next(self) -> None:
        instance, job = self._instance, None
        turn = Turn(instance.turns)
        turn.can_wait = True
        turn.on_free.append(self._let_next_in)
        has_rested, self._has_rested = self._has_rested, False
        try:
            # The call that queued the job is answered first, since the job may block.
            if has_rested and instance.buffer.holds_output:
                await become_task()
                await instance.buffer.stored()
            async with turn:
                if not self._instance.leaving and (job := await self._begin(turn)):
                    await self._run(turn, job)
                elif not instance.leaving:
                    self._settle(turn)
        except BaseException as error:
            if instance.closed or not instance.buffer.is_open:
                return
            if job:
                instance.get(Jobs).table.stop_running(job.id)
            if not turn.must_wait_for_room:  # In that case, the job's next turn waits.
                self._pause(error)
            return
        instance.note_activity()

    def _pause(self, error: BaseException) -> None:
        """The agent could not start. That uses none of its jobs' attempts."""
        instance, now = self._instance, self._instance.host.clock.now()
        logger.error(
            "%s: jobs have to wait. %s", instance.id, to_failure(error, instance.id).message
        )
        self._has_paused = True
        instance.buffer.add(instance.due_times.pause_jobs(now))
        paused_for = instance.due_times.times[due_times.JOBS] - now
        instance.host.flag("cannot-start", instance.id, paused_for + 60)
        self.check_soon()

    def _settle(self, turn: Turn) -> None:
        """No job was due after all, so the stored time is out of date."""
        instance = self._instance
        if instance.due_times.failed_starts:
            turn.changes.merge(instance.due_times.resume_jobs(instance.host.clock.now()))
        instance.get(Jobs).table.store_due_time(turn.changes)

    async def _begin(self, turn: Turn) -> Job | None:
        """Start the agent, and claim the job that is due, if one still is."""
        instance = self._instance
        job = self._due_job()
        if job and job.due <= instance.crashed_before and job.id != self._admitted:
            self._admitted = job.id
            try:
                await self._admit(turn, job)
            except crash_guard.CrashLoop as error:
                self._give_up(turn, replace(job, failures=job.failures + 1), str(error))
                return None
        is_replaced_child = instance.replaced and instance.owner and instance.life
        if (job or is_replaced_child) and not instance.started:
            await lifecycle.start(instance, turn)
            job = self._due_job()
        if job:
            instance.get(Jobs).table.running.add(job.id)
            self._watch_for_long_job()
        return job and instance.get(Jobs).table.jobs[job.id]

    def _due_job(self) -> Job | None:
        job = self._instance.get(Jobs).table.first()
        return job if job and job.due <= self._instance.host.clock.now() else None

    async def _admit(self, turn: Turn, job: Job) -> None:
        table = self._instance.get(Jobs).table

        def store_count(crashes: int) -> None:
            table.jobs[job.id] = counted = replace(job, crashes=crashes)
            self._instance.buffer.put(JOBS_PART, job.id, msgpack.encode(counted))

        await crash_guard.admit(turn, job.crashes + 1, store_count)

    async def _run(self, turn: Turn, job: Job) -> None:
        instance = self._instance
        turn.caused_by = job.caused_by or instance.owning_user
        try:
            method = instance.definition.method(job.method)
        except NotFound as error:
            instance.get(Jobs).table.stop_running(job.id)
            self._give_up(turn, replace(job, failures=1, recurrence=None), str(error))
            return
        span = turn_spans.for_job(instance, job) if tracing.start else None
        try:
            args, kwargs = method.signature.parse(job.arguments.positional, job.arguments.named)
            await turn.invoke(method.call, instance.agent, *args, **kwargs)
            await turn.retake()
            if self._is_unchanged(job):
                self._move_on(turn, job)
            await turn.commit()
        except BaseException as error:
            if instance.closed or isinstance(error, StoreUnavailable):
                raise
            await turn.retake()
            turn.roll_back()
            message = instance.report(error, f"job {job.method}").message
            self._fail(turn, job, message, too_long=isinstance(error, TurnTooLong))
            if span:
                span.end(type(error).__name__)
        finally:
            if span:
                span.end()
        instance.get(Jobs).table.stop_running(job.id)
        self.check_soon()

    def _is_unchanged(self, job: Job) -> bool:
        """A job may have been cancelled or scheduled anew while it ran, even by itself."""
        current = self._instance.get(Jobs).table.jobs.get(job.id)
        return current is not None and current.order == job.order

    def _move_on(self, turn: Turn, job: Job) -> None:
        table, following = self._instance.get(Jobs).table, None
        if job.recurrence:
            tick = job.recurrence.after(job.tick, self._instance.host.clock.now())
            following = replace(
                table.jobs[job.id], due=tick, tick=tick, failures=0, crashes=0, immediate=False
            )
        table.put(turn, job.id, following)

    def _fail(self, turn: Turn, job: Job, error: str, *, too_long: bool) -> None:
        if not self._is_unchanged(job):
            return
        retry = Retry(*job.retry)  # type: ignore[arg-type]
        job = replace(job, failures=job.failures + 1, crashes=job.crashes + 1 if too_long else 0)
        if job.failures < retry.attempts and job.crashes < crash_guard.MOST_CRASHES:
            due = self._instance.host.clock.now() + retry.wait_after(job.failures)
            self._instance.get(Jobs).table.put(turn, job.id, replace(job, due=due))
        else:
            self._give_up(turn, job, error)

    def _give_up(self, turn: Turn, job: Job, error: str) -> None:
        logger.warning("%s: job %s (%s) failed: %s", self._instance.id, job.id, job.method, error)
        self._instance.get(Jobs).record_failure(job, error)
        self._move_on(turn, job)
