"""`roost agents` and `roost tail`, on one real `roost dev`."""

import asyncio
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from actors.client import connect
from actors.errors import CallFailed
from tests.apps.ledger.served import api, call, served
from tests.support.command import roost, roost_on_terminal
from tests.support.docs import examples
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
def command(server):
    async def run(*args, status=0, input=b""):
        result = await roost(*map(str, args), "--url", server.url, input=input)
        assert result.status == status, result
        return result.out if status == 0 else result.err

    return run


@pytest.mark.smoke
async def test_agents_are_listed_shown_queried_and_destroyed(server, command):
    call(server, "ledger/shown/é", "add", "\x1b[2Jtwo\nlines")
    call(server, "ledger/shown/é", "later", 3600)
    call(server, "shared-ledger/shown", "add")
    pid = call(server, "ledger/shown/é", "process")[0]
    await command("agents", "sleep", "shared-ledger/shown")

    listed = await command("agents", "list", "SHOWN")
    shown = await command("agents", "show", "ledger/shown/é")
    table = await command(
        "agents", "sql", "ledger/shown/é", "SELECT id, text, ? AS x FROM notes", 7
    )

    assert listed == "awake   ledger/shown/é\nasleep  shared-ledger/shown\n"
    assert f"awake in actor ledger/shown/é, process {pid} at 127.0.0.1" in shown
    assert 'state (version 1): {"count": 1}' in shown
    assert 'add("scheduled") at 20' in shown
    assert table.splitlines()[1].split() == ["1", r'"\u001b[2Jtwo\nlines"', "7"]

    await command("agents", "destroy", "ledger/shown/é", input=b"n\n", status=1)
    await command("agents", "destroy", "ledger/shown/é", input=b"y\n")
    gone = await command("agents", "show", "ledger/shown/é", status=1)
    assert gone == "error: There is no agent ledger/shown/é.\n"


async def test_an_agent_is_restored_from_its_history_as_the_manual_says(server, command):
    async def count(name):
        shown = await command("agents", "show", f"ledger/{name}", "--json")
        return json.loads(shown)["state"]["count"]

    for _ in range(2):
        call(server, "ledger/past-1", "add")
        listed = await command("agents", "history", "ledger/past-1")
    latest, first = listed.splitlines()
    assert "state" in latest and first.endswith("(the earliest that is kept)")

    said = await command("agents", "restore", "ledger/past-1", "--at", first.split()[0])
    assert await count("past-1") == 1
    await command("agents", "restore", "ledger/past-1", "--at", re.search(r"to (\S+)\.$", said)[1])
    assert await count("past-1") == 2
    example = examples("history.md", "sh")[0].replace('"10m ago"', first.split()[0])
    for line in example.splitlines():
        await command(*line.replace("counter/", "ledger/").replace("room-1", "past-1").split()[1:])
    assert await count("past-1") == await count("past-1-copy") == 1
    assert "begins at" in await command(
        "agents", "restore", "ledger/past-1", "--at", "1h ago", status=1
    )


async def test_a_busy_agent_is_exported_edited_and_imported(server, command, tmp_path):
    call(server, "ledger/busy", "add", "larger than a message", 20_000_000)
    folder = tmp_path / "copy"
    async with connect(server.url, "ledger", "busy") as client:
        export = asyncio.create_task(command("agents", "export", "ledger/busy", folder))
        while not export.done():
            await client.call("add")
        await export
    count = json.loads((folder / "agent.json").read_text())["state"]["count"]
    assert "exists" in await command("agents", "export", "ledger/busy", folder, status=1)

    with closing(sqlite3.connect(folder / "database.sqlite")) as tool:
        tool.executescript("PRAGMA journal_mode=wal; INSERT INTO notes (text) VALUES ('edited')")
        await command("agents", "import", "ledger/busy", folder, "--replace")

    assert call(server, "ledger/busy", "counts") == [count, count, count, count + 1]
    check = await command("agents", "sql", "ledger/busy", "PRAGMA integrity_check", "--json")
    assert json.loads(check) == {"integrity_check": "ok"}


async def test_a_zip_is_imported_with_its_schedule(server, command, tmp_path):
    call(server, "shared-ledger/zipped", "add")
    job = call(server, "shared-ledger/zipped", "later", 3600)
    await command("agents", "export", "shared-ledger/zipped", tmp_path / "a.zip")
    assert (tmp_path / "a.zip").stat().st_mode & 0o077 == 0

    await command("agents", "import", "shared-ledger/unzipped", tmp_path / "a.zip")

    assert api(server, "GET", "agent", id="shared-ledger/unzipped")["jobs"][0]["id"] == job
    missing = await command("agents", "import", "ledger/x", tmp_path / "b.zip", status=1)
    assert missing == f"error: Cannot use {tmp_path}/b.zip: No such file or directory.\n"


@pytest.mark.parametrize("kind", ["ledger", "shared-ledger"])
@pytest.mark.smoke
async def test_tail_follows_one_agent_and_keeps_its_text_as_text(server, kind):
    call(server, f"{kind}/tailed", "say", "earlier")
    async with roost_on_terminal("tail", f"{kind}/tailed", "--url", server.url) as terminal:
        await terminal.expect(f"{kind}/tailed: said earlier")
        call(server, f"{kind}/other", "say", "elsewhere")
        call(server, f"{kind}/tailed", "say", "\x1b]0;title\x07 https://x.test/?token=hunter22")
        await terminal.expect(f"WARNING {kind}/tailed: logged \ufffd]0;title")
        terminal.process.send_signal(signal.SIGINT)
        assert await terminal.process.wait() == 0

    assert b"elsewhere" not in terminal.raw
    server.wait_for_output(f"{kind}/other: said elsewhere")
    for text in (terminal.raw.decode(), server.output()):
        assert "\x1b" not in text
        assert "hunter22" not in text


async def test_an_error_is_found_by_its_id_after_its_agent_has_gone(server, command):
    async with connect(server.url, "shared-ledger", "failing") as client:
        with pytest.raises(CallFailed) as failure:
            await client.call("explode")
    error_id = re.search(r"id (\w+)", str(failure.value))[1]
    api(server, "DELETE", "agent", id="shared-ledger/failing")
    wait_until(lambda: api(server, "GET", "logs", agent="shared-ledger/failing")["entries"])

    trace = await command("tail", "--error", error_id)

    assert "ERROR shared-ledger/failing" in trace
    assert trace.endswith("  ZeroDivisionError: a private detail\n")
    assert "no such error" in await command("tail", "--error", "0" * 12, status=1)


def test_the_examples_in_the_docs_run(server, tmp_path):
    def for_ledger(page, language):
        return "".join(examples(page, language)).replace("counter", "ledger")

    (tmp_path / ".roost").symlink_to(server.data_dir)
    env = os.environ | {"ROOST_URL": server.url}
    options = {"cwd": tmp_path, "env": env, "text": True}
    call(server, "ledger/room-1", "add", "from the docs")
    actor = subprocess.check_output(
        [sys.executable, "-c", for_ledger("running.md", "python")], **options
    )
    script = f'roost() {{ "$0" -m actors.cli "$@"; }}\n{for_ledger("cli.md", "sh")}'
    printed = subprocess.check_output(["sh", "-ec", script, sys.executable], **options)

    assert "HostActor" in actor
    assert "1   from the docs" in printed
    assert call(server, "ledger/room-1", "counts") == [1, 1, 1, 0]
