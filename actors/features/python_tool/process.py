"""One run of a program in a sandbox.

Invariant: the host never opens a path in the sandbox. Files cross as bytes on pipes, so a link that
the program makes leads nowhere, and all that the sandbox says is checked as a stranger's input.
"""

import asyncio
import codecs
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import psutil

from actors.errors import LimitExceeded, UserError
from actors.features.printed import MOST_PRINTED, shortened
from actors.features.python_tool import bubblewrap

MOST_THREADS = 64
MOST_ENTRIES = 10_000
"""Files and folders on the sandbox's disk. Empty ones take memory that its size does not count."""

_PIECE_BYTES = 256 * 1024
_WATCH_SECONDS = 0.05
_END_SECONDS = 10


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int
    disk_bytes: int


class Changes(msgspec.Struct):
    files: list[tuple[str, Annotated[int, msgspec.Meta(ge=0)]]]
    """The path and size of each that is new or changed."""
    deleted: list[str]


class Process:
    def __init__(self, process: asyncio.subprocess.Process, limits: Limits) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._limits = process, limits
        self._input, self._results, self._output = process.stdin, process.stdout, process.stderr
        self._passed: str | None = None
        """The limit for which it was ended."""
        self.printed = ""
        self._first_line = asyncio.create_task(self._results.readline())
        self._tasks = [asyncio.create_task(self._read_output())]

    async def begin(self, code: str, files: Sequence[tuple[str, int]], first_plot: int) -> None:
        """The bytes of these files are to follow, through `send`."""
        if await asyncio.shield(self._first_line) != b'"started"\n':
            await self.end()
            raise bubblewrap.no_sandbox(self.printed.strip() or "bwrap ended at once.")
        self._tasks.append(asyncio.create_task(self._watch(await asyncio.to_thread(self._python))))
        limits = {
            "RLIMIT_AS": self._limits.memory_bytes,
            "RLIMIT_CORE": 0,
            "RLIMIT_FSIZE": self._limits.disk_bytes,
            "RLIMIT_NOFILE": 256,
        }
        order = {"code": code, "files": files, "first_plot": first_plot, "limits": limits}
        await self.send(msgspec.json.encode(order) + b"\n")

    async def send(self, data: bytes) -> None:
        try:
            self._input.write(data)
            await self._input.drain()
        except (OSError, RuntimeError):  # uvloop raises the latter for a closed pipe.
            raise await self._failure("The sandbox could not take the files.") from None

    async def run(self) -> Changes:
        """Wait for the program. The bytes of the changed files then follow, through `receive`."""
        self._input.close()
        await self._results.readline()
        try:
            async with asyncio.timeout(self._limits.seconds):
                line = await self._results.readline()
            changes = msgspec.json.decode(line, type=Changes | None)
        except TimeoutError:
            self._passed = f"it ran for {self._limits.seconds:g} seconds"
            changes = None
        except ValueError:
            raise await self._failure("The program ended abruptly.") from None
        if changes is None or self._passed:
            raise await self._failure("The program failed.")
        return changes

    async def receive(self, size: int) -> AsyncIterator[bytes]:
        while size:
            if not (piece := await self._results.read(min(size, _PIECE_BYTES))):
                raise UserError("The program ended before all of its files were stored.")
            size -= len(piece)
            yield piece

    async def end(self) -> None:
        """Afterwards `printed` is complete."""
        reader, *others = self._tasks
        try:
            # If bwrap is killed while it sets the sandbox up, its child can wait for it for ever.
            await asyncio.wait([self._first_line], timeout=_END_SECONDS)
        finally:
            self._kill()
            self._input.close()
            for task in (self._first_line, *others):
                task.cancel()
        await asyncio.wait([self._first_line, *others])
        with suppress(TimeoutError):
            async with asyncio.timeout(_END_SECONDS):
                while await self._results.read(_PIECE_BYTES):  # Only then does the pipe close.
                    pass
                await asyncio.wait([reader])
                await self._process.wait()

    def _kill(self, passed: str | None = None) -> None:
        self._passed = self._passed or passed
        with suppress(ProcessLookupError):
            self._process.kill()

    async def _failure(self, what: str) -> Exception:
        await self.end()
        kind = LimitExceeded if self._passed else UserError
        what = f"The program was ended, because {self._passed}." if self._passed else what
        return kind(f"{self.printed.rstrip()}\n{what} No file was changed.".lstrip())

    async def _read_output(self) -> None:
        decoder, size = codecs.getincrementaldecoder("utf-8")("replace"), 0
        while piece := await self._output.read(_PIECE_BYTES):
            self.printed = shortened(self.printed + decoder.decode(piece))
            if (size := size + len(piece)) > MOST_PRINTED:
                self._kill(f"it printed more than {MOST_PRINTED:,} bytes")
            await asyncio.sleep(0.001)  # Or each short line would wake the host.

    def _python(self) -> psutil.Process:
        *_, python = psutil.Process(self._process.pid).children(recursive=True)
        with suppress(OSError):  # If the machine runs out of memory, this goes first.
            Path(f"/proc/{python.pid}/oom_score_adj").write_text("1000")
        return python

    async def _watch(self, python: psutil.Process) -> None:
        """The kernel's own limit on threads does not hold for root, as which containers run."""
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            while True:
                if python.num_threads() > MOST_THREADS:
                    self._kill(f"it had more than {MOST_THREADS} threads")
                try:
                    disk = os.statvfs(f"/proc/{python.pid}/root{bubblewrap.DISK}")
                except PermissionError:
                    self._kill("its disk could not be watched")
                    return
                if disk.f_files - disk.f_ffree > MOST_ENTRIES:
                    self._kill(f"it made more than {MOST_ENTRIES:,} files and folders")
                await asyncio.sleep(_WATCH_SECONDS)


@asynccontextmanager
async def sandboxed(packages: tuple[str, ...], limits: Limits) -> AsyncIterator[Process]:
    rules = bubblewrap.system_call_filter()
    with tempfile.TemporaryFile(buffering=0) as file:  # Not every Python has os.memfd_create.
        file.write(rules)
        file.seek(0)
        fd, pipe = file.fileno(), asyncio.subprocess.PIPE
        command = await asyncio.to_thread(bubblewrap.command, packages, limits.disk_bytes, fd)
        started = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, env={}, pass_fds=[fd], limit=1024 * 1024
        )
    process = Process(started, limits)
    try:
        yield process
    finally:
        await process.end()
