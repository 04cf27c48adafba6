"""The recent log of all of an app's processes, kept in Redis.

An error with an id is also kept in a second log, so that other entries cannot push it out.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable

import msgspec
import redis

from actors.storage.redis.capped_log import CappedLog
from actors.storage.redis.store import RedisStore

KEPT_ENTRIES = 10_000
KEPT_ERRORS = 1_000
ENTRY_BYTES = 4 * 1024
ERROR_BYTES = 32 * 1024

LOG, ERRORS = "log", "log:errors"
_BEFORE_FIRST = "0-0"
_MOST_UNSENT = 1000
_PAUSE_SECONDS = 0.1
"""The pause between batches, each of which makes Redis sync to disk."""
_RETRY_SECONDS = 2


class StoredLogEntry(msgspec.Struct, array_like=True, gc=False):
    time: float
    level: int
    source: str
    agent: str | None
    text: str
    error_id: str | None = None
    trace: str | None = None


Found = tuple[str, StoredLogEntry]
Filter = Callable[[StoredLogEntry], bool]


class LogWriter:
    """Takes entries from any thread without blocking it, and counts those that it has to drop."""

    def __init__(self, store: RedisStore) -> None:
        self._log, self._errors = CappedLog(store, LOG), CappedLog(store, ERRORS)
        self._unsent: deque[StoredLogEntry] = deque()
        self._dropped = self._unsent_errors = 0
        self._arrived = threading.Event()
        self._unstarted = threading.Lock()
        self._sending = threading.Lock()

    def add(self, entry: StoredLogEntry) -> None:
        if (self._unsent_errors if entry.error_id else len(self._unsent)) >= _MOST_UNSENT:
            self._dropped += 1
            return
        self._unsent_errors += entry.error_id is not None
        entry.text = _shortened(entry.text, ERROR_BYTES if entry.error_id else ENTRY_BYTES)
        self._unsent.append(entry)
        self._arrived.set()
        if self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._keep_sending, name="log", daemon=True).start()

    def flush(self) -> bool:
        """Send the waiting entries, and return whether Redis stored them."""
        with self._sending:
            entries = list(self._unsent.copy())
            if not entries:
                return True
            dropped = self._dropped
            note = f"{dropped:,} entries were dropped: they came faster than they could be stored."
            gap = StoredLogEntry(time.time(), logging.WARNING, "actors", entries[-1].agent, note)
            try:
                self._send([*entries, gap] if dropped else entries)
            except redis.RedisError:
                return False
            self._dropped -= dropped
            for _ in entries:
                self._unsent_errors -= self._unsent.popleft().error_id is not None
            return True

    def _keep_sending(self) -> None:
        while self._arrived.wait():
            self._arrived.clear()
            while not self.flush():
                time.sleep(_RETRY_SECONDS)
            time.sleep(_PAUSE_SECONDS)

    def _send(self, entries: list[StoredLogEntry]) -> None:
        encode = msgspec.msgpack.encode
        if errors := [encode(entry) for entry in entries if entry.error_id]:
            self._errors.append_blocking(errors, KEPT_ERRORS)
        self._log.append_blocking((encode(_for_main_log(each)) for each in entries), KEPT_ENTRIES)


class LogStore:
    def __init__(self, store: RedisStore) -> None:
        self._log, self._errors = CappedLog(store, LOG), CappedLog(store, ERRORS)

    async def latest(self, wanted: Filter, limit: int) -> tuple[list[Found], str]:
        """The last entries that match, oldest first, and the id of the log's newest entry."""
        found: list[Found] = []
        newest = None
        async for id, entry in _entries(self._log):
            newest = newest or id
            if len(found) == limit:
                break
            if wanted(entry):
                found.append((id, entry))
        return found[::-1], newest or _BEFORE_FIRST

    async def preceding(self, before: str, wanted: Filter, limit: int) -> list[Found]:
        """The last entries before that id that match, oldest first."""
        return await _last(self._log, wanted, limit, before)

    async def following(self, after: str, wanted: Filter, limit: int) -> tuple[list[Found], str]:
        """The next entries that match, and the id to continue from."""
        found: list[Found] = []
        async for id, entry in _entries(self._log, after):
            if len(found) == limit:
                break
            after = id
            if wanted(entry):
                found.append((id, entry))
        return found, after

    async def has_dropped(self, id: str) -> bool:
        return id != _BEFORE_FIRST and await self._log.has_dropped(id)

    async def error(self, error_id: str) -> Found | None:
        return next(iter(await self.errors(lambda entry: entry.error_id == error_id, 1)), None)

    async def errors(self, wanted: Filter, limit: int) -> list[Found]:
        """The last errors with an id that match, oldest first."""
        return await _last(self._errors, wanted, limit)


async def _last(
    log: CappedLog, wanted: Filter, limit: int, before: str | None = None
) -> list[Found]:
    found: list[Found] = []
    async for id, data in log.scan(before=before):
        if len(found) == limit:
            break
        if wanted(entry := msgspec.msgpack.decode(data, type=StoredLogEntry)):
            found.append((id, entry))
    return found[::-1]


async def _entries(log: CappedLog, after: str | None = None) -> AsyncIterator[Found]:
    async for id, data in log.scan(after):
        yield id, msgspec.msgpack.decode(data, type=StoredLogEntry)


def _for_main_log(entry: StoredLogEntry) -> StoredLogEntry:
    """Only the log of errors holds an error at its full length."""
    if entry.error_id:
        return msgspec.structs.replace(entry, text=_shortened(entry.text, ENTRY_BYTES))
    return entry


def _shortened(text: str, limit: int) -> str:
    """Cut out the middle, because the most useful part of a traceback is its end."""
    data = text.encode(errors="backslashreplace")
    if len(data) > limit:
        note = f" [{len(data) - limit:,} bytes left out] ".encode()
        data = data[: limit // 2] + note + data[-limit // 2 :]
    return data.decode(errors="ignore")
