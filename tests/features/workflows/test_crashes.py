import asyncio
import itertools
from collections import Counter

import pytest

from actors import Retry, Role, StepContext, UserError
from actors.features.workflows import driver
from actors.features.workflows.index import list_runs
from actors.features.workflows.run import Run
from actors.storage.head import ISOLATED
from actors.testing import Sandbox
from tests.features.workflows.kit import MANAGER, Calls, Desk, app_of, job, outcome, started
from tests.support.waiting import eventually


class Trip:
    """One workflow with every feature, whose steps fail the test if they run after their result."""

    def __init__(self, ends_well):
        self.ends_well = ends_well
        self.child = job(lambda workflow: workflow.step("inner", self.work, 7), "child")
        self.workflow = job(lambda workflow: self.run(workflow))

    async def work(self, value, context: StepContext):
        self.keys.setdefault(context.step, set()).add(context.key)
        stored = self.roost.store.read(f"roost-run/{context.run}", "steps", [context.step])[0]
        if stored is None or b"done" in stored:
            self.repeats.append(context.step)
        await asyncio.sleep(0)
        if value == "flaky" and context.attempt == 1:
            raise OSError
        return value

    async def run(self, workflow):
        results = [await workflow.step("book", self.work, 1, undo=self.work)]
        await workflow.progress("booked")
        results += await asyncio.gather(
            workflow.step("left", self.work, "flaky", retry=Retry(2, 20)),
            workflow.step("right", self.work, "large" * 300, undo=self.work),
            workflow.child("child", self.child),
        )
        await workflow.sleep("nap", 20)
        results.append(await workflow.event("paid"))
        await workflow.progress("paid")
        results.append((await workflow.approval("ask", by=Role("manager"))).by)
        if not self.ends_well:
            raise UserError("No.")
        return results

    async def take(self, roost, crash_at):
        """Give all that can be seen of it, and whether the crash came."""
        self.roost, self.keys, self.repeats = roost, {}, []
        desk = Desk.named(str(crash_at))
        roost.crash_after_commits(crash_at)
        handle = self.workflow.named(await desk.begin())
        await handle.send_event("paid", 9)
        await roost.advance(60)
        (entry,) = await roost.app.approvals(MANAGER)
        await roost.app.approvals.approve(entry.id, by=MANAGER)
        await roost.advance(10)
        crashed, roost.store.after_commit = roost.store.after_commit is None, None
        seen = [
            await outcome(roost, handle),
            await desk.heard(),
            [(run.workflow, run.state) for run in (await list_runs(agent=f"desk/{crash_at}")).runs],
            [run.state for run in await desk.runs()],
            await roost.app.approvals(MANAGER),
            {step: len(keys) for step, keys in self.keys.items()},
            self.repeats,
        ]
        await roost.advance(600)  # All sleep, so that the next trip starts as this one did.
        return seen, crashed


@pytest.mark.parametrize("ends_well", [True, False])
async def test_a_crash_at_any_commit_changes_nothing(ends_well):
    end = ("complete", [1, "flaky", "large" * 300, 7, 9, "mia"]) if ends_well else ("failed", "No.")
    steps = ["book", "left", "right", "inner"] + ["undo:book", "undo:right"] * (not ends_well)
    expected = [
        end,
        [("progress", "booked"), ("progress", "paid"), end],
        [("child", "complete"), ("job", end[0])],
        [end[0]],
        [],
        dict.fromkeys(steps, 1),
        [],
    ]
    trip = Trip(ends_well)
    async with Sandbox(app_of(trip.workflow, trip.child)) as roost:
        await trip.take(roost, 10_000)  # Creates the indexes.
        for crash_at in itertools.count(1):
            seen, crashed = await trip.take(roost, crash_at)
            assert seen == expected, f"crash at commit {crash_at}"
            if not crashed:
                break
    assert crash_at > 50


async def test_steps_in_a_row_are_stored_before_they_run_and_outlive_a_crash_at_any_commit():
    async def work(number: int, context: StepContext) -> int:
        stored = roost.store.read(f"roost-run/{context.run}", "steps", [context.step])[0]
        seen.append((number, context.attempt, b"running" in (stored or b"")))
        return number

    async def run(self):
        return [await self.step(f"work {number}", work, number) for number in range(5)]

    workflow = job(run)
    async with Sandbox(app_of(workflow)) as roost:
        for crash_at in itertools.count(1):
            seen, desk = [], Desk.named(str(crash_at))
            roost.crash_after_commits(crash_at)
            handle = workflow.named(await desk.begin())
            await roost.advance(60)
            crashed, roost.store.after_commit = roost.store.after_commit is None, None
            assert await outcome(roost, handle) == ("complete", [0, 1, 2, 3, 4])
            assert len(seen) <= 6 and seen == sorted(set(seen))
            assert all(was_stored for *_, was_stored in seen)
            await roost.advance(600)
            if not crashed:
                break
    assert crash_at > 6


