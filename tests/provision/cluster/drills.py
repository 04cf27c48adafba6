"""Whole clusters, put through what operators do and what befalls them. It needs root and sshd.

python -m tests.provision.cluster.drills NAME
"""

import asyncio
import contextlib
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import websockets

from actors.agent.lifecycle import RESTARTED
from actors.client import connect
from actors.client.network import Endpoint
from actors.errors import RoostError
from tests.provision.cluster.capture import capture
from tests.provision.cluster.elastic import drain, gpu, growth, ingresses
from tests.provision.cluster.history import history
from tests.provision.cluster.kit import (
    APP,
    MACHINES,
    PATIENCE,
    Caller,
    agent_on,
    call,
    figures,
    health,
    machines,
    page,
    run_drill,
    until_serving,
)
from tests.provision.cluster.losses import idle_members, new_head, upgrade, waits
from tests.provision.cluster.machines import (
    OUTSIDE_REDIS,
    PORT,
    REDIS_ADDRESS,
    REPO,
    SHARED,
    Project,
    run_isolated,
    start_redis,
)
from tests.support.waiting import wait_until


async def short():
    """`ray up`, a deploy under load, a broken deploy and a rollback, on two machines."""
    head, worker = machines(2)
    project = Project(APP, head, [worker])

    def run(*command, **options):
        return asyncio.to_thread(project.run, *command, **options)

    project.up()
    project.run("roost", "deploy")
    await until_serving(head, worker)
    name = await agent_on(worker, head, "a")
    admin = Endpoint(head.url, token=head.run("roost", "node", "token"))

    async with (
        Caller(head, "counter", name) as own,
        Caller(worker, "shared-counter", "b") as shared,
    ):
        for number in range(20):
            run_of_it = {"workflow": "slow", "id": f"run-{number}", "args": [20]}
            await admin.fetch("_roost/api/workflows/runs", "POST", run_of_it)
        project.edit("app.py", '"one"', '"two"')
        project.edit("public/index.html", "one", "two")
        await run("roost", "deploy")
        await asyncio.gather(own.goes_on(), shared.goes_on())
        assert [await each.client.call("version") for each in (own, shared)] == ["two", "two"]
        assert page(head) == page(worker) == "<p>two</p>\n"

        project.edit("app.py", '"two"', "1 / 0")
        refusal = await run("roost", "deploy", fails=True)
        assert "ZeroDivisionError" in refusal and "is still being served" in refusal, refusal
        assert await own.client.call("version") == "two"

        await run("roost", "rollback")
        await asyncio.gather(own.goes_on(), shared.goes_on())
        assert await own.client.call("version") == "one"
        assert page(worker) == "<p>one</p>\n"
        assert sum(await figures(admin, "sockets")) >= 1
    assert (own.drops, own.unknown, shared.drops, shared.unknown) == (0, 0, 0, 0)
    print(f"  longest wait of a call: {max(own.longest_wait, shared.longest_wait):.1f} s")

    for number in range(20):
        path = f"_roost/api/workflows/runs/run-{number}"
        while (status := await admin.fetch(path))["output"] is None:
            assert status["error"] is None, status
            await asyncio.sleep(0.2)
        assert status["output"] == list(range(20))


