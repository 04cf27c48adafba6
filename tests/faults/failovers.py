"""The faults of a replicated Redis. After each, the machines are whole again."""

import asyncio
import contextlib
import time

import redis

from tests.faults.machines import NAME
from tests.faults.network import Switch
from tests.support.freezing import frozen
from tests.support.waiting import eventually

WEIGHTS = {
    "lose_primary": 6,
    "restart_primary": 3,
    "freeze_primary": 3,
    "cut_off_primary": 3,
    "isolate_primary": 3,
    "thaw_in_failover": 6,
    "thaw_after_hidden_failover": 3,
    "hide_promotion": 3,
    "order_failover": 2,
    "promote_stale_replica": 4,
    "lose_replica": 3,
    "freeze_replica": 2,
    "cut_off_replica": 2,
}


class Failovers:
    """`recovered` waits until clients have had a new write answered."""

    def __init__(self, machines, recovered, dice):
        self._machines, self._switch = machines, machines.switch
        self._recovered, self._dice = recovered, dice
        self._began = self._wait = None

    async def inflict(self, fault):
        """Return the seconds from its start until clients had been answered."""
        primary = await asyncio.to_thread(self._machines.primary)
        self._began, self._wait = time.monotonic(), None
        await getattr(self, fault)(primary, self._machines.others(primary))
        await self._outlast()
        await asyncio.to_thread(self._machines.settle)
        return self._wait

    async def lose_primary(self, primary, replicas):
        """It goes with its disk and its Sentinel, when one replica or both have fallen behind."""
        behind = self._dice.sample(replicas, self._dice.choice((1, 2, 2)))
        with self._switch.cut({primary.server.address}, _servers(behind)):
            await asyncio.sleep(0.3)
            self._began = time.monotonic()
            await asyncio.to_thread(primary.kill)
            await self._outlast()
        await asyncio.to_thread(self._machines.replace, primary)

    async def restart_primary(self, primary, _):
        """It comes back with its disk, as a primary, before, during or after a failover."""
        await asyncio.to_thread(primary.server.kill)
        await asyncio.sleep(self._dice.uniform(0, 4))
        await asyncio.to_thread(primary.server.start)

    async def freeze_primary(self, primary, _):
        with frozen(primary.server.pid), frozen(primary.sentinel.pid):
            await self._outlast()

    async def cut_off_primary(self, primary, replicas):
        with self._switch.cut(primary.addresses, {Switch.CLIENTS, *_addresses(replicas)}):
            await self._outlast()

    async def isolate_primary(self, primary, replicas):
        """Clients still reach it, and its Sentinel, which goes on naming it."""
        with self._switch.cut(primary.addresses, _addresses(replicas)):
            await asyncio.sleep(0.05)
            await self._outlast()

    async def thaw_in_failover(self, primary, replicas):
        """One replica has been promoted. The other has not been told, and still acknowledges.

        Half the time, the Sentinel that is leading the failover is also slow to reach the others,
        and clients do not hear from it.
        """
        with contextlib.ExitStack() as later:
            with frozen(primary.server.pid):
                promoted = await self._promotion(replicas)
                untold = [each for each in replicas if each is not promoted]
                sentinels = {each.sentinel.address for each in self._machines.all}
                later.enter_context(self._switch.cut(sentinels, _servers(untold)))
                if self._dice.random() < 0.5:
                    leader = await asyncio.to_thread(self._machines.leading_sentinels)
                    rest = {Switch.CLIENTS, *sentinels, promoted.server.address} - leader
                    later.enter_context(self._switch.cut(leader, rest))
            await asyncio.sleep(self._dice.uniform(0.5, 1.2))

    async def thaw_after_hidden_failover(self, *_):
        async with hidden_failover(self._machines):
            await asyncio.sleep(self._dice.uniform(0.5, 1.5))

    async def hide_promotion(self, primary, replicas):
        """A replica is promoted, and is at once cut off with the only Sentinel that knows of it.

        To the others, the primary has only stalled, and a replica is down.
        """
        with contextlib.ExitStack() as later:
            with frozen(primary.server.pid):
                promoted = await self._promotion(replicas)
                hidden = await asyncio.to_thread(self._machines.leading_sentinels)
                hidden.add(promoted.server.address)
                rest = {Switch.CLIENTS, *_addresses(self._machines.all)} - hidden
                later.enter_context(self._switch.cut(hidden, rest))
            await asyncio.sleep(3.5)

    async def order_failover(self, primary, replicas):
        """The primary is healthy throughout, and does not learn that it has been replaced."""
        sentinel = self._dice.choice(self._machines.all).sentinel.client
        for _ in range(200):
            with contextlib.suppress(redis.ResponseError):  # It has no news of a replica yet.
                await asyncio.to_thread(sentinel.execute_command, "SENTINEL", "FAILOVER", NAME)
                break
            await asyncio.sleep(0.1)
        await self._promotion(replicas)
        await asyncio.sleep(0.05)

    async def promote_stale_replica(self, primary, replicas):
        """A replica misses writes, and then returns just as both other servers stall."""
        stale, other = self._dice.sample(replicas, 2)
        sentinels = {each.sentinel.address for each in self._machines.all}
        with self._switch.cut(_servers([stale]), _servers([primary])):
            with self._switch.cut(_servers([stale]), sentinels):
                await asyncio.sleep(0.05)
                await self._recovered()
                await self._recovered()
            # Sentinel passes over a replica whose link has been down for long.
            with self._switch.cut(_servers([primary, other]), sentinels):
                await asyncio.to_thread(stale.server.client.replicaof, "NO", "ONE")
                await eventually(lambda: asyncio.to_thread(self._is_named, stale))
            self._began = time.monotonic()
            await self._outlast()

    async def lose_replica(self, _, replicas):
        await asyncio.to_thread((lost := self._dice.choice(replicas)).kill)
        await self._outlast()
        await asyncio.to_thread(self._machines.replace, lost)

    async def freeze_replica(self, _, replicas):
        with frozen(self._dice.choice(replicas).server.pid):
            await self._outlast()

    async def cut_off_replica(self, _, replicas):
        lost = self._dice.choice(replicas)
        with self._switch.cut(lost.addresses, _addresses(self._machines.others(lost))):
            await asyncio.sleep(0.05)
            await self._outlast()

    def _is_named(self, machine):
        return self._machines.primary() is machine

    async def _outlast(self):
        await self._recovered()
        self._wait = self._wait or time.monotonic() - self._began

    async def _promotion(self, replicas):
        async with asyncio.timeout(60):
            while True:
                for each in replicas:
                    if await asyncio.to_thread(each.server.role) == "master":
                        return each
                await asyncio.sleep(0.005)


