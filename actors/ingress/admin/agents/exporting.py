"""Copies an agent out of the store, as it was at one moment.

The copy goes to a file first, so that a slow download holds nothing up. If the agent commits
meanwhile, the copy is made again while the agent is paused between two turns.
"""

import asyncio
import os
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from datetime import UTC, datetime
from typing import IO, Any, NamedTuple
from urllib.parse import quote

import msgspec
from starlette.responses import StreamingResponse

from actors.agent.data.kv import KV_PART
from actors.agent.data.state import STATE_VERSION
from actors.errors import Unavailable
from actors.features.files.contents import read_content
from actors.features.files.paths import base_name
from actors.features.files.records import FileRecord, decode
from actors.ingress.admin.agents.stored import StoredAgent
from actors.protocol.error_mapping import from_failure
from actors.protocol.messages import Failure, Hold, Inspect, Part, Result
from actors.runtime.routing.answer_queue import AnswerQueue
from actors.runtime.routing.router import Router
from actors.runtime.routing.routes import Pending
from actors.storage.backup.archive import DATABASE, DOCUMENT, FILES, FORMAT, ArchivedValue
from actors.storage.changes import PAGE_COUNT, PAGES, STATE
from actors.storage.format import PAGE_SIZE
from actors.storage.objects.store import ObjectStore
from actors.storage.store import Store
from actors.storage.tiers.file_contents import FILES_PART

HOLD_SECONDS = 300
ZIP: dict[str, Any] = {"content": {"application/zip": {}}}
"""Describes such a body for OpenAPI."""

_PIECE_BYTES = 1024 * 1024
_NAME_BYTES = 120
_NOT_IN_A_NAME = re.compile(r"""[\x00-\x1f/\\:*?"<>|]""")


class Copy(NamedTuple):
    """An archive that lacks only the bytes of the agent's files."""

    agent: str
    file: IO[bytes]
    files: dict[str, tuple[str, FileRecord]]
    """For each content, a path that has it."""


class _Changed(Exception):
    pass


async def export(store: Store, router: Router, agent: str, wait_seconds: float) -> IO[bytes]:
    """Return the archive in a temporary file, which the caller closes."""
    async with store.cold.pinned(agent) if store.cold else nullcontext():
        return await with_files(store.objects, await _copy(store, router, agent, wait_seconds))


async def with_files(objects: ObjectStore | None, copy: Copy) -> IO[bytes]:
    """Add the bytes of the agent's files. They never change, so it need not be paused for this."""
    with ExitStack() as on_failure:
        on_failure.enter_context(copy.file)
        with zipfile.ZipFile(copy.file, "a") as archive:
            for content, (path, record) in copy.files.items():
                assert objects is not None
                with _open(archive, f"{FILES}{content}/{plain_name(base_name(path))}") as member:
                    async for piece in read_content(
                        objects, copy.agent, path, record, 0, record.size
                    ):
                        await asyncio.to_thread(member.write, piece)
        on_failure.pop_all()
    return copy.file


def plain_name(text: str) -> str:
    """A name that any file system takes. It keeps the end, which has the extension."""
    name = _NOT_IN_A_NAME.sub("_", text).encode()[-_NAME_BYTES:].decode(errors="ignore")
    return name.strip(". ") or "_"


def copy_members(file: IO[bytes], archive: zipfile.ZipFile, folder: str) -> None:
    with zipfile.ZipFile(file) as source:
        for name in source.namelist():
            with source.open(name) as member, _open(archive, folder + name) as copy:
                shutil.copyfileobj(member, copy, _PIECE_BYTES)


def zip_response(file: IO[bytes], name: str) -> StreamingResponse:
    """Send the file, and close it."""

    def pieces() -> Iterator[bytes]:
        with file:
            file.seek(0)
            while piece := file.read(_PIECE_BYTES):
                yield piece

    name = re.sub(r"[^\w.@-]+", "-", name)[:100]
    headers = {
        "content-length": str(file.seek(0, os.SEEK_END)),
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name)}.zip",
    }
    return StreamingResponse(pieces(), headers=headers, media_type="application/zip")


async def _copy(store: Store, router: Router, agent: str, wait_seconds: float) -> Copy:
    with suppress(_Changed):
        return await asyncio.to_thread(copy_out, store, agent, held=False)
    hold = _Hold(router, agent)
    try:
        await hold.begin(wait_seconds)
        copy = await asyncio.to_thread(copy_out, store, agent, held=True)
        try:
            await hold.end(wait_seconds)
        except BaseException:
            copy.file.close()
            raise
        return copy
    except (_Changed, TimeoutError):
        raise Unavailable(f"{agent} was busy, or moved during the export. Try again.") from None
    finally:
        hold.release()


