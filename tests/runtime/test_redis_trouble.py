"""A real app while its Redis is full, or away, or its disk is full."""

import asyncio
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import pytest
import redis

from actors.errors import CallFailed
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.runtime.host.watchdog import EVACUATE_SECONDS
from actors.runtime.node_environment import node_memory
from tests.apps.lab.app import Lab
from tests.support.command import roost
from tests.support.freezing import frozen
from tests.support.programs import require_permission
from tests.support.server import DevServer
from tests.support.stacks import LAB, RealStack
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SHARED = {"ROOST_PLACEMENT": "shared"}


@pytest.fixture(scope="module", params=["own", "shared"])
def server(request, tmp_path_factory):
    # Or agents would leave a full Redis for the object store, which the tests of that cover.
    env = {"ROOST_PLACEMENT": request.param, "ROOST_STORAGE__HOT_BYTES": str(10**12)}
    with DevServer(LAB, tmp_path_factory.mktemp("trouble"), env, ["--no-reload"]) as server:
        yield server


@contextmanager
def full(url):
    with redis.Redis.from_url(url) as client:
        client.config_set("maxmemory", 100_000)
        try:
            yield client
        finally:
            client.config_set("maxmemory", 0)


async def stores(lab, key):
    with suppress(CallFailed):
        await lab.call("kv_set", key, "v")
        return True
    return False


async def stored(stack, name):
    return (await stack.http.get("/_roost/api/agent", params={"id": f"lab/{name}"})).json()


async def test_a_full_redis_refuses_only_what_adds_data(stack, server):
    lab = await stack.connect(Lab, "hoarder")
    await lab.call("kv_set", "large", "x" * 100_000)
    await lab.call("query", "INSERT INTO notes VALUES ('a'), ('b')")
    await lab.call("add", 7)
    await lab.close()
    await stack.sleep(Lab, "hoarder")

    with full(server.redis_url):
        lab = await stack.connect(Lab, "hoarder")
        assert (await lab.call("read"))["count"] == 7
        for growth in (("kv_set", "k", 1), ("note", "n"), ("enqueue", ["j"]), ("tell", "b", [1])):
            with pytest.raises(CallFailed, match="Redis is full"):
                await lab.call(*growth)
        newcomer = await stack.http.get("/agents/lab/newcomer")
        assert (newcomer.status_code, "Redis is full" in newcomer.text) == (507, True)

        assert await lab.call("kv_pop", "large") == "x" * 100_000
        await lab.call("query", "DELETE FROM notes WHERE text = 'a'")
        await stack.sleep(Lab, "hoarder")
        assert await lab.call("query", "SELECT text FROM notes") == [{"text": "b"}]
        assert {"large", "k"}.isdisjoint(await lab.call("kv_all"))
        assert (await lab.call("read"))["log"] == []

        doctor = await roost("doctor", "--url", server.url)
        assert (doctor.status, "PROBLEM  Redis is full: it uses " in doctor.out) == (1, True)
        await eventually(
            lambda: stack.http.get("/_roost/api/logs"), lambda log: "Redis is full" in log.text
        )
        destroyed = await roost("agents", "destroy", "lab/hoarder", "--yes", "--url", server.url)
        assert destroyed.status == 0, destroyed.err
        assert "There is no agent" in str(await stored(stack, "hoarder"))


