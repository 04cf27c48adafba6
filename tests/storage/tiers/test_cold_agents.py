import asyncio
import io
import json
import zipfile

import pytest

from actors import User
from actors.cli.commands import agents as commands
from actors.errors import StoredDataError, Unavailable
from actors.ingress.admin.storage_health import BEHIND_SECONDS, backlog_of, check_object_store
from actors.storage.changes import LARGE_PAGES
from actors.storage.objects.store import ObjectMissing, ObjectStoreUnavailable
from actors.storage.tiers import archiver, thaw
from actors.storage.tiers.identity import check_pair, open_tiers
from tests.storage.tiers.kit import Notebook, admin, app, having, keys_in_redis, object_keys
from tests.support.waiting import eventually

ADA = Notebook.named("ada")


async def test_an_idle_agent_leaves_only_a_stub_and_comes_back_whole(start, storage_url):
    roost = await start(storage_url)
    await ADA.write("one")
    await ADA.fill(1)
    await roost.sleep(Notebook, "ada")
    await roost.cut()
    roost.pass_time(3599)
    await roost.archiver.evictor.make_room()
    assert not await roost.is_cold(Notebook, "ada")
    roost.pass_time(1)
    await roost.archiver.evictor.make_room()

    assert await keys_in_redis(roost, "notebook/ada") == ["head"]
    assert sorted(roost.store.fields("notebook/ada", "head")) == ["cold", "image", "life"]
    assert await roost.store.connection.call("TTL", roost.store.keys.head("notebook/ada")) == -1
    await ADA.write("two")
    await roost.freeze(Notebook, "ada")
    assert await ADA.read() == having("one", "two")
    assert await ADA.query("PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    assert await roost.store.connection.call("TTL", roost.store.keys.head("notebook/ada")) == -1


async def test_jobs_sends_sockets_and_idempotency_keys_reach_a_cold_agent(roost):
    def post():
        return roost.http.post("/agents/notebook/ada", headers={"Idempotency-Key": "k"})

    client = await roost.connect(Notebook, "ada")
    await ADA.later("job", 100_000)
    assert (await post()).json() == 1
    await roost.freeze(Notebook, "ada")
    assert (await post()).json() == 1
    [part] = [key for key in await keys_in_redis(roost, "notebook/ada") if "idempotency" in key]
    key = roost.store.keys.of_agent("notebook/ada", part)
    assert await roost.store.connection.call("TTL", key) > 0

    await roost.freeze(Notebook, "ada")
    await Notebook.named("bob").tell("ada", "send")
    await client.wait_for_state(lambda state: state["text"] == "send")
    await roost.freeze(Notebook, "ada")
    await roost.advance(100_000)
    await client.wait_for_state(lambda state: state["text"] == "job")
    assert await ADA.read() == having("by HTTP", "send", "job")


async def test_a_waiting_run_leaves_and_its_approval_brings_it_back(roost):
    manager, run = User("m", roles=["manager"]), f"roost-run/{await ADA.claim()}"
    await eventually(lambda: app.approvals(manager))

    async def leaves():
        await roost.restart()
        await roost.freeze(Notebook, "ada")
        return await keys_in_redis(roost, run) == ["head"]

    await eventually(leaves)
    [waiting] = await app.approvals(manager)
    await app.approvals.approve(waiting.id, by=manager)
    await eventually(ADA.read, having("approved"))
    await eventually(leaves)
    assert (await roost.http.get("/_roost/api/workflows/runs")).text.count('"complete"') == 1


async def test_lists_show_and_export_read_a_cold_agent_where_it_is(roost):
    async def views():
        export = zipfile.ZipFile(io.BytesIO((await admin(roost, "agent/export", id)).content))
        shown = [(await admin(roost, path, id)).json() for path in ("agent", "agent/kv", "agents")]
        document = json.loads(export.read("agent.json")) | {"exported_at": ""}
        return shown, document, export.read("database.sqlite")

    id = "notebook/ada"
    await ADA.write("one")
    await ADA.fill(1)
    await ADA.later("job", 10**7)
    await roost.sleep(Notebook, "ada")
    hot = await views()
    await roost.freeze(Notebook, "ada")
    detail, _, listing = hot[0]
    detail["cold"] = listing["agents"][0]["cold"] = True

    assert await views() == hot
    assert hot[0][0]["kv"]["values"] == {"one": "one"}
    assert await roost.is_cold(Notebook, "ada")


async def test_in_a_crowded_redis_idle_agents_leave_early_and_a_busy_one_stays(start, tmp_path):
    roost = await start(storage={"hot_bytes": 1}, placement="shared")
    await ADA.write("idle")
    await Notebook.named("bob").write("busy")
    busy = asyncio.ensure_future(Notebook.named("bob").wait(str(tmp_path / "go")))

    async def leaves():
        await roost.cut()
        await roost.archiver.evictor.make_room()
        return await roost.is_cold(Notebook, "ada")

    await eventually(leaves)
    assert roost.is_awake(Notebook, "bob") and not await roost.is_cold(Notebook, "bob")
    (tmp_path / "go").touch()
    await busy


async def test_an_agent_whose_host_has_died_leaves_too(roost):
    await ADA.write("one")
    await roost.crash(Notebook, "ada")
    await roost.freeze(Notebook, "ada")

    assert await roost.store.owner("notebook/ada")
    assert await ADA.read() == having("one")


async def test_a_change_that_was_not_marked_is_not_lost(roost):
    await ADA.write("one")
    await roost.sleep(Notebook, "ada")
    await roost.cut()
    await roost.store.connection.call(
        "HSET", roost.store.keys.of_agent("notebook/ada", "kv"), "x", 1
    )
    await roost.freeze(Notebook, "ada")

    assert (await ADA.read())[1] == ["one", "x"]


async def test_a_return_that_is_cut_short_starts_over(roost, monkeypatch):
    monkeypatch.setattr(thaw, "_BATCH_BYTES", 1)
    await ADA.write("one")
    await ADA.fill(3)
    await roost.freeze(Notebook, "ada")
    blocks = 0

    async def crash_late(verb, key):
        nonlocal blocks
        if (blocks := blocks + ("block-" in key)) == 10:
            roost.objects.before = None
            assert "pages" in await keys_in_redis(roost, "notebook/ada")
            await roost.crash(Notebook, "ada")

    roost.objects.before = crash_late
    assert await ADA.read() == having("one")
    assert blocks == 10
    assert await ADA.query("PRAGMA integrity_check") == [{"integrity_check": "ok"}]


async def test_a_return_that_fails_leaves_only_the_stub_in_redis(roost, monkeypatch):
    async def fail_late(verb, key):
        if "pages" in await keys_in_redis(roost, "notebook/ada"):
            raise ObjectMissing(key)

    monkeypatch.setattr(thaw, "_BATCH_BYTES", 1)
    await ADA.write("one")
    await ADA.fill(3)
    await roost.freeze(Notebook, "ada")
    roost.objects.before = fail_late
    with pytest.raises(StoredDataError):
        await ADA.read()

    assert await keys_in_redis(roost, "notebook/ada") == ["head"]
    roost.objects.before = None
    assert await ADA.read() == having("one")


async def test_a_return_that_redis_has_forgotten_is_not_committed_to(roost, monkeypatch):
    async def lost_in_a_failover(*_):
        monkeypatch.undo()

    await ADA.write("one")
    await roost.freeze(Notebook, "ada")
    monkeypatch.setattr(thaw.Thaw, "_send", lost_in_a_failover)
    await ADA.put("two", "two")
    await roost.tidy()
    await roost.restart()

    assert await ADA.read() == ["one", ["one", "two"], ["one"]]


@pytest.mark.parametrize("kind", ["root-", "block-"])
@pytest.mark.parametrize("fault", ["missing", "damaged"])
async def test_a_bad_object_is_an_error_for_its_agent_alone(start, storage_url, kind, fault):
    roost = await start(storage_url)
    await ADA.write("one")
    await ADA.fill(1)
    await Notebook.named("bob").write("other")
    await roost.sleep(Notebook, "bob")
    await roost.freeze(Notebook, "ada")
    key = next(each for each in await object_keys(roost, "notebook/ada") if kind in each)
    data = await roost.objects.get(key)
    await roost.objects.delete([key])
    if fault == "damaged":
        await roost.objects.put(key, data[:-1] + bytes([data[-1] ^ 1]))

    for _ in range(2):
        with pytest.raises(StoredDataError, match=f"notebook/ada cannot be loaded.*{key}.*{fault}"):
            await ADA.write("two")
    assert fault in (await admin(roost, "agent/export", "notebook/ada")).text
    await eventually(lambda: roost.store.flagged("damaged", 5), (1, ["notebook/ada"]))
    assert await Notebook.named("bob").read() == having("other")
    await roost.tidy()
    await roost.objects.put(key, data)
    assert await ADA.read() == having("one")
    await eventually(lambda: roost.store.flagged("damaged", 5), (0, []))


@pytest.mark.parametrize("remedy", ["destroy", "import"])
async def test_an_agent_that_cannot_be_loaded_can_be_destroyed_or_replaced(roost, remedy):
    await ADA.write("saved")
    export = (await admin(roost, "agent/export", "notebook/ada")).content
    await ADA.write("lost")
    await roost.freeze(Notebook, "ada")
    await roost.objects.delete(await object_keys(roost, "notebook/ada"))

    if remedy == "destroy":
        assert (await admin(roost, "agent", "notebook/ada", "DELETE")).status_code == 204
        assert not await roost.store.exists("notebook/ada")
        await ADA.write("saved")
    else:
        address = "/_roost/api/agent/import?id=notebook/ada&replace=true"
        assert (await roost.http.put(address, content=export)).status_code == 204
    assert await roost.store.flagged("damaged", 5) == (0, [])
    await roost.freeze(Notebook, "ada")
    assert await ADA.read() == having("saved")


@pytest.mark.parametrize("lost", ["agents/", "log/"])
async def test_what_is_lost_from_the_store_is_stored_again_from_redis(roost, lost):
    await ADA.write("one")
    await roost.tidy()
    await ADA.write("two")
    await roost.cut()
    await roost.objects.delete_prefix(lost)
    await roost.start_archiver()
    await ADA.write("three")
    await roost.tidy()
    await roost.freeze(Notebook, "ada")

    assert await ADA.read() == having("one", "two", "three")


async def test_with_the_store_away_hot_agents_go_on_and_the_backlog_is_bounded(start):
    roost = await start(limits={"wait_seconds": 0.3})
    await Notebook.named("cold").write("one")
    await roost.freeze(Notebook, "cold")
    await ADA.write("one")
    roost.objects.is_away = True

    for number in range(400):
        await ADA.put(str(number), "passing")
        await ADA.put(str(number), None)
        if number % 50 == 0:
            with pytest.raises(ObjectStoreUnavailable):
                await roost.cut()
    marks = [
        roost.store.keys.of_agent("notebook/ada", f"~{kind}:kv") for kind in ("changed", "sealed")
    ]
    assert sum([await roost.store.connection.call("SCARD", key) for key in marks]) < 140
    with pytest.raises(Unavailable, match="object store is not answering"):
        await Notebook.named("cold").read()
    await roost.archiver._term.attempt("ship", roost.cut)
    await roost.archiver._term.report()
    check = await check_object_store(roost.store)
    assert not check.ok and "it is away" in check.text and "changes of 1 agent" in check.text

    roost.objects.is_away = False
    await roost.freeze(Notebook, "ada")
    assert await ADA.read() == await Notebook.named("cold").read() == having("one")


@pytest.mark.slow
async def test_a_large_database_is_read_in_blocks_and_never_needs_to_be_in_redis(
    start, storage_url
):
    async def pages_in_redis(name="ada"):
        key = roost.store.keys.of_agent(f"notebook/{name}", "pages")
        return await roost.store.connection.call("HLEN", key)

    roost = await start(storage_url, storage={"hot_bytes": 1}, placement="shared")
    await ADA.write("one")
    for _ in range(7):
        await ADA.fill(10)
    await eventually(lambda: admin(roost, "agent", "notebook/ada"), lambda r: "is large" in r.text)
    await ADA.write("two")
    assert await pages_in_redis() > LARGE_PAGES
    then = await roost.cut()
    await roost.archiver.evictor._trim_awake("notebook/ada")
    assert await pages_in_redis() == 1

    await ADA.write("three")
    assert await ADA.query("PRAGMA quick_check") == [{"quick_check": "ok"}]
    await roost.freeze(Notebook, "ada")
    assert await ADA.query("SELECT text FROM notes WHERE id = 1") == [{"text": "one"}]
    assert await pages_in_redis() == 1

    roost.store.cold._reader._blocks.clear()
    roost.objects.is_away = True
    with pytest.raises(Unavailable, match="object store"):
        await ADA.query("UPDATE notes SET text = substr(text, 2) WHERE id = 300")
    roost.objects.is_away = False
    assert await ADA.query("SELECT length(text) n FROM notes WHERE id = 300") == [{"n": 100_000}]

    assert (await roost.restore_agent("notebook/ada", then, name="copy")).is_success
    undo = (await roost.restore_agent("notebook/ada", then)).json()["undo_at"]
    for name in ("ada", "copy"):
        assert await Notebook.named(name).read() == having("one", "two")
        assert await pages_in_redis(name) == 1
        await Notebook.named(name).write("four")
        await roost.freeze(Notebook, name)
        assert await Notebook.named(name).read() == having("one", "two", "four")
    assert (await roost.restore_agent("notebook/ada", undo)).is_success
    assert await ADA.read() == having("one", "two", "three")
    assert await ADA.query("PRAGMA quick_check") == [{"quick_check": "ok"}]
    await roost.tidy()
    undo_sizes = [each.size async for each in roost.objects.list("agents/") if "/undo-" in each.key]
    assert sum(undo_sizes) < 1_000_000
    await ADA.end()
    assert await ADA.read() == having()


async def test_the_commands_tell_a_cold_agent_from_one_that_sleeps(roost, monkeypatch, capsys):
    await ADA.write("one")
    await roost.freeze(Notebook, "ada")
    for name in ("bob", "eve"):
        await Notebook.named(name).write("one")
    await roost.sleep(Notebook, "bob")
    page = (await roost.http.get("/_roost/api/agents")).json()
    shown = [(await admin(roost, "agent", f"notebook/{name}")).json() for name in ("ada", "bob")]

    monkeypatch.setattr(commands, "ask", lambda *_: page)
    commands.list_agents()

    listed = capsys.readouterr().out.splitlines()
    assert listed == ["cold    notebook/ada", "asleep  notebook/bob", "awake   notebook/eve"]
    headings = [next(commands._describe(each)) for each in shown]
    assert headings == ["notebook/ada: cold", "notebook/bob: asleep"]


async def test_the_time_that_an_app_was_stopped_is_no_backlog(roost):
    await ADA.write("one")
    await roost.archiver._term.report()  # By the sandbox's clock, that was 100 days ago.
    await open_tiers(roost.store)
    assert "does not keep up" in (await check_object_store(roost.store)).text

    await roost.stop_archiver()
    await open_tiers(roost.store)
    assert (await check_object_store(roost.store)).ok
    assert (await backlog_of(roost.store)).seconds < BEHIND_SECONDS


async def test_an_archiver_that_finds_nothing_waiting_is_not_behind(roost):
    await ADA.write("one")
    await roost.archiver._term.report()
    await check_pair(roost.store, roost.objects)
    assert not (await check_object_store(roost.store)).ok

    await roost.cut()
    await check_pair(roost.store, roost.objects)
    assert (await check_object_store(roost.store)).ok


async def test_history_slows_down_while_its_disk_is_nearly_full(roost, monkeypatch):
    async def is_stored_in_time(text):
        await ADA.write(text)
        await roost.archiver._check_store()
        await roost.archiver._term.report()
        await roost.archiver._ship_if_due()
        return (await backlog_of(roost.store)).agents == 0

    async def has_no_room(size):
        return False

    monkeypatch.setattr(archiver, "CUT_SECONDS", 0)
    assert await is_stored_in_time("one")
    roost.objects.has_room_for = has_no_room
    assert not await is_stored_in_time("two")
    assert "disk is nearly full" in (await check_object_store(roost.store)).text
    del roost.objects.has_room_for
    assert await is_stored_in_time("three")
