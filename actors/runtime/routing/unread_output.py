"""Limits the memory of the HTTP responses that this process's clients have yet to read."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar

MOST_BYTES = 512 * 1024 * 1024


class StreamBroken(Exception):
    """A response that had begun could not be finished. Only cutting the connection can say so."""


class UnreadOutput:
    """What one response keeps in memory for its client."""

    total: ClassVar[int] = 0
    _all: ClassVar[set["UnreadOutput"]] = set()

    def __init__(self, cut_off: asyncio.Timeout) -> None:
        self.size = 0
        self.moved_at = time.monotonic()
        self._cut_off = cut_off
        self._all.add(self)

    def add(self, size: int) -> None:
        """Past the limit, cut off the others that have held the most for the longest unread."""
        if self not in self._all:
            return
        now = time.monotonic()
        if size < 0 or not self.size:
            self.moved_at = now
        self.size += size
        UnreadOutput.total += size
        if size > 0 and self.total > MOST_BYTES:
            others = (each for each in self._all if each.size and each is not self)
            worst_last = sorted(others, key=lambda each: each.size * (now - each.moved_at))
            while worst_last and self.total > MOST_BYTES * 0.9:  # So that this is seldom needed.
                worst = worst_last.pop()
                worst.forget()
                worst._cut_off.reschedule(0)

    def forget(self) -> None:
        self.add(-self.size)
        self._all.discard(self)


@asynccontextmanager
async def unread_output() -> AsyncIterator[UnreadOutput]:
    """Send a response inside this. It raises `StreamBroken` if the response is cut off."""
    try:
        async with asyncio.timeout(None) as cut_off:
            unread = UnreadOutput(cut_off)
            try:
                yield unread
            finally:
                unread.forget()
    except TimeoutError:
        if cut_off.expired():
            raise StreamBroken("The client does not read.") from None
        raise
