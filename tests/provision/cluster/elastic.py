"""The drills in which nodes and ingresses come and go with the load.

Where other work leaves no core free, give them a lower `target_load`.
"""

import asyncio
import base64
import contextlib
import os
import time
from functools import partial
from pathlib import Path

import psutil
import ray
import yaml

from actors.client.network import Endpoint
from tests.provision.cluster.kit import (
    APP,
    PATIENCE,
    Caller,
    agent_on,
    call,
    figures,
    health,
    machines,
    page,
    until_serving,
)
from tests.provision.cluster.machines import PORT, REPO, SHARED, Project
from tests.support.waiting import eventually, wait_until


def elastic_cluster(settings, **worker_resources):
    """A head with four slots, and one more machine that the autoscaler may start."""
    os.environ["PYTHONPATH"] = pretend = str(REPO / "tests/provision/cluster/pretend")
    head, spare = machines(2, PYTHONPATH=pretend)
    project = Project(APP, head, [spare])
    project.config["provider"] |= {"type": "external", "module": "cloud.Cloud"}
    project.config["provider"]["key"] = f"{SHARED}/key"
    own = {"node_config": {}, "resources": {"CPU": 1, "roost_slot": 4}, "max_workers": 0}
    other = {"node_config": {}, "resources": worker_resources, "max_workers": 1}
    # Ray gives the head this type when it records it.
    project.config["head_node_type"] = "local.cluster.node"
    project.config["available_node_types"] = {"local.cluster.node": own, "other": other}
    project.config |= {"max_workers": 1, "idle_timeout_minutes": 0.25}
    # Ray has no defaults for a provider that is not its own.
    defaults = Path(ray.__file__).parent / "autoscaler/local/defaults.yaml"
    project.config = yaml.safe_load(defaults.read_text()) | project.config
    project.save()
    (project.root / "roost.toml").write_text(settings)
    project.up()
    project.run("roost", "deploy")
    return head, spare


def cluster_of_few_slots(target_load):
    """Its agents wait for a slot. Under `auto` they would go to a shared host, and add no node."""
    settings = 'placement = "own"\nidle_timeout = 3\nlimits.wait_seconds = 120\n'
    return elastic_cluster(f"{settings}target_load = {target_load}", CPU=2, roost_slot=4)


async def until_node(machine, runs, why):
    def is_as_wanted():
        time.sleep(1)
        with contextlib.suppress(psutil.NoSuchProcess):
            return any(each.name() == "raylet" for each in machine.processes()) == runs

    started = time.monotonic()
    await asyncio.to_thread(wait_until, is_as_wanted, PATIENCE)
    print(f"  a node {'came' if runs else 'left'} {time.monotonic() - started:.0f} s after {why}")


async def growth(target_load="0.6"):
    """A node comes for busy slots, then for busy processors, and leaves: [TARGET_LOAD]."""
    head, spare = cluster_of_few_slots(target_load)
    held = [asyncio.create_task(call(head, f"counter/{n}", "hold", 40)) for n in range(4)]
    await asyncio.sleep(8)
    one_more = asyncio.create_task(call(head, "counter/fifth", "node"))
    await until_node(spare, True, "the slots ran out")
    assert await one_more == spare.address
    await asyncio.gather(*held)
    await until_node(spare, False, "the calls ended")

    async def compute():
        while True:
            await call(head, "shared-counter/busy", "spin", 1)

    computing = asyncio.create_task(compute())
    await until_node(spare, True, "a shared agent began to compute")
    await until_serving(spare)
    await agent_on(spare, spare, "new", "shared-counter")
    computing.cancel()
    await until_node(spare, False, "it stopped")


