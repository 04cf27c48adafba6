"""The rules of the commit. The store in memory must keep them as the one on Redis does."""

import asyncio
import secrets

import pytest

from actors.agent.clock import Clock
from actors.errors import SetupError
from actors.storage.changes import HEAD, NEVER, Changes, size_of
from actors.storage.format import open_format
from actors.storage.redis.store import RedisStore
from actors.storage.store import Commit
from actors.testing.store import MemoryStore

AGENT = "lab/a {b}:c"


@pytest.fixture
async def redis_store(redis_url):
    store = RedisStore(redis_url, secrets.token_hex(4), wait_seconds=5)
    yield store
    store.close()


@pytest.fixture(params=["redis", "memory"])
def store(request, redis_store):
    return redis_store if request.param == "redis" else MemoryStore(Clock())


def writing(part="kv", **fields):
    changes = Changes()
    changes.update(part, fields)
    return changes


async def test_the_size_of_a_part_counts_every_field(store):
    fields = {f"é{number}": bytes(number) for number in range(1500)}
    await store.claim(AGENT, "host", "token", fenced=None)
    await store.commit([Commit(AGENT, "token", 1, writing(**fields))])

    assert await store.size(AGENT, "kv") == sum(size_of(*each) for each in fields.items())
    assert await store.size(AGENT, "jobs") == 0


async def test_a_commit_needs_the_token_and_the_next_number(store):
    await store.claim(AGENT, "host", "token", fenced=None)

    async def verdict(token, sequence, value):
        return bool((await store.commit([Commit(AGENT, token, sequence, writing(k=value))]))[0])

    assert await verdict("token", 1, b"first")
    assert await verdict("token", 1, b"a repeat, which writes nothing")
    assert not await verdict("token", 3, b"a gap")
    assert not await verdict("other", 2, b"a stranger")
    assert store.read(AGENT, "kv", ["k"]) == [b"first"]


async def test_a_former_owner_is_refused_and_its_batch_goes_on(store):
    await store.claim(AGENT, "old", "old token", fenced=None)
    await store.claim("lab/b", "old", "b token", fenced=None)
    assert await store.claim(AGENT, "new", "new token", fenced=None) == ("old", None)
    assert (await store.claim(AGENT, "new", "new token", fenced="old")).head is not None

    verdicts = await store.commit(
        [
            Commit(AGENT, "old token", 1, writing(k=b"stale")),
            Commit("lab/b", "b token", 1, writing(k=b"fine")),
        ]
    )

    assert list(map(bool, verdicts)) == [False, True]
    assert store.read(AGENT, "kv", ["k"]) + store.read("lab/b", "kv", ["k"]) == [None, b"fine"]


async def test_one_of_many_racing_claims_wins(store):
    claims = [store.claim(AGENT, f"host {n}", f"token {n}", fenced=None) for n in range(20)]

    assert sum(claim.head is not None for claim in await asyncio.gather(*claims)) == 1


async def test_a_commit_may_have_more_fields_than_lua_can_unpack(store):
    await store.claim(AGENT, "host", "token", fenced=None)
    fields = {str(n): b"%d" % n for n in range(10_000)}

    await store.commit([Commit(AGENT, "token", 1, writing(**fields))])

    assert store.read(AGENT, "kv", list(fields)) == list(fields.values())


async def test_the_indexes_follow_the_commit(store):
    for agent, due in (("lab/b", 20), ("lab/a", 10), ("other/a", NEVER)):
        changes = Changes()
        changes.due, changes.listed = due, True
        await store.claim(agent, "host", "token", fenced=None)
        await store.commit([Commit(agent, "token", 1, changes)])

    assert await store.due(15) == [("lab/a", 10)]
    assert await store.agents(prefix="lab/", after="", limit=9) == ["lab/a", "lab/b"]
    assert await store.agents(prefix="", after="lab/a", limit=1) == ["lab/b"]


async def test_a_commit_that_would_fail_midway_writes_nothing(redis_store):
    await redis_store.claim(AGENT, "host", "token", fenced=None)
    await redis_store.connection.call("SET", redis_store.keys.of_agent(AGENT, "kv"), "not a hash")
    changes = writing(k=b"1")
    changes.put(HEAD, "state", b"{}")

    assert await redis_store.commit([Commit(AGENT, "token", 1, changes)]) == [0]
    assert redis_store.read(AGENT, HEAD, ["state"]) == [None]


async def test_data_of_another_format_is_refused_untouched(redis_store):
    key = redis_store.keys.of_app("format")
    await redis_store.connection.call("SET", key, "99 future")

    with pytest.raises(SetupError, match="has format '99 future'"):
        await open_format(redis_store)

    assert await redis_store.connection.call("KEYS", redis_store.keys.of_app("*")) == [key.encode()]
