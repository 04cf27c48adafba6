"""Remembers that Redis has failed in some way, until it has recovered."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context

from actors.storage.store import StoreUnavailable

_PROBE_SECONDS = 0.25


class Recovery(asyncio.Event):
    """An event that is set while all is well."""

    def __init__(self) -> None:
        super().__init__()
        self.set()
        self.cleared_at = 0.0
        self._probing: asyncio.Task[None] | None = None

    def clear_until(self, probe: Callable[[], Awaitable[object]]) -> None:
        """Clear the event, and set it again once `probe` no longer raises `StoreUnavailable`."""
        if self.is_set():
            self.close()
            self.clear()
            self.cleared_at = time.monotonic()
            self._probing = asyncio.create_task(self._keep_probing(probe), context=Context())

    def close(self) -> None:
        if self._probing:
            self._probing.cancel()

    async def _keep_probing(self, probe: Callable[[], Awaitable[object]]) -> None:
        while not self.is_set():
            await asyncio.sleep(_PROBE_SECONDS)
            with suppress(StoreUnavailable):
                await probe()
                self.set()
