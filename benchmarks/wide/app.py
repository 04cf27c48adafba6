"""An app whose features are each one method, which sockets, HTTP and MCP can all call."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import StreamingResponse

from actors import (
    Agent,
    App,
    McpAgent,
    McpContext,
    Role,
    RunInfo,
    User,
    Workflow,
    rpc,
    tool,
)
from benchmarks.wide.chats import CHATS
from benchmarks.wide.owners import Drive, Home, Items, Library, Mailroom, Talker, until

F = TypeVar("F", bound=Callable[..., Any])


def offered(method: F) -> F:
    return rpc(tool(method))


async def same(item: str) -> str:
    return item


class Steps(Workflow):
    async def run(self, items: Items) -> Items:
        return [await self.step(item, same, item) for item in items]


class Parent(Workflow):
    async def run(self, items: Items) -> Items:
        outputs = await asyncio.gather(*(self.child(item, Steps, [item]) for item in items))
        return [item for [item] in outputs]


class Listening(Workflow):
    async def run(self, count: int) -> Items:
        return [await self.event("item") for _ in range(count)]


class Asking(Workflow):
    async def run(self, item: str, role: str) -> Items:
        return [item] if await self.approval("check", by=Role(role), details=item) else []


class Neighbour(Agent):
    placement = "shared"

    def echo(self, item: str) -> str:
        return item

    def pass_back(self, name: str, item: str) -> None:
        self.send(Workbench.named(name).arrive, item)


class Note(BaseModel):
    text: str
    done: bool = False


class Notes(BaseModel):
    notes: list[Note] = []


class Workbench(McpAgent[Notes]):
    """Each method that takes items passes them through one feature, and returns them."""

    instance = "session"
    sql_migrations = ("CREATE TABLE notes (text TEXT UNIQUE)",)

    def on_start(self) -> None:
        self.arrived: asyncio.Queue[str] = asyncio.Queue()

    async def on_request(self, request: Request) -> Any:
        method, items = request.path_params["path"], await request.json()
        if method == "each":
            return StreamingResponse(f"{item}\n" async for item in self.each(items))
        return await getattr(self, method)(items)

    @offered
    async def prepare(self, items: Items) -> Items:
        """Take the server's URL."""
        [self.url] = items
        return items

    @offered
    async def elsewhere(self, items: Items) -> Items:
        """Pass the items to a method of another class. The first two name them."""
        kind, method, *items = items
        cls = {"drive": Drive, "library": Library, "home": Home}[kind]
        return list(await getattr(cls.named(self.name), method)(items))

    @offered
    async def by_mcp_client(self, items: Items) -> Items:
        await self.mcp.add("twin", f"{self.url}/mcp")
        results = [await self.mcp.call("twin", "echo", {"items": [item]}) for item in items]
        return [each.structured_content["result"][0] for each in results]

    @offered
    async def echo(self, items: Items) -> Items:
        return items

    @rpc
    async def each(self, items: Items) -> AsyncIterator[str]:
        for item in items:
            yield item

    @tool
    async def each_as_progress(self, items: Items, context: McpContext) -> None:
        for done, item in enumerate(items):
            await context.progress(done, len(items), item)

    @offered
    async def by_state(self, items: Items) -> Items:
        self.state.notes += [Note(text=item) for item in items]
        return [note.text for note in self.state.notes]

    @offered
    async def by_sql(self, items: Items) -> Items:
        for item in items:
            self.sql("INSERT INTO notes VALUES (?)", item)
        return [row["text"] for row in self.sql("SELECT text FROM notes")]

    @offered
    async def by_kv(self, items: Items) -> Items:
        for item in items:
            self.kv[item] = {"text": item}
        await self.commit()
        return [value["text"] for value in self.kv.values()]

    @offered
    async def by_schedules(self, items: Items) -> Items:
        for minute, item in enumerate(items):
            self.schedule(self.arrive, item, cron=f"{minute % 60} 3 29 2 *", timezone="Asia/Tokyo")
        await self.commit()
        return [each.args[0] for each in self.schedules() if self.cancel_schedule(each.id)]

    @offered
    async def by_queue(self, items: Items) -> Items:
        for item in items:
            self.queue(self.arrive, item)
        return await self.arrivals(len(items))

    @offered
    async def by_awaited_calls(self, items: Items) -> Items:
        return [await Neighbour.named(self.name).echo(item) for item in items]

    @offered
    async def by_sends(self, items: Items) -> Items:
        for item in items:
            self.send(Neighbour.named(self.name).pass_back, self.name, item)
        return await self.arrivals(len(items))

    @offered
    async def by_new_agents(self, items: Items) -> Items:
        for item in items:
            self.send(Neighbour.named(f"{self.name} {item}").pass_back, self.name, item)
        return await self.arrivals(len(items))

    @offered
    async def by_steps(self, items: Items) -> Items:
        self.start_workflow(Steps, items)
        return await self.arrivals(len(items))

    @offered
    async def by_child_runs(self, items: Items) -> Items:
        self.start_workflow(Parent, items)
        return await self.arrivals(len(items))

    @offered
    async def by_events(self, items: Items) -> Items:
        run = await Listening.start(len(items))
        for item in items:
            await run.send_event("item", item)
        return list((await run.wait()).output)

    @offered
    async def by_runs(self, items: Items) -> Items:
        for item in items:
            self.start_workflow(Steps, [item])
        return await self.arrivals(len(items))

    @offered
    async def by_approvals(self, items: Items) -> Items:
        manager = User("mia", await self.leave_waiting(items))
        async with self.released():
            for request in await app.approvals(manager):
                await app.approvals.approve(request.id, by=manager)
        return await self.arrivals(len(items))

    @offered
    async def leave_waiting(self, items: Items) -> list[str]:
        """Start a run that waits for approval for each item. Return the roles that may approve."""
        roles = [secrets.token_hex(4)]
        for item in items:
            self.start_workflow(Asking, item, *roles)

        async def all_wait() -> bool:
            return len(await app.approvals(User("mia", roles))) == len(items)

        async with self.released():
            await until(all_wait)
        return roles

    def arrive(self, item: str) -> None:
        self.arrived.put_nowait(item)

    def on_workflow_complete(self, run: RunInfo, output: Items) -> None:
        for item in output:
            self.arrive(item)

    async def arrivals(self, count: int) -> Items:
        async with self.released():
            return [await self.arrived.get() for _ in range(count)]


app = App(
    [Workbench, Neighbour, Drive, Library, Home, Talker, Mailroom, *CHATS],
    workflows=[Steps, Listening, Asking, Parent],
    mcp={"/mcp": Workbench},
)
