"""What is timed. A case prepares its data, then yields the work, which checks its own answer."""

import json
import random
import string
import tempfile
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from actors.client import connect
from benchmarks.harness.benchmark import expect
from benchmarks.harness.clients import http_session
from benchmarks.harness.load import Step
from benchmarks.harness.server import Server
from benchmarks.wide.conversations import OTHER_PROTOCOLS, WAYS
from benchmarks.wide.deliveries import emails, webhooks
from benchmarks.wide.interfaces import INTERFACES, Items, new_agent, roost
from tests.support.voice import QUESTION_TEXT, Phone
from tests.support.waiting import eventually

API = "/_roost/api"
APP = Path(__file__).with_name("app.py")


class Case(NamedTuple):
    feature: str
    size: int
    interfaces: tuple[str, ...]
    prepare: Callable[[Server, str, Items], AsyncIterator[Step]]


def items_of(count: int) -> Items:
    """Make distinct, unordered strings, so short that 5,000 fit in one argument of a command."""
    letters = string.ascii_lowercase + "é猫"
    return [f"{''.join(random.choices(letters, k=8))} {number}" for number in range(count)]


async def post(server: Server, path: str, body: object) -> Any:
    async with http_session(server.url) as http, http.post(path, json=body) as answer:
        return json.loads(await answer.read() or "null")


async def get(server: Server, path: str, **query: str | int) -> Any:
    async with http_session(server.url) as http, http.get(path, params=query) as answer:
        return await answer.json()


async def filled(server: Server, items: Items, *methods: str, kind: str = "workbench") -> str:
    agent = new_agent(server, kind)
    for method in methods:
        await post(server, f"/agents/{agent}/{method}", items)
    return agent


async def round_trip(
    method: str, server: Server, interface: str, items: Items
) -> AsyncIterator[Step]:
    async def work() -> None:
        expect(method, sorted(await call(name, [*address, *items])), sorted(items))

    name, address = ("elsewhere", method.split(".")) if "." in method else (method, [])
    async with INTERFACES[interface](server) as call:
        if interface != "CLI" or method == "by_mcp_client":  # A command takes 0.3 s to start.
            await call("prepare", [server.url])
        yield work


