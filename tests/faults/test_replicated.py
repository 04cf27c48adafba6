"""A short run on a replicated Redis. The long one is `python -m tests.faults --replicated`."""

import asyncio
import re
from contextlib import closing

import pytest

from actors.errors import SetupError
from actors.storage.redis import sentinels
from actors.storage.redis.address import Node, RedisAddress
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.replication import NOTHING, Need
from actors.storage.redis.sentinels import Verdict
from actors.storage.redis.store import RedisStore
from actors.storage.redis.topology import Topology
from actors.storage.store import ReadFailed, retry_until
from tests.faults.machines import NAME, Machines
from tests.faults.nemesis import StoreNemesis
from tests.faults.store_workload import StoreWorkload
from tests.storage.servers import check, opened
from tests.support.freezing import frozen
from tests.support.waiting import wait_until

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


async def test_a_read_in_a_thread_is_not_answered_by_a_primary_that_lacks_writes(
    machines, monkeypatch
):
    stale = machines.others(machines.primary())[0].server
    with closing(RedisStore(machines.url, "reader", wait_seconds=1)) as store:
        records = RedisAppStore(store)
        await asyncio.to_thread(stale.client.replicaof, "NO", "ONE")
        with frozen(stale.pid):
            await retry_until(lambda: records.put("b", b"1", 600), 60)

        # One Sentinel has promoted it, and is the first to say so.
        news = Verdict(Node(stale.host, stale.port), 10**6, False, 2, {})
        with monkeypatch.context() as patch:
            patch.setattr(Topology, "_verdict", lambda _: news)
            with pytest.raises(ReadFailed):
                await asyncio.to_thread(records.read, "b")
    await asyncio.to_thread(machines.settle)


def test_a_new_client_does_not_wait_for_a_sentinel_that_the_others_have_lost(machines, monkeypatch):
    lost, *others = (each.sentinel for each in machines.all)
    monkeypatch.setattr(sentinels, "ASK_SECONDS", 60)
    monkeypatch.setattr(sentinels, "_STRAGGLER_SECONDS", 60)

    def is_missed_by(sentinel):
        seen = sentinel.client.sentinel_sentinels(NAME)
        return any(each["is_sdown"] for each in seen if each["port"] == lost.port)

    with frozen(lost.pid):
        wait_until(lambda: all(map(is_missed_by, others)))
        asked = sentinels.Sentinels(RedisAddress(machines.url))
        assert len(asked.ask()) == 2
        assert not asked._asking[Node(lost.host, lost.port)].done()
    machines.settle()


async def test_sentinels_that_could_make_a_server_a_replica_are_refused(machines):
    server = machines.primary().server.client
    server.execute_command("ACL", "SETUSER", "sentinel", "+slaveof")
    with pytest.raises(SetupError, match="the Sentinels' user, sentinel, could make") as refusal:
        await check(machines.url)
    rules = re.search(r"the rules (.*?)\.", str(refusal.value))[1]
    server.execute_command("ACL", "SETUSER", "sentinel", *rules.split())
    await check(machines.url)


async def test_writes_go_on_after_votes_whose_winner_is_lost(machines):
    primary = machines.primary()
    lost, voter = machines.others(primary)
    epoch = voter.sentinel.client.sentinel_master(NAME)["config-epoch"]
    lost.kill()
    for more in (1, 2):
        vote = (primary.server.host, primary.server.port, epoch + more, f"{lost.number:040}")
        voter.sentinel.client.execute_command("SENTINEL", "IS-MASTER-DOWN-BY-ADDR", *vote)

    with opened(machines.url) as store:
        await retry_until(lambda: RedisAppStore(store).put("a", b"1", 600), 60)

    machines.replace(lost)
    machines.settle()


async def test_nothing_is_lost_when_the_wrong_replica_is_promoted_or_nobody_is_told(machines):
    assert await faults_found(machines, "promote_stale_replica", "thaw_after_hidden_failover") == []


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
