"""An agent as it was at an earlier moment, and the moments to which it can be restored."""

import asyncio
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from typing import NamedTuple, Self

import apsw

from actors.errors import InvalidInput, StoredDataError
from actors.storage.changes import HEAD, PAGE_COUNT, PAGES
from actors.storage.head import FIRST_LIFE, first_life_of, lasting_data_in
from actors.storage.tiers.editor import ImageEditor
from actors.storage.tiers.image import HOUR, AgentObjects, Fields, Root
from actors.storage.tiers.undo import FINE, Record, records_after, records_in

_BATCH_BYTES = 1024 * 1024
_BATCH_FIELDS = 1000


def date_of(moment: int) -> datetime:
    return datetime.fromtimestamp(moment // 1000, UTC).replace(microsecond=moment % 1000 * 1000)


def moment_of(date: datetime) -> int:
    return round(date.timestamp() * 1_000_000) // 1000


def text_of(moment: int) -> str:
    return date_of(moment).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def kept_moment(wanted: int, now: int) -> int:
    """The latest moment up to `wanted` that thinning has left in every agent's history."""
    return wanted if wanted >= now - FINE else wanted // HOUR * HOUR


class Point(NamedTuple):
    """A moment at which an agent changed. The first point of a history names no changes."""

    moment: int
    parts: set[str]
    head_fields: set[str]


async def points_of(objects: AgentObjects, root: Root, before: int, limit: int) -> list[Point]:
    """The latest first."""
    points: dict[int, Point] = {}
    for segment in sorted(root.undo, key=lambda each: -each.last):
        if sum(moment > segment.last for moment in points) >= limit:
            break
        for moment, part, field, _ in (
            await records_in(objects, segment) if segment.first < before else ()
        ):
            if root.kept_from < moment < before:
                point = points.get(moment) or points.setdefault(moment, Point(moment, set(), set()))
                if part == HEAD:
                    point.head_fields.add(field)
                else:
                    point.parts.add(part)
    if (earliest := max(root.born, root.kept_from)) < before:
        points[earliest] = Point(earliest, set(), set())
    return [points[moment] for moment in sorted(points, reverse=True)[:limit]]


class PastAgent:
    """The values that differ from the image are kept in a temporary file, as they may be many."""

    head: Fields

    def __init__(self, objects: AgentObjects, root: Root, moment: int) -> None:
        self._objects = objects
        self._root = root
        self._moment = moment
        self._existed = moment >= root.born

    async def __aenter__(self) -> Self:
        root, moment = self._root, self._moment
        if self._existed and moment < root.kept_from:
            raise InvalidInput(f"The history of {root.agent} begins at {text_of(root.kept_from)}.")
        for start, end in root.gaps:
            if start < moment < end:
                raise StoredDataError(
                    f"The history of {root.agent} between {text_of(start)} and {text_of(end)} was "
                    "lost from the object store."
                )
        self._earlier = apsw.Connection("")
        self._earlier.pragma("journal_mode", "off")
        self._earlier.execute("CREATE TABLE earlier (part, field, value, UNIQUE (part, field))")
        try:
            self.head = await self._load() if self._existed else {}
        except BaseException:
            self._earlier.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._earlier.close(True)

    async def fields(self, part: str) -> AsyncIterator[Fields]:
        """All of a part, in batches."""
        if not self._existed:
            return
        query = "SELECT field FROM earlier WHERE part = ?"
        changed = {field for (field,) in self._earlier.execute(query, (part,))}
        async for block in self._objects.blocks(self._root.parts.get(part, [])):
            if same := {field: value for field, value in block.items() if field not in changed}:
                yield same
        async for batch in self._differences(part):
            if earlier := {field: value for field, value in batch.items() if value is not None}:
                yield earlier

    async def page_count(self) -> int:
        query = "SELECT value FROM earlier WHERE part = ? AND field = ?"
        if found := self._earlier.execute(query, (PAGES, PAGE_COUNT)).fetchall():
            return int(found[0][0] or 0)
        return await self._objects.page_count(self._root)

    async def rewind(self, moment: int, new_name: Callable[[str], str]) -> Root | None:
        """Write the image of the agent changing back to this at `moment`, unless it is so now."""
        root, head = self._root, dict(self.head)
        editor = ImageEditor(self._objects, root, new_name, keeps_undo=True)
        if (first_life := first_life_of(root.head)) and first_life != first_life_of(head):
            head[FIRST_LIFE] = first_life  # It does not exist, but its history stays.
        if head != lasting_data_in(root.head):
            await editor.set_head(moment, head)
        changed = self._earlier.execute("SELECT DISTINCT part FROM earlier").fetchall()
        for part in {str(part) for (part,) in changed} - {HEAD}:
            async for batch in self._differences(part):
                await editor.write(moment, part, batch)
        for part in () if self._existed else root.parts:
            await editor.keep_only(moment, part, lambda _: False)
        new = await editor.finish(moment)
        new.head = head
        return new if editor.has_changed else None

    async def _load(self) -> Fields:
        async for records in records_after(self._objects, self._root, self._moment):
            await asyncio.to_thread(self._add, records)
        head: dict[str, bytes | None] = dict(lasting_data_in(self._root.head))
        async for batch in self._differences(HEAD):
            head |= batch
        return {field: value for field, value in head.items() if value is not None}

    def _add(self, records: list[Record]) -> None:
        with self._earlier:
            rows = (record[1:] for record in records)
            self._earlier.executemany("INSERT OR IGNORE INTO earlier VALUES (?, ?, ?)", rows)

    async def _differences(self, part: str) -> AsyncIterator[dict[str, bytes | None]]:
        batch: dict[str, bytes | None] = {}
        size = 0
        # In the order of the undo records, which is block by block.
        query = "SELECT field, value FROM earlier NOT INDEXED WHERE part = ?"
        for field, value in self._earlier.execute(query, (part,)):
            batch[field], size = value, size + len(value or b"")
            if size >= _BATCH_BYTES or len(batch) >= _BATCH_FIELDS:
                yield batch
                batch, size = {}, 0
                await asyncio.sleep(0)
        if batch:
            yield batch
