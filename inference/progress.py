"""Progress on stderr: a bar on a terminal, and elsewhere a line every few seconds."""

import sys
import threading
from typing import Any

from tqdm.auto import tqdm

LINE_SECONDS = 5


class Progress(tqdm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **options: Any) -> None:
        self._lines = not sys.stderr.isatty()
        self._shown = 0.0
        # The hub's client makes three bars. Only the one for downloaded bytes is shown.
        options["disable"] = str(options.get("desc")).startswith(("Fetching", "Reconstruct"))
        if self._lines:
            options |= {"position": 0, "leave": False}
        super().__init__(*args, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if not self._lines:
            super().display(msg, pos)
            return
        state: dict[str, Any] = dict(self.format_dict) | {"ncols": 0, "bar_format": None}
        if msg is None and self.total and state["elapsed"] >= self._shown + LINE_SECONDS:
            self._shown = state["elapsed"]
            print(self.format_meter(**state), file=sys.stderr)


# The default lock is a semaphore between processes, which Python reports as leaked at the stop.
Progress.set_lock(threading.RLock())
