"""Lets a worker that has no work yet sleep, and wakes it when a host is about to be started.

Left alone, each would look for work 100 times a second. Whoever starts a host opens a named pipe
and closes it again, which all its readers notice. Other work is seen up to `_NAP_SECONDS` late.
"""

import contextlib
import os
import select
import time
from pathlib import Path

_ALERT_SECONDS = 2
_NAP_SECONDS = 0.2


def wake_all(alarm: Path) -> None:
    with contextlib.suppress(OSError):  # It cannot be opened while no worker is idle.
        os.close(os.open(alarm, os.O_WRONLY | os.O_NONBLOCK))


class Doze:
    def __init__(self, alarm: Path) -> None:
        self._alarm = alarm
        self._reader: int | None = None
        self._listen()

    def nap(self) -> None:
        """Call this between two looks for work."""
        if self._reader is not None:
            alarm = select.poll()
            alarm.register(self._reader, select.POLLHUP)
            if alarm.poll(0 if time.monotonic() < self._alert_until else _NAP_SECONDS * 1000):
                self._listen()

    def end(self) -> None:
        if self._reader is not None:
            os.close(self._reader)
            self._reader = None

    def _listen(self) -> None:
        self.end()  # A reader that has seen the pipe closed goes on saying so.
        self._alert_until = time.monotonic() + _ALERT_SECONDS
        with contextlib.suppress(OSError):  # The server is stopping, and has removed the pipe.
            self._reader = os.open(self._alarm, os.O_RDONLY | os.O_NONBLOCK)
