"""Whether a debugger has stopped this process. No deadline passes while it has."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

HOOK_VARIABLE = "_ROOST_BREAKPOINT"

_open: set[object] = set()
_last_ended = 0.0


def restore_breakpoint() -> None:
    """Ray makes `breakpoint()` its own in each worker. This puts back the choice of `roost dev`."""
    if hook := os.environ.get(HOOK_VARIABLE):
        os.environ["PYTHONBREAKPOINT"] = hook


@contextmanager
def paused() -> Iterator[None]:
    global _last_ended
    _open.add(pause := object())
    try:
        yield
    finally:
        _last_ended = time.monotonic()
        _open.remove(pause)


def is_paused() -> bool:
    return bool(_open)


def running_seconds(start: float) -> float:
    """The time since the monotonic `start`, or since the last pause if that is later."""
    return 0 if _open else time.monotonic() - max(start, _last_ended)
