"""Collects the output that one read from a socket causes, and sends it when that read is handled.

Waiting for the event loop's next iteration would batch the output too. But each iteration costs
system calls, and in a host with one agent those are a large part of the cost of a call.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from typing import Any


class _Thread(threading.local):
    waiting: list[Callable[[], None]] | None = None
    input_began = math.inf
    """When the `handle_input` that is running began, by the monotonic clock."""


current = _Thread()


def soon(flush: Callable[[], None]) -> None:
    """Call `flush` when `handle_input` ends or, outside it, in the event loop's next iteration."""
    waiting = current.waiting
    if waiting is None:
        asyncio.get_running_loop().call_soon(flush)
    else:
        waiting.append(flush)


def handle_input(handler: Callable[..., None], *arguments: Any) -> None:
    waiting = current.waiting = []
    current.input_began = time.monotonic()
    try:
        handler(*arguments)
    finally:
        try:
            for flush in waiting:  # One may add another.
                flush()
        finally:
            current.waiting, current.input_began = None, math.inf
