"""Copies an agent out of the store, as it was at one moment.

The copy goes to a file first, so that a slow download holds nothing up. If the agent commits
meanwhile, the copy is made again while the agent is paused between two turns.
"""

import asyncio
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import IO

import msgspec

from actors.agent.data.kv import KV_PART
from actors.agent.data.state import STATE_VERSION
from actors.errors import Unavailable
from actors.ingress.admin.agents.stored import StoredAgent
from actors.protocol.error_mapping import from_failure
from actors.protocol.messages import Failure, Hold, Inspect, Part, Result
from actors.runtime.routing.answer_queue import AnswerQueue
from actors.runtime.routing.router import Router
from actors.runtime.routing.routes import Pending
from actors.storage.backup.archive import DATABASE, DOCUMENT, FORMAT, ArchivedValue
from actors.storage.changes import PAGE_COUNT, PAGES, STATE
from actors.storage.format import PAGE_SIZE
from actors.storage.store import Store

HOLD_SECONDS = 300


class _Changed(Exception):
    pass


async def export(store: Store, router: Router, agent: str, wait_seconds: float) -> IO[bytes]:
    """Return the archive in a temporary file, which the caller closes."""
    with suppress(_Changed):
        return await asyncio.to_thread(copy_out, store, agent, held=False)
    hold = _Hold(router, agent)
    try:
        await hold.begin(wait_seconds)
        file = await asyncio.to_thread(copy_out, store, agent, held=True)
        try:
            await hold.end(wait_seconds)
        except BaseException:
            file.close()
            raise
        return file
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


def copy_out(store: Store, agent: str, *, held: bool) -> IO[bytes]:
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
        check()
        on_failure.pop_all()
    return file


def _add(archive: zipfile.ZipFile, name: str, pieces: Iterable[bytes]) -> None:
    with archive.open(zipfile.ZipInfo(name, time.localtime()[:6]), "w", force_zip64=True) as file:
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
