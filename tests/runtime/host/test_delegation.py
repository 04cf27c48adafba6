"""Commits that an agent's own host leaves to the ingress, however late or badly that makes them."""

import asyncio
import random

import pytest
from pydantic import BaseModel

from actors import Agent, App, rpc
from actors.runtime.routing import router
from actors.settings import Settings
from actors.testing import Sandbox


class Count(BaseModel):
    count: int = 0


class Counter(Agent[Count]):
    @rpc
    def increment(self) -> int:
        self.state.count += 1
        self.broadcast(str(self.state.count))
        return self.state.count

    @rpc
    def flood(self) -> None:
        for _ in range(100):
            self.increment()

    @rpc
    def note(self) -> None:
        self.kv["note"] = "text"

    @rpc
    def fill(self, keys: int, size: int) -> None:
        for number in range(keys):
            self.kv[f"key {number}"] = "x" * size

    @rpc
    def read(self) -> int:
        return self.state.count


class IngressStore:
    """The ingress's connection to the store. The test says when each batch arrives."""

    def __init__(self, store):
        self.batches, self._store = [], store

    def try_commit(self, commits, answered):
        self.batches.append((commits, answered))
        return True

    def finish(self, *, arrives=True, is_heard=True):
        commits, answered = self.batches.pop(0)
        verdicts = [self._store._apply(commit) for commit in commits] if arrives else None
        answered(verdicts if is_heard else None)


@pytest.fixture
async def roost(request, monkeypatch):
    # How long a call waits before the ingress gives its commit back.
    monkeypatch.setattr(router, "_WATCH_SECONDS", getattr(request, "param", 3600))
    async with Sandbox(App(name="counters", agents=[Counter]), Settings(placement="own")) as roost:
        roost.client = await roost.connect(Counter)
        roost.others = [await roost.connect(Counter, name) for name in "ab"]
        roost.ingress = IngressStore(roost.store)
        roost._router.commit_for_hosts(roost.ingress)
        roost.by_hosts = []
        roost.store.after_commit = roost.by_hosts.append
        yield roost


def stored(roost):
    return Count.model_validate_json(roost.store.parts["counter/default", "head"]["state"]).count


async def steps(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def begin(roost, client=None):
    call = asyncio.ensure_future((client or roost.client).call("increment"))
    await steps(50)
    return call


async def finish_all(roost, *calls):
    while not all(call.done() for call in calls):
        await steps(1)
        if roost.ingress.batches:
            roost.ingress.finish()
    return [call.result() for call in calls]


async def test_the_answer_waits_for_the_ingress_and_the_host_commits_nothing(roost):
    for count in (1, 2, 3):
        call = await begin(roost)
        assert (call.done(), stored(roost)) == (False, count - 1)

        roost.ingress.finish()

        assert (await call, stored(roost)) == (count, count)
    assert await roost.client.call("read") == 3
    assert roost.by_hosts == []


async def test_a_turn_with_much_output_is_paced_by_its_host(roost):
    call = asyncio.ensure_future(roost.client.call("flood"))
    await finish_all(roost, call)

    assert ([each.agent for each in roost.by_hosts], stored(roost)) == (["counter/default"], 100)


@pytest.mark.parametrize(("keys", "size", "by_host"), [(10, 1, 0), (1, 70_000, 1), (5000, 1, 1)])
async def test_a_large_commit_stays_with_its_host(roost, keys, size, by_host):
    await finish_all(roost, asyncio.ensure_future(roost.client.call("fill", keys, size)))

    assert len(roost.by_hosts) == by_host


@pytest.mark.parametrize("may_lag", [False, True])
async def test_a_host_that_may_read_from_an_old_primary_commits_what_it_reads_back(roost, may_lag):
    roost.store.reads_may_lag = may_lag

    for method in ("increment", "note"):
        await finish_all(roost, asyncio.ensure_future(roost.client.call(method)))

    assert len(roost.by_hosts) == may_lag


async def test_commits_of_several_hosts_share_a_batch(roost):
    calls = [await begin(roost, client=each) for each in (roost.client, *roost.others)]

    roost.ingress.finish()

    [(commits, _)] = roost.ingress.batches
    assert [each.agent for each in commits] == ["counter/a", "counter/b"]
    roost.ingress.finish()
    assert await asyncio.gather(*calls) == [1, 1, 1]


@pytest.mark.parametrize("arrives", [False, True])
async def test_the_host_commits_what_the_ingress_could_not(roost, arrives):
    call = await begin(roost)

    roost.ingress.finish(arrives=arrives, is_heard=False)

    assert (await call, stored(roost), await roost.client.receive()) == (1, 1, "1")


@pytest.mark.parametrize(("method", "count"), [("read", 1), ("increment", 2)])
async def test_a_later_call_does_not_wait_for_the_ingress(roost, method, count):
    first = await begin(roost)

    assert await roost.client.call(method) == count

    assert (first.result(), stored(roost)) == (1, count)
    roost.ingress.finish()
    assert stored(roost) == count


@pytest.mark.parametrize("roost", [0.05], indirect=True)
async def test_hosts_commit_while_the_ingress_gets_no_answer(roost):
    assert await roost.client.call("increment") == 1

    assert await roost.others[0].call("increment") == 1
    roost.ingress.finish()

    assert roost.ingress.batches == []
    assert [each.agent for each in roost.by_hosts] == ["counter/default", "counter/a"]


async def test_a_commit_that_arrives_after_the_next_claim_is_refused(roost):
    call = await begin(roost)

    await roost.crash(Counter)

    assert await call == 1
    roost.ingress.finish()
    assert (await roost.client.call("read"), stored(roost)) == (1, 1)


async def test_a_fenced_host_gets_nothing_acknowledged(roost):
    call = await begin(roost)
    roost.store.parts["counter/default", "head"]["token"] = b"of another host"

    roost.ingress.finish()

    assert (call.done(), stored(roost)) == (False, 0)
    assert (await finish_all(roost, call), stored(roost)) == ([1], 1)


@pytest.mark.parametrize("seed", range(5))
async def test_output_comes_once_in_order_and_only_when_stored(roost, seed):
    chance, calls = random.Random(seed), []
    for _ in range(150):
        step = chance.random()
        if step < 0.3:
            calls.append(asyncio.ensure_future(roost.client.call("increment")))
        elif step < 0.33:
            await roost.sleep(Counter)
        elif roost.ingress.batches:
            roost.ingress.finish(arrives=chance.random() < 0.8, is_heard=chance.random() < 0.8)
        for _ in range(chance.randrange(12)):
            await asyncio.sleep(0)
            assert sum(call.done() for call in calls) <= stored(roost)

    counts = list(range(1, len(calls) + 1))
    assert await finish_all(roost, *calls) == counts
    assert [int(await roost.client.receive()) for _ in calls] == counts
    assert stored(roost) == len(calls)
