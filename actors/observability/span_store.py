"""The recent spans of all of an app's processes, kept in Redis."""

from collections.abc import Iterable
from typing import Any

import msgspec

from actors.storage.redis.capped_log import CappedLog
from actors.storage.redis.store import RedisStore

SPANS = "spans"
KEPT_SPANS = 5000


class StoredSpan(msgspec.Struct, array_like=True, gc=False):
    trace: str
    id: str
    parent: str | None
    name: str
    started: float
    ended: float
    failed: bool
    attributes: dict[str, Any]
    is_client: bool = False


class SpanStore:
    def __init__(self, store: RedisStore) -> None:
        self._log = CappedLog(store, SPANS)

    def add(self, spans: Iterable[StoredSpan]) -> None:
        """This blocks, so call it from a thread."""
        self._log.append_blocking(map(msgspec.msgpack.encode, spans), KEPT_SPANS)

    async def traces(self) -> dict[str, list[StoredSpan]]:
        """The spans of each trace, by trace id, in the order in which they began."""
        traces: dict[str, list[StoredSpan]] = {}
        async for _, data in self._log.scan():
            span = msgspec.msgpack.decode(data, type=StoredSpan)
            traces.setdefault(span.trace, []).append(span)
        return {id: sorted(spans, key=lambda span: span.started) for id, spans in traces.items()}
