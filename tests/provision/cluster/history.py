"""The fault suite of `tests/faults` on four machines, three of which keep Redis.

The first runs no agents, and is the head at the start. The clients are at the other three.
"""

import asyncio
import contextlib
import itertools
import random
import signal
import time
from collections import defaultdict

import psutil

from actors.errors import RoostError
from tests.faults.long_run import Report, one_round
from tests.faults.rig import APP
from tests.faults.workload import Workload
from tests.provision.cluster.kit import PATIENCE, machines, until_serving
from tests.provision.cluster.machines import TOKEN, Project
from tests.provision.cluster.members import Members
from tests.support.waiting import eventually

FAULTS = (
    *("kill_actor", "kill_ingress", "deploy", "deploy_settings"),
    *("kill_node", "power_off_node", "pause_node", "freeze_node", "unplug_node"),
    *("cut_node_from_redis", "split_workers"),
    *("kill_redis", "freeze_primary", "thaw_primary_in_failover", "unplug_primary"),
    *("lose_primary", "wipe_primary", "kill_replica", "lose_replica"),
    *("unplug_head", "freeze_head", "lose_head", "restart_members"),
)
_FAULTS_PER_ROUND = 4
"""Each round is judged when it ends, so one that breaks down costs the others no verdict."""
_PAUSE_SECONDS = (1, 3, 6)
_FAILOVER_SECONDS = (2, 4)
"""The Sentinels begin a failover after the first, and have ended it by the second."""


