"""An `McpAgent`, as the official Python client and raw HTTP see it."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
from datetime import timedelta

import pytest
from mcp import MCPError
from mcp_types import ElicitResult
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import BaseModel

from actors import (
    Access,
    Anyone,
    App,
    Approval,
    Feature,
    McpAgent,
    McpContext,
    Owner,
    Role,
    SignedIn,
    ToolContext,
    User,
    UserError,
    hints,
    prompt,
    resource,
    tool,
)
from actors.errors import SetupError
from actors.features.mcp_server import events, sessions
from actors.ingress.app import IngressApp
from actors.ingress.mcp.response import McpResponse
from actors.runtime.routing import unread_output
from actors.testing import Pause, Sandbox
from tests.support.mcp_clients import (
    ACCEPT,
    AUTH,
    ERAS,
    LATEST,
    RawSession,
    http_client,
    listening,
    sdk_client,
    signed_in,
    text_of,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
both_eras = pytest.mark.parametrize("mode", ERAS)

MARKER = "the-secret-marker"
COUNT = "counter://value"


class Tally(BaseModel):
    count: int = 0


class Amount(BaseModel):
    by: int


class Counter(McpAgent[Tally]):
    access = Owner()
    pause: Pause
    cancelled: list

    @tool
    def add(self, by: int = 1) -> int:
        """Count up."""
        self.state.count += by
        self.resource_updated(COUNT)
        return self.state.count

    @tool
    @hints(title="Read", readonly=True)
    def get(self, context: ToolContext) -> Tally:
        assert context.user == self.caller.user
        return self.state

    @tool
    def add_later(self, seconds: float) -> None:
        self.schedule(self.add, after=seconds)

    @tool
    async def slow(self, context: McpContext, commits: bool = False) -> int:
        self.add()
        if commits:
            await self.commit()
        await context.progress(1, 2)
        try:
            await self.pause.hold()
        except asyncio.CancelledError:
            self.cancelled.append(True)
            raise
        await context.progress(2, 2)
        return self.state.count

    @tool
    async def chatty(self, context: McpContext, lines: int = 1) -> None:
        for line in range(lines):
            await context.log(line, "debug")
            await context.log({"line": line}, "error")

    @tool
    async def add_asked(self, context: McpContext) -> int:
        self.add(100)
        amount = await context.elicit(f"How much, on top of {self.state.count}?", Amount)
        return self.add(amount.by if amount else 0)

    @tool(approval=True)
    @hints(readonly=True)
    def peek(self) -> int:
        return self.state.count

    @tool(approval=True)
    async def slow_approved(self, context: McpContext, commits: bool) -> int:
        return await self.slow(context, commits)

    @tool(approval=Approval(when=lambda by: by > 10))
    def add_approved(self, by: int) -> int:
        return self.add(by)

    @tool
    def fail(self, how: str) -> int:
        self.add()
        if how == "result":
            return MARKER
        raise UserError("Not today.") if how == "kindly" else RuntimeError(MARKER)

    @resource(COUNT)
    def value(self) -> str:
        return str(self.state.count)

    @resource("counter://share/{parts}")
    def share(self, parts: int) -> Tally:
        if not parts:
            raise RuntimeError(MARKER)
        return Tally(count=self.state.count // parts)

    @prompt
    def brag(self, to: str) -> str:
        if not to:
            raise RuntimeError(MARKER)
        return f"Tell {to} about {self.state.count}."

    def suggest(self, target, argument, typed):
        return [f"{typed}-{target}-{argument}"]


class PerSession(Counter):
    access = SignedIn()
    instance = "session"


class Open(Counter):
    access = Anyone()


class Library(Counter):
    instance = "shared"
    access = None

    @classmethod
    def authorize(cls, user, name):
        return {"ada": Access.WRITE, "bob": Access.READ}.get(user and user.id, Access.DENY)


MOUNTS = {"/mcp": Counter, "/each": PerSession, "/open": Open, "/library": Library}


@pytest.fixture
async def roost(serve_on_port):
    Counter.pause, Counter.cancelled = Pause(), []
    roost = await serve_on_port(App(mcp=MOUNTS, auth=AUTH), production=True)
    roost.mcp = f"{roost.url}/mcp"
    return roost


@pytest.fixture
async def raw(roost, exits):
    async def session(path="/mcp", user="ada", **options):
        http = await exits.enter_async_context(http_client(headers=signed_in(user)))
        return await RawSession(http, roost.url + path).open(**options)

    return session


async def count_of(session):
    return (await session.call("get"))["structuredContent"]["count"]


def slow_call(session, **arguments):
    return session.request(
        "tools/call", name="slow", arguments=arguments, _meta={"progressToken": 1}
    )


@both_eras
async def test_tools_resources_and_prompts_share_the_users_state(roost, mode):
    async with sdk_client(roost.mcp, mode=mode) as ada, sdk_client(roost.mcp, "bob") as bob:
        assert (await ada.call_tool("add", {"by": 6})).structured_content == {"result": 6}
        assert (await ada.call_tool("get")).structured_content == {"count": 6}
        assert (await bob.call_tool("get")).structured_content == {"count": 0}
        assert (await ada.read_resource(COUNT)).contents[0].text == "6"
        assert json.loads((await ada.read_resource("counter://share/2")).contents[0].text) == {
            "count": 3
        }
        message = (await ada.get_prompt("brag", {"to": "Bo"})).messages[0]
        assert message.content.text == "Tell Bo about 6."
        listed = {each.name: each for each in (await ada.list_tools()).tools}
    assert listed["add"].description == "Count up."
    assert listed["add"].input_schema["properties"] == {"by": {"default": 1, "type": "integer"}}
    assert (listed["get"].title, listed["get"].annotations.read_only_hint) == ("Read", True)
    assert listed["get"].input_schema["properties"] == {}
    assert list(listed["get"].output_schema["properties"]) == ["count"]


@pytest.mark.parametrize("version", HANDSHAKE_PROTOCOL_VERSIONS)
async def test_each_version_with_a_handshake_is_spoken(raw, version):
    session = await raw(version=version)
    session.headers["mcp-protocol-version"] = version
    assert session.greeting["protocolVersion"] == version
    assert (await session.call("add", by=2))["content"] == [{"type": "text", "text": "2"}]
    ref, argument = {"type": "ref/prompt", "name": "brag"}, {"name": "to", "value": "B"}
    answer = await session.post(session.request("completion/complete", ref=ref, argument=argument))
    assert answer.json()["result"]["completion"]["values"] == ["B-brag-to"]


@both_eras
async def test_internals_stay_on_the_server(roost, caplog, mode):
    async with sdk_client(roost.mcp, mode=mode) as client:
        results = [await client.call_tool("fail", {"how": how}) for how in ("badly", "result")]
        told = list(map(text_of, results))
        for asked in (
            client.read_resource("counter://share/0"),
            client.get_prompt("brag", {"to": ""}),
        ):
            with pytest.raises(MCPError) as refused:
                await asked
            told.append(refused.value.error.message)
        kindly = await client.call_tool("fail", {"how": "kindly"})
        assert (await client.call_tool("get")).structured_content == {"count": 0}
    assert all(result.is_error for result in (*results, kindly))
    assert text_of(kindly) == "Not today."
    for text in told:
        error_id = re.fullmatch(r"Internal error \(id (\w+)\)", text)[1]
        (record,) = [each for each in caplog.records if error_id in each.getMessage()]
        assert MARKER in str(record.exc_info[1])


async def test_bad_arguments_are_explained_to_the_model(raw):
    session = await raw()
    for arguments, cause in ({"by": "many"}, "by: Input should be"), ({"bye": 1}, "bye: Extra"):
        result = await session.call("add", **arguments)
        assert result["isError"] and cause in result["content"][0]["text"]
    assert await count_of(session) == 0


@pytest.mark.parametrize(
    ("body", "headers", "status", "code"),
    [
        (b"{", {}, 400, -32700),
        (b"\xff\xfe", {}, 400, -32700),
        (
            b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":%b}}' % (b"[" * 10**5),
            {},
            400,
            -32700,
        ),
        (b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]', {}, 400, -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', {}, 400, -32600),
        (b'{"jsonrpc":"2.0","id":1}', {}, 400, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"nothing"}', {}, 200, -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call"}', {}, 200, -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"x"}}', {}, 200, -32602),
        (
            b'{"jsonrpc":"2.0","id":1,"method":"resources/read","params":{"uri":"a:b"}}',
            {},
            200,
            -32002,
        ),
        (b'{"jsonrpc":"2.0","id":1,"method":"initialize"}', {}, 400, -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"}', {"mcp-session-id": ""}, 400, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"}', {"mcp-session-id": "ada"}, 404, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"}', {"mcp-protocol-version": "1"}, 400, -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"}', {"content-type": "text/plain"}, 415, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"}', {"accept": "text/html"}, 406, -32600),
    ],
    ids=range(16),
)
async def test_a_bad_request_gets_its_error(raw, body, headers, status, code):
    session = await raw()
    headers = session.headers | {"content-type": "application/json"} | headers
    response = await session.http.post(session.url, content=body, headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


@both_eras
async def test_progress_comes_while_the_tool_runs_and_logs_follow_the_level(roost, mode):
    reports, logs = [], []

    async def reported(done, total, message):
        reports.append((done, total))
        Counter.pause.resume()

    async def logged(params):
        logs.append(params.data)

    async with sdk_client(
        roost.mcp, mode=mode, logging_callback=logged, log_level="info"
    ) as client:
        assert text_of(await client.call_tool("slow", progress_callback=reported)) == "1"
        await client.call_tool("chatty")
        await eventually(lambda: logs and len(reports) == 2)
    assert (reports, logs) == ([(1, 2), (2, 2)], [{"line": 0}])


@both_eras
async def test_cancelling_stops_the_tool_and_undoes_it(roost, mode):
    async with sdk_client(roost.mcp, mode=mode) as client:
        call = asyncio.create_task(client.call_tool("slow"))
        await Counter.pause.reached()
        call.cancel()
        await eventually(lambda: Counter.cancelled)
        assert text_of(await client.call_tool("add")) == "1"


async def test_a_call_that_is_cancelled_while_it_waits_never_runs(roost, raw):
    session, other = await raw(), await raw()
    first = asyncio.create_task(session.call("slow"))
    await Counter.pause.reached()
    add = other.request("tools/call", name="add")
    cancel = {
        "jsonrpc": "2.0",
        "method": "notifications/cancelled",
        "params": {"requestId": add["id"]},
    }
    second = asyncio.create_task(other.post(add))
    # Both sessions have a request with this id, and only the sender's is meant.
    assert (await other.post(cancel)).status_code == 202
    Counter.pause.resume()
    assert (await first)["structuredContent"] == {"result": 1}
    assert (await second).json()["error"]["message"] == "The call was cancelled."
    assert await count_of(session) == 1


@both_eras
async def test_a_tool_that_asks_applies_once_and_asks_again_if_its_question_changes(roost, mode):
    questions = []

    async def answer(context, params):
        questions.append(params.message)
        if len(questions) == 1:  # The agent is free meanwhile, and has kept nothing of the call.
            assert await Counter.named("ada").add(1) == 1
        return ElicitResult(action="accept", content={"by": 5})

    async with sdk_client(roost.mcp, mode=mode, elicitation_callback=answer) as client:
        assert text_of(await client.call_tool("add_asked")) == "106"
    assert questions == ["How much, on top of 100?", "How much, on top of 101?"]


@both_eras
async def test_approval_asks_the_clients_user(roost, mode):
    actions = iter(["decline", "accept"])

    async def answer(context, params):
        assert params.message == 'Run add_approved with {"by":50}?'
        return ElicitResult(action=next(actions), content={})

    async with sdk_client(roost.mcp, mode=mode, elicitation_callback=answer) as client:
        texts = [text_of(await client.call_tool("add_approved", {"by": n})) for n in (1, 50, 50)]
    assert texts == ["1", "The user did not allow this call.", "51"]
    async with sdk_client(roost.mcp, mode=mode) as client:
        with pytest.raises(MCPError, match="supports elicitation"):
            await client.call_tool("add_approved", {"by": 50})


async def test_a_question_outlasts_sleep_a_crash_and_its_ingress(roost, raw):
    session = await raw(elicitation={})
    _, router = roost._hosts.new_router()
    replica = IngressApp(
        roost.app,
        roost.settings,
        router,
        roost.access_control,
        root=".",
        gateway=None,
        files=None,
        own_routes=[],
    )
    async with listening(replica) as url:
        session.url = f"{url}/mcp"
        async with session.stream(session.request("tools/call", name="add_asked")) as stream:
            last_seen, question = await anext(stream)
            await roost.advance(roost.settings.idle_timeout + 10)
            assert not roost.is_awake(Counter, "ada")
    session.url = roost.mcp
    async with session.stream(after=last_seen) as stream:
        await roost.crash(Counter, "ada")
        result = {"action": "accept", "content": {"by": 5}}
        for _ in range(2):
            answer = await session.post({"jsonrpc": "2.0", "id": question["id"], "result": result})
            assert answer.status_code == 202
        assert [m["result"]["structuredContent"] async for _, m in stream] == [{"result": 105}]
    assert await count_of(session) == 105


async def test_a_stream_that_broke_resumes_with_what_it_missed(roost, raw):
    session, stranger = await raw(), await raw()
    async with session.stream(slow_call(session)) as stream:
        last_seen, _ = await anext(stream)
    Counter.pause.resume()
    assert await count_of(session) == 1
    await roost.restart()
    async with session.stream(after=last_seen) as stream:
        (_, report), (last, result) = [event async for event in stream]
    assert (report["params"]["progress"], result["result"]["structuredContent"]) == (
        2,
        {"result": 1},
    )
    for who, event, status in (session, last, 204), (stranger, last_seen, 400), (session, "x", 400):
        response = await who.http.get(who.url, headers=who.headers | {"last-event-id": event})
        assert response.status_code == status


async def test_the_log_of_events_is_bounded(roost, raw, monkeypatch):
    monkeypatch.setattr(events, "KEPT", 8)
    session = await raw()
    await session.post(session.request("logging/setLevel", level="debug"))
    call = session.request("tools/call", name="chatty", arguments={"lines": 20})
    async with session.stream(call) as stream:
        ids = [id async for id, _ in stream]
    async with session.stream(after=ids[0]) as stream:
        assert (len(ids), [id async for id, _ in stream]) == (41, ids[-8:])


@pytest.mark.parametrize(
    ("commits", "outcome"), [(False, "'result': 1"), (True, "outcome is unknown")]
)
async def test_a_crash_never_applies_a_call_twice(roost, raw, commits, outcome):
    session = await raw()
    async with session.stream(slow_call(session, commits=commits)) as stream:
        await anext(stream)
        await roost.crash(Counter, "ada")
        Counter.pause.resume()
        *_, (_, last) = [event async for event in stream]
    assert outcome in str(last)
    assert await count_of(session) == 1


@pytest.mark.parametrize(
    ("name", "arguments", "outcome", "count"),
    [
        ("slow_approved", {"commits": False}, "'result': 1", 1),
        ("slow_approved", {"commits": True}, "outcome is unknown", 1),
        ("peek", {}, "'result': 0", 0),
    ],
)
async def test_nor_one_that_goes_on_after_its_answer(roost, raw, name, arguments, outcome, count):
    session = await raw(elicitation={})
    call = session.request("tools/call", name=name, arguments=arguments)
    async with session.stream(call) as stream:
        _, question = await anext(stream)
        await session.post({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})
        if count:
            await Counter.pause.reached()
            await roost.settle(0.05)
            await roost.crash(Counter, "ada")
            Counter.pause.resume()
        *_, (_, last) = [event async for event in stream]
    assert outcome in str(last)
    assert await count_of(session) == count


@pytest.mark.parametrize("error", [{"code": -1, "message": "No."}, {}])
async def test_an_error_in_place_of_an_answer_is_the_clients_failure(raw, error):
    session = await raw(elicitation={})
    async with session.stream(session.request("tools/call", name="add_asked")) as stream:
        _, question = await anext(stream)
        await session.post({"jsonrpc": "2.0", "id": question["id"], "error": error})
        _, last = await anext(stream)
    assert "The client could not answer" in last["result"]["content"][0]["text"]


async def test_a_subscriber_lets_the_agent_sleep_and_misses_nothing(roost, raw):
    session = await raw()
    await session.post(session.request("resources/subscribe", uri=COUNT))
    await session.call("add_later", seconds=1000)
    async with session.stream() as stream:
        await roost.advance(500)
        assert not roost.is_awake(Counter, "ada")
        await roost.advance(500)
        first, update = await anext(stream)
        assert update["params"] == {"uri": COUNT}
        await session.call("fail", how="kindly")
        roost.crash_after_commits(1, Counter)  # The push is lost with the process.
        await session.call("add")
        second, _ = await anext(stream)
    await session.call("add")
    await session.post(session.request("resources/unsubscribe", uri=COUNT))
    await session.call("add")
    async with session.stream(after=second) as stream:
        third, _ = await anext(stream)
        await session.http.delete(session.url, headers=session.headers)
        assert [event async for event in stream] == []
    assert (first, second, third) == ("0-1", "0-2", "0-3")


async def test_of_listeners_that_do_not_read_the_first_is_cut_off(raw, monkeypatch):
    stalled = []

    async def stall(self, event):
        stalled.append(asyncio.current_task())
        await asyncio.Event().wait()

    monkeypatch.setattr(unread_output, "MOST_BYTES", 1)
    async with contextlib.AsyncExitStack() as streams:
        sessions = [await raw(user=user) for user in ("ada", "bob")]
        for session in sessions:
            await session.post(session.request("resources/subscribe", uri=COUNT))
            await streams.enter_async_context(session.stream())
        monkeypatch.setattr(McpResponse, "_send_event", stall)

        for session in sessions * 2:
            await session.call("add")

        await eventually(lambda: [each.done() for each in stalled], [True, False], 10)
        stalled[1].cancel()
    await eventually(lambda: unread_output.UnreadOutput.total, 0)


async def test_a_listener_with_no_session_hears_of_updates(roost):
    async with (
        sdk_client(roost.mcp, mode=LATEST) as client,
        client.listen(resource_subscriptions=[COUNT]) as updates,
    ):
        await client.call_tool("add_later", {"seconds": 1000})
        await roost.advance(500)
        assert not roost.is_awake(Counter, "ada")
        await roost.advance(500)
        assert (await anext(aiter(updates))).uri == COUNT


@pytest.mark.parametrize("path", ["/mcp", "/each", "/library"])
async def test_a_session_belongs_to_its_user(raw, path):
    ada, bob = await raw(path), await raw(path, "bob")
    await ada.call("add")
    assert (await bob.http.delete(bob.url, headers=ada.headers)).status_code == 404
    bob.headers = ada.headers
    assert (await bob.post(bob.request("tools/call", name="get"))).status_code == 404
    assert await count_of(ada) == 1


@pytest.mark.parametrize(("path", "user"), [("/each", "ada"), ("/open", None)])
async def test_a_sessions_own_agent_ends_with_it(roost, raw, path, user):
    async def exists(session):
        await roost.settle()
        return await roost.store.exists(f"{roost.app.mcp[path].kind}/{session.id}")

    async with sdk_client(roost.url + path, user) as client:
        assert client.protocol_version == "2025-11-25"
    one, two, three = [await raw(path, user) for _ in range(3)]
    await one.call("add")
    assert [await count_of(one), await count_of(two)] == [1, 0]
    await one.http.delete(one.url, headers=one.headers)
    assert (await one.post(one.request("ping"))).status_code == 404
    await roost.advance(timedelta(days=4))
    await two.call("add")
    await roost.advance(timedelta(days=4))
    assert [await exists(each) for each in (one, two, three)] == [False, True, False]


async def test_the_least_used_sessions_make_room(roost, raw, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 8)
    opened = []
    for _ in range(9):
        opened.append(await raw())
        await roost.advance(1)
    statuses = [(await each.post(each.request("ping"))).status_code for each in opened]
    assert statuses == [404] + [200] * 8


async def test_the_class_rule_holds_on_the_mount(roost, raw):
    ada, bob = await raw("/library"), await raw("/library", "bob")
    await ada.call("add")
    assert "may only read" in (await bob.call("add"))["content"][0]["text"]
    assert await count_of(bob) == 1
    async with http_client() as http:
        for path in ("/mcp", "/library"):
            hello = ada.request("initialize")
            assert (
                await http.post(roost.url + path, json=hello, headers=ACCEPT)
            ).status_code == 401
        foreign = ada.headers | signed_in("ada") | {"origin": "https://other.example"}
        assert (
            await http.post(ada.url, json=ada.request("ping"), headers=foreign)
        ).status_code == 403
        assert (
            await http.get(f"{roost.url}/agents/counter/ada", headers=signed_in("ada"))
        ).status_code == 404


async def test_a_features_tools_are_served():
    class Notes(Feature):
        @tool
        def note(self, text: str) -> int:
            self.kv[text] = True
            return len(self.kv)

    class Notebook(McpAgent):
        access = SignedIn()
        features = (Notes(),)

    async with Sandbox(App(mcp={"/mcp": Notebook}, auth=AUTH)) as roost:
        session = await RawSession(roost.http_as(User("ada")), "/mcp").open()
        listed = (await session.post(session.request("tools/list"))).json()["result"]["tools"]
        assert [each["name"] for each in listed] == ["note"]
        await session.call("note", text="one")
        assert (await session.call("note", text="two"))["structuredContent"] == {"result": 2}


def test_mistakes_in_a_server_stop_the_app_from_starting():
    def server(**members):
        return App(mcp={"/mcp": type("Broken", (McpAgent,), members)})

    def method():
        def note(self, id: int): ...

        return note

    mistakes = {
        "must be the arguments": lambda: server(note=resource("notes://{key}")(method())),
        "not a URI template": lambda: server(note=resource("notes://{id")(method())),
        "client=True": lambda: server(note=tool(approval=Approval(by=Role("x")))(method())),
        "offers note twice": lambda: server(a=tool(method()), b=tool(method())),
        "offers note twice.": lambda: server(
            a=tool(method()), features=[type("Notes", (Feature,), {"b": tool(method())})()]
        ),
        "Owner": lambda: server(access=Owner(), instance="session"),
        "must look like": lambda: App(mcp={"mcp": Counter}),
        "Roost uses": lambda: App(mcp={"/agents/x": Counter}),
        "does not say who may": server,
    }
    for words, build in mistakes.items():
        with pytest.raises(SetupError, match=words):
            Sandbox(build(), production=True)


def test_only_using_mcp_imports_its_sdk():
    code = (
        "import sys, actors\n"
        "from actors import Agent, App, ChatAgent, McpAgent, McpContext, McpServer, resource\n"
        "App([ChatAgent]).check('.'), App(mcp={'/mcp': McpAgent})\n"
        "import actors.ingress.app, actors.features.mcp_client.client, actors.cli\n"
        "print([name for name in sys.modules if name in ('mcp', 'mcp_types')])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
