"""A SQLite file whose pages are the fields of one part of an agent's storage.

SQLite writes pages only when it commits. They collect in `dirty` until a turn takes them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import apsw

from actors.storage.changes import PAGE_COUNT, Writes
from actors.storage.format import PAGE_SIZE

_MOST_READ_AHEAD = 256
_MOST_RECENT_PAGES = 500

ReadFields = Callable[[Sequence[str]], list[bytes | None]]


class PageFile:
    """The methods named `x...` are SQLite's interface to a file."""

    def __init__(self, read: ReadFields) -> None:
        self.dirty: Writes = {}
        self._read = read
        self._count = int(read([PAGE_COUNT])[0] or 0)
        self._ahead: Writes = {}
        self._next_in_order = -1
        self.recent: dict[int, bytes] = {}
        """What this transaction has read, least recently used first. Once changed pages fill
        SQLite's own cache, it keeps no others, and asks for the same ones over and over."""

    def connect(self) -> apsw.Connection:
        _VFS.opening = self
        try:
            return apsw.Connection("agent", vfs=_VFS_NAME, statementcachesize=32)
        finally:
            _VFS.opening = None

    def _page(self, number: int) -> bytes:
        field = str(number)
        page = self.dirty.get(field) or self._ahead.get(field)
        if page is None and number < self._count:
            # A scan asks for one page after another, so each round trip fetches twice as many.
            in_order = number == self._next_in_order
            wanted = min(2 * len(self._ahead) + 1, _MOST_READ_AHEAD) if in_order else 1
            self._next_in_order = min(number + wanted, self._count)
            fields = [str(each) for each in range(number, self._next_in_order)]
            self._ahead = dict(zip(fields, self._read(fields), strict=True))
            page = self._ahead[field]
        return page or bytes(PAGE_SIZE)

    def _resize(self, count: int) -> None:
        self._count = count
        self.dirty[PAGE_COUNT] = b"%d" % count

    def xRead(self, amount: int, offset: int) -> bytes:
        number, start = divmod(offset, PAGE_SIZE)
        page = self.recent[number] = self.recent.pop(number, b"") or self._page(number)
        if len(self.recent) > _MOST_RECENT_PAGES:
            del self.recent[next(iter(self.recent))]
        return page[start : start + amount]

    def xWrite(self, data: bytes, offset: int) -> None:
        number = offset // PAGE_SIZE
        self.dirty[str(number)] = bytes(data)
        self._ahead.pop(str(number), None)
        self.recent.pop(number, None)
        if number >= self._count:
            self._resize(number + 1)

    def xTruncate(self, size: int) -> None:
        count = size // PAGE_SIZE
        self.dirty.update(dict.fromkeys(map(str, range(count, self._count))))
        self._ahead.clear()
        self.recent.clear()
        self._resize(count)

    def xFileSize(self) -> int:
        return self._count * PAGE_SIZE

    def xSectorSize(self) -> int:
        return PAGE_SIZE

    def xDeviceCharacteristics(self) -> int:
        return apsw.SQLITE_IOCAP_POWERSAFE_OVERWRITE

    def _nothing_to_do(self, *_: object) -> bool:
        return False

    xSync = xLock = xUnlock = xClose = xCheckReservedLock = xFileControl = _nothing_to_do


_VFS_NAME = "roost"


class _PageSystem(apsw.VFS):
    opening: PageFile | None = None

    def xOpen(self, name: Any, flags: Any) -> Any:
        if self.opening is None:
            raise apsw.CantOpenError("An agent's database has no other files.")
        flags[1] = flags[0]
        return self.opening

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False

    def xFullPathname(self, name: str) -> str:
        return name


_VFS = _PageSystem(_VFS_NAME, "")
