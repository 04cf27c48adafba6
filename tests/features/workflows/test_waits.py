import asyncio
import gc
from datetime import UTC, datetime, timedelta

import pytest

from actors import Owner, Role, SignedIn, StepFailed, User, UserError
from actors.errors import Forbidden, InvalidInput, LimitExceeded, NotFound
from actors.features.workflows import waits
from actors.features.workflows.index import list_runs
from actors.features.workflows.run import Run
from actors.testing import Sandbox
from tests.features.workflows.kit import (
    ALICE,
    DAY,
    MANAGER,
    YEAR,
    Calls,
    Desk,
    app_of,
    job,
    outcome,
    started,
    states,
)


async def ask(self, by: str = "manager"):
    rule = {"manager": Role("manager"), "owner": Owner(), "anyone": SignedIn()}[by]
    decision = await self.approval("refund", by=rule, timeout=2 * YEAR, details={"amount": 5})
    return [decision.approved, decision.by, decision.reason]


async def test_a_year_passes_with_the_run_out_of_memory():
    async def run(self):
        await self.sleep("a year", timedelta(days=365))
        return await ask(self)

    async with started(job(run)) as (roost, handle):
        await roost.advance(1)
        assert not roost.is_awake(Run, handle.id)
        await roost.advance(YEAR - 10)
        assert not roost.is_awake(Run, handle.id)
        assert (await handle.status()).waiting_for == ["a year"]
        await roost.advance(9)
        assert (await handle.status()).waiting_for == ["refund"]
        await roost.restart(down_for=YEAR)
        await handle.approve("refund", by=MANAGER)
        assert await outcome(roost, handle) == ("complete", [True, "mia", ""])


async def test_waiting_runs_leave_no_objects_and_no_tasks_behind():
    def alive():
        gc.collect()
        kinds = [type(each).__name__ for each in gc.get_objects()]
        return [kinds.count(kind) for kind in ("Run", "Job", "Entry", "Route", "Waking", "Task")]

    async def start(count):
        await asyncio.gather(*(workflow.start() for _ in range(count)))
        await roost.settle(60)
        for _ in range(3):
            await roost.advance(300)
        return alive()

    workflow = job(ask)
    async with Sandbox(app_of(workflow)) as roost:
        before = await start(1)
        assert all(now <= then for now, then in zip(await start(100), before, strict=True))
        assert len(await roost.app.approvals(MANAGER)) == 101


async def test_a_sleep_may_last_until_a_moment():
    moment = datetime.now(UTC).replace(microsecond=0) + timedelta(days=2)

    async with started(job(lambda self: self.sleep("until", moment))) as (roost, handle):
        await roost.advance(3 * DAY)
        assert (await handle.status()).steps[0].ended == moment


async def test_events_sent_early_are_kept_in_order():
    async def run(self):
        await self.sleep("first", 60)
        return [await self.event("item", type=int) for _ in range(3)]

    async with started(job(run)) as (roost, handle):
        await handle.send_event("item", 1)
        await handle.send_event("other", 9)
        await handle.send_event("item", 2)
        await roost.restart(down_for=60)
        assert (await handle.status()).waiting_for == ["item #3"]
        await handle.send_event("item", 3)
        assert await outcome(roost, handle) == ("complete", [1, 2, 3])
        with pytest.raises(UserError, match="has ended"):
            await handle.send_event("item", 4)


async def test_bad_events_are_refused(monkeypatch):
    monkeypatch.setattr(waits, "MOST_KEPT_EVENTS", 2)

    async with started(job(lambda self: self.event("paid", type=int))) as (roost, handle):
        with pytest.raises(InvalidInput, match="not JSON"):
            await handle.send_event("paid", object())
        with pytest.raises(LimitExceeded, match="The event is 5,000,002 bytes"):
            await handle.send_event("paid", "x" * 5_000_000)
        await handle.send_event("a")
        await handle.send_event("b")
        with pytest.raises(LimitExceeded, match="2 events that it has not taken"):
            await handle.send_event("c")
        await handle.send_event("paid", "soon")
        _, error = await outcome(roost, handle)
        assert error.startswith("The event 'paid' does not fit its type")


async def test_waits_time_out_and_a_late_answer_changes_nothing():
    async def run(self):
        try:
            await self.event("paid", timeout=60)
        except TimeoutError:
            await self.approval("refund", by=Role("manager"), timeout=60)

    async with started(job(run)) as (roost, handle):
        await roost.advance(70)
        assert len(await roost.app.approvals(MANAGER)) == 1
        roost.clock.set(roost.clock.now() + 60)
        with pytest.raises(UserError, match="'refund' timed out"):
            await handle.approve("refund", by=MANAGER)
        error = "The wait for the approval 'refund' timed out."
        assert await outcome(roost, handle) == ("failed", error)
        assert await roost.app.approvals(MANAGER) == []