async def drain(target_load="0.6"):
    """Under steady calls, a spare node is drained, taken back, and removed: [TARGET_LOAD]."""
    head, spare = cluster_of_few_slots(target_load)

    async def until_health(status, why):
        started = time.monotonic()
        await asyncio.to_thread(wait_until, lambda: health(spare)[0] == status, PATIENCE)
        print(f"  its /healthz gave {status} {time.monotonic() - started:.0f} s after {why}")

    async def fill_the_slots(stack):
        for number in range(5):
            await stack.enter_async_context(Caller(head, "counter", f"filler{number}", pause=1))

    async with contextlib.AsyncExitStack() as steady:
        async with contextlib.AsyncExitStack() as fillers:
            # Only agents that are in the middle of a call cannot be put to sleep to make room.
            held = [asyncio.create_task(call(head, f"counter/{n}", "hold", 30)) for n in range(5)]
            await until_serving(spare)
            await fill_the_slots(fillers)
            await asyncio.gather(*held)
            callers = []
            for kind in ("counter", "shared-counter"):
                caller = Caller(head, kind, await agent_on(spare, head, "a", kind), pause=0.2)
                callers.append(await steady.enter_async_context(caller))
            long_call = call(head, f"counter/{await agent_on(spare, head, 'b')}", "hold", 45)
            long_call = asyncio.create_task(long_call)

        async def places():
            return {await each.client.call("node") for each in callers}

        await until_health(503, "the load fell")
        assert "being drained" in health(spare)[1]
        await eventually(places, {head.address}, PATIENCE)
        await long_call
        await asyncio.to_thread(wait_until, lambda: not spare.listens(PORT), PATIENCE)

        busy = [asyncio.create_task(call(head, f"counter/{n}", "hold", 10)) for n in range(4)]
        await until_health(200, "the slots ran out again")
        await asyncio.gather(*busy)

        await until_node(spare, False, "the load fell again")
        await asyncio.gather(*(each.goes_on() for each in callers))
    assert not any(each.drops or each.unknown for each in callers)
    print(f"  longest wait of a call: {max(each.longest_wait for each in callers):.1f} s")


async def gpu():
    """A node with a pretend GPU comes up for a pretend image model, and leaves again."""
    (SHARED / "model_index.json").write_text("{}")
    model = f'engine = "torch"\nmodel = "{SHARED}"\nmin_replicas = 0\nidle_seconds = 5\n'
    head, spare = elastic_cluster(f"[models.draw]\n{model}", CPU=2, GPU=1, roost_slot=0)
    admin = Endpoint(head.url, token=head.run("roost", "node", "token"))
    assert "raylet" not in [each.name() for each in spare.processes()]
    coming = asyncio.create_task(until_node(spare, True, "the model was called"))
    path, asked = "_roost/api/gateway/v1/images/generations", {"model": "draw", "prompt": "a hen"}
    async with admin.request(path, "POST", json=asked, timeout=PATIENCE) as response:
        await response.aread()
    assert base64.b64decode(response.json()["data"][0]["b64_json"]).decode() == spare.address
    await coming
    await until_node(spare, False, "its answer")


async def keep_an_ingress_busy(machine):
    reader, writer = await asyncio.open_connection(machine.address, PORT)
    requests = f"GET /healthz HTTP/1.1\r\nHost: {machine.address}\r\n\r\n".encode() * 200
    with contextlib.closing(writer):
        while True:
            writer.write(requests)
            for _ in range(200):
                await reader.readuntil(b"}")


async def ingresses(target_load="0.6"):
    """A busy node starts a second ingress, and ends it without closing a socket: [TARGET_LOAD]."""
    (head,) = machines(1)
    head.start_node("--head", CPU=2)
    project = Project(APP, head, [])
    (project.root / "roost.toml").write_text(f"target_load = {target_load}\n")
    deploy = partial(asyncio.to_thread, project.run, "roost", "deploy", "--via", head.via)
    await deploy()
    admin = Endpoint(head.url, token=head.run("roost", "node", "token"))

    def listeners():
        table = Path(f"/proc/{head.first.pid}/net/tcp").read_text()
        return table.count(f":{PORT:04X} 00000000:0000 0A")

    async def until_listeners(count, why):
        started = time.monotonic()
        await asyncio.to_thread(wait_until, lambda: listeners() == count, PATIENCE)
        print(f"  {count} on the port {time.monotonic() - started:.0f} s after {why}")

    async def sockets():
        found = await figures(admin, "sockets")
        return len(found), sum(found)

    busy = [asyncio.create_task(keep_an_ingress_busy(head)) for _ in range(2)]
    await until_listeners(2, "the load began")
    for each in busy:
        each.cancel()
    project.edit("roost.toml", "\n", '\nplacement = "shared"')
    assert "ingress was replaced" in await deploy()
    assert listeners() == len(head.ingresses()) == 2

    async with contextlib.AsyncExitStack() as stack:
        callers = [
            await stack.enter_async_context(Caller(head, "counter", str(n), pause=1))
            for n in range(16)
        ]
        await eventually(sockets, (2, 16), PATIENCE)
        assert all(await figures(admin, "sockets"))
        await until_listeners(1, "that")
        project.edit("public/index.html", "one", "two")
        await deploy()
        assert page(head) == "<p>two</p>\n"
        await asyncio.gather(*(each.goes_on() for each in callers))
        assert len(head.ingresses()) == 2
    assert not any(each.drops or each.unknown for each in callers)
    await eventually(sockets, (1, 0), PATIENCE)
