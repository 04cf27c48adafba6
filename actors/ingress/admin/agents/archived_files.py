"""The files in an archive that is being imported. Their bytes may have been edited."""

import asyncio
import zipfile
import zlib
from collections.abc import AsyncIterator
from typing import IO

import msgspec

from actors.errors import InvalidInput
from actors.features.files.contents import BLOCK_BYTES, Contents, check_size
from actors.features.files.paths import checked_path
from actors.features.files.records import TOTALS, TOTALS_PART, FileRecord, Totals
from actors.settings import Limits
from actors.storage.backup.archive import FILES
from actors.storage.store import Store
from actors.storage.tiers.file_contents import FILES_PART


class ArchivedFiles:
    def __init__(
        self,
        file: IO[bytes],
        members: dict[str, zipfile.ZipInfo],
        records: dict[str, bytes],
        limits: Limits,
    ) -> None:
        """`members` has the archive's files, by their names below the agent's folder."""
        self._file = file
        self._limits = limits
        self._records = {
            checked_path(path): msgspec.json.decode(data, type=FileRecord)
            for path, data in records.items()
        }
        by_content: dict[str, list[zipfile.ZipInfo]] = {}
        for name, member in members.items():
            if name.startswith(FILES):
                by_content.setdefault(name.split("/")[1], []).append(member)
        self._members: dict[str, zipfile.ZipInfo] = {}
        for path, record in self._records.items():
            if len(found := by_content.get(record.content, [])) != 1:
                raise InvalidInput(
                    f"{FILES}{record.content[:100]}/ must hold the file {path!r} and nothing else, "
                    f"but it has {len(found)} files."
                )
            check_size(found[0].file_size, limits)
            self._members[record.content] = found[0]

    async def store(self, store: Store, agent: str) -> dict[str, dict[str, bytes]]:
        """Upload the bytes under new names, and return the parts that name them."""
        if not self._records:
            return {}
        contents, written = Contents(store, agent), dict[str, FileRecord]()
        try:
            with zipfile.ZipFile(self._file) as archive:
                for content, member in self._members.items():
                    with archive.open(member) as source:
                        written[content] = await contents.write(_pieces(source), self._limits)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InvalidInput(f"A file in the export cannot be read: {error}.") from None
        replace, encode = msgspec.structs.replace, msgspec.json.encode
        records = {
            path: replace(written[old.content], media_type=old.media_type, modified=old.modified)
            for path, old in self._records.items()
        }
        totals = Totals(len(records), sum(each.size for each in records.values()))
        return {
            FILES_PART: {path: encode(record) for path, record in records.items()},
            TOTALS_PART: {TOTALS: encode(totals)},
        }


async def _pieces(source: IO[bytes]) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(source.read, BLOCK_BYTES):
        yield piece