class _Hold(AnswerQueue[Part]):
    """A request that pauses the agent. The agent sends a `Part` once it has paused."""

    def __init__(self, router: Router, agent: str) -> None:
        super().__init__()
        self._router = router
        self._wanted = True
        self._pending = router.submit(router.route(agent), Inspect(Hold(HOLD_SECONDS)), self)

    async def begin(self, seconds: float) -> None:
        if not isinstance(await self._next_within(seconds), Part):
            raise _Changed

    async def end(self, seconds: float) -> None:
        """Raise unless the agent was paused throughout. A second `Part` means that it restarted."""
        self.release()
        if isinstance(await self._next_within(seconds), Part):
            raise _Changed

    def release(self) -> None:
        self._wanted = False
        self._router.proceed(self._pending, False)

    def streamed(self, pending: Pending, part: Part) -> None:
        self.put(part)
        if not self._wanted:
            self.release()

    async def _next_within(self, seconds: float) -> Part | Result:
        event = await asyncio.wait_for(self.next(), seconds)
        if isinstance(event, Failure):
            raise from_failure(event)
        return event


def copy_out(store: Store, agent: str, *, held: bool) -> Copy:
    stored = StoredAgent(store, agent)
    # A paused agent still commits which of its sends were delivered. Missing that is harmless, so
    # only its token is compared.
    compared = slice(1 if held else None)

    def check() -> None:
        if stored.stamp()[compared] != stored.first_stamp[compared]:
            raise _Changed

    def read(part: str, fields: Sequence[str]) -> Iterator[list[tuple[str, bytes | None]]]:
        for batch in stored.batches(part, fields):
            check()
            yield batch

    with ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        pages = [str(number) for number in range(int(stored.get(PAGES, PAGE_COUNT) or 0))]
        with zipfile.ZipFile(file, "w") as archive:
            _add(archive, DOCUMENT, _document(stored, read, has_database=bool(pages)))
            if pages:
                _add(archive, DATABASE, map(_joined, read(PAGES, pages)))
        records = ((path, decode(path, data)) for path, data in stored.items(FILES_PART))
        files = {record.content: (path, record) for path, record in records}
        check()
        on_failure.pop_all()
    return Copy(agent, file, files)


def _open(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    return archive.open(zipfile.ZipInfo(name, time.localtime()[:6]), "w", force_zip64=True)


def _add(archive: zipfile.ZipFile, name: str, pieces: Iterable[bytes]) -> None:
    with _open(archive, name) as file:
        for piece in pieces:
            file.write(piece)


def _joined(pages: list[tuple[str, bytes | None]]) -> bytes:
    return b"".join(page or bytes(PAGE_SIZE) for _, page in pages)


def _document(
    stored: StoredAgent,
    read: Callable[[str, Sequence[str]], Iterator[list[tuple[str, bytes | None]]]],
    *,
    has_database: bool,
) -> Iterator[bytes]:
    """The JSON in pieces, with a line for each value."""
    encode = msgspec.json.encode

    def table(part: str, shown: Callable[[bytes], bytes], indent: bytes) -> Iterator[bytes]:
        yield b"{"
        comma = b""
        for batch in read(part, stored.fields(part)):
            for field, value in batch:
                if value is not None:
                    yield b"%b\n%b  %b: %b" % (comma, indent, encode(field), shown(value))
                    comma = b","
        yield b"\n%b}" % indent if comma else b"}"

    facts = {
        "format": FORMAT,
        "agent": stored.id,
        "exported_at": datetime.now(UTC),
        "has_database": has_database,
        "state_version": int(stored.head.get(STATE_VERSION, 0)),
        "state": msgspec.Raw(stored.head.get(STATE, b"null")),
    }
    yield b"{\n"
    yield from (b"  %b: %b,\n" % (encode(name), encode(value)) for name, value in facts.items())
    yield b'  "kv": '
    yield from table(KV_PART, bytes, b"  ")
    yield b',\n  "records": {'
    for number, part in enumerate(sorted(stored.parts - {KV_PART, PAGES})):
        yield b"%b\n    %b: " % (b"," if number else b"", encode(part))
        yield from table(part, _record, b"    ")
    yield b"\n  }\n}\n"


def _record(value: bytes) -> bytes:
    # Only compact JSON is shown as JSON, since an import makes it compact.
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        if value.decode() and msgspec.json.format(value, indent=-1) == value:
            return b'{"json": %b}' % value
    return msgspec.json.encode(ArchivedValue(base64=value))
