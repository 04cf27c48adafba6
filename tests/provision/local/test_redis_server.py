import os
import resource
import signal
import stat
import time
from contextlib import suppress

import psutil
import pytest
import redis

from actors.errors import SetupError
from actors.provision.local import redis_program
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from tests.support.waiting import wait_until


@pytest.fixture
def group():
    with ProcessGroup() as group:
        yield group


def read(url, key):
    try:
        with redis.Redis.from_url(url) as client:
            return client.get(key)
    except redis.ConnectionError:
        return None


def log_with_one_write(folder, group):
    with RedisServer(folder, group) as server, redis.Redis.from_url(server.url) as client:
        client.set("kept", "yes")
    (log,) = folder.glob("appendonlydir/*.incr.aof")
    return log


def test_it_syncs_every_write_and_never_evicts(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        assert client.config_get("appendonly", "appendfsync", "maxmemory-policy") == {
            "appendonly": "yes",
            "appendfsync": "always",
            "maxmemory-policy": "noeviction",
        }


def test_only_its_owner_can_reach_it_even_from_a_deep_folder(tmp_path, group):
    folder = tmp_path / ("deep 'é\"" * 20) / "redis"
    with RedisServer(folder, group) as server:
        options = redis.connection.parse_url(server.url)
        process = psutil.Process(server.pid)

        assert process.net_connections("inet") == []
        assert options["password"] not in " ".join(process.cmdline())
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        with pytest.raises(redis.AuthenticationError):
            redis.Redis(unix_socket_path=options["path"], retry=None).ping()


def test_it_comes_back_at_the_same_address_with_its_data(tmp_path, group):
    with RedisServer(tmp_path, group) as server, redis.Redis.from_url(server.url) as client:
        client.set("kept", "yes")
        first = server.pid
        os.kill(first, signal.SIGKILL)

        wait_until(lambda: server.pid != first)
        assert wait_until(lambda: read(server.url, "kept")) == b"yes"


def test_a_server_that_keeps_failing_to_write_is_restarted_ever_more_slowly(
    tmp_path, group, caplog
):
    with RedisServer(tmp_path, group) as server:
        starts = {}

        def fail_a_write():
            with suppress(redis.ConnectionError, ProcessLookupError):
                starts.setdefault(pid := server.pid, time.monotonic())
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
                with redis.Redis.from_url(server.url) as client:
                    if client.info("server")["process_id"] == pid:
                        client.set("large", bytes(100_000))
            return len(starts) == 5

        wait_until(fail_a_write)

    assert max(starts.values()) - min(starts.values()) > 0.25 + 0.5 + 1
    assert f"could not write to the disk that holds {tmp_path}, which has " in caplog.text


@pytest.mark.parametrize(
    "tail",
    [
        b"*3\r\n$3\r\nSET\r\n$4\r\nto",
        b"*1\r\n$5\r\nMULTI\r\n*3\r\n$3\r\nSET\r\n$4\r\ntorn\r\n$1\r\n1\r\n",
        b"*3\r\n$3\r\nSET\r\n" + bytes(4096),
        bytes(4096),
    ],
    ids=["half a command", "half a transaction", "half, then zeros", "zeros"],
)
def test_a_torn_last_write_does_not_stop_a_restart(tmp_path, group, tail):
    log = log_with_one_write(tmp_path, group)
    log.write_bytes(log.read_bytes() + tail)

    with RedisServer(tmp_path, group) as server:
        assert (read(server.url, "kept"), read(server.url, "torn")) == (b"yes", None)


def test_damage_before_the_end_is_reported_and_left_alone(tmp_path, group):
    log = log_with_one_write(tmp_path, group)
    damaged = b"rubbish" + log.read_bytes()
    log.write_bytes(damaged)

    with pytest.raises(SetupError, match="redis-check-aof"), RedisServer(tmp_path, group):
        pass
    assert log.read_bytes() == damaged


@pytest.mark.parametrize(
    ("version", "alone", "used"),
    [
        ("7.0.15", True, True),
        ("6.2.6", True, False),
        ("7.0.15", False, False),
        ("7.2.0", False, True),
    ],
)
def test_a_server_on_path_is_used_if_it_is_recent(tmp_path, monkeypatch, version, alone, used):
    program = tmp_path / "redis-server"
    program.write_text(f"#!/bin/sh\necho Redis server v={version} sha=0:0\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert (redis_program.find_redis(alone=alone) == program) is used
