"""What `breakpoint()` does under `roost dev`: pdb, on the terminal of that command.

The app's processes have no terminal, so `roost dev` lends them its own through a Unix socket, one
stop at a time. They send what is to be shown, and a zero byte when they want a line.
"""

import os
import pdb
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from actors.observability.pauses import HOOK_VARIABLE, paused
from actors.observability.terminal import printable

_ADDRESS = "_ROOST_TERMINAL"
_WANTS_LINE = b"\0"
_GO_ON = "continue\n"


def set_trace(*, header: str | None = None) -> None:
    debugger = _Debugger(_Terminal())
    if header:
        debugger.message(header)
    debugger.set_trace(sys._getframe(1))


class _Terminal:
    """It connects at its first use after each `close`. With nobody there, the code goes on."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._connected().sendall(text.replace("\0", "").encode(errors="backslashreplace"))
        return len(text)

    def flush(self) -> None: ...

    def readline(self) -> str:
        with suppress(OSError), self._connected().makefile("rb") as lines:
            self._connected().sendall(_WANTS_LINE)
            return lines.readline().decode(errors="replace") or _GO_ON
        return _GO_ON

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _connected(self) -> socket.socket:
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(os.environ[_ADDRESS])
        return self._socket


class _Debugger(pdb.Pdb):
    def __init__(self, terminal: Any) -> None:
        super().__init__(stdin=terminal, stdout=terminal, nosigint=True)
        self._terminal = terminal

    def interaction(self, *arguments: Any) -> None:
        with paused():
            try:
                super().interaction(*arguments)
            finally:
                self._terminal.close()


@contextmanager
def lending_terminal(folder: Path) -> Iterator[None]:
    """Serve `breakpoint()` in the processes that start from now on. `folder` must be private."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(folder / "terminal"))
        listener.listen()
        os.environ[_ADDRESS] = address
        hook = os.environ.get("PYTHONBREAKPOINT") or f"{__name__}.set_trace"
        os.environ["PYTHONBREAKPOINT"] = os.environ[HOOK_VARIABLE] = hook
        threading.Thread(target=_serve, args=[listener], name="debugger", daemon=True).start()
        yield


def _serve(listener: socket.socket) -> None:
    # A thread that waits in `sys.stdin` would hold its lock, and so crash Python as it exits.
    with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as keyboard:
        while True:
            with listener.accept()[0] as stop, suppress(OSError):
                _relay(stop, keyboard)


def _relay(stop: socket.socket, keyboard: BinaryIO) -> None:
    while data := stop.recv(65536):
        text = data.removesuffix(_WANTS_LINE).decode(errors="replace")
        print(printable(text), end="", flush=True)
        if data.endswith(_WANTS_LINE):
            line = keyboard.readline()
            stop.sendall(line if line.endswith(b"\n") else _GO_ON.encode())
