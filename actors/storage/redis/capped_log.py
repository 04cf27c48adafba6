"""A log that keeps only its latest entries, in a Redis stream."""

from collections.abc import AsyncIterator, Iterable
from functools import cached_property

import redis

from actors.storage.redis.clients import blocking_client
from actors.storage.redis.connection import Script
from actors.storage.redis.store import RedisStore

_ENTRIES_PER_READ = 250
_WRITE_SECONDS = 2

# ARGV: how many entries to keep, then the new ones. A full Redis takes them too: the log has a size
# limit, and it is where an operator learns what is wrong.
_APPEND = Script("""#!lua flags=allow-oom
for i = 2, #ARGV do redis.call('XADD', KEYS[1], 'MAXLEN', ARGV[1], '*', 'e', ARGV[i]) end
""")


class CappedLog:
    """Entries are bytes, and Redis gives each an id such as `1700000000000-0`."""

    def __init__(self, store: RedisStore, name: str) -> None:
        self._store = store
        self._key = store.keys.of_app(name)

    async def append(self, entry: bytes, keep: int) -> None:
        await self._store.connection.run(_APPEND, [self._key], [keep, entry])

    def append_blocking(self, entries: Iterable[bytes], keep: int) -> None:
        """Append from a thread, in one round trip. Failures raise `redis.RedisError`."""
        self._client.eval(_APPEND.source, 1, self._key, keep, *entries)

    async def page(
        self, beyond: str | None, limit: int, *, forward: bool = False
    ) -> list[tuple[str, bytes]]:
        """The ids and entries past the id `beyond`, going back in time unless `forward` is set."""
        verb, first, last = ("XRANGE", "-", "+") if forward else ("XREVRANGE", "+", "-")
        start = f"({beyond}" if beyond else first
        rows = await self._store.connection.call(verb, self._key, start, last, "COUNT", limit)
        return [(id.decode(), entry) for id, (_, entry) in rows]

    async def scan(
        self, after: str | None = None, *, before: str | None = None
    ) -> AsyncIterator[tuple[str, bytes]]:
        """With `after`, the later entries, oldest first. Otherwise the entries newest first."""
        forward, beyond = after is not None, after or before
        while page := await self.page(beyond, _ENTRIES_PER_READ, forward=forward):
            for row in page:
                yield row
            beyond = page[-1][0]

    async def has_dropped(self, id: str) -> bool:
        """Whether the entry with that id, and every older one, is gone."""
        return not await self._store.connection.call("XRANGE", self._key, "-", id, "COUNT", 1)

    @cached_property
    def _client(self) -> redis.Redis:
        return blocking_client(self._store.url, _WRITE_SECONDS)
