"""The processes that host agents, and the Ray that starts them, on one real `roost dev`."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.apps.ledger.served import APP, api, call, served
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(tmp_path_factory.mktemp("data")) as server:
        yield server


def test_ray_finds_an_agent_by_its_name(server):
    assert call(server, "ledger/a", "process")[0] == server.actor_pid("ledger/a")


def test_forks_of_one_process_draw_different_numbers(server):
    first, second = (call(server, f"ledger/random-{n}", "process") for n in range(2))

    assert "actors.provision.launcher.warm" in psutil.Process(first[1]).cmdline()
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, True, False, False]


def test_actors_that_come_and_go_leave_no_files_or_processes(server):
    def come_and_go(names):
        pids = [call(server, f"ledger/brief-{name}", "process")[0] for name in names]
        for name in names:
            api(server, "POST", "agent/sleep", id=f"ledger/brief-{name}")
        wait_until(lambda: not any(map(psutil.pid_exists, pids)))
        session = Path(server.run_file["ray"]["logs"]).parent.resolve()
        return set(session.rglob("*"))

    before = come_and_go(range(2))
    assert come_and_go(range(2, 10)) == before


def test_a_shared_host_gives_back_the_memory_of_an_agent_that_sleeps(server):
    host = psutil.Process(call(server, "shared-ledger/hoarder", "hoard", 100))
    full = host.memory_info().rss

    api(server, "POST", "agent/sleep", id="shared-ledger/hoarder")

    wait_until(lambda: host.memory_info().rss < full - 50_000_000, seconds=30)


def pids_titled(server, title):
    return [each.pid for each in server.processes() if " ".join(each.cmdline()).startswith(title)]


def unused_worker(server):
    wait_until(lambda: len(pids_titled(server, "ray::IDLE")) == 2)
    return pids_titled(server, "ray::IDLE")[0]


def ports_of_the_driver(server):
    [driver] = [each for each in server.processes() if "ray_head" in " ".join(each.cmdline())]
    return {each.laddr.port for each in driver.net_connections() if each.status == "LISTEN"}


def test_the_agent_for_runtime_environments_starts_when_one_is_first_used(server):
    assert pids_titled(server, "ray::RuntimeEnvAgent") == []
    ports = ports_of_the_driver(server)
    code = (
        "import os; task = ray.remote(runtime_env={'env_vars': {'COLOUR': 'teal'}}, max_calls=1);"
        "print(ray.get(task(lambda: os.environ['COLOUR']).remote()))"
    )

    assert server.with_ray(code) == "teal"
    assert len(pids_titled(server, "ray::RuntimeEnvAgent")) == 1
    # The port to which the raylet sends Ray's token was never free for another user to take.
    assert ports_of_the_driver(server) == ports


def test_an_app_with_no_chat_is_served_without_the_model_loop(server):
    call(server, "ledger/a", "counts")
    code = (
        "import sys; actor = ray.get_actor('ledger/a');"
        "print(ray.get(actor.__ray_call__.remote(lambda _: 'pydantic_ai' in sys.modules)))"
    )
    assert server.with_ray(code) == "False"


@pytest.mark.parametrize("who", ["agent", "ingress", "controller", "unused"])
def test_an_idle_actor_dozes(server, who):
    """Without Roost's hook, Ray's main loop wakes 100 times a second."""
    pid = {
        "unused": lambda: unused_worker(server),
        "agent": lambda: call(server, "ledger/idle", "process")[0],
        "ingress": server.ingress_pid,
        "controller": lambda: pids_titled(server, "ray::ServeController")[0],
    }[who]()

    def wakes_in_half_a_second():
        before = psutil.Process(pid).num_ctx_switches().voluntary
        time.sleep(0.5)
        return psutil.Process(pid).num_ctx_switches().voluntary - before

    wait_until(lambda: wakes_in_half_a_second() < 10, seconds=20)


MANY_STARTS = """
import asyncio, os, psutil, pytest
from actors.runtime.host_actor import host_class
from actors.runtime.placement.spawner import HostLost, HostSpawner
from actors.settings import DevSettings

async def main():
    key = open({key_file!r}).read().split()[0]
    settings = DevSettings(redis_url=run["redis_url"], secret_key=[key])
    starter = HostSpawner(settings, "ledger", host_class)
    starter.starts_per_process = 2

    async def start(number):
        assert await starter.start(f"ledger/deputed-{{number}}", True, {{"num_cpus": 0}})
        return starter._actor and await starter._actor.__ray_call__.remote(lambda _: os.getpid())

    deputies = [await start(number) for number in range(5)]
    assert deputies[:2] == [None, None] and deputies[2] == deputies[3] != deputies[4]
    while psutil.pid_exists(deputies[2]):
        await asyncio.sleep(0.05)
    os.kill(deputies[4], 9)
    with pytest.raises(HostLost):
        await start(5)
    assert await start(5) not in deputies

asyncio.run(main())
"""


def test_after_many_starts_a_spawner_actor_makes_the_hosts_and_is_replaced(server):
    """Ray keeps some memory for every actor that a process has made."""
    server.with_ray(MANY_STARTS.format(key_file=str(server.data_dir / "secret.key")))

    assert call(server, "ledger/deputed-2", "add") == 1


def test_a_stall_of_ray_does_not_end_the_app(server):
    raylet = next(process for process in server.processes() if process.name() == "raylet")

    raylet.suspend()
    time.sleep(12)  # A cluster would have given the node up by now.
    raylet.resume()

    assert call(server, "ledger/after-a-stall", "add") == 1
    assert raylet.is_running()


def test_a_second_start_on_the_folder_or_the_port_is_refused(server, tmp_path):
    def refusal(*args):
        command = [sys.executable, "-m", "actors.cli", "dev", APP, *args]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        return result.stderr

    folder = refusal("--data-dir", server.data_dir)
    port = refusal("--data-dir", tmp_path, "--port", str(server.port))

    assert f"already running on {server.data_dir} (process {server.run_file['pid']})" in folder
    assert f"Port {server.port} is in use" in port
    assert call(server, "ledger/a", "counts") == [0, 0, 0, 0]


def test_the_warm_process_is_started_again_if_it_is_killed(server):
    survivor, warm = call(server, "ledger/survivor", "process")[:2]

    os.kill(warm, signal.SIGKILL)

    # A few workers were forked in advance.
    parents = [call(server, f"ledger/after-{n}", "process")[1] for n in range(6)]
    assert parents[-1] != warm
    assert "actors.provision.launcher.warm" in psutil.Process(parents[-1]).cmdline()
    assert call(server, "ledger/survivor", "process")[0] == survivor


def test_ray_runs_without_its_dashboard_and_with_workers_ready(server):
    def titles():
        return [" ".join(process.cmdline()[:3]) for process in server.processes()]

    wait_until(lambda: sum(title.startswith("ray::IDLE") for title in titles()) == 2)
    assert [title for title in titles() if re.search("dashboard|monitor", title, re.I)] == []


def test_a_lease_names_its_actor_as_a_handle_does(server):
    call(server, "ledger/a", "counts")
    code = (
        "from actors.runtime.ray_private import actor_id; actor = ray.get_actor('ledger/a');"
        "own = actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_actor_id());"
        "print(actor_id(actor) == ray.get(own))"
    )
    assert server.with_ray(code) == "True"
