"""Agents whose every effect can be counted afterwards."""

import asyncio
import os
from pathlib import Path

from pydantic import BaseModel

from actors import Agent, Anyone, App, Public, Workflow, rpc
from actors.runtime.host.delegating_committer import DelegatingCommitter
from actors.runtime.host.host import Host
from actors.storage.redis import store
from actors.storage.redis.connection import Script
from actors.storage.redis.replication import NOTHING
from actors.storage.redis.topology import Topology

if os.environ.get("FAULTS_WITHOUT_WAITING"):
    Topology.needed = lambda *_: NOTHING

EFFECTS = "CREATE TABLE effects (place INTEGER PRIMARY KEY, kind TEXT, op TEXT)"


class Count(BaseModel):
    count: int = 0


class Counter(Agent[Count]):
    """It has only state, so its commits take the shortest path."""

    access = Anyone()

    @rpc
    def add(self, op: str) -> int:
        self.state.count += 1
        return self.state.count

    @rpc
    def read(self) -> int:
        return self.state.count

    @rpc
    def pid(self) -> int:
        return os.getpid()

    @rpc
    def node(self) -> str:
        return os.environ["ROOST_NODE_IP"]

    async def on_request(self, request):
        return self.add((await request.body()).decode())


class Recorder(Counter):
    sql_migrations = (EFFECTS,)

    def note(self, kind: str, op: str) -> None:
        self.sql("INSERT INTO effects (kind, op) VALUES (?, ?)", kind, op)

    @rpc
    def effects(self) -> dict[str, list[str]]:
        assert self.sql("PRAGMA quick_check") == [{"quick_check": "ok"}]
        found = {"failed": [job.error for job in self.failed_jobs()]}
        for row in self.sql("SELECT kind, op FROM effects ORDER BY place"):
            found.setdefault(row["kind"], []).append(row["op"])
        return found


class Account(Recorder):
    """Each addition also makes a row, a job, a timer and a send. Every tenth starts a workflow."""

    @rpc
    def add(self, op: str) -> int:
        self.note("row", op)
        self.queue(self.note, "job", op)
        self.schedule(self.note, "timer", op, after=0.5)
        self.send(Recorder.named("sink").note, self.name, op)
        if self.state.count % 10 == 0:
            self.start_workflow(Errand, op)
        return super().add(op)

    def on_workflow_complete(self, run, output):
        self.note("workflow", output)

    def on_workflow_error(self, run, error):
        self.note("failed", error)


async def echo(text: str) -> str:
    return text


class Errand(Workflow):
    async def run(self, op: str) -> str:
        first = await self.step("first", echo, op)
        await self.sleep("pause", 1)
        return await self.step("second", echo, first)


async def pid() -> int:
    return os.getpid()


async def hold(folder: str, name: str) -> str:
    """Leave a mark for each attempt, and wait until the folder has the file `go`."""
    Host.drain_seconds = 600  # So that the test, and not the clock, ends this host.
    Path(folder, f"{name} {os.getpid()}").touch()
    while not Path(folder, "go").exists():
        await asyncio.sleep(0.05)
    return f"held by {os.getpid()}"


class Held(Workflow):
    async def run(self, folder: str, name: str) -> tuple[int, str]:
        return await self.step("before", pid), await self.step("hold", hold, folder, name)


class Fenced(Counter):
    """Its own process makes every commit, so that a test can delay those alone."""

    placement = "own"

    def on_start(self):
        DelegatingCommitter.before_request = lambda *_: None


class Unfenced(Fenced):
    """Makes its own process, and no other, commit without a look at the token or the number."""

    def on_start(self):
        super().on_start()
        check = "held[1] == ARGV[at] and not held[4] and ARGV[at + 1] - held[2]"
        assert check in store.COMMIT.source
        store.COMMIT = Script(store.COMMIT.source.replace(check, "1"))


app = App(
    name="faults",
    agents=[Counter, Recorder, Account, Fenced, Unfenced],
    workflows=[Errand, Held],
    auth=Public(),
)
