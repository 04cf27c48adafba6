"""Which server may copy which. The servers are real, and the test speaks for the Sentinels."""

from contextlib import ExitStack

import pytest
import redis

from actors.provision.local.redis_program import find_redis
from actors.storage.redis import succession
from actors.storage.redis.address import Node, RedisAddress
from actors.storage.redis.replication import Need, shortfall, wait_commands
from actors.storage.redis.sentinels import Verdict
from actors.storage.redis.topology import Topology
from tests.faults.machines import Machine
from tests.faults.network import Switch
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
            client.execute_command(*wait_commands("key", Need(1, out_of=2, epoch=0))[0])
            assert client.wait(1, 20_000) == 1

        promoted = Verdict(stale, 2, True, 2, {old: "down", full: "up"})
        monkeypatch.setattr(Topology, "_verdict", lambda _: promoted)
        monkeypatch.setattr(Topology, "_depose", lambda *_: None)
        with pytest.raises(redis.ConnectionError, match="may lack writes"):
            Topology(idle).find()
        with busy.client(full, 30) as client:
            assert client.get("key") == b"written"


@pytest.fixture
def switch():
    with Switch() as switch:
        yield switch


@pytest.fixture
def three(tmp_path, switch):
    """A is the primary in epoch 1, and B and X are in step. No link ever times out."""
    with ExitStack() as stack:
        machines = [Machine(n, find_redis(), tmp_path / str(n), switch) for n in range(3)]
        a, b, x = (each.server for each in machines)
        for each in machines:
            stack.callback(each.kill)
            role = [] if each.server is a else [f"replicaof {a.host} {a.port}"]
            each.install_server("repl-timeout 3600", *role)
            each.server.client = stack.enter_context(connect(each.server))
        begin_term(a, 1)
        wait_until(lambda: is_acknowledged(a, "first", 1))
        wait_until(lambda: at(a) == at(b) == at(x))
        yield a, b, x


def connect(server):
    return redis.Redis(server.own_host, server.own_port, protocol=2, socket_timeout=60)


def node(server):
    return Node(server.host, server.port)


def at(server):
    return succession.position_of(server.client)


def follow(server, primary):
    return succession.follow(server.client, node(primary), at(primary))


def claim(server, epoch):
    return succession.claim(server.client, at(server), epoch)


def try_term(server, epoch):
    succession.confirm(server.client, claim(server, epoch), epoch, 2)
    return at(server).is_confirmed(epoch)


def begin_term(server, epoch):
    wait_until(lambda: try_term(server, epoch))


def promote(server, epoch):
    server.client.replicaof("NO", "ONE")
    claim(server, epoch)


def is_acknowledged(server, key, epoch):
    """Write, and wait once for one of the two replicas."""
    need, steps = Need(1, 2, epoch), server.client.pipeline(transaction=False).set(key, 1)
    for command in wait_commands(key, need):
        steps.execute_command(*command)
    return shortfall(steps.execute()[1:], need) is None


def look(monkeypatch, primary, epoch, *up, topology=None):
    """Do what a client does when the Sentinels name that primary."""
    verdict = Verdict(node(primary), epoch, True, 2, {node(each): "up" for each in up})
    topology = topology or Topology(RedisAddress("redis+sentinel://127.0.0.1:1/main"))
    monkeypatch.setattr(topology, "_verdict", lambda: verdict)
    monkeypatch.setattr("actors.storage.redis.topology.ASK_SECONDS", 60)
    topology.find()
    return topology


@pytest.mark.parametrize("epoch", [3, 0], ids=["named again", "a client with an old epoch"])
def test_a_primary_whose_links_are_dead_does_not_outrank_its_successor(
    three, switch, monkeypatch, epoch
):
    a, b, x = three
    with switch.cut({a.address}, {b.address, x.address}):
        promote(b, 2)
        assert follow(x, b)
        begin_term(b, 2)
        wait_until(lambda: is_acknowledged(b, "kept", 2))

        look(monkeypatch, a, epoch)
        assert not is_acknowledged(a, "lost", epoch)
        assert a.client.info()["connected_slaves"] == 2
        assert not follow(x, a)

    # Nor does its claim keep it from following for ever.
    topology = look(monkeypatch, b, 2, x)
    wait_until(lambda: look(monkeypatch, b, 2, a, x, topology=topology) and a.client.get("kept"))
    assert a.client.get("lost") is None