async def test_only_another_user_with_the_role_decides_and_only_once():
    async with started(job(ask)) as (roost, handle):
        for user, said in [
            (User("bob", ["staff"]), "needs the role 'manager'"),
            (User("alice", ["manager"]), "your own request"),
        ]:
            assert await roost.app.approvals(user) == []
            (entry,) = await roost.app.approvals(MANAGER)
            with pytest.raises(Forbidden, match=said):
                await handle.approve("refund", by=user)
            with pytest.raises(Forbidden, match=said):
                await roost.app.approvals.reject(entry.id, by=user)
        assert (entry.run, entry.agent, entry.name) == (handle.id, "desk/d", "refund")
        assert (entry.requester, entry.details) == ("alice", {"amount": 5})
        with pytest.raises(InvalidInput, match="takes the User"):
            await handle.approve("refund", by="mia")
        with pytest.raises(UserError, match=r"named 'refnud'. It waits for 'refund'"):
            await handle.approve("refnud", by=MANAGER)

        await roost.app.approvals.reject(entry.id, by=MANAGER, reason="Too late.")

        assert await roost.app.approvals(MANAGER) == []
        with pytest.raises(UserError, match="already rejected by mia"):
            await handle.approve("refund", by=MANAGER)
        with pytest.raises(NotFound, match="decided already"):
            await roost.app.approvals.approve(entry.id, by=MANAGER)
        assert await outcome(roost, handle) == ("complete", [False, "mia", "Too late."])


async def test_of_two_decisions_at_once_one_counts():
    async with started(job(ask)) as (roost, handle):
        (entry,) = await roost.app.approvals(MANAGER)
        results = await asyncio.gather(
            roost.app.approvals.approve(entry.id, by=MANAGER),
            roost.app.approvals.reject(entry.id, by=MANAGER),
            return_exceptions=True,
        )
        assert {type(each) for each in results} == {type(None), NotFound}
        assert await outcome(roost, handle) == ("complete", [results[0] is None, "mia", ""])


@pytest.mark.parametrize(
    ("by", "admitted", "refused"),
    [
        ("owner", User("d"), MANAGER),
        ("anyone", User("bob"), ALICE),
        ("manager", User("alice", unrestricted=True), None),
    ],
)
async def test_each_rule_has_its_audience(by, admitted, refused):
    async with started(job(ask), by) as (roost, handle):
        assert await roost.app.approvals(refused) == []
        (entry,) = await roost.app.approvals(admitted)
        await roost.app.approvals.approve(entry.id, by=admitted)
        assert await outcome(roost, handle) == ("complete", [True, admitted.id, ""])


async def test_an_owner_is_the_requester_of_what_their_agent_starts_unprompted(monkeypatch):
    async with started(job(ask)) as (roost, _):
        monkeypatch.setattr(Desk, "access", Owner())
        await Desk.named("mia").begin()
        await roost.settle()
        assert [each.agent for each in await roost.app.approvals(MANAGER)] == ["desk/d"]


async def race(self, **branches):
    tasks = {asyncio.create_task(work): name for name, work in branches.items()}
    done, pending = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
    for task in pending:
        task.cancel()
    return sorted(tasks[task] for task in done)


async def under_timeout(self):
    async with asyncio.timeout(DAY):
        return await self.event("go")


async def under_wait_for(self):
    return await asyncio.wait_for(self.event("go"), DAY)


async def under_wait(self):
    await asyncio.wait([asyncio.create_task(self.event("go"))], timeout=DAY)


async def under_timeout_in_a_branch(self):
    await asyncio.gather(under_timeout(self), self.sleep("nap", 60))


@pytest.mark.parametrize(
    "code", [under_timeout, under_wait_for, under_wait, under_timeout_in_a_branch]
)
async def test_a_wait_under_an_asyncio_timeout_stops_the_run_until_it_is_corrected(code):
    async def run(self):
        return await code(self)

    async def corrected(self):
        naps = [self.sleep("nap", 60)] if has_nap else []
        return (await asyncio.gather(self.event("go", timeout=DAY), *naps))[0]

    has_nap = code is under_timeout_in_a_branch
    async with started(job(run)) as (roost, handle):
        state, error = await outcome(roost, handle)
        assert state == "failed"
        assert "Pass timeout= to the wait" in error
        code = corrected
        await handle.resume()
        await handle.send_event("go", 7)
        await roost.advance(60)
        assert await outcome(roost, handle) == ("complete", 7)


