"""Bounds how many of a model's programs one process runs at once, and shares them among agents."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from actors.errors import Unavailable

_WAIT_SECONDS = 120


class Slots:
    def __init__(self, what: str, *, in_all: int, for_each: int) -> None:
        self._what, self._in_all, self._for_each = what, in_all, for_each
        self._in_use: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def one_for(self, agent: str) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(_WAIT_SECONDS):
                    for key, most in (((loop, agent), self._for_each), (loop, self._in_all)):
                        slots = self._in_use.setdefault(key, asyncio.Semaphore(most))
                        await held.enter_async_context(slots)
            except TimeoutError:
                raise Unavailable(f"{self._what} is busy with other programs. Try again.") from None
            yield
