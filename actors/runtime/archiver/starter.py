"""Starts an archiver whenever the app has none. Every ingress does; Redis lets only one act."""

import asyncio
import subprocess
import sys
from contextlib import suppress

from actors.observability.logger import logger
from actors.runtime.archiver.orders import Orders
from actors.settings import Settings
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable
from actors.storage.tiers.control import Control

_CHECK_SECONDS = 0.5
_STOP_SECONDS = 4
_HUNG_SECONDS = 15
"""An archiver that has not taken the free lease for this long is ended."""


class ArchiverStarter:
    """The archiver reads a pipe that only this process holds, and so ends when this one does."""

    def __init__(self, store: RedisStore, settings: Settings, app: str) -> None:
        self._control = Control(store)
        self._orders = Orders(redis_url=store.url, app=app, storage=settings.storage)
        self._process: subprocess.Popen[bytes] | None = None

    async def run(self) -> None:
        checks_without = 0
        while True:
            try:
                checks_without = 0 if await self._control.has_archiver() else checks_without + 1
                if self._process and checks_without > _HUNG_SECONDS / _CHECK_SECONDS:
                    self._process.kill()
                if checks_without and not self._is_running():
                    checks_without = 0
                    await asyncio.to_thread(self._start)
            except StoreUnavailable:
                checks_without = 0
            except OSError as error:
                logger.error("The archiver could not be started: %s", error)
            await asyncio.sleep(_CHECK_SECONDS)

    async def stop(self) -> None:
        """Let it store the last changes."""
        if process := self._process:
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.communicate, timeout=_STOP_SECONDS)
            process.kill()

    def _is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def _start(self) -> None:
        command = [sys.executable, "-P", "-m", __package__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
        assert self._process.stdin
        self._process.stdin.write(self._orders.model_dump_json().encode() + b"\n")
