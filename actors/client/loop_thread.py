"""The event loop behind the blocking client. Each process has one, on a thread of its own."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator
from contextlib import suppress
from typing import TypeVar

from actors.errors import InvalidInput

T = TypeVar("T")


class LoopThread:
    """Its thread starts at the first use."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._serve, name="roost-client", daemon=True)
        self._starting = threading.Lock()

    def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Call the function on the loop, and wait for what it gives. Ctrl-C cancels it."""
        if self is not _threads[-1]:
            raise InvalidInput("This was begun before the process forked. Begin it again.")
        if threading.current_thread() is self._thread:
            raise InvalidInput("The blocking client cannot be used in one of its own callbacks.")

        async def work() -> T:
            return await function()

        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def get(self, function: Callable[[], T]) -> T:
        """Call a plain function on the loop, where nothing changes under it."""

        async def work() -> T:
            return function()

        return self.run(work)

    def iterate(self, source: Callable[[], AsyncIterable[T]]) -> Generator[T, None, None]:
        return self._items(self.get(source))

    def _items(self, source: AsyncIterable[T]) -> Generator[T, None, None]:
        items = aiter(source)
        try:
            with suppress(StopAsyncIteration):
                while True:
                    yield self.run(items.__anext__)
        finally:
            # The garbage collector may come here in any thread, so this does not wait.
            if isinstance(items, AsyncGenerator) and self._loop and self is _threads[-1]:
                self._loop.call_soon_threadsafe(self._close, items)

    def _close(self, items: AsyncGenerator[object, None]) -> None:
        if not getattr(items, "ag_running", False):  # After Ctrl-C it is being cancelled.
            asyncio.ensure_future(items.aclose())  # noqa: RUF006

    def _serve(self) -> None:
        assert self._loop
        self._loop.run_forever()


_threads = [LoopThread()]
"""A fork keeps its parent's loop unused. Cleaning it up would disturb the sockets they share."""
os.register_at_fork(after_in_child=lambda: _threads.append(LoopThread()))


def current() -> LoopThread:
    return _threads[-1]
