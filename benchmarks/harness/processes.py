"""Starts the servers that benchmarks use, and makes sure that they end."""

import compileall
import contextlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from actors.provision.processes import ProcessGroup
from benchmarks.harness.benchmark import BenchmarkFailed

_START_SECONDS = 600
_STOP_SECONDS = 60
_LOG_LINES = 30


@contextlib.contextmanager
def scratch_folder(parent: Path = Path()) -> Iterator[Path]:
    """Not under /tmp, which may be in memory, where a sync to disk would cost nothing."""
    with tempfile.TemporaryDirectory(prefix="data-", dir=parent) as folder:
        yield Path(folder).absolute()


@contextlib.contextmanager
def running(
    command: Sequence[object], log: Path, is_ready: Callable[[], bool], **options: Any
) -> Iterator[psutil.Process]:
    """Run a server until the block ends or this process is killed. `options` go to `Popen`."""
    with ProcessGroup() as group, log.open("w") as output:
        process = group.start(list(map(str, command)), stdout=output, stderr=output, **options)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkFailed("The server did not start.")
                time.sleep(0.02)
            yield psutil.Process(process.pid)
        except Exception as error:
            last_lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            error.add_note("\n    ".join([f"The end of {log.name}:", *last_lines]))
            raise
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def compile_roost() -> None:
    """As installing it does. Under PYTHONDONTWRITEBYTECODE each process would compile it anew."""
    for package in ("actors", "inference"):
        compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)
