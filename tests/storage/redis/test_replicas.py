"""What waits for replicas, and which replicated stores are accepted, on real servers."""

import asyncio
import contextlib

import pytest
import redis
from redis.crc import key_slot

from actors.errors import SetupError
from actors.runtime.placement import leases
from actors.runtime.transport.socket_mesh import Address
from actors.storage import format
from actors.storage.changes import HEAD, Changes
from actors.storage.redis import replication
from actors.storage.redis.address import Node, RedisAddress
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.clients import blocking_client
from actors.storage.redis.compaction import rewrite_files
from actors.storage.redis.keys import APP_TAG
from actors.storage.redis.sentinels import Verdict
from actors.storage.redis.topology import topology_of
from actors.storage.store import Commit, StoreUnavailable
from tests.faults.failovers import frozen
from tests.faults.store_workload import StoreWorkload
from tests.storage.servers import Servers, check, opened
from tests.support.waiting import eventually, wait_until


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("watched")) as servers:
        servers.address = servers.watched()
        servers.clients[servers.sentinel].sentinel_set("main", "down-after-milliseconds", 600_000)
        yield servers


async def test_a_commit_that_is_repeated_on_a_new_connection_still_waits(watched, monkeypatch):
    """Redis has it already, so the second try writes nothing. Nor does a read."""
    changes = Changes()
    changes.put(HEAD, "state", b"1")
    commit = [Commit("lab/a", "token", 1, changes)]
    with opened(watched.address) as store:
        await store.claim("lab/a", "host", "token", fenced=None)
        head = store.keys.head("lab/a")

        with frozen(watched.processes[watched.replica].pid), monkeypatch.context() as patch:
            patch.setattr(replication, "SECONDS", 0)
            for _ in range(2):
                with pytest.raises(StoreUnavailable, match="not keeping up"):
                    await store.commit(commit)
            assert watched.clients[watched.primary].hget(head, "state") == b"1"
            with pytest.raises(StoreUnavailable, match="not keeping up"):
                await store.read_head("lab/a", ["state"])

        assert await store.commit(commit) == [1]
        assert watched.clients[watched.replica].hget(head, "state") == b"1"
        assert watched.clients[watched.primary].keys("*~wait") == []


@pytest.mark.parametrize("setting", ["redis_is_durable", "accept_redis_data_loss"])
async def test_replicas_are_not_waited_for_if_the_settings_say_so(watched, setting):
    with (
        opened(watched.address, **{setting: True}) as store,
        frozen(watched.processes[watched.replica].pid),
    ):
        await RedisAppStore(store).put("a", b"1", 60)
        assert await RedisAppStore(store).get("a") == b"1"


async def test_what_was_deleted_leaves_the_files_of_replicas_too(watched):
    def files_with_it():
        files = watched.folder.glob("*/appendonlydir/*")
        return {file.parts[-3] for file in files if b"a private value" in file.read_bytes()}

    with opened(watched.address) as store:
        await RedisAppStore(store).put("a", b"a private value", 60)
        await RedisAppStore(store).delete("a")
        assert files_with_it() == {str(watched.primary), str(watched.replica)}

        assert await rewrite_files(store.connection.address) == []

    assert files_with_it() == set()


async def test_a_replica_that_keeps_nothing_on_disk_is_refused(tmp_path, monkeypatch):
    with Servers(tmp_path) as servers:
        await check(url := servers.watched())
        servers.clients[servers.replica].config_set("appendonly", "no")
        monkeypatch.setattr(replication, "SECONDS", 0)

        async def refusal():
            with opened(url) as store, pytest.raises(StoreUnavailable) as error:
                await RedisAppStore(store).put("a", b"1", 60)
            return str(error.value)

        await eventually(refusal, lambda text: "needs appendonly yes" in text)


async def test_rights_that_a_failover_needs_are_checked(tmp_path, monkeypatch):
    with Servers(tmp_path) as servers:
        await check(url := servers.watched(replicas=0))
        primary = servers.clients[servers.primary]
        primary.execute_command("ACL", "SETUSER", "default", "-replicaof", "-config|rewrite")
        with pytest.raises(SetupError, match="default, may not run REPLICAOF, CONFIG REWRITE,"):
            await check(url)

        servers.clients[servers.sentinel].sentinel_set("main", "down-after-milliseconds", 600_000)
        primary.execute_command("ACL", "DELUSER", "sentinel")
        monkeypatch.setattr(format, "_SENTINELS_RETURN_SECONDS", 0)
        with pytest.raises(SetupError, match="no Sentinel is connected"):
            await check(url)


