"""The commands that export, erase and restore a user's agents, against the app in this process."""

import asyncio
import io
import secrets
import shutil
import time
from contextlib import closing
from functools import partial

import httpx2
import pytest
import typer

from actors import cli
from actors.client.network import Endpoint
from actors.errors import InvalidInput, RoostError
from actors.provision.backup import back_up, restore_backup
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.security.hashing import full_hash
from actors.settings import Settings
from actors.storage.backup.erasures import mark_backups, write_marks
from actors.storage.backup.files import Backup, place_at
from actors.storage.erasures import Erasure, Erasures
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.cluster_store import store_at
from actors.testing import Sandbox
from tests.ingress.users.diary.app import Diary, Room, app
from tests.ingress.users.kit import ADA, API, BOB
from tests.support.tiers import TieredSandbox


@pytest.fixture
def commands_for(monkeypatch, capsys, tmp_path):
    """A command has a thread and a loop of its own, and its requests go to the sandbox's."""

    def commands_for(roost):
        loop = asyncio.get_running_loop()

        async def forward(request):
            sent = roost.http.request(
                request.method, request.url.raw_path.decode(), content=request.content
            )
            answer = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(sent, loop))
            return httpx2.Response(answer.status_code, content=answer.content)

        async def command(*args):
            await asyncio.to_thread(cli.app, list(args), standalone_mode=False)
            return capsys.readouterr().out

        endpoint = partial(Endpoint.__init__, transport=httpx2.MockTransport(forward))
        monkeypatch.setattr(Endpoint, "__init__", lambda *args, **given: endpoint(*args, **given))
        monkeypatch.chdir(tmp_path)
        return command

    return commands_for


@pytest.fixture
async def roost():
    async with Sandbox(app) as roost:
        await Diary.named(ADA).write("words")
        await Room.named("hall").run_count()
        await roost.settle()
        yield roost


@pytest.fixture
async def command(roost, commands_for):
    return commands_for(roost)


async def test_they_say_how_much_is_the_users(command, monkeypatch, capsys):
    assert "has 3 agents and 2 runs." in await command("users", "export", ADA, "a.zip")
    with_room = await command("users", "export", ADA, "b.zip", "--agent", "room/hall")
    assert "has 4 agents and 2 runs." in with_room
    assert "No agent or run" in await command("users", "export", f"diary/{ADA}", "c.zip")
    assert "No agent or run" in await command("users", "erase", "Adda", "--yes")

    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    with pytest.raises(typer.Abort):
        await command("users", "erase", ADA)
    assert f"has 3 agents and 2 runs. Erase '{ADA}'?" in capsys.readouterr().err


async def test_a_further_agent_must_exist(roost, command):
    for args in (("export", ADA), ("erase", ADA, "--yes")):
        with pytest.raises(RoostError, match="There is no agent room/typo"):
            await command("users", *args, "--agent", "room/typo")
    for method, route in (("GET", "export"), ("POST", "erase")):
        answer = await roost.http.request(method, f"{API}/user/{route}?id={ADA}&agent=room/typo")
        assert answer.status_code == 404

    assert await Erasures(roost.secrets.app_store).since(0) == []


async def test_a_name_that_ends_in_a_slash_is_a_folder(roost, command, tmp_path):
    files = (await roost.connect(Diary, ADA)).files
    await files.upload("notes/a.txt", b"text")

    await command("agents", "download", f"diary/{ADA}", "notes/a.txt", "new/")

    assert (tmp_path / "new" / "a.txt").read_bytes() == b"text"
    with pytest.raises(InvalidInput, match="is a folder"):
        await files.download("notes/a.txt", "other/")


@pytest.mark.slow
async def test_a_backup_that_was_moved_does_not_bring_an_erased_user_back(
    exits, commands_for, tmp_path
):
    group = exits.enter_context(ProcessGroup())
    url = exits.enter_context(RedisServer(tmp_path / "redis", group)).url
    roost = await exits.enter_async_context(TieredSandbox(app, url, str(tmp_path / "objects")))
    command = commands_for(roost)
    for user in (ADA, BOB):
        await Diary.named(user).write("words")
    await back_up(Settings(redis_url=url), place_at("backup"), roost.name, None)
    shutil.move("backup", "moved")
    await app.erase_user(ADA)

    with pytest.raises(RoostError, match="has been erased since this backup"):
        await command("restore", "moved", "--agent", f"diary/{ADA}")
    assert not await roost.store.exists(f"diary/{ADA}")
    with pytest.raises(RoostError, match=r"exists\. Pass --replace"):
        await command("restore", "moved", "--agent", f"diary/{BOB}")
    assert "Restored" in await command("restore", "moved", "--agent", f"diary/{BOB}", "--replace")

    await Diary.named(ADA).write("She is back.")
    await back_up(Settings(redis_url=url), place_at("later"), roost.name, None)
    assert "Restored" in await command("restore", "later", "--agent", f"diary/{ADA}", "--replace")


@pytest.mark.slow
async def test_a_whole_app_from_a_moved_backup_erases_the_user_again(exits, tmp_path):
    group = exits.enter_context(ProcessGroup())
    urls = [exits.enter_context(RedisServer(tmp_path / name, group)).url for name in "abcd"]
    roost = await exits.enter_async_context(TieredSandbox(app, urls[0], str(tmp_path / "objects")))
    await Diary.named(ADA).write("words")
    for name in ("moved", "copied"):
        await back_up(Settings(redis_url=urls[0]), place_at(str(tmp_path / name)), roost.name, None)
    shutil.move(tmp_path / "moved", tmp_path / "there")
    shutil.copytree(tmp_path / "copied", tmp_path / "copy")
    orders = [Erasure(full_hash(ADA), [], time.time())]
    await mark_backups(RedisAppStore(roost.store), orders)  # These are what an erasure does.
    await write_marks(roost.objects, orders)
    await back_up(Settings(redis_url=urls[0]), place_at(str(tmp_path / "moved")), roost.name, None)

    async def restored(name, url):
        settings = Settings(redis_url=url).with_storage_url(tmp_path / secrets.token_hex(4))
        found = await restore_backup(settings, await Backup.open(place_at(str(tmp_path / name))))
        with closing(store_at(url, roost.name, wait_seconds=5)) as store:
            pending = await Erasures(RedisAppStore(store)).pending()
        return [each.id for each in pending], found.is_complete

    assert await restored("there", urls[1]) == ([orders[0].id], True)
    shutil.rmtree(tmp_path / "objects")
    assert await restored("copy", urls[2]) == ([orders[0].id], True)
    assert await restored("there", urls[3]) == ([], False)
