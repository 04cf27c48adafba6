import asyncio
import os
import time

import ray
from pydantic import BaseModel

from actors import Agent, Anyone, App, Public, Workflow, rpc

VERSION = "one"
AWAKE: set[str] = set()


class Count(BaseModel):
    count: int = 0


class Counter(Agent[Count]):
    access = Anyone()

    @rpc
    def increment(self) -> int:
        self.state.count += 1
        return self.state.count

    @rpc
    def version(self) -> str:
        return VERSION

    @rpc
    async def hold(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    @rpc
    def spin(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            pass

    @rpc
    def pid(self) -> int:
        return os.getpid()

    @rpc
    def node(self) -> str:
        return ray.util.get_node_ip_address()


class SharedCounter(Counter):
    placement = "shared"

    def on_start(self) -> None:
        AWAKE.add(self.name)

    def on_stop(self) -> None:
        AWAKE.discard(self.name)

    @rpc
    def neighbours(self) -> tuple[str, int]:
        """Its node, and how many agents are awake in its process."""
        return self.node(), len(AWAKE)


class Slow(Workflow):
    async def run(self, steps: int) -> list[int]:
        done = []
        for number in range(steps):
            done.append(await self.step(f"step {number}", lambda value: value, number))
            await self.sleep(f"pause {number}", 0.5)
        return done


app = App([Counter, SharedCounter], name="lab", workflows=[Slow], auth=Public(), static="public")