async def test_a_process_that_was_idle_while_a_replica_joined_waits_for_it(watched, monkeypatch):
    def forget_replica():
        topology = store.connection.topology
        with topology._asking:
            topology.shards = [topology.shards[0]._replace(replicas=0)]
            topology._known_at = topology._asked_at = topology._asked_at - 3600

    with opened(watched.address) as store:
        records = RedisAppStore(store)
        await records.put("a", b"1", 60)
        with frozen(watched.processes[watched.replica].pid), monkeypatch.context() as patch:
            patch.setattr(replication, "SECONDS", 1)
            forget_replica()
            with pytest.raises(StoreUnavailable, match="replicas"):
                await records.put("a", b"2", 60)
        await records.put("a", b"3", 60)
        forget_replica()
        await records.put("a", b"4", 60)
        assert store.connection.topology.shards[0].replicas == 1


def test_a_client_that_never_waits_still_leaves_a_primary_that_was_replaced(tmp_path, monkeypatch):
    """Nodes elect their head with one, and no app need be running to demote the old primary."""
    with Servers(tmp_path) as servers:
        old, new = (Node("127.0.0.1", servers.start()) for _ in range(2))
        servers.clients[new.port].set("head", "new")
        url = servers.url("rediss+sentinel", [old.port], "/main")
        topology, verdict = topology_of(RedisAddress(url)), Verdict(old, 0, True, 0, {})
        monkeypatch.setattr(topology, "_verdict", lambda: verdict)

        def head():
            with contextlib.suppress(redis.ConnectionError):
                return client.get("head")

        with blocking_client(url, 30, waits="never") as client:
            assert client.get("head") is None
            verdict = Verdict(new, 1, True, 0, {})
            topology._asked_at -= 3600
            assert wait_until(head) == b"new"


async def test_a_store_that_hides_its_settings_can_be_declared_durable(tmp_path):
    with Servers(tmp_path) as servers:
        port = servers.start("user hosted on nopass ~* &* +@all -config")
        url = servers.url("rediss", [port]).replace(":hunter%2F22@", "hosted@")
        with pytest.raises(SetupError, match=r"CONFIG GET.*redis_is_durable"):
            await check(url)
        await check(url, redis_is_durable=True)

        servers.clients[port].config_set("maxmemory-policy", "allkeys-lru")
        with pytest.raises(SetupError, match="maxmemory-policy is 'allkeys-lru'"):
            await check(url, redis_is_durable=True)


async def test_a_new_primary_counts_a_lease_anew_on_its_own_clock(watched):
    with opened(watched.address) as store:
        lease = leases.OwnLease(store, "host", [], 5)
        await lease.begin(leases.LeaseRecord(Address("node", "127.0.0.1", 1), "name"), 0)
        lease.end()
        primary, key = watched.clients[watched.primary], store.keys.of_app("lease:host")
        assert primary.hget(key, "clock").decode() == str(primary.info()["run_id"])

        primary.hset(key, mapping={"clock": "of a primary that was an hour behind", "until": 1})
        assert await leases.Leases(store).fence("host", 0) == (False, None)
        assert float(primary.hget(key, "until")) > 1

        primary.hset(key, "until", 1)
        assert (await leases.Leases(store).fence("host", 0))[0]


@pytest.mark.slow
async def test_a_cluster_waits_for_its_replica_and_loses_nothing_in_a_failover(tmp_path):
    with Servers(tmp_path) as servers:
        await check(url := servers.cluster())
        primary, replica = await asyncio.to_thread(servers.add_replica, key_slot(APP_TAG.encode()))
        await check(url)

        async with StoreWorkload(url, 1).running() as workload:
            assert servers.clients[primary].info("commandstats")["cmdstat_waitaof"]["calls"]
            servers.processes[primary].kill()
            await asyncio.to_thread(servers.processes[primary].wait)

        assert servers.clients[replica].role()[0] == b"master"
        assert await workload.faults() == []
