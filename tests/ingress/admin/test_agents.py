"""The admin API for agents, under `actors.testing`."""

import asyncio
import io
import json
import sqlite3
import zipfile
from contextlib import closing

import pytest
from pydantic import BaseModel

from actors import Agent, App, ChatAgent
from actors.settings import Limits, Settings
from actors.testing import Sandbox
from tests.apps.ledger.app import Ledger, app
from tests.support.waiting import eventually

API = "/_roost/api"


class Admin:
    def __init__(self, roost):
        self.roost = roost

    async def ask(self, method, route, id="ledger/a", status=None, body=None, data=None, **query):
        response = await self.roost.http.request(
            method, f"{API}/{route}", params={"id": id, **query}, json=body, content=data
        )
        assert response.status_code == status if status else response.is_success, response.text
        return response.json() if response.content.startswith(b"{") else response

    def show(self, id="ledger/a", **options):
        return self.ask("GET", "agent", id, **options)

    def sql(self, query, *params, id="ledger/a", status=None, **body):
        body = {"query": query, "params": params, **body}
        return self.ask("POST", "agent/sql", id, status, body)

    async def names(self, **query):
        page = await self.ask("GET", "agents", **query)
        return [agent["id"] for agent in page["agents"]], page["next"]

    async def export(self, id="ledger/a"):
        archive = zipfile.ZipFile(io.BytesIO((await self.ask("GET", "agent/export", id)).content))
        return {name: archive.read(name) for name in archive.namelist()}

    def put(self, files, id="ledger/b", **options):
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return self.ask("PUT", "agent/import", id, data=data.getvalue(), **options)


@pytest.fixture
async def admin():
    limits = Limits(message_bytes=100_000, import_bytes=20_000_000, sql_seconds=1)
    async with Sandbox(app, Settings(limits=limits)) as roost:
        await Ledger.named("a").add("first")
        yield Admin(roost)


def edited(files, **changes):
    return files | {"agent.json": json.dumps(json.loads(files["agent.json"]) | changes, indent=4)}


async def test_agents_are_listed_searched_and_paged(admin):
    for name in ("b", "Straße/7", "..", "c"):
        await Ledger.named(name).add()
    everyone = ["ledger/..", "ledger/Straße/7", "ledger/a", "ledger/b", "ledger/c"]

    assert await admin.names() == (everyone, None)
    assert await admin.names(limit=2) == (everyone[:2], everyone[1])
    assert await admin.names(limit=3, after=everyone[1]) == (everyone[2:], None)
    assert await admin.names(search="STRASSE") == (["ledger/Straße/7"], None)
    assert await admin.names(kind="shared-ledger") == ([], None)
    assert (await admin.show("ledger/Straße/7"))["name"] == "Straße/7"


async def test_show_gives_all_of_a_sleeping_agent_and_leaves_it_asleep(admin):
    client = await admin.roost.connect(Ledger, "a")
    scheduled, failed = await client.call("later", 60), await client.call("enqueue")
    await admin.roost.settle()
    assert (await admin.show())["place"]

    await admin.ask("POST", "agent/sleep")
    shown = await admin.show()

    assert not admin.roost.is_awake(Ledger, "a")
    assert (shown["place"], shown["problem"], shown["state"]) == (None, None, {"count": 1})
    assert shown["kv"] == {"values": {"count": 1}, "total": 1, "next": None}
    assert [each["user"] for each in shown["connections"]] == ["developer"]
    assert [(job["id"], job["args"]) for job in shown["jobs"]] == [(scheduled, ["scheduled"])]
    assert [(job["id"], job["method"]) for job in shown["failed_jobs"]] == [(failed, "fragile")]
    assert shown["database_bytes"] == 8192
    assert await client.call("add") == 2


