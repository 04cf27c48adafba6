"""The files of Roost's own Redis, after a power cut, a slip of the hand, or a large delete."""

import asyncio
import os
import shutil

import pytest
import redis

from actors.errors import SetupError
from actors.provision.backup import back_up
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.settings import Settings
from actors.storage.backup.files import place_at
from actors.storage.format import FORMAT
from tests.support.waiting import wait_until

PAGE, MEGABYTE = 4096, 1024 * 1024
KEYS = {f"key-{n}".encode() for n in range(300)}


@pytest.fixture
def group():
    with ProcessGroup() as group:
        yield group


@pytest.fixture
def folder(tmp_path, group):
    """Half of `KEYS` are in the base file, and the others fill some pages of the log."""
    folder, keys = tmp_path / "redis", sorted(KEYS)
    with RedisServer(folder, group) as server, redis.Redis.from_url(server.url) as client:
        client.mset(dict.fromkeys(keys[:150], "v"))
        client.bgrewriteaof()
        wait_until(lambda: not list(folder.glob("appendonlydir/*.1.*")))
        batch = client.pipeline(transaction=False)
        for key in keys[150:]:
            batch.set(key, "v" * 100)
        batch.execute()
    return folder


def keys_after_start(folder, group):
    with RedisServer(folder, group) as server, redis.Redis.from_url(server.url) as client:
        return set(client.keys())


def refusal(folder, group):
    """The message, once it is clear that the start has left the data as it was."""

    def files():
        return {path: path.read_bytes() for path in folder.glob("appendonlydir/*")}

    before = files()
    with pytest.raises(SetupError) as error:
        keys_after_start(folder, group)
    assert files() == before
    return str(error.value)


def log_in(folder):
    [log] = folder.glob("appendonlydir/*.incr.aof")
    return log


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def transaction(name):
    sets = (command(b"SET", b"%b-%d" % (name, n), b"t" * 500) for n in range(30))
    return command(b"MULTI") + b"".join(sets) + command(b"EXEC")


def without_page(data, number, *, but_before=0):
    start, end = max(number * PAGE, but_before), (number + 1) * PAGE
    return data[:start] + bytes(end - start) + data[end:]


@pytest.mark.parametrize("begins", ["inside a page", "at the start of a page"])
@pytest.mark.parametrize("missing", [0, 1], ids=["first page", "second page"])
def test_a_torn_last_write_is_left_out_and_its_file_is_kept(folder, group, caplog, begins, missing):
    log = log_in(folder)
    synced = log.read_bytes()
    if begins == "at the start of a page":
        padding = PAGE + -len(synced + command(b"SET", b"key-0", b"v" * PAGE)) % PAGE
        synced += command(b"SET", b"key-0", b"v" * padding)
    page = len(synced) // PAGE + missing
    damaged = without_page(synced + transaction(b"torn"), page, but_before=len(synced))
    log.write_bytes(damaged)

    assert keys_after_start(folder, group) == KEYS
    [kept] = folder.glob("*.damaged-*")
    assert kept.read_bytes() == damaged
    assert str(kept) in caplog.text


def test_a_torn_write_may_hold_the_commits_of_several_hosts(folder, group):
    synced = (log := log_in(folder)).read_bytes()
    whole = synced + transaction(b"first") + transaction(b"second")
    log.write_bytes(without_page(whole, len(synced) // PAGE, but_before=len(synced)))

    assert keys_after_start(folder, group) == KEYS


@pytest.mark.parametrize("lost_in", ["commands", "a transaction"])
def test_a_page_lost_before_acknowledged_writes_is_not_taken_for_a_torn_one(folder, group, lost_in):
    data = (log := log_in(folder)).read_bytes()
    if lost_in == "commands":
        log.write_bytes(without_page(data, 1))
    else:
        whole = data + transaction(b"first") + transaction(b"second")
        log.write_bytes(without_page(whole, len(data) // PAGE + 1))

    assert "redis-check-aof" in refusal(folder, group)


@pytest.mark.parametrize("lines", [None, slice(0), slice(1), slice(1, 2)], ids=str)
def test_a_manifest_that_leaves_data_out_is_refused_with_its_repair(folder, group, lines):
    manifest = folder / "appendonlydir" / "appendonly.aof.manifest"
    if lines is None:
        manifest.unlink()
    else:
        manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[lines]))

    message, _, repair = refusal(folder, group).partition("\n")

    assert str(manifest) in message
    manifest.write_text(f"{repair}\n")
    assert keys_after_start(folder, group) == KEYS


def test_a_snapshot_alone_does_not_start_an_empty_app(folder, group):
    with RedisServer(folder, group) as server, redis.Redis.from_url(server.url) as client:
        client.save()
    shutil.rmtree(files := folder / "appendonlydir")

    assert "as appendonly.aof.1.base.rdb" in refusal(folder, group)
    files.mkdir()
    (folder / "dump.rdb").rename(files / "appendonly.aof.1.base.rdb")
    repair = refusal(folder, group).partition("\n")[2]
    (files / "appendonly.aof.manifest").write_text(f"{repair}\n")
    assert keys_after_start(folder, group) == KEYS


def test_a_first_start_that_was_cut_short_can_be_repeated(tmp_path, group):
    keys_after_start(tmp_path, group)
    (tmp_path / "appendonlydir" / "appendonly.aof.manifest").unlink()

    assert keys_after_start(tmp_path, group) == set()


def megabytes_in(folder):
    try:
        return sum(path.stat().st_size for path in folder.rglob("*")) / MEGABYTE
    except FileNotFoundError:  # Redis has just deleted it.
        return float("inf")


@pytest.mark.parametrize("restarts", [False, True], ids=["while it runs", "after a restart"])
def test_the_room_of_deleted_data_comes_back(tmp_path, group, restarts):
    folder = tmp_path / "redis"
    with RedisServer(folder, group) as server, redis.Redis.from_url(server.url) as client:
        client.set("roost:shop:{app}:format", FORMAT)
        client.hset("large", mapping={n: os.urandom(MEGABYTE) for n in range(40)})
        if restarts:
            client.save()  # As a backup by an earlier release did.
        else:
            place = place_at(str(tmp_path / "backup"))
            asyncio.run(back_up(Settings(redis_url=server.url), place, None, None))
        assert megabytes_in(folder) > 40
        client.unlink("large")
        if not restarts:
            wait_until(lambda: megabytes_in(folder) < 1, 30)

    with RedisServer(folder, group) as server, redis.Redis.from_url(server.url) as client:
        wait_until(lambda: megabytes_in(folder) < 1, 30)
        assert set(client.keys()) - {b"roost:shop:{app}:shelf:backups"} == {
            b"roost:shop:{app}:format"
        }
