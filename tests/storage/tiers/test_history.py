import shutil
from datetime import UTC, datetime, timedelta

import pytest

from actors import User
from actors.errors import InvalidInput, SetupError, StoredDataError, UserError
from actors.ingress.admin.agents import staging
from actors.storage.changes import HEAD, NEVER, Changes
from actors.storage.objects.layout import files_prefix
from actors.storage.objects.store import ObjectStoreUnavailable
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.store import Commit, StoreUnavailable
from actors.storage.tiers import identity
from actors.storage.tiers.cuts import Cut
from actors.storage.tiers.identity import open_tiers
from actors.storage.tiers.past import moment_of
from actors.storage.tiers.restore import AppRestore
from tests.storage.tiers.kit import Notebook, admin, app, having, object_keys
from tests.support.tiers import all_objects, faulty_store
from tests.support.waiting import eventually

ADA, BOB = Notebook.named("ada"), Notebook.named("bob")
HOUR, DAY = 3600, 86400


async def written(roost, *texts, agent=ADA):
    """Write each in an epoch of its own, and return their moments."""
    moments = []
    for text in texts:
        await agent.write(text)
        moments.append(await roost.cut())
    return moments


async def points(roost, agent="notebook/ada", **params):
    page = (await admin(roost, "agent/history", agent, **params)).raise_for_status().json()
    return [(moment_of(datetime.fromisoformat(p["at"])), p["changed"]) for p in page["points"]]


async def lose_redis(roost):
    await roost.stop_archiver()
    await roost.restart()
    await delete_keys(roost, "*")


async def delete_keys(roost, pattern):
    for key in await roost.store.connection.call("KEYS", f"{roost.store.keys.root}{pattern}"):
        await roost.store.connection.call("DEL", key)


async def test_an_agent_goes_back_to_any_moment_and_that_can_be_undone(start, storage_url):
    roost = await start(storage_url)
    first, second, third = await written(roost, "one", "two", "three")
    everything = ["database", "kv", "state"]
    assert await points(roost) == [(third, everything), (second, everything), (first, [])]
    assert await points(roost, limit=1, before=third / 1000) == [(second, everything)]
    await ADA.write("not yet stored")

    undo = (await roost.restore_agent("notebook/ada", third - 1)).json()["undo_at"]
    assert await ADA.read() == having("one", "two")
    assert "restored or imported" in (await points(roost))[0][1]
    await roost.freeze(Notebook, "ada")
    await roost.restore_agent("notebook/ada", undo)
    assert await ADA.read() == having("one", "two", "three", "not yet stored")
    assert "begins at" in (await roost.restore_agent("notebook/ada", first - 1)).text
    assert "future" in (await roost.restore_agent("notebook/ada", "2999-01-01T00:00:00Z")).text
    assert (await roost.restore_agent("notebook/nobody", first)).status_code == 404


async def test_a_restored_agent_keeps_its_jobs_and_runs_and_repeats_no_send(roost):
    manager = User("m", roles=["manager"])
    await ADA.claim()
    [waiting] = await eventually(lambda: app.approvals(manager))
    await ADA.later("job", 1000)
    await ADA.tell("bob", "first")
    then = await roost.cut()
    await ADA.tell("bob", "second")
    await eventually(BOB.read, having("first", "second"))

    assert (await roost.restore_agent("notebook/ada", then)).is_success
    await ADA.tell("bob", "third")
    await eventually(BOB.read, having("first", "second", "third"))
    await app.approvals.approve(waiting.id, by=manager)
    await eventually(ADA.read, having("approved"))
    await roost.advance(1000)
    await eventually(ADA.read, having("approved", "job"))


async def test_a_copy_has_the_data_but_no_jobs_and_leaves_the_agent_alone(roost):
    await ADA.later("job", 1000)
    first, _ = await written(roost, "one", "two")

    copied = await roost.restore_agent("notebook/ada", first, name="bob")
    assert copied.json() == {"id": "notebook/bob", "undo_at": None}
    assert (await BOB.read(), await ADA.read()) == (having("one"), having("one", "two"))
    assert (await admin(roost, "agent", "notebook/bob")).json()["jobs"] == []
    for taken in ("ada", "bob"):
        assert (await roost.restore_agent("notebook/ada", first, name=taken)).status_code == 409


