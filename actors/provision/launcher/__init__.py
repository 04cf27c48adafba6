"""Starts Ray's workers by forking, which is quicker than a new interpreter and shares memory.

1. The warm process (`warm`) imports Ray, Roost and the app's libraries. It then keeps one fork of
   itself waiting, called the spare.
2. When the raylet wants a worker, it runs a shell script that writes its own pid to a named pipe.
3. The spare reads the pid, takes over the script's arguments, and becomes the worker (`worker`).

`supervisor` writes the script and keeps a warm process running. `pool` starts workers in advance.
"""

import sys
from pathlib import Path

CAN_FORK = sys.platform == "linux"

REQUEST_BYTES = 10
"""A request is a pid padded to this width, so that each read takes exactly one request."""

READY = "ready!"
"""A warm process reports the name of each library before importing it, and this word at the end."""


class LauncherFiles:
    """The files through which the parts talk. Only the folder's owner may have access to it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.script = folder / "start-worker.sh"
        self.requests = folder / "requests"
        self.blocker = folder / "blocker"
        """A named pipe that nothing writes to. A script waits on it until it is killed."""
        self.output = folder / "output"
        """A named pipe for everything that workers print."""
        self.alarm = folder / "alarm"
        """A named pipe that wakes the idle workers, as `doze` describes."""
        self.idle = folder / "idle.sock"
        """A socket to which each forked worker stays connected until it is given an actor."""
