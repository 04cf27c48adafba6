"""Makes cuts, and stores each in the log.

Invariant: marks are cleared only after their entry is durable, is confirmed in Redis, and is in the
spool. So an agent that has no marks has all its changes in its image or in the spool.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any

import msgspec

from actors.storage.objects.store import ObjectStore, ObjectStoreUnavailable
from actors.storage.tiers import log
from actors.storage.tiers.app_records import APP_RECORDS, AppRecords
from actors.storage.tiers.control import Control, LogState
from actors.storage.tiers.cuts import Cut
from actors.storage.tiers.groups import DIRTY, Groups, count_in

_RETRY_SECONDS = 0.05


class Shipper:
    def __init__(
        self,
        groups: Groups,
        objects: ObjectStore,
        spool: log.Spool,
        state: LogState,
        epoch: int,
        lifetime: int,
        now: Callable[[], float],
    ) -> None:
        """History lasts for `lifetime` milliseconds."""
        self.state = state
        """That of the last entry that is confirmed."""
        self.stored_at = 0.0
        self.unfolded_bytes = 0
        self.unfolded_since: int | None = None
        self.app_records = AppRecords(groups.store, groups.term)
        self._groups = groups
        self._control = Control(groups.store)
        self._objects = objects
        self._spool = spool
        self._epoch = epoch
        self._lifetime = lifetime
        self._now = now
        self._latest_moment = state.moment
        self.between_cuts = asyncio.Lock()

    async def ship(self, *, force: bool = False, is_complete: bool = False, **changes: Any) -> int:
        """Store all that has been committed, and return the moment as of which it is stored.

        With `force` there is an entry even if nothing has changed, and `changes` go in its state.
        `is_complete` says that every agent has been marked at least once.
        """
        async with self.between_cuts:
            began = self._now()
            if (
                force
                or await count_in(self._groups.store, DIRTY)
                or await self.app_records.have_changed()
            ):
                await self._ship(await self._cut(), is_complete, changes)
            else:
                self._latest_moment = max(self._latest_moment, int(began * 1000))
            self.stored_at = began
            return self._latest_moment

    async def _cut(self) -> Cut:
        while True:
            self._epoch = max(self._epoch + 1, int(self._now() * 1000))
            if await (cut := Cut(self._groups, self._epoch)).make():
                return cut
            await asyncio.sleep(_RETRY_SECONDS)

    async def _ship(self, cut: Cut, is_complete: bool, changes: dict[str, Any]) -> None:
        # It is taken after the cut, so that nothing in the entry is later than its moment.
        moment = self._latest_moment = max(self._latest_moment + 1, math.ceil(self._now() * 1000))
        state = self._next_state(moment, is_complete, changes)
        writer = log.EntryWriter(self._objects, self._spool, state.name, moment)
        try:
            async for agent, change in cut.changes():
                await writer.add(agent, change)
            async for change in self.app_records.changes():
                await writer.add(APP_RECORDS, change)
            await writer.finish(state)
        except ObjectStoreUnavailable:
            self._spool.remove_moments(self.state.moment, moment)
            await cut.end()
            raise
        await self._control.update(self._groups.term, {"log": msgspec.msgpack.encode(state)})
        self.state = state
        if writer.size:
            self.unfolded_bytes += writer.size
            self.unfolded_since = self.unfolded_since or moment
        await cut.clear_marks(self._now())
        await self.app_records.clear_marks()
        await cut.end()

    def _next_state(self, moment: int, is_complete: bool, changes: dict[str, Any]) -> LogState:
        old, horizon = self.state, moment - self._lifetime
        since = max(old.since, horizon) if old.since else moment if is_complete else None
        name = log.entry_name(self._groups.term, self._epoch)
        gaps = [gap for gap in old.gaps if gap[1] > horizon]
        changes = {"lifetime": self._lifetime, "since": since, "gaps": gaps} | changes
        return msgspec.structs.replace(old, name=name, moment=moment, previous=old.name, **changes)
