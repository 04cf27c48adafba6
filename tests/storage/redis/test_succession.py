"""Which server may copy which. The servers are real, and the test speaks for the Sentinels."""

import pytest
import redis

from actors.storage.redis.address import Node, RedisAddress
from actors.storage.redis.replication import Need, wait_commands
from actors.storage.redis.sentinels import Verdict
from actors.storage.redis.topology import Topology
from tests.storage.servers import Servers
from tests.support.waiting import wait_until


def test_an_app_in_another_database_makes_no_server_give_up_writes(tmp_path, monkeypatch):
    with Servers(tmp_path) as servers:
        old, stale = (Node("127.0.0.1", servers.start()) for _ in range(2))
        full = Node("127.0.0.1", servers.start(f"replicaof {old.host} {old.port}"))
        wait_until(lambda: servers.clients[full.port].info()["master_link_status"] == "up")
        busy, idle = (
            RedisAddress(servers.url("rediss+sentinel", [old.port], f"/main/{db}")) for db in (1, 2)
        )
        with busy.client(old, 30) as client:
            client.set("key", "written")
            client.execute_command(*wait_commands("key", Need(1, out_of=2, epoch=1))[0])
            assert client.wait(1, 20_000) == 1

        promoted = Verdict(stale, 2, True, 2, {old: "down", full: "up"})
        monkeypatch.setattr(Topology, "_verdict", lambda _: promoted)
        monkeypatch.setattr(Topology, "_depose", lambda *_: None)
        with pytest.raises(redis.ConnectionError, match="may lack writes"):
            Topology(idle).find()
        with busy.client(full, 30) as client:
            assert client.get("key") == b"written"
