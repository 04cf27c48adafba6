"""One pass through a workflow's code, which replays the journal and then does what is new.

The code holds no turn, and keeps its run awake only while a step is running. When the run leaves
memory the code is cancelled, and a later execution replays it.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from actors.agent.threads import Share, current_share
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput
from actors.features.workflows.journal import Journal, JournalEntry
from actors.features.workflows.replay import CannotReplay, Replay
from actors.features.workflows.sequencer import AFTER_ALL, ResultSequencer
from actors.features.workflows.timeouts import is_under_timeout
from actors.features.workflows.values import Codec

T = TypeVar("T")

current_step: ContextVar[str | None] = ContextVar("current_step", default=None)

_RESULTS_BETWEEN_YIELDS = 200


class Execution:
    task: asyncio.Task[Any]
    """The main task. It runs the workflow's `run`, and later the undos if there are any."""

    def __init__(self, journal: Journal) -> None:
        self.instance = journal.instance
        self.journal = journal
        self.replay = Replay(journal.entries)
        self.replay_error: str | None = None
        """Set to the reason if this version of the code cannot continue the run."""
        self.closed = False
        self.working: dict[asyncio.Task[Any], JournalEntry] = {}
        self._maybe_idle = asyncio.Event()
        self._sequencer = ResultSequencer(self._maybe_idle.set)
        self._blocked: dict[tuple[str, bool], asyncio.Future[None]] = {}
        """Keyed by entry name and by what is awaited: True for a result, False for a retry."""
        self._blocked_tasks: set[asyncio.Task[Any]] = set()
        self._held: list[asyncio.Future[None]] = []
        """New work that is held back, for example because the run is paused."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._main_entry: JournalEntry | None = None
        """The step or wait that the main task last asked for."""
        self._main_waiter: asyncio.Future[None] | None = None
        """What the main task last awaited from the sequencer."""
        self._loop = asyncio.get_running_loop()  # In Python 3.11, each lookup is a system call.
        self._handed_over = 0
        self._position = (0, 0)

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        self.task = self.spawn(work)
        if self._held or self._blocked:  # The earlier task left these. The new one is not idle.
            self._sequencer.note_activity()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        user = self.journal.record.origin.user_id
        context = self.instance.turns.background_context(caused_by=user)
        # A run may have far more steps than threads, and a step may rightly take hours.
        group, seconds = (
            f"workflow {self.journal.record.workflow}",
            self.instance.limits.turn_seconds,
        )
        share = Share(group, self.instance.id, seconds, is_patient=True)
        context.run(current_share.set, share)
        task = self._loop.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    # Used by the driver

    @property
    def idle(self) -> bool:
        """Whether the code can do nothing more until a timer, an event or a request arrives."""
        if self.closed or (self.replay_error and not self.journal.record.ending):
            return True
        if self._sequencer.busy:
            return False
        if self.task.done():
            return not (self.working and self.journal.record.ending)
        return bool(self._blocked or self._held) and not self.working

    @property
    def has_asyncio_timeout(self) -> bool:
        """Whether the code waits under a timeout that is not in the journal."""
        return bool(self._blocked) and any(map(is_under_timeout, {self.task, *self._blocked_tasks}))

    async def until_idle(self) -> None:
        while not self.idle:
            self._maybe_idle.clear()
            await self._maybe_idle.wait()

    def wake(self, entry: JournalEntry) -> None:
        """The entry has its result, or its next attempt is due."""
        if waiter := self._blocked.pop((entry.name, entry.place > 0), None):
            self._sequencer.add(entry.place or AFTER_ALL, waiter)

    def resume(self) -> None:
        while self._held:
            self._sequencer.add(AFTER_ALL, self._held.pop(0))

    def halt(self) -> None:
        """Cancel the running steps, except those with an `undo`, whose outcome must be known."""
        for task, entry in self.working.items():
            if not entry.undoable:
                task.cancel()
        if not self.replay.unvisited:
            self.task.cancel()

    def close(self) -> None:
        self.closed = True
        self._sequencer.cancel()
        for each in (*self._tasks, *self.working, *self._blocked.values(), *self._held):
            each.cancel()
        self._maybe_idle.set()

    # Used by steps and waits

    def visit(self, wanted: JournalEntry) -> JournalEntry | None:
        if self.closed:
            raise asyncio.CancelledError
        if outer := current_step.get():
            raise InvalidInput(
                f"{wanted.name!r} was begun inside the step {outer!r}. Steps and waits go in "
                "run(), or in a function that it awaits."
            )
        try:
            entry = self.replay.visit(wanted)
        except CannotReplay as error:
            self._stop_replay(error)
        if self._is_main():
            is_new = entry is None or (entry.state == "cancelled" and entry.kind != "step")
            self._main_entry = wanted if is_new else entry
        else:
            self.replay.in_sequence = False
            if self._main_entry and not self._main_entry.place:
                self._main_entry.accompanied = True
        return entry

    async def wait_to_begin(self, entry: JournalEntry) -> None:
        """Wait until all stored results are handed over, and the run may begin new work."""
        if self.replay.unvisited or (self._sequencer.busy and not self._is_main_and_alone()):
            await self._noted(self._sequencer.add(AFTER_ALL))
        record = self.journal.record
        needed_to_end = entry.kind == "undo" or entry.must_finish
        while (
            record.paused
            or self.instance.leaving
            or ((record.ending or self.replay_error) and not (record.ending and needed_to_end))
        ):
            self._held.append(held := self._new_future())
            try:
                await held
            except asyncio.CancelledError:
                self._held = [each for each in self._held if each is not held]
                raise
        if not entry.number and entry.kind != "undo":
            try:
                self.replay.admit(entry)
            except CannotReplay as error:
                self._stop_replay(error)

    async def write(self, change: Callable[..., T], *arguments: Any) -> T:
        turn = Turn(self.instance.turns)
        turn.can_wait = True
        async with turn:
            if self.closed:
                raise asyncio.CancelledError
            return change(*arguments)

    def begin_work(self, entry: JournalEntry) -> asyncio.Task[Any]:
        task = asyncio.current_task(self._loop)
        assert task is not None
        self.working[task] = entry
        return task

    def end_work(self, task: asyncio.Task[Any]) -> None:
        del self.working[task]
        if not self.working and (self._blocked or self._held or self.task.done()):
            self._sequencer.note_activity()

    async def await_retry(self, entry: JournalEntry) -> None:
        await self._block((entry.name, False))

    async def await_result(self, entry: JournalEntry) -> None:
        """Return when the entry has a result, and all results before it have been handed over."""
        if not entry.place:
            await self._block((entry.name, True))
        elif not self._is_next(entry):
            await self._noted(self._sequencer.add(entry.place))
        if not entry.inserted and entry.place > self._position[0]:
            self._position = (entry.place, 0)

    def decode(self, entry: JournalEntry, codec: Codec) -> Any:
        try:
            return codec.decode(self.journal.result(entry))
        except InvalidInput as error:
            self._stop_replay(
                CannotReplay(f"The stored result of {entry.name!r} does not fit its type: {error}.")
            )

    def next_position(self) -> tuple[int, int]:
        """A point in the code that is the same on every replay: the last result, and a count."""
        self._position = (self._position[0], self._position[1] + 1)
        return self._position

    async def _block(self, key: tuple[str, bool]) -> None:
        waiter = self._blocked[key] = self._new_future()
        task = asyncio.current_task(self._loop)
        assert task is not None
        self._blocked_tasks.add(task)
        try:
            await self._noted(waiter)
        finally:
            self._blocked.pop(key, None)
            self._blocked_tasks.discard(task)

    def _is_main(self) -> bool:
        return asyncio.current_task(self._loop) is self.task

    def _is_main_and_alone(self) -> bool:
        return self._is_main() and self._sequencer.is_idle_but_for(self._main_waiter)

    def _noted(self, waiter: asyncio.Future[None]) -> asyncio.Future[None]:
        if self._is_main():
            self._main_waiter = waiter
        return waiter

    def _is_next(self, entry: JournalEntry) -> bool:
        """Whether a result can bypass the sequencer, as results in sequential code can."""
        if entry.accompanied or not self._is_main_and_alone():
            return False
        # In a replay, a task that has not started yet may have an earlier result. A long replay
        # also uses the sequencer now and then, so that the host's other agents get to run.
        self._handed_over += 1
        first = self.replay.first_unvisited()
        return first is None or (
            first.number > entry.place and self._handed_over % _RESULTS_BETWEEN_YIELDS != 0
        )

    def _stop_replay(self, error: CannotReplay) -> NoReturn:
        """Stop the workflow's code in a way that its `except Exception` cannot catch."""
        self.replay_error = self.replay_error or str(error)
        self._sequencer.note_activity()
        raise asyncio.CancelledError

    def _new_future(self) -> asyncio.Future[None]:
        if self.closed:
            raise asyncio.CancelledError
        self._sequencer.note_activity()
        return self._loop.create_future()

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Otherwise asyncio logs it if the run has ended without reading it.
        self._sequencer.note_activity()