async def calls(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        for item in items:
            expect("echo", await call("echo", [item]), [item])

    async with INTERFACES[interface](server) as call:
        yield work


async def history(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        messages: list[Any] = []
        while len(messages) < len(items):
            query = {"before": messages[0]["id"]} if messages else {}
            messages[:0] = await get(server, f"/agents/{agent}/get-messages", **query)
        expect("history", [message["parts"][0]["text"] for message in messages], items)

    agent = await filled(server, items, "say", kind="talker")
    yield work


async def reply(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        expect("reply", await WAYS[interface](server, agent, "Hello"), "Hello")

    agent = await filled(server, items, "say", kind="talker")
    yield work


async def conversation(
    kind: str, server: Server, interface: str, items: Items, *, way: Any = None, each: bool = False
) -> AsyncIterator[Step]:
    """Send the items as the lines of one message or, with `each`, as a message each."""

    async def work() -> None:
        for text in items if each else ["\n".join(items)]:
            expect(kind, await (way or WAYS[interface])(server, agent, text), text)

    agent = new_agent(server, kind)
    yield work


async def spoken(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    """Play a recorded question for each item, faster than it was spoken, and hear the answer."""

    async def work() -> None:
        for _ in items:
            await phone.ask()
            await phone.next("transcript_end", text=QUESTION_TEXT)
            await phone.next("status", status="listening")
        expect("sounds", len(phone.all("sound")), len(items))

    async with connect(f"{server.url}/agents/{new_agent(server, 'speaker')}") as client:
        phone = Phone(client)
        await phone.start()
        yield work
        await phone.close()


async def uploads(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        for item in items:
            await client.files.upload(item, data := item.encode() * 5000)
            expect(item, await client.files.read(item) == data, True)
        expect("files", len(await client.files.list()), len(items))

    async with connect(f"{server.url}/agents/{new_agent(server, 'drive')}") as client:
        yield work


def listing(
    server: Server, interface: str, count: int, command: list[str], route: str, key: str
) -> Step:
    """Reads `count` rows from the admin API, by the command or by its route."""

    async def work() -> None:
        if interface == "CLI":
            rows = await roost(server, *command, "--limit", str(count), "--json")
        else:
            rows = await get(server, f"{API}/{route}", limit=count)
            rows = rows[key] if key else rows
        expect(route, len(rows), count)

    return work


async def agents(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    name = (await filled(server, items, "by_new_agents")).partition("/")[2]
    command, route = ["agents", "list", f"{name} "], f"agents?search={name}%20"
    yield listing(server, interface, len(items), command, route, "agents")


async def runs(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    await filled(server, items, "leave_waiting")
    yield listing(server, interface, len(items), ["workflows", "list"], "workflows/runs", "runs")


async def approvals(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    await filled(server, items, "leave_waiting")
    yield listing(server, interface, len(items), ["workflows", "approvals"], "approvals", "")


async def steps(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        if interface == "CLI":
            status = json.loads((await roost(server, "workflows", "describe", run, "--json"))[0])
        else:
            status = await get(server, f"{API}/workflows/runs/{run}")
        expect("steps", [step["name"] for step in status["steps"]], items)

    agent = await filled(server, items, "by_steps")
    while not (found := (await get(server, f"{API}/workflows/runs", agent=agent))["runs"]):
        pass  # The list of runs is updated a moment after the run itself.
    run = found[0]["id"]
    yield work


async def query(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        sql, limit = "SELECT * FROM notes", len(items)
        if interface == "CLI":
            rows = (await roost(server, "agents", "sql", agent, sql, "--limit", str(limit)))[1:]
        else:
            body = {"query": sql, "limit": limit}
            rows = (await post(server, f"{API}/agent/sql?id={agent}", body))["rows"]
        expect("rows", len(rows), limit)

    agent = await filled(server, items, "by_sql")
    yield work


async def copy(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        if interface == "CLI":
            await roost(server, "agents", "export", agent, folder)
            await roost(server, "agents", "import", twin, folder)
        else:
            async with http_session(server.url) as http:
                archive = await (await http.get(f"{API}/agent/export?id={agent}")).read()
                await http.put(f"{API}/agent/import?id={twin}", data=archive)
        expect("rows", len(await post(server, f"/agents/{twin}/by_sql", [])), len(items))

    agent, twin = await filled(server, items, "by_state", "by_sql", "by_kv"), new_agent(server)
    with tempfile.TemporaryDirectory() as folder:
        yield work


async def restore(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        if interface == "CLI":
            await roost(server, "agents", "restore", agent, "--at", at, "--as", name)
        else:
            await post(server, f"{API}/agent/restore?id={agent}", {"at": at, "name": name})
        expect("rows", len(await post(server, f"/agents/workbench/{name}/by_sql", [])), len(items))

    async def is_in_history() -> bool:
        points = (await get(server, f"{API}/agent/history", id=agent))["points"]
        return any(datetime.fromisoformat(each["at"]) > written for each in points)

    agent = await filled(server, items, "by_state", "by_sql")
    name, written = new_agent(server).partition("/")[2], datetime.now(UTC)
    await post(server, f"/agents/{agent}/by_kv", items)
    await eventually(is_in_history, seconds=120)
    at = datetime.now(UTC).isoformat()
    yield work


async def user(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        said = await roost(server, "users", "export", id, f"{folder}/user.zip")
        expect("agents", f"has {len(items) + 1:,} agents" in said[0], True)

    id = (await filled(server, ["home", "by_threads", *items], "elsewhere")).partition("/")[2]
    with tempfile.TemporaryDirectory() as folder:
        yield work


async def backup(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    """Back up and restore these new agents, along with all that earlier cases have stored."""

    async def work() -> None:
        await roost(server, "backup", f"{folder}/backup", APP, "--data-dir", server.data_dir)
        await roost(server, "restore", f"{folder}/backup", APP, "--data-dir", f"{folder}/d")

    await filled(server, items, "by_new_agents")
    with tempfile.TemporaryDirectory() as folder:
        yield work


ALL, ADMIN, CHAT = tuple(INTERFACES), ("HTTP", "CLI"), tuple(WAYS)
CASES = [
    Case("Calls, one at a time", 45, ALL[:-1], calls),
    *(
        Case(feature, size, ALL, partial(round_trip, method))
        for feature, size, method in (
            ("One call's items", 370, "echo"),
            ("Streamed chunks", 370, "each"),
            ("State items", 370, "by_state"),
            ("SQL rows", 370, "by_sql"),
            ("kv keys", 370, "by_kv"),
            ("Cron schedules", 170, "by_schedules"),
            ("Queued jobs", 170, "by_queue"),
            ("Awaited calls to an agent", 230, "by_awaited_calls"),
            ("Sends, there and back", 70, "by_sends"),
            ("Workflow steps", 40, "by_steps"),
            ("Workflow events", 17, "by_events"),
            ("Workflow runs", 11, "by_runs"),
            ("Child runs", 7, "by_child_runs"),
            ("Approvals", 5, "by_approvals"),
            ("Calls to an MCP server", 7, "by_mcp_client"),
            ("Files", 9, "drive.by_files"),
            ("Documents", 1, "library.by_documents"),
            ("Passages of one document", 60, "library.by_passages"),
            ("Memories", 23, "home.by_memory"),
            ("Threads, made and found", 6, "home.by_threads"),
            ("Messages of a forked thread", 60, "home.by_forks"),
        )
    ),
    Case("Uploads and downloads", 7, ("Python",), uploads),
    Case("Webhook events", 29, ("HTTP",), webhooks),
    Case("Emails, received and answered", 7, ("HTTP", "SMTP"), emails),
    Case("Spoken questions", 1, ("Python",), spoken),
    Case("Chat history, all pages", 370, ("HTTP",), history),
    Case("A reply after that history", 370, CHAT, reply),
    Case("Replies in one chat", 4, CHAT[:-1], partial(conversation, "tool-user", each=True)),
    *(
        Case(feature, size, CHAT, partial(conversation, kind))
        for feature, size, kind in (
            ("Pieces of one reply", 370, "parrot"),
            ("Tool calls", 9, "tool-user"),
            ("Sub-agents", 4, "lead"),
            ("Calls in code mode", 11, "coder"),
            ("Python programs", 1, "analyst"),
            ("Tool calls in pydantic-ai", 9, "pydantic"),
            ("Tool calls in LangGraph", 9, "graph"),
            ("Tool calls in the OpenAI Agents SDK", 9, "openai"),
        )
    ),
    *(
        Case(f"Pieces over {name}", 370, ("HTTP",), partial(conversation, "parrot", way=way))
        for name, way in OTHER_PROTOCOLS.items()
    ),
    Case("List of agents", 37, ADMIN, agents),
    Case("List of runs", 11, ADMIN, runs),
    Case("List of approvals", 11, ADMIN, approvals),
    Case("A run's steps", 130, ADMIN, steps),
    Case("An admin's SQL rows", 370, ADMIN, query),
    Case("Export and import", 370, ADMIN, copy),
    Case("Restore from history", 370, ADMIN, restore),
    Case("Export of a user's threads", 6, ("CLI",), user),
    Case("Backup and restore", 37, ("CLI",), backup),
]
