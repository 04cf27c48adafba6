"""Makes an agent from an archive.

The archive is checked first, and then written to staged parts in small batches. A single commit
replaces the agent's parts with those, so a failure at any point leaves the agent unchanged.
"""

import asyncio
import codecs
import re
import shutil
import zipfile
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

import apsw
import msgspec

from actors.agent.data.kv import KV_PART, checked_key
from actors.agent.data.state import STATE_VERSION
from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.jobs.api import FAILED_PART, Failed
from actors.agent.jobs.table import JOBS_PART, Job
from actors.agent.messaging.outbox import SENDS_PART
from actors.agent.serialization import check_size
from actors.errors import InvalidInput, LimitExceeded
from actors.features.files.records import TOTALS_PART
from actors.ingress.admin.agents.archived_files import ArchivedFiles
from actors.ingress.admin.agents.staging import Staging
from actors.ingress.admin.agents.views import state_problem
from actors.protocol.messages import Replace, Send
from actors.settings import Limits
from actors.storage.backup.archive import DATABASE, DOCUMENT, FILES, FORMAT, ArchivedValue, Document
from actors.storage.changes import HEAD, NEVER, PAGE_COUNT, PAGES, STATE, take_up_to
from actors.storage.format import PAGE_SIZE
from actors.storage.store import Store
from actors.storage.tiers.file_contents import FILES_PART

_PART = re.compile(r"[\w.:-]{1,100}")
_BATCH_BYTES = 1024 * 1024
_FIELDS_PER_BATCH = 1000

T = TypeVar("T")
Fields = dict[str, bytes]


class _Version(msgspec.Struct):
    format: int


class CheckedArchive:
    """An archive that has been checked. The constructor blocks, so call it from a thread."""

    def __init__(
        self, file: IO[bytes], folder: Path, definition: AgentDefinition, limits: Limits
    ) -> None:
        self._limits = limits
        self._database = folder / DATABASE
        try:
            document, members = self._unpack(file)
            self._head = self._read_state(document, definition)
            self._parts = self._read_parts(document)
            self._parts.pop(TOTALS_PART, None)
            self._files = ArchivedFiles(file, members, self._parts.pop(FILES_PART, {}), limits)
            jobs = _decoded(self._parts, JOBS_PART, Job)
            sends = _decoded(self._parts, SENDS_PART, Send)
            _decoded(self._parts, FAILED_PART, Failed)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InvalidInput(f"{DOCUMENT} cannot be read: {error}.") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InvalidInput(f"This is not an exported agent: {error}.") from None
        self._jobs_due = min((job.indexed_at for job in jobs), default=NEVER)
        self._sent = max((send.number for send in sends), default=0)
        if self._database.exists() and self._database.stat().st_size:
            self._check_database(len(definition.cls.sql_migrations))
        elif document.has_database:
            raise InvalidInput(f"{DATABASE} is missing. To go without, set has_database to false.")

    async def stage(self, store: Store, agent: str, overwrite: bool) -> Replace:
        staging = Staging(store, agent)
        for part, fields in (self._parts | await self._files.store(store, agent)).items():
            await staging.add(part, _batches(iter(fields.items())))
        await staging.add_pages(self._page_count(), _batches(self._pages()))
        return staging.request(
            staging.id, self._head, self._jobs_due, self._sent, overwrite=overwrite
        )

    def _unpack(self, file: IO[bytes]) -> tuple[Document, dict[str, zipfile.ZipInfo]]:
        with zipfile.ZipFile(file) as archive:
            members = _members(archive)
            if sum(each.file_size for each in members.values()) > self._limits.import_bytes:
                raise too_large(self._limits)
            if DATABASE in members:
                with archive.open(members[DATABASE]) as source, self._database.open("wb") as copy:
                    shutil.copyfileobj(source, copy, _BATCH_BYTES)
            text = archive.read(members[DOCUMENT]).removeprefix(codecs.BOM_UTF8)
        if (found := msgspec.json.decode(text, type=_Version).format) != FORMAT:
            raise InvalidInput(f"The export has format {found}, and this release reads {FORMAT}.")
        return msgspec.json.decode(text, type=Document), members

    def _read_state(self, document: Document, definition: AgentDefinition) -> Fields:
        state = self._json(document.state, "The state")
        if state == b"null":
            return {}
        given = document.state_version
        version = definition.cls.state_version if given is None else given
        if problem := state_problem(definition, state, version):
            raise InvalidInput(f"Nothing was imported. {problem}")
        return {STATE: state, STATE_VERSION: b"%d" % version}

    def _read_parts(self, document: Document) -> dict[str, Fields]:
        kv = {checked_key(key): self._json(raw, f"kv[{key!r}]") for key, raw in document.kv.items()}
        parts = {KV_PART: kv}
        for part, records in document.records.items():
            if part in (HEAD, PAGES, KV_PART) or not _PART.fullmatch(part):
                raise InvalidInput(f"{DOCUMENT} cannot have records called {part[:100]!r}.")
            parts[part] = {field: _value(record, field) for field, record in records.items()}
        return parts

    def _json(self, raw: msgspec.Raw, what: str) -> bytes:
        data = _compact(raw)
        check_size(data, what, self._limits.state_bytes)
        msgspec.json.decode(data)  # Reading it as `Raw` let numbers of any size through.
        return data

    def _check_database(self, migrations: int) -> None:
        """Accept any sound SQLite file, and convert its journal mode and page size to Roost's."""
        try:
            with closing(apsw.Connection(str(self._database))) as database:
                database.execute("PRAGMA trusted_schema=off; PRAGMA journal_mode=delete").fetchall()
                if (verdict := database.execute("PRAGMA quick_check(1)").get) != "ok":
                    raise InvalidInput(f"{DATABASE} is damaged: {verdict}")
                if database.pragma("page_size") != PAGE_SIZE:
                    database.execute(f"PRAGMA page_size={PAGE_SIZE}; VACUUM")
                done = database.pragma("user_version")
        except apsw.Error as error:
            raise InvalidInput(f"{DATABASE} cannot be read: {error}.") from None
        if migrations and done > migrations:
            raise InvalidInput(
                f"{DATABASE} has had {done} migrations, but sql_migrations lists {migrations}."
            )
        if (size := self._database.stat().st_size) > (limit := self._limits.sql_bytes):
            raise LimitExceeded(f"{DATABASE} is {size:,} bytes; limits.sql_bytes is {limit:,}.")

    def _page_count(self) -> int:
        return self._database.stat().st_size // PAGE_SIZE if self._database.exists() else 0

    def _pages(self) -> Iterator[tuple[str, bytes]]:
        if count := self._page_count():
            yield PAGE_COUNT, b"%d" % count
            with self._database.open("rb") as file:
                yield from ((str(number), file.read(PAGE_SIZE)) for number in range(count))


