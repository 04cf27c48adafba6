"""Real processes are killed and frozen under load. Nothing that was acknowledged may be lost."""

import asyncio
import itertools
import os
import signal
from contextlib import asynccontextmanager, suppress

import pytest
import redis

from actors.errors import CallFailed, OutcomeUnknown, RoostError
from tests.apps.lab.app import Lab
from tests.support.freezing import frozen
from tests.support.server import DevServer, is_running
from tests.support.stacks import LAB, lines_in
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["own", pytest.param("shared", marks=pytest.mark.slow)])
def server(request, tmp_path_factory):
    env = {"ROOST_PLACEMENT": request.param, "ROOST_LIMITS__WAIT_SECONDS": "12"}
    with DevServer(LAB, tmp_path_factory.mktemp("faults"), env, ["--no-reload"]) as server:
        yield server


class Writer:
    """Inserts numbered rows, each once, and notes which were acknowledged."""

    def __init__(self, client):
        self.client, self.acknowledged = client, []

    async def run(self):
        for number in itertools.count():
            with suppress(RoostError):
                await self.client.call("query", "INSERT INTO notes VALUES (?)", str(number))
                self.acknowledged.append(number)
            await asyncio.sleep(0.002)

    async def make_progress(self):
        target = len(self.acknowledged) + 10
        await eventually(lambda: len(self.acknowledged) >= target)

    async def check(self):
        rows = [int(row["text"]) for row in await self.client.call("query", "SELECT * FROM notes")]
        assert len(rows) == len(set(rows))
        assert set(self.acknowledged) <= set(rows)
        assert await self.client.call("query", "PRAGMA quick_check") == [{"quick_check": "ok"}]


@asynccontextmanager
async def write_load(stack, name):
    writers = [Writer(await stack.connect(Lab, f"{name}-{n}")) for n in range(3)]
    tasks = [asyncio.create_task(writer.run()) for writer in writers]
    try:
        await asyncio.gather(*(writer.make_progress() for writer in writers))
        yield
        await asyncio.gather(*(writer.make_progress() for writer in writers))
    finally:
        for task in tasks:
            task.cancel()
    for writer in writers:
        await writer.check()


@pytest.mark.parametrize("victim", ["actor", "ingress", "redis"])
@pytest.mark.smoke
async def test_killing_one_part_loses_no_acknowledged_write(stack, server, victim):
    async with write_load(stack, victim):
        if victim == "actor":
            await stack.crash(Lab, "actor-0")
        else:
            os.kill(getattr(server, f"{victim}_pid")(), signal.SIGKILL)


async def test_killing_everything_loses_no_write_and_no_timer(stack, server, tmp_path):
    timers = await stack.connect(Lab, "timers")
    await timers.call("plan", "once", {"after": 5})
    interval = await timers.call("plan", "again", {"every": 0.5})
    async with write_load(stack, "everything"):
        await timers.close()
        server.kill_everything()
        await asyncio.to_thread(server.start)

    def stored_log():
        with redis.Redis.from_url(server.redis_url) as store:
            [head] = store.keys("roost:lab:*:lab:timers:head")
            return store.hget(head, "state").decode()

    await eventually(
        lambda: asyncio.to_thread(stored_log), lambda log: '"once","again","again"' in log
    )
    timers = await stack.connect(Lab, "timers")
    await timers.call("unplan", interval)
    assert (await timers.call("read"))["log"].count("once") == 1


async def test_a_frozen_host_is_replaced_and_then_killed(stack):
    lab = await stack.connect(Lab, "frozen")
    await lab.call("add", 1)

    with frozen(await lab.call("pid")) as host:
        assert await lab.call("add", 1) == 2
        assert await lab.call("pid") != host.pid

    await eventually(lambda: asyncio.to_thread(is_running, host), False)
    assert (await lab.call("read"))["count"] == 2


async def test_a_former_owners_write_is_refused(stack, server):
    lab = await stack.connect(Lab, "usurped")
    await lab.call("add", 1)

    with redis.Redis.from_url(server.redis_url) as store:
        [head] = store.keys("roost:lab:*:lab:usurped:head")
        state = store.hget(head, "state").replace(b'"count":1', b'"count":40')
        store.hset(head, mapping={"token": "a later waking", "state": state})

    assert await lab.call("add", 2) == 42


async def test_a_job_that_kills_its_process_fails_alone(stack, tmp_path, request):
    lab = await stack.connect(Lab, "poisoned")

    await lab.call("enqueue_death", str(tmp_path / "deaths"))

    await lab.wait_for_state(lambda state: state["log"] == ["before", "after"])
    [failed] = await lab.call("failures")
    assert (failed["method"], failed["error"]) == (
        "die",
        "The agent's process died 3 times while running this.",
    )
    tries = {"own": 3, "shared": 4}[request.node.callspec.params["server"]]
    assert await lines_in(tmp_path / "deaths")() == tries


async def test_a_call_that_kills_its_process_fails_alone(stack, tmp_path):
    lab = await stack.connect(Lab, "fatal call")
    calls = [lab.call("add", 1), lab.call("die", str(tmp_path / "deaths")), lab.call("add", 1)]

    before, fatal, after = await asyncio.gather(*calls, return_exceptions=True)

    assert (before, after) == (1, 2)
    assert isinstance(fatal, CallFailed)
    assert "died 3 times" in str(fatal)


@pytest.mark.parametrize("server", ["shared"], indirect=True)
async def test_while_redis_is_away_callers_wait_and_then_get_a_clear_error(stack, server):
    lab = await stack.connect(Lab, "patient")
    await lab.call("add", 1)

    with (
        frozen(server.redis_pid()),
        pytest.raises((CallFailed, OutcomeUnknown), match="Redis is not answering"),
    ):
        await lab.call("add", 1)

    assert await lab.call("add", 10) in (11, 12)
