"""The upgrade from format 1, and the first copy of its agents to an object store."""

import asyncio
import itertools
import time
from contextlib import closing, suppress

import pytest
import redis

from actors.errors import SetupError
from actors.runtime.builds import current
from actors.settings import Settings, StorageSettings
from actors.storage.format import FIRST_FORMAT, FORMAT
from actors.storage.head import COLD, data_in, parts_in
from actors.storage.tiers.archiver import Archiver, Term
from actors.storage.tiers.evictor import NO_HOSTS
from actors.storage.tiers.reader import TieredReader
from tests.release.stored_data import load_set
from tests.support.tiers import faulty_store


class Killed(BaseException):
    pass


async def is_fenced(host):
    return True


async def upgrade_and_evict(store):
    await current.open_data(store, Settings())
    hosts = NO_HOSTS._replace(is_fenced=is_fenced)
    clock = itertools.count(time.time(), 40).__next__
    async with (
        Term.begin(store, time.time(), by_force=True) as term,
        Archiver.open(term, StorageSettings(cold_after=0), hosts, clock) as archiver,
    ):
        await archiver.load_log()
        await archiver.walk()
        await archiver.evictor.make_room()
        await archiver.fold_log()
        await archiver.tidier.tidy_due()


async def contents(store):
    reader = TieredReader(store, store.objects)

    def read(agent, part):
        fields = reader.fields(agent, part)
        return dict(zip(fields, reader.read(agent, part, fields) if fields else (), strict=True))

    found = {}
    for agent in await store.agents(prefix="", after="", limit=1000):
        head = data_in(read(agent, "head"))
        found[agent] = head, {part: read(agent, part) for part in parts_in(head)}
    return found, sorted(await store.due(float("inf")))


def kill_after(store, steps):
    """From that step on, nothing reaches Redis or the object store. Returns the steps left."""
    left, call = [steps], store.connection.call

    async def step(*_):
        left[0] -= 1
        if left[0] < 0:
            raise Killed

    async def counted_call(*command):
        if command[0] not in ("HGET", "HMGET", "HLEN", "GET"):
            await step()
        return await call(*command)

    store.connection.call, store.objects.after = counted_call, step
    return left


@pytest.mark.parametrize("stride", [41, pytest.param(3, marks=pytest.mark.slow)])
async def test_a_kill_at_any_step_loses_nothing(stride, redis_url, tmp_path):
    await kill_at_steps(stride, redis_url, str(tmp_path), tmp_path)


@pytest.mark.slow
async def test_the_same_on_s3(redis_url, s3, tmp_path):
    await kill_at_steps(37, redis_url, s3.new_url(), tmp_path)


async def kill_at_steps(stride, redis_url, place, tmp_path):
    for steps in itertools.count(0, stride):
        load_set(1, redis_url, tmp_path)
        url = f"{place}/{steps}"
        with closing(faulty_store(redis_url, "keepsake", url)) as store:
            before = await contents(store)
            with closing(faulty_store(redis_url, "keepsake", url)) as doomed, suppress(Killed):
                left = kill_after(doomed, steps)
                await upgrade_and_evict(doomed)
            assert await contents(store) == before

            await upgrade_and_evict(store)
            await upgrade_and_evict(store)
            assert await contents(store) == before
            assert all(store.read(agent, "head", [COLD]) == [b""] for agent in before[0])
            assert store.read_key(store.keys.of_app("format")) == FORMAT.encode()
        if left[0] >= 0:
            break
    assert steps > 100 and len(before[0]) > 5


async def test_it_waits_until_release_0_1_has_stopped(redis_url, tmp_path):
    load_set(1, redis_url, tmp_path)
    settings = Settings(redis_url=redis_url, limits={"wait_seconds": 0.2})
    record = b"\x81\xa7address\x83\xa4node\xa1n\xa4host\xa1h\xa4port\x01"
    with (
        closing(current.open_store(settings, "keepsake")) as store,
        redis.from_url(redis_url) as client,
    ):
        lease = store.keys.of_app("lease:old")
        client.hset(lease, mapping={"record": record, "until": time.time() + 600})
        with pytest.raises(SetupError, match=r"Release 0\.1 is still running"):
            await current.open_data(store, settings)
        assert store.read_key(store.keys.of_app("format")) == FIRST_FORMAT.encode()

        opening = asyncio.create_task(current.open_data(store, settings))
        client.hset(lease, "until", time.time())
        await opening
        assert store.read_key(store.keys.of_app("format")) == FORMAT.encode()
