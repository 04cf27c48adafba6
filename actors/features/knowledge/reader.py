"""Runs the process that reads one file, so that no file can block or crash an agent."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, NamedTuple

import msgspec

from actors.features.knowledge.formats.blocks import End, Note, Text
from actors.features.slots import machine_slot

_DECODER = msgspec.json.Decoder(Text | Note | End)
_BATCH_BYTES = 32 * 1024
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
"""The process gets none of the app's secrets."""
_WAIT_SECONDS = 600
_BUSY = "This machine has too many files to read."
_TOO_SLOW = "This file takes too long to read. Split it into smaller files."
_DIED = "This file is damaged, or takes too much memory to read. Save it again, or split it."


class ReadLimits(NamedTuple):
    seconds: float
    memory: int


async def read(
    pieces: AsyncIterator[bytes], name: str, media_type: str, limits: ReadLimits, user: str
) -> AsyncGenerator[list[Text | Note | End], None]:
    """Give the passages in small batches. The last item of the last batch is an `End`."""
    # A machine reads one file for each core at a time, and one for each user.
    async with machine_slot("reader", user, os.cpu_count() or 1, 1, _WAIT_SECONDS, _BUSY):
        with tempfile.TemporaryFile() as file:  # It has no name, so a crash leaves nothing behind.
            async for piece in pieces:
                await asyncio.to_thread(file.write, piece)
            file.seek(0)
            process = _start(file, name, media_type, *map(str, limits))
        async with _output_of(process) as output:
            while batch := await _next_batch(output, limits.seconds):
                yield batch
                if isinstance(batch[-1], End):
                    return
            status = await asyncio.to_thread(process.wait)
        yield [End(_TOO_SLOW if status == -signal.SIGPROF else _DIED)]


def _start(file: IO[bytes], *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.formats", *arguments],
        stdin=file,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: os.environ[name] for name in _INHERITED if name in os.environ}
        | {"PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


@asynccontextmanager
async def _output_of(process: subprocess.Popen[bytes]) -> AsyncIterator[asyncio.StreamReader]:
    """The process ends with the block. Nothing is awaited for that, so no cancel can skip it."""
    output, pipe = asyncio.StreamReader(), None
    try:
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(output), process.stdout
        )
        yield output
    finally:
        process.kill()
        threading.Thread(target=process.wait, daemon=True).start()
        if pipe:
            pipe.close()


async def _next_batch(output: asyncio.StreamReader, seconds: float) -> list[Text | Note | End]:
    try:
        # The process limits its own time on the CPU. On a busy machine it also has to wait.
        async with asyncio.timeout(10 * seconds + 10):
            data = await output.read(_BATCH_BYTES)
            data += b"" if data.endswith(b"\n") else await output.readline()
    except TimeoutError:
        return [End(_TOO_SLOW)]
    return _DECODER.decode_lines(data[: data.rfind(b"\n") + 1])
