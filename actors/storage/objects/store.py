"""What Roost needs of an object store. `layout.py` says what is kept under which key.

Invariant: an object appears whole or not at all, and is durable once `put` has returned. Roost
never changes an object that holds data, so the store needs no conditional write and no lock.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from typing import NamedTuple

from actors.errors import StoredDataError, Unavailable

_PIECE_BYTES = 4 * 1024 * 1024


class ObjectStoreUnavailable(Unavailable):
    """The store did not answer, or refused. Trying again is safe."""

    def __init__(self, reason: str) -> None:
        super().__init__("The object store is not answering. Try again.")
        self.reason = reason
        """For operators. It may name addresses and paths, so no caller gets it."""


class ObjectMissing(StoredDataError):
    def __init__(self, key: str) -> None:
        super().__init__(f"The object {key} is missing from the object store.")


class ObjectInfo(NamedTuple):
    key: str
    size: int
    modified: float
    """In Unix seconds, by the store's clock."""


class ObjectStore(ABC):
    """A key is a path with `/`, and a prefix is empty or ends in `/`.

    Any method may raise `ObjectStoreUnavailable`, and those that read raise `ObjectMissing`.
    """

    location: str
    """The folder or URL, for operators."""

    async def create(self) -> None:  # noqa: B027
        """Make the store's folder, if it is one. Until then, such a store is unavailable."""

    @abstractmethod
    async def put(self, key: str, data: bytes | AsyncIterable[bytes]) -> None:
        """Store an object. Pieces are passed on as they come, so any size takes little memory."""

    async def copy(self, key: str, new_key: str) -> None:
        """The copy counts as written now. Where the store can, it copies the bytes itself."""
        await self.put(new_key, self.stream(key))

    async def has_room_for(self, size: int) -> bool:
        """Whether that many more bytes leave enough space for Redis, which may share the disk."""
        return True

    @abstractmethod
    async def get(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        """The object, or its bytes from `start` up to `end`. `start` must be within it."""

    @abstractmethod
    def read(self, key: str) -> bytes:
        """The blocking form of `get`, for threads and for functions that are not async."""

    @abstractmethod
    async def size(self, key: str) -> int: ...

    @abstractmethod
    def list(self, prefix: str) -> AsyncIterator[ObjectInfo]:
        """The objects under a prefix, at any depth. Those of one folder come together."""

    @abstractmethod
    async def folders(self) -> Sequence[str]:
        """The names of the folders at the top."""

    @abstractmethod
    async def delete(self, keys: Sequence[str]) -> None:
        """A key that has no object is passed over."""

    async def stream(
        self, key: str, start: int = 0, end: int | None = None
    ) -> AsyncIterator[bytes]:
        """As `get`, in pieces. Each is a request of its own, so a slow reader holds none open."""
        size = await self.size(key)
        end = size if end is None else min(end, size)
        for offset in range(start, end, _PIECE_BYTES):
            yield await self.get(key, offset, min(offset + _PIECE_BYTES, end))

    async def copy_to(self, target: "ObjectStore", key: str, new_key: str) -> bytes:
        """Copy an object of any size to another store, and return its SHA-256."""

        async def pieces() -> AsyncIterator[bytes]:
            async for piece in self.stream(key):
                digest.update(piece)
                yield piece

        if await self.size(key) <= _PIECE_BYTES:
            digest = hashlib.sha256(data := await self.get(key))
            await target.put(new_key, data)
        else:
            digest = hashlib.sha256()
            await target.put(new_key, pieces())
        return digest.digest()

    async def delete_prefix(self, prefix: str) -> None:
        await self.delete([each.key async for each in self.list(prefix)])

    async def is_empty(self) -> bool:
        return await anext(self.list(""), None) is None
