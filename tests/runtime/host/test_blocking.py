"""Agents that spin, block, leak or crash, on real hosts."""

import asyncio
import json
import subprocess
import sys

import httpx2
import pytest

from actors.client import connect
from actors.errors import CallFailed
from tests.support.paths import REPO
from tests.support.server import DevServer
from tests.support.stacks import lines_in
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SLOTS = 12


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = {"ROOST_ACTORS_PER_NODE": str(SLOTS), "ROOST_LIMITS__AGENT_MEMORY_BYTES": "400000000"}
    app, data = REPO / "tests/apps/unruly", tmp_path_factory.mktemp("unruly")
    with DevServer(app, data, env, ["--no-reload"]) as server:
        yield server


@pytest.fixture
def roost(server):
    async def run(*arguments):
        command = [sys.executable, "-m", "actors.cli", "agents", *arguments, "--url", server.url]
        return await asyncio.to_thread(subprocess.check_output, command, text=True, timeout=60)

    return run


async def shown(roost, agent):
    return json.loads(await roost("show", agent, "--json"))


async def neighbour_of(server, client):
    """A client of another agent on the same shared host."""
    pid = await client.call("pid")
    for n in range(100):
        other = await connect(server.url, "crowded", f"beside-{client.name}-{n}")
        if await other.call("pid") == pid:
            return other
        await other.close()
    raise AssertionError("no agent shares its host")


@pytest.mark.parametrize("kind", ["hasty", "crowded-hasty"])
async def test_a_turn_that_spins_past_its_deadline_fails_and_runs_once(server, kind, tmp_path):
    async with connect(server.url, kind, "spinner") as client:
        spinning = asyncio.create_task(client.call("spin", str(tmp_path / "runs")))
        behind = asyncio.create_task(client.call("add"))

        with pytest.raises(CallFailed, match="turn_seconds"):
            await spinning
        assert await behind == 1
        assert await lines_in(tmp_path / "runs")() == 1
    assert "in spin" in server.output()


async def test_a_brief_block_at_the_deadline_does_not_end_a_shared_host(server):
    async with connect(server.url, "crowded-hasty", "plodder") as client:
        pid = await client.call("pid")

        with pytest.raises(CallFailed, match="turn_seconds"):
            await client.call("block_across_the_deadline")
        assert await client.call("pid") == pid


async def test_a_job_that_spins_fails_at_its_crash_limit(server):
    async with connect(server.url, "hasty", "job") as client:
        await client.call("later", "spin")

        [(_, error)] = await eventually(lambda: client.call("failures"))
        assert "died 3 times" in error


async def test_neighbours_move_off_a_blocked_host_and_the_blocker_finishes(server, roost, tmp_path):
    async with connect(server.url, "crowded", "blocker") as blocker:
        neighbour, go = await neighbour_of(server, blocker), tmp_path / "go"
        await neighbour.call("add")
        blocked = asyncio.create_task(blocker.call("block_until", str(go)))
        await eventually(lines_in(f"{go}.runs"), 1)

        assert [await neighbour.call("add") for _ in range(2)] == [2, 3]
        assert "in block_until" in await roost("stack", "crowded/blocker")
        go.touch()
        assert await blocked == 1
        assert await lines_in(f"{go}.runs")() == 1

        assert (await blocker.call("add"), await neighbour.call("add")) == (2, 4)
        detail = await shown(roost, "crowded/blocker")
        assert detail["place"]["actor"] == "crowded/blocker"
        assert detail["placement"] == "an actor of its own, because it blocked a shared host"
        await neighbour.close()


async def test_an_agent_that_crashes_a_shared_host_gets_its_own(server, roost):
    async with connect(server.url, "crowded", "crasher") as crasher:
        neighbour = await neighbour_of(server, crasher)
        with pytest.raises(CallFailed, match="died 3 times"):
            await crasher.call("crash")

        pid = await neighbour.call("pid")
        with pytest.raises(CallFailed, match="died 3 times"):
            await crasher.call("crash")
        assert await neighbour.call("pid") == pid
        await neighbour.close()
    assert "crowded/crasher: Its process died" in server.output()