@contextlib.asynccontextmanager
async def hidden_failover(machines):
    """A Sentinel has promoted a replica, and crashed before it told anyone. It returns afterwards.

    Meanwhile the others hear from the old primary again, and take the promoted replica for down.
    """

    def simulate(failure):
        for each in machines.all:
            with contextlib.suppress(redis.ConnectionError):
                each.sentinel.client.execute_command("SENTINEL", "SIMULATE-FAILURE", failure)

    def crashed():
        return [each for each in machines.all if not each.sentinel.is_running]

    def is_hidden():
        others = [each.sentinel.client for each in machines.all if each.sentinel.is_running]
        seen = [replica for each in others for replica in each.sentinel_slaves(NAME)]
        return all(each["is_sdown"] for each in seen if each["port"] in ports)

    primary = await asyncio.to_thread(machines.primary)
    await asyncio.to_thread(simulate, "crash-after-promotion")
    with frozen(primary.server.pid):
        await eventually(crashed)
    await asyncio.to_thread(simulate, "help")  # This also switches it off.
    promoted = [each.server for each in machines.others(primary) if each.server.role() == "master"]
    ports = {each.port for each in promoted}
    with contextlib.ExitStack() as stalls:
        for each in promoted:
            stalls.enter_context(frozen(each.pid))
        await eventually(lambda: asyncio.to_thread(is_hidden))
        yield
    for each in crashed():
        await asyncio.to_thread(each.start_sentinel)


def _servers(machines):
    return {each.server.address for each in machines}


def _addresses(machines):
    return {address for each in machines for address in each.addresses}
