"""How much an agent stores apart from its state and database.

A write does not read what it replaces, so the size is usually an upper bound. Only when that passes
the limit is the store asked. The count is then kept exact until it falls to half of the limit.
"""

from collections.abc import Mapping

from actors.storage.changes import HEAD, PAGES, Changes, size_of
from actors.storage.head import DATA_SIZE
from actors.storage.store import Store
from actors.storage.write_buffer import WriteBuffer

_STEP = 64 * 1024
"""The stored size is rounded up to this, so that few commits have to write it."""


def _is_counted(part: str) -> bool:
    """The others have limits of their own."""
    return part not in (HEAD, PAGES, "sends") and not part.startswith("idempotency-")


class DataSize:
    __slots__ = ("_buffer", "_limit", "_stored", "bytes", "is_exact")

    def __init__(self, buffer: WriteBuffer, head: Mapping[str, bytes], limit: int) -> None:
        self._buffer = buffer
        self._limit = limit
        self.is_exact = False
        self.bytes = self._stored = int(head.get(DATA_SIZE, 0))
        if DATA_SIZE not in head and any(map(_is_counted, buffer.parts)):
            self.bytes = limit + 1  # An import has no count, so its first write leads to one.

    def growth(self, changes: Changes) -> int:
        """At most how much these would add. If the size is exact, so is this, but for clears."""
        growth = 0
        for part, writes in changes.parts.items():
            if _is_counted(part):
                growth += sum(map(size_of, writes, writes.values()))
                if self.is_exact and part not in changes.cleared:
                    growth -= sum(map(size_of, writes, self._buffer.read(part, [*writes], None)))
        return growth

    def count(self, changes: Changes) -> None:
        """Call this just before the changes go to the write buffer."""
        self.bytes += self.growth(changes)
        if changes.cleared or self.bytes < self._limit // 2:
            self.is_exact = False
        if (rounded := -(-self.bytes // _STEP) * _STEP) != self._stored:
            self._stored = rounded
            changes.put(HEAD, DATA_SIZE, b"%d" % rounded)

    async def measure(self, store: Store, emptied: frozenset[str]) -> int:
        """Give the size without those parts. Call this while holding the agent."""
        buffer = self._buffer
        await buffer.stored()
        parts = list(filter(_is_counted, buffer.parts))
        sizes = {part: await store.size(buffer.agent, part) for part in parts}
        self.bytes, self.is_exact = sum(sizes.values()), True
        return sum(size for part, size in sizes.items() if part not in emptied)
