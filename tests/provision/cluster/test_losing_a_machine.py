"""Real nodes, with their Redis servers, Sentinels and election, but with no Ray."""

import contextlib
import json
import socket
import sys

import pytest
import redis

from actors.provision.cluster import daemon
from actors.provision.cluster.election import key
from actors.provision.cluster.redis_access import REDIS_PORT, SENTINEL_PORT
from actors.provision.cluster.redundancy import check_outage
from actors.provision.local import key_file
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from tests.provision.cluster.without_ray import nodes, until_whole
from tests.support.waiting import wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8"),
]


def test_an_old_head_grows_to_three_and_is_then_lost_with_its_disk(tmp_path):
    with nodes(tmp_path, 3) as (first, second, third):
        with ProcessGroup() as group, RedisServer(first.folder / "redis", group) as old:
            redis.Redis.from_url(old.url).set("kept", "since 0.1")
        (secret_key,) = key_file.add_key(first.folder)
        launch = json.dumps({"provider": {"worker_ips": []}})
        (first.home / "ray_bootstrap_config.yaml").write_text(launch)

        first.start()
        second.start(first)
        third.start(first)
        assert until_whole(first, second, third) == (first, first)
        for port in (REDIS_PORT, SENTINEL_PORT):
            with socket.create_connection((third.address, port)) as plain:
                plain.sendall(b"PING\r\n")
                with contextlib.suppress(ConnectionError):
                    assert not plain.recv(100).startswith((b"+", b"-"))
        stored = b"".join(each.read_bytes() for each in first.folder.glob("redis/*/*"))
        assert b"since 0.1" in stored and secret_key.encode() not in stored
        wait_until(
            lambda: len(first.redis("SENTINEL", "REPLICAS", first.name, port=SENTINEL_PORT)) == 2
        )

        # It returns at once, as a head and with nothing, before the Sentinels have replaced it.
        first.lose_disk()
        first.start()
        primary, head = until_whole(first, second, third)

        assert primary is not first
        for each in (first, second, third):
            assert each.redis("GET", "kept") == b"since 0.1"
            assert each.variables["ROOST_SECRET_KEY"] == secret_key
        assert (head.home / "ray_bootstrap_config.yaml").read_text() == launch

        primary.redis("SET", "kept", "through a restart")
        for each in (first, second, third):
            each.kill()
        first.start()
        second.start(first)
        third.start(first)
        until_whole(first, second, third)
        assert [each.redis("GET", "kept") for each in (first, second, third)] == [
            b"through a restart"
        ] * 3


def test_a_spare_replaces_a_lost_member_and_a_last_one_can_go_on_alone(tmp_path, monkeypatch):
    with nodes(tmp_path, 4) as (first, second, third, spare):
        first.start(LOST_SECONDS="4")
        second.start(first)
        third.start(first)
        until_whole(first, second, third)
        spare.start(first)
        first.redis("SET", "kept", "yes")

        refusal = f"Redis still runs on {first.address}, {third.address}"
        assert refusal in second.refusal("promote", f"--address={second.address}")
        assert "no whole copy" in spare.refusal("promote", f"--address={spare.address}")
        assert not second.has_ended and not spare.has_ended
        assert not list(check_outage(second.folder))

        third.kill()
        until_whole(first, second, spare)
        assert spare.redis("GET", "kept") == b"yes"
        third.start(first)
        wait_until(lambda: not (third.folder / "redis").exists())
        for each in (first, second, spare):
            wait_until(lambda each=each: each.other_sentinels == 2)

        for each in (first, second, third, spare):
            each.kill()
        second.start(first)
        (outage,) = wait_until(lambda: list(check_outage(second.folder)))
        assert f"{first.address} and {spare.address} do not answer" in outage.text
        spare.start(first)
        wait_until(lambda: f"primary, on {first.address}, does not answer" in second.log[-100:])
        assert (second.role, spare.role) == (None, None)
        advice = second.refusal("doctor")
        assert f"on {first.address}, does not answer" in advice and "roost node promote" in advice

        second.kill()
        monkeypatch.setenv("ROOST_NODE_FOLDER", str(second.folder))
        daemon.promote(second.address)
        second.start()
        third.start(second)
        assert until_whole(second, third, spare)[0] is second
        assert third.redis("GET", "kept") == b"yes"


