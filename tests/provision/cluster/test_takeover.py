"""The rules by which members are chosen and the head's role passes on."""

import json
import os
import threading

import pytest
import redis

from actors.errors import SetupError
from actors.provision.cluster import daemon, election, handover
from actors.provision.cluster.autoscaler import tag_as_head, with_head
from actors.provision.cluster.deploy_lock import deploy_lock
from actors.provision.cluster.election import Election, key
from actors.provision.cluster.pulse import Pulse
from actors.provision.cluster.roster import Roster, save_roster
from actors.provision.files import try_lock


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.delete(key("head"), key("beats"))
        yield client


class Clock:
    now = 0

    def __call__(self):
        return self.now


def test_a_roster_has_one_member_or_three_and_changes_one_at_a_time():
    one = Roster("name", ("a",))

    three = one.renewed(["a", "b", "c", "d"], [])

    assert one.renewed(["a", "b"], []) == one
    assert three == Roster("name", ("a", "b", "c"), 2)
    assert three.renewed(["a", "d"], []) == three.renewed(["a"], ["b"]) == three
    assert three.renewed(["a", "d", "e"], ["b", "c"]) == Roster("name", ("a", "d", "c"), 3)


def test_the_lease_outlasts_a_failover_of_redis_but_not_its_holder(client, monkeypatch):
    monkeypatch.setattr(election, "listens", lambda _: False)
    clock = Clock()
    head, rival, late = (Election(name, clock) for name in "abc")

    def after(seconds, *running):
        for _ in range(seconds):
            clock.now += 1
            for each in running:
                each.watch(client, beat=True)
        return rival.has_lapsed()

    assert head.take(client)
    assert not after(30, head, rival, late)
    assert not after(20) and not after(1, rival) and not after(1, head, rival, late)
    rival.interrupt()
    assert not after(20) and not after(2, rival) and not after(1, head, rival, late)
    assert not after(3, rival, late) and after(1, rival, late)
    assert rival.take(client) and not late.take(client)
    after(1, head)
    assert head.term == late.term == rival.term and head.term.head == "b"


def test_ray_has_hung_only_if_it_is_silent_while_its_machine_runs(tmp_path):
    clock = Clock()
    pulse = Pulse(tmp_path, clock)

    def after(*steps):
        for seconds in steps:
            clock.now += seconds
            has_stopped = pulse.has_stopped()
        return has_stopped

    assert not after(*[1] * 180) and after(1)
    (tmp_path / "ready").touch()
    assert not after(1, 3600, *[1] * 18) and after(1)
    os.utime(tmp_path / "ready", (1, 1))
    assert not after(1)


def test_only_the_clusters_token_opens_what_a_head_hands_over(client):
    given = handover.Handover(["the secret key"], {"ray_bootstrap_key.pem": "the SSH key"})

    handover.write(client, "token", given)

    assert handover.read(client, "token") == given and handover.read(client, "other") is None
    assert b"the s" not in client.get(key("handover")).lower()


def test_a_deploy_waits_for_another_unless_that_ones_head_has_gone(client, redis_url):
    entered = threading.Event()

    def deploy():
        with deploy_lock(redis_url):
            entered.set()

    with deploy_lock(redis_url):
        threading.Thread(target=deploy).start()
        assert not entered.wait(0.3)
    assert entered.wait(15)

    with deploy_lock(redis_url):
        Election("new").take(client)
        deploy()


def test_on_ssh_machines_the_old_head_becomes_a_worker():
    first = {"type": "local", "head_ip": "10.0.0.1", "worker_ips": ["10.0.0.2", "10.0.0.3"]}

    changed = with_head(first | {"external_head_ip": "192.0.2.1"}, "10.0.0.3")

    assert changed == first | {"head_ip": "10.0.0.3", "worker_ips": ["10.0.0.1", "10.0.0.2"]}
    assert with_head(first, "10.0.0.1") == first


class Cloud(dict):
    def non_terminated_nodes(self, _):
        return list(self)

    def internal_ip(self, node):
        return node

    def node_tags(self, node):
        return self[node]

    def set_node_tags(self, node, tags):
        self[node] = self[node] | tags


def test_in_a_cloud_a_new_head_gets_the_tags_that_ray_up_expects(tmp_path):
    head, standby = (
        {"ray-node-type": kind, "ray-user-node-type": name, "ray-launch-config": f"{name} hash"}
        for kind, name in (("head", "head"), ("worker", "standby"))
    )
    cloud, saved = Cloud(a=head, b=standby, c=standby), tmp_path / "tags"
    new_head = head | {"ray-node-status": "up-to-date"}

    tag_as_head(cloud, "a", saved)
    assert json.loads(saved.read_text()) == head
    tag_as_head(cloud, "b", saved)
    assert cloud == {"a": standby, "b": new_head, "c": standby}
    del cloud["b"]
    tag_as_head(cloud, "c", saved)
    assert cloud == {"a": standby, "c": new_head}


def test_a_running_member_refuses_another_token_and_puts_its_own_back(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("RAY_AUTH_TOKEN", "ROOST_NODE_FOLDER"):
        monkeypatch.delenv(name, raising=False)
    folder, brought = tmp_path / ".roost-node", tmp_path / ".ray/auth_token"
    for file, token in ((folder / "token", "the first"), (brought, "another")):
        file.parent.mkdir()
        file.write_text(token)
    save_roster(folder, Roster("name", ("a", "b", "c")))

    with (folder / "lock").open("w") as lock, pytest.raises(SetupError, match="another token"):
        assert try_lock(lock, 0)
        daemon.start([])

    assert brought.read_text() == "the first"
