"""Keeps each agent's image up to date with the log.

Invariant: changes leave the spool only when they are in the image that Redis names, or when the
agent has been marked so that all of it is stored again. The second is how damage heals: Redis still
has the data, because it drops nothing that the image does not have.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from actors.errors import StoredDataError
from actors.storage.head import ONLY_BASE, PARTIAL, first_life_of
from actors.storage.objects.folder import UNFINISHED
from actors.storage.objects.store import ObjectStore, ObjectStoreUnavailable
from actors.storage.redis.marks import BROKEN
from actors.storage.store import DAMAGED_SECONDS, StoreUnavailable
from actors.storage.tiers import undo
from actors.storage.tiers.app_records import APP_RECORDS
from actors.storage.tiers.cuts import mark_all_of
from actors.storage.tiers.fold import fold
from actors.storage.tiers.groups import TIDY, Groups
from actors.storage.tiers.image import HOUR, NEVER_DUE, ROOT, AgentObjects, Root, RootName, new_name
from actors.storage.tiers.log import Spool, SpoolFailed
from actors.storage.tiers.residence import GRACE_SECONDS, Residence
from actors.storage.tiers.shipper import Shipper

_logger = logging.getLogger("actors")


def root_names(prefix: str, keys: list[str]) -> list[str]:
    """The names of the roots among an agent's objects, the oldest first."""
    start = prefix + ROOT
    found = (key for key in keys if key.startswith(start) and not key.endswith(UNFINISHED))
    return sorted(key.removeprefix(start) for key in found)


class Images:
    """Hold `lock(agent)` around any other method that takes the agent."""

    def __init__(
        self,
        groups: Groups,
        objects: ObjectStore,
        spool: Spool,
        shipper: Shipper,
        lifetime: int,
        now: Callable[[], float],
    ) -> None:
        self.residence = Residence(groups)
        self.lifetime = lifetime
        self._groups = groups
        self._objects = objects
        self._spool = spool
        self._shipper = shipper
        self._now = now
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._broken: set[str] = set()
        """The agents that have lost changes, and whose whole copy has not been folded yet."""
        self._last_written = 0

    @property
    def stored_at(self) -> float:
        """After `update`, an image has every change that was made before this time."""
        return self._shipper.stored_at

    def lock(self, agent: str) -> asyncio.Lock:
        return self._locks.setdefault(agent, asyncio.Lock())

    def objects_of(self, agent: str) -> AgentObjects:
        return AgentObjects(self._objects, agent)

    def new_name(self, kind: str) -> str:
        return new_name(kind, self._groups.term)

    async def update(self, agent: str) -> str | None:
        """Fold the agent's changes, and return the name of its image. Damage raises."""
        until = self._shipper.state.moment
        location = await self.residence.location(agent)
        name = location.image
        if not self._spool.has_changes(agent, until):
            return name
        try:
            if location.has_head:
                name = await self._update(agent, name, until)
            elif not self._is_alive_in_spool(agent, until):
                await self._bury(agent, until)
        except (StoreUnavailable, ObjectStoreUnavailable, SpoolFailed):
            raise
        except Exception as error:
            await self.store_again(agent, error)
            self._spool.remove_agent(agent, until)
            raise StoredDataError(f"The image of {agent} cannot be updated. {error}") from error
        self._spool.remove_agent(agent, until)
        if agent in self._broken:
            self._broken.remove(agent)
            await self._groups.store.flag("damaged", agent, 0)
        return name

    def drop_changes(self, agent: str) -> None:
        """For an agent of which Redis and the object store no longer have anything."""
        self._spool.remove_agent(agent, self._shipper.state.moment)
        self._broken.discard(agent)

    async def store_again(self, agent: str, cause: Exception) -> None:
        if agent not in self._broken:
            trace = None if isinstance(cause, StoredDataError) else cause
            message = "The stored copy of %s is damaged, so it is made again from Redis. %s"
            _logger.error(message, agent, cause, exc_info=trace, extra={"agent": agent})
        self._broken.add(agent)
        await self._groups.store.flag("damaged", agent, DAMAGED_SECONDS)
        if agent == APP_RECORDS:
            self._shipper.app_records.mark_all(is_broken=True)
        else:
            await mark_all_of(self._groups, agent, BROKEN)

    async def folded(self, agent: str, old: Root, until: int) -> Root | None:
        """Write all but the root of the image that follows `old`, unless nothing has changed."""
        broken_at = self._spool.last_broken(agent, old.moment, until)
        if agent in self._broken and broken_at is None:
            raise StoredDataError("It is being stored again.")
        changes = self._spool.changes(agent, broken_at - 1 if broken_at else old.moment, until)
        keeps_undo = self.lifetime > 0 and agent != APP_RECORDS
        return await fold(
            self.objects_of(agent), old, changes, self.new_name, keeps_undo=keeps_undo
        )

    async def write_root(self, root: Root) -> str:
        self._last_written = max(self._last_written + 1, int(self._now() * 1000), root.moment)
        upkeep = undo.upkeep_time(root, self.lifetime)
        hour = NEVER_DUE if upkeep is None else upkeep // HOUR + 1
        name = str(RootName(self._groups.term, self._last_written, hour))
        await self.objects_of(root.agent).put(ROOT + name, root)
        return name

    async def replace(self, old: str | None, root: Root) -> str | None:
        """Make this the agent's image. Return None if its head has expired meanwhile."""
        name = await self.write_root(root)
        is_set = await self.residence.set_image(root.agent, old, name, self._now())
        return name if is_set else None

    async def _update(self, agent: str, name: str | None, until: int) -> str | None:
        try:
            old = await self.objects_of(agent).root(name) if name else Root(agent)
            root = await self.folded(agent, old, until)
        except StoredDataError:
            if not self._can_start_again(agent, until):
                raise
            _logger.error("%s has lost its history.", agent, extra={"agent": agent})
            root = await self.folded(agent, Root(agent), until) or Root(agent, until)
        if name is None and (root is None or not (first_life_of(root.head) or root.parts)):
            await self._bury(agent, until)
            return None
        return await self.replace(name, root) if root else name

    def _can_start_again(self, agent: str, until: int) -> bool:
        """Whether the spool has all of the agent, so that the old image is not needed."""
        if (moment := self._spool.last_broken(agent, 0, until)) is None:
            return False
        _, change = next(iter(self._spool.changes(agent, moment - 1, moment)))
        return change.head.get(PARTIAL) in (None, ONLY_BASE)

    def _is_alive_in_spool(self, agent: str, until: int) -> bool:
        is_alive = False
        for _, change in self._spool.changes(agent, 0, until):
            is_alive = is_alive if change.flat_head is None else bool(first_life_of(change.head))
        return is_alive

    async def _bury(self, agent: str, moment: int) -> None:
        """For an agent that does not exist and names no image. It may have left objects.

        An empty root keeps a restore from bringing it back before those are deleted.
        """
        prefix = (objects := self.objects_of(agent)).prefix
        keys = [each.key async for each in self._objects.list(prefix)]
        if names := root_names(prefix, keys):
            with suppress(StoredDataError):
                if first_life_of((await objects.root(names[-1])).head) is None:
                    names = []
        if names:
            await self.write_root(Root(agent, moment, born=moment))
        if keys:
            await self.residence.set_score(TIDY, agent, self._now() + GRACE_SECONDS)
