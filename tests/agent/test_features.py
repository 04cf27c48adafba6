"""The seam by which a feature attaches to an agent, its turns and its storage."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass

import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from actors import (
    Agent,
    App,
    ChatAgent,
    Feature,
    McpAgent,
    UserError,
    on_event,
    on_frame,
    on_route,
    prompt,
    resource,
    rpc,
    tool,
)
from actors.client import SocketClosed
from actors.errors import CallFailed, InvalidInput, OutsideTurn, SetupError
from actors.testing import Call, Sandbox

committed = []


class Tally(Feature):
    def __init__(self, step=1):
        self.step = step

    def setup(self):
        self.seen = []

    @on_event("start")
    def note_start(self):
        self.seen.append("start")

    @rpc
    @tool
    def add(self, fail: bool = False) -> int:
        """Add a step."""
        self.kv["total"] = total = self.kv.get("total", 0) + self.step
        self.after_commit(lambda: committed.append(total))
        if fail:
            raise UserError("No.")
        return total

    @rpc
    def add_later(self) -> None:
        self.agent.schedule(self.add, after=60)

    @on_frame("total")
    def send_total(self, connection, data):
        connection.send({"total": self.kv.get("total", 0)})

    @on_route("_total")
    def get_total(self, request):
        return self.kv.get("total", 0)


class Box(Agent):
    features = (Tally(),)

    def on_start(self):
        Tally.of(self).seen.append("on_start")

    @rpc
    def look(self) -> list:
        return [Tally.of(self).seen, dict(self.kv)]


class BigBox(Box):
    features = (Tally(step=10),)


class Talker(ChatAgent):
    features = (Tally(step=2),)


@pytest.fixture
async def roost():
    committed.clear()
    async with Sandbox(App([Box, BigBox, Talker])) as sandbox:
        yield sandbox


async def test_its_storage_commits_and_rolls_back_with_the_turn(roost):
    box = await roost.connect(Box)
    assert await box.call("add") == 1
    with pytest.raises(CallFailed, match="No"):
        await box.call("add", True)
    await roost.crash(Box)

    assert await box.call("add") == 2
    assert committed == [1, 2]


async def test_each_agent_has_its_own_copy_and_its_own_kv(roost):
    assert [await Box.named(name).add() for name in "aab"] == [1, 2, 1]
    assert await Box.named("b").look() == [["start", "on_start"], {}]


async def test_its_job_runs_after_a_restart(roost):
    await Box.named("default").add_later()
    await roost.restart(down_for=60)

    assert (await roost.http.get("/agents/box/default/_total")).json() == 1


async def test_it_handles_frames(roost):
    box = await roost.connect(Box)
    await box.call("add")
    messages = box.messages()
    await box.send({"type": "total"})

    assert await anext(messages) == '{"total":1}'


async def test_a_subclass_replaces_its_options_and_keeps_the_built_in_ones(roost):
    assert await BigBox.named("a").add() == 10
    assert len(roost.app.agents["big-box"].features) == len(Agent.features) + 1


async def test_a_chat_offers_its_tools(roost):
    roost.model.will(Call("add")).will("Done.")

    assert await Talker.named("default").ask("Add one.") == "Done."
    assert (await roost.http.get("/agents/talker/default/_total")).json() == 2


async def test_a_class_may_use_the_name_for_something_else():
    class Catalog(Agent):
        features = ("search", "export")

        @rpc
        def count(self) -> int:
            return len(self.features) + len(self.workflows())

    class Product(Agent):
        @rpc
        def features(self) -> list[str]:
            return ["small"]

    async with Sandbox(App([Catalog, Product])) as roost:
        assert await Catalog.named("a").count() == 2
        assert await (await roost.connect(Product)).call("features") == ["small"]


class OtherTally(Tally):
    pass


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([Tally], "must be a list of feature objects"),
        ({Tally()}, "must be a list of feature objects"),
        ([[Tally()]], "must be a list of feature objects"),
        ([type("Deaf", (Feature,), {"on_connect": lambda *_: None})()], "would never run"),
        (Tally(), "must be a list of feature objects"),
        ([Tally(), Tally(2)], "one feature class twice"),
        ([Tally(), OtherTally()], "Tally and OtherTally both handle the rpc 'add'"),
    ],
)
def test_a_wrong_list_stops_the_app(features, message):
    with pytest.raises(SetupError, match=message):
        App([type("Wrong", (Agent,), {"features": features})])


def test_an_agent_imports_no_feature_that_it_does_not_use():
    code = "import sys; from actors import Agent, App; App([Agent]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"mcp", "pydantic_ai", "httpx2", "apsw", "actors.features.chat"} & set(loaded)


class Counter(Feature):
    def bump_later(self):
        self.agent.queue(self.bump)

    def bump(self):
        self.kv["count"] = self.kv.get("count", 0) + 1


async def test_a_job_that_two_features_inherit_runs_on_the_one_that_queued_it():
    class Likes(Counter):
        pass

    class Views(Counter):
        pass

    class Post(Agent):
        features = (Likes(), Views())

        def like(self):
            Likes.of(self).bump_later()

        def counts(self):
            return [dict(each.of(self).kv) for each in (Likes, Views)]

    async with Sandbox(App([Post])) as roost:
        await Post.named("a").like()
        await roost.settle()

        assert await Post.named("a").counts() == [{"count": 1}, {}]


class Sized(Feature):
    def __len__(self):
        return len(self.kv)

    @rpc
    def size(self) -> int:
        return len(self)


@dataclass(frozen=True)
class Frozen(Feature):
    limit: int = 0

    @rpc
    def size(self) -> int:
        return self.limit + len(self.kv)


class FindsItself(Feature):
    def setup(self):
        self.found = FindsItself.of(self.agent)

    @rpc
    def size(self) -> int:
        return len(self.found.kv)


@pytest.mark.parametrize("feature", [Sized, Frozen, FindsItself])
async def test_it_may_be_any_ordinary_class(feature):
    holder = type("Holder", (Agent,), {"features": [feature()]})

    async with Sandbox(App([holder])):
        assert await holder.named("a").size() == 0


async def test_a_setup_that_fails_runs_again_at_the_next_use():
    failures = [UserError("Not yet.")]

    class Shaky(Sized):
        def setup(self):
            if failures:
                raise failures.pop()
            self.kv["ready"] = True

    class Holder(Agent):
        features = (Shaky(),)

    async with Sandbox(App([Holder])):
        with pytest.raises(UserError, match="Not yet"):
            await Holder.named("a").size()

        assert await Holder.named("a").size() == 1


async def test_the_console_calls_its_rpc_and_not_a_plain_method_of_the_same_name():
    class Holder(Agent):
        features = (Tally(),)

        def add(self):
            return "not for clients"

    async with Sandbox(App([Holder])) as roost:
        answer = await roost.http.post("/_roost/api/agent/call?id=holder/a", json={"method": "add"})

        assert answer.json() == {"result": 1}


def greeter(frames):
    feature = type("Greeter", (Feature,), {"greeting": lambda *_: frames})
    return type("Holder", (Agent,), {"features": [feature()]})


async def test_its_greeting_may_be_bytes_text_or_json():
    holder = greeter([b"one", "two", {"three": 3}])

    async with Sandbox(App([holder])) as roost, asyncio.timeout(5):
        client = await roost.connect(holder)

        assert [await client.receive() for _ in range(3)] == ["one", "two", '{"three":3}']


async def test_a_greeting_that_is_not_a_list_is_logged(caplog):
    holder = greeter(b"one")

    async with Sandbox(App([holder])) as roost, asyncio.timeout(5):
        with pytest.raises(SocketClosed):
            await roost.connect(holder)

    assert "Greeter.greeting() must return a list" in caplog.text


async def does_nothing(*_):
    pass


@pytest.mark.parametrize("hook", ["setup", "check", "greeting"])
@pytest.mark.parametrize("method", [does_nothing, rpc(lambda *_: None), classmethod(print)])
def test_a_hook_that_would_not_run_as_written_stops_the_app(hook, method):
    feature = type("Wrong", (Feature,), {hook: method})

    with pytest.raises(SetupError, match=f"Wrong.{hook} is a hook"):
        App([type("Holder", (Agent,), {"features": [feature()]})])


async def test_mistakes_in_using_it_are_named():
    class Holder(Agent):
        features = (Tally(),)

        def later(self):
            Tally.of(self).after_commit(does_nothing)

        async def outside(self):
            async with self.released():
                with pytest.raises(OutsideTurn, match=r"self\.kv was used outside a turn"):
                    Tally.of(self).kv.get("total")

    async with Sandbox(App([Holder])):
        await Holder.named("a").outside()
        with pytest.raises(InvalidInput, match="plain function"):
            await Holder.named("a").later()


async def test_an_mcp_server_offers_its_resources_and_prompts():
    class Help(Feature):
        @resource("help://index")
        def index(self) -> str:
            return "Nothing yet."

        @prompt
        def explain(self) -> str:
            return "Explain."

    class Server(McpAgent):
        features = (Help(),)

    async with Sandbox(App(mcp={"/mcp": Server})) as roost:
        transport = streamable_http_client("http://localhost/mcp", http_client=roost.http)
        async with Client(transport) as client:
            assert (await client.read_resource("help://index")).contents[0].text == "Nothing yet."
            assert [each.name for each in (await client.list_prompts()).prompts] == ["explain"]


@pytest.mark.parametrize(
    ("decorator", "argument"),
    [(on_route, "/_visits"), (on_route, "v/{id}"), (on_route, print), (on_frame, print)],
)
def test_a_route_or_frame_that_could_never_match_is_refused(decorator, argument):
    with pytest.raises(SetupError, match=f"as in @{decorator.__name__}"):
        decorator(argument)


class Quota(Feature):
    def setup(self):
        self.kv.setdefault("used", 0)

    @rpc
    def use(self, fails: bool) -> int:
        self.kv["used"] += 1
        if fails:
            raise UserError("No.")
        return self.kv["used"]

    @rpc
    def write_afterwards(self) -> None:
        self.after_commit(lambda: self.kv.update(used=100))


class Metered(Agent):
    features = (Quota(),)


async def test_a_setup_whose_writes_roll_back_runs_again():
    async with Sandbox(App([Metered])) as roost:
        client = await roost.connect(Metered)
        with pytest.raises(CallFailed, match="No"):
            await client.call("use", True)

        assert await client.call("use", False) == 1


async def test_a_write_after_the_commit_is_an_error_even_if_the_turn_wrote_nothing(caplog):
    async with Sandbox(App([Metered])) as roost:
        client = await roost.connect(Metered)
        await client.call("use", False)
        await client.call("write_afterwards")

    assert "outside a turn" in caplog.text


async def test_containers_from_init_belong_to_one_agent():
    client = object()

    class Notes(Feature):
        def __init__(self):
            self.seen, self.by_topic, self.client = set(), {"all": ["start"]}, client

        @rpc
        def note(self, text: str) -> list:
            self.seen.add(text)
            self.by_topic["all"].append(text)
            return [sorted(self.seen), self.by_topic["all"], self.client is client]

    class Diary(Agent):
        features = (Notes(),)

    async with Sandbox(App([Diary])):
        await Diary.named("ada").note("secret")
        assert await Diary.named("bob").note("hi") == [["hi"], ["start", "hi"], True]
        assert await Diary.named("bob").note("hi") == [["hi"], ["start", "hi", "hi"], True]