async def test_history_is_thinned_to_hours_after_a_day_and_then_expires(roost):
    roost.pass_time(HOUR - roost.clock.now() % HOUR)
    await written(roost, "born")
    for hour in range(3):
        await written(roost, *(f"{hour}-{number}" for number in range(20)))
        roost.pass_time(HOUR - roost.clock.now() % HOUR)
    end = int(roost.clock.now() * 1000)
    await roost.freeze(Notebook, "ada")
    await roost.tidy()
    assert len(await points(roost)) == 61

    roost.pass_time(2 * DAY)
    await roost.tidy()
    assert [moment for moment, _ in await points(roost)][:-1] == [
        end - n * HOUR * 1000 for n in range(3)
    ]
    assert await roost.is_cold(Notebook, "ada")
    await roost.restore_agent("notebook/ada", end - 1, name="bob")
    assert (await BOB.read())[0] == "1-19"

    roost.pass_time(29 * DAY)
    await roost.tidy()
    assert len(await points(roost)) == len(await object_keys(roost, "notebook/ada")) == 1
    assert "begins at" in (await roost.restore_agent("notebook/ada", end - 1)).text
    assert (await ADA.read())[0] == "2-19"


async def test_the_size_of_history_follows_what_changed(roost):
    async def size():
        await roost.tidy()
        return sum([each.size async for each in roost.objects.list("")])

    await ADA.fill(5)
    before = await size()
    for number in range(20):
        await written(roost, str(number))
        await roost.archiver.fold_log()

    assert 5_000_000 < before < 5_300_000
    assert await size() - before < 20 * 2 * 4096


async def test_with_history_days_at_0_agents_leave_but_keep_no_history(start):
    roost = await start(storage={"history_days": 0})
    await ADA.put("key", "overwritten")
    first = await roost.cut()
    await ADA.put("key", "present")
    await roost.freeze(Notebook, "ada")
    await roost.tidy()

    assert b"overwritten" not in b"".join((await all_objects(roost.objects)).values())
    assert "begins at" in (await roost.restore_agent("notebook/ada", first)).text
    with pytest.raises(InvalidInput, match="begins at"):
        await roost.restore_app(first)


@pytest.mark.parametrize("is_made_again", [False, True])
async def test_destroy_leaves_no_byte_and_no_restore_brings_it_back(
    start, storage_url, is_made_again
):
    roost = await start(storage_url)
    await written(roost, "kept", agent=BOB)
    [first] = await written(roost, "private-1")
    await roost.freeze(Notebook, "ada")
    await written(roost, "private-2", "private-3")
    await ADA.end()
    if is_made_again:
        await ADA.write("new")
    await roost.tidy()

    stored = await all_objects(roost.objects)
    assert not [key for key, data in stored.items() if b"private" in data or "/undo-" in key]
    assert not (await roost.restore_agent("notebook/ada", first)).is_success
    await roost.restore_app(first)
    assert not await roost.store.exists("notebook/ada")
    assert await BOB.read() == having("kept")
    if not is_made_again:
        await delete_keys(roost, "*:ada:*")  # As its head does after an hour.
        roost.pass_time(HOUR)
        await roost.tidy()
        assert await object_keys(roost, "notebook/ada") == []


@pytest.mark.parametrize("is_made_again", [False, True])
async def test_a_restore_that_is_under_way_does_not_undo_a_destroy(
    roost, monkeypatch, is_made_again
):
    async def destroy_first(*arguments):
        await ADA.end()
        if is_made_again:
            await ADA.write("new")
        await add_pages(*arguments)

    add_pages = staging.Staging.add_pages
    monkeypatch.setattr(staging.Staging, "add_pages", destroy_first)
    [then] = await written(roost, "private")

    assert (await roost.restore_agent("notebook/ada", then)).status_code == 404
    assert await ADA.read() == (having("new") if is_made_again else having())


async def test_an_agent_destroyed_while_the_store_was_away_for_hours_stays_destroyed(roost):
    await written(roost, "private")
    await roost.tidy()
    await ADA.end()
    await eventually(lambda: roost.store.owner("notebook/ada"), None)
    await delete_keys(roost, "*:ada:head")
    await roost.cut()
    await roost.archiver.fold_log()
    await lose_redis(roost)
    await roost.restore_app(int(roost.clock.now() * 1000))

    assert not await roost.store.exists("notebook/ada")
    await roost.tidy()
    assert b"private" not in b"".join((await all_objects(roost.objects)).values())


