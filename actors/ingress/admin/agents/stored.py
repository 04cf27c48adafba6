"""Reads an agent straight from the store. This does not wake it, and works while it is stuck.

Every method blocks, so the ingress calls them from a thread.
"""

from collections.abc import Iterator, Sequence

from actors.agent.dispatch.admin_commands import missing
from actors.storage.changes import HEAD
from actors.storage.head import COLD, IMAGE, LIFE, parts_in
from actors.storage.store import Store
from actors.storage.tiers.reader import Reader, TieredReader

_BATCH_BYTES = 1024 * 1024
_MOST_FIELDS_PER_BATCH = 256


class StoredAgent:
    def __init__(self, store: Store, agent: str) -> None:
        """Raises `NotFound` unless the agent exists."""
        self.id = agent
        self._redis = store
        self._store: Reader = TieredReader(store, store.objects) if store.objects else store
        self.first_stamp = self.stamp()
        self.head = dict(self.items(HEAD))
        if LIFE not in self.head:
            raise missing(agent)
        self.parts = parts_in(self.head)
        self.is_cold = store.read(agent, HEAD, [COLD]) != [None]

    def stamp(self) -> list[bytes | None]:
        """The activation's token and last commit number. Any change to the agent changes these.

        A cold agent has neither, so the name of its image stands in for both.
        """
        token, number, cold, image = self._redis.read(self.id, HEAD, ("token", "seq", COLD, IMAGE))
        return [token, number] if cold is None else [image]

    def fields(self, part: str) -> list[str]:
        return sorted(self._store.fields(self.id, part))

    def get(self, part: str, field: str) -> bytes | None:
        return self._store.read(self.id, part, [field])[0]

    def items(self, part: str, fields: Sequence[str] | None = None) -> Iterator[tuple[str, bytes]]:
        for batch in self.batches(part, self.fields(part) if fields is None else fields):
            yield from ((field, value) for field, value in batch if value is not None)

    def batches(self, part: str, fields: Sequence[str]) -> Iterator[list[tuple[str, bytes | None]]]:
        """Read in batches that are small enough not to delay the store's other users."""
        start, count = 0, 4
        while some := fields[start : start + count]:
            values = self._store.read(self.id, part, some)
            yield list(zip(some, values, strict=True))
            start += count
            fitting = count * _BATCH_BYTES // (sum(len(value or b"") for value in values) + 1)
            count = max(1, min(fitting, 4 * count, _MOST_FIELDS_PER_BATCH))
