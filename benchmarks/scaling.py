"""`python -m benchmarks.scaling`: calls a second on 1, 2 and 4 nodes that are full of agents.

Each node is capped to the same share of a core. The head has Redis, no agents and no cap. This
needs root, sshd and version 1 of the `cpu` control group. `--quick` only shows that it runs.
"""

import asyncio
import contextlib
import json
import sys
import time
from pathlib import Path

import psutil

from actors.provision.cluster import certificates
from actors.provision.cluster.redis_access import REDIS_PORT, RedisAccess
from actors.provision.processes import allow_many_open_files
from benchmarks.harness.clients import Socket
from tests.provision.cluster.machines import (
    PORT,
    REPO,
    SHARED,
    TOKEN,
    Machine,
    Project,
    run_isolated,
)
from tests.support.waiting import wait_until

QUICK = "--quick" in sys.argv
SIZES = (1, 2) if QUICK else (1, 2, 4)
CORE_SHARE = 0.15
CALLERS_PER_NODE = 64
HELD_PER_NODE = 100 if QUICK else 3000
"""The most that a node may keep awake. More are woken, so that every node reaches it."""
WOKEN_PER_NODE = HELD_PER_NODE * 5 // 4
SECONDS = 2 if QUICK else 12
IDLE_SECONDS = 1 if QUICK else 5

_CGROUPS = Path("/sys/fs/cgroup/cpu")
_PERIOD_MICROSECONDS = 100_000
_last_seen = {}


@contextlib.contextmanager
def capped(node):
    group, processes = _CGROUPS / f"roost-scaling-{node.address}", node.processes()
    group.mkdir(exist_ok=True)
    try:
        (group / "cpu.cfs_quota_us").write_text(str(int(CORE_SHARE * _PERIOD_MICROSECONDS)))
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                (group / "cgroup.procs").write_text(str(process.pid))
        yield
    finally:
        for pid in (group / "cgroup.procs").read_text().split():
            (_CGROUPS / "cgroup.procs").write_text(pid)
        group.rmdir()


def cpu_seconds(processes):
    """A process that has ended counts with the time that it had when last seen."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            _last_seen[process] = sum(process.cpu_times()[:2])
    return sum(_last_seen.get(process, 0) for process in processes)


def megabytes(nodes):
    size = 0
    for process in (process for node in nodes for process in node.processes()):
        with contextlib.suppress(psutil.NoSuchProcess):  # Ray starts and stops idle workers.
            size += process.memory_full_info().pss
    return size / 1e6


def redis_of(head):
    return RedisAccess(TOKEN, certificates.issue(SHARED, TOKEN)).client(head.address, REDIS_PORT)


def redis_seconds(redis):
    used = redis.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


async def open_agents(nodes, prefix, count):
    """Connect through the nodes in turn, as a load balancer would, wherever an agent lives."""
    sockets = []
    for start in range(0, count, 100):
        urls = (
            f"{nodes[n % len(nodes)].url}/agents/shared-counter/{prefix}-{len(nodes)}-{n}"
            for n in range(start, min(start + 100, count))
        )
        batch = await asyncio.gather(*map(Socket.open, urls))
        assert set(await asyncio.gather(*(each.call("increment") for each in batch))) == {1}
        sockets += batch
    return sockets


async def agents_awake(sockets, nodes):
    """How many the nodes say that they have in memory. Each must be full."""
    for _ in range(2):  # The first round may wake some, for which others have just made room.
        awake = dict(await asyncio.gather(*(each.call("neighbours") for each in sockets)))
    assert all(awake[node.address] >= HELD_PER_NODE for node in nodes), awake
    return sum(awake.values())


async def measure(redis, nodes):
    before = redis_seconds(redis)
    await asyncio.sleep(IDLE_SECONDS)
    redis_when_idle = (redis_seconds(redis) - before) / IDLE_SECONDS

    sockets, answered = await open_agents(nodes, "busy", CALLERS_PER_NODE * len(nodes)), 0
    empty, stored = megabytes(nodes), redis.info("memory")["used_memory"]
    idle = await open_agents(nodes, "held", WOKEN_PER_NODE * len(nodes))
    held = await agents_awake(sockets, nodes)
    each_held = (megabytes(nodes) - empty) * 1000 / held
    each_stored = (redis.info("memory")["used_memory"] - stored) / len(idle)

    async def keep_calling(socket):
        nonlocal answered
        count = 1
        while True:
            assert await socket.call("increment") == (count := count + 1)
            answered += 1

    processes = [process for node in nodes for process in node.processes()]
    callers = [asyncio.create_task(keep_calling(socket)) for socket in sockets]
    await asyncio.sleep(2)
    with contextlib.ExitStack() as caps:
        for node in nodes:
            caps.enter_context(capped(node))
        await asyncio.sleep(2)
        before = (answered, time.monotonic(), cpu_seconds(processes), redis_seconds(redis))
        await asyncio.sleep(SECONDS)
        after = (answered, time.monotonic(), cpu_seconds(processes), redis_seconds(redis))
    assert not any(caller.done() for caller in callers)
    await agents_awake(sockets, nodes)
    for caller in callers:
        caller.cancel()
    calls, seconds, on_nodes, on_redis = (b - a for a, b in zip(before, after, strict=True))

    for socket in sockets + idle:
        socket.close()
    return {
        "nodes": len(nodes),
        "calls a second": round(calls / seconds),
        "cores used by a node": round(on_nodes / seconds / len(nodes), 3),
        "node microseconds a call": round(on_nodes / calls * 1e6),
        "Redis microseconds a call": round(on_redis / calls * 1e6),
        "agents held": held,
        "KB an agent held": round(each_held, 1),
        "Redis bytes an agent": round(each_stored),
        "cores used by Redis when idle": round(redis_when_idle, 4),
        "load average": round(psutil.getloadavg()[0], 1),
    }


def main():
    run_isolated("benchmarks.scaling")
    allow_many_open_files()
    head, nodes = Machine(1), []
    head.start_node("--head", CPU=0, roost_slot=0)
    project = Project(REPO / "tests/provision/cluster/app", head, [])
    limits = "sockets_per_user", "messages_per_second", "new_agents_per_hour"
    settings = [f"limits.{name} = 1000000" for name in limits]
    settings += [f"agents_per_shared_host = {HELD_PER_NODE}", "idle_timeout = 3600"]
    (project.root / "roost.toml").write_text("\n".join(settings))
    for size in SIZES:
        while len(nodes) < size:
            nodes.append(Machine(len(nodes) + 2))
            nodes[-1].start_node(f"--join={head.address}", CPU=1)
        # Each deploy starts new hosts, which hold nothing of the last round.
        project.run("roost", "deploy", "--via", head.via)
        wait_until(lambda: all(node.listens(PORT) for node in nodes))
        print(json.dumps(asyncio.run(measure(redis_of(head), nodes))))


if __name__ == "__main__":
    main()