async def test_the_whole_app_goes_back_and_an_agent_made_since_returns_with_the_undo(roost):
    [then] = await written(roost, "one")
    await written(roost, "two")
    await BOB.write("later")

    outcome = await roost.restore_app(then)
    assert await ADA.read() == having("one")
    assert await roost.store.agents(prefix="", after="", limit=9) == ["notebook/ada"]
    roost.pass_time(DAY / 2)
    await roost.tidy()
    await roost.restore_app(outcome.undo)
    assert (await ADA.read(), await BOB.read()) == (having("one", "two"), having("later"))


@pytest.mark.parametrize("end", ["destroy", "expiry"])
async def test_the_history_of_an_agent_that_a_restore_removed_ends_too(roost, end):
    then = await roost.cut()
    await written(roost, "private")
    await roost.restore_app(then)
    assert (await points(roost))[0][1] == ["database", "kv", "state"]

    if end == "destroy":
        assert (await admin(roost, "agent", "notebook/ada", "DELETE")).status_code == 204
    else:
        roost.pass_time(31 * DAY)
    await roost.tidy()
    assert (await admin(roost, "agent/history", "notebook/ada")).status_code == 404
    assert await roost.store.connection.call("TTL", roost.store.keys.head("notebook/ada")) > 0


@pytest.mark.parametrize("then_to", ["the same time", "now"])
async def test_a_restore_that_is_cut_short_keeps_the_app_closed_until_it_is_run_again(
    roost, then_to
):
    await ADA.write("one")
    [then] = await written(roost, "one", agent=BOB)
    await ADA.write("two")
    await written(roost, "two", agent=BOB)
    await roost.tidy()
    bobs = (await object_keys(roost, "notebook/bob"))[0].rpartition("/")[0]

    async def fail_for_bob(verb, key):
        if verb == "put" and key.startswith(bobs):
            await eventually(lambda: roost.is_cold(Notebook, "ada"))
            raise ObjectStoreUnavailable("it is away")

    roost.objects.before = fail_for_bob
    with pytest.raises(ObjectStoreUnavailable):
        await roost.restore_app(then)
    roost.objects.before = None
    await roost.start_archiver()
    with pytest.raises(StoreUnavailable, match="RESTORING"):
        await roost.store.claim("notebook/ada", "host", "token", fenced=None)
    with pytest.raises(SetupError, match="has not finished"):
        await open_tiers(roost.store)

    midway = await roost.cut()
    await roost.restore_app(midway if then_to == "now" else then)
    wanted = having("one", "two") if then_to == "now" else having("one")
    assert await ADA.read() == await BOB.read() == wanted
    await roost.restore_app(midway)
    assert await ADA.read() == await BOB.read() == having("one", "two")


async def test_a_restore_that_was_cancelled_leaves_no_root_for_a_recovery_to_find(roost):
    async def fail_after_the_root(verb, key):
        if verb == "put" and "/root-" in key and "notebook" in key:
            raise ObjectStoreUnavailable("it is away")

    [then, _] = await written(roost, "one", "two")
    await roost.freeze(Notebook, "ada")
    await roost.tidy()
    roost.objects.after = fail_after_the_root
    with pytest.raises(ObjectStoreUnavailable):
        await roost.restore_app(then)
    roost.objects.after = None
    await roost.restore_app(int(roost.clock.now() * 1000) + 1000)
    await roost.tidy()
    await lose_redis(roost)
    await roost.restore_app(int(roost.clock.now() * 1000))

    assert await ADA.read() == having("one", "two")


async def test_a_send_by_an_agent_that_came_and_went_during_a_restore_is_undone(roost):
    async def last_moment_of_serving():
        changes = Changes()
        changes.put("sends", "1", b"a send")
        changes.put(HEAD, "part:sends", b"")
        changes.put(HEAD, "due:sends", b"9e9")
        changes.due = 9e9
        await roost.store.commit([Commit("notebook/eve", "token", 1, changes)])

    then = await roost.cut()
    await written(roost, "later")
    await roost.store.claim("notebook/eve", "host", "token", fenced=None)
    await roost.sleep(Notebook, "ada")
    await roost.stop_archiver()
    roost.pass_time(1)
    await AppRestore(roost.store, last_moment_of_serving, now=roost.clock.now).run(then)

    assert await roost.store.due(NEVER) == []


