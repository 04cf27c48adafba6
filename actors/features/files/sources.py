"""The kinds of data from which a file can be made, each as a stream of pieces."""

import asyncio
import stat
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path

from actors.errors import InvalidInput

Data = bytes | bytearray | memoryview | Path | AsyncIterable[bytes]

_PIECE_BYTES = 1024 * 1024


def pieces_of(data: Data) -> tuple[int | None, AsyncIterable[bytes]]:
    """With the size, if that is known."""
    if isinstance(data, bytes | bytearray | memoryview):
        return memoryview(data).nbytes, _slices(memoryview(data).cast("B"))
    if isinstance(data, Path):
        facts = data.stat()
        if stat.S_ISDIR(facts.st_mode):
            raise InvalidInput(f"{data} is a folder, and not a file.")
        return facts.st_size if stat.S_ISREG(facts.st_mode) else None, _read_from_disk(data)
    if isinstance(data, AsyncIterable):
        return None, data
    hint = " For text, pass text.encode()." if isinstance(data, str) else ""
    raise InvalidInput(
        f"A file's data must be bytes, a Path or an async iterator of bytes, not "
        f"{type(data).__name__}.{hint}"
    )


async def _slices(data: memoryview) -> AsyncIterator[bytes]:
    with data:  # A bytearray cannot be resized while there is a view of it.
        for start in range(0, len(data), _PIECE_BYTES):
            yield bytes(data[start : start + _PIECE_BYTES])


async def _read_from_disk(path: Path) -> AsyncIterator[bytes]:
    with await asyncio.to_thread(path.open, "rb") as file:
        while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
            yield piece
