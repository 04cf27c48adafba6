"""The archiver: the one process of an app that writes its log and images, for one term.

Any failure of Redis ends the term, and the next begins from what is stored. A failure of the object
store only makes it wait: changes stay marked in Redis, where their size is bounded by the data's.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, NoReturn, Self

from actors.errors import SetupError, StoredDataError
from actors.settings import StorageSettings
from actors.storage.changes import NEVER
from actors.storage.head import LIFE
from actors.storage.objects.layout import ALIVE
from actors.storage.objects.store import ObjectStore, ObjectStoreUnavailable
from actors.storage.redis.marks import BROKEN
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable
from actors.storage.tiers import identity, log
from actors.storage.tiers.app_records import APP_RECORDS
from actors.storage.tiers.concurrency import for_each, together, until_first
from actors.storage.tiers.control import EVERY_AGENT, Control, LogState, Status
from actors.storage.tiers.cuts import mark_all_of
from actors.storage.tiers.evictor import Evictor, Hosts
from actors.storage.tiers.groups import ASLEEP, AWAKE, Groups, lowest_in
from actors.storage.tiers.image import DAY
from actors.storage.tiers.images import Images
from actors.storage.tiers.purge import Purger
from actors.storage.tiers.shipper import Shipper
from actors.storage.tiers.tidier import Tidier

_logger = logging.getLogger("actors")

CUT_SECONDS = 5
"""Half of the ten seconds by which the object store may be behind. The rest is for the upload."""
FOLD_SECONDS = 600

_HURRIED_CUT_SECONDS = 0.5
_TICK_SECONDS = 0.25
_WALK_SECONDS = 6 * 3600
_FOLD_BYTES = 256 * 1024 * 1024
_MOST_LOG_BYTES = 4 * _FOLD_BYTES
_FOLDS_AT_ONCE = 16
_NO_ROOM = "its disk is nearly full, so changes are stored only every ten minutes"


class Term:
    """The right to act as the archiver, which lasts while `keep` runs."""

    def __init__(self, store: RedisStore, number: int) -> None:
        self.store = store
        self.number = number
        self.problems: dict[str, str] = {}
        """For each task that is failing, why."""
        self.stored_at: Callable[[], float] = lambda: 0

    @classmethod
    @asynccontextmanager
    async def begin(
        cls, store: RedisStore, now: float, *, by_force: bool = False
    ) -> AsyncIterator[Self | None]:
        """Give None if another archiver holds the lease."""
        control = Control(store)
        if (number := await control.begin_term(now, by_force=by_force)) is None:
            yield None
            return
        try:
            yield cls(store, number)
        finally:
            with suppress(StoreUnavailable):
                await control.end_term(number)

    async def keep(self) -> NoReturn:
        while True:
            await self.report()
            await asyncio.sleep(1)

    async def report(self) -> None:
        stored_at = {"stored-at": when} if (when := self.stored_at()) else {}
        problem = next(iter(self.problems.values()), "")
        await Control(self.store).update(self.number, {"problem": problem, **stored_at})

    async def attempt(self, task: str, work: Callable[[], Awaitable[object]]) -> object:
        """Return the result, or None after a pause if the object store has failed."""
        try:
            result = await work()
        except (ObjectStoreUnavailable, SetupError) as error:
            reason = error.reason if isinstance(error, ObjectStoreUnavailable) else str(error)
            if not self.problems:
                _logger.warning("The object store cannot be used: %s", reason)
            self.problems[task] = reason
            await asyncio.sleep(1)
            return None
        if self.problems.pop(task, None) and not self.problems:
            _logger.warning("The object store answers again.")
        return result


class Archiver:
    """`run` calls the other public methods, each at its time."""

    def __init__(
        self,
        term: Term,
        objects: ObjectStore,
        spool: log.Spool,
        status: Status,
        epoch: int,
        settings: StorageSettings,
        hosts: Hosts,
        now: Callable[[], float],
    ) -> None:
        self.groups = groups = Groups(term.store, term.number)
        lifetime = int(settings.history_days * DAY)
        self.spool = spool
        self.shipper = Shipper(groups, objects, spool, status.log, epoch, lifetime, now)
        self.images = Images(groups, objects, spool, self.shipper, lifetime, now)
        self.evictor = Evictor(groups, self.images, settings, hosts, now)
        self.tidier = Tidier(groups, objects, self.images, now)
        self.purger = Purger(groups, self.shipper, self.images, self.tidier, self.fold_log, now)
        self._folding = asyncio.Lock()
        self._term = term
        self._control = Control(term.store)
        self._objects = objects
        self._status = status
        self._now = now
        self._is_loaded = asyncio.Event()
        self._answering: dict[str, asyncio.Task[None]] = {}
        self._cut_at = -NEVER
        self._deleted_up_to = ""
        term.stored_at = lambda: self.shipper.stored_at

    @classmethod
    @asynccontextmanager
    async def open(
        cls, term: Term, settings: StorageSettings, hosts: Hosts, now: Callable[[], float]
    ) -> AsyncIterator[Self]:
        """The store must have passed `check_pair`."""
        store = term.store
        assert store.objects is not None
        control = Control(store)
        await control.write(store.keys.head(APP_RECORDS), "HSET", LIFE, "app")
        status = await control.status()
        epoch = await Groups(store, term.number).enter(is_closed=status.log.unfinished is not None)
        with closing(log.Spool()) as spool:
            yield cls(term, store.objects, spool, status, epoch, settings, hosts, now)

    async def run(self) -> None:
        async def after_loading() -> None:
            while not self._is_loaded.is_set():
                await self._term.attempt("load", self.load_log)
            await together(
                self._repeat("fold", self._fold_if_due, 1),
                self._repeat("evict", self.evictor.make_room, _TICK_SECONDS),
                self._repeat("tidy", self.tidier.tidy_due, 1),
                self._repeat("walk", self._walk_if_due, 1),
                self._repeat("purge", self.purger.step, 1),
            )

        try:
            # Its name puts this term in the store before any image has it.
            while not await self._term.attempt("ship", lambda: self.shipper.ship(force=True)):
                pass
            await together(
                self._repeat("ship", self._ship_if_due, _TICK_SECONDS),
                self._watch(),
                after_loading(),
            )
        finally:
            for task in self._answering.values():
                task.cancel()
            await asyncio.gather(*self._answering.values(), return_exceptions=True)

    async def load_log(self) -> None:
        """Copy the entries of earlier terms to the spool. No image may change before this."""
        last = self._status.log
        self.spool.remove_moments(0, last.moment)
        try:
            await self.load_entries(last)
        except StoredDataError as error:
            _logger.error("The log is damaged, so all that is in Redis is stored again. %s", error)
            self.spool.remove_moments(0, last.moment)
            await self._store_all_again()
        self._is_loaded.set()

    async def load_entries(self, last: LogState) -> None:
        shipper = self.shipper
        async for entry in log.entries_up_to(self._objects, last):
            if size := await self.spool.load(self._objects, entry):
                shipper.unfolded_bytes += size
                shipper.unfolded_since = entry.state.moment

    async def fold_log(self, **changes: Any) -> None:
        """Fold all of the log, and then delete it. `changes` go in the log's state."""
        async with self._folding:
            shipper, last = self.shipper, self.shipper.state
            size = shipper.unfolded_bytes
            await for_each(self.spool.agents(last.moment), self._fold, _FOLDS_AT_ONCE)
            await shipper.ship(force=True, folded=last.name, folded_at=last.moment, **changes)
            shipper.unfolded_bytes -= size
            shipper.unfolded_since = last.moment + 1 if shipper.unfolded_bytes else None
            await self._delete_folded()

    async def walk(self) -> None:
        began = self._now()
        await self.tidier.walk()
        self.shipper.app_records.mark_all()
        await self.shipper.ship(force=True, is_complete=True)
        await self._control.update(self._term.number, {"walked-at": began})
        self._status.walked_at = began

    async def answer_requests(self) -> bool:
        """Say whether there were any."""
        for ticket in [ticket for ticket, task in self._answering.items() if task.done()]:
            self._answering.pop(ticket).result()
        requests = await self._control.requests()
        if not (tickets := requests.keys() - self._answering.keys()):
            return False
        moment = await self._ship()
        for ticket in tickets:
            self._answering[ticket] = asyncio.create_task(
                self._answer(ticket, requests[ticket], moment)
            )
        return True

    async def leave(self) -> None:
        """Show that the app has stopped."""
        await self._objects.delete([ALIVE])

    async def _repeat(self, task: str, work: Callable[[], Awaitable[object]], pause: float) -> None:
        """`work` says whether to call it again at once."""
        while True:
            if not await self._term.attempt(task, work):
                await asyncio.sleep(pause)

    async def _watch(self) -> None:
        while True:
            try:
                await self._check_store()
                self._term.problems.pop("watch", None)
            except ObjectStoreUnavailable as error:
                self._term.problems["watch"] = error.reason
            await asyncio.sleep(1 if self._term.problems else identity.ALIVE_SECONDS)

    async def _check_store(self) -> None:
        """End the term if the store has been swapped, or taken over by a restore."""
        await identity.check_identity(self._objects, await self._control.status())
        await identity.show_alive(self._objects)
        if await self._objects.has_room_for(0):
            self._term.problems.pop("room", None)
        elif "room" not in self._term.problems:
            _logger.warning("The object store is short of room: %s.", _NO_ROOM)
            self._term.problems["room"] = _NO_ROOM

    async def _ship(self) -> int:
        if self._term.problems:  # A cut costs Redis work, so first see whether the store is back.
            await identity.show_alive(self._objects)
        began, self.evictor.wants_cut = time.monotonic(), False
        moment = await self.shipper.ship()
        self._cut_at = began
        return moment

    async def _ship_if_due(self) -> None:
        if self.spool.size > _MOST_LOG_BYTES:  # Changes wait in Redis until folding catches up.
            return
        # History must not fill a disk that Redis shares. Rare cuts still carry deletions through.
        usual = FOLD_SECONDS if "room" in self._term.problems else CUT_SECONDS - _TICK_SECONDS
        pause = _HURRIED_CUT_SECONDS if self.evictor.wants_cut else usual
        if not await self.answer_requests() and time.monotonic() >= self._cut_at + pause:
            await self._ship()

    async def _answer(self, ticket: str, agent: str, moment: int) -> None:
        with suppress(ObjectStoreUnavailable):  # The request stays, and is tried again.
            try:
                if agent:
                    await self._is_loaded.wait()
                    async with self.images.lock(agent):
                        await self.images.update(agent)
            except StoredDataError as error:
                return await self._control.answer(ticket, error)
            return await self._control.answer(ticket, moment)
        return None

    async def _fold(self, agent: str) -> None:
        with suppress(StoredDataError):  # It has been marked to be stored again.
            async with self.images.lock(agent):
                await self.images.update(agent)

    async def _fold_if_due(self) -> None:
        since = self.shipper.unfolded_since
        is_old = since is not None and since / 1000 + FOLD_SECONDS <= self._now()
        if is_old or self.spool.size > _FOLD_BYTES or self.shipper.unfolded_bytes > _MOST_LOG_BYTES:
            await self.fold_log()
        else:
            await self._delete_folded()

    async def _delete_folded(self) -> None:
        folded = self.shipper.state.folded
        if folded > self._deleted_up_to and not await self._control.is_pinned(EVERY_AGENT):
            await log.delete_up_to(self._objects, folded)
            self._deleted_up_to = folded

    async def _walk_if_due(self) -> None:
        if (
            self.shipper.state.since is None
            or self._now() >= self._status.walked_at + _WALK_SECONDS
        ):
            await self.walk()

    async def _store_all_again(self) -> None:
        store = self.groups.store
        await self.shipper.ship()  # After this, every agent in Redis is listed as awake or asleep.
        agents = [*await lowest_in(store, AWAKE, NEVER), *await lowest_in(store, ASLEEP, NEVER)]
        await for_each(agents, lambda agent: mark_all_of(self.groups, agent, BROKEN), 64)
        self.shipper.app_records.mark_all(is_broken=True)
        lost = self._status.log
        await self.shipper.ship(force=True, folded=lost.name, folded_at=lost.moment)


async def archive_for_a_term(
    store: RedisStore, settings: StorageSettings, hosts: Hosts, stop: asyncio.Event
) -> bool:
    """Work until `stop` is set, or raise when the term ends. Return False if another has it."""
    objects = store.objects
    assert objects is not None

    async def check() -> bool:
        await identity.check_pair(store, objects)
        return True

    async def work(term: Term) -> None:
        while not await term.attempt("check", check):
            pass
        async with Archiver.open(term, settings, hosts, time.time) as archiver:
            opened.append(archiver)
            await archiver.run()

    opened: list[Archiver] = []
    async with Term.begin(store, time.time()) as term:
        if term is None:
            return False
        await until_first(term.keep(), work(term), stop.wait())
    if opened:
        await _ship_last_changes(store, settings, hosts)
    return True


async def _ship_last_changes(store: RedisStore, settings: StorageSettings, hosts: Hosts) -> None:
    """It takes a new term, since the last may have been cancelled in the middle of a cut."""
    async with Term.begin(store, time.time()) as term:
        if term:
            async with Archiver.open(term, settings, hosts, time.time) as archiver:
                await archiver.shipper.ship()
                await archiver.leave()