async def test_kv_comes_in_pages(admin):
    for key in ("", "x:1", "x:2", "x:3", "y"):
        await Ledger.named("a").remember(key, [key])

    first = await admin.ask("GET", "agent/kv", prefix="x:", limit=2)
    rest = await admin.ask("GET", "agent/kv", prefix="x:", after=first["next"])

    assert first == {"values": {"x:1": ["x:1"], "x:2": ["x:2"]}, "total": 3, "next": "x:2"}
    assert rest == {"values": {"x:3": ["x:3"]}, "total": 3, "next": None}
    assert (await admin.ask("GET", "agent/kv", limit=1))["next"] == ""


async def test_looking_creates_no_agent(admin):
    for method, route in [
        *(("GET", route) for route in ("agent", "agent/kv", "agent/export")),
        *(("POST", route) for route in ("agent/sleep", "agent/job/retry", "agent/sql")),
        ("DELETE", "agent"),
    ]:
        answer = await admin.ask(method, route, "ledger/nobody", 404, {"query": ""}, job="1")
        assert answer["error"] == "There is no agent ledger/nobody."
    assert not [agent for agent, _ in admin.roost.store.parts if "nobody" in agent]


class Renamed(BaseModel):
    total: int = 0


class Misfit(Agent[Renamed]):
    kind = "ledger"


class FailsToStart(Ledger):
    kind = "ledger"
    sql_migrations = (*Ledger.sql_migrations, "NOT SQL")

    def on_start(self):
        raise RuntimeError


@pytest.mark.parametrize(("cls", "problem"), [(Misfit, "no field count"), (FailsToStart, "")])
async def test_an_agent_that_cannot_start_can_be_inspected_and_destroyed(admin, cls, problem):
    await admin.roost.restart(App(agents=[cls], name="ledger"))
    assert (await admin.roost.http.get("/agents/ledger/a")).status_code == 500

    shown = await admin.show()
    assert shown["state"] == {"count": 1}
    assert problem in shown["problem"] if problem else shown["problem"] is None
    assert (await admin.sql("SELECT text FROM notes"))["rows"] == [["first"]]
    assert json.loads((await admin.export())["agent.json"])["state"] == {"count": 1}
    await admin.ask("DELETE", "agent")
    assert await admin.names() == ([], None)


async def test_a_stuck_agent_and_one_whose_class_is_gone_can_be_shown_and_exported(admin):
    stuck = asyncio.create_task(Ledger.named("a").hang())
    await asyncio.sleep(0.05)
    assert (await admin.show())["state"] == {"count": 1}
    before = await admin.export()
    stuck.cancel()

    await admin.roost.restart(App(name="ledger"))
    assert (await admin.show())["problem"] == "The app has no such class now."
    assert (await admin.export())["database.sqlite"] == before["database.sqlite"]


async def test_sql_changes_nothing_unless_asked(admin):
    for query in (
        "DELETE FROM notes",
        "SELECT 1; DROP TABLE notes",
        "DELETE FROM notes RETURNING 1",
    ):
        assert "changes were not allowed" in (await admin.sql(query, status=403))["error"]
    assert await Ledger.named("a").counts() == [1, 1, 1, 1]

    insert = "INSERT INTO notes (text) VALUES (?), (?), (?) RETURNING id"
    result = await admin.sql(insert, "'; --", 2, None, write=True, limit=1)

    assert result.pop("rows_changed") == 3
    assert result == {"columns": ["id"], "rows": [[2]], "truncated": True, "changed": True}
    assert await Ledger.named("a").counts() == [1, 1, 1, 4]


async def test_sql_gives_every_value_and_stops_at_its_limits(admin):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    values = await admin.sql("SELECT 1 AS a, x'00ff' AS a, NULL, 9e999, ?", "é")
    assert values["columns"][:2] == ["a", "a"]
    assert values["rows"] == [[1, {"base64": "AP8="}, None, "inf", "é"]]

    assert (await admin.sql(endless.format("i"), limit=2))["rows"] == [[1], [2]]
    assert len((await admin.sql(endless.format("zeroblob(30000)")))["rows"]) == 2
    assert "sql_seconds" in (await admin.sql(endless.format("max(i)"), status=413))["error"]


