"""What the starter hears, lists, pause, cancel, restart, undoing and retention."""

import asyncio

import pytest

from actors import Retry, Role, StepContext, UserError
from actors.errors import InvalidInput, NotFound
from actors.features.workflows.run import Run
from actors.testing import Sandbox
from tests.features.workflows.kit import (
    DAY,
    MANAGER,
    Calls,
    Desk,
    app_of,
    heard,
    job,
    outcome,
    started,
    states,
)

CANCELLED = ("cancelled", "The run was cancelled.")


def refuse(*_):
    raise UserError("No.")


async def test_s25_status_tells_the_truth():
    gate = asyncio.Event()

    async def run(self):
        await self.step("slow", gate.wait)
        await self.approval("manager", by=Role("manager"))
        return await self.step("last", Calls().do, "done")

    workflow = job(run)

    async def seen():
        await roost.settle(60 if gate.is_set() else 0)
        while not (await workflow.runs()).runs:
            await asyncio.sleep(0)
        views = [await handle.status(), *await Desk.named("d").runs()]
        (listed,) = (await workflow.runs()).runs
        assert {(each.state, each.updated) for each in views} == {(listed.state, listed.updated)}
        (agreed,) = {(each.state, *each.waiting_for, each.output) for each in views}
        return agreed

    async with started(workflow, until={"slow": "running"}) as (roost, handle):
        assert await seen() == ("running", None)
        gate.set()
        assert await seen() == ("waiting", "manager", None)
        await handle.approve("manager", by=MANAGER)
        assert await seen() == ("complete", "done")


async def test_a_run_is_found_at_once_after_its_start():
    workflow = job(lambda self: self.event("go"))
    async with Sandbox(app_of(workflow)) as roost:
        handle = workflow.named(await Desk.named("d").begin())
        await handle.send_event("go", 1)
        assert await outcome(roost, handle) == ("complete", 1)


async def test_progress_reaches_clients_once_across_replays():
    async def run(self):
        for number in range(3):
            await self.progress(number)
            await self.progress("again")
            await self.sleep(f"nap {number}", 60)
        await self.step("inside", self.progress, "from a step")

    async with started(job(run)) as (roost, _):
        client = await roost.connect(Desk, "d")
        for _ in range(3):
            await roost.restart(down_for=60)
        await client.call("runs")
        told = [value for _, value in client.state["news"]]
        assert told == [0, "again", 1, "again", 2, "again", "from a step", None]


async def test_a_negative_limit_on_an_agents_runs_is_refused():
    async with started(job(lambda self: None)):
        assert len(await Desk.named("d").runs(limit=1)) == 1
        with pytest.raises(InvalidInput, match="limit cannot be negative"):
            await Desk.named("d").runs(limit=-1)


async def test_a_turn_that_fails_starts_no_run():
    class Fickle(Desk):
        def change_mind(self) -> None:
            self.start_workflow(workflow)
            raise UserError("No.")

    workflow = job(lambda self: None)
    app = app_of(workflow)
    app._register(Fickle)
    async with Sandbox(app) as roost:
        with pytest.raises(UserError):
            await Fickle.named("d").change_mind()
        await roost.settle()
        assert (await workflow.runs()).runs == await Fickle.named("d").runs() == []


async def test_a_hook_that_raises_leaves_the_list_true(monkeypatch):
    monkeypatch.setattr(Desk, "on_workflow_complete", refuse)
    async with started(job(lambda self: 1)):
        assert [run.state for run in await Desk.named("d").runs()] == ["complete"]


@pytest.mark.parametrize("reborn", [False, True])
async def test_a_destroyed_starter_hears_nothing_and_stays_gone(reborn):
    async with started(job(lambda self: self.event("go"))) as (roost, handle):
        await Desk.named("d").leave()
        if reborn:
            await heard()
        await handle.send_event("go")
        assert await outcome(roost, handle) == ("complete", None)
        assert bool(await roost.store.agents(prefix="desk/", after="", limit=1)) == reborn
        assert await heard() == []


@pytest.mark.parametrize("deadline", [None, 5])
async def test_a_step_does_not_bring_back_a_destroyed_starter(deadline):
    async def run(self):
        await self.event("go")
        agent = self.agent.within(deadline) if deadline else self.agent
        await self.step("greet", agent.greet, "you", retry=Retry(attempts=1))

    async with started(job(run)) as (roost, handle):
        await Desk.named("d").leave()
        await handle.send_event("go")
        state, error = await outcome(roost, handle)
        assert state == "failed" and "There is no agent desk/d" in error
        assert await roost.store.agents(prefix="desk/", after="", limit=1) == []


