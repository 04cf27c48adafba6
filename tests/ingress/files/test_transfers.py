"""Uploads and downloads on a real port, with clients and stores that are slow or that go."""

import asyncio
import os
import socket
from urllib.parse import urlsplit

import httpx2
import pytest

from actors import ClientFiles
from actors.client import connect
from actors.errors import CallFailed, TooMany, Unavailable
from actors.features.files import contents
from actors.ingress.files import download, memory_budget
from actors.ingress.files.memory_budget import MemoryBudget
from tests.features.files.drive.app import Drive
from tests.features.files.kit import MIB, content_keys, noise, pieces
from tests.support.waiting import eventually

FILES = "/agents/drive/a/_files"
A = Drive.named("a")


@pytest.fixture
def raw(exits):
    """Sends the head of a request, on a connection that reads little ahead."""

    async def send(roost, line, *headers):
        link = socket.socket()
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.connect(("127.0.0.1", urlsplit(roost.url).port))
        reader, writer = await asyncio.open_connection(sock=link)
        exits.callback(writer.transport.abort)
        writer.write(
            "\r\n".join([f"{line} HTTP/1.1", "host: localhost", *headers, "", ""]).encode()
        )
        return reader, writer

    return send


def held(roost):
    return lambda: roost._files._budget._total


async def test_a_large_file_goes_up_and_comes_down(on_port, storage_url):
    roost, data = await on_port(storage_url), noise(17 * MIB + 1)

    for body in (data, pieces(data[:5], data[5:])):
        assert (await roost.web.put(f"{FILES}/a", content=body)).json()["size"] == len(data)
        assert (await roost.web.get(f"{FILES}/a")).content == data
    part = await roost.web.get(f"{FILES}/a", headers={"range": f"bytes={MIB - 1}-{9 * MIB}"})

    assert part.content == data[MIB - 1 : 9 * MIB + 1]
    await eventually(held(roost), 0)


async def test_a_file_past_the_limit_is_refused_before_its_body(on_port, raw, tmp_path):
    roost = await on_port()
    too_long = f"content-length: {1024 * MIB + 1}"
    reader, _ = await raw(roost, f"PUT {FILES}/a", too_long, "expect: 100-continue")

    assert (await reader.readline()).startswith(b"HTTP/1.1 413 ")

    (sparse := tmp_path / "sparse").touch()
    os.truncate(sparse, 10**12)
    with pytest.raises(CallFailed, match=r"limits\.file_bytes is 1,073,741,824"):
        await connect(roost.url, "drive", "a").files.upload("a", sparse)


async def test_a_body_of_unknown_length_is_refused_at_the_limit(on_port):
    roost = await on_port(file_bytes=2 * MIB)

    put = await roost.web.put(f"{FILES}/a", content=pieces(*[bytes(MIB)] * 8))

    assert (put.status_code, await roost.store.objects.is_empty()) == (413, True)


async def test_a_client_that_leaves_mid_upload_changes_nothing(on_port, raw, storage_url):
    roost = await on_port(storage_url)
    await A.write("a", "old")
    _, writer = await raw(roost, f"PUT {FILES}/a", f"content-length: {20 * MIB}")
    writer.write(bytes(12 * MIB))
    await writer.drain()
    assert await A.text("a") == "old"  # The agent is not kept waiting.

    writer.close()

    await eventually(held(roost), 0)
    assert await A.text("a") == "old"
    assert len(await content_keys(roost.store.objects, "drive/a")) == 1


async def test_a_slow_upload_ends_at_its_deadline(on_port, raw, monkeypatch):
    monkeypatch.setattr(contents, "UPLOAD_SECONDS", 0.3)
    roost = await on_port()
    reader, writer = await raw(roost, f"PUT {FILES}/a", f"content-length: {9 * MIB}")
    writer.write(bytes(2 * MIB))

    assert (await reader.read()).startswith(b"HTTP/1.1 408")
    assert (await roost.store.objects.is_empty(), held(roost)()) == (True, 0)


async def test_a_slow_store_slows_the_client_and_not_the_agent(on_port, raw):
    async def put(key, data):
        await answers.wait()
        await real(key, data)

    roost, answers = await on_port(), asyncio.Event()
    real, roost.store.objects.put = roost.store.objects.put, put
    reader, writer = await raw(roost, f"PUT {FILES}/a", f"content-length: {40 * MIB}")
    writer.write(bytes(40 * MIB))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(writer.drain(), 0.3)

    assert writer.transport.get_write_buffer_size() > 20 * MIB
    assert await A.paths() == []
    answers.set()
    assert (await reader.readline()).startswith(b"HTTP/1.1 201")