def too_large(limits: Limits) -> LimitExceeded:
    return LimitExceeded(
        f"The import is too large: limits.import_bytes is {limits.import_bytes:,}."
    )


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By name. They are inside a folder if the user unzipped and zipped them again."""
    members = {each.filename: each for each in archive.infolist() if not _is_litter(each.filename)}
    documents = [name for name in members if name.rpartition("/")[2] == DOCUMENT]
    # One of the agent's own files may have that name too.
    theirs = tuple(name.removesuffix(DOCUMENT) + FILES for name in documents)
    documents = [name for name in documents if not name.startswith(theirs)]
    if len(documents) != 1:
        raise InvalidInput(f"An exported agent has one {DOCUMENT}; this has {len(documents)}.")
    folder = documents[0].removesuffix(DOCUMENT)
    if any(f"{folder}{DATABASE}-{kind}" in members for kind in ("wal", "journal")):
        raise InvalidInput(f"{DATABASE} was still open when it was zipped. Close it first.")
    inside = (name.removeprefix(folder) for name in members if name.startswith(folder))
    wanted = (name for name in inside if name in (DOCUMENT, DATABASE) or name.startswith(FILES))
    return {name: members[folder + name] for name in wanted}


def _is_litter(name: str) -> bool:
    """A folder, or what a file manager leaves in one. No exported name begins with a dot."""
    return name.endswith("/") or name.rpartition("/")[2].startswith(".")


def _compact(raw: msgspec.Raw) -> bytes:
    return msgspec.json.format(bytes(raw).decode(), indent=-1).encode()


def _value(record: ArchivedValue, field: str) -> bytes:
    if bool(len(record.json)) == (record.base64 is not None):
        raise InvalidInput(f"The record {field[:100]!r} must have either json or base64.")
    return _compact(record.json) if record.base64 is None else record.base64


def _decoded(parts: dict[str, Fields], part: str, kind: type[T]) -> list[T]:
    return [msgspec.msgpack.decode(data, type=kind) for data in parts.get(part, {}).values()]


async def _batches(items: Iterator[tuple[str, bytes]]) -> AsyncIterator[Fields]:
    while batch := await asyncio.to_thread(_next_batch, items):
        yield batch


def _next_batch(items: Iterable[tuple[str, bytes]]) -> Fields:
    return dict(take_up_to(_BATCH_BYTES, islice(items, _FIELDS_PER_BATCH), lambda i: len(i[1])))
