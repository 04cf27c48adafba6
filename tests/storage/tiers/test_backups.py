"""Backups of an app that has cold agents, history and files."""

import asyncio
import secrets
import zipfile
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest

from actors.errors import InvalidInput
from actors.ingress.admin.agents.exporting import copy_out
from actors.provision import backup as provision
from actors.provision.backup import back_up, restore_backup
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.runtime.builds.current import open_store
from actors.settings import Settings
from actors.storage.backup.files import Backup, place_at
from actors.storage.backup.operations import SavedAgent
from actors.storage.changes import PAGES
from actors.storage.format import is_restoring
from tests.storage.tiers.kit import Notebook, admin, having, object_keys

ADA, BOB, EVE = map(Notebook.named, ("ada", "bob", "eve"))


@pytest.fixture(scope="module")
def two_servers(tmp_path_factory):
    """A backup copies all of a server, so these tests do not use the one that others fill."""
    with ExitStack() as exits:
        group = exits.enter_context(ProcessGroup())
        folders = (tmp_path_factory.mktemp("redis") for _ in range(2))
        yield [exits.enter_context(RedisServer(folder, group)).url for folder in folders]


@pytest.fixture
async def roost(start, two_servers):
    """Bob is cold. Ada has pages in her image, changes in the log, and changes only in Redis."""
    roost = await start(redis=two_servers[0])
    await BOB.write("cold")
    await roost.freeze(Notebook, "bob")
    await ADA.write("folded")
    await ADA.fill(1)
    roost.first = await roost.cut()
    await roost.archiver.evictor._trim_awake("notebook/ada")
    assert roost.store.fields("notebook/ada", PAGES) == ["count"]
    await ADA.write("logged")
    roost.second = await roost.cut()
    await ADA.write("marked")
    return roost


async def saved(roost, place, agent=None):
    await back_up(Settings(redis_url=roost.store.url), place_at(str(place)), roost.name, agent)
    return await Backup.open(place_at(str(place)))


async def test_a_restored_app_has_its_cold_agents_history_and_files(
    roost, start, two_servers, storage_url, tmp_path
):
    await EVE.attach("a", "a file")
    backup = await saved(roost, f"{storage_url}-backup")
    await ADA.write("too late")
    settings = Settings(redis_url=two_servers[1], storage={"url": str(tmp_path / "objects")})
    with pytest.raises(InvalidInput, match="already has data"):
        await restore_backup(settings, backup)
    with pytest.raises(InvalidInput, match="has files"):
        await restore_backup(Settings(redis_url=two_servers[1]), backup)

    await restore_backup(settings.with_storage_url(url := f"{storage_url}-new"), backup)
    new = await start(
        url, two_servers[1], name=roost.name, now=datetime.fromtimestamp(roost.clock.now(), UTC)
    )
    assert await new.is_cold(Notebook, "bob")
    await new.freeze(Notebook, "ada")
    assert (await BOB.read(), await EVE.attached("a")) == (having("cold"), "a file")
    assert await ADA.read() == having("folded", "logged", "marked")
    await new.restore_app(roost.second)
    assert await ADA.read() == having("folded", "logged")
    assert (await new.restore_agent("notebook/ada", roost.first)).is_success
    assert await ADA.read() == having("folded")
    assert await ADA.query("PRAGMA integrity_check") == [{"integrity_check": "ok"}]


async def test_with_no_object_store_every_agent_is_loaded_into_redis(roost, two_servers, tmp_path):
    def export(store, agent):
        with copy_out(store, agent, held=False).file as file, zipfile.ZipFile(file) as archive:
            return archive.read("database.sqlite"), archive.read("agent.json").partition(b'"has_')[
                2
            ]

    backup, settings = await saved(roost, tmp_path / "backup"), Settings(redis_url=two_servers[1])
    await restore_backup(settings, backup)

    with closing(open_store(settings, roost.name)) as store:
        for agent in ("notebook/ada", "notebook/bob"):
            alone = await SavedAgent.load(await saved(roost, tmp_path / agent, agent), agent)
            exports = [
                await asyncio.to_thread(export, each, agent) for each in (roost.store, store, alone)
            ]
            assert exports[0] == exports[1] == exports[2]


async def test_objects_are_not_deleted_during_a_backup(roost, tmp_path, monkeypatch):
    async def change_everything(*arguments):
        await BOB.end()
        await ADA.fill(1)
        await roost.tidy()
        return await save_copies(*arguments)

    save_copies = provision.save_copies
    monkeypatch.setattr(provision, "save_copies", change_everything)

    assert (await saved(roost, tmp_path / "backup")).manifest.problems == []


async def test_damage_is_named_when_saving_and_stops_a_restore(roost, two_servers, tmp_path):
    backup = await saved(roost, tmp_path / "backup")
    [root] = await object_keys(roost, "notebook/bob")
    good = (path := tmp_path / "backup" / "objects" / root).read_bytes()
    path.write_bytes(good[:-1])
    settings = Settings(redis_url=two_servers[1], storage={"url": str(tmp_path / "new")})

    with pytest.raises(InvalidInput, match=f"{root} of the backup is missing or damaged"):
        await restore_backup(settings, backup)
    with closing(open_store(settings, roost.name)) as store:
        assert await is_restoring(store)
        path.write_bytes(good)
        await restore_backup(settings, backup)
        assert not await is_restoring(store)

    await roost.objects.put(root, secrets.token_bytes(100))
    [problem] = (await saved(roost, tmp_path / "second")).manifest.problems
    assert problem.startswith("notebook/bob: ") and "damaged" in problem


@pytest.mark.parametrize("remedy", ["destroy", "import"])
async def test_a_backup_is_whole_once_a_damaged_agent_is_gone_or_replaced(roost, tmp_path, remedy):
    export = (await admin(roost, "agent/export", "notebook/bob")).content
    [root] = await object_keys(roost, "notebook/bob")
    await roost.objects.put(root, secrets.token_bytes(100))

    if remedy == "destroy":
        (await admin(roost, "agent", "notebook/bob", "DELETE")).raise_for_status()
    else:
        address = "/_roost/api/agent/import?id=notebook/bob&replace=true"
        (await roost.http.put(address, content=export)).raise_for_status()

    assert (await saved(roost, tmp_path / "backup")).manifest.problems == []
    assert await BOB.read() == (having() if remedy == "destroy" else having("cold"))


async def test_a_file_whose_bytes_are_missing_is_named(roost, tmp_path):
    await EVE.attach("a", "lost")
    [lost] = await object_keys(roost, "notebook/eve")
    await EVE.attach("b", "kept")
    await roost.freeze(Notebook, "eve")
    await roost.objects.delete([lost])

    [problem] = (await saved(roost, tmp_path / "backup")).manifest.problems
    assert problem == f"notebook/eve: The object {lost} is missing from the object store."


@pytest.mark.parametrize("record_in", ["redis", "image", "history"])
async def test_a_file_whose_bytes_are_damaged_is_named(roost, tmp_path, record_in):
    await EVE.attach("a", "sound")
    [key] = await object_keys(roost, "notebook/eve")
    await EVE.attach("b", "kept")
    if record_in == "history":
        await roost.cut()
        await EVE.attach("a", "newer")
    if record_in != "redis":
        await roost.freeze(Notebook, "eve")
    assert (await saved(roost, tmp_path / "before")).manifest.problems == []
    await roost.objects.put(key, b"sOund")

    for place, agent in (("app", None), ("alone", "notebook/eve")):
        problems = (await saved(roost, tmp_path / place, agent)).manifest.problems
        assert problems == [f"notebook/eve: The object {key} is damaged."]
