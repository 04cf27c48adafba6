"""Small records that belong to the app and to no agent: keys, secrets, sessions, the audit log."""

from collections.abc import Callable
from typing import Protocol


class AppStore(Protocol):
    """A stored record is never empty, so `b""` means that the record is missing."""

    async def get(self, name: str) -> bytes: ...

    def read(self, name: str) -> bytes:
        """The blocking form of `get`, for functions that are not async."""

    async def put(self, name: str, value: bytes, seconds: float) -> None: ...

    async def swap(self, name: str, old: bytes, new: bytes, seconds: float | None = None) -> bool:
        """Compare and swap: store `new` only if the record is still `old`."""

    async def delete(self, name: str) -> None: ...

    async def names(self, prefix: str) -> list[str]:
        """The records whose names begin so. This is slow, since it looks at every key."""

    async def add_to_set(self, name: str, member: str, most: int, seconds: int) -> bool:
        """Add to a set, or return False if it is full. It expires `seconds` after it was made."""

    async def append(self, name: str, entry: bytes, keep: int) -> None:
        """Add to a log, which keeps its last `keep` entries."""

    async def entries(self, name: str, before: str | None, limit: int) -> list[tuple[str, bytes]]:
        """A page of a log, newest first, as pairs of id and entry."""


async def update_record(app_store: AppStore, name: str, change: Callable[[bytes], bytes]) -> bytes:
    """Change a record that others may change at the same time, and return its new value."""
    while True:
        new = change(old := await app_store.get(name))
        if new == old or await app_store.swap(name, old, new):
            return new