def test_a_replica_that_is_still_copying_does_not_confirm_a_primary(three, monkeypatch):
    a, b, x = three
    promote(b, 2)
    a.client.set("unacknowledged", 1)
    wait_until(lambda: x.client.get("unacknowledged"))
    b.client.config_set("repl-diskless-sync-delay", 3600)
    assert follow(x, b)
    wait_until(lambda: b.client.info()["connected_slaves"])
    assert not try_term(b, 2)

    assert follow(x, a)  # By a client that has stalled since the Sentinels named A.
    wait_until(lambda: is_acknowledged(a, "kept", 1))
    assert not follow(x, b)
    assert not follow(a, b)


def test_a_replica_that_has_a_claim_does_not_go_back_to_an_older_one(three):
    a, b, x = three
    promote(b, 2)
    assert follow(x, b)
    wait_until(lambda: at(x) == at(b))

    assert at(x).progress == at(a).progress
    assert not follow(x, a)


def test_a_primary_that_is_named_again_acknowledges_nothing_in_its_old_term(three, switch):
    """B has a majority for its claim, and so may yet outrank every step of A's old term."""
    a, b, x = three
    need = Need(1, 2, 1)
    step, *waits, last = wait_commands("early", need)
    with connect(a).client() as writer:
        with switch.cut({a.address}, {b.address, x.address}):
            promote(b, 2)
            assert follow(x, b)
            wait_until(lambda: at(x) == at(b))
            replies = [writer.execute_command(*step)]
        claim(a, 3)
        assert follow(x, a)
        wait_until(lambda: writer.waitaof(0, 1, 100)[1])
        replies += [writer.execute_command(*each) for each in (*waits, last)]

    assert (replies[0][0], replies[2][1]) == (1, 1)
    assert shortfall(replies, need)
    assert not is_acknowledged(a, "late", 1)
    begin_term(a, 3)
    wait_until(lambda: is_acknowledged(a, "late", 3))


def test_writes_go_on_under_new_sentinels_that_count_from_the_start(three, monkeypatch):
    a, b, x = three
    wait_until(lambda: look(monkeypatch, a, 0, b, x) and is_acknowledged(a, "key", 0))
    assert at(a).term == (1, 0)


def test_a_server_that_may_not_be_made_a_replica_is_named(three, monkeypatch, caplog):
    _, b, x = three
    x.client.execute_command("ACL", "SETUSER", "default", "-config|rewrite")
    promote(b, 2)

    said = look(monkeypatch, b, 2, x).explain("too few")
    assert f"{node(x)} does not let Roost make it a replica" in said
    assert "config|rewrite" in said
    assert "config|rewrite" in caplog.text


def test_a_replica_with_an_old_link_and_a_new_one_does_not_answer_for_two(three, switch):
    a, b, x = three
    need = Need(2, 2, 1)
    step, *waits = wait_commands("key", need)
    with connect(a).client() as writer, switch.cut({a.address}, {b.address}):
        replies = [writer.execute_command(*step)]
        wait_until(lambda: writer.waitaof(0, 1, 100)[1])
        with switch.cut({a.address}, {x.address}):
            x.client.config_set("bind-source-addr", "127.0.0.30")
            x.client.client_kill_filter(_type="master")
            wait_until(lambda: writer.waitaof(0, 2, 100)[1] == 2)
            replies += [writer.execute_command(*each) for each in waits]

    assert (replies[0][0], replies[2][1]) == (2, 2)
    assert shortfall(replies, need)
