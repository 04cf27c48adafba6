"""The output gate: nothing leaves before what it depends on is stored, nor without a lease."""

import asyncio

import pytest

from actors.agent.clock import Clock
from actors.storage.committer import Committer
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable
from actors.storage.write_buffer import WriteBuffer
from actors.testing.store import MemoryStore


class Lease:
    good = True

    def __init__(self):
        self.waiting = []

    def valid(self):
        return self.good

    def when_renewed(self, callback):
        self.waiting.append(callback)


class Rig:
    def __init__(self):
        self.store, self.lease, self.sent, self.lost = MemoryStore(Clock()), Lease(), [], []
        self.committer = Committer(self.store, self.lease, wait_seconds=0.2)
        self.buffer = WriteBuffer("lab/a", "token", (), self.committer, self.lost.append)

    def write_and_send(self, value):
        self.buffer.put("kv", "k", value)
        self.buffer.after_commit(lambda: self.sent.append(self.store.read("lab/a", "kv", ["k"])[0]))


@pytest.fixture
async def rig():
    rig = Rig()
    await rig.store.claim("lab/a", "host", "token", fenced=None)
    yield rig
    rig.committer.close()


async def test_output_waits_for_its_commit_and_what_is_ready_shares_one(rig):
    commits = []
    rig.store.after_commit = commits.append

    rig.write_and_send(b"1")
    rig.write_and_send(b"2")
    assert rig.sent == []
    assert rig.buffer.read("kv", ["k"], None) == [b"2"]

    await rig.buffer.stored()
    assert (rig.sent, len(commits)) == ([b"2", b"2"], 1)


async def test_even_a_read_waits_while_the_lease_has_run_out(rig):
    rig.lease.good = False
    rig.buffer.after_commit(rig.sent.append, "read")
    assert rig.sent == []

    rig.lease.good = True
    rig.lease.waiting.pop()()
    assert rig.sent == ["read"]


@pytest.mark.parametrize(("has_older", "taken"), [(False, ["new"]), (True, [])])
async def test_output_is_not_given_up_with_a_later_commit_than_its_own(rig, has_older, taken):
    def send(receiver, message):
        rig.sent.append(message)

    rig.lease.good = False
    if has_older:
        rig.buffer.after_commit(send, "router", "old")
    rig.buffer.put("kv", "k", b"1")
    rig.buffer.after_commit(send, "router", "new")

    assert rig.buffer.take_output(send, "router", 8) == taken


async def test_a_refused_commit_ends_the_activation_and_sends_nothing(rig):
    await rig.store.claim("lab/a", "other", "new token", fenced="host")

    rig.write_and_send(b"1")
    await asyncio.wait([asyncio.create_task(rig.buffer.stored())])

    assert (rig.sent, rig.lost) == ([], [None])


async def test_output_that_raises_does_not_lose_a_write_of_the_agent_beside_it(rig):
    await rig.store.claim("lab/b", "host", "token", fenced=None)
    broken = WriteBuffer("lab/b", "token", (), rig.committer, rig.lost.append)
    broken.put("kv", "k", b"1")
    broken.after_commit(lambda: 1 / 0)

    rig.write_and_send(b"1")
    await asyncio.sleep(0.05)
    rig.write_and_send(b"2")
    await asyncio.wait_for(rig.buffer.stored(), 10)

    assert rig.store.read("lab/a", "kv", ["k"]) == [b"2"]
    assert rig.lost == [None]


async def test_a_commit_that_cannot_be_sent_fails_alone(redis_url):
    store, lost = RedisStore(redis_url, "unsendable", wait_seconds=5), []
    committer, buffers = Committer(store, Lease(), wait_seconds=5), []
    for agent in ("lab/a", "lab/b"):
        await store.claim(agent, "host", "token", fenced=None)
        buffers.append(WriteBuffer(agent, "token", (), committer, lost.append))

    buffers[0].put("notes", "half a pair: \ud800", b"1")
    buffers[1].put("notes", "k", b"1")
    await asyncio.wait_for(buffers[1].stored(), 10)

    assert store.read("lab/b", "notes", ["k"]) == [b"1"]
    assert [type(cause) for cause in lost] == [StoreUnavailable]
    store.close()


async def test_a_commit_whose_reply_was_lost_is_repeated_and_applies_once(rig):
    commit, tries = rig.store.commit, []

    async def lose_the_first_reply(commits):
        tries.append(await commit(commits))
        if len(tries) == 1:
            raise StoreUnavailable("cut")
        return tries[-1]

    rig.store.commit = lose_the_first_reply
    rig.write_and_send(b"1")
    await rig.buffer.stored()

    assert (rig.sent, tries, rig.lost) == ([b"1"], [[True], [True]], [])
