"""Shares out the memory that an ingress spends on the files that it is moving."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from actors.errors import TooMany, Unavailable
from actors.settings import MIB

TOTAL_BYTES = 1024 * MIB
USER_BYTES = 160 * MIB
MOST_WAITING = 256
"""For each user."""

_REQUEST_BYTES = 256 * 1024
_SMALL_BYTES = 4 * MIB


class MemoryBudget:
    """Half of it is kept for users who hold none, and half of that for small files."""

    def __init__(self, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        self._total = 0
        self._held: Counter[str] = Counter()
        self._waiting: Counter[str] = Counter()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def hold(self, who: str, size: int = 0) -> AsyncIterator[None]:
        size += _REQUEST_BYTES
        if not self._fits(who, size):
            await self._wait_for_room(who, size)
        self._total += size
        try:
            with _counted(self._held, who, size):
                yield
        finally:
            self._total -= size
            freed, self._freed = self._freed, asyncio.Event()
            freed.set()

    async def _wait_for_room(self, who: str, size: int) -> None:
        too_many = TooMany("You are moving too many files at once. Try again when some are done.")
        if self._waiting[who] >= MOST_WAITING:
            raise too_many
        try:
            async with asyncio.timeout(self._wait_seconds):
                with _counted(self._waiting, who, 1):
                    while not self._fits(who, size):
                        await self._freed.wait()
        except TimeoutError:
            busy = Unavailable("The server is moving too many files. Try again.")
            raise (too_many if self._held[who] else busy) from None

    def _fits(self, who: str, size: int) -> bool:
        share = 1 if size <= _SMALL_BYTES else 0.5 if self._held[who] else 0.75
        return self._held[who] + size <= USER_BYTES and self._total + size <= TOTAL_BYTES * share


@contextmanager
def _counted(counts: Counter[str], who: str, amount: int) -> Iterator[None]:
    counts[who] += amount
    try:
        yield
    finally:
        counts[who] -= amount
        if not counts[who]:
            del counts[who]
