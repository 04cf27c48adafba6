"""An agent's export carries its files."""

import io
import json
import zipfile

import pytest

from actors.testing import Sandbox
from tests.features.files.drive.app import Drive, app
from tests.features.files.kit import MIB, noise

FILES = {
    "reports/q1.pdf": noise(5 * MIB + 1),
    "../..\\escape": b"escape",
    "agent.json": b"not the export's own",
    ".hidden": b"hidden",
    "é" * 500: b"",
}


@pytest.fixture
async def roost():
    async with Sandbox(app) as roost:
        files = (await roost.connect(Drive, "a")).files
        for path, data in FILES.items():
            await files.upload(path, data)
        yield roost


@pytest.fixture
async def members(roost):
    answer = await roost.http.get("/_roost/api/agent/export?id=drive/a")
    with zipfile.ZipFile(io.BytesIO(answer.content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


async def imported(roost, members, folder=""):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(folder + name, data)
    return await roost.http.put("/_roost/api/agent/import?id=drive/b", content=file.getvalue())


def member_of(members, name):
    return next(each for each in members if each.endswith(f"/{name}"))


@pytest.mark.parametrize("folder", ["", "saved/"])
async def test_the_copy_has_the_same_files_and_needs_none_of_the_originals(roost, members, folder):
    listed = await (await roost.connect(Drive, "a")).files.list()
    await roost.store.objects.delete_prefix("")
    litter = {member_of(members, "q1.pdf").replace("q1.pdf", ".DS_Store"): b"litter"}

    assert (await imported(roost, members | litter, folder)).status_code == 204

    files = (await roost.connect(Drive, "b")).files
    assert await files.list() == listed
    assert {path: await files.read(path) for path in FILES} == FILES
    assert not [name for name in members if ".." in name or "\\" in name or len(name) > 200]


async def test_a_file_may_be_edited(roost, members):
    await imported(roost, members | {member_of(members, "escape"): b"a longer text"})

    assert await (await roost.connect(Drive, "b")).files.read("../..\\escape") == b"a longer text"
    [totals] = roost.store.read("drive/b", "file-totals", ["totals"])
    assert json.loads(totals) == {"files": 5, "size": sum(map(len, FILES.values())) + 7}


async def test_an_export_that_lacks_a_file_is_refused(roost, members):
    del members[member_of(members, "q1.pdf")]

    answer = await imported(roost, members)

    assert answer.status_code == 422
    assert "must hold the file 'reports/q1.pdf'" in answer.text
    assert not await roost.store.exists("drive/b")