@pytest.mark.parametrize("parent_first", [False, True])
async def test_a_destroyed_child_fails_its_parents_wait(parent_first):
    child = job(lambda self: self.event("go"), "child")
    parent = job(lambda self: self.child("part", child))
    async with started(parent, others=[child]) as (roost, handle):
        (run,) = (await child.runs()).runs
        for id in [handle.id] * parent_first + [run.id]:
            (await roost.http.delete(f"/_roost/api/agent?id=roost-run/{id}")).raise_for_status()
        await roost.settle(60)
        if parent_first:
            assert not await roost.store.exists(f"roost-run/{handle.id}")
        else:
            state, error = await outcome(roost, handle)
            assert state == "failed" and "did not complete: The run was destroyed." in error


async def test_an_unknown_id_is_an_error_and_creates_nothing():
    workflow, other = job(lambda self: self.event("go")), job(lambda self: None, "other")
    async with Sandbox(app_of(workflow, other)) as roost:
        await workflow.named("order 1").start()
        with pytest.raises(UserError, match="already a run with the id 'order 1'"):
            await workflow.named("order 1").start()
        for handle in (workflow.named("nope"), other.named("order 1")):
            for call in (handle.status, handle.pause, handle.resume, handle.cancel, handle.restart):
                with pytest.raises(NotFound, match=f"There is no .* run '{handle.id}'"):
                    await call()
        runs = await roost.store.agents(prefix="roost-run/", after="", limit=9)
        assert runs == ["roost-run/order 1"]


@pytest.mark.parametrize("kind", ["roost-run", "roost-runs", "roost-approvals"])
async def test_no_client_reaches_a_built_in_agent(kind):
    async with started(job(lambda self: self.event("go"))) as (roost, handle):
        assert (await roost.http.get(f"/agents/{kind}/{handle.id}")).status_code == 404
        assert kind not in (await roost.http.get("/_roost/api/app")).text


