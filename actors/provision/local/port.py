"""Reserves the ingress's port until the ingress has started.

The ingress binds with `SO_REUSEPORT`. Without this check, two apps could both start on one port,
and the kernel would divide the connections between them.
"""

import contextlib
import errno
import socket
import sys
import time
from collections.abc import Iterator

from actors.errors import SetupError


@contextlib.contextmanager
def reserve_port(
    host: str, port: int, wait_seconds: float = 0, setting: str = "--port"
) -> Iterator[None]:
    """Keep other apps off the port during the block. Raises `SetupError` if it is in use."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    deadline = time.monotonic() + wait_seconds
    while error := _bind_error(family, host, port):
        if error.errno != errno.EADDRINUSE:
            raise SetupError(f"Cannot listen on {host} port {port}: {error.strerror}.")
        if time.monotonic() >= deadline:
            raise SetupError(
                f"Port {port} is in use. Stop what uses it, or give another {setting}."
            )
        time.sleep(0.05)

    with socket.socket(family) as holder:
        # On Linux, a socket that is bound but not listening takes no connections from the ingress,
        # and still makes the check above fail for any other app.
        if sys.platform == "linux":
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            with contextlib.suppress(OSError):  # Another program's old connections may linger.
                holder.bind((host, port))
        yield


def _bind_error(family: socket.AddressFamily, host: str, port: int) -> OSError | None:
    with socket.socket(family) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            return error
    return None
