"""An agent's history, as undo records: each has the value that a field had before a moment.

The agent as it was at a time is its image, with each field put back to its first record after that
time. So history holds only what was overwritten, and expires by deleting its oldest records.

Invariant: the records of one field are in order of time, within and across segments.
"""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress

import msgspec

from actors.errors import StoredDataError
from actors.storage.tiers.checked import get_checked
from actors.storage.tiers.image import DAY, HOUR, AgentObjects, Root, Segment

FINE = DAY
"""For this long every moment is kept. After that, only the end of each hour is."""

_THIN_AFTER = FINE + HOUR
"""The extra hour covers a restore that is under way, and clocks that differ."""
_UPKEEP_DELAY = 12 * HOUR
"""Thinning waits this long after the first record is due, so that each pass has more to do."""
_SEGMENT_BYTES = 4 * 1024 * 1024
_INLINE_BYTES = 16 * 1024
_RECORD_BYTES = 32

Record = tuple[int, str, str, bytes | None]
"""The moment, the part, the field and its earlier value."""

_decoder = msgspec.msgpack.Decoder(list[Record])


async def records_in(objects: AgentObjects, segment: Segment) -> list[Record]:
    data = segment.data or await get_checked(objects.store, objects.prefix + segment.name, bytes)
    return _decoder.decode(await _maybe_in_thread(zlib.decompress, data))


async def records_after(
    objects: AgentObjects, root: Root, moment: int
) -> AsyncIterator[list[Record]]:
    for segment in root.undo:
        if segment.last > moment:
            yield [record for record in await records_in(objects, segment) if record[0] > moment]


class UndoWriter:
    """Adds records after some segments. The last few stay in the root until they outgrow it."""

    def __init__(
        self, objects: AgentObjects, segments: Iterable[Segment], new_name: Callable[[], str]
    ) -> None:
        self._objects = objects
        self._segments = list(segments)
        self._new_name = new_name
        self._records: list[Record] = []
        self._size = 0
        self._writing = asyncio.Lock()

    def add(self, record: Record) -> None:
        self._records.append(record)
        self._size += _RECORD_BYTES + len(record[2]) + len(record[3] or b"")

    async def write_if_full(self) -> None:
        if self._size >= _SEGMENT_BYTES:
            await self._write()

    async def keep(self, segment: Segment) -> None:
        """Add a segment as it is."""
        await self._write()
        self._segments.append(segment)

    async def finish(self) -> list[Segment]:
        await self._write()
        return self._segments

    async def _write(self) -> None:
        async with self._writing:
            records, self._records, self._size = self._records, [], 0
            if not records:
                return
            if self._segments and self._segments[-1].data:
                records = await records_in(self._objects, self._segments.pop()) + records
            data = await _maybe_in_thread(_compress, msgspec.msgpack.encode(records))
            moments = [record[0] for record in records]
            parts = sorted({record[1] for record in records})
            segment = Segment(min(moments), max(moments), parts, "", data)
            if len(data) > _INLINE_BYTES:
                segment.name, segment.data = self._new_name(), b""
                await self._objects.put(segment.name, data)
            self._segments.append(segment)


def upkeep_time(root: Root, lifetime: int) -> int | None:
    """When `thin` should next run, if history lasts for `lifetime` milliseconds."""
    times = [each.first + lifetime for each in root.undo]
    times += [
        max(each.first, root.thinned_until) + _THIN_AFTER
        for each in root.undo
        if each.last > root.thinned_until
    ]
    return min(times) + _UPKEEP_DELAY if times else None


async def thin(
    objects: AgentObjects, root: Root, now: int, lifetime: int, new_name: Callable[[], str]
) -> Root:
    """Drop the records that have expired, and keep one for each field and hour of the old ones."""
    horizon = (now - lifetime) // HOUR * HOUR
    until = max((now - _THIN_AFTER) // HOUR * HOUR, root.thinned_until)
    writer = UndoWriter(objects, (), new_name)
    latest_hour: dict[tuple[str, str], int] = {}
    for segment in root.undo:
        if segment.last <= horizon:
            continue
        if segment.first > horizon and (
            segment.last <= root.thinned_until or segment.first > until
        ):
            await writer.keep(segment)
            continue
        try:
            records = await records_in(objects, segment)
        except StoredDataError:  # Only a restore needs it, and the rest still has to expire.
            await writer.keep(segment)
            continue
        for moment, part, field, value in records:
            if moment > max(until, horizon):
                writer.add((moment, part, field, value))
            elif moment > horizon and latest_hour.get((part, field)) != (hour := _hour_end(moment)):
                latest_hour[part, field] = hour
                writer.add((hour, part, field, value))
        await writer.write_if_full()
    has_expired = any(segment.first <= horizon for segment in root.undo)
    return msgspec.structs.replace(
        root,
        undo=await writer.finish(),
        thinned_until=until,
        kept_from=max(root.kept_from, horizon) if has_expired else root.kept_from,
        gaps=[gap for gap in root.gaps if gap[1] > horizon],
    )


async def without(
    objects: AgentObjects, root: Root, fields: set[tuple[str, str]], new_name: Callable[[], str]
) -> Root:
    """Drop the records of these parts and fields, which then seem always to have been as now."""
    writer = UndoWriter(objects, (), new_name)
    for segment in root.undo:
        records = []
        with suppress(StoredDataError):
            records = await records_in(objects, segment)
        kept = [record for record in records if record[1:3] not in fields]
        if len(kept) == len(records):
            await writer.keep(segment)
            continue
        for record in kept:
            writer.add(record)
        await writer.write_if_full()
    return msgspec.structs.replace(root, undo=await writer.finish())


def _hour_end(moment: int) -> int:
    return -(-moment // HOUR) * HOUR


def _compress(data: bytes) -> bytes:
    return zlib.compress(data, 1)


async def _maybe_in_thread(function: Callable[[bytes], bytes], data: bytes) -> bytes:
    return await asyncio.to_thread(function, data) if len(data) > _INLINE_BYTES else function(data)
