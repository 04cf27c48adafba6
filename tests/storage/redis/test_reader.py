"""Blocking reads while Redis is away."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.security.secrets import Vault
from actors.storage.committer import Committer
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.store import RedisStore
from actors.storage.store import ReadFailed
from actors.storage.write_buffer import WriteBuffer
from tests.support.freezing import freeze

# A read that waited this long would pass the test's own time limit.
WAIT_SECONDS = 3600


@pytest.fixture
async def rig(tmp_path):
    with (
        ProcessGroup() as group,
        RedisServer(tmp_path, group) as server,
        closing(RedisStore(server.url, "lab", wait_seconds=WAIT_SECONDS)) as store,
    ):
        await store.connection.call("HSET", store.keys.of_agent("lab/a", "kv"), "k", "1")
        process = psutil.Process(server.pid)
        yield SimpleNamespace(store=store, freeze=lambda: freeze(process), thaw=process.resume)
        process.resume()


async def test_an_event_loop_waits_briefly_and_once_but_a_thread_waits_on(rig):
    rig.freeze()
    in_thread = asyncio.create_task(asyncio.to_thread(rig.store.read, "lab/a", "kv", ["k"]))
    await asyncio.sleep(0)

    with pytest.raises(ReadFailed, match="TimeoutError"):
        rig.store.fields("lab/a", "kv")
    with pytest.raises(ReadFailed, match="has not answered since"):
        rig.store.read("lab/b", "kv", ["k"])

    rig.thaw()
    assert await in_thread == [b"1"]
    await rig.store.claim("lab/a", "host", "token", fenced=None)
    assert rig.store.read("lab/a", "kv", ["k"]) == [b"1"]


async def test_nothing_is_stored_or_sent_after_a_read_has_failed(rig):
    await rig.store.claim("lab/a", "host", "token", fenced=None)
    committer = Committer(rig.store, SimpleNamespace(valid=lambda: True), wait_seconds=5)
    lost, sent = [], []
    buffer = WriteBuffer("lab/a", "token", ["part:kv"], committer, lost.append)
    rig.freeze()

    with pytest.raises(ReadFailed) as failure:
        buffer.read("kv", ["k"], None)
    rig.thaw()
    buffer.put("kv", "k", b"a default, in place of what could not be read")
    buffer.after_commit(sent.append, "done")

    assert await asyncio.to_thread(rig.store.read, "lab/a", "kv", ["k"]) == [b"1"]
    assert (lost, sent) == ([failure.value], [])


async def test_a_secret_keeps_its_last_known_value(rig):
    vault = Vault(RedisAppStore(rig.store), ["k" * 32])
    await vault.open()
    await vault.set("TOKEN", "a stored secret")
    rig.freeze()

    assert vault.get("TOKEN") == "a stored secret"