async def test_an_asyncio_timeout_that_is_over_or_unlimited_does_not_stop_a_run():
    async def run(self):
        async with asyncio.timeout(DAY) as limit:
            await self.step("first", Calls().do, "first")
        async with asyncio.timeout(None):
            return [await asyncio.wait_for(self.event("go"), None), limit.expired()]

    async with started(job(run)) as (roost, handle):
        await roost.settle()
        await handle.send_event("go", 7)
        assert await outcome(roost, handle) == ("complete", [7, False])


async def test_a_race_has_the_same_winner_on_replay():
    orders = []

    async def run(self):
        order = []

        async def branch(name):
            await self.event(name)
            order.append(await self.step(f"after {name}", Calls().do, name))

        await asyncio.gather(*map(branch, "abc"))
        order += await race(self, x=self.event("x"), y=self.event("y"))
        orders.append(order)
        await self.sleep("nap", 60)

    async with started(job(run)) as (roost, handle):
        for name in "cab":
            await handle.send_event(name)
            await roost.settle()
        await asyncio.gather(handle.send_event("y"), handle.send_event("x"))
        await roost.settle()
        await roost.restart(down_for=60)
        assert await outcome(roost, handle) == ("complete", None)
    assert orders == [["c", "a", "b", "y"]] * 2


async def test_an_event_that_loses_a_race_goes_to_the_next_wait():
    async def run(self):
        first = await race(self, event=self.event("item"), nap=self.sleep("nap", 60))
        return [*first, await self.event("item")]

    async with started(job(run)) as (roost, handle):
        await roost.advance(10)
        roost.clock.set(roost.clock.now() + 60)
        await handle.send_event("item", "kept")
        assert await outcome(roost, handle) == ("complete", ["nap", "kept"])


async def test_an_approval_that_loses_a_race_leaves_the_list():
    async def run(self):
        await race(self, ask=ask(self), withdrawn=self.event("withdrawn"))
        await self.sleep("nap", 60)

    async with started(job(run)) as (roost, handle):
        await handle.send_event("withdrawn")
        await roost.advance(30)
        assert await roost.app.approvals(MANAGER) == []
        await roost.restart(down_for=30)
        assert await states(handle) == {"refund": "cancelled", "withdrawn": "done", "nap": "done"}


async def test_a_sleep_ends_while_a_step_beside_it_works():
    woke = asyncio.Event()

    async def nap(self):
        await self.sleep("nap", 60)
        woke.set()

    async def run(self):
        await asyncio.gather(nap(self), self.step("work", woke.wait))

    async with started(job(run), until={"nap": "waiting", "work": "running"}) as (roost, handle):
        assert (await handle.status()).state == "running"
        roost.clock.set(roost.clock.now() + 60)
        assert await outcome(roost, handle) == ("complete", None)


async def test_a_run_ends_even_if_its_last_await_is_no_step():
    gate = asyncio.Event()
    workflow = job(lambda self: race(self, never=self.event("never"), own=gate.wait()))
    async with started(workflow) as (_, handle):
        gate.set()
        assert (await handle.wait()).output == ["own"]


async def halve(self, number: int) -> tuple[int, str]:
    await self.sleep("nap", 60)
    if number % 2:
        raise UserError(f"{number} is odd.")
    return number // 2, self.requester


Halve = job(halve, "halve")


async def test_children_give_their_output_or_their_error():
    async def run(self):
        halves = await asyncio.gather(*(self.child(f"halve {n}", Halve, n) for n in (2, 4)))
        try:
            await self.child("odd", Halve, 3)
        except StepFailed as error:
            return repr([*halves, str(error)])

    async with started(job(run), others=[Halve]) as (roost, handle):
        await roost.advance(30)
        await roost.restart()
        await roost.advance(90)
        expected = [(1, "alice"), (2, "alice"), "The child 'odd' did not complete: 3 is odd."]
        assert await outcome(roost, handle) == ("complete", repr(expected))
        children = {step.child for step in (await handle.status()).steps}
        assert {run.id for run in (await list_runs(parent=handle.id)).runs} == children


async def test_cancelling_a_run_cancels_its_children():
    parent = job(lambda self: self.child("half", Halve, 2))
    async with started(parent, others=[Halve]) as (roost, handle):
        child = Halve.named((await handle.status()).steps[0].child)
        await handle.cancel()
        assert await outcome(roost, child) == ("cancelled", "The run was cancelled.")


async def test_a_rejection_is_false():
    async def run(self):
        return "paid" if await self.approval("pay", by=Role("manager")) else "declined"

    async with started(job(run)) as (roost, handle):
        await handle.reject("pay", by=MANAGER)
        assert await outcome(roost, handle) == ("complete", "declined")
