"""Random programs with branches, races and failures see the same things on replay, in order."""

import asyncio
import random

import pytest

from actors import Retry, StepFailed, UserError
from actors.features.workflows.sequencer import ResultSequencer
from actors.testing import Sandbox
from tests.features.workflows.kit import DAY, Calls, Desk, app_of, heard, job, outcome, started


async def work(passes: int) -> int:
    for _ in range(passes):
        await asyncio.sleep(0)
    if passes % 5 == 0:
        raise UserError("No.")
    return passes


async def perform(workflow, seed, name, trace):
    dice = random.Random(f"{seed} {name}")
    shape = dice.choice(["sequence", "gather", "group", "race", "background"])
    parts = [f"{name}{number}" for number in range(dice.randint(2, 3))]

    def part(name):
        return perform(workflow, seed, name, trace)

    if len(name) > dice.randint(1, 3):
        try:
            if dice.random() < 0.2:
                await workflow.sleep(name, 0)
            else:
                undo = (lambda _: None) if dice.random() < 0.3 else None
                await workflow.step(name, work, dice.randrange(60), undo=undo, retry=Retry(1))
        except StepFailed:
            name += " failed"
    elif shape == "sequence":
        for each in parts:
            await part(each)
    elif shape == "gather":
        await asyncio.gather(*map(part, parts))
    elif shape == "group":
        async with asyncio.TaskGroup() as group:
            for each in parts:
                group.create_task(part(each))
    else:
        tasks = [asyncio.create_task(part(each)) for each in parts[1:]]
        try:
            if shape == "background":
                await part(parts[0])
            else:
                await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
            name += f" {[task.done() for task in tasks]}"
        finally:
            for task in tasks:
                task.cancel()
    trace.append(name)
    await workflow.progress(name)


@pytest.mark.parametrize("seed", [*range(20), 55, 69, 97])
async def test_a_replay_sees_what_the_first_pass_saw(seed):
    traces = []

    async def run(self):
        traces.append(trace := [])
        for name in "ab":
            await perform(self, seed, name, trace)
        await self.event("go")

    workflow = job(run)
    async with Sandbox(app_of(workflow)) as roost:
        handle = workflow.named(await Desk.named("d").begin())
        await roost.settle(60)
        attempts = [step.attempts for step in (await handle.status()).steps]
        await roost.restart()
        await handle.send_event("go")
        assert await outcome(roost, handle) == ("complete", None)
        assert [step.attempts for step in (await handle.status()).steps] == attempts
        first, replayed = traces
        assert replayed == first
        assert [value for _, value in await heard()] == [*first, None]


async def test_steps_in_sequence_do_not_each_wait_in_the_sequencer(monkeypatch):
    calls, queued, add = Calls(), [], ResultSequencer.add
    monkeypatch.setattr(ResultSequencer, "add", lambda *args: queued.append(1) or add(*args))

    async def run(self):
        before = [await self.step(f"before {n}", calls.do, n) for n in range(500)]
        await self.sleep("rest", DAY)
        return before + [await self.step(f"after {n}", calls.do, n) for n in range(500, 1000)]

    async with started(job(run)) as (roost, handle):
        await roost.restart(down_for=DAY)
        assert await outcome(roost, handle) == ("complete", list(range(1000)))
    assert calls == list(range(1000))
    assert len(queued) < 20
