"""No byte is left in a real Redis or object store, wherever the erasure is cut short."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from actors import User
from actors.features.workflows.index import list_runs
from actors.ingress.users import eraser
from actors.ingress.users.remains import Remains
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.storage.erasures import Erasures
from actors.storage.objects.store import ObjectStoreUnavailable
from actors.storage.redis.clients import async_options
from actors.storage.redis.info import scan_keys
from actors.storage.redis.store import RedisStore
from actors.storage.tiers.residence import GRACE_SECONDS
from actors.testing import Sandbox
from inference.gateway import Gateway
from inference.gateway.redis_pool import HASH_TAG
from tests.ingress.users.diary.app import Diary, Home, Room, app
from tests.ingress.users.kit import ADA, BOB, WORDS, in_objects, in_redis, in_redis_files
from tests.storage.servers import Servers
from tests.support.tiers import TieredSandbox
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

EDITOR = User("eve", ["editor"])


@pytest.fixture
def redis_folder(tmp_path):
    return tmp_path / "redis"


@pytest.fixture
def own_redis(redis_folder):
    with ProcessGroup() as group, RedisServer(redis_folder, group) as server:
        yield server.url


@pytest.fixture
def start(exits, own_redis, redis_folder, monkeypatch):
    """Ada's words are in cold agents, in history, in the log and in Redis."""
    monkeypatch.setattr(eraser, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(eraser, "_LEASE_SECONDS", 10**8)  # It goes by the clock that tests move.
    monkeypatch.setattr(eraser, "_RETRY_SECONDS", 0.05)

    async def start(url, redis=own_redis):
        roost = await exits.enter_async_context(TieredSandbox(app, redis, url))
        give_remains(roost, exits, redis_folder)
        for user, words in WORDS.items():
            await Diary.named(user).write(words)
            await Home.named(user).create_thread(words)
        await eventually(lambda: app.approvals(EDITOR), lambda found: len(found) == 2)
        await eventually(lambda: list_runs(state="failed"), lambda page: len(page.runs) == 2)
        roost.first = await roost.cut()
        for each in await app.approvals(EDITOR):
            await app.approvals.approve(each.id, by=EDITOR)
        await eventually(lambda: list_runs(state="complete"), lambda page: len(page.runs) == 2)
        await roost.freeze(Home, ADA)
        await roost.archiver.fold_log()
        await Diary.named(ADA).write(WORDS[ADA] + "!")
        await eventually(lambda: app.approvals(EDITOR))
        await roost.cut()
        assert await in_objects(roost.objects, WORDS[ADA])
        return roost

    return start


def give_remains(roost, exits, redis_folder):
    options = {"namespace": "default", "internal_key": "key", "require_key": True}
    gateway = Gateway(roost.settings, redis_url=async_options(roost.store.url, HASH_TAG), **options)
    exits.push_async_callback(gateway._redis.aclose)
    roost._eraser.remains = Remains(roost.store, gateway, redis_folder)


async def erase(roost, after_each_step=None):
    erasures = Erasures(roost.secrets.app_store)
    id = (await app.erase_user(ADA)).id

    async def step():
        with suppress(ObjectStoreUnavailable):
            await roost.archiver.purger.step()
        if roost.archiver.purger._begun[0]:
            roost.pass_time(GRACE_SECONDS / 2)
        if after_each_step:
            await after_each_step()
        return (await erasures.get(id)).finished

    await eventually(step)


async def assert_only_bob_is_left(roost, redis_folder):
    for text in (WORDS[ADA], ADA):
        assert in_redis(roost.store.url, text) == []
        assert await asyncio.to_thread(in_redis_files, redis_folder, text) == []
        assert await in_objects(roost.objects, text) == []
    assert await Diary.named(BOB).read() == [WORDS[BOB], WORDS[BOB], 1, [WORDS[BOB]]]
    assert [thread.title for thread in await Home.named(BOB).list_threads()] == [WORDS[BOB]]
    assert [run.requester for run in (await list_runs()).runs] == [BOB, BOB]


async def test_nothing_is_left_and_a_restore_brings_back_only_the_others(
    start, storage_url, redis_folder
):
    roost = await start(storage_url)

    await erase(roost)

    await assert_only_bob_is_left(roost, redis_folder)
    assert (await roost.restore_app(roost.first)).problems == []
    await assert_only_bob_is_left(roost, redis_folder)
    assert [each.details for each in await app.approvals(EDITOR)] == [{"words": WORDS[BOB]}]
    assert [run.error for run in (await list_runs(state="failed", limit=1)).runs] == [WORDS[BOB]]
    assert (await roost.restore_agent(f"diary/{ADA}", roost.first)).status_code == 404


@pytest.mark.parametrize("failing_write", [1, 2, 4, 8, 16, 24, 32])
async def test_it_finishes_whenever_the_store_and_the_archiver_fail(
    start, tmp_path, redis_folder, failing_write
):
    async def fail_once(verb, key):
        if verb in ("put", "delete") and next(writes) == failing_write:
            has_failed.append(True)
            raise ObjectStoreUnavailable("it is away")

    async def replace_archiver():
        if has_failed == [True]:
            has_failed.append(True)
            await roost.start_archiver()

    roost = await start(str(tmp_path / "objects"))
    writes, has_failed = itertools.count(1), []
    roost.objects.after = fail_once

    await erase(roost, replace_archiver)

    assert has_failed
    await assert_only_bob_is_left(roost, redis_folder)


async def test_an_app_with_no_object_store(exits, own_redis, redis_folder):
    roost = Sandbox(app)
    roost.store = RedisStore(own_redis, "default", wait_seconds=5)
    exits.callback(roost.store.close)
    give_remains(await exits.enter_async_context(roost), exits, redis_folder)
    for user, words in WORDS.items():
        await Home.named(user).create_thread(words)
        await (await roost.connect(Room, "all", user=User(user))).call("submit", words)
    await eventually(lambda: app.approvals(EDITOR), lambda found: len(found) == 2)

    await app.erase_user(ADA)
    await eventually(Erasures(roost.secrets.app_store).pending, [])

    assert in_redis(own_redis, WORDS[ADA]) == []
    assert await asyncio.to_thread(in_redis_files, redis_folder, WORDS[ADA]) == []
    assert [each.details for each in await app.approvals(EDITOR)] == [{"words": WORDS[BOB]}]


async def test_a_redis_cluster(start, tmp_path):
    with Servers(tmp_path) as servers:
        roost = await start(str(tmp_path / "objects"), servers.cluster())

        await erase(roost)

        assert [key async for key in scan_keys(roost.store.connection, "") if ADA in key] == []
        assert await in_objects(roost.objects, WORDS[ADA]) == []
        assert await Diary.named(BOB).read() == [WORDS[BOB], WORDS[BOB], 1, [WORDS[BOB]]]
        await roost.__aexit__(None, None, None)