async def test_a_run_that_gets_on_outlives_any_number_of_crashes():
    attempts = Counter()

    async def work(number: int, context: StepContext) -> None:
        attempts[number] += 1
        if attempts[number] < 3:
            await roost.crash(Run, context.run)

    async def run(self):
        for number in range(8):
            await self.step(f"work {number}", work, number)

    workflow = job(run)
    async with Sandbox(app_of(workflow)) as roost:
        handle = await workflow.start()
        await roost.advance(60)
        assert await outcome(roost, handle) == ("complete", None)


async def isolated(roost, handles):
    heads = [await roost.store.read_head(f"roost-run/{each.id}", [ISOLATED]) for each in handles]
    return [bool(reason) for (reason,) in heads]


async def test_a_run_that_outlasts_its_quarantine_is_isolated_before_it_fails(monkeypatch):
    monkeypatch.setattr(driver, "_QUARANTINE_SECONDS", 0.001)

    async def work(context: StepContext) -> None:
        await asyncio.sleep(0.05)
        await roost.crash(Run, context.run)

    async def run(self):
        await self.step("work", work)

    workflow = job(run)
    async with Sandbox(app_of(workflow)) as roost:
        handle = await workflow.start()
        await roost.advance(60)
        error = "The run's process died 6 times while running 'work'."
        assert await outcome(roost, handle) == ("failed", error)
        assert await isolated(roost, [handle]) == [True]


async def test_a_step_that_kills_its_host_fails_and_its_neighbours_do_not():
    undone = Calls()

    async def work(deadly: bool, context: StepContext) -> None:
        await asyncio.sleep(0.005 if deadly else 0.02)
        if deadly:
            await roost.crash(Run, context.run)

    async def run(self, deadly: bool):
        await self.step("before", Calls().do, deadly, undo=undone.do)
        await self.step("work", work, deadly)

    workflow = job(run)
    async with Sandbox(app_of(workflow)) as roost:
        handles = await asyncio.gather(*(workflow.start(n == 2) for n in range(5)))
        await roost.advance(60)
        state, error = await outcome(roost, deadly := handles.pop(2))
        assert await isolated(roost, [deadly, *handles]) == [True, False, False, False, False]
        assert [await outcome(roost, each) for each in handles] == [("complete", None)] * 4
    assert state == "failed"
    assert error == "The run's process died 4 times while running 'work'."
    assert undone == [True]


async def test_a_run_outlives_a_neighbours_crash_during_its_quarantine():
    gate, begun = asyncio.Event(), []

    async def work() -> None:
        begun.append(1)
        await gate.wait()

    async def run(self):
        await self.step("work", work)

    async with started(job(run), until={"work": "running"}) as (roost, handle):
        await crash_each_time_that_all_have_begun(roost, handle, begun, [1, 2, 3])
        gate.set()
        await roost.advance(60)
        assert await outcome(roost, handle) == ("complete", None)


async def crash_each_time_that_all_have_begun(roost, handle, begun, counts):
    for count in counts:
        await until_begun(roost, begun, count)
        await roost.crash(Run, handle.id)


async def until_begun(roost, begun, count):
    async def how_many():
        await roost.settle(0.01)
        return len(begun)

    await eventually(how_many, count, 20)


async def test_a_long_line_for_the_quarantine_moves_quickly(monkeypatch):
    monkeypatch.setattr(driver, "_LONG_WAIT_SECONDS", 0.1)
    begun = []

    async def work() -> None:
        begun.append(1)
        await asyncio.Event().wait()

    async def run(self):
        await self.step("work", work)

    workflow = job(run)
    async with Sandbox(app_of(workflow)) as roost:
        handles = await asyncio.gather(*(workflow.start() for _ in range(30)))
        await crash_each_time_that_all_have_begun(roost, handles[0], begun, [30, 60])

        await until_begun(roost, begun, 90)  # A full quarantine for each would take a minute.


async def test_a_run_that_has_to_move_finishes_its_step_first():
    gate, calls = asyncio.Event(), Calls()

    async def run(self):
        await self.step("first", gate.wait)
        await self.step("second", calls.do, 2)

    async with started(job(run), until={"first": "running"}) as (roost, handle):
        host = roost._hosts.holding(f"roost-run/{handle.id}")
        host.drain(2)
        gate.set()
        assert (await handle.wait()).state == "complete"
        assert not host.activations
        assert [step.attempts for step in (await handle.status()).steps] == [1, 1]
    assert calls == [2]


@pytest.mark.parametrize("commits", [1, 2])
async def test_a_crash_can_be_aimed_at_one_workflow(commits):
    calls = Calls()
    aimed = job(lambda workflow: workflow.step("one", calls.do, 1), "aimed")
    other = job(lambda workflow: workflow.step("two", calls.do, 2))
    async with Sandbox(app_of(aimed, other)) as roost:
        roost.crash_after_commits(commits, aimed)
        assert await outcome(roost, other.named(await Desk.named("d").begin())) == ("complete", 2)
        assert roost.store.after_commit

        run = await aimed.start()
        await roost.advance(60)
        assert roost.store.after_commit is None
        assert await outcome(roost, run) == ("complete", 1)
