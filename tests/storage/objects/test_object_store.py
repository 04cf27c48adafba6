import asyncio
import errno
import os
import shutil
import subprocess
import sys

import pytest

from actors.errors import SetupError
from actors.settings.loader import load_settings
from actors.storage.objects.bucket import IN_MEMORY
from actors.storage.objects.layout import agent_prefix, files_prefix, objects_at
from actors.storage.objects.store import ObjectMissing, ObjectStoreUnavailable
from tests.support.server import free_port


@pytest.fixture(params=["memory", "folder", pytest.param("s3", marks=pytest.mark.slow)])
def url(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").new_url()
    return IN_MEMORY if request.param == "memory" else str(tmp_path / "a" / "b")


@pytest.fixture
async def objects(url):
    await (store := objects_at(url)).create()
    return store


async def pieces(*values):
    for value in values:
        if isinstance(value, Exception):
            raise value
        yield value


async def keys(objects, prefix=""):
    return [each.key async for each in objects.list(prefix)]


async def test_an_object_reads_back_whole_in_ranges_and_in_pieces(objects):
    data = os.urandom(11_000_000)
    await objects.put("a/large", pieces(data[:10], b"", data[10:7_000_000], data[7_000_000:]))
    await objects.put("a/empty", pieces())
    await objects.put("a/small", b"hello")

    assert await objects.get("a/large") == objects.read("a/large") == data
    assert await objects.size("a/large") == len(data)
    assert await objects.get("a/empty") == b""
    assert [each async for each in objects.stream("a/empty")] == []
    ranges = [(1, 3), (2, None), (2, 99), (2, 2)]
    assert [await objects.get("a/small", *each) for each in ranges] == [b"el", b"llo", b"llo", b""]
    streamed = [each async for each in objects.stream("a/large", 5, 10_000_000)]
    assert (len(streamed), b"".join(streamed)) == (3, data[5:10_000_000])


async def test_a_missing_object_is_an_error(objects):
    for attempt in (objects.get, objects.size, lambda key: asyncio.to_thread(objects.read, key)):
        with pytest.raises(ObjectMissing, match="a/absent is missing"):
            await attempt("a/absent")


async def test_an_upload_whose_source_fails_leaves_nothing(objects):
    with pytest.raises(ConnectionResetError):
        await objects.put("a/b", pieces(bytes(6_000_000), ConnectionResetError()))

    assert await objects.is_empty()


async def test_all_of_an_agent_is_deleted_by_its_prefix(objects):
    agents = ["lab/a", "lab/A", "lab/a/b", "lab/..", "lab/" + "é" * 256, "lab-2/a"]
    for agent in agents:
        await objects.put(agent_prefix(agent) + "data", b"1")
        await objects.put(files_prefix(agent) + "file", b"2")

    await objects.delete_prefix(agent_prefix("lab/a"))
    await objects.delete([agent_prefix("lab/a") + "data"])

    assert [len(await keys(objects, agent_prefix(each))) for each in agents] == [0, 2, 2, 2, 2, 2]
    assert len(await keys(objects)) == 10


async def test_writes_and_deletions_in_one_folder_do_not_disturb_each_other(tmp_path):
    objects = objects_at(str(tmp_path))

    async def churn(key):
        for _ in range(40):
            await objects.put(key, b"1")
            await objects.delete([key])

    await asyncio.gather(*(churn(f"a/b/c/{number}") for number in range(4)))
    assert list(tmp_path.iterdir()) == []


async def test_a_folder_that_comes_and_goes_while_it_is_made_does_not_fail_a_write(
    tmp_path, monkeypatch
):
    real, races = os.mkdir, [FileExistsError(errno.EEXIST, "File exists")]

    def mkdir(*arguments):
        if races:  # Another writer has made it, and a deletion has removed it again.
            raise races.pop()
        real(*arguments)

    objects = objects_at(str(tmp_path))
    monkeypatch.setattr(os, "mkdir", mkdir)
    await objects.put("a/b", b"1")
    assert await objects.get("a/b") == b"1"

    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    with pytest.raises(ObjectStoreUnavailable):
        await objects.put("link/b", b"1")


async def test_a_folder_that_is_gone_is_unavailable_and_not_empty(tmp_path):
    await (objects := objects_at(str(tmp_path / "mounted"))).create()
    await objects.put("a/b", b"1")
    shutil.rmtree(tmp_path / "mounted")

    for attempt in (objects.get("a/b"), objects.put("a/b", b"1"), objects.is_empty()):
        with pytest.raises(ObjectStoreUnavailable):
            await attempt


@pytest.mark.slow
async def test_a_bucket_that_is_gone_is_unavailable_and_not_empty(s3, monkeypatch):
    with pytest.raises(ObjectStoreUnavailable) as raised:
        await objects_at("s3://absent/a").get("b")
    assert "NoSuchBucket" in raised.value.reason

    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(ObjectStoreUnavailable) as raised:
        await objects_at(s3.new_url()).get("b")
    assert "127.0.0.1" in raised.value.reason
    assert "127.0.0.1" not in str(raised.value)


@pytest.mark.slow
async def test_the_endpoint_may_be_set_for_s3_alone(s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3.variables["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{free_port()}")
    await (objects := objects_at(s3.new_url())).put("a", b"1")
    assert await objects.get("a") == b"1"


@pytest.mark.slow
async def test_a_folder_that_was_made_in_a_console_is_empty(s3):
    """Such a folder is an object with no bytes, whose key ends in a slash."""
    url = s3.new_url()
    await asyncio.to_thread(s3.make_folder, url)
    assert await objects_at(url).is_empty()


@pytest.mark.needs("strace")
def test_a_folder_syncs_the_object_and_then_each_folder_above_it(tmp_path):
    program = (
        "import asyncio, sys; from actors.storage.objects.layout import objects_at;"
        "asyncio.run(objects_at(sys.argv[1]).put('a/b', b'1'))"
    )
    trace = ["strace", "-f", "-y", "-e", "trace=fsync,/rename", "-o", tmp_path / "trace"]
    subprocess.run([*trace, sys.executable, "-B", "-c", program, tmp_path], check=True)

    calls = [each for each in (tmp_path / "trace").read_text().splitlines() if "= 0" in each]
    wanted = [".unfinished>)", "rename", f"{tmp_path}/a>)", f"{tmp_path}>)"]
    assert all(mark in call for mark, call in zip(wanted, calls, strict=True))


async def test_the_folders_above_are_synced_again_only_if_they_may_be_new(tmp_path, monkeypatch):
    synced, objects, other = [], objects_at(str(tmp_path)), objects_at(str(tmp_path))
    monkeypatch.setattr("actors.storage.objects.folder.sync", synced.append)

    async def synced_for(key):
        synced.clear()
        await objects.put(key, b"1")
        return synced

    chain = [tmp_path / "a/b", tmp_path / "a", tmp_path]
    assert await synced_for("a/b/1") == chain
    assert await synced_for("a/b/2") == chain[:1]
    await other.delete(["a/b/1", "a/b/2"])
    assert await synced_for("a/b/3") == chain


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("kept/here", "{}/kept/here"), (" S3://b/p/ ", "s3://b/p"), ("gs://b", "gs://b")],
)
def test_the_url_as_people_type_it(tmp_path, typed, meant):
    (tmp_path / "roost.toml").write_text(f"[storage]\nurl = '{typed}'")

    assert load_settings(tmp_path).storage.url == meant.format(tmp_path)


@pytest.mark.parametrize("typed", ["", "https://example.com/b", "s3://", "s3://key:secret@b"])
def test_any_other_url_is_refused(tmp_path, typed):
    (tmp_path / "roost.toml").write_text(f"[storage]\nurl = '{typed}'")

    with pytest.raises(SetupError, match=r"line 2: `storage\.url`: must be a folder, or s3://"):
        load_settings(tmp_path)
