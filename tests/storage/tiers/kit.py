"""The app of these tests, and ways to look at what is stored."""

import asyncio
import os
from pathlib import Path

from pydantic import BaseModel

from actors import Agent, App, Role, UserError, Workflow, rpc
from actors.storage.objects.layout import agent_prefix


class Text(BaseModel):
    text: str = ""


class Notebook(Agent[Text]):
    sql_migrations = ("CREATE TABLE notes (id INTEGER PRIMARY KEY, text)",)

    @rpc
    def write(self, text: str) -> None:
        self.state.text = self.kv[text] = text
        self.sql("INSERT INTO notes (text) VALUES (?)", text)

    @rpc
    def read(self) -> list:
        notes = self.sql("SELECT text FROM notes WHERE typeof(text) = 'text'")
        return [self.state.text, list(self.kv), [row["text"] for row in notes]]

    def fill(self, megabytes: int) -> None:
        for _ in range(megabytes * 10):
            self.sql("INSERT INTO notes (text) VALUES (?)", os.urandom(100_000))

    def query(self, text: str) -> list:
        return self.sql(text)

    def put(self, key: str, value: str | None) -> None:
        self.kv.pop(key) if value is None else self.kv.update({key: value})

    def later(self, text: str, seconds: float) -> None:
        self.schedule(self.write, text, after=seconds)

    def tell(self, name: str, text: str) -> None:
        self.send(Notebook.named(name).write, text)

    def claim(self) -> str:
        return self.start_workflow(Claim)

    def on_workflow_complete(self, run, output):
        self.write(output)

    def on_request(self, request):
        self.write("by HTTP")
        return len(self.read()[2])

    async def attach(self, path: str, text: str, fails: bool = False) -> None:
        await self.files.put(path, text.encode())
        if fails:
            raise UserError("On purpose.")

    async def attached(self, path: str, of: str | None = None) -> str:
        if of:
            await self.files.copy(path, source=Notebook.named(of))
        return (await self.files.read(path)).decode()

    def end(self) -> None:
        self.destroy()

    async def wait(self, path: str) -> None:
        while not Path(path).exists():
            await asyncio.sleep(0.005)


class Claim(Workflow):
    async def run(self) -> str:
        await self.approval("sign", by=Role("manager"), timeout=10**9)
        return "approved"


app = App([Notebook], workflows=[Claim])


def having(*texts):
    """What `read` gives after these were written."""
    return [texts[-1] if texts else "", sorted(set(texts)), list(texts)]


async def keys_in_redis(roost, agent):
    prefix = roost.store.keys.agent_prefix(agent)
    found = await roost.store.connection.call("KEYS", f"{prefix}*")
    return sorted(key.decode().removeprefix(prefix) for key in found)


async def object_keys(roost, agent):
    return [each.key async for each in roost.objects.list(agent_prefix(agent))]


async def admin(roost, path, agent, method="GET", **params):
    return await roost.http.request(method, f"/_roost/api/{path}", params={"id": agent, **params})
