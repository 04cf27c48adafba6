import asyncio
from contextlib import closing
from types import SimpleNamespace

from msgspec.msgpack import encode

from actors.runtime import peer as peer_module
from actors.runtime.placement.leases import CERTAINLY_DEAD, LeaseRecord, Leases, OwnLease
from actors.runtime.transport.socket_mesh import Address, SocketMesh
from actors.settings import Settings
from actors.storage.redis.store import RedisStore
from tests.support.freezing import frozen
from tests.support.waiting import eventually


async def test_a_lease_that_redis_has_lost_ends_a_host_but_not_an_ingress(redis_url):
    """A failover can lose it, and so can a laptop that sleeps for a day."""
    address, fenced = Address("node", "127.0.0.1", 1), asyncio.Event()
    with closing(RedisStore(redis_url, "leases", wait_seconds=5)) as store:
        leases = Leases(store)
        host, ingress = (OwnLease(store, peer, [], 5) for peer in ("host", "ingress"))
        host.on_fenced = fenced.set
        try:
            await host.begin(LeaseRecord(address, "lab/a"), 0)
            await ingress.begin(LeaseRecord(address), 0)
            for peer in ("host", "ingress"):
                await leases.fence(peer, CERTAINLY_DEAD)

            await fenced.wait()
            await eventually(lambda: leases.address("ingress"), address, seconds=10)
            assert await leases.address("host") is None
            assert not host.valid()
        finally:
            host.end()
            ingress.end()


async def test_a_lease_that_ran_out_while_redis_was_away_still_gets_its_grace(redis_url):
    with closing(RedisStore(redis_url, "grace", wait_seconds=5)) as store:
        leases, key = Leases(store), store.keys.of_app("lease:host")
        record = LeaseRecord(Address("node", "127.0.0.1", 1), "lab/a")
        now = int((await store.connection.call("TIME"))[0])
        await store.connection.call("HSET", key, "until", now - 900, "record", encode(record))

        assert await leases.fence("host", 600) == (False, None)

        # Found expired long ago, but renewed since then.
        await store.connection.call("HSET", key, "doubted", now - 800, "until", now - 700)
        assert await leases.fence("host", 600) == (False, None)

        await store.connection.call("HSET", key, "doubted", now - 650)
        assert await leases.fence("host", 600) == (True, record)


async def test_a_silent_hosts_machine_is_probed_while_redis_pauses(redis_url, monkeypatch):
    """One machine may have had the host and a replica. The two waits must not add up."""
    probed = []
    monkeypatch.setattr(peer_module, "is_unreachable", lambda *to: not probed.append(to[:2]))
    monkeypatch.setattr(peer_module, "_REACHABLE_GRACE_SECONDS", 3600)
    monkeypatch.setattr(peer_module.Vault, "current", None)
    with closing(RedisStore(redis_url, "probe", wait_seconds=60)) as store:
        peer = peer_module.LocalPeer(Settings(secret_key="k" * 32), "probe", store, "secret", None)
        peer.app, host = SimpleNamespace(name="probe"), SocketMesh("secret", None)
        address = await host.listen("elsewhere", "127.0.0.1")
        key, record = store.keys.of_app(f"lease:{host.id}"), encode(LeaseRecord(address))
        await store.connection.call("HSET", key, "until", 1, "record", record)
        await peer.mesh.connect(host.id)
        info = await store.connection.call("INFO", "server")

        with frozen(int(info.partition(b"process_id:")[2].split()[0])):
            peer.check(host.id)
            await eventually(lambda: probed, [(address.host, address.port)])

        await eventually(lambda: peer.mesh.is_linked(host.id), False)
        assert await Leases(store).address(host.id) is None
