"""Redis with TLS, with Sentinel and as a Cluster, on real servers."""

import asyncio
import logging
import time
from contextlib import suppress

import httpx2
import pytest

from actors.errors import SetupError
from actors.observability.log_store import LogStore, LogWriter, StoredLogEntry
from actors.storage.backup.snapshot import take_snapshot
from actors.storage.changes import HEAD, Changes
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.keys import partition_of
from actors.storage.store import Commit, StoreUnavailable
from tests.faults.rig import APP
from tests.faults.workload import Workload
from tests.storage.servers import Servers, check, opened
from tests.support.server import DevServer
from tests.support.waiting import eventually


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("cluster")) as servers:
        servers.address = servers.cluster()
        yield servers


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("localhost:6379", "must look like"),
        ("redis://:hunter22@a:port", "must look like"),
        ("redis://a,b", "must look like"),
        ("redis+sentinel://:hunter22@a,b", "must look like"),
        ("rediss://a?pasword=hunter22", "does not know"),
        ("redis://a?ssl_ca_certs=ca.pem", "no TLS"),
        ("rediss://a?ssl_ca_certs=/no/such.pem", "/no/such.pem"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(url, message):
    with pytest.raises(SetupError, match=message) as refusal:
        opened(url)
    assert "hunter22" not in str(refusal.value)


async def test_tls_trusts_only_the_given_authority_and_the_certified_name(servers):
    url = servers.url("rediss", [servers.start()])
    await check(url)
    with opened(url) as store:
        await RedisAppStore(store).put("a", b"1", 60)
        assert RedisAppStore(store).read("a") == b"1"

    for wrong in (url.partition("?")[0], url.replace("127.0.0.1", "127.0.0.2")):
        with pytest.raises(StoreUnavailable, match="certificate verify failed"):
            await check(wrong)


async def test_a_user_with_no_password_is_that_user_on_every_connection(servers, tmp_path):
    port = servers.start("user open on nopass ~* &* +@all")
    url = servers.url("rediss", [port]).replace(":hunter%2F22@", "open@")
    with opened(url) as store:
        assert await store.connection.call("ACL", "WHOAMI") == b"open"
        assert RedisAppStore(store).read("a") == b""
        assert len(take_snapshot(store.connection.address, tmp_path)) == 1


async def test_every_primary_of_a_cluster_is_checked(cluster):
    await check(cluster.address)
    with pytest.raises(SetupError, match=r"Write redis\+cluster://"):
        await check(cluster.url("rediss", list(cluster.clients)[:1]))

    last = list(cluster.clients.values())[-1]
    last.config_set("no-appendfsync-on-rewrite", "yes")
    with pytest.raises(SetupError, match="no-appendfsync-on-rewrite is 'yes'"):
        await check(cluster.address)
    last.config_set("no-appendfsync-on-rewrite", "no")


async def test_a_batch_that_spans_the_cluster_gets_its_verdicts_in_order(cluster):
    agents, changes = [f"lab/{n:03}" for n in range(300)], Changes()
    changes.due, changes.listed = 5, True
    assert len(set(map(partition_of, agents))) > 100
    with opened(cluster.address) as store:
        await asyncio.gather(*(store.claim(each, "host", "token", fenced=None) for each in agents))
        tokens = ["token", "stale", "token"] * 100

        verdicts = await store.commit(list(map(Commit, agents, tokens, [1] * 300, [changes] * 300)))

        stored = [agent for agent, token in zip(agents, tokens, strict=True) if token == "token"]
        assert list(verdicts) == [1, 0, 1] * 100
        assert await store.agents(prefix="lab/", after="", limit=300) == stored
        assert sorted(await store.due(5)) == [(agent, 5) for agent in stored]


async def test_a_commit_waits_whole_while_its_slot_moves(cluster):
    first, second = Changes(), Changes()
    first.put("kv", "k", b"1")
    first.put("jobs", "j", b"1")
    second.clear("jobs")
    second.put("jobs", "j", b"2")
    second.put(HEAD, "state", b"2")
    with opened(cluster.address) as store:
        await store.claim("lab/a", "host", "token", fenced=None)
        await store.commit([Commit("lab/a", "token", 1, first)])

        with cluster.moving_slot(store.keys.of_agent("lab/a", "kv")):
            with pytest.raises(StoreUnavailable):
                await store.commit([Commit("lab/a", "token", 2, second)])
            assert store.read("lab/a", "jobs", ["j"]) == [b"1"]

        assert await store.commit([Commit("lab/a", "token", 2, second)]) == [1]
        assert store.read("lab/a", "jobs", ["j"]) + store.read("lab/a", "kv", ["k"]) == [b"2", b"1"]


async def use_the_rest(server, name):
    """The gateway, the app store and the log."""
    async with httpx2.AsyncClient(base_url=f"{server.url}/_roost/api", trust_env=False) as http:

        async def make_key():
            return (await http.post("/gateway/keys", json={"name": name})).is_success

        await eventually(make_key, True)
        (await http.put(f"/secrets/{name}", json={"value": "a value"})).raise_for_status()
        return [(await http.get(path)).text for path in ("/gateway/keys", "/secrets")]


async def write_log(store, writer, text):
    writer.add(StoredLogEntry(time.time(), logging.INFO, "test", None, text))

    async def found():
        with suppress(StoreUnavailable):
            return (await LogStore(store).latest(lambda entry: entry.text == text, 1))[0]

    await eventually(found, bool)


@pytest.mark.slow
async def test_an_app_on_a_cluster_goes_on_while_slots_move(cluster, tmp_path):
    env = {"ROOST_REDIS_URL": cluster.address, "ROOST_PLACEMENT": "shared"}
    with (
        DevServer(APP, tmp_path, env, ["--no-reload"]) as server,
        opened(cluster.address, "faults") as store,
    ):
        await use_the_rest(server, "BEFORE")
        await write_log(store, writer := LogWriter(store), "before")
        async with Workload(server.url, 1).running() as workload:
            for key in (
                store.keys.of_agent("account/a", "pages"),
                store.keys.of_app("build"),
                "roost:faults:{gateway}:keys",
            ):
                with cluster.moving_slot(key):
                    await asyncio.sleep(0.3)
                await workload.recovered()

        assert await workload.faults() == []
        await write_log(store, writer, "after")
        assert all("BEFORE" in text for text in await use_the_rest(server, "AFTER"))


@pytest.mark.slow
async def test_an_app_follows_a_sentinel_failover(servers, tmp_path):
    url = servers.watched(replicas=2)
    await check(url)
    with pytest.raises(SetupError, match="is a replica"):
        await check(servers.url("rediss", [servers.replica]), accept_redis_data_loss=True)
    with pytest.raises(StoreUnavailable, match="no primary called other"):
        await check(
            servers.url(
                "rediss+sentinel", [servers.sentinel], "/other", sentinel_password="watchword"
            )
        )

    env = {"ROOST_REDIS_URL": url}
    with (
        DevServer(APP, tmp_path / "data", env, ["--no-reload"]) as server,
        opened(url, "faults") as store,
    ):
        await use_the_rest(server, "BEFORE")
        await write_log(store, writer := LogWriter(store), "before")
        async with Workload(server.url, 1, ["account/a"]).running() as workload:
            servers.processes[servers.primary].kill()
            await workload.recovered()

        assert await workload.faults() == []
        await write_log(store, writer, "after")
        assert all("BEFORE" in text for text in await use_the_rest(server, "AFTER"))