def test_a_machine_with_data_of_its_own_does_not_join_another_cluster(tmp_path):
    with nodes(tmp_path, 2) as (head, other):
        head.start()
        with ProcessGroup() as group, RedisServer(other.folder / "redis", group) as own:
            redis.Redis.from_url(own.url).set("kept", "mine")

        other.start(head)

        wait_until(lambda: other.has_ended)
        assert "holds data that is not from the cluster" in other.log


def test_a_node_with_another_token_neither_begins_empty_beside_members_nor_waits(tmp_path):
    with nodes(tmp_path, 2) as (member, new):
        member.start()
        until_whole(member)
        new.home.mkdir()
        launch = json.dumps({"provider": {"worker_ips": [member.address]}})
        (new.home / "ray_bootstrap_config.yaml").write_text(launch)

        new.start(RAY_AUTH_TOKEN="the token of another computer")

        wait_until(lambda: new.has_ended or new.members)
        assert not new.members and f"Sentinels on {member.address} do not answer" in new.log

        new.start(member, RAY_AUTH_TOKEN="the token of another computer")

        wait_until(lambda: new.has_ended)
        assert f"The cluster on {member.address} runs with another token" in new.log


def test_with_the_operators_redis_a_worker_takes_over_and_the_old_head_follows(tmp_path):
    with (
        nodes(tmp_path, 2) as (first, second),
        ProcessGroup() as group,
        RedisServer(tmp_path / "redis", group) as outside,
    ):
        given = {"ROOST_REDIS_URL": outside.url, "ROOST_SECRET_KEY": "k" * 32}
        first.start(**given)
        second.start(first, ROOST_REDIS_URL=outside.url)
        wait_until(lambda: second.head == first.address)

        first.lose_disk()
        wait_until(lambda: second.head == second.address)
        first.start(**given)

        assert wait_until(lambda: first.head) == second.address
        assert second.variables["ROOST_SECRET_KEY"] == "k" * 32

        first.kill()
        (first.home / "ray_bootstrap_config.yaml").write_text("as a later `ray up` leaves it")
        first.start(**given)
        wait_until(lambda: second.head == first.address)

        # It is back, with an empty disk, before its lease has run out.
        launch = first.home / "ray_bootstrap_config.yaml"
        text = launch.read_text()
        first.lose_disk()
        first.start(**given)
        head = wait_until(lambda: first.head)
        home = first.home if head == first.address else second.home
        assert (home / launch.name).read_text() == text


def test_a_head_whose_ray_keeps_ending_or_hangs_lets_another_node_take_over(tmp_path, redis_url):
    with nodes(tmp_path, 2) as (first, second), redis.Redis.from_url(redis_url) as client:
        client.delete(key("head"), key("beats"), key("handover"))
        given = {"ROOST_REDIS_URL": redis_url, "ROOST_SECRET_KEY": "k" * 32}
        first.start(**given, IN_PLACE_OF_RAY="false")
        wait_until(lambda: first.head == first.address)
        second.start(first, **given)

        wait_until(lambda: first.head == second.head == second.address)
        assert "Ray keeps ending here" in first.log

        # What stands in for Ray there now says that it is ready, and then never answers.
        first.kill()
        (left := first.folder / "ready").touch()
        first.start(second, **given)
        wait_until(lambda: first.head == second.address)
        assert not left.exists()
        (second.folder / "ready").touch()
        wait_until(lambda: first.head == second.head == first.address)
        assert "Ray has hung here" in second.log
