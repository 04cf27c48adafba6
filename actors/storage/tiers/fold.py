"""Applies an agent's changes from the log to its image.

Invariant: `destroy()` ends an agent's history. When the first life in a head differs from the one
before it, nothing from before that moment is carried into the new image.
"""

from collections.abc import Callable, Iterable
from itertools import groupby
from operator import itemgetter

import msgspec

from actors.errors import StoredDataError
from actors.storage.changes import PAGE_COUNT, PAGES
from actors.storage.head import (
    BASE,
    PARTIAL,
    data_in,
    fields_of,
    first_life_of,
    lasting_data_in,
    parts_in,
)
from actors.storage.tiers.editor import ImageEditor
from actors.storage.tiers.image import AgentObjects, Fields, Root


class PartChange(msgspec.Struct, array_like=True):
    part: str
    is_whole: bool
    """Whether the part has no fields but those that are given for this moment."""
    fields: list[bytes]
    values: list[bytes | None]


class Change(msgspec.Struct, array_like=True):
    """What changed in one agent in one epoch. A large change goes on in further ones."""

    parts: list[PartChange]
    flat_head: list[bytes] | None = None
    """Only the first has it."""
    is_whole: bool = False
    """Whether it has all that Redis has of the agent."""
    is_broken: bool = False
    """Whether changes before it were lost."""

    @property
    def head(self) -> Fields:
        return fields_of(self.flat_head or [])


Changes = Iterable[tuple[int, Change]]
"""Each with its moment, in order."""


async def fold(
    objects: AgentObjects,
    old: Root,
    changes: Changes,
    new_name: Callable[[str], str],
    *,
    keeps_undo: bool,
) -> Root | None:
    """Write all of the new image but its root. Return None if it would be the same as the old."""
    editor = ImageEditor(objects, old, new_name, keeps_undo=keeps_undo)
    moment = old.moment
    for moment, pieces in groupby(changes, key=itemgetter(0)):
        _, first = next(pieces)
        await _fold_moment(objects, editor, moment, first, (change for _, change in pieces))  # noqa: B031
        if first.is_broken and not old.moment:
            editor.root.born, editor.root.kept_from = 0, moment  # Its age is not known.
        elif first.is_broken and moment > editor.root.born:
            editor.root.gaps.append((old.moment, moment))
    root = await editor.finish(moment)
    return root if editor.has_changed else None


async def _fold_moment(
    objects: AgentObjects, editor: ImageEditor, moment: int, first: Change, rest: Iterable[Change]
) -> None:
    in_redis = first.head
    head, before = data_in(in_redis), editor.root.head
    if first_life_of(head) is None:
        head = lasting_data_in(head)  # The receipts of a destroyed agent hold its answers.
    gone = editor.parts - parts_in(head) if first.is_whole else set()
    replaced = gone | {each.part for each in first.parts if each.is_whole}
    if first_life_of(head) != first_life_of(before):
        await editor.begin_anew(moment, replaced)
        before = {}
    await editor.set_head(moment, head)

    kept: dict[str, set[str]] = {part: set() for part in replaced & editor.parts}
    staged_pages = 0
    if PARTIAL in in_redis:
        if BASE in head and head[BASE] != before.get(BASE):
            staged_pages = await _take_staged_pages(objects, editor, moment, head[BASE].decode())
        elif PAGES not in editor.parts:
            raise StoredDataError(f"The image that has the database of {objects.agent} is missing.")
        else:
            # After a crash, the mark of a replacement is stored twice. The image has the only copy.
            kept.pop(PAGES, None)

    async def write(change: Change) -> None:
        for each in change.parts:
            writes = dict(zip(map(bytes.decode, each.fields), each.values, strict=True))
            if each.part in kept:
                kept[each.part].update(writes)
            await editor.write(moment, each.part, writes)

    await write(first)
    for change in rest:
        await write(change)
    for part, fields in kept.items():
        await editor.keep_only(moment, part, _among(fields, staged_pages if part == PAGES else 0))


async def _take_staged_pages(
    objects: AgentObjects, editor: ImageEditor, moment: int, name: str
) -> int:
    """They are copied, so that staged objects can be deleted by their age alone."""
    staged = await objects.root(name)
    async for fields in objects.blocks(staged.parts[PAGES]):
        await editor.write(moment, PAGES, fields)
    return await objects.page_count(staged)


def _among(fields: set[str], pages: int) -> Callable[[str], bool]:
    return lambda field: (
        field in fields or (pages > 0 and (field == PAGE_COUNT or int(field) < pages))
    )
