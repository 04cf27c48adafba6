"""`roost backup` and `roost restore`, on a running app, real Redis servers and MinIO."""

import asyncio
import gzip
import json
import os
import re
import shlex
import shutil
from contextlib import ExitStack, closing

import httpx2
import pytest
import redis

from actors.client import connect
from actors.errors import InvalidInput, SetupError
from actors.provision import backup
from actors.provision.backup import redis_of, restore_backup
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.settings import Settings
from actors.storage.backup.files import Backup, is_unused, place_at
from actors.storage.format import open_format
from actors.storage.redis.cluster_store import store_at
from tests.faults.rig import APP
from tests.faults.workload import Workload
from tests.storage.servers import Servers
from tests.support.command import roost
from tests.support.paths import REPO
from tests.support.server import DevServer

DOCS = REPO / "docs" / "backup.md"
SHARED = {"ROOST_PLACEMENT": "shared"}
UNFINISHED = shutil.ignore_patterns("*.unfinished")
ODD_NAME = "a b:{c}/é*"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with DevServer(APP, tmp_path_factory.mktemp("served"), SHARED, ["--no-reload"]) as server:
        yield server


@pytest.fixture
def new_redis(tmp_path_factory):
    with ExitStack() as exits:
        group = exits.enter_context(ProcessGroup())
        yield lambda: exits.enter_context(RedisServer(tmp_path_factory.mktemp("redis"), group)).url


async def succeed(*arguments):
    result = await roost(*map(str, arguments))
    assert result.status == 0, result.err
    return result.out


async def refusal(*arguments):
    result = await roost(*map(str, arguments))
    assert (result.status, result.err[:7]) == (1, "error: "), result.err
    return result.err


def contents(*clients):
    """Each key's value and expiry, read with nothing of the backup's code."""
    readers = {
        b"string": lambda client, key: client.get(key),
        b"hash": lambda client, key: client.hgetall(key),
        b"set": lambda client, key: client.smembers(key),
        b"zset": lambda client, key: client.zrange(key, 0, -1, withscores=True),
        b"stream": lambda client, key: client.xrange(key),
    }
    return {
        key: (readers[client.type(key)](client, key), client.pexpiretime(key))
        for client in clients
        for key in client.scan_iter()
        if not key.endswith(b":shelf:backups")  # Each backup notes its own place there.
    }


async def filled(url, app="shop"):
    """An app with every kind of key. Only what a backup leaves out has "passing" in its name."""
    with closing(store_at(url, app, wait_seconds=5)) as store:
        await open_format(store)
        call, keys = store.connection.call, store.keys
        await call("DEL", keys.of_app("secret"))
        for agent in (f"lab/{ODD_NAME}", *(f"lab/{n}" for n in range(20))):
            await call("HSET", keys.of_agent(agent, "head"), "state", b"\x00\xff", "empty", "")
        pages = [value for n in range(5000) for value in (n, os.urandom(8) * 512)]
        await call("HSET", keys.of_agent("lab/1", "pages"), *pages)
        await call("EXPIRE", keys.of_agent("lab/2", "head"), 3600)
        await call("ZADD", keys.of_partition(3, "due"), 1798869600.123456, "lab/3")
        await call("SET", keys.of_app("shelf:session"), "sealed", "EX", 600)
        await call("SADD", keys.of_app("shelf:quota"), *range(100))
        await asyncio.gather(
            *(call("XADD", keys.of_app("shelf:audit"), "*", "e", n) for n in range(70))
        )
        await call("HSET", f"{keys.root}{{gateway}}:keys", "digest", "key")
        await call("HSET", keys.of_app("lease:passing"), "until", 1)
        await call("SET", f"{keys.root}{{gateway}}:cache:passing", 1)


async def restore(place, url):
    await restore_backup(Settings(redis_url=url), await Backup.open(place))


async def back_up(url, place, app=None):
    return await backup.back_up(Settings(redis_url=url), place, app, None)


async def entries_of(place):
    saved = await Backup.open(place_at(str(place)))
    return [entry async for piece in saved.pieces() for entry in piece]


