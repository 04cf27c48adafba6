"""Runs steps. An attempt is stored before it begins, and its result before anything uses it.

A result shares its commit with the next step's attempt, so a step costs one round trip to Redis.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import Context
from functools import partial
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from actors.agent.jobs.timing import Retry
from actors.agent.stray_exits import is_ending_task, stray_exits_as_errors
from actors.agent.turns.tasks import is_awaitable
from actors.errors import InvalidInput, UserError
from actors.features.workflows.errors import StepFailed
from actors.features.workflows.execution import Execution, current_step
from actors.features.workflows.journal import Attempt, JournalEntry, StepState
from actors.features.workflows.step_call import StepCall, StepContext
from actors.features.workflows.step_threads import StepStuck, StepTimedOut, call_in_thread
from actors.features.workflows.values import Codec, check_size
from actors.observability import tracing
from actors.observability.logger import logger
from actors.protocol.error_mapping import to_failure

UNDO_PREFIX = "undo:"

_FAILURES_KEPT = 10
_ERROR_CHARACTERS = 2000

_late_undos: set[asyncio.Task[None]] = set()


class Step(Struct, frozen=True):
    name: str
    call: StepCall
    codec: Codec | None
    """None if the result is not kept."""
    retry: Retry
    timeout: float | None
    give_up_on: tuple[type[BaseException], ...]
    undo: Callable[..., Any] | None = None


class DriveJob(Protocol):
    """The stored job that wakes the run after a crash. It must exist while a step is running."""

    @property
    def is_driving(self) -> bool: ...

    def keep_driving(self) -> None: ...


class StepRunner:
    def __init__(self, execution: Execution, driver: DriveJob) -> None:
        self._execution = execution
        self._journal = execution.journal
        self._driver = driver
        self._undoable: dict[str, Step] = {}

    async def run(self, step: Step) -> Any:
        execution, call = self._execution, step.call
        wanted = JournalEntry(step.name, "step", "running", call.digest())
        if (entry := execution.visit(wanted)) is None:
            entry, wanted.function = wanted, call.identity()
        if step.undo:
            self._undoable[step.name] = step
        if not entry.place:
            entry.undoable = step.undo is not None
        if entry.undoable and not entry.place:
            await self._attempt_in_own_task(step, entry)
        else:
            if not entry.place:
                await self._attempt_until_done(step, entry)
            await execution.await_result(entry)
        if entry.error is not None:
            raise StepFailed(entry.name, entry.error, entry.cause)
        assert step.codec is not None
        return execution.decode(entry, step.codec)

    async def undo_all(self) -> list[str]:
        """Undo the finished steps, the last one first. Return a message for each failure."""
        entries = self._journal.entries
        done = [each for each in entries.values() if each.undoable and each.state == "done"]
        problems = []
        for entry in sorted(done, key=lambda entry: -entry.place):
            name = UNDO_PREFIX + entry.name
            undoing = entries.get(name) or JournalEntry(name, "undo", "running")
            try:
                if not undoing.place:
                    await self._attempt_until_done(self._undoing(entry), undoing)
                problem = undoing.last_failures[-1].error if undoing.error else None
            except InvalidInput as error:
                problem = str(error)
            if problem:
                problems.append(f"{entry.name!r} could not be undone: {problem}")
        return problems

    def _undoing(self, entry: JournalEntry) -> Step:
        step = self._undoable.get(entry.name)
        if not (step and step.undo and step.codec):
            raise InvalidInput("the code no longer reaches it with an undo=.")
        call = StepCall(step.undo, [step.codec.decode(self._journal.result(entry))], {})
        return replace(step, name=UNDO_PREFIX + entry.name, call=call, codec=None, undo=None)

    async def _attempt_in_own_task(self, step: Step, entry: JournalEntry) -> None:
        """A step with an `undo` has to finish its attempt even if its caller is cancelled."""
        task = self._execution.spawn(self._attempt_until_done(step, entry))
        try:
            await self._execution.await_result(entry)
        finally:
            if not entry.must_finish:
                task.cancel()

    async def _attempt_until_done(self, step: Step, entry: JournalEntry) -> None:
        execution, journal = self._execution, self._journal
        try:
            while not entry.place:
                if entry.state == "retrying":
                    await execution.await_retry(entry)
                await execution.wait_to_begin(entry)
                task = execution.begin_work(entry)
                try:
                    if journal.is_plain() and self._driver.is_driving and not execution.closed:
                        journal.write_plain(self._begin, entry)
                    else:
                        await execution.write(self._begin_and_drive, entry)
                    await execution.instance.buffer.stored()
                    await self._attempt(step, entry)
                finally:
                    execution.end_work(task)
        except asyncio.CancelledError:
            if not execution.closed and entry.name in journal.working:
                await execution.write(journal.cancel, entry)
            raise

    def _begin(self, entry: JournalEntry) -> None:
        entry.state, entry.ended, entry.due = "running", None, None
        entry.attempts += 1
        (self._journal.save if entry.number else self._journal.add)(entry)

    def _begin_and_drive(self, entry: JournalEntry) -> None:
        self._begin(entry)
        self._driver.keep_driving()

    async def _attempt(self, step: Step, entry: JournalEntry) -> None:
        execution, started = self._execution, self._journal.now()
        returned, inside = False, current_step.set(step.name)
        try:
            with tracing.inside(self._journal.span(entry)) if tracing.start else nullcontext():
                value = await self._call(step, entry)
            returned = True
            data = self._encode(step, value)
        except BaseException as error:
            if is_ending_task(error):
                raise
            if isinstance(error, StepStuck) and step.undo:
                self._undo_if_it_succeeds(step, entry, error.thread)
            final = returned or _is_final(step, error)
            message = message_of(error, execution.instance.id, f"step {step.name!r}")
            failure = Attempt(started, self._journal.now(), message)
            await execution.write(self._fail, step, entry, failure, error, final)
        else:
            if self._journal.is_plain(data) and not execution.closed:
                self._journal.write_plain(self._finish, entry, "done", data)
            else:
                await execution.write(self._finish, entry, "done", data)
        finally:
            current_step.reset(inside)

    async def _call(self, step: Step, entry: JournalEntry) -> Any:
        instance = self._execution.instance
        key = f"{instance.life}-{entry.number}"
        call = step.call.bind(partial(StepContext, key, entry.attempts, instance.name, step.name))
        if step.call.annotations.is_async:
            result = call()
        else:
            retries = max(step.retry.attempts - entry.failures - 1, 0)
            result = await call_in_thread(instance.host, key, call, step.timeout, retries)
        if not is_awaitable(result):
            return result
        if step.timeout is None:
            return await result
        try:
            async with asyncio.timeout(step.timeout) as deadline:
                return await result
        except TimeoutError:
            if not deadline.expired():
                raise
        raise StepTimedOut(step.timeout)

    def _undo_if_it_succeeds(self, step: Step, entry: JournalEntry, thread: Future[Any]) -> None:
        """The run does not undo a step that has failed, but its thread may still do the work."""
        instance = self._execution.instance
        task = asyncio.create_task(self._undo_late(step, entry, thread))
        _late_undos.add(task)
        task.add_done_callback(_late_undos.discard)
        # An undo can call agents and models only while its run is in memory.
        instance.tasks.spawn(asyncio.wait([task], timeout=instance.limits.turn_seconds), Context())

    async def _undo_late(self, step: Step, entry: JournalEntry, thread: Future[Any]) -> None:
        await asyncio.wait([late := asyncio.wrap_future(thread)])
        if late.cancelled() or late.exception():
            return
        assert step.undo is not None
        run, name = self._execution.instance.id, UNDO_PREFIX + step.name
        undoing = replace(step, name=name, call=StepCall(step.undo, [late.result()], {}))
        # A negative number gives the undo a key that no entry of the journal has.
        attempts = JournalEntry(name, "undo", "running", number=-entry.number)
        logger.warning(
            "%s: the step %r succeeded after it had failed, so it is undone.", run, step.name
        )
        while True:
            attempts.attempts += 1
            try:
                with stray_exits_as_errors:
                    await self._call(undoing, attempts)
                return
            except Exception as error:
                attempts.failures += 1
                message = message_of(error, run, f"step {name!r}")
                if _is_final(step, error) or attempts.failures >= step.retry.attempts:
                    logger.error("%s: %r could not be undone: %s", run, step.name, message)
                    return
            await asyncio.sleep(step.retry.wait_after(attempts.failures))

    def _encode(self, step: Step, value: object) -> bytes:
        if step.codec is None:
            return b"null"
        data = step.codec.encode(value, "Its result")
        return check_size(data, "Its result", self._execution.instance.limits)

    def _fail(
        self, step: Step, entry: JournalEntry, failure: Attempt, error: BaseException, final: bool
    ) -> None:
        entry.failures += 1
        entry.last_failures = (*entry.last_failures, failure)[-_FAILURES_KEPT:]
        if not final and entry.failures < step.retry.attempts:
            entry.state = "retrying"
            entry.due = failure.ended + step.retry.wait_after(entry.failures)
            self._journal.save(entry)
            return
        after = f" after {entry.failures} attempts" if entry.failures > 1 else ""
        preface = "" if isinstance(error, UserError) else f"The step {entry.name!r} failed{after}: "
        entry.error, entry.cause = preface + failure.error, type(error).__name__
        self._finish(entry, "failed", None)

    def _finish(self, entry: JournalEntry, state: StepState, data: bytes | None) -> None:
        self._journal.finish(entry, state, data)
        self._execution.wake(entry)


def _is_final(step: Step, error: BaseException) -> bool:
    return isinstance(error, (UserError, StepStuck, *step.give_up_on))


def message_of(error: BaseException, run: str, where: str) -> str:
    """The message that users may see for an error. The details go to the log."""
    message = to_failure(error, f"{run} ({where})", run).message
    return message[:_ERROR_CHARACTERS] or type(error).__name__
