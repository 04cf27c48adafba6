"""The drills in which a cluster that runs its own Redis loses machines, with nobody to help."""

import asyncio
import contextlib
import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from actors.client import connect
from actors.client.network import Endpoint
from actors.errors import RoostError
from tests.provision.cluster.kit import APP, PATIENCE, agent_on, call, machines, until_serving
from tests.provision.cluster.machines import REPO, SHARED, TOKEN, Project, shell
from tests.provision.cluster.members import Members
from tests.support.waiting import eventually


class Patient:
    """Increments a counter whatever happens, and notes the longest time between two answers."""

    def __init__(self, machine, name):
        self._client = connect(machine.url, "counter", name)
        self.count, self.longest_wait, self._stopping = 0, 0, False

    async def __aenter__(self):
        self.count = await self._client.call("increment", timeout=PATIENCE)
        self._task = asyncio.create_task(self._keep_calling())
        return self

    async def __aexit__(self, error, *_):
        self._stopping = True
        self._task.cancel() if error else await self._task
        await self._client.close()

    async def _keep_calling(self):
        in_doubt, answered = 0, time.monotonic()
        while not self._stopping:
            try:
                count = await self._client.call("increment")
            except RoostError:
                in_doubt += 1
            else:
                assert self.count < count <= self.count + 1 + in_doubt, (self.count, count)
                self.longest_wait = max(self.longest_wait, time.monotonic() - answered)
                self.count, in_doubt, answered = count, 0, time.monotonic()
            await asyncio.sleep(0.05)

    async def goes_on(self):
        wanted = self.count + 5
        await eventually(lambda: self._task.done() or self.count >= wanted, True, PATIENCE)
        assert not self._task.done(), self._task.exception()


@contextlib.asynccontextmanager
async def timing(what, *, agent_at, client_at):
    async with asyncio.timeout(PATIENCE):
        while True:  # A node that has just joined may take no agents yet.
            with contextlib.suppress(AssertionError, RoostError):
                name = await agent_on(agent_at, client_at, f"{time.monotonic_ns()}-")
                break
            await asyncio.sleep(1)
    async with Patient(client_at, name) as caller:
        await caller.goes_on()
        yield caller
        await caller.goes_on()
    print(f"  wait after {what}: {caller.longest_wait:.1f} s", time.strftime("(%X)"))


async def started(count):
    nodes = machines(count)
    await asyncio.to_thread(nodes[0].start_node, "--head", CPU=1)
    await asyncio.gather(*(join(each, nodes[0]) for each in nodes[1:]))
    members, project = Members(nodes, TOKEN), Project(APP, nodes[0], [])
    await members.until_whole()
    await asyncio.to_thread(project.run, "roost", "deploy", "--via", members.head.via)
    await until_serving(*nodes)
    return nodes, members


async def join(machine, other):
    await asyncio.to_thread(machine.start_node, f"--join={other.address}", CPU=1, roost_standby=1)


async def waits(*faults):
    """How long callers wait when a worker, Redis's primary or the head is lost: [FAULT...]."""
    nodes, members = await started(3)

    def other_than(*these):
        return next(each for each in nodes if each not in these)

    async def lose(what, machine):
        client_at = other_than(machine, members.head)
        async with timing(what, agent_at=machine, client_at=client_at):
            machine.power_off()
        await asyncio.to_thread(machine.boot)
        await join(machine, client_at)

    async def worker():
        await lose("a worker with a replica dies", other_than(members.head, members.primary))

    async def head():
        what = "the head dies" + " with the primary" * (members.head is members.primary)
        await lose(what, members.head)

    async def frozen_primary():
        servers, node = members.primary.redis_servers(), members.replicas[0]
        async with timing("the primary freezes", agent_at=node, client_at=node):
            for each in servers:
                each.send_signal(signal.SIGSTOP)
        for each in servers:
            each.send_signal(signal.SIGCONT)

    async def primary():
        while members.primary is members.head:
            await frozen_primary()
            await members.until_whole()
        await lose("the primary's machine dies", members.primary)

    async def unplugged_head():
        old, node = members.head, other_than(members.head)
        async with timing("the head is unplugged for 6 s", agent_at=node, client_at=node):
            old.unplug()
            await asyncio.sleep(6)
            old.plug_in()
            await asyncio.sleep(10)
            await members.until_whole()

    async def hung_head():
        old, node = members.head, other_than(members.head)
        async with timing("the head's Ray hangs", agent_at=node, client_at=node):
            (gcs,) = (each for each in old.processes() if each.name() == "gcs_server")
            gcs.send_signal(signal.SIGSTOP)
            await eventually(lambda: node.head != old.address, True, PATIENCE)

    async def wrong_token():
        (stranger,), began = machines(1), time.monotonic()
        command = ("roost", "node", "start", f"--join={members.head.address}")
        with pytest.raises(AssertionError, match="runs with another token"):
            await asyncio.to_thread(stranger.run, *command, RAY_AUTH_TOKEN="another")
        print(f"  a wrong token is refused after {time.monotonic() - began:.1f} s")

    async def restart():
        async with timing("all three restart", agent_at=nodes[1], client_at=nodes[1]):
            for each in nodes:
                each.crash()
            await asyncio.gather(
                asyncio.to_thread(nodes[0].start_node, "--head", CPU=1),
                *(join(each, nodes[0]) for each in nodes[1:]),
            )

    kinds = (worker, head, primary, unplugged_head, hung_head, wrong_token, restart)
    known = {each.__name__: each for each in kinds}
    for fault in faults or known:
        await known[fault]()
        await members.until_whole()
        await until_serving(*nodes)


