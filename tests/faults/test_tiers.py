"""A short run with agents that leave Redis and return, and restores of the app under load.

`python -m tests.faults --storage folder` (or `s3`) is the long one.
"""

import asyncio
import re
import time
from datetime import UTC, datetime

import pytest
import redis

from tests.faults import rig
from tests.faults.nemesis import Nemesis
from tests.faults.workload import Workload
from tests.support.command import roost
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ACCOUNTS = ("account/a", "account/b")
FAULTS = {
    "folder": ["kill_upload", "take_store_away", "kill_redis", "kill_actor"],
    "s3": ["slow_store", "kill_upload", "take_store_away"],
}


@pytest.fixture(scope="module", params=list(FAULTS))
def storage(request):
    return request.param


@pytest.fixture(scope="module")
def stack(storage):
    with rig.running("shared" if storage == "s3" else "auto", storage) as stack:
        yield stack


async def restore(stack, monkeypatch, at):
    for name, value in stack.env.items():
        monkeypatch.setenv(name, value)
    result = await roost("restore", str(rig.APP), "--at", at, "--yes")
    assert result.status == 0, result.err
    return result.out


async def counts(workload):
    return [await workload.ask(agent, "read") for agent in ACCOUNTS]


async def test_faults_and_then_restores_lose_and_double_nothing(stack, storage, monkeypatch):
    url = stack.server.url
    async with Workload(url, 1, ACCOUNTS, is_cold=stack.is_cold).running() as workload:
        nemesis = Nemesis(stack, workload, 1, longest_pause=2)
        for fault in FAULTS[storage]:
            await nemesis.inflict(fault)
        await eventually(lambda: workload.returns >= 3)
        midway = datetime.now(UTC).isoformat()
        await workload.recovered()
    assert await workload.faults() == []
    rows = {agent: (await workload.ask(agent, "effects"))["row"] for agent in ACCOUNTS}
    final = await counts(workload)

    said = await restore(stack, monkeypatch, midway)
    assert all(0 < then < now for then, now in zip(await counts(workload), final, strict=True))
    assert await workload.faults_after_restore(rows) == []

    await restore(stack, monkeypatch, re.search(r"restore to (\S+)\.", said)[1])
    assert await counts(workload) == final
    assert await workload.faults_after_restore(rows) == []
    assert "differs from its image" not in stack.server.output()
    assert "damaged" not in stack.server.output()


@pytest.mark.parametrize("storage", ["folder"], indirect=True)
async def test_the_object_store_alone_brings_a_busy_app_back(stack, monkeypatch):
    agents = ("account/c", "account/d")
    async with Workload(stack.server.url, 2, agents).running() as workload:
        began = time.monotonic()
        before = {agent: await workload.ask(agent, "read") for agent in agents}
        await asyncio.sleep(began + 10 - time.monotonic())  # The most that may be lost.
        stack.objects.rename(kept := stack.objects.with_name("kept"))
    rows = {agent: (await workload.ask(agent, "effects"))["row"] for agent in agents}
    await asyncio.to_thread(stack.server.kill_everything)
    with redis.from_url(stack.redis_url) as client:
        client.flushall()
    kept.rename(stack.objects)

    stack.server.launch()
    await asyncio.to_thread(stack.server.wait_for_output, "run `roost restore --at now`")
    await asyncio.to_thread(stack.server.stop)
    await restore(stack, monkeypatch, "now")
    await asyncio.to_thread(stack.server.start)

    assert all([await workload.ask(agent, "read") >= least for agent, least in before.items()])
    assert await workload.faults_after_restore(rows) == []
    assert "another secret key" not in stack.server.output()