@pytest.mark.slow
async def test_data_is_identical_after_going_to_a_cluster_and_back_through_s3(
    s3, new_redis, tmp_path
):
    first, last = new_redis(), new_redis()
    await filled(first)
    with redis.from_url(first) as client:
        wanted = {key: value for key, value in contents(client).items() if b"passing" not in key}
    (s3.folder / "backups").mkdir(exist_ok=True)
    folder, bucket = (
        place_at(str(tmp_path / "backup")),
        place_at("s3://backups/some day"),
    )

    with Servers(tmp_path) as servers:
        cluster = servers.cluster()
        assert len((await back_up(first, folder)).pieces) == 2
        await restore(folder, cluster)
        assert contents(*servers.clients.values()) == wanted
        assert await is_unused(bucket)
        await back_up(cluster, bucket)
    await restore(bucket, last)

    with redis.from_url(last) as client:
        assert contents(client) == wanted
    assert not await is_unused(bucket)
    with pytest.raises(InvalidInput, match=r"no manifest\.json"):
        await Backup.open(place_at("s3://backups/some"))
    assert "NoSuchBucket" in await refusal("backup", "s3://absent/a")


@pytest.mark.slow
async def test_a_backup_of_a_cluster_is_of_one_moment(tmp_path):
    """One writer counts on each server in turn, so at any moment the counts are a staircase."""
    with (
        Servers(tmp_path) as servers,
        closing(store_at(url := servers.cluster(), "shop", wait_seconds=5)) as store,
    ):
        await open_format(store)

        async def count(rounds):
            for _ in range(rounds):
                for partition in range(12):
                    await store.connection.call("INCR", store.keys.of_partition(partition, "count"))

        await count(1)
        counting = asyncio.create_task(count(10**9))
        places = [place_at(str(tmp_path / f"backup-{n}")) for n in range(3)]
        for place in places:
            await back_up(url, place)
        counting.cancel()

    for place in places:
        found = {each.key: each.values[0] for each in await entries_of(place.location)}
        counts = [int(found[f"{{{partition}}}:count"]) for partition in range(12)]
        assert counts == sorted(counts, reverse=True)
        assert counts[0] - counts[-1] <= 1
    assert counts[0] > 1


async def test_a_damaged_backup_leaves_no_app_to_start_and_a_good_one_can_follow(
    new_redis, tmp_path
):
    source, target = new_redis(), new_redis()
    await filled(source)
    await filled(source, "other")
    with pytest.raises(InvalidInput, match="one of: other, shop"):
        await back_up(source, place_at(str(tmp_path / "good")))
    await back_up(source, place_at(str(tmp_path / "good")), "shop")
    shutil.copytree(tmp_path / "good", tmp_path / "bad")
    os.truncate(tmp_path / "bad" / "000001.msgpack.gz", 100)

    with pytest.raises(InvalidInput, match=r"000001\.msgpack\.gz of the backup is missing or dam"):
        await restore(place_at(str(tmp_path / "bad")), target)
    with closing(store_at(target, "shop", wait_seconds=5)) as store:
        with pytest.raises(SetupError, match="has not finished"):
            await open_format(store)
        await store.connection.call(
            "SET", left := store.keys.of_app("shelf:left"), "by the first try"
        )
        await restore(place_at(str(tmp_path / "good")), target)
        assert await store.connection.call("EXISTS", left) == 0
        assert await store.connection.call("KEYS", "roost:other:*") == []
        await open_format(store)


def test_on_a_head_the_commands_use_the_clusters_redis(tmp_path, monkeypatch):
    (tmp_path / "variables.json").write_text(json.dumps({"ROOST_REDIS_URL": "unix:///head"}))
    monkeypatch.setenv("ROOST_NODE_FOLDER", str(tmp_path))

    with redis_of(tmp_path, None, may_create=True) as settings:
        assert (settings.redis_url, settings.storage.url) == ("unix:///head", None)


