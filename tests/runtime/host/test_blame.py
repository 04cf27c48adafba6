"""Whose fault it is when a shared host crashes."""

import asyncio

import pytest

from actors import Agent, App, Retry
from actors.agent.dispatch import crash_guard
from actors.errors import CallFailed
from actors.storage.head import ISOLATED
from actors.testing import Sandbox
from tests.support.waiting import eventually


class World:
    roost: Sandbox
    gate: asyncio.Event
    begun: int
    crashes: int


class Tenant(Agent):
    placement = "shared"

    async def work(self) -> int:
        World.begun += 1
        await World.gate.wait()
        self.kv["done"] = self.done() + 1
        return self.done()

    def done(self) -> int:
        return self.kv.get("done", 0)

    def times_ten(self) -> int:
        self.kv["done"] = self.done() * 10
        return self.done()

    def work_later(self) -> None:
        self.queue(self.work, retry=Retry(attempts=1))

    async def crash(self) -> None:
        World.crashes += 1
        await World.roost.crash(Tenant, self.name)

    def crash_in_the_background(self) -> None:
        self.spawn(self.crash())

    def work_in_the_background(self) -> None:
        self.spawn(World.gate.wait())


@pytest.fixture
async def roost():
    async with Sandbox(App([Tenant])) as World.roost:
        World.gate, World.begun, World.crashes = asyncio.Event(), 0, 0
        yield World.roost


async def is_isolated(roost, name):
    return await roost.store.read_head(f"tenant/{name}", [ISOLATED]) != [None]


async def crash_thrice_beside_it(roost):
    async def begun():
        await roost.settle(0.01)
        return World.begun

    for attempt in (1, 2, 3):
        await eventually(begun, attempt)
        await roost.crash(Tenant, "healthy")
    World.gate.set()


async def test_a_slow_call_outlives_its_neighbours_crashes_and_keeps_its_place(roost):
    healthy = Tenant.named("healthy")
    calls = asyncio.gather(healthy.work(), healthy.times_ten())

    await crash_thrice_beside_it(roost)

    assert await calls == [1, 10]


async def test_a_slow_job_outlives_its_neighbours_crashes(roost):
    healthy = Tenant.named("healthy")
    await healthy.work_later()

    await crash_thrice_beside_it(roost)

    await roost.advance(1)
    assert await healthy.done() == 1


async def test_of_a_slow_call_and_one_that_crashes_only_the_second_fails(roost, monkeypatch):
    monkeypatch.setattr(crash_guard, "_QUARANTINE_SECONDS", 0.01)
    slow = asyncio.ensure_future(Tenant.named("healthy").work())
    await eventually(lambda: World.begun)

    with pytest.raises(CallFailed, match="died 3 times"):
        await Tenant.named("deadly").crash()

    World.gate.set()
    assert (await slow, World.crashes) == (1, 4)


async def test_an_agent_whose_background_tasks_crash_a_shared_host_gets_its_own(roost):
    for _ in range(5):
        assert not await is_isolated(roost, "deadly")
        await Tenant.named("healthy").done()
        await Tenant.named("deadly").crash_in_the_background()
        await roost.settle()

    assert [await is_isolated(roost, name) for name in ("deadly", "healthy")] == [True, False]


async def test_rare_crashes_do_not_add_up_against_a_background_task(roost):
    for _ in range(8):
        await Tenant.named("healthy").work_in_the_background()
        await roost.crash(Tenant, "healthy")
        await roost.advance(300)

    assert not await is_isolated(roost, "healthy")
