"""`Sandbox.settle` waits for the app's work, and gives up on work that never ends."""

import asyncio
import time

from actors import Agent, App, rpc
from actors.testing import Sandbox

FINISHED = []


class Slow(Agent):
    @rpc
    def begin(self) -> None:
        self.schedule(self.block, after=60)

    async def block(self) -> None:
        time.sleep(2.1)
        await asyncio.sleep(0.01)
        FINISHED.append(True)

    @rpc
    def hang(self) -> None:
        self.queue(self.wait_for_ever)

    async def wait_for_ever(self) -> None:
        await asyncio.Event().wait()


async def test_a_slow_import_does_not_use_up_the_wait():
    async with Sandbox(App([Slow])) as roost:
        await Slow.named("a").begin()
        await roost.advance(60)
        assert FINISHED == [True]


async def test_the_wait_ends_when_the_work_does_not():
    async with Sandbox(App([Slow])) as roost:
        await Slow.named("a").hang()
        await asyncio.wait_for(roost.settle(0.05), 30)
        assert roost.is_awake(Slow, "a")
