"""`limits.data_bytes`: one agent cannot fill Redis, and a full one can still make room."""

import pytest

from actors import Agent, App, ChatAgent, rpc
from actors.client import Chat
from actors.errors import CallFailed, LimitExceeded
from actors.settings import Limits, Settings
from actors.storage.changes import HEAD
from actors.storage.head import DATA_SIZE
from actors.testing import Sandbox

LIMIT, TENTH = 100_000, "x" * 10_000


class Hoarder(Agent):
    def on_start(self):
        self.kv["starts"] = [*self.kv.get("starts", []), 1]

    def keep(self, key: str, value: str = TENTH) -> None:
        self.kv[key] = [value]

    def append(self, _: str) -> None:
        self.kv.setdefault("list", []).append(TENTH)

    def plan(self, id: str) -> None:
        self.schedule(self.keep, id, TENTH, after=60)

    def enqueue(self, id: str) -> None:
        self.queue(self.fail, TENTH)

    def fail(self, _: str) -> None:
        raise ValueError

    async def run_away(self) -> None:
        for key in range(100):
            self.keep(str(key))
            await self.commit()

    def drop(self, *keys: str) -> None:
        for key in keys:
            del self.kv[key]

    def start_again(self) -> None:
        self.kv.clear()
        self.keep("first")

    def keep_later(self) -> None:
        self.schedule(self.keep, "late", after=60)

    def tell(self, name: str, key: str) -> None:
        self.send(Hoarder.named(name).keep, key, TENTH)

    def count(self) -> int:
        return len(self.kv.keys() - {"starts"})


class Talker(ChatAgent):
    async def on_chat(self, reply):
        return TENTH

    def on_reply_end(self, message):
        self.kv[message["id"]] = 1

    @rpc
    def count(self) -> int:
        return len(self.messages)


@pytest.fixture
async def roost():
    async with Sandbox(App([Hoarder, Talker]), Settings(limits=Limits(data_bytes=LIMIT))) as roost:
        yield roost


@pytest.fixture
async def full(roost):
    for key in range(10):
        await Hoarder.named("a").keep(str(key))
    return Hoarder.named("a")


@pytest.mark.parametrize("method", ["keep", "append", "plan", "enqueue"])
async def test_growth_is_refused_at_the_limit_even_across_sleeps(roost, method):
    grow = getattr(Hoarder.named("a"), method)
    for key in range(10):
        await grow(str(key))
        await roost.sleep(Hoarder, "a")
    for _ in range(2):
        with pytest.raises(LimitExceeded, match=r"limits\.data_bytes is 100,000"):
            await grow("more")
    await Hoarder.named("b").keep("a neighbour")


async def test_one_turn_that_commits_again_and_again_is_stopped(roost):
    with pytest.raises(LimitExceeded):
        await Hoarder.named("a").run_away()
    assert await Hoarder.named("a").count() == 10


async def test_overwriting_takes_no_room(roost):
    for _ in range(50):
        await Hoarder.named("a").keep("same")


async def test_a_full_agent_can_overwrite_delete_and_clear(full):
    await full.keep("0", "y" * 10_000)
    await full.drop("0")
    await full.keep("new")
    with pytest.raises(LimitExceeded):
        await full.keep("more")
    await full.start_again()
    await full.keep("more")


async def test_a_job_that_finds_no_room_is_listed_as_failed(roost):
    agent = Hoarder.named("a")
    await agent.keep_later()
    await agent.keep("large", TENTH * 11)
    await roost.advance(100)
    [job] = await agent.failed_jobs()
    assert "limits.data_bytes" in job.error and await agent.count() == 1


async def test_sends_that_find_no_room_do_not_pile_up_and_are_not_lost(roost, full):
    for key in range(15):
        await Hoarder.named("sender").tell("a", f"sent {key}")
        await roost.settle()
    assert await full.count() == 20

    await full.start_again()
    await roost.advance(600)
    assert await full.count() == 1 + 5


async def test_data_that_was_never_counted_is_measured(roost, full):
    await roost.sleep(Hoarder, "a")
    del roost.store.parts["hoarder/a", HEAD][DATA_SIZE]
    with pytest.raises(LimitExceeded):
        await full.keep("more")


async def test_a_full_chat_ends_its_reply_and_takes_no_message_until_it_is_cleared(roost):
    client = await roost.connect(Talker, "a")
    async with Chat(client) as chat:
        for _ in range(5):
            assert (await chat.send(TENTH))["metadata"]["status"] == "completed"
        with pytest.raises(CallFailed, match=r"limits\.data_bytes"):
            await chat.send("Hello")
        assert await client.call("count") == 10
        await chat.clear()
        assert (await chat.send("Hello"))["metadata"]["status"] == "completed"
