import asyncio

import httpx2
import pytest

from actors.client import connect
from actors.errors import CallFailed
from tests.apps.lab.app import Greedy, Lab
from tests.support.server import DevServer, free_port
from tests.support.stacks import LAB, lines_in
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ROOM = 6

SECOND_INGRESS = """
import sys, serve_app
from ray import serve
from actors.settings import DevSettings
key = open({key_file!r}).read().split()[0]
settings = DevSettings(port={port}, redis_url=run["redis_url"], secret_key=[key])
serve.run(serve_app.build_application(settings, "lab"), name="second", route_prefix=None)
"""

LATE_KILLS = """
import asyncio, time
from actors.runtime import ray_private
from actors.runtime.placement import host_control, spawner
from actors.runtime.placement.leases import LeaseRecord
from actors.settings import Settings

@ray.remote(num_cpus=0)
class Slow:
    def __init__(self, *_): ...
    def ready(self): time.sleep(600)

@ray.remote(num_cpus=0)
class Successor:
    def ping(self): return "alive"

ids, successors = [], []

async def in_thread(function, *args, **kwargs):
    if function is ray.kill and not successors:  # The name passes on just before the kill.
        slow = ray.get_actor("handed-on")
        ids.append(ray_private.actor_id(slow))
        ray.kill(slow)
        successors.append(Successor.options(name="handed-on").remote())
        await successors[0].ping.remote()
    return function(*args, **kwargs)

async def main():
    spawner.in_thread = in_thread
    starter = spawner.HostSpawner(Settings(), run["app"], lambda: Slow)
    [error] = await asyncio.gather(starter.start("handed-on", True, {}, 1), return_exceptions=True)
    await host_control.kill(LeaseRecord(None, "handed-on", ids[0]), run["app"])
    print(type(error).__name__, await ray.get_actor("handed-on").ping.remote())

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = {
        "ROOST_ACTORS_PER_NODE": str(ROOM),
        "ROOST_LIMITS__WAIT_SECONDS": "8",
        "ROOST_PLACEMENT": "own",
    }
    with DevServer(LAB, tmp_path_factory.mktemp("placement"), env, ["--no-reload"]) as server:
        yield server


async def test_a_busy_agent_stalls_no_other_and_is_not_started_twice(stack, tmp_path):
    busy, awake = await stack.connect(Lab, "busy"), await stack.connect(Lab, "awake")
    spinning = asyncio.create_task(busy.call("spin", str(tmp_path / "stop")))
    await eventually(lines_in(tmp_path / "stop.runs"), 1)

    assert await (await stack.connect(Lab, "asleep")).call("add", 1) == 1
    # Longer than a frozen host lasts.
    await awake.call("plan", "timer", {"after": 11})
    await awake.wait_for_state(lambda state: state["log"] == ["timer"])

    (tmp_path / "stop").touch()
    assert await spinning == "done"
    assert await lines_in(tmp_path / "stop.runs")() == 1


async def test_a_full_node_puts_its_longest_idle_agent_to_sleep(stack):
    clients = [await stack.connect(Lab, f"turn-{n}") for n in range(3 * ROOM)]

    for expected in (1, 2):
        assert [await client.call("add", 1) for client in clients] == [expected] * len(clients)

    assert (await clients[0].call("kv_all"))["stops"] >= 2


async def test_with_every_agent_busy_a_newcomer_gets_a_clear_error(stack, tmp_path):
    go = tmp_path / "go"
    newcomer = await stack.connect(Lab, "newcomer")
    await stack.sleep(Lab, "newcomer")
    holding = []
    for n in range(ROOM):
        client = await stack.connect(Lab, f"holder-{n}")
        holding.append(asyncio.create_task(client.call("add_when", str(go))))
        await eventually(lines_in(f"{go}.runs"), n + 1)

    with pytest.raises(CallFailed, match="no room to wake lab/newcomer"):
        await newcomer.call("add", 1)

    go.touch()
    assert await asyncio.gather(*holding) == [1] * ROOM
    assert await newcomer.call("add", 1) == 1


async def test_an_agent_gets_the_resources_it_asks_for(stack):
    granted = await (await stack.connect(Greedy, "a")).call("granted")

    assert granted == {"CPU": 0.5, "roost_slot": 1}


def test_killing_a_slow_or_frozen_host_spares_the_next_holder_of_its_name(server):
    assert server.with_ray(LATE_KILLS) == "TimeoutError alive"


async def test_two_front_ends_make_one_agent_for_each_name(stack, server):
    port = free_port()
    await asyncio.to_thread(
        server.with_ray,
        SECOND_INGRESS.format(port=port, key_file=str(server.data_dir / "secret.key")),
    )
    second_url = f"http://127.0.0.1:{port}"

    async with httpx2.AsyncClient(base_url=second_url, timeout=60) as second:
        for name in (f"contested-{n}" for n in range(20)):
            path = f"{stack.path(Lab, name)}/add"
            posts = [http.post(path, json={"amount": 1}) for http in (stack.http, second) * 25]
            counts = [response.json()["count"] for response in await asyncio.gather(*posts)]

            assert sorted(counts) == list(range(1, 51))
            async with connect(second_url, "lab", name) as lab:
                assert (await lab.call("kv_all"))["starts"] == 1

    async with connect(second_url, "lab", "both") as far:
        near = await stack.connect(Lab, "both")
        await stack.sleep(Lab, "both")
        await near.call("add", 1)
        await far.wait_for_state(lambda state: state["count"] == 1)
