"""A marker is planted everywhere on a real server, which is killed while it erases the user."""

import asyncio
import json
import zipfile
from pathlib import Path

import httpx2
import pytest

from actors.client import Chat, connect
from actors.errors import RoostError
from tests.ingress.users.kit import ADA, API, BOB, DIARY, WORDS, in_folder, in_redis, in_redis_files
from tests.support.command import roost
from tests.support.identity import bearer
from tests.support.provider import says
from tests.support.server import DevServer
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]  # Each erasure takes over a minute.

ARGS = ["--no-reload", "--sign-in"]


@pytest.fixture
async def env(provider):
    async def echo(request):
        return await says(json.dumps((await request.json())["messages"][-1]))(request)

    provider.script(echo)
    model = provider.model(cache_seconds=3600)
    limits = [{"per": "user", "tokens": 10**9}, {"per": "agent", "requests_per_minute": 1000}]
    return {
        "ROOST_MODELS": json.dumps({"default": model}),
        "ROOST_GATEWAY": json.dumps({"limits": limits}),
    }


async def started(exits, data, env):
    server = await asyncio.to_thread(DevServer(DIARY, data, env, ARGS).start)
    exits.push_async_callback(asyncio.to_thread, server.stop)
    return server


def client(server, user):
    return httpx2.AsyncClient(
        base_url=server.url, headers=bearer(user), trust_env=False, timeout=60
    )


async def admin(server, path):
    async with client(server, "root") as http:
        return (await http.get(f"{API}/{path}")).raise_for_status().json()


async def command(server, *args, status=0):
    result = await roost(*map(str, args), "--url", server.url, "--token", "root")
    assert result.status == status, result
    return result


async def plant(server, user):
    """Return a session's cookie."""
    words = WORDS[user]
    async with connect(server.url, "diary", user, token=user) as diary:
        await diary.call("write", words + " draft")
        await diary.call("write", words)
        await diary.files.upload(f"{words}.txt", words.encode())
        with pytest.raises(RoostError):
            await diary.call("tell_the_world", words)
    async with connect(server.url, "home", user, token=user) as home:
        id = await home.call("create_thread", words)
    async with (
        connect(f"{server.url}/agents/home/{user}/sub/assistant/{id}", token=user) as thread,
        Chat(thread) as chat,
    ):
        assert words in "".join([piece async for piece in chat.send(words).text()])
    await command(server, "agents", "files", f"diary/{user}")
    async with client(server, "root") as http:
        await http.get(f"{API}/agent/_files/{words}.txt", params={"id": f"diary/{user}"})
    async with httpx2.AsyncClient(trust_env=False) as browser:
        await browser.post(f"{server.url}/auth/login", data={"token": user})
        return dict(browser.cookies)


async def has_session(server, cookies):
    async with httpx2.AsyncClient(trust_env=False, cookies=cookies) as browser:
        return (await browser.get(f"{server.url}/auth/me")).is_success


async def places_with(server, text):
    data, url, logs = server.data_dir, server.redis_url, server.run_file["ray"]["logs"]
    return [
        *await asyncio.to_thread(in_redis, url, text),
        *await asyncio.to_thread(in_redis_files, data / "redis", text),
        *await asyncio.to_thread(in_folder, data, text),
        *await asyncio.to_thread(in_folder, Path(logs).resolve(), text),
    ]


async def until_finished(server):
    async def is_finished():
        await asyncio.sleep(0.5)
        return all(each["finished"] for each in await admin(server, "erasures"))

    await eventually(is_finished, seconds=300)


async def assert_only_bob_is_left(server):
    assert await places_with(server, WORDS[ADA]) == []
    words = WORDS[BOB]
    async with connect(server.url, "diary", BOB, token=BOB) as diary:
        assert await diary.call("read") == [words, words, 2, [words, words]]
    async with connect(server.url, "home", BOB, token=BOB) as home:
        assert await home.call("search_threads", words)
    assert len((await admin(server, "workflows/runs"))["runs"]) == 4
    assert words in json.dumps(await admin(server, f"gateway/log?user={BOB}"))


async def test_no_byte_is_left_after_a_kill_nor_after_restoring_a_backup(env, exits, tmp_path):
    server, backup = await started(exits, tmp_path / "data", env), tmp_path / "backup"
    cookies = {user: await plant(server, user) for user in WORDS}
    assert await has_session(server, cookies[ADA])
    await command(server, "agents", "history", f"diary/{ADA}")
    planted = " ".join(await places_with(server, WORDS[ADA]))
    for place in (
        *(":diary:", ":note:", ":home:", ":assistant:", ":roost-run:", ":roost-runs:"),
        *(":roost-approvals:", "{app}:log ", "{app}:log:errors", "audit:reads"),
        *("{gateway}:log", "{gateway}:cache", ".incr.aof", "default/log/", "/files/", "/root-"),
    ):
        assert place in planted
    await eventually(lambda: " ".join(in_redis(server.redis_url, ADA)), lambda k: ":spans" in k)

    await command(server, "users", "export", ADA, tmp_path / "ada.zip")
    with zipfile.ZipFile(tmp_path / "ada.zip") as archive:
        for name in ("model-calls", "log", "errors"):
            assert WORDS[ADA].encode() in archive.read(f"records/{name}.jsonl")
        assert archive.read("records/traces.jsonl")
    assert WORDS[BOB].encode() not in (tmp_path / "ada.zip").read_bytes()
    assert (await roost("backup", str(backup), "--data-dir", str(server.data_dir))).status == 0

    await command(server, "users", "erase", ADA, status=1)  # Nobody confirmed it.
    assert await admin(server, "erasures") == []
    await command(server, "users", "erase", ADA, "--yes", "--no-wait")
    await asyncio.to_thread(server.kill_everything)
    await asyncio.to_thread(server.start)
    await until_finished(server)

    await assert_only_bob_is_left(server)
    with_the_id = await places_with(server, ADA)
    assert [await has_session(server, cookies[user]) for user in (ADA, BOB)] == [False, True]
    assert WORDS[BOB] in json.dumps(await admin(server, f"logs?agent=diary/{BOB}"))
    assert "POST /_roost/api/user/erase about erased:" in json.dumps(await admin(server, "audit"))
    refused = await command(server, "restore", backup, "--agent", f"diary/{ADA}", status=1)
    assert "has been erased" in refused.err
    await command(server, "restore", backup, "--agent", f"diary/{BOB}", "--replace")
    await asyncio.to_thread(server.stop)

    restored = await roost("restore", str(backup), "--data-dir", str(tmp_path / "new"))
    assert "erases them again" in restored.out, restored
    key = (server.data_dir / "secret.key").read_text().strip()
    server = await started(exits, tmp_path / "new", env | {"ROOST_SECRET_KEY": key})
    async with client(server, ADA) as http:
        assert (await http.get(f"/agents/diary/{ADA}/_files/today.txt")).status_code == 403
    await until_finished(server)
    await assert_only_bob_is_left(server)
    assert [await has_session(server, cookies[user]) for user in (ADA, BOB)] == [False, True]
    assert [*with_the_id, *await places_with(server, ADA)] == []