async def test_destroying_an_agent_makes_room_for_others(stack, server):
    large, small = await stack.connect(Lab, "large"), await stack.connect(Lab, "small")
    for key in "abcd":
        await large.call("kv_set", key, "x" * 5_000_000)
    await large.close()
    await stack.sleep(Lab, "large")

    with full(server.redis_url) as client:
        client.config_set("maxmemory", client.info("memory")["used_memory_dataset"] // 2)
        # An awake agent's host learns of it from the first commit that Redis refuses.
        assert [await stores(small, key) for key in "ab"] == [True, False]
        (
            await stack.http.delete("/_roost/api/agent", params={"id": "lab/large"})
        ).raise_for_status()
        await eventually(lambda: stores(small, "c"), True)


async def test_a_job_that_adds_data_waits_for_room_and_does_not_fail(stack, server):
    lab = await stack.connect(Lab, "diarist")
    job = await lab.call("plan", "entry", {"every": 0.1})

    async def seconds_overdue():
        [waiting] = (await stored(stack, "diarist"))["jobs"]
        return time.time() - datetime.fromisoformat(waiting["due"]).timestamp()

    with full(server.redis_url):
        await eventually(seconds_overdue, lambda seconds: seconds > 1)
        entries = len((await lab.call("read"))["log"])

    await lab.wait_for_state(lambda state: len(state["log"]) > entries)
    assert await lab.call("failures") == []
    await lab.call("unplan", job)


async def test_a_read_while_redis_is_away_blocks_no_host_and_is_answered_later(stack, server):
    lab = await stack.connect(Lab, "reader")
    await lab.call("kv_set", "list", [])
    await lab.call("query", "INSERT INTO notes VALUES ('a')")
    redis_pid = server.redis_pid()

    for call in (("kv_append", "list", 1), ("query", "INSERT INTO notes VALUES ('b')")):
        await stack.sleep(Lab, "reader")
        await lab.call("read")
        with frozen(redis_pid):
            answer = asyncio.create_task(lab.call(*call))
            await asyncio.sleep(EVACUATE_SECONDS + 1)
        await answer

    assert (await lab.call("kv_all"))["list"] == [1]
    assert await lab.call("query", "SELECT text FROM notes") == [{"text": "a"}, {"text": "b"}]
    assert "Redis is not answering: TimeoutError" in server.output()
    assert "blocks a shared host" not in server.output()


def test_the_apps_own_redis_cannot_take_all_of_the_machines_memory(tmp_path):
    with (
        DevServer(LAB, tmp_path, SHARED, ["--no-reload"]) as server,
        redis.Redis.from_url(server.redis_url) as client,
    ):
        assert client.info("memory")["maxmemory"] == node_memory() // 2


async def test_an_app_starts_on_a_full_redis_so_that_room_can_be_made(tmp_path):
    with ProcessGroup() as group, RedisServer(tmp_path / "redis", group) as own:
        env = SHARED | {"ROOST_REDIS_URL": own.url}
        with (server := DevServer(LAB, tmp_path / "data", env, ["--no-reload"])):
            async with RealStack(server) as stack:
                await (await stack.connect(Lab, "a")).call("add", 1)

        with full(own.url), server:
            async with RealStack(server) as stack:
                assert (await (await stack.connect(Lab, "a")).call("read"))["count"] == 1
                (await stack.http.delete("/_roost/api/agent?id=lab/a")).raise_for_status()


@pytest.mark.needs("unshare")
async def test_a_full_disk_is_named_and_the_app_goes_on_once_there_is_room(tmp_path):
    mount = 'mount -t tmpfs -o size=16m roost "$0" && exec "$@"'
    on_small_disk = ("unshare", "-rm", "sh", "-c", mount, tmp_path)
    require_permission("mount a file system in a namespace", *on_small_disk, "true")
    with DevServer(LAB, tmp_path / "data", SHARED, ["--no-reload"], prefix=on_small_disk) as server:
        async with RealStack(server) as stack:
            lab = await stack.connect(Lab, "a")
            await lab.call("add", 1)
            filler = Path(f"/proc/{server.process.pid}/root{tmp_path}/filler")
            with pytest.raises(OSError, match="No space left"):
                filler.write_bytes(bytes(17 * 1024 * 1024))
            waiting = asyncio.create_task(lab.call("note", "x" * 100_000))

            await eventually(lambda: f"holds {tmp_path}/data/redis is full" in server.output())
            doctor = await roost("doctor", "--url", server.url)
            assert f"PROBLEM  The disk that holds {tmp_path}/data is full" in doctor.out
            assert "PROBLEM  Redis is not answering." in doctor.out
            assert server.output().count("Redis ended") == 1

            filler.unlink()
            await waiting
            state = await lab.call("read")
            assert (state["count"], len(state["log"])) == (1, 1)

    mount = mount.replace("&&", '&& { cat /dev/zero >"$0/filler" 2>&-; true; } &&')
    command = ["unshare", "-rm", "sh", "-c", mount, tmp_path]
    refused = DevServer(LAB, tmp_path / "data", prefix=command).launch()
    assert refused.process.wait(60) == 1
    assert refused.output().endswith(f"data in {tmp_path}/data: No space left on device.\n")
    refused.stop()