@pytest.mark.parametrize(
    ("query", "params", "message"),
    [
        ("DELETE FROM notes; SELECT * FROM nowhere", (), "no such table: nowhere"),
        ("SELECT ?", (), "bindings"),
        ("SELECT ?", (2**70,), "SQL: "),
        ("ATTACH ':memory:' AS other", (), "cannot use ATTACH"),
        ("SELECT 1\0", (), "SQL: "),
    ],
)
async def test_bad_sql_is_explained_and_undone(admin, query, params, message):
    assert message in (await admin.sql(query, *params, write=True, status=422))["error"]
    assert await Ledger.named("a").counts() == [1, 1, 1, 1]


async def test_methods_are_described_and_called(admin):
    described = await admin.ask("GET", "classes/ledger")
    methods = {method["name"]: method for method in described["methods"]}
    notes = methods["notes"]
    assert "fragile" not in methods
    assert described["state"]["properties"]["count"]["type"] == "integer"
    assert (methods["add"]["description"], methods["counts"]["readonly"]) == ("Add a note.", True)
    assert (notes["streams"], notes["keyword_only"]) == (True, ["repeat"])
    assert notes["parameters"]["properties"] == {
        "first": {"$ref": "#/$defs/Note"},
        "repeat": {"type": "integer", "default": 2},
    }
    assert notes["parameters"]["$defs"]["Note"] == notes["returns"]

    call = {"method": "notes", "args": [{"text": "x"}], "kwargs": {"repeat": 1}}
    assert await admin.ask("POST", "agent/call", body=call) == {"result": [{"text": "x"}]}
    await admin.ask("POST", "agent/call", status=422, body={"method": "add", "args": [1]})
    await admin.ask("POST", "agent/call", status=404, body={"method": "fragile"})


async def test_jobs_are_retried_and_cancelled(admin):
    ledger = Ledger.named("a")
    failed, scheduled = await ledger.enqueue(), await ledger.later(5)
    await admin.roost.settle()
    await ledger.remember("mended", "yes")

    await admin.ask("POST", "agent/job/retry", job=failed)
    await admin.ask("DELETE", "agent/job", job=scheduled)
    await admin.roost.advance(10)

    assert (await admin.sql("SELECT text FROM notes"))["rows"] == [["first"], ["yes"]]
    await admin.ask("POST", "agent/job/retry", status=404, job=failed)
    await admin.ask("DELETE", "agent/job", status=404, job=scheduled)


async def test_an_import_restores_all_that_was_exported(admin, tmp_path):
    ledger = Ledger.named("a")
    await ledger.add("large", 3_000_000)
    await ledger.remember("odd \n é", {"big": 2**63, "text": "\U0001f600"})
    await ledger.later(60)
    await ledger.enqueue()
    await admin.roost.settle()
    files = await admin.export()
    (tmp_path / "db").write_bytes(files["database.sqlite"])
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        assert database.execute("SELECT text FROM notes").fetchall() == [("first",), ("large",)]

    await admin.put(edited(files))

    ignored = dict.fromkeys(("id", "name", "path", "place"))
    assert await admin.show("ledger/b") | ignored == await admin.show() | ignored
    again = await admin.export("ledger/b")
    assert again["database.sqlite"] == files["database.sqlite"]
    assert json.loads(again["agent.json"])["records"] == json.loads(files["agent.json"])["records"]
    await admin.roost.sleep(Ledger, "b")
    await admin.roost.advance(7200)
    assert await Ledger.named("b").counts() == [3, 3, 3, 3]


@pytest.mark.parametrize("crash", [False, True])
async def test_an_agent_is_replaced_only_if_asked_and_its_clients_follow(admin, crash):
    files = await admin.export()
    client = await admin.roost.connect(Ledger, "a")
    await client.call("add")
    await client.call("remember", "since", 1)
    await client.call("later", 5)
    await admin.put(files, "ledger/a", status=409)
    assert await client.call("counts") == [2, 2, 2, 2]

    if crash:
        admin.roost.crash_after_commits(1)
    await admin.put(files, "ledger/a", replace=True)
    await admin.roost.advance(10)

    assert await Ledger.named("a").counts() == [1, 1, 1, 1]
    assert (await admin.show())["kv"]["values"] == {"count": 1}
    async with asyncio.timeout(30):
        await eventually(lambda: client.state, {"count": 1})


