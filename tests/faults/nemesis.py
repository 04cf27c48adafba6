"""The faults. Each is over, and every agent has answered again, before the next begins."""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from pathlib import Path

import psutil

from tests.faults import failovers
from tests.faults.network import EVERYONE
from tests.support.freezing import frozen

WEIGHTS = {
    "kill_actor": 30,
    "kill_workflow_host": 6,
    "pause_actor": 8,
    "freeze_actor": 4,
    "cut_off_actor": 3,
    "delay_commit": 8,
    "delay_delegated_commit": 6,
    "kill_ingress": 4,
    "pause_ingress": 5,
    "cut_off_ingress": 4,
    "kill_redis": 10,
    "pause_redis": 4,
    "cut_off_redis": 3,
    "reset_connections": 10,
    "kill_everything": 0,
}
"""How likely each is, beyond the one of every kind that a run has."""


STORAGE_WEIGHTS = {
    "kill_archiver": 10,
    "pause_archiver": 6,
    "cut_off_archiver": 6,
    "take_store_away": 10,
    "kill_upload": 12,
}
"""For a run with an object store."""


def kinds_of_fault(storage=None, is_replicated=False):
    weights = (STORAGE_WEIGHTS if storage else {}) | ({"slow_store": 8} if storage == "s3" else {})
    weights |= WEIGHTS
    if is_replicated:
        del weights["kill_redis"]  # That is `restart_primary` here.
        weights |= failovers.WEIGHTS
    return weights


def plan(seed, count, weights):
    """That many faults, with every kind among them if there is room."""
    dice = random.Random(seed)
    more = dice.choices(list(weights), list(weights.values()), k=count)
    faults = [*weights, *more][:count]
    dice.shuffle(faults)
    return faults


class StoreNemesis:
    """It has only the faults of a replicated Redis."""

    def __init__(self, machines, workload, seed):
        self.waits = defaultdict(list)
        """For each kind of fault, the seconds from its start until every agent had answered."""
        self.machines, self._workload = machines, workload
        self._dice = random.Random(seed)

    async def inflict(self, fault):
        faults = failovers.Failovers(self.machines, self._workload.recovered, self._dice)
        wait = await faults.inflict(fault)
        self.waits[fault].append(wait)