async def changes():
    """Settings, packages and environments, and deploys that fail only on another node."""
    wheels = SHARED / "wheels"
    wheels.mkdir()
    for version in ("1", "2"):
        with zipfile.ZipFile(wheels / f"greeting-{version}-py3-none-any.whl", "w") as wheel:
            info = f"greeting-{version}.dist-info"
            wheel.writestr("greeting.py", f"WORD = 'hello {version}'")
            about = f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n"
            wheel.writestr(f"{info}/METADATA", about)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    head, worker = machines(2, UV_FIND_LINKS=str(wheels), UV_OFFLINE="1")
    project = Project(APP, head, [worker])

    def roost(*command, **options):
        return asyncio.to_thread(project.run, "roost", *command, **options)

    project.up()
    assert "No app is being served" in await roost("doctor", fails=True)
    assert "no earlier release" in await roost("rollback", fails=True)
    await roost("deploy")
    await until_serving(head, worker)
    async with Caller(worker, "counter", await agent_on(worker, head, "a")) as caller:
        project.edit("app.py", 'VERSION = "one"', "from greeting import WORD as VERSION")
        for version in ("1", "2"):
            (project.root / "requirements.txt").write_text(f"greeting=={version}\n")
            assert "ingress was replaced" in await roost("deploy")
            await caller.goes_on()
            assert await caller.client.call("version") == f"hello {version}"
        assert caller.drops == 2, caller.drops

        (project.root / "roost.toml").write_text("prot = 22")
        assert "Did you mean `port`" in await roost("deploy", fails=True)
        (project.root / "roost.toml").write_text("port = 22")
        assert "ingress cannot start" in await roost("deploy", fails=True)
        (project.root / "roost.toml").write_text('tls_cert = "/none"\ntls_key = "/none"')
        assert "ingress cannot start" in await roost("deploy", fails=True)
        (project.root / "roost.toml").unlink()
        broken = f"import os\nassert os.environ['ROOST_NODE_IP'] != '{worker.address}'\nimport ray"
        project.edit("app.py", "import ray", broken)
        assert f"does not load on the node {worker.address}" in await roost("deploy", fails=True)
        project.edit("app.py", broken, "import ray")
        await caller.goes_on()
        assert caller.drops == 2, caller.drops
    print(f"  longest wait of a call: {caller.longest_wait:.1f} s")

    (project.root / "roost.staging.toml").write_text("port = 9000")
    await roost("deploy", "--env", "staging", "--via", head.via)
    assert worker.listens(9000)
    print(await roost("doctor"))


async def faults():
    """A worker is frozen, another loses power, and then the head is lost with its disk."""
    start_redis()
    head, first, second = machines(3, **OUTSIDE_REDIS)
    project = Project(APP, head, [first, second])
    project.up()
    project.run("roost", "deploy")
    await until_serving(head, first, second)

    async def wait_after(what, machine, fault):
        async with Caller(
            head, "counter", await agent_on(machine, head, what.replace(" ", "-"))
        ) as caller:
            await asyncio.sleep(2)
            await fault(caller)
            await caller.goes_on()
        assert (caller.drops, caller.unknown) == (0, 0)
        print(f"  wait after {what}: {caller.longest_wait:.1f} s")

    async def kill_the_actor(caller):
        first.run("kill", "-9", str(await caller.client.call("pid")))

    await wait_after("an actor dies", first, kill_the_actor)
    await wait_after("freezing", first, lambda _: asyncio.to_thread(first.signal, signal.SIGSTOP))
    first.signal(signal.SIGCONT)
    await wait_after("a node dies", second, lambda _: asyncio.to_thread(second.power_off))

    count = await call(head, "counter/kept", "increment")
    head.power_off()
    head.boot()
    second.boot()
    Path("/tmp/ray/cluster-roost.state").unlink()
    started = time.monotonic()
    project.up()
    await until_serving(head)
    assert await call(head, "counter/kept", "increment") == count + 1
    print(f"  a new head serves after {time.monotonic() - started:.0f} s")
    for worker in (first, second):
        await until_serving(worker)
        while True:
            with contextlib.suppress(AssertionError, RoostError):
                await agent_on(worker, worker, "back")
                break
            assert time.monotonic() < started + PATIENCE
            await asyncio.sleep(2)
    print(f"  both workers are back after {time.monotonic() - started:.0f} s")


async def two_nodes():
    """A head and a worker that serve the app from an outside Redis, without `ray up`."""
    start_redis()
    head, worker = machines(2, **OUTSIDE_REDIS)
    head.start_node("--head", CPU=1)
    worker.start_node(f"--join={head.address}", CPU=1)
    Project(APP, head, []).run("roost", "deploy", "--via", head.via)
    return head, worker