async def test_the_store_alone_brings_back_agents_their_work_and_the_apps_records(
    start, storage_url
):
    roost = await start(storage_url)
    records, call = RedisAppStore(roost.store), roost.store.connection.call
    await records.swap("keyring", b"", b"keys")
    await records.put("revoked", b"session", 1000)
    await written(roost, "cold", agent=BOB)
    await roost.freeze(Notebook, "bob")
    await ADA.later("job", 100_000)
    await written(roost, "folded")
    await roost.tidy()
    await records.delete("revoked")
    await records.put("session", b"sealed", 1000)
    await call("HSET", roost.store.keys.of_gateway("keys"), "digest", "key")
    await written(roost, "in the log")
    await ADA.write("too late")
    await lose_redis(roost)

    with pytest.raises(SetupError, match="roost restore --at now"):
        await open_tiers(roost.store)
    outcome = await roost.restore_app(int(roost.clock.now() * 1000))
    assert (outcome.problems, outcome.undo) == ([], None)
    assert [await records.get(each) for each in ("keyring", "session", "revoked")] == [
        b"keys",
        b"sealed",
        b"",
    ]
    assert 0 < await call("TTL", roost.store.keys.of_app("shelf:session")) <= 1000
    assert await call("HGETALL", roost.store.keys.of_gateway("keys")) == [b"digest", b"key"]
    assert await BOB.read() == having("cold")
    await roost.advance(100_000)
    await eventually(ADA.read, having("folded", "in the log", "job"))


async def test_damage_stops_a_recovery_unless_it_is_to_be_skipped(roost):
    await written(roost, "unreadable", agent=Notebook.named("eve"))
    await written(roost, "one", agent=BOB)
    await written(roost, "one")
    await roost.tidy()
    await BOB.write("two")
    await written(roost, "two")
    await written(roost, "in a damaged entry")
    damaged = f"log/{roost.archiver.shipper.state.name}"
    await written(roost, "after it")
    for key in (damaged, *await object_keys(roost, "notebook/eve")):
        await roost.objects.put(key, b"damaged")
    await roost.objects.delete(await object_keys(roost, "notebook/bob"))
    await lose_redis(roost)
    now = int(roost.clock.now() * 1000)

    with pytest.raises(StoredDataError, match=r"damaged\. .* --skip-damaged"):
        await roost.restore_app(now)
    outcome = await roost.restore_app(now, skip_damaged=True)
    assert len(outcome.problems) == 3
    assert await ADA.read() == having("one", "two")
    with pytest.raises(StoredDataError, match="missing"):
        await BOB.read()


async def test_a_store_is_refused_unless_it_goes_with_this_redis(roost, start, redis_url, tmp_path):
    async def refusal(url, name=roost.name):
        store = faulty_store(redis_url, name, url)
        store.objects = store.objects if url != "none" else None
        with pytest.raises(SetupError) as raised:
            await open_tiers(store)
        store.close()
        return str(raised.value)

    other = await start(str(tmp_path / "other"))
    shutil.move(tmp_path / "other" / other.name, tmp_path / "other" / roost.name)
    (tmp_path / "empty" / roost.name).mkdir(parents=True)
    (tmp_path / "file").touch()

    assert "Set storage.url" in await refusal("none")
    assert "objects are not in" in await refusal(str(tmp_path / "empty"))
    assert "objects are not in" in await refusal(str(tmp_path / "mistyped"))
    assert "belongs with another Redis" in await refusal(str(tmp_path / "other"))
    assert "cannot be used" in await refusal(str(tmp_path / "file"), "new")


async def test_a_redis_from_an_old_snapshot_is_refused(roost):
    key, call = roost.store.keys.of_app("tiers"), roost.store.connection.call
    old = await call("HGET", key, "log")
    for _ in range(2):
        await written(roost, "later")
        await roost.tidy()
    await call("HSET", key, "log", old)
    stored = await all_objects(roost.objects)

    with pytest.raises(SetupError, match="Redis is older"):
        await open_tiers(roost.store)
    with pytest.raises(SetupError, match="Redis is older"):
        await roost.restore_app(int(roost.clock.now() * 1000))
    assert await all_objects(roost.objects) == stored


async def test_a_copy_of_redis_does_not_share_the_store_with_the_running_app(roost, monkeypatch):
    async def show_life(verb, key):
        if (verb, key) == ("get", "alive"):
            await identity.show_alive(roost.objects.real)

    monkeypatch.setattr(identity, "ALIVE_SECONDS", 0.2)
    key, call = roost.store.keys.of_app("tiers"), roost.store.connection.call
    copied = await call("HGET", key, "log")
    await roost.start_archiver()
    await roost.cut()
    await call("HSET", key, "log", copied)
    await open_tiers(roost.store)  # With no sign of life, this is only a lost confirmation.

    roost.objects.before = show_life
    with pytest.raises(SetupError, match="another copy of this Redis"):
        await open_tiers(roost.store)