@pytest.mark.parametrize(
    ("kind", "method", "command"),
    [
        ("strict", "spin", "restart"),
        ("strict", "spin_in_a_task", "sleep"),
        ("strict", "hold_the_interpreter", "restart"),
        ("crowded", "spin_in_a_task", "destroy"),
    ],
)
async def test_an_operator_ends_an_agent_that_spins(server, roost, kind, method, command):
    agent = f"{kind}/{method}-{command}"
    async with connect(server.url, *agent.split("/")) as client:
        await client.call("add")
        calls = [asyncio.create_task(client.call(method)) for _ in range(5)]
        detail = await eventually(lambda: shown(roost, agent), lambda it: it["problem"])
        expected = "C extension" if method == "hold_the_interpreter" else "while True"
        assert expected in detail["activity"]["stack"] or "pass" in detail["activity"]["stack"]

        await roost(command, agent, *["--yes"] * (command == "destroy"))
        errors = await asyncio.gather(*calls, return_exceptions=True)

    assert all(isinstance(each, Exception) for each in errors)
    async with connect(server.url, *agent.split("/")) as client:
        assert await client.call("add") == (1 if command == "destroy" else 2)


@pytest.mark.parametrize("kind", ["strict", "crowded"])
@pytest.mark.parametrize("method", ["hang", "spin"])
async def test_a_job_that_hangs_gives_its_id_and_can_be_cancelled(server, roost, kind, method):
    agent = f"{kind}/job-{method}"
    async with connect(server.url, *agent.split("/")) as client:
        job = await asyncio.wait_for(client.call("later", method), 60)

        await roost("cancel", agent, job)

        assert await client.call("add") == 1
        assert await client.call("failures") == []


async def test_an_agent_that_spins_as_it_starts_can_be_destroyed(server, roost):
    async with connect(server.url, "strict", "starter") as client:
        await client.call("spin_on_start")
        await roost("restart", "strict/starter")
        await eventually(lambda: shown(roost, "strict/starter"), lambda it: it["problem"])

        await roost("destroy", "strict/starter", "--yes")

    assert "strict/starter" not in await roost("list")


async def test_an_agent_that_leaks_is_ended(server):
    async with connect(server.url, "strict", "leaker") as client:
        with pytest.raises(CallFailed, match="died 3 times"):
            await client.call("leak")
    assert "over limits.agent_memory_bytes" in server.output()


async def test_an_agent_that_leaks_on_a_shared_host_gets_its_own(server, roost):
    async with connect(server.url, "crowded", "leaker") as client:
        with pytest.raises(CallFailed, match="died 3 times"):
            await client.call("leak")
        await client.call("add")
    assert (await shown(roost, "crowded/leaker"))["place"]["actor"] == "crowded/leaker"


async def test_a_long_line_of_calls_lets_a_neighbour_in(server):
    async with connect(server.url, "crowded", "swamped") as swamped:
        neighbour = await neighbour_of(server, swamped)
        # The first call lasts until the others have all reached the host.
        calls = [asyncio.create_task(swamped.call("work", s)) for s in [0.2, *[0.01] * 250]]
        await calls[10]

        assert await neighbour.call("work", 0) < (await asyncio.gather(*calls))[-10]
        await neighbour.close()


async def test_a_host_whose_threads_are_all_taken_can_still_wake_agents(server, tmp_path):
    async with connect(server.url, "strict", "threads") as client:
        assert await client.call("take_all_threads", str(tmp_path / "go")) == 1
    (tmp_path / "go").touch()


async def test_requests_whose_callers_left_give_back_their_room(server):
    async with httpx2.AsyncClient(base_url=server.url, timeout=60) as http:

        async def waiting():
            metrics = (await http.get("/metrics")).text.splitlines()
            return sum(
                float(m.split()[1]) for m in metrics if m.startswith("roost_ingress_requests_w")
            )

        posts = [http.post("/agents/crowded/hung/hang", content=bytes(100_000)) for _ in range(20)]
        tasks = list(map(asyncio.create_task, posts))
        await eventually(waiting, 20)
        for task in tasks:
            task.cancel()

        await eventually(waiting, 0)
        await http.post("/_roost/api/agent/restart", params={"id": "crowded/hung"})
        assert (await http.post("/agents/crowded/hung")).json() == 1


async def test_a_burst_of_new_names_is_served_and_evicts_no_agent_in_use(server, roost):
    limits = httpx2.Limits(max_connections=None)
    async with (
        connect(server.url, "strict", "in-use") as in_use,
        httpx2.AsyncClient(base_url=server.url, timeout=60, limits=limits) as http,
    ):
        pid = await in_use.call("pid")
        answers = await asyncio.gather(*(http.post(f"/agents/unruly/new-{n}") for n in range(200)))

        assert {(each.status_code, each.text) for each in answers} == {(200, "1")}
        assert await in_use.call("pid") == pid
    assert (await shown(roost, "unruly/new-199"))["placement"].startswith("a shared host until")
