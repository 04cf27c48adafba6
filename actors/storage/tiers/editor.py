"""Makes a new image from an old one and some writes, in bounded memory.

Only blocks in which a value really changes are written again, and each value that is overwritten
becomes an undo record. The old image is not touched.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from actors.storage.changes import HEAD
from actors.storage.head import lasting_data_in
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.image import (
    BLOCK,
    UNDO,
    AgentObjects,
    Block,
    Fields,
    Root,
    by_block,
    order_of,
)
from actors.storage.tiers.undo import UndoWriter

_BLOCK_BYTES = 256 * 1024
_INLINE_BYTES = 128 * 1024
_PENDING_BYTES = 16 * 1024 * 1024
_FIELD_BYTES = 8
_WRITE_BYTES = 200

_Versions = dict[str, list[tuple[int, bytes | None]]]
"""For each field, its new values in order, each with its moment."""


class ImageEditor:
    def __init__(
        self, objects: AgentObjects, old: Root, new_name: Callable[[str], str], *, keeps_undo: bool
    ) -> None:
        """`new_name` takes the kind of an object."""
        self.root = msgspec.structs.replace(old, parts=dict(old.parts), gaps=list(old.gaps))
        self.has_changed = False
        self._objects = objects
        self._new_name = new_name
        self._keeps_undo = keeps_undo
        self._undo = self._undo_writer()
        self._pending: dict[str, _Versions] = {}
        self._pending_bytes = 0

    @property
    def parts(self) -> set[str]:
        return self.root.parts.keys() | self._pending.keys()

    async def begin_anew(self, moment: int, dropped: Iterable[str]) -> None:
        """Delete all history, and these parts without reading them."""
        for part in list(dropped):
            self.root.parts.pop(part, None)
            self._pending.pop(part, None)
        await self._flush()
        self.root = Root(self.root.agent, parts=self.root.parts, born=moment)
        self._undo = self._undo_writer()
        self.has_changed = True

    async def set_head(self, moment: int, head: Fields) -> None:
        if head != self.root.head:
            old, new = lasting_data_in(self.root.head), lasting_data_in(head)
            for field in old.keys() | new.keys():
                if old.get(field) != new.get(field):
                    self._note_undo(moment, HEAD, field, old.get(field))
            self.root.head, self.has_changed = head, True
            await self._undo.write_if_full()

    async def write(self, moment: int, part: str, writes: Mapping[str, bytes | None]) -> None:
        versions = self._pending.setdefault(part, {})
        for field, value in writes.items():
            versions.setdefault(field, []).append((moment, value))
            self._pending_bytes += _WRITE_BYTES + len(field) + len(value or b"")
        if self._pending_bytes > _PENDING_BYTES:
            await self._flush()

    async def keep_only(self, moment: int, part: str, is_kept: Callable[[str], bool]) -> None:
        await self._flush()
        unwanted: list[str] = []
        async for fields in self._objects.blocks(self.root.parts.get(part, [])):
            unwanted += (field for field in fields if not is_kept(field))
        await self.write(moment, part, dict.fromkeys(unwanted))

    async def finish(self, moment: int) -> Root:
        """Write everything but the root."""
        await self._flush()
        self.root.undo, self.root.moment = await self._undo.finish(), moment
        return self.root

    def _undo_writer(self) -> UndoWriter:
        return UndoWriter(self._objects, self.root.undo, lambda: self._new_name(UNDO))

    def _note_undo(self, moment: int, part: str, field: str, old: bytes | None) -> None:
        if not self._keeps_undo:
            self.root.kept_from = max(self.root.kept_from, moment)
        elif moment > max(self.root.born, self.root.kept_from):
            self._undo.add((moment, part, field, old))

    async def _flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, {}, 0
        for part, versions in pending.items():
            if blocks := await self._rewrite(part, versions):
                self.root.parts[part] = blocks
            else:
                self.root.parts.pop(part, None)

    async def _rewrite(self, part: str, versions: _Versions) -> list[Block]:
        old = self.root.parts.get(part, [])
        new = {index: [block] for index, block in enumerate(old)}

        async def rewrite(item: tuple[int, list[str]]) -> None:
            index, written = item
            fields = await self._objects.block(old[index]) if old else {}
            if self._apply(part, fields, written, versions):
                self.has_changed = True
                new[index] = await self._store(fields, is_alone=len(old) < 2)
                await self._undo.write_if_full()

        await for_each(list(by_block(old, versions).items()), rewrite)
        return [block for index in sorted(new) for block in new[index]]

    def _apply(self, part: str, fields: Fields, written: list[str], versions: _Versions) -> bool:
        has_changed = False
        for field in written:
            for moment, value in versions[field]:
                if (old := fields.get(field)) == value:
                    continue
                has_changed = True
                self._note_undo(moment, part, field, old)
                if value is None:
                    del fields[field]
                else:
                    fields[field] = value
        return has_changed

    async def _store(self, fields: Fields, *, is_alone: bool) -> list[Block]:
        size = sum(map(len, fields)) + sum(map(len, fields.values())) + _FIELD_BYTES * len(fields)
        if fields and is_alone and size <= _INLINE_BYTES:
            return [Block("", "", msgspec.msgpack.encode(fields))]
        # A block that has grown only a little is left in one piece.
        pieces = list(_split(fields, _BLOCK_BYTES if size > 1.5 * _BLOCK_BYTES else size))
        blocks = [Block(next(iter(piece)), self._new_name(BLOCK)) for piece in pieces]
        pairs = list(zip(blocks, pieces, strict=True))
        await for_each(pairs, lambda pair: self._objects.put(pair[0].name, pair[1]))
        return blocks


def _split(fields: Fields, piece_bytes: int) -> Iterator[Fields]:
    piece: Fields = {}
    size = 0
    for field in sorted(fields, key=order_of):
        piece[field] = value = fields[field]
        if (size := size + len(field) + len(value) + _FIELD_BYTES) >= piece_bytes:
            yield piece
            piece, size = {}, 0
    if piece:
        yield piece
