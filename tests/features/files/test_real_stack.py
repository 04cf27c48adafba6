"""Files under the real `roost dev`, on a folder and on a real S3 server, while processes die."""

import asyncio
import hashlib
import json
import os
import signal

import pytest

from actors.client import connect
from actors.errors import OutcomeUnknown
from tests.features.files.kit import DRIVE, MIB, noise
from tests.support.command import roost
from tests.support.server import DevServer

pytestmark = pytest.mark.slow

DATA = noise(20 * MIB)


@pytest.fixture(scope="module", params=["folder", "s3"])
def server(request, tmp_path_factory):
    env = {}
    if request.param == "s3":
        s3 = request.getfixturevalue("s3_server")
        env = s3.variables | {"ROOST_STORAGE__URL": s3.new_url()}
    with DevServer(DRIVE, tmp_path_factory.mktemp("data"), env, ["--no-reload"]) as server:
        yield server


@pytest.fixture
def command(server):
    async def run(*args, status=0):
        result = await roost("agents", *map(str, args), "--url", server.url)
        assert result.status == status, result
        return result.out if status == 0 else result.err

    return run


async def test_an_upload_outlives_the_agents_process(server):
    async def body():
        yield DATA[: 10 * MIB]
        os.kill(pid, signal.SIGKILL)
        yield DATA[10 * MIB :]

    async with connect(server.url, "drive", "killed") as drive:
        pid = await drive.call("pid")
        file = await drive.files.upload("a", body())

        assert file.sha256 == await drive.call("hash_of", "a") == hashlib.sha256(DATA).hexdigest()
        assert len(await drive.call("journal")) == 1


async def test_a_power_cut_keeps_what_was_acknowledged_and_nothing_half_done(server, tmp_path):
    async def body():
        yield DATA[: 15 * MIB]
        await asyncio.to_thread(server.kill_everything)
        yield DATA[15 * MIB :]

    (on_disk := tmp_path / "source").write_bytes(DATA)
    async with connect(server.url, "drive", "cut") as drive:
        await drive.files.upload("a", b"old")
        await drive.call("take_in", "b", str(on_disk))
        with pytest.raises(OutcomeUnknown):
            await drive.files.upload("a", body())
    await asyncio.to_thread(server.start)

    files = connect(server.url, "drive", "cut").files
    assert (await files.read("a"), await files.read("b")) == (b"old", DATA)


async def test_the_commands(server, command, tmp_path):
    (source := tmp_path / "Bericht März.pdf").write_bytes(DATA)
    (folder := tmp_path / "saved").mkdir()
    assert "There is no agent" in await command("upload", "drive/cli", source, status=1)
    async with connect(server.url, "drive", "cli") as drive:
        await drive.call("write", "..\\../escape", "text")

    await command("upload", "drive/cli", source, "reports/")
    await command("download", "drive/cli", "reports/Bericht März.pdf", folder)
    await command("download", "drive/cli", "..\\../escape", folder)

    assert (folder / source.name).read_bytes() == DATA
    assert (folder / "escape").read_text() == "text"
    assert "exists" in await command("download", "drive/cli", "..\\../escape", folder, status=1)
    assert "No such file" in await command("upload", "drive/cli", tmp_path / "absent", status=1)
    await command("delete-file", "drive/cli", "..\\../escape")
    _, row = (await command("files", "drive/cli")).splitlines()
    assert row.startswith("20,971,520  20")
    assert row.endswith("application/pdf  reports/Bericht März.pdf")
    assert json.loads(await command("files", "drive/cli", "reports", "--json"))["size"] == len(DATA)
