"""Hands results to a workflow's code one at a time, in the order that the journal has them.

Code that runs steps side by side can see which of them ended first. If a replay gave it all the
results at once, a race could have a different winner. So after each result, the event loop runs
until the code has had time to react. This is the same the first time and on every replay.
"""

import asyncio
import heapq
import itertools
import math
from collections.abc import Callable

AFTER_ALL = math.inf
"""The place of new work, which begins only when all waiting results have been handed over."""

# Each level of gather() or TaskGroup takes two or three passes of the loop to pass a result up.
_IDLE_PASSES = 24


class ResultSequencer:
    def __init__(self, on_idle: Callable[[], None]) -> None:
        self.busy = False
        self._on_idle = on_idle
        self._queue: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._passes_left = 0
        self._sole: asyncio.Future[None] | None = None
        """The future that was resolved last, if nothing else has happened since."""

    def is_idle_but_for(self, waiter: asyncio.Future[None] | None) -> bool:
        """Whether only the code that awaited this future can have anything to do.

        That code need not queue again. If it did, it would keep the sequencer busy for ever.
        """
        return not self.busy or (waiter is not None and waiter is self._sole and not self._queue)

    def add(self, place: float, waiter: asyncio.Future[None] | None = None) -> asyncio.Future[None]:
        """Queue a future, or a new one. It is resolved after all those with a lower place."""
        waiter = waiter or asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (place, next(self._arrivals), waiter))
        self.note_activity()
        return waiter

    def note_activity(self) -> None:
        """The code has done something and may be about to do more, so give it time."""
        self._passes_left, self._sole = _IDLE_PASSES, None
        if not self.busy:
            self.busy = True
            asyncio.get_running_loop().call_soon(self._on_pass)

    def cancel(self) -> None:
        while self._queue:
            self._queue.pop()[2].cancel()

    def _on_pass(self) -> None:
        self._passes_left -= 1
        if self._passes_left <= 0:
            self._release_next()
        if self._passes_left > 0:
            asyncio.get_running_loop().call_soon(self._on_pass)
        else:
            self.busy = False
            self._on_idle()

    def _release_next(self) -> None:
        """Hand over one result or, if there is none, let all the new work begin."""
        while self._queue:
            place, _, waiter = heapq.heappop(self._queue)
            if not waiter.done():
                waiter.set_result(None)
                self._sole = None if self._passes_left > 0 else waiter
                self._passes_left = _IDLE_PASSES
                if place != AFTER_ALL:
                    return
