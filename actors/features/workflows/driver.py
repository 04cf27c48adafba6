"""Takes a run from its start to its end.

Invariant: while a run has something to do, its drive job is due, and while it has a deadline, its
timer job is set for that time. So after any crash, the sweeper wakes the run.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

from actors.agent.agent import BaseAgent
from actors.agent.dispatch import crash_guard
from actors.agent.feature import instance_of
from actors.agent.jobs.api import FAILED_PART, FEATURE_PREFIX, Jobs
from actors.agent.jobs.table import Job
from actors.agent.jobs.timing import Recurrence, Retry
from actors.agent.turns import due_times
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput
from actors.features.workflows.context import WorkflowContext
from actors.features.workflows.errors import conflict
from actors.features.workflows.execution import Execution
from actors.features.workflows.info import ENDED, RunState
from actors.features.workflows.journal import Journal, JournalEntry, RunRecord
from actors.features.workflows.registry import workflows_of
from actors.features.workflows.replay import CannotReplay
from actors.features.workflows.reports import Reporter
from actors.features.workflows.steps import UNDO_PREFIX, message_of
from actors.features.workflows.waits import WaitHandler
from actors.protocol.messages import Arguments
from actors.storage.changes import NEVER

_DRIVE, _TIMER = "drive", "ring"
"""The stored names of the two methods of `Run` that are scheduled as jobs."""

# The jobs repeat only because a repeating job is never dropped, however often it crashes.
_BACKSTOP = Recurrence(every=5)
_ONCE = Retry(attempts=1)
_QUARANTINE_SECONDS = 2
_LONG_WAIT_SECONDS, _SHORT_QUARANTINE_SECONDS = 10, 0.02
"""A run that has waited that long for its quarantine gets a short one, so that the line moves."""
_MOST_CRASHES_OUTSIDE_QUARANTINE = 5
_LAST_REPORTS_SECONDS = 5
_ALL_PROGRESS = 1 << 62
_HOLD_SECONDS, _MOST_HELD_CALLS = 1, 16


class Driver:
    def __init__(self, run: BaseAgent[Any], record: RunRecord) -> None:
        self.record = record
        self.journal = Journal(instance_of(run), record, self._review)
        self.reporter = Reporter(run, self.journal)
        self.waits = WaitHandler(run, self.journal, self._wake)
        self._run = run
        self._instance = instance_of(run)
        self._context: WorkflowContext | None = None
        self._keep_until = 0.0
        self._held_calls: set[asyncio.Future[None]] = set()
        self._instance.at_close += (self._drop_context,)

    @property
    def ended(self) -> bool:
        return self.record.state in ENDED

    @property
    def is_unfinished(self) -> bool:
        """Whether the run's code may still continue, now or after `resume`."""
        return self.record.resumable or not (self.ended or self.record.ending)

    @property
    def is_driving(self) -> bool:
        return self._job(_DRIVE) is not None

    def keep_driving(self) -> None:
        if not self.is_driving:
            self._set_job(_DRIVE, self.journal.now())

    async def wait_while_driving(self) -> None:
        """Hold the present call, without the agent, until the run ends or has to wait."""
        instance, held = self._instance, self._held_calls
        if self.ended or not self.is_driving or len(held) >= _MOST_HELD_CALLS:
            return
        if instance.crashed_before > 0:  # The call would share the blame for the next crash.
            return
        turn = instance.turns.require("A wait")
        turn.on_partway = None  # It changes nothing, so it needs no receipt.
        held.add(rest := asyncio.get_running_loop().create_future())
        try:
            async with turn.released():
                await asyncio.wait([rest], timeout=_HOLD_SECONDS)
        finally:
            held.discard(rest)

    # The two jobs

    async def drive(self) -> None:
        if self._has_crashed():
            self._count_crash()
        if self._context is None and crash_guard.needs_quarantine(self.record.crashes):
            await self._start_in_quarantine()
        while not self.ended and (self._context or not self._instance.leaving):
            context = await self._current_context()
            async with self._run.released():
                await context.execution.until_idle()
            if context is self._context and context.execution.idle and not self._advance(context):
                break
        is_moving = self._instance.leaving and not self.ended
        self._set_job(_DRIVE, self.journal.now() if is_moving else NEVER)
        while self._held_calls:
            self._held_calls.pop().set_result(None)

    def on_timer(self) -> None:
        self._instance.get(Jobs).cancel(self.journal.touch(), FEATURE_PREFIX + _TIMER)
        if not self.ended:
            self.waits.finish_due()
        elif self._next_due() > self.journal.now():
            return
        elif due_times.SENDS in self._instance.due_times.times:
            # After the run's end marker, a report that is still being resent could apply twice.
            self._keep_until = self.journal.now() + _LAST_REPORTS_SECONDS
        else:
            self.reporter.expired()
            self._run.destroy()

    # Requests from a `RunHandle`

    def pause(self) -> None:
        self._require_active("paused")
        self.record.paused = True
        self.journal.save_record()

    def resume(self) -> None:
        if self.record.resumable:
            self._reopen()
            return
        self._require_active("resumed")
        self.record.paused = False
        self.journal.save_record()
        if self._context:
            self._context.execution.resume()
        self.keep_driving()

    def cancel(self) -> None:
        if not self.record.resumable:
            self._require_active("cancelled")
        self._begin_ending("cancelled", "The run was cancelled.")

    def restart(self, from_step: str | None) -> None:
        dropped = self._entries_from(from_step)
        self._drop_context()
        self._abandon_open()
        self.journal.drop(dropped)
        # Progress from before the step is not reported again.
        kept = (each.place for each in self.journal.entries.values() if not each.inserted)
        position = (max(kept, default=0), _ALL_PROGRESS) if from_step else (0, 0)
        self.record.reported = min(self.record.reported, position)
        self.journal.set_value("output", None)
        self._reopen()

    def _entries_from(self, name: str | None) -> list[JournalEntry]:
        entries = self.journal.entries
        if self.record.ending and not self.ended:
            raise conflict("The run is undoing its steps. It can be restarted when that is over.")
        if name is None:
            return list(entries.values())
        if name not in entries or entries[name].kind == "undo":
            raise InvalidInput(f"The run has not reached a step named {name!r}.")
        first = entries[name].number
        for entry in entries.values():
            if entry.number < first and UNDO_PREFIX + entry.name in entries:
                raise conflict(
                    f"The step {entry.name!r} has been undone, so restart from there or before."
                )
        return [entry for entry in entries.values() if entry.number >= first]

    def _require_active(self, verb: str) -> None:
        if self.ended or self.record.ending:
            state = f"is {self.record.state}" if self.ended else "is undoing its steps"
            state = "has failed" if self.record.state == "failed" else state
            raise conflict(f"The run {state}, so it cannot be {verb}.")

    def _reopen(self) -> None:
        record = self.record
        record.paused = record.resumable = record.quarantined = False
        record.ending, record.error, record.crashes = None, None, 0
        self.reporter.set_state("running", [])
        self.keep_driving()

    # Running the code

    async def _current_context(self) -> WorkflowContext:
        if self._context:
            return self._context
        if self.record.crashes:  # The code may crash again at once, so store the count first.
            await self._run.commit()
        self._context = WorkflowContext(self.journal, self.waits, self.reporter, self)
        self._context.execution.start(self._execute(self._context))
        return self._context

    async def _execute(self, context: WorkflowContext) -> bytes | BaseException | None:
        kind, outcome = self.record.workflow, None
        if definition := workflows_of(self._instance).by_kind.get(kind):
            outcome = await definition.execute(context)
        else:
            context.execution.replay_error = f"The app has no workflow {kind!r}."
        # If the code awaited something outside a step, the drive job may have ended by now.
        await context.execution.write(self.keep_driving)
        return outcome

    def _advance(self, context: WorkflowContext) -> bool:
        """Decide what follows now that the code is idle. Return False if the run has to wait."""
        execution, record = context.execution, self.record
        if record.ending and not context.undoing:
            self._abandon_open(spare=[e for e in self.journal.working.values() if e.kind == "undo"])
            context.begin_undoing()
        elif record.ending and execution.task.done():
            self._end(record.ending, " ".join([record.error or "", *execution.task.result()]))
        elif record.ending:
            return False
        elif execution.replay_error:
            self._stop(execution.replay_error)
        elif execution.has_asyncio_timeout:
            self._stop(
                "The run waits under one of asyncio's timeouts, which would be lost when the run "
                "leaves memory. Pass timeout= to the wait, or race it against self.sleep()."
            )
        elif record.paused or not execution.task.done():
            return False
        else:
            self._conclude(execution)
        return True

    def _conclude(self, execution: Execution) -> None:
        outcome = execution.task.result()
        if isinstance(outcome, BaseException):
            error = message_of(outcome, self._instance.id, self.record.workflow)
            self._begin_ending("failed", error)
            return
        try:
            execution.replay.check_reached()
        except CannotReplay as problem:
            self._stop(str(problem))
        else:
            self.journal.set_value("output", outcome)
            self._end("complete", None)

    def _begin_ending(self, state: Literal["failed", "cancelled"], error: str) -> None:
        record, entries = self.record, self.journal.entries.values()
        record.ending, record.error, record.paused, record.resumable = state, error, False, False
        unfinished = [each for each in entries if each.must_finish]
        if not unfinished and not any(each.undoable and each.state == "done" for each in entries):
            self._end(state, error)
            return
        if self.ended:  # It had stopped for changed code, and is now running its undos.
            self.reporter.set_state("running", [])
        self.journal.save_record()
        self._abandon_open(spare=unfinished)
        if self._context:
            self._context.execution.halt()
        self.keep_driving()

    def _stop(self, reason: str) -> None:
        """Mark the run as failed but undo nothing, so that corrected code can resume it."""
        self._drop_context()
        self.record.resumable = True
        self.record.error = f"The run cannot go on with this code. {reason}"
        self.reporter.set_state("failed", [])

    def _end(self, state: RunState, error: str | None) -> None:
        self._drop_context()
        self._abandon_open()
        self.record.error = error
        self.reporter.set_state(state, [])

    def _abandon_open(self, spare: Iterable[JournalEntry] = ()) -> None:
        spared = {entry.name for entry in spare}
        for entry in [*self.journal.waiting.values(), *self.journal.working.values()]:
            if entry.name not in spared:
                self.waits.abandon(entry)

    def _drop_context(self) -> None:
        context, self._context = self._context, None
        if context:
            context.execution.close()

    def _wake(self, entry: JournalEntry) -> None:
        if self._context:
            self._context.execution.wake(entry)
        if not self.ended:
            self.keep_driving()

    # Crashes

    def _has_crashed(self) -> bool:
        job = self._job(_DRIVE)
        given_up = self._instance.records(FAILED_PART).get(FEATURE_PREFIX + _DRIVE)
        return bool(given_up or (job and job.crashes))

    def _count_crash(self) -> None:
        """Give a suspect run a process of its own. Only a crash there is surely its fault."""
        record, instance = self.record, self._instance
        self._set_job(_DRIVE, self.journal.now())
        record.crashes += 1
        self.journal.save_record()
        was_alone = record.quarantined and record.crashes >= crash_guard.MOST_CRASHES
        if self.ended or not (was_alone or record.crashes >= _MOST_CRASHES_OUTSIDE_QUARANTINE):
            return
        if instance.host.only is None:
            record.quarantined = False
            crash_guard.isolate(instance.host, instance.id)
        elif was_alone:
            steps = ", ".join(map(repr, list(self.journal.working)[:5])) or "its code"
            error = f"The run's process died {record.crashes} times while running {steps}."
            record.crashes, record.quarantined = 0, False
            self._abandon_open()
            if record.ending:
                self._end(record.ending, f"{record.error} {error}")
            else:
                self._begin_ending("failed", error)

    async def _start_in_quarantine(self) -> None:
        """Many runs share a host, so runs that have crashed repeatedly continue one at a time."""
        instance, asked = self._instance, time.monotonic()
        if instance.leaving:
            return
        async with self._run.released(), instance.host.quarantine:
            async with self._run.turn():
                if self.ended or instance.leaving:
                    return
                self._set_quarantined(True)
                context = await self._current_context()
            if instance.host.only:  # Any crash here is its fault, however late it comes.
                return
            is_late = time.monotonic() - asked > _LONG_WAIT_SECONDS
            seconds = _SHORT_QUARANTINE_SECONDS if is_late else _QUARANTINE_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(context.execution.until_idle(), seconds)
            async with self._run.turn():
                self._set_quarantined(False)
            await instance.buffer.stored()

    def _set_quarantined(self, quarantined: bool) -> None:
        self.record.quarantined = quarantined
        self.journal.save_record()

    # Jobs

    def _review(self, turn: Turn) -> None:
        self.reporter.update_state()
        due, job = self._next_due(), self._job(_TIMER)
        if due != (job.due if job else NEVER) and not turn.destroys:
            self._set_job(_TIMER, due)

    def _next_due(self) -> float:
        if not self.ended:
            return self.journal.first_due()[0]
        if self.record.retention is None or self.record.resumable:
            return NEVER
        return max(self.record.updated + self.record.retention, self._keep_until)

    def _job(self, method: str) -> Job | None:
        return self._instance.get(Jobs).table.jobs.get(FEATURE_PREFIX + method)

    def _set_job(self, method: str, due: float) -> None:
        jobs, id = self._instance.get(Jobs), FEATURE_PREFIX + method
        turn = self._instance.turns.require(method)
        jobs.cancel(turn, id)
        if due != NEVER:
            jobs.schedule(turn, (method, Arguments([], {})), due, _BACKSTOP, id, _ONCE)
