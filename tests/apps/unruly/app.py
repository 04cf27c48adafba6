"""Agents that misbehave in each way, and healthy ones to run beside them."""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from actors import Agent, App, Retry, rpc


class Count(BaseModel):
    count: int = 0


class Unruly(Agent[Count]):
    def on_start(self):
        self.starts_here = 1
        if self.kv.get("spins on start"):
            self.spin()

    async def on_request(self, request):
        if request.path_params["path"] == "hang":
            await self.hang()
        return self.add()

    @rpc
    def add(self) -> int:
        self.state.count += 1
        return self.state.count

    @rpc
    def pid(self) -> int:
        return os.getpid()

    @rpc
    async def hang(self) -> None:
        self.state.count += 100
        await asyncio.Event().wait()

    @rpc
    async def hang_stubbornly(self) -> None:
        self.state.count += 100
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.05)
            if self._roost.closed:  # Or the sandbox could never end.
                return

    @rpc
    def spin(self, runs: str = "") -> None:
        self.state.count += 100
        _note(runs)
        while True:
            pass

    @rpc
    async def spin_in_a_task(self) -> None:
        async def spinner():
            while True:
                pass

        await asyncio.gather(spinner())

    @rpc
    def hold_the_interpreter(self) -> None:
        re.match(r"(a+)+$", "a" * 64 + "b")

    @rpc
    def block_until(self, go: str) -> int:
        _note(f"{go}.runs")
        while not Path(go).exists():
            time.sleep(0.01)
        return self.add()

    @rpc
    async def block_across_the_deadline(self) -> None:
        await asyncio.sleep(self.turn_seconds - 0.4)
        time.sleep(1.1)
        await self.hang()

    @rpc
    def crash(self) -> None:
        os._exit(1)

    @rpc
    async def leak(self) -> None:
        kept = []
        while True:
            kept.append(b"x" * 10_000_000)
            await asyncio.sleep(0.01)

    @rpc
    def work(self, seconds: float) -> float:
        time.sleep(seconds)
        return time.monotonic()

    @rpc
    async def take_all_threads(self, go: str) -> int:
        def block():
            while not Path(go).exists():
                time.sleep(0.05)

        for _ in range(40):
            asyncio.get_running_loop().run_in_executor(None, block)
        return await Strict.named(f"woken-by-{self.name}").add()

    @rpc
    def later(self, method: str) -> str:
        return self.queue(getattr(self, method), retry=Retry(attempts=100, delay=0))

    @rpc
    def failures(self) -> list[tuple[int, str]]:
        return [(job.attempts, job.error) for job in self.failed_jobs()]

    @rpc
    def spin_on_start(self) -> None:
        self.kv["spins on start"] = True

    @rpc
    def note_at(self, after: float, path: str) -> None:
        self.schedule(self.note, path, after=after)

    def note(self, path: str) -> None:
        _note(path)


class Hasty(Unruly):
    turn_seconds = 0.5


class Crowded(Unruly):
    placement = "shared"


class CrowdedHasty(Crowded):
    turn_seconds = 4


class Strict(Unruly):
    placement = "own"


def _note(path):
    if path:
        with Path(path).open("a") as file:
            file.write(f"{time.time()}\n")


app = App([Unruly, Hasty, Crowded, CrowdedHasty, Strict], name="unruly")