class Nemesis(StoreNemesis):
    def __init__(self, rig, workload, seed, longest_pause=6):
        """The default pause outlasts a lease."""
        super().__init__(rig.machines, workload, seed)
        self._rig = rig
        self._longest_pause = longest_pause
        self._began = 0

    async def inflict(self, fault):
        await asyncio.sleep(self._dice.uniform(0, 0.3))
        if fault in failovers.WEIGHTS:
            await super().inflict(fault)
            return
        self._began = time.monotonic()
        await getattr(self, fault)()
        await self._workload.recovered()
        self.waits[fault].append(time.monotonic() - self._began)
        if self.machines and "redis" in fault:  # A long pause brings a failover.
            await asyncio.to_thread(self.machines.settle)

    async def kill_actor(self):
        self._kill((await self._actor("recorder/sink"))[1])

    async def kill_workflow_host(self):
        hosts = await asyncio.to_thread(self._rig.shared_hosts)
        self._kill(self._dice.choice(hosts))

    async def pause_actor(self):
        with self._frozen((await self._actor("recorder/sink"))[1]):
            await self._pause()

    async def freeze_actor(self):
        """It thaws only once it has been replaced."""
        agent, pid = await self._actor()
        with self._frozen(pid):
            await self._workload.recovered(agent)

    async def cut_off_actor(self):
        agent, pid = await self._actor()
        with self._stalled(pid):
            await self._workload.recovered(agent)

    async def delay_commit(self):
        """A dead host's last commit reaches Redis after its successor's."""
        agent, pid = await self._actor()
        with self._stalled(pid):
            await asyncio.sleep(0.3)
            self._kill(pid)
            await self._workload.recovered(agent)

    async def delay_delegated_commit(self):
        """A host dies while the ingress has its last commit on the way."""
        _, pid = await self._actor()
        with self._stalled(await asyncio.to_thread(self._rig.server.ingress_pid)):
            await asyncio.sleep(0.3)
            self._kill(pid)
            await asyncio.sleep(0.1)

    async def kill_ingress(self):
        self._kill(await asyncio.to_thread(self._rig.server.ingress_pid))

    async def pause_ingress(self):
        with self._frozen(await asyncio.to_thread(self._rig.server.ingress_pid)):
            await self._pause()

    async def cut_off_ingress(self):
        with self._stalled(await asyncio.to_thread(self._rig.server.ingress_pid)):
            await self._pause()

    async def kill_redis(self):
        self._kill(await asyncio.to_thread(self._rig.redis_pid))

    async def pause_redis(self):
        with self._frozen(await asyncio.to_thread(self._rig.redis_pid)):
            await self._pause()

    async def cut_off_redis(self):
        with self._stalled(EVERYONE):
            await self._pause()
            self._rig.network.reset()

    async def reset_connections(self):
        """Redis has commands to carry out, whose replies nobody will hear."""
        with self._frozen(await asyncio.to_thread(self._rig.redis_pid)):
            await asyncio.sleep(0.2)
            self._rig.network.reset()
            await asyncio.sleep(0.02)

    async def kill_everything(self):
        if self.machines:
            await asyncio.to_thread(self._rig.server.kill_everything)
            await asyncio.to_thread(self.machines.restart_all)
            await asyncio.to_thread(self._rig.server.start)
            await asyncio.to_thread(self.machines.settle)
            return
        await self.kill_redis()
        await asyncio.to_thread(self._rig.server.kill_everything)
        await asyncio.to_thread(self._rig.redis_pid)
        await asyncio.to_thread(self._rig.server.start)

    async def kill_archiver(self):
        self._kill(await asyncio.to_thread(self._rig.archiver_pid))

    async def pause_archiver(self):
        with self._frozen(await asyncio.to_thread(self._rig.archiver_pid)):
            await self._pause()

    async def cut_off_archiver(self):
        """Its commands reach Redis only after it has died, and the next has begun."""
        with self._stalled(pid := await asyncio.to_thread(self._rig.archiver_pid)):
            await asyncio.sleep(0.3)
            self._kill(pid)
            await asyncio.sleep(self._longest_pause + 2)

    async def take_store_away(self):
        if isinstance(objects := self._rig.objects, Path):
            away = objects.rename(objects.with_name("away"))
            await self._pause()
            away.rename(objects)
        else:
            objects.kill()
            await self._pause()
            await asyncio.to_thread(objects.start)

    async def slow_store(self):
        for _ in range(2 * int(self._longest_pause)):
            with self._frozen(self._rig.objects.process.pid):
                await asyncio.sleep(self._dice.uniform(0.2, 1))
            await asyncio.sleep(0.01)

    async def kill_upload(self):
        """The archiver dies in the middle of writing an object, and an S3 server with it."""
        pid, objects = await asyncio.to_thread(self._rig.archiver_pid), self._rig.objects
        if isinstance(objects, Path):
            await asyncio.to_thread(self._kill_once_writing, pid)
            return
        with self._frozen(objects.process.pid):
            await asyncio.sleep(1)
            self._kill(pid)
            objects.kill()
        await asyncio.to_thread(objects.start)

    def _kill_once_writing(self, pid):
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                files = Path(f"/proc/{pid}/fd").iterdir()
                if any(each.readlink().suffix == ".unfinished" for each in files):
                    break
        self._kill(pid)

    async def _actor(self, *others):
        agent = self._dice.choice([*self._workload.histories, *others])
        return agent, await self._workload.ask(agent, "pid")

    async def _pause(self):
        await asyncio.sleep(self._longest_pause * self._dice.choice((0.05, 0.2, 1)))

    def _kill(self, pid):
        self._began = time.monotonic()
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()

    @contextlib.contextmanager
    def _frozen(self, pid):
        self._began = time.monotonic()
        with frozen(pid):
            yield

    @contextlib.contextmanager
    def _stalled(self, pid):
        self._began = time.monotonic()
        self._rig.network.stalled.add(pid)
        try:
            yield
        finally:
            self._rig.network.stalled.remove(pid)