async def new_head():
    """After `ray up`, the head is lost. Commands, the autoscaler and `ray up` then still work."""
    nodes = first, second, _ = machines(3)
    project = Project(APP, first, nodes[1:])

    def run(*command, **options):
        return asyncio.to_thread(project.run, *command, **options)

    await asyncio.to_thread(project.up)
    assert "Redis has no replica" in await run("roost", "doctor", fails=True)
    await run("roost", "deploy")
    members = Members(nodes, _launch_token())
    await members.until_whole()
    await until_serving(*nodes)
    token = first.run("roost", "node", "token")
    await Endpoint(first.url, token=token).fetch("_roost/api/secrets/KEPT", "PUT", {"value": "v"})

    async with timing("the head dies", agent_at=first, client_at=second) as caller:
        first.power_off()
    await until_serving(*nodes[1:])
    for each in (token, second.run("roost", "node", "token")):
        (secret,) = await Endpoint(second.url, token=each).fetch("_roost/api/secrets")
        assert secret["name"] == "KEPT"
    project.edit("app.py", '"one"', '"two"')
    await run("roost", "deploy")
    assert await call(second, "counter/a", "version") == "two"
    await run("roost", "rollback")
    assert await call(second, "counter/a", "version") == "one"
    assert f"{first.address} has no copy" in await run("roost", "doctor", fails=True)

    servers = [each.redis_servers()[0] for each in nodes[1:]]
    await asyncio.to_thread(first.boot)
    await members.until_whole()
    assert members.head is not first and all(each.is_running() for each in servers)
    await until_serving(first)
    print(await run("roost", "doctor"))

    project.config["idle_timeout_minutes"] = 7
    project.save()
    async with timing("a second `ray up`", agent_at=second, client_at=second) as caller:
        await asyncio.to_thread(project.up)
        await members.until_whole()
        await caller.goes_on()
    assert members.head is first and all(each.is_running() for each in servers)

    Path.home().joinpath(".ray/auth_token").write_text("the token of another laptop")
    up = ("ray", "up", "-y", "--no-config-cache", "--disable-usage-stats", "cluster.yaml")
    assert "runs with another token" in await run(*up, fails=True)
    assert await call(first, "counter/a", "version") == "one"


async def upgrade(commit):
    """An earlier release's cluster gains replicas by `ray up`, and loses its head: COMMIT."""
    old = SHARED / "old"
    shell(f"mkdir {old} && git -C {REPO} archive {commit} | tar -x -C {old}")
    nodes = first, second, _ = machines(3, PYTHONPATH=str(old))
    project = Project(old / "tests/cluster/app", first, nodes[1:])
    (wheel := project.root / "wheel").write_text("old")
    project.config["file_mounts"] = {"~/wheel": str(wheel)}
    project.save()
    await asyncio.to_thread(project.up)
    await asyncio.to_thread(project.run, "roost", "deploy")
    await until_serving(*nodes)
    assert not first.read("roster.json") and await call(second, "counter/a", "increment") == 1
    token = first.run("roost", "node", "token")

    shutil.rmtree(old)
    wheel.write_text("new")
    await asyncio.to_thread(project.up)
    await Members(nodes, _launch_token()).until_whole()
    await until_serving(*nodes)
    assert await call(second, "counter/a", "increment") == 2
    async with timing("the head dies", agent_at=first, client_at=second):
        first.power_off()
    assert await call(second, "counter/a", "increment") == 3
    assert await Endpoint(second.url, token=token).fetch("_roost/api/secrets") == []


async def idle_members():
    """The autoscaler removes an idle worker, and keeps the idle machines that have Redis."""
    nodes = machines(4)
    project = Project(APP, nodes[0], nodes[1:])
    await asyncio.to_thread(project.up)
    members = Members(nodes, _launch_token())
    await members.until_whole()

    project.config |= {"min_workers": 0, "idle_timeout_minutes": 0.05}
    project.save()
    up = ("ray", "up", "-y", "--no-config-cache", "--no-restart", "cluster.yaml")
    await asyncio.to_thread(project.run, *up, "--disable-usage-stats")

    def running():
        state = json.loads(members.head.run("cat", "/tmp/ray/cluster-roost.state"))
        return {address for address, each in state.items() if each["state"] == "running"}

    kept = {each.address for each in (members.primary, *members.replicas)}
    await eventually(lambda: asyncio.to_thread(running), kept, PATIENCE)
    await asyncio.sleep(15)
    assert running() == kept


def _launch_token():
    return (Path.home() / ".ray/auth_token").read_text().strip()
