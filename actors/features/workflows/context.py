"""What a `Workflow` object's methods work with while the run's code is in memory."""

import asyncio
from collections import Counter
from collections.abc import Callable

from actors.features.workflows.errors import StepFailed, WaitTimedOut
from actors.features.workflows.execution import Execution, current_step
from actors.features.workflows.journal import Journal, JournalEntry
from actors.features.workflows.reports import Reporter
from actors.features.workflows.steps import DriveJob, StepRunner
from actors.features.workflows.waits import WaitHandler


class WorkflowContext:
    def __init__(
        self,
        journal: Journal,
        waits: WaitHandler,
        reporter: Reporter,
        driver: DriveJob,
    ) -> None:
        self.journal = journal
        self.waits = waits
        self.instance = journal.instance
        self.origin = journal.record.origin
        self.execution = Execution(journal)
        self.steps = StepRunner(self.execution, driver)
        self.undoing = False
        self._reporter = reporter
        self._event_waits: Counter[str] = Counter()

    def begin_undoing(self) -> None:
        self.undoing = True
        self.execution.task.cancel()
        self.execution.start(self.steps.undo_all())

    async def wait(
        self, wanted: JournalEntry, seconds: float | None, begin: Callable[[JournalEntry], None]
    ) -> JournalEntry:
        """Return the finished entry. If the journal has none, `begin` adds it first, in a turn."""
        execution = self.execution
        entry = execution.visit(wanted)
        try:
            if entry is None or entry.state == "cancelled":
                entry = wanted
                await execution.wait_to_begin(entry)
                entry.due = None if seconds is None else self.journal.now() + seconds
                await execution.write(begin, entry)
            await execution.await_result(entry)
        except asyncio.CancelledError:
            if entry and entry.number and not (execution.closed or execution.replay_error):
                await execution.write(self.waits.abandon, entry)
            raise
        if entry.state == "timed_out":
            raise WaitTimedOut(f"The wait for the {entry.kind} {entry.name!r} timed out.")
        if entry.error is not None:
            raise StepFailed(entry.name, entry.error)
        return entry

    def event_entry(self, event: str) -> JournalEntry:
        """A run may wait for one event many times, so each wait after the first has a number."""
        count = self._event_waits[event] = self._event_waits[event] + 1
        name = event if count == 1 else f"{event} #{count}"
        return JournalEntry(name, "event", "waiting", subject=event)

    async def progress(self, data: bytes) -> None:
        execution, record = self.execution, self.journal.record
        # A replay does not run steps again, so progress from inside a step is never a repeat.
        position = None if current_step.get() else execution.next_position()
        if position is None or (position > record.reported and not record.ending):
            await execution.write(self._reporter.progress, data, position)
