"""What an agent stores about its files: a record for each path, and their totals."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple, Self

import msgspec

from actors.agent.clock import date_of
from actors.errors import NotFound, StoredDataError
from actors.features.files.file import File
from actors.storage.tiers.file_contents import FILES_PART

TOTALS_PART = "file-totals"
TOTALS = "totals"

_RECORDS_PER_READ = 500


class FileRecord(msgspec.Struct, frozen=True):
    content: str
    """The name of the object with its bytes. Storage keeps an object while a record names it."""
    size: int
    sha256: str
    checksums: bytes
    """The CRC-32 of each block, so that a range can be checked without reading the rest."""
    media_type: str = ""
    modified: float = 0

    def file(self, path: str) -> File:
        return File(path, self.size, self.media_type, self.sha256, date_of(self.modified))


class Totals(msgspec.Struct, frozen=True):
    files: int = 0
    size: int = 0

    def replacing(self, old: FileRecord | None, new_size: int | None) -> Self:
        files = self.files - (old is not None) + (new_size is not None)
        return type(self)(files, self.size - (old.size if old else 0) + (new_size or 0))


class Catalog(NamedTuple):
    """Reads an agent's records, from inside the agent or from the store. Every method blocks."""

    read: Callable[[str, Sequence[str]], list[bytes | None]]
    fields: Callable[[str], list[str]]

    def find(self, path: str) -> FileRecord | None:
        [data] = self.read(FILES_PART, [path])
        return decode(path, data) if data else None

    def require(self, path: str) -> FileRecord:
        if record := self.find(path):
            return record
        raise no_such_file(path)

    def totals(self) -> Totals:
        [data] = self.read(TOTALS_PART, [TOTALS])
        return msgspec.json.decode(data, type=Totals) if data else Totals()

    def paths(self) -> list[str]:
        return sorted(self.fields(FILES_PART))

    def files(self, prefix: str, after: str = "", limit: int | None = None) -> Iterator[File]:
        """In order of path."""
        return (record.file(path) for path, record in self.records(prefix, after, limit))

    def records(
        self, prefix: str, after: str = "", limit: int | None = None
    ) -> Iterator[tuple[str, FileRecord]]:
        paths = self.paths()
        first = max(bisect_left(paths, prefix), bisect_right(paths, after))
        wanted = islice(takewhile(lambda path: path.startswith(prefix), paths[first:]), limit)
        while some := list(islice(wanted, _RECORDS_PER_READ)):
            for path, data in zip(some, self.read(FILES_PART, some), strict=True):
                if data:
                    yield path, decode(path, data)


def decode(path: str, data: bytes) -> FileRecord:
    try:
        return msgspec.json.decode(data, type=FileRecord)
    except msgspec.DecodeError as error:
        raise StoredDataError(f"The record of the file {path!r} cannot be read: {error}.") from None


def no_such_file(path: str) -> NotFound:
    return NotFound(f"There is no file {path!r}.")
