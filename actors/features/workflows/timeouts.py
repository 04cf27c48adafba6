"""Finds asyncio's own timeouts in a run's code, since they would be lost when it leaves memory."""

import asyncio
import gc
from types import CoroutineType, MethodType
from typing import Any

_TAKE_A_TIMEOUT = (asyncio.wait_for.__code__, asyncio.wait.__code__)


def is_under_timeout(task: asyncio.Task[Any]) -> bool:
    """Whether a suspended task is inside `asyncio.timeout`, or a timed `wait_for` or `wait`."""
    coroutine: object = task.get_coro()
    while isinstance(coroutine, CoroutineType) and (frame := coroutine.cr_frame):
        if frame.f_code in _TAKE_A_TIMEOUT and frame.f_locals["timeout"] is not None:
            return True
        # Only the collector sees a frame's stack, where `async with` keeps its `__aexit__`.
        for held in gc.get_referents(coroutine):
            manager = held.__self__ if type(held) is MethodType else held
            if type(manager) is asyncio.Timeout and vars(manager)["_timeout_handler"]:
                return True
        coroutine = coroutine.cr_await
    return False