class Nemesis:
    """A fault to a node is to one that has an agent. The cluster is whole before the next."""

    def __init__(self, placement, seed):
        self._machines = machines(4)
        self._first, *self._workers = self._machines
        self._members = Members(self._machines, TOKEN)
        self._dice = random.Random(seed)
        self._project = Project(APP, self._first, [])
        self._append("roost.toml", f'placement = "{placement}"')

    async def start(self):
        await self._start(self._first)
        await asyncio.gather(*map(self._start, self._workers))
        await self._members.until_whole()
        await self._deploy()

    def begin_round(self, seed):
        url, *others = (each.url for each in self._workers)
        agents = [f"{name}{seed}" for name in ("counter/a", "account/a", "account/b")]
        self.workload, self.waits = Workload(url, seed, agents, others), defaultdict(list)

    async def inflict(self, fault):
        self._agent, self._node = await self._find_agent()
        await self._members.until_whole()
        self._head, self._primary = self._members.head, self._members.primary
        self._fault, self._began = fault, time.monotonic()
        await getattr(self, fault)()
        await self._recovered()
        await self._members.until_whole()
        if self._members.head is not self._head:  # The lost node or replica may have been the head.
            print("  The head changed, so the next wait includes a start of Ray on every node.")
        await until_serving(*self._workers)
        await self.workload.reconnected()

    async def kill_actor(self):
        pid = await self.workload.ask(self._agent, "pid")
        self._began = time.monotonic()
        self._node.run("kill", "-9", str(pid))

    async def kill_ingress(self):
        for each in self._node.ingresses():
            each.kill()
        await self._recovered()

    async def kill_redis(self):
        _signal(self._primary.redis_servers(), signal.SIGKILL)

    async def freeze_primary(self):
        _signal(servers := self._primary.redis_servers(), signal.SIGSTOP)
        await self._recovered()
        _signal(servers, signal.SIGCONT)

    async def thaw_primary_in_failover(self):
        _signal(servers := self._primary.redis_servers(), signal.SIGSTOP)
        await asyncio.sleep(self._dice.uniform(*_FAILOVER_SECONDS))
        _signal(servers, signal.SIGCONT)

    async def unplug_primary(self):
        await self._unplug(self._primary)

    async def lose_primary(self):
        await self._lose(self._primary)

    async def wipe_primary(self):
        """It is back with an empty disk at once, perhaps before it has been missed."""
        self._primary.kill()
        await self._replace(self._primary)

    async def kill_replica(self):
        _signal(self._dice.choice(self._members.replicas).redis_servers(), signal.SIGKILL)

    async def lose_replica(self):
        await self._lose(self._dice.choice(self._members.replicas))

    async def restart_members(self):
        members = [self._primary, *self._members.replicas]
        for each in members:
            each.crash()
        await asyncio.gather(*map(self._start, members))

    async def deploy(self):
        self._append("app.py", "# changed")
        await self._deploy()

    async def deploy_settings(self):
        self._append("roost.toml", "# changed")
        await self._deploy()

    async def kill_node(self):
        self._node.kill()
        await self._recovered()
        await self._replace(self._node)

    async def power_off_node(self):
        await self._lose(self._node)

    async def pause_node(self):
        self._node.signal(signal.SIGSTOP)
        await self._pause()
        self._node.signal(signal.SIGCONT)

    async def freeze_node(self):
        """It thaws only once its agents run elsewhere."""
        await self._freeze(self._node)

    async def unplug_node(self):
        await self._unplug(self._node)

    async def cut_node_from_redis(self):
        """Its clients and the other nodes still reach it."""
        others = [each for each in self._workers if each is not self._primary]
        node = self._node if self._node in others else self._dice.choice(others)
        with node.unable_to_reach(self._primary.address):
            await asyncio.sleep(12)

    async def split_workers(self):
        other = self._dice.choice([each for each in self._workers if each is not self._node])
        with self._node.unable_to_reach(other.address):
            await self._pause()

    async def unplug_head(self):
        self._head.unplug()
        await self._pause()
        self._head.plug_in()

    async def freeze_head(self):
        await self._freeze(self._head)

    async def lose_head(self):
        await self._lose(self._head)

    async def _freeze(self, machine):
        machine.signal(signal.SIGSTOP)
        await self._recovered_without(machine)
        machine.signal(signal.SIGCONT)

    async def _unplug(self, machine):
        machine.unplug()
        await self._recovered_without(machine)
        machine.plug_in()

    async def _lose(self, machine):
        machine.power_off()
        await self._recovered_without(machine)
        await self._replace(machine)

    async def _find_agent(self):
        """A node that Ray has given up for dead may be starting again, so this may take tries."""
        agent = self._dice.choice(list(self.workload.histories))
        async with asyncio.timeout(PATIENCE):
            while True:
                with contextlib.suppress(RoostError):
                    address = await self.workload.ask(agent, "node")
                    return agent, next(each for each in self._workers if each.address == address)
                await asyncio.sleep(1)

    async def _recovered(self):
        await self.workload.recovered()
        if self._began:
            self.waits[self._fault].append(time.monotonic() - self._began)
            self._began = None

    async def _recovered_without(self, machine):
        """Agents answer for a while with no head. They stop when the nodes join the next one."""
        others = [each for each in self._machines if each is not machine]
        await eventually(lambda: machine.address in [each.head for each in others], False, PATIENCE)
        await self._recovered()

    async def _pause(self):
        await asyncio.sleep(self._dice.choice(_PAUSE_SECONDS))

    def _append(self, name, line):
        with (self._project.root / name).open("a") as file:
            print(line, file=file)

    async def _deploy(self):
        via = self._dice.choice(self._machines).via
        await asyncio.to_thread(self._project.run, "roost", "deploy", "--via", via)

    async def _replace(self, machine):
        await asyncio.to_thread(machine.boot)
        await self._start(machine)

    async def _start(self, machine):
        """Each is started as it was at first, whichever is the head by now."""
        if machine is self._first:
            await asyncio.to_thread(machine.start_node, "--head", CPU=0, roost_slot=0)
            return
        is_standby = machine is not self._workers[-1]
        role = f"--join={self._first.address}"
        await asyncio.to_thread(machine.start_node, role, CPU=1, roost_standby=int(is_standby))


def _signal(processes, number):
    assert processes
    for each in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.send_signal(number)


async def history(placement="own", seed="1", *faults):
    """Checked histories while any part of a cluster fails: [PLACEMENT [SEED [FAULT...]]]."""
    nemesis = Nemesis(placement, int(seed))
    await nemesis.start()
    faults = faults or random.Random(int(seed)).sample(FAULTS, len(FAULTS))
    report, seeds = Report(), itertools.count(int(seed) * 1000)
    for start in range(0, len(faults), _FAULTS_PER_ROUND):
        nemesis.begin_round(number := next(seeds))
        some = faults[start : start + _FAULTS_PER_ROUND]
        report.add(found := await one_round(nemesis.workload, nemesis, some))
        print(f"Round {number}: {found.count} faults, wrong: {found.wrong}")
    report.print()
    assert not report.wrong, "\n".join(report.wrong)
