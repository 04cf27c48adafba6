"""Starts Ray's agent for runtime environments only once it is needed. Linux only.

It takes 50 MB, and the raylet waits for it, but most apps never use it. So the driver listens in
its place, lets it start at the first connection, and passes each connection on to it. The driver
never gives the port up, or another user could take it and be sent Ray's token.
"""

import os
import select
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

from actors.runtime import ray_private

_CHUNK_BYTES = 64 * 1024


def start_agent_on_demand(pipe: Path) -> None:
    """Call this before the raylet starts."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            if first.acquire(blocking=False):
                pipe.write_text("\n")
            # The raylet sends its request again until the agent answers.
            with suppress(OSError, RuntimeError):
                _relay(self.request, (ray_private.LOOPBACK, agent_port()))

    first = threading.Lock()
    os.mkfifo(pipe, 0o600)
    server = socketserver.ThreadingTCPServer((ray_private.LOOPBACK, 0), Relay)
    server.daemon_threads = True
    agent_port = ray_private.hold_back_runtime_env_agent(pipe, server.server_address[1])
    threading.Thread(target=server.serve_forever, args=[None], daemon=True).start()


def _relay(client: socket.socket, address: tuple[str, int]) -> None:
    with socket.create_connection(address) as agent:
        while True:
            source = select.select([client, agent], [], [])[0][0]
            if not (data := source.recv(_CHUNK_BYTES)):
                return
            (agent if source is client else client).sendall(data)