async def test_lists_are_filtered_and_paged():
    async def run(self, wait: bool):
        return wait and await self.event("go")

    workflow, other = job(run), job(run, "other")
    async with Sandbox(app_of(workflow, other)) as roost:
        ids = [await Desk.named("ab"[n // 10]).begin(n % 2 == 1) for n in range(20)][::-1]
        await other.start(False)
        await roost.settle()
        pages = [await workflow.runs(limit=7)]
        while pages[-1].next:
            pages.append(await workflow.runs(limit=7, after=pages[-1].next))
        assert [[run.id for run in page.runs] for page in pages] == [ids[:7], ids[7:14], ids[14:]]
        waiting = await workflow.runs(state="waiting", agent="desk/b")
        assert [run.id for run in waiting.runs] == ids[:10:2]
        own = await Desk.named("b").runs("waiting", ids[0])
        assert [run.id for run in own] == ids[2:8:2]
        for bad in ({"state": "done"}, {"limit": 0}, {"after": "x"}):
            with pytest.raises(InvalidInput):
                await workflow.runs(**bad)


async def test_a_pause_lets_the_step_finish_and_begins_no_other():
    gate, calls = asyncio.Event(), Calls()

    async def run(self):
        await self.step("first", gate.wait)
        await self.step("second", calls.do, 2)
        return await self.event("go")

    async with started(job(run), until={"first": "running"}) as (roost, handle):
        await handle.pause()
        gate.set()
        await handle.send_event("go", "went")
        await roost.advance(DAY)
        assert not roost.is_awake(Run, handle.id)
        assert (await handle.status()).state == "paused"
        assert await states(handle) == {"first": "done"}
        await handle.resume()
        assert await outcome(roost, handle) == ("complete", "went")
        with pytest.raises(UserError, match="is complete, so it cannot be paused"):
            await handle.pause()
    assert calls == [2]


async def test_a_pause_is_lifted_while_the_code_is_still_in_memory():
    async def run(self):
        await self.event("go")
        return await self.step("next", Calls().do, 1)

    async with started(job(run)) as (roost, handle):
        await handle.pause()
        await handle.send_event("go")
        assert await outcome(roost, handle) == ("paused", None)
        await handle.resume()
        assert await outcome(roost, handle) == ("complete", 1)


async def test_cancel_stops_the_step_and_withdraws_the_approval():
    calls = Calls()

    async def run(self):
        try:
            work = self.step("work", asyncio.sleep, 60)
            await asyncio.gather(work, self.approval("ask", by=Role("manager")))
        finally:
            await self.step("after", calls.do, 1)

    async with started(job(run), until={"work": "running", "ask": "waiting"}) as (roost, handle):
        await handle.cancel()
        assert await outcome(roost, handle) == CANCELLED
        assert await states(handle) == {"work": "cancelled", "ask": "cancelled"}
        assert await roost.app.approvals(MANAGER) == []
        assert await heard() == [CANCELLED]
        with pytest.raises(UserError, match="is cancelled"):
            await handle.cancel()
    assert calls == []


async def test_restart_keeps_what_came_before_the_step():
    keys, works = [], []

    async def note(name: str, context: StepContext) -> None:
        keys.append((name, context.key))
        if name == "c" and not works:
            raise UserError("Not yet.")

    async def run(self):
        for name in "abc":
            await self.progress(name)
            await self.step(name, note, name)

    async with started(job(run)) as (roost, handle):
        assert await outcome(roost, handle) == ("failed", "Not yet.")
        works.append(True)
        with pytest.raises(InvalidInput, match="not reached a step named 'z'"):
            await handle.restart("z")
        await handle.restart(from_step="b")
        assert await outcome(roost, handle) == ("complete", None)
        await roost.restart()
        await handle.restart()
        assert await outcome(roost, handle) == ("complete", None)
        told = [value for _, value in await heard()]
    assert "".join(name for name, _ in keys) == "abc" + "bc" + "abc"
    assert len({key for _, key in keys}) == len(keys)
    assert told == [*"abc", "Not yet.", "c", None, *"abc", None]


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize("end", ["fail", "cancel"])
async def test_steps_are_undone_last_first(end, replayed):
    undone = Calls()

    async def run(self):
        for name in ("flight", "hotel"):
            await self.step(name, Calls().do, name, undo=undone.do)
        await self.event("go")
        await self.step("pay", refuse, undo=undone.do)

    async with started(job(run)) as (roost, handle):
        if replayed:
            await roost.restart()
        await (handle.cancel() if end == "cancel" else handle.send_event("go"))
        expected = CANCELLED if end == "cancel" else ("failed", "No.")
        assert await outcome(roost, handle) == expected
        assert await heard() == [expected]
        with pytest.raises(UserError, match="'flight' has been undone"):
            await handle.restart("go")
    assert undone == ["hotel", "flight"]


async def test_a_step_that_was_cancelled_between_attempts_begins_afresh_after_a_restart():
    gate = asyncio.Event()

    async def flaky(context: StepContext) -> None:
        if context.attempt == 1:
            raise OSError
        await gate.wait()

    async def run(self):
        await asyncio.gather(self.step("flaky", flaky, retry=Retry(2, 60)), self.event("go"))

    async with started(job(run)) as (roost, handle):
        await handle.cancel()
        await roost.advance(120)
        await handle.restart("go")
        while await states(handle) != {"flaky": "running", "go": "waiting"}:
            await asyncio.sleep(0)
        await handle.send_event("go")
        gate.set()
        assert await outcome(roost, handle) == ("complete", None)


@pytest.mark.parametrize("crash", [False, True])
async def test_a_step_at_work_when_its_sibling_fails_is_still_undone(crash):
    gate, undone = asyncio.Event(), Calls()

    async def run(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self.step("flight", gate.wait, undo=undone.do))
            group.create_task(self.step("hotel", refuse))

    async with started(job(run), until={"flight": "running", "hotel": "failed"}) as (roost, handle):
        while (status := await handle.status()).error is None:
            await asyncio.sleep(0)
        assert status.state == "running"
        if crash:
            await roost.crash(Run, handle.id)
        gate.set()
        assert await outcome(roost, handle) == ("failed", "No.")
    assert undone == [True]


async def test_an_undo_is_retried_and_its_failure_does_not_stop_the_others():
    undone = Calls()

    def broken(_):
        raise OSError

    async def run(self):
        await self.step("a", Calls().do, "a", undo=undone.do)
        await self.step("b", Calls().do, "b", undo=broken, retry=Retry(2, 60))
        refuse()

    async with started(job(run)) as (roost, handle):
        await roost.advance(30)
        assert (await states(handle))["undo:b"] == "retrying"
        await roost.advance(30)
        _, error = await outcome(roost, handle)
    assert error.startswith("No. 'b' could not be undone: Internal error")
    assert undone == ["a"]


async def test_a_run_leaves_nothing_behind_after_its_retention():
    workflow = job(lambda self: self.approval("ask", by=Role("manager")), retention=DAY)
    async with started(workflow) as (roost, handle):
        await roost.advance(2 * DAY)
        await handle.cancel()
        await roost.advance(DAY - 1)
        assert await outcome(roost, handle) == CANCELLED
        for seconds in (1, 10, 10, DAY):
            await roost.advance(seconds)
        assert (await workflow.runs()).runs == await Desk.named("d").runs() == []
        assert not roost.store.due_times
        parts = list(roost.store.parts)
        left = {part for agent, part in parts if roost.store.fields(agent, part)}
        assert left <= {"head", "pages"}
        assert not roost.store.fields(f"roost-run/{handle.id}", "head")


async def test_callers_that_wait_hold_up_no_others_and_outlast_a_crash():
    gate = asyncio.Event()

    async def run(self):
        await self.step("slow", gate.wait)
        return await self.event("word")

    async with started(job(run), until={"slow": "running"}) as (roost, handle):
        waiting = asyncio.gather(*(handle.wait() for _ in range(40)))
        await roost.settle(0)
        await handle.send_event("word", "heard")
        await roost.crash(Run, handle.id)
        assert await states(handle) == {"slow": "running"}
        assert not waiting.done()
        gate.set()
        assert [each.output for each in await waiting] == ["heard"] * 40
