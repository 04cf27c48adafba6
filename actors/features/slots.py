"""Bounds how much heavy work a process or a machine does at once, and shares it among agents."""

import asyncio
import fcntl
import zlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

import platformdirs

from actors.errors import Unavailable
from actors.protocol.agent_ids import root_name

_WAIT_SECONDS = 120
_USER_LOCKS = 256


class Slots:
    def __init__(
        self, what: str, *, in_all: int, for_each: int, machine_wide: bool = False
    ) -> None:
        """`in_all` is for this process or, with `machine_wide`, for all processes together.

        `for_each` is for one agent. One user's agents get half of `in_all` between them.
        """
        self._is_machine_wide = machine_wide
        self._what, self._in_all, self._for_each = what, in_all, for_each
        self._for_user = max(1, in_all // 2)
        self._in_use: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def one_for(self, agent: str, user: str | None) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        busy = f"{self._what} is busy with other programs. Try again."
        user = user or root_name(agent)
        shares = {("agent", agent): self._for_each, ("user", user): self._for_user}
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(_WAIT_SECONDS):
                    for key, most in (*shares.items(), ("all", self._in_all)):
                        slots = self._in_use.setdefault((loop, key), asyncio.Semaphore(most))
                        await held.enter_async_context(slots)
            except TimeoutError:
                raise Unavailable(busy) from None
            if self._is_machine_wide:
                slot = machine_slot(
                    self._what, user, self._in_all, self._for_user, _WAIT_SECONDS, busy
                )
                await held.enter_async_context(slot)
            yield


@asynccontextmanager
async def machine_slot(
    name: str, user: str, in_all: int, for_user: int, seconds: int, busy: str
) -> AsyncIterator[None]:
    own = f"{name}-for-{zlib.crc32(user.encode()) % _USER_LOCKS}"
    async with _lock(own, for_user, seconds, busy), _lock(name, in_all, seconds, busy):
        yield


@asynccontextmanager
async def _lock(name: str, count: int, seconds: int, busy: str) -> AsyncIterator[None]:
    """Hold one of `count` locks, which all of this account's processes on the machine share."""
    folder = platformdirs.user_cache_path("roost") / "slots"
    folder.mkdir(parents=True, exist_ok=True)
    for _ in range(seconds * 10):
        for number in range(count):
            with (folder / f"{name}-{number}").open("a") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        await asyncio.sleep(0.1)
    raise Unavailable(busy)
