"""Starts the server that a benchmark runs against, alone and on an empty data folder."""

import contextlib
import json
import os
import random
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import psutil

from benchmarks.harness.benchmark import AUTO, OWN, ROOST, SHARED
from benchmarks.harness.processes import running
from benchmarks.harness.server import NEEDS_NEW_SERVER, Server
from tests.support.npm import node_environment
from tests.support.server import READY

T = TypeVar("T")

APPS = Path(__file__).parents[1] / "apps"


@dataclass(frozen=True)
class Contender:
    name: str
    """A placement of Roost, or the peer."""
    folder: Path
    """Scratch space. A second `serve` finds the data of the first."""
    peer: Path | None = None
    url: str | None = None
    """The address of a running server, to use instead of starting one."""

    @property
    def is_peer(self) -> bool:
        return self.name not in ROOST

    def pick(self, *, own: T, shared: T, peer: T | None = None) -> T:
        choice = {AUTO: own, OWN: own, SHARED: shared}.get(self.name, peer)
        assert choice is not None
        return choice

    @contextlib.contextmanager
    def serve(self, app: Path = APPS / "counters.py", **settings: object) -> Iterator[Server]:
        """The keywords are settings of Roost, such as `actors_per_node` or `models`."""
        with contextlib.ExitStack() as parts:
            if self.url is None:
                server = parts.enter_context(self._started(app, settings))
            elif settings or app != APPS / "counters.py":
                raise LookupError(NEEDS_NEW_SERVER)
            else:
                server = Server(self.url, _owner_of(self.url))
            parts.callback(server.close_clients)
            yield server

    @contextlib.contextmanager
    def _started(self, app: Path, settings: dict[str, object]) -> Iterator[Server]:
        port, data, log = _free_ports(), self.folder / "data", self.folder / "server.log"
        if self.is_peer:
            assert self.peer
            command, ready = ["sh", self.peer / "start.sh", port, data], "ready 127.0.0.1"
            env = node_environment()
        else:
            command = [sys.executable, "-P", "-m", "actors.cli", "dev", app]
            command, ready = [*command, "--port", port, "--data-dir", data], READY
            env = dict(os.environ)
            for name, value in {**settings, "placement": self.name, "tracing__sample": 0}.items():
                env[f"ROOST_{name.upper()}"] = value if type(value) is str else json.dumps(value)
        with running(command, log, lambda: ready.encode() in log.read_bytes(), env=env) as process:
            yield Server(f"http://127.0.0.1:{port}", process, data)


def _free_ports(count: int = 11) -> int:
    """The first of some ports in a row, which a peer needs. No client's port is this low."""
    while True:
        first = random.randrange(20_000, 30_000)
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first


def _owner_of(url: str) -> psutil.Process:
    """The `roost dev` that serves this address, or else the process that listens on it."""
    port = urlsplit(url).port
    for link in psutil.net_connections("tcp"):
        if link.status == psutil.CONN_LISTEN and link.laddr and link.laddr.port == port:
            listener = psutil.Process(link.pid)
            return next((p for p in listener.parents() if "dev" in p.cmdline()), listener)
    raise LookupError(f"Nothing on this machine listens at {url}.")
