"""The object store in a folder. It does not use obstore, whose folder store never calls fsync.

An object is written under a temporary name, synced, and then renamed. What a killed process leaves
under such a name is listed like any object, so that deleting a prefix removes it too.
"""

import asyncio
import os
import secrets
import shutil
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from actors.storage.disk import sync
from actors.storage.objects.store import (
    ObjectInfo,
    ObjectMissing,
    ObjectStore,
    ObjectStoreUnavailable,
)

UNFINISHED = ".unfinished"
"""The end of the name of an object that is still being written."""

_MOST_SETTLED = 256
_SPARE_SHARE = 0.05
_MOST_SPARE_BYTES = 5 * 1024**3


class FolderStore(ObjectStore):
    def __init__(self, path: Path) -> None:
        self.location = str(path)
        self._root = path
        self._settled: dict[Path, tuple[Path, tuple[int, int] | None]] = {}
        """For a folder, an object that was in it when those above it were synced."""

    async def create(self) -> None:
        with self._translate_errors():
            missing = [each for each in (self._root, *self._root.parents) if not each.exists()]
            for folder in reversed(missing):
                folder.mkdir(mode=0o700, exist_ok=True)
                sync(folder.parent)

    async def put(self, key: str, data: bytes | AsyncIterable[bytes]) -> None:
        if isinstance(data, bytes):
            return await asyncio.to_thread(self._put_whole, key, data)
        with await asyncio.to_thread(self._begin, key) as file, _removed_on_failure(file):
            async for piece in data:
                await asyncio.to_thread(self._write, file, piece)
            return await asyncio.to_thread(self._finish, key, file)

    async def copy(self, key: str, new_key: str) -> None:
        if not await asyncio.to_thread(self._link, key, new_key):
            await super().copy(key, new_key)

    async def has_room_for(self, size: int) -> bool:
        with self._translate_errors():
            disk = await asyncio.to_thread(shutil.disk_usage, self._root)
        return disk.free - size >= min(disk.total * _SPARE_SHARE, _MOST_SPARE_BYTES)

    async def get(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        return await asyncio.to_thread(self.read, key, start, end)

    def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        with self._translate_errors(key), self._path(key).open("rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    async def size(self, key: str) -> int:
        with self._translate_errors(key):
            return (await asyncio.to_thread(self._path(key).stat)).st_size

    async def list(self, prefix: str) -> AsyncIterator[ObjectInfo]:
        objects, folders = await asyncio.to_thread(self._scan, prefix)
        for each in objects:
            yield each
        for folder in folders:
            async for each in self.list(folder):
                yield each

    async def folders(self) -> Sequence[str]:
        return [each.rstrip("/") for each in (await asyncio.to_thread(self._scan, ""))[1]]

    async def delete(self, keys: Sequence[str]) -> None:
        await asyncio.to_thread(self._delete, keys)

    def _path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise ValueError(f"{key!r} is not the key of an object.")
        return self._root / key

    def _put_whole(self, key: str, data: bytes) -> None:
        with self._begin(key) as file, _removed_on_failure(file):
            self._write(file, data)
            self._finish(key, file)

    def _link(self, key: str, new_key: str) -> bool:
        """Objects never change, so two can share their bytes. Not every file system allows it."""
        with self._begin(new_key) as placeholder:  # It keeps the folder from being removed.
            try:
                # First, because an old object that nothing names may be deleted at any moment.
                os.utime(self._path(key))
                os.link(self._path(key), self._path(new_key))
            except OSError:
                return False
            finally:
                with suppress(OSError):
                    Path(placeholder.name).unlink()
        with self._translate_errors():
            self._sync_folders(new_key)
        return True

    def _begin(self, key: str) -> BinaryIO:
        path = self._path(f"{key}.{secrets.token_hex(4)}{UNFINISHED}")
        with self._translate_errors():
            while True:
                try:
                    return open(path, "xb", buffering=0, opener=_open_private)
                except FileNotFoundError:
                    self._root.stat()  # It is never made here: its disk may not be mounted.
                # A deletion may remove an empty folder at any moment, hence the loop.
                with suppress(FileNotFoundError):
                    for folder in reversed(path.parents[: key.count("/")]):
                        _make_folder(folder)

    def _write(self, file: BinaryIO, data: bytes) -> None:
        left = memoryview(data)
        with self._translate_errors():
            while left:
                left = left[file.write(left) :]

    def _finish(self, key: str, file: BinaryIO) -> None:
        with self._translate_errors():
            os.fsync(file.fileno())
            Path(file.name).replace(self._path(key))
            self._sync_folders(key)

    def _sync_folders(self, key: str) -> None:
        """Another writer may have made any of these folders, and not have synced it yet."""
        path = self._path(key)
        witness, identity = self._settled.get(path.parent, (path, None))
        # While that object is there, no folder above it can have been removed and made again.
        if identity and identity == _identity(witness):
            sync(path.parent)
            return
        identity = _identity(path)
        for folder in path.parents[: key.count("/") + 1]:
            sync(folder)
        if len(self._settled) >= _MOST_SETTLED:
            self._settled.clear()
        self._settled[path.parent] = path, identity

    def _scan(self, prefix: str) -> tuple[Sequence[ObjectInfo], Sequence[str]]:
        objects, folders = [], []
        with suppress(ObjectMissing), self._translate_errors(prefix):
            for entry in sorted(os.scandir(self._path(prefix)), key=lambda each: each.name):
                if entry.is_dir():
                    folders.append(f"{prefix}{entry.name}/")
                    continue
                with suppress(FileNotFoundError):
                    facts = entry.stat()
                    objects.append(ObjectInfo(prefix + entry.name, facts.st_size, facts.st_mtime))
        return objects, folders

    def _delete(self, keys: Sequence[str]) -> None:
        with self._translate_errors():
            self._root.stat()
            paths = [self._path(key) for key in keys]
            for path in paths:
                path.unlink(missing_ok=True)
            for folder in {path.parent for path in paths}:
                with suppress(FileNotFoundError):
                    sync(folder)
                with suppress(OSError):  # It stops at the first folder that is not empty.
                    while folder != self._root:
                        folder.rmdir()
                        folder = folder.parent

    @contextmanager
    def _translate_errors(self, wanted: str | None = None) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if wanted is not None and isinstance(error, FileNotFoundError) and self._root.is_dir():
                raise ObjectMissing(wanted) from None
            raise ObjectStoreUnavailable(f"{self._root}: {error.strerror}") from error


@contextmanager
def _removed_on_failure(file: BinaryIO) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(OSError):
            Path(file.name).unlink()
        raise


def _make_folder(path: Path) -> None:
    """`exist_ok` would raise if the folder were removed just after it was found to exist."""
    try:
        path.mkdir(mode=0o700)
    except FileExistsError:
        if path.is_symlink() and not path.exists():
            raise


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        facts = path.stat()
        return facts.st_ino, facts.st_mtime_ns
    return None