@pytest.mark.slow
async def test_an_app_saved_under_load_finishes_its_work_once_when_restored(server, tmp_path):
    saved, data = tmp_path / "backup", tmp_path / "data"
    secret = f"{server.url}/_roost/api/secrets/TOKEN"
    httpx2.put(secret, json={"value": "a stored secret"}, trust_env=False).raise_for_status()
    async with Workload(server.url, 1, ["account/a", "account/b"]).running() as workload:
        before = {agent: await workload.ask(agent, "read") for agent in workload.histories}
        await succeed("backup", saved, APP, "--data-dir", server.data_dir)
        await workload.recovered()
    assert await workload.faults() == []

    key = (server.data_dir / "secret.key").read_text().strip()
    raw = b"".join(gzip.decompress(path.read_bytes()) for path in saved.glob("*.gz"))
    assert key.encode() not in raw + (saved / "manifest.json").read_bytes()
    assert b"a stored secret" not in raw
    assert b"TOKEN" in raw
    assert any(each.key.endswith(":due") for each in await entries_of(saved))
    assert {path.stat().st_mode & 0o077 for path in (saved, *saved.rglob("*"))} == {0}

    await succeed("restore", saved, APP, "--data-dir", data)
    with DevServer(APP, data, SHARED | {"ROOST_SECRET_KEY": key}, ["--no-reload"]) as restored:
        after = Workload(restored.url, 2, before)
        rows = {agent: (await workload.ask(agent, "effects"))["row"] for agent in before}
        for agent, least in before.items():
            assert least <= await after.ask(agent, "read") < len(rows[agent])
        assert await after.faults_after_restore(rows) == []
        assert "another secret key" not in restored.output()


@pytest.mark.slow
async def test_a_copy_of_a_running_apps_folder_is_saved_and_not_the_app(
    server, tmp_path, monkeypatch
):
    async with connect(server.url, "counter", "copied") as counter:
        await counter.call("add", "before")
        copy = shutil.copytree(server.data_dir, tmp_path / "copy", ignore=UNFINISHED)
        await counter.call("add", "after")

    await succeed("backup", tmp_path / "saved", APP, "--data-dir", copy)

    [head] = [each for each in await entries_of(tmp_path / "saved") if ":copied:head" in each.key]
    assert b'{"count":1}' in head.values

    links = shutil.copytree(
        server.data_dir, tmp_path / "links", copy_function=os.link, ignore=UNFINISHED
    )
    assert "already running" in await refusal("backup", tmp_path / "b", APP, "--data-dir", links)
    monkeypatch.setenv("ROOST_REDIS_URL", server.redis_url)
    assert "data of its own" in await refusal("backup", tmp_path / "b", APP, "--data-dir", copy)


@pytest.mark.slow
async def test_one_agent_goes_back_while_the_app_serves(server, tmp_path):
    where = (APP, "--data-dir", server.data_dir, "--agent", agent := f"counter/{ODD_NAME}")
    async with connect(server.url, "counter", ODD_NAME) as counter:
        await counter.call("add", "saved")
        await succeed("backup", tmp_path, *where)
        await counter.call("add", "later")

        assert "exists" in await refusal("restore", tmp_path, "--url", server.url)
        assert await counter.call("read") == 2
        await succeed("restore", tmp_path, "--replace", "--url", server.url)
        await counter.wait_for_state(lambda state: state == {"count": 1})

    assert json.loads((tmp_path / "manifest.json").read_text())["agent"] == agent
    keys = [each.key for each in await entries_of(tmp_path) if each.kind != "object"]
    assert [key.rpartition(":")[2] for key in keys] == ["head"]
    assert "has no agent counter/b" in await refusal(
        "restore", tmp_path, "--agent", "counter/b", "--url", server.url
    )
    assert "is not empty" in await refusal("backup", tmp_path, *where)


@pytest.mark.slow
async def test_the_documented_commands(server, s3, tmp_path, monkeypatch):
    (s3.folder / "backups").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOST_URL", server.url)
    monkeypatch.setenv("ROOST_DATA_DIR", str(server.data_dir))
    async with connect(server.url, "recorder", "ada") as recorder:
        await recorder.call("add", "saved")
    commands = re.findall(r"^roost ((?:backup|restore) .*)", DOCS.read_text(), re.M)
    assert len(commands) == 4

    for command in commands:
        await succeed(*shlex.split(command.replace("account/", "recorder/")))

    assert "already has the app" in await refusal("restore", "backups/monday")
    assert "no agent a/b" in await refusal("backup", "other", "--agent", "a/b")
    assert "no data in" in await refusal("backup", "other", "--data-dir", "absent")
    await succeed("backup", "of-a-stopped-app", "--data-dir", "restored")


@pytest.mark.parametrize(
    "typed", ["s3://b/day#2", "s3://b/p?region=eu", "s3://key:secret@b", "s3://"]
)
def test_a_place_that_a_bucket_would_read_otherwise_is_refused(typed):
    with pytest.raises(InvalidInput, match="BUCKET/PREFIX"):
        place_at(typed)