async def test_a_recovery_does_not_take_the_store_of_a_running_app(roost, monkeypatch):
    async def show_life(verb, key):
        if (verb, key) == ("get", "alive"):
            await identity.show_alive(roost.objects.real)

    monkeypatch.setattr(identity, "ALIVE_SECONDS", 0.05)
    roost.objects.before = show_life
    before = await roost.objects.get("identity")
    await lose_redis(roost)

    with pytest.raises(SetupError, match="An app is running"):
        await roost.restore_app(int(roost.clock.now() * 1000))
    assert await roost.objects.get("identity") == before


async def test_an_archiver_that_was_replaced_can_change_and_delete_nothing(roost):
    await written(roost, "one")
    old, term = roost.archiver, roost._term.pop_all()
    await roost.start_archiver()
    await written(roost, "two")
    await roost.freeze(Notebook, "ada")
    keys = await object_keys(roost, "notebook/ada")

    for work in (lambda: old.shipper.ship(force=True), old.fold_log, old.tidier.tidy_due):
        roost.pass_time(100)
        with pytest.raises(StoreUnavailable, match="DEPOSED"):
            await work()
    await old.tidier._delete(keys[0].rpartition("/")[0] + "/", set(keys))
    await term.aclose()
    assert await ADA.read() == having("one", "two")


async def test_a_file_content_stays_while_anything_names_it(start):
    async def contents(agent="notebook/ada"):
        await roost.tidy()
        return sorted((await all_objects(roost.objects, files_prefix(agent))).values())

    roost = await start(now=datetime.now(UTC))
    await ADA.attach("a", "old")
    then = await roost.cut()
    await ADA.attach("a", "new")
    with pytest.raises(UserError):
        await ADA.attach("a", "never", fails=True)
    assert (await roost.restore_agent("notebook/ada", then, name="bob")).is_success
    assert await contents() == [b"never", b"new", b"old"]

    await ADA.attach("b", "not yet in the log")
    roost.pass_time(2 * HOUR)
    await roost.archiver.tidier.tidy_due()
    await roost.freeze(Notebook, "ada")
    assert await contents() == [b"new", b"not yet in the log", b"old"]
    assert await BOB.attached("a") == "old"
    assert await BOB.attached("a", of="ada") == "new"
    assert await roost.is_cold(Notebook, "ada")
    roost.pass_time(31 * DAY)
    assert await contents() == [b"new", b"not yet in the log"]
    await ADA.end()
    assert await contents() == []


async def test_the_garbage_of_an_agent_that_never_stops_storing_files_is_collected(start):
    roost = await start(now=datetime.now(UTC))
    with pytest.raises(UserError):
        await ADA.attach("a", "garbage", fails=True)
    await roost.tidy()
    for text in "012":
        await roost.cut()
        await ADA.attach(text, text)
        roost.pass_time(2 * HOUR)
        await roost.archiver.tidier.tidy_due()

    stored = await all_objects(roost.objects, files_prefix("notebook/ada"))
    assert sorted(stored.values()) == [b"0", b"1", b"2"]


@pytest.fixture
async def restored_as_large(start, monkeypatch):
    """Ada's database has just been replaced by one that is staged in the object store."""
    monkeypatch.setattr(staging, "LARGE_PAGES", 0)
    roost = await start(now=datetime.now(UTC) - timedelta(minutes=1))
    [then, _] = await written(roost, "one", "two")
    assert (await roost.restore_agent("notebook/ada", then)).is_success
    return roost


async def test_a_staged_database_survives_being_stored_twice(restored_as_large, monkeypatch):
    async def die_before_clearing_the_marks(*_):
        monkeypatch.undo()
        raise StoreUnavailable("killed")

    roost = restored_as_large
    monkeypatch.setattr(Cut, "clear_marks", die_before_clearing_the_marks)
    with pytest.raises(StoreUnavailable):
        await roost.cut()
    await roost.start_archiver()
    await roost.tidy()
    await roost.restart()

    assert await ADA.read() == having("one")


async def test_an_agent_whose_database_was_once_staged_can_be_stored_again(restored_as_large):
    roost = restored_as_large
    await roost.freeze(Notebook, "ada")
    await ADA.write("all in Redis")
    await roost.objects.delete(await object_keys(roost, "notebook/ada"))
    await roost.tidy()
    await roost.freeze(Notebook, "ada")

    assert await ADA.read() == having("one", "all in Redis")