@pytest.mark.parametrize("leaves", [True, False])
async def test_a_download_ends_when_its_client_leaves_or_stalls(on_port, raw, monkeypatch, leaves):
    async def get(*arguments):
        reads.append(arguments)
        return await real(*arguments)

    roost, reads = await on_port(), []
    await roost.web.put(f"{FILES}/a", content=bytes(64 * MIB))
    monkeypatch.setattr(download, "STALL_SECONDS", 60 if leaves else 0.2)
    real, roost.store.objects.get = roost.store.objects.get, get
    reader, writer = await raw(roost, f"GET {FILES}/a")
    await reader.readline()
    if leaves:
        writer.close()

    await eventually(held(roost), 0, seconds=20)
    assert len(reads) < 6


async def test_damage_is_explained_or_else_cuts_the_answer_short(on_port, tmp_path, caplog):
    roost, data = await on_port(), noise(6 * MIB)
    await roost.web.put(f"{FILES}/a", content=data)
    [key] = await content_keys(roost.store.objects, "drive/a")
    await roost.store.objects.put(key, data[:-1] + bytes([data[-1] ^ 1]))

    with pytest.raises(httpx2.RemoteProtocolError):
        await roost.web.get(f"{FILES}/a")
    assert "the file 'a' are damaged" in caplog.text
    with pytest.raises(Unavailable):
        await connect(roost.url, "drive", "a").files.download("a", tmp_path / "saved")
    assert [each.name for each in tmp_path.iterdir()] == ["objects"]

    await roost.store.objects.delete([key])
    got = await roost.web.get(f"{FILES}/a")
    assert (got.status_code, got.json()["code"]) == (500, "stored_data")


@pytest.mark.slow
async def test_a_bucket_that_is_killed_mid_upload_loses_nothing(on_port, s3):
    async def body():
        yield noise(12 * MIB)
        s3.kill()
        yield noise(30 * MIB)

    roost = await on_port(s3.new_url())
    await A.write("a", "old")
    try:
        put = await roost.web.put(f"{FILES}/a", content=body())
        got = await roost.web.get(f"{FILES}/a")
        assert (put.status_code, got.status_code, await A.paths()) == (503, 503, ["a"])
    finally:
        s3.start()

    assert (await roost.web.get(f"{FILES}/a")).text == "old"
    assert (await roost.web.put(f"{FILES}/a", content=noise(6 * MIB))).status_code == 200


async def test_one_user_holds_only_a_share_of_the_ingress(on_port, raw):
    roost = await on_port(wait_seconds=0.3)
    await A.write("a", "text")
    head = f"content-length: {ClientFiles.max_bytes // 100}"
    uploads = [await raw(roost, f"PUT {FILES}/{number}", head) for number in range(10)]

    answers = [asyncio.create_task(reader.readline()) for reader, _ in uploads]
    await eventually(lambda: sum(each.done() for each in answers), 4)

    assert {each.result()[:12] for each in answers if each.done()} == {b"HTTP/1.1 429"}
    assert held(roost)() <= memory_budget.USER_BYTES
    assert (await roost.web.get(f"{FILES}/a")).text == "text"
    assert (await roost.http.put(f"{FILES}/other", content=bytes(9 * MIB))).is_success


async def test_many_users_leave_room_for_newcomers_and_for_small_files(exits):
    async def take(who, megabytes):
        await exits.enter_async_context(budget.hold(who, megabytes * MIB))

    budget = MemoryBudget(0.01)
    for user in "abcde":
        await take(user, 100)
    with pytest.raises(TooMany):
        await take("a", 24)
    await take("f", 150)
    await take("g", 110)
    with pytest.raises(Unavailable):
        await take("h", 24)
    await take("h", 1)


async def test_those_who_wait_go_on_when_there_is_room_and_their_line_is_bounded():
    async def use():
        async with budget.hold("a", MIB):
            await asyncio.sleep(0)

    budget = MemoryBudget(60)
    async with budget.hold("a", memory_budget.USER_BYTES - MIB):
        waiting = [asyncio.create_task(use()) for _ in range(memory_budget.MOST_WAITING)]
        await asyncio.sleep(0)
        with pytest.raises(TooMany):
            await use()

    await asyncio.gather(*waiting)
    assert (budget._total, budget._held, budget._waiting) == (0, {}, {})
