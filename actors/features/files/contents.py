"""The bytes of one agent's files, in the object store.

Invariant: every upload gets a new random name, and only storage's collector deletes one. Naming
objects by their hash would let the collector delete one that a put has just decided to reuse.
"""

import asyncio
import hashlib
import secrets
import zlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager
from functools import partial

import msgspec

from actors.errors import LimitExceeded, StoredDataError, UserError
from actors.features.files.records import Catalog, FileRecord
from actors.settings import MIB, Limits
from actors.storage.objects.layout import files_prefix
from actors.storage.objects.store import ObjectMissing, ObjectStore
from actors.storage.store import Store
from actors.storage.tiers.file_contents import UPLOAD_SECONDS, collected_unless_named
from actors.storage.tiers.reader import TieredReader

BLOCK_BYTES = MIB
"""Each has a checksum in the file's record, so this is part of the stored format."""
READ_BYTES = 4 * BLOCK_BYTES

_CHECKSUM_BYTES = 4
_BLOCKS_PER_ROOM_CHECK = 16


class Digest:
    """Takes the blocks of a file in order."""

    def __init__(self) -> None:
        self.size = 0
        self._sha256 = hashlib.sha256()
        self._checksums = bytearray()

    def add(self, block: bytes) -> None:
        self.size += len(block)
        self._sha256.update(block)
        self._checksums += _checksum(block)

    def record(self, content: str) -> FileRecord:
        return FileRecord(content, self.size, self._sha256.hexdigest(), bytes(self._checksums))


class Contents:
    def __init__(self, store: Store, agent: str) -> None:
        if store.objects is None:
            raise UserError(
                "This app has no object store, which files need. Set storage.url to a folder or a "
                "bucket, such as s3://BUCKET/PREFIX.",
                status=409,
            )
        self._store = store
        self._objects: ObjectStore = store.objects
        self._agent = agent
        self._prefix = files_prefix(agent)

    def committed(self) -> Catalog:
        """The agent's records as they are in the store. Reading them does not wake it."""
        reader = TieredReader(self._store, self._objects)
        return Catalog(partial(reader.read, self._agent), partial(reader.fields, self._agent))

    async def check_room(self, size: int) -> None:
        if not await self._objects.has_room_for(size):
            error = LimitExceeded("The disk that holds files is nearly full, so this was refused.")
            error.status = 507
            raise error

    async def write(self, pieces: AsyncIterable[bytes], limits: Limits) -> FileRecord:
        """Store bytes that no path names yet. One must within `UPLOAD_SECONDS` from now."""
        digest, name = Digest(), secrets.token_hex(16)

        async def checked_blocks() -> AsyncGenerator[bytes, None]:
            async for block in _blocks(pieces):
                check_size(digest.size + len(block), limits)
                if digest.size % (_BLOCKS_PER_ROOM_CHECK * BLOCK_BYTES) == 0:
                    await self.check_room(len(block))
                await asyncio.to_thread(digest.add, block)
                yield block

        deadline = asyncio.timeout(UPLOAD_SECONDS)
        try:
            async with deadline, self._upload(), aclosing(checked_blocks()) as blocks:
                await self._objects.put(self._prefix + name, await _whole_if_short(blocks))
        except TimeoutError:
            if deadline.expired():
                raise too_slow() from None
            raise
        return digest.record(name)

    async def copy(self, source: "Contents", path: str, record: FileRecord) -> FileRecord:
        """As `write`, for a file of another agent. The store makes the copy itself."""
        name, key = secrets.token_hex(16), source._prefix + record.content
        with _explained(path):
            if await self._objects.size(key) != record.size:
                raise _damaged(path)
            async with self._upload():
                await self._objects.copy(key, self._prefix + name)
        return msgspec.structs.replace(record, content=name)

    def _upload(self) -> AbstractAsyncContextManager[None]:
        return collected_unless_named(self._store, self._agent)

    def read(
        self, path: str, record: FileRecord, start: int, end: int
    ) -> AsyncGenerator[bytes, None]:
        return read_content(self._objects, self._agent, path, record, start, end)


async def read_content(
    objects: ObjectStore, agent: str, path: str, record: FileRecord, start: int, end: int
) -> AsyncGenerator[bytes, None]:
    """The bytes from `start` up to `end`, which are within the file. Each is checked first."""
    key = files_prefix(agent) + record.content
    with _explained(path):
        # A bucket refuses a range past an object's end as if it were out of order.
        is_short = record.size <= BLOCK_BYTES
        if not is_short and await objects.size(key) != record.size:
            raise _damaged(path)
        last = min(end + -end % BLOCK_BYTES, record.size)
        for first in range(start - start % BLOCK_BYTES, end if start < end else 0, READ_BYTES):
            stop = min(first + READ_BYTES, last)
            data = memoryview(await objects.get(key, first, None if is_short else stop))
            if len(data) != stop - first:
                raise _damaged(path)
            for offset in range(first, stop, BLOCK_BYTES):
                block = data[offset - first :][:BLOCK_BYTES]
                place = offset // BLOCK_BYTES * _CHECKSUM_BYTES
                if _checksum(block) != record.checksums[place : place + _CHECKSUM_BYTES]:
                    raise _damaged(path)
                yield bytes(block[max(start - offset, 0) : end - offset])
            del data, block  # Before the next read, which would otherwise double the memory.


def check_size(size: int, limits: Limits) -> None:
    if size > limits.file_bytes:
        raise LimitExceeded(f"The file is too large: limits.file_bytes is {limits.file_bytes:,}.")


def too_slow() -> LimitExceeded:
    error = LimitExceeded(
        f"A file must be uploaded and committed within {UPLOAD_SECONDS // 60} minutes."
    )
    error.status, error.headers = 408, (("connection", "close"),)
    return error


async def _blocks(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    block = bytearray()
    async for piece in pieces:
        left = memoryview(piece).cast("B")
        while len(block) + len(left) >= BLOCK_BYTES:
            wanted = BLOCK_BYTES - len(block)
            yield b"".join((block, left[:wanted]))
            block, left = bytearray(), left[wanted:]
        block += left
        del left  # The source may want to resize its buffer.
    if block:
        yield bytes(block)


async def _whole_if_short(blocks: AsyncIterator[bytes]) -> bytes | AsyncIterator[bytes]:
    """A bucket takes whole bytes in one request, and a stream in at least three."""
    first = await anext(blocks, b"")
    if len(first) < BLOCK_BYTES:
        return first

    async def every_block() -> AsyncIterator[bytes]:
        yield first
        async for block in blocks:
            yield block

    return every_block()


def _checksum(block: bytes | memoryview) -> bytes:
    return zlib.crc32(block).to_bytes(_CHECKSUM_BYTES)


def _damaged(path: str) -> StoredDataError:
    return StoredDataError(f"The bytes of the file {path!r} are damaged in the object store.")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except ObjectMissing as error:
        message = f"The bytes of the file {path!r} are missing from the object store."
        raise StoredDataError(message) from error
