import json

import pytest
import redis

from actors.client import Chat, connect
from actors.storage.format import VERSION
from tests.release.keepsake.app import app
from tests.release.stored_data import HERE, is_cold, keepsake, load_set
from tests.support.command import roost
from tests.support.provider import Provider, says
from tests.support.waiting import eventually

# Jobs and sends that format 1 may hold call these, by kind. The data set has only some of them.
STORED_METHODS = {
    "keeper": "_on_run_news",
    "talker": "_ask_as_tool _dismiss _on_decision _reply_in_order _stop_answering",
    "tools": "_mcp_continue _mcp_expire",
    "roost-run": "begin child_ended drive parent_left ring",
    "roost-runs": "put remove",
    "roost-approvals": "add remove",
}
KEPT = {
    "count": 1,
    "kv": {"outputs": [2], "word": {"fr": "perchoir à poules"}},
    "notes": [{"text": "kept"}],
    "schedules": ["cron", "date", "interval"],
    "failed": ["On purpose."],
    "servers": ["own"],
    "secret": "still secret",
}


@pytest.mark.parametrize("kind", STORED_METHODS)
def test_every_method_that_stored_work_names_still_exists(kind):
    for name in STORED_METHODS[kind].split():
        assert app.classes[kind].method(name)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
async def test_data_of_each_format_opens_whole_and_its_work_goes_on(version, redis_url, tmp_path):
    """Format 1 had no object store, and goes on without one."""
    load_set(version, redis_url, objects := tmp_path / "objects")
    env = {"ROOST_STORAGE__URL": str(objects)} if version > 1 else {}

    await check_keepsake(redis_url, tmp_path / "data", **env)


@pytest.mark.slow
async def test_a_backup_and_an_export_of_format_1_open_whole(redis_url, tmp_path, monkeypatch):
    async def after(url, http):
        await eventually(lambda: is_cold(redis_url, "talker/a"))
        path = str(HERE / "format-1-export.zip")
        assert (await roost("agents", "import", "keeper/b", path, "--url", url)).status == 0
        await eventually(lambda: is_cold(redis_url, "keeper/b"))
        async with connect(url, "keeper", "b") as keeper:
            assert await keeper.call("everything") == KEPT

    with redis.Redis.from_url(redis_url) as store:
        for key in store.keys("roost:keepsake:*"):
            store.delete(key)
    monkeypatch.setenv("ROOST_REDIS_URL", redis_url)
    monkeypatch.setenv("ROOST_STORAGE__URL", str(tmp_path / "objects"))
    assert (
        await roost("restore", str(HERE / "format-1-backup"), str(HERE / "keepsake"))
    ).status == 0

    await check_keepsake(redis_url, tmp_path / "data", after, ROOST_STORAGE__HOT_BYTES="1")


async def object_store_check(http):
    checks = (await http.get("/_roost/api/checks")).json()
    return next(each["text"] for each in checks if each["name"] == "object-store")


async def check_keepsake(redis_url, folder, after=None, **env):
    async with (
        Provider() as provider,
        keepsake(redis_url, folder, provider, **env) as (url, http),
        connect(url, "keeper", "a") as keeper,
        connect(url, "talker", "a") as talker,
        Chat(talker) as chat,
    ):
        assert await keeper.call("everything") == KEPT
        assert [message["role"] for message in chat.messages] == ["user", "assistant"] * 2
        assert [key["name"] for key in (await http.get("/_roost/api/gateway/keys")).json()] == [
            "kept"
        ]
        for name in ("prompt", "late"):
            async with connect(url, "receiver", name) as receiver:
                await receiver.wait_for_state(lambda state: state["count"] == 7)

        assert (await http.get("/waiting")).json() == 2
        provider.script(says("Done."))
        (await http.post("/approve")).raise_for_status()
        await eventually(lambda: keeper.call("everything"), lambda all: 4 in all["kv"]["outputs"])
        await chat.wait_for(lambda: chat.messages[-1]["parts"][-1].get("text") == "Done.")
        assert "Refunded 5." in json.dumps(chat.messages)
        wanted = "answers" if env else "has no object store"
        await eventually(lambda: object_store_check(http), lambda text: wanted in text)
        if after:
            await after(url, http)