async def test_an_export_is_of_one_moment_while_the_agent_writes(admin):
    ledger = Ledger.named("a")
    await ledger.add("large", 5_000_000)

    async def write():
        while True:
            await ledger.add()

    writer = asyncio.create_task(write())
    exports = [await admin.export() for _ in range(3)]
    writer.cancel()

    for number, files in enumerate(exports):
        await admin.put(files, f"ledger/{number}")
        assert len(set(await Ledger.named(str(number)).counts())) == 1
    assert await ledger.add() > 3


class Talker(ChatAgent):
    pass


async def test_an_imported_chat_goes_on_with_its_history():
    async with Sandbox(App(agents=[Talker])) as roost:
        admin = Admin(roost)
        roost.model.will("Hello, Zoë.").will("Zoë.")
        await Talker.named("a").ask("I am Zoë.")

        await admin.put(edited(await admin.export("talker/a")), "talker/b")
        await Talker.named("b").ask("Who am I?")

        said = [each["content"] for each in roost.model.requests[-1].messages]
        assert said[-3:] == ["I am Zoë.", "Hello, Zoë.", "Who am I?"]


async def test_a_database_from_another_tool_is_taken(admin, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript(
            "PRAGMA page_size=1024; PRAGMA journal_mode=wal; PRAGMA user_version=1;"
            "CREATE TABLE notes (id INTEGER PRIMARY KEY, text, body);"
            "INSERT INTO notes (id) VALUES (7)"
        )
    document = '\ufeff{"format": 1}\r\n'.encode()

    await admin.put({"x/agent.json": document, "x/database.sqlite": (tmp_path / "db").read_bytes()})

    await Ledger.named("b").add()
    assert (await admin.sql("SELECT id FROM notes", id="ledger/b"))["rows"] == [[7], [8]]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: edited(files, format=2, new=1), "has format 2"),
        (lambda files: edited(files, state={"count": "many"}), "count"),
        (lambda files: edited(files, state_version=9), "has version 9"),
        (lambda files: edited(files, kvs={}), "unknown field `kvs`"),
        (lambda files: edited(files, records={"head": {}}), "records called 'head'"),
        (lambda files: edited(files, records={"x": {"y": {}}}), "either json or base64"),
        (lambda files: edited(files, records={"jobs": {"1": {"json": 5}}}), "cannot be read"),
        (lambda files: files | {"agent.json": files["agent.json"][:-9]}, "cannot be read"),
        (lambda files: files | {"database.sqlite": b"text" * 2000}, "not a database"),
        (lambda files: files | {"database.sqlite": files["database.sqlite"][:4096]}, "malformed"),
        (lambda files: files | {"database.sqlite": b""}, "database.sqlite is missing"),
        (lambda files: files | {"database.sqlite": bytes(21_000_000)}, "limits.import_bytes"),
        (lambda files: files | {"database.sqlite-wal": b""}, "still open"),
        (lambda files: {"agent.json": files["agent.json"]}, "database.sqlite is missing"),
        (lambda files: {}, "has one agent.json"),
    ],
)
async def test_a_bad_import_is_explained_and_changes_nothing(admin, spoil, message):
    status = 413 if "limits" in message else 422
    answer = await admin.put(spoil(await admin.export()), "ledger/a", status=status, replace=True)

    assert message in answer["error"]
    assert await Ledger.named("a").counts() == [1, 1, 1, 1]


async def test_the_api_is_typed(admin):
    paths = (await admin.ask("GET", "openapi.json"))["paths"]
    answer = paths[f"{API}/agent/sql"]["post"]["responses"]["200"]["content"]["application/json"]
    assert answer["schema"] == {"$ref": "#/components/schemas/SqlResult"}
