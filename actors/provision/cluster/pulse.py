"""How the head's daemon notices that its Ray has hung, which no exit status would tell it.

The process that runs Ray touches the file `ready` whenever Ray has answered it.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SILENT_SECONDS = 20.0
START_SECONDS = 180.0

_LONGEST_STEP_SECONDS = 2
"""If the daemon itself was away for longer, the whole machine may have stalled."""


def beat(folder: Path) -> None:
    with suppress(FileNotFoundError):
        os.utime(folder / "ready")


class Pulse:
    def __init__(self, folder: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._file, self._clock = folder / "ready", clock
        self._beat: int | None = None
        self._silence, self._read_at = 0.0, clock()

    def has_stopped(self) -> bool:
        before, self._read_at = self._read_at, self._clock()
        self._silence += min(self._read_at - before, _LONGEST_STEP_SECONDS)
        with suppress(FileNotFoundError):
            if (beat := self._file.stat().st_mtime_ns) != self._beat:
                self._beat, self._silence = beat, 0
        return self._silence > (START_SECONDS if self._beat is None else SILENT_SECONDS)
