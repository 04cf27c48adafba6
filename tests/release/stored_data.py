"""Writes a data set with this release: `python -m tests.release.stored_data`.

Run it once for each new format version. A data set that is committed is never written again.

Release 0.1 made `format-1-backup` and `format-1-export.zip` from `format-1.json`, with
`roost backup` and `roost agents export keeper/a`.
"""

import asyncio
import base64
import json
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import httpx2
import redis

from actors.client import Chat, connect
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.storage.format import VERSION
from actors.storage.redis.keys import Keys
from tests.support.provider import Provider, chunk, says, stream
from tests.support.server import DevServer
from tests.support.waiting import eventually

HERE = Path(__file__).parent
SECRET_KEY = "a-key-for-this-data-set-and-nothing-else"

# These belong to processes or to one machine, and no release reads another's.
_PASSING = ("lease:", "hosts:", "build", "log", "errors", "spans", "trace", "tiers:lease")


@asynccontextmanager
async def keepsake(redis_url, folder, provider, **env):
    model = json.dumps({"default": provider.model()})
    env |= {"ROOST_REDIS_URL": redis_url, "ROOST_SECRET_KEY": SECRET_KEY, "ROOST_MODELS": model}
    with DevServer(HERE / "keepsake", folder, env, ["--no-reload"]) as server:
        async with httpx2.AsyncClient(base_url=server.url, timeout=60, trust_env=False) as http:
            yield server.url, http


def dump(redis_url):
    with redis.Redis.from_url(redis_url) as store:
        keys = sorted(key.decode() for key in store.keys("roost:keepsake:*"))
        kept = [key for key in keys if not key.partition("{app}:")[2].startswith(_PASSING)]
        return {key: _read(store, key) for key in kept}


def _text(data):
    return base64.b64encode(data).decode()


def _read(store, key):
    """The commands that write the key again, each without the key."""
    match store.type(key):
        case b"string":
            commands = [[b"SET", store.get(key)]]
        case b"hash":
            commands = [[b"HSET", *pair] for pair in sorted(store.hgetall(key).items())]
        case b"set":
            commands = [[b"SADD", member] for member in sorted(store.smembers(key))]
        case b"zset":
            scored = store.zrange(key, 0, -1, withscores=True)
            commands = [[b"ZADD", repr(score).encode(), member] for member, score in scored]
        case b"stream":
            entries = store.xrange(key)
            commands = [[b"XADD", id, *sum(fields.items(), ())] for id, fields in entries]
    return [" ".join([verb.decode(), *map(_text, values)]) for verb, *values in commands]


def load(redis_url, data):
    with redis.Redis.from_url(redis_url) as store, store.pipeline() as pipeline:
        for key, commands in data.items():
            for verb, *values in (command.split(" ") for command in commands):
                pipeline.execute_command(verb, key, *map(base64.b64decode, values))
        pipeline.execute()


def load_set(version, redis_url, objects):
    """Put a data set in a Redis, in place of any other, and in the folder `objects`."""
    data = json.loads((HERE / f"format-{version}.json").read_text())
    for key, text in data.pop("objects", {}).items():
        (objects / key).parent.mkdir(parents=True, exist_ok=True)
        (objects / key).write_bytes(base64.b64decode(text))
    with redis.Redis.from_url(redis_url) as store:
        for key in store.keys("roost:keepsake:*"):
            store.delete(key)
    load(redis_url, data)


def is_cold(redis_url, agent):
    with redis.Redis.from_url(redis_url) as store:
        return store.hexists(Keys("keepsake").head(agent), "cold")


async def _fill(url, http, provider):
    (await http.put("/_roost/api/secrets/KEPT", json={"value": "still secret"})).raise_for_status()
    (await http.post("/_roost/api/gateway/keys", json={"name": "kept"})).raise_for_status()
    (await http.post("/agents/keeper/a", headers={"Idempotency-Key": "k"})).raise_for_status()
    call = {"index": 0, "id": "c", "function": {"name": "refund", "arguments": '{"amount": 5}'}}
    provider.script(says("Hello."), stream(chunk({"tool_calls": [call]}, "tool_calls"), "[DONE]"))
    async with connect(url, "talker", "a") as talker, Chat(talker) as chat:
        await chat.send("Hi.")
        await chat.send("A refund, please.")
    async with connect(url, "keeper", "a") as keeper:
        await keeper.call("fill", f"{url}/mcp")
        await eventually(lambda: keeper.call("everything"), lambda all: "outputs" in all["kv"])
    await eventually(lambda: http.get("/waiting"), lambda answer: answer.json() == 2)
    await asyncio.sleep(2)  # The gateway writes its log in the background.


async def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessGroup() as group,
        RedisServer(Path(folder), group) as store,
    ):
        objects = Path(folder, "objects")
        env = {"KEEPSAKE_WRITING": "1", "ROOST_STORAGE__URL": str(objects)}
        async with Provider() as provider:
            start = partial(keepsake, store.url, Path(folder, "data"), provider, **env)
            async with start(ROOST_STORAGE__HOT_BYTES="1") as (url, http):
                await _fill(url, http, provider)
                for agent in ("talker/a", "keeper/a", "receiver/prompt"):
                    await eventually(partial(is_cold, store.url, agent))
            # This leaves one agent in Redis, with an image and with changes in the log.
            async with start() as (url, http), connect(url, "keeper", "a") as keeper:
                await keeper.call("everything")
        files = sorted(path for path in objects.rglob("*") if path.is_file())
        saved = {str(path.relative_to(objects)): _text(path.read_bytes()) for path in files}
        with redis.Redis.from_url(store.url) as client:
            client.hdel(
                Keys("keepsake").of_app("tiers"), "location"
            )  # It is a path of this machine.
        data = dump(store.url) | {"objects": saved}
        (HERE / f"format-{VERSION}.json").write_text(json.dumps(data, indent=0) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
