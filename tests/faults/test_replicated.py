"""A short run on a replicated Redis. The long one is `python -m tests.faults --replicated`."""

import asyncio
from contextlib import closing

import pytest
import redis
import redis.asyncio

from actors.errors import SetupError
from actors.storage.redis import replication
from actors.storage.redis.address import Node, RedisAddress
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.clients import async_options, blocking_client
from actors.storage.redis.keys import APP_TAG
from actors.storage.redis.replication import NOTHING, Need
from actors.storage.redis.store import RedisStore
from actors.storage.redis.topology import Topology, topology_of
from actors.storage.store import StoreUnavailable, retry_until
from tests.faults.failovers import hidden_failover
from tests.faults.machines import NAME, Machines
from tests.faults.nemesis import StoreNemesis
from tests.faults.store_workload import StoreWorkload
from tests.storage.servers import check, opened
from tests.support.freezing import frozen
from tests.support.waiting import eventually, wait_until

pytestmark = pytest.mark.slow

SEED = 5


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    with Machines(tmp_path_factory.mktemp("machines"), haste=3) as machines:
        yield machines


async def faults_found(machines, *faults):
    async with StoreWorkload(machines.url, SEED).running() as workload:
        nemesis = StoreNemesis(machines, workload, SEED)
        for fault in faults:
            await nemesis.inflict(fault)
    return await workload.faults()


async def test_a_quorum_that_is_no_majority_is_refused(machines):
    await check(machines.url)
    for each in machines.all:
        each.sentinel.client.sentinel_set(NAME, "quorum", 1)
    with pytest.raises(SetupError, match="quorum of 1, and a majority is 2"):
        await check(machines.url)
    for each in machines.all:
        each.sentinel.client.sentinel_set(NAME, "quorum", 2)


async def test_a_read_in_a_thread_follows_the_failover_of_a_frozen_primary(machines):
    with closing(RedisStore(machines.url, "reader", wait_seconds=3600)) as store:
        records = RedisAppStore(store)
        await records.put("a", b"1", 600)
        assert await asyncio.to_thread(records.read, "a") == b"1"
        with frozen(machines.primary().server.pid):
            assert await asyncio.wait_for(asyncio.to_thread(records.read, "a"), 60) == b"1"
    await asyncio.to_thread(machines.settle)


async def test_an_old_primary_answers_nothing_while_a_failover_is_hidden(machines, monkeypatch):
    with opened(machines.url) as store:
        records = RedisAppStore(store)
        await records.put("a", b"1", 600)
        async with hidden_failover(machines):
            with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
                patch.setattr(replication, "SECONDS", 1)
                await records.put("b", b"1", 600)
        await asyncio.to_thread(machines.settle)
        assert await retry_until(lambda: records.get("a"), 60) == b"1"


async def test_an_election_that_failed_does_not_stop_writes_when_a_machine_is_lost(machines):
    """Not even those of a process that never heard from all the Sentinels."""
    primary = machines.primary()
    lost, voter = machines.others(primary)
    epoch = voter.sentinel.client.sentinel_master(NAME)["config-epoch"] + 100
    vote = (primary.server.host, primary.server.port, epoch, f"{lost.number:040}")
    voter.sentinel.client.execute_command("SENTINEL", "IS-MASTER-DOWN-BY-ADDR", *vote)
    witness, newcomer = (Topology(RedisAddress(machines.url)) for _ in range(2))
    wait_until(lambda: witness.find() and primary.server.client.get("roost-failed-election"))

    lost.kill()
    left = {Node(voter.server.host, voter.server.port)}
    await eventually(lambda: newcomer.find()[0].enough, left)

    machines.replace(lost)
    machines.settle()


async def test_what_the_sentinels_said_before_a_write_does_not_vouch_for_it(machines, monkeypatch):
    primary = machines.primary()
    lost, voter = machines.others(primary)
    topology = topology_of(RedisAddress(machines.url))
    pool = redis.asyncio.ConnectionPool(**async_options(machines.url, APP_TAG))
    pooled, blocking = redis.asyncio.Redis.from_pool(pool), blocking_client(machines.url, 1)
    lost.kill()
    with opened(machines.url) as store, blocking:
        senders = [
            store.connection.call,
            pooled.execute_command,
            lambda *command: asyncio.to_thread(blocking.execute_command, *command),
        ]
        before = await eventually(topology.find, lambda shards: shards[0].enough)
        for send in senders:
            await send("PING")
        epoch = voter.sentinel.client.sentinel_master(NAME)["config-epoch"] + 200
        vote = (primary.server.host, primary.server.port, epoch, f"{lost.number:040}")
        voter.sentinel.client.execute_command("SENTINEL", "IS-MASTER-DOWN-BY-ADDR", *vote)

        with monkeypatch.context() as patch:
            patch.setattr(Topology, "is_stale", lambda *_, **__: False)
            patch.setattr(replication, "SECONDS", 0.5)
            for send in senders:
                topology.shards = [before[0]._replace(vouched_until=float("inf"))]
                with pytest.raises((StoreUnavailable, redis.ConnectionError)):
                    await send("INCR", "count")
    await pooled.aclose()
    machines.replace(lost)
    machines.settle()
    wait_until(lambda: topology.find() and topology.find()[0].enough is None)


async def test_nothing_is_lost_with_any_one_machine(machines):
    assert await faults_found(machines, "lose_replica", "lose_primary", "thaw_in_failover") == []


def test_nothing_is_lost_with_valkey(tmp_path):
    with Machines(tmp_path, "Valkey", haste=3) as machines:
        asyncio.run(check(machines.url))
        assert asyncio.run(faults_found(machines, "lose_primary")) == []


async def test_the_checker_finds_the_loss_when_replicas_are_not_waited_for(machines, monkeypatch):
    monkeypatch.setattr(Topology, "needed", lambda *_: NOTHING)
    for _ in range(5):  # On a stalled machine, no write may fall in the moment before the loss.
        if found := await faults_found(machines, "lose_primary"):
            break
    assert any("additions gave" in each or "began after" in each for each in found)


async def test_the_checker_finds_that_one_replica_of_two_is_not_enough(machines, monkeypatch):
    """A primary that thaws is still acknowledged by the replica that was not promoted."""
    monkeypatch.setattr(Topology, "needed", lambda *_: Need(1))
    for _ in range(5):
        if found := await faults_found(machines, "thaw_in_failover"):
            break
    assert any("additions gave" in each or "began after" in each for each in found)
