"""Thins history, and deletes the objects that nothing names. Nothing else deletes an agent's.

Invariants:
- It deletes only objects of its own term or an earlier one, so an archiver that has been replaced
  without knowing cannot harm the work of the next.
- Roots go before the objects that they name, and the newest root goes last. So at any point, the
  newest root in the store is whole, and is not one from before a `destroy()`.
- It never deletes a living agent because Redis lacks it.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from actors.errors import StoredDataError
from actors.storage.changes import NEVER
from actors.storage.head import BASE, FIRST_LIFE, IMAGE, first_life_of
from actors.storage.objects.layout import FILES
from actors.storage.objects.store import ObjectInfo, ObjectStore
from actors.storage.store import STAGED_SECONDS, TOMBSTONE_SECONDS
from actors.storage.tiers import undo
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.control import Control
from actors.storage.tiers.cuts import mark_all_of
from actors.storage.tiers.file_contents import FILES_PART, named_contents
from actors.storage.tiers.groups import TIDY, Groups, lowest_in
from actors.storage.tiers.image import (
    BLOCK,
    HOUR,
    NEVER_DUE,
    ROOT,
    STAGED,
    UNDO,
    Root,
    RootName,
    term_of,
)
from actors.storage.tiers.images import Images, root_names
from actors.storage.tiers.residence import GRACE_SECONDS

_logger = logging.getLogger("actors")

_BATCH = 64
_AGENTS_PER_PAGE = 500
_RETRY_SECONDS = 600
_OWN_NAME = re.compile(f"({ROOT}|{BLOCK}|{UNDO})[0-9a-f]{{24}}")


class Tidier:
    def __init__(
        self, groups: Groups, objects: ObjectStore, images: Images, now: Callable[[], float]
    ) -> None:
        self._groups = groups
        self._store = groups.store
        self._control = Control(groups.store)
        self._objects = objects
        self._images = images
        self._residence = images.residence
        self._now = now
        self._doubted: dict[str, tuple[float, set[ObjectInfo]]] = {}
        """For an agent that had marks, when that was, and the old uploads that seemed unnamed."""

    async def tidy_due(self) -> bool:
        """Do one batch. Say whether there may be more to do at once."""
        agents = await lowest_in(self._store, TIDY, self._now(), _BATCH)
        await for_each(agents, self.tidy_now)
        return bool(agents)

    async def walk(self) -> None:
        """Look at every agent: store those that never were, and thin the history of cold ones."""
        after = ""
        while agents := await self._store.agents(prefix="", after=after, limit=_AGENTS_PER_PAGE):
            await asyncio.gather(*map(self._look_at, agents))
            after = agents[-1]
        # A destroyed agent that still has sends to make is not listed.
        await for_each([agent for agent, _ in await self._store.due(NEVER)], self._look_at)

    async def _look_at(self, agent: str) -> None:
        [image] = await self._store.read_head(agent, [IMAGE])
        if image is None:
            await mark_all_of(self._groups, agent, if_new=True)
            return
        name, now = RootName.parse(image.decode()), self._now()
        # The second time is the earlier if history_days has been lowered.
        due = min(name.upkeep_hour * HOUR, name.written + self._images.lifetime + 13 * HOUR)
        if name.upkeep_hour != NEVER_DUE and due <= now * 1000:
            await self._control.schedule_tidying(agent, now)

    async def tidy_now(self, agent: str) -> None:
        retry_at = int(self._now()) + _RETRY_SECONDS
        await self._residence.set_score(TIDY, agent, retry_at)
        async with self._images.lock(agent):
            try:
                is_pinned = await self._control.is_pinned(agent)
                again = self._now() + GRACE_SECONDS if is_pinned else await self._tidy(agent)
            except (StoredDataError, msgspec.DecodeError) as error:
                _logger.warning("The objects of %s are left as they are. %s", agent, error)
                again = self._now() + 24 * 3600
        await self._residence.set_score(TIDY, agent, None, if_still=retry_at)
        if again != NEVER:
            await self._control.schedule_tidying(agent, again)

    async def _tidy(self, agent: str) -> float:
        """Return when to look again."""
        objects = self._images.objects_of(agent)
        listed = [each async for each in self._objects.list(objects.prefix)]
        if not listed:
            return NEVER
        uploads = [each for each in listed if _is_upload(objects.prefix, each.key)]
        again = await self._delete_uploads(agent, uploads) if uploads else NEVER
        location = await self._residence.location(agent)
        keys = [each.key for each in listed]
        if location.image is None:
            await self._delete_all(agent, keys)
            return again
        name, root = await self._thinned(location.image, await objects.root(location.image))
        again = min(again, await self._delete_replaced(name, root, keys))
        if not location.is_alive:  # The walk does not find it.
            again = min(again, await self._next_look_at_absent(root))
        return again

    async def _thinned(self, name: str, root: Root) -> tuple[str, Root]:
        images, now, agent = self._images, int(self._now() * 1000), root.agent
        new, due = root, undo.upkeep_time(root, images.lifetime)
        if due is not None and due <= now:
            objects = images.objects_of(agent)
            new = await undo.thin(
                objects, root, now, images.lifetime, lambda: images.new_name(UNDO)
            )
        # A restore of the whole app removed it, and that can no longer be undone.
        if has_ended := list(new.head) == [FIRST_LIFE] and not new.undo:
            has_ended = (await self._residence.location(agent)).is_cold
        if has_ended:
            new = Root(agent, root.moment, born=root.moment)
        if new is root:
            return name, root
        replaced = await images.replace(name, new)
        if has_ended:
            await self._residence.expire_stub(agent)
        return (replaced, new) if replaced else (name, root)

    async def _next_look_at_absent(self, root: Root) -> float:
        now = self._now()
        left = await self._store.connection.call("TTL", self._store.keys.head(root.agent))
        if left != -1:
            return float(now + max(left, 0) + 1)
        due = undo.upkeep_time(root, self._images.lifetime) if first_life_of(root.head) else None
        return max(now + TOMBSTONE_SECONDS / 6, (due or 0) / 1000)

    async def _delete_replaced(self, current: str, root: Root, keys: list[str]) -> float:
        objects, again = self._images.objects_of(root.agent), NEVER
        kept = root.object_names() | {ROOT + current}
        names = sorted({*root_names(objects.prefix, keys), current})
        for name, successor in zip(names, [*names[1:], names[-1]], strict=True):
            until = RootName.parse(successor).written / 1000 + GRACE_SECONDS
            if name != current and until > self._now():
                again = min(again, until)
                kept.add(ROOT + name)
                with suppress(StoredDataError):
                    kept |= (await objects.root(name)).object_names()
        await self._delete(objects.prefix, {*keys} - {objects.prefix + name for name in kept})
        return again

    async def _delete_all(self, agent: str, keys: list[str]) -> None:
        objects = self._images.objects_of(agent)
        newest = root_names(objects.prefix, keys)[-1:]
        if newest and first_life_of((await objects.root(newest[0])).head):
            return
        last = {objects.prefix + ROOT + name for name in newest}
        await self._delete(objects.prefix, {*keys} - last)
        await self._delete(objects.prefix, last)

    async def _delete(self, prefix: str, keys: set[str]) -> None:
        names = (key.removeprefix(prefix) for key in keys)
        own = [
            name for name in names if _OWN_NAME.match(name) and term_of(name) <= self._groups.term
        ]
        for wants_roots in (True, False):
            if some := [prefix + name for name in own if name.startswith(ROOT) == wants_roots]:
                await self._objects.delete(some)

    async def _delete_uploads(self, agent: str, uploads: list[ObjectInfo]) -> float:
        """Others write these, and then commit their names. So only old ones can be garbage."""
        began = self._now()
        doubted_at, doubted = self._doubted.pop(agent, (NEVER, set()))
        unnamed = await self._unnamed(agent, uploads)
        old = [each for each in unnamed if each.modified + STAGED_SECONDS <= began]
        again = min((each.modified + STAGED_SECONDS for each in {*unnamed} - {*old}), default=NEVER)
        if not old:
            return again
        # With no marks now, the image has every name that was committed once it has been folded.
        if await self._residence.has_marks(agent, FILES_PART):
            # A busy agent always has some. A cut since the last look has stored those of then.
            self._doubted[agent], again = (began, {*old}), min(again, began + GRACE_SECONDS)
            if self._images.stored_at <= doubted_at or await self._residence.has_marks(agent):
                return again
            old = [each for each in old if each in doubted]
        await self._images.update(agent)
        if garbage := await self._unnamed(agent, old):
            await self._objects.delete([each.key for each in garbage])
        return again

    async def _unnamed(self, agent: str, uploads: list[ObjectInfo]) -> list[ObjectInfo]:
        objects, location = self._images.objects_of(agent), await self._residence.location(agent)
        if location.image is None:
            keys = [each.key async for each in self._objects.list(objects.prefix)]
            newest = root_names(objects.prefix, keys)[-1:]
            is_alive = newest and first_life_of((await objects.root(newest[0])).head)
            return [] if location.is_alive or is_alive else uploads
        root = await objects.root(location.image)
        named = {objects.prefix + FILES + name for name in await named_contents(objects, root)}
        if not location.is_cold and location.base != root.head.get(BASE):
            uploads = [each for each in uploads if not each.key.startswith(objects.prefix + STAGED)]
        return [each for each in uploads if each.key not in named]


def _is_upload(prefix: str, key: str) -> bool:
    return key.startswith((prefix + FILES, prefix + STAGED))