async def cut():
    """A worker that cannot reach Redis gives up its agents, and takes none until it can again."""
    head, worker = await two_nodes()
    kinds = ("counter", "shared-counter")
    own, shared = [Caller(head, kind, await agent_on(worker, head, "a", kind)) for kind in kinds]
    async with own, shared:
        with worker.unable_to_reach(REDIS_ADDRESS):
            started = time.monotonic()
            # The first of these are sent to the worker before anybody knows of the cut.
            new = [f"{kind}/new{number}" for kind in kinds for number in range(4)]
            places = await asyncio.gather(*(call(head, agent, "node") for agent in new))
            print(f"  new agents answered after {time.monotonic() - started:.1f} s")
            await asyncio.gather(own.goes_on(), shared.goes_on())
            places += [await each.client.call("node") for each in (own, shared)]
            places += [await call(head, f"{agent}-later", "node") for agent in new]
            assert set(places) == {head.address}
            status, text = health(worker)
            assert status == 503 and "takes no agents" in text, text
        await asyncio.to_thread(wait_until, lambda: health(worker)[0] == 200, PATIENCE)
        await agent_on(worker, worker, "back")
    assert (own.drops, own.unknown, shared.drops, shared.unknown) == (0, 0, 0, 0)
    print(f"  longest wait of a call: {max(own.longest_wait, shared.longest_wait):.1f} s")


async def restarts():
    """Serve replaces an ingress that dies, a node stops in order, and a restarted head recovers."""
    head, worker = await two_nodes()
    count = await call(worker, "counter/kept", "increment")

    async def until_it_answers(machine, why):
        nonlocal count
        started = time.monotonic()
        await until_serving(machine)
        assert await call(machine, "counter/kept", "increment") == (count := count + 1)
        print(f"  an answer came {time.monotonic() - started:.1f} s after {why}")

    (ingress,) = worker.ingresses()
    ingress.kill()
    wait_until(lambda: not worker.listens(PORT))
    await until_it_answers(worker, "the ingress was killed")

    async with websockets.connect(f"ws://{worker.address}:{PORT}/agents/counter/other") as socket:
        await asyncio.to_thread(worker.run, "roost", "node", "stop")
        await socket.wait_closed()
    assert socket.close_code == RESTARTED, socket.close_code

    head.power_off()
    head.boot()
    starting = asyncio.create_task(asyncio.to_thread(head.start_node, "--head", CPU=1))
    await until_it_answers(head, "a new head was started")
    await starting


async def support():
    """The support example on a head and two workers, followed with `roost tail`."""
    head, *workers = machines(3)
    project = Project(REPO / "examples/support", head, workers)
    project.up()
    project.edit("app.py", "on_start(self) -> None:", "on_start(self):\n        print('awake')")
    print(project.run("roost", "deploy"))
    await until_serving(head, *workers)
    assert all("<html" in page(each) for each in MACHINES)

    token = head.run("roost", "node", "token")
    tail = ["roost", "tail", "--url", workers[1].url, "--token", token]
    following = await asyncio.create_subprocess_exec(*tail, stdout=subprocess.PIPE)
    await asyncio.sleep(5)
    async with connect(workers[0].url, "support", "ada", token=token), asyncio.timeout(60):
        while "support/ada" not in (line := (await following.stdout.readline()).decode()):
            assert line
    assert "awake" in line
    following.kill()
    print(f"  roost tail: {line}{project.run('roost', 'doctor')}")


DRILLS = {
    drill.__name__: drill
    for drill in (
        *(short, changes, faults, history, support, growth, ingresses, gpu, capture),
        *(waits, new_head, upgrade, idle_members, cut, restarts, drain),
    )
}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in DRILLS:
        sys.exit("\n".join(f"{name:14}{drill.__doc__}" for name, drill in DRILLS.items()))
    run_isolated("tests.provision.cluster.drills")
    run_drill(DRILLS[sys.argv[1]](*sys.argv[2:]))


if __name__ == "__main__":
    main()
