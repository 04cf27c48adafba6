"""Restores a whole app to one moment, in place or into a Redis that has lost it.

Invariants:
- Every agent goes back to the same cut, so no send between them is lost or doubled.
- A restore is a change like any other: each agent gets a new image, and what that replaces goes
  into its history. So it can be undone, and one that was cut short can be run again.
- No agent can be claimed from before the first one changes until the last one has.
"""

import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from actors.errors import InvalidInput, SetupError, StoredDataError
from actors.settings import StorageSettings
from actors.storage.changes import NEVER
from actors.storage.format import begin_restore, end_restore, is_restoring
from actors.storage.head import IMAGE, data_in, first_life_of
from actors.storage.objects.folder import UNFINISHED
from actors.storage.objects.layout import AGENTS, IDENTITY, agent_prefix
from actors.storage.redis.store import RedisStore
from actors.storage.tiers import app_records, identity, log
from actors.storage.tiers.app_records import APP_RECORDS
from actors.storage.tiers.archiver import Archiver, Term
from actors.storage.tiers.checked import get_checked
from actors.storage.tiers.concurrency import for_each, until_first
from actors.storage.tiers.control import Control, LogState
from actors.storage.tiers.evictor import NO_HOSTS
from actors.storage.tiers.groups import TIDY, lowest_in
from actors.storage.tiers.image import DAY, ROOT, Root, RootName
from actors.storage.tiers.past import PastAgent, kept_moment, text_of
from actors.storage.tiers.thaw import large_page_count

_AT_ONCE = 16
_AGENTS_PER_PAGE = 1000
_SKIP = "To restore the rest, add --skip-damaged."


@dataclass
class Outcome:
    moment: int = 0
    """The app is now as it was then."""
    undo: int | None = None
    """Restoring to this moment undoes the restore. None if no agent had to change."""
    problems: list[str] = field(default_factory=list)
    """What could not be restored."""


class AppRestore:
    def __init__(
        self,
        store: RedisStore,
        stop_hosts: Callable[[], Awaitable[None]],
        *,
        skip_damaged: bool = False,
        now: Callable[[], float] = time.time,
    ) -> None:
        """`stop_hosts` returns once no host that has claimed an agent can act again."""
        assert store.objects is not None
        self._store = store
        self._objects = store.objects
        self._control = Control(store)
        self._stop_hosts = stop_hosts
        self._skip_damaged = skip_damaged
        self._now = now
        self._outcome = Outcome()

    async def is_redis_lost(self) -> bool:
        """A start that was refused may have left some keys, but no agent and no log."""
        if await is_restoring(self._store):
            return True
        has_agents = await self._store.agents(prefix="", after="", limit=1)
        return not has_agents and not (await self._control.status()).log.name

    async def run(self, wanted: int) -> Outcome:
        if is_lost := await self.is_redis_lost():
            await self._take_over_store(wanted)
        else:
            await identity.check_may_write(self._control, self._objects)
        state = (await self._control.status()).log
        settings = StorageSettings(history_days=state.lifetime / DAY)

        async def work(term: Term) -> None:
            async with Archiver.open(term, settings, NO_HOSTS, self._now) as self._archiver:
                await (self._bring_back(wanted) if is_lost else self._rewind_in_place(wanted))

        async with Term.begin(self._store, self._now(), by_force=True) as term:
            assert term is not None
            await until_first(term.keep(), work(term))
        if is_lost:
            await end_restore(self._store)
        return self._outcome

    def _moment_for(self, wanted: int, state: LogState) -> int:
        if state.since is None:
            raise InvalidInput("The app has no history yet: its agents are still being stored.")
        latest = state.moment if state.unfinished is None else state.unfinished
        now = int(self._now() * 1000)
        moment = latest if wanted >= latest else kept_moment(wanted, now)
        for start, end in reversed(state.gaps):
            if start < moment < end:
                moment = kept_moment(start, now)
        if moment < min(state.since, latest):
            raise InvalidInput(f"The app's history begins at {text_of(state.since)}.")
        return moment

    async def _rewind_in_place(self, wanted: int) -> None:
        archiver, shipper = self._archiver, self._archiver.shipper
        await shipper.ship()
        self._outcome.moment = self._moment_for(wanted, shipper.state)
        if wanted >= shipper.state.moment and shipper.state.unfinished is None:
            return
        await archiver.load_log()
        await archiver.fold_log()  # Most of the work, done while the app still serves.
        await archiver.groups.set_closed(True)
        try:
            await self._stop_hosts()
            await shipper.ship()
        except Exception:
            await archiver.groups.set_closed(shipper.state.unfinished is not None)
            raise
        # These include all that are not listed, such as a destroyed agent that has sends to make.
        agents = await lowest_in(self._store, TIDY, NEVER)
        agents += archiver.spool.agents(shipper.state.moment)
        after = ""
        while page := await self._store.agents(prefix="", after=after, limit=_AGENTS_PER_PAGE):
            agents, after = agents + page, page[-1]
        await self._change_all(sorted({*agents} - {APP_RECORDS}), self._rewind)

    async def _change_all(self, items: list[str], change: Callable[[str], Awaitable[None]]) -> None:
        shipper = self._archiver.shipper
        was_cut_short, gaps = shipper.state.unfinished is not None, shipper.state.gaps
        before = shipper.state.unfinished or shipper.state.moment
        await shipper.ship(force=True, unfinished=before)
        begun = shipper.state
        await for_each(items, change, _AT_ONCE)
        await self._archiver.fold_log(
            unfinished=None, gaps=[*gaps, (before, begun.moment)] if was_cut_short else gaps
        )
        await self._archiver.groups.set_closed(False)
        self._outcome.undo = before if self._outcome.moment < before else None

    async def _rewind(self, agent: str) -> None:
        images = self._archiver.images
        try:
            name = await images.update(agent)
            if name and RootName.parse(name).written > self._outcome.moment:
                root = await images.objects_of(agent).root(name)
                if rewound := await self._rewound(root):
                    # If this is cut short, a recovery must not find that root as the newest.
                    await self._control.schedule_tidying(agent, self._now())
                    await self._install(rewound, await images.write_root(rewound))
        except (StoredDataError, InvalidInput) as error:
            self._outcome.problems.append(f"{agent} was not restored. {error}")

    async def _rewound(self, root: Root) -> Root | None:
        if root.moment <= self._outcome.moment:
            return None
        images = self._archiver.images
        async with PastAgent(images.objects_of(root.agent), root, self._outcome.moment) as past:
            return await past.rewind(self._archiver.shipper.state.moment, images.new_name)

    async def _install(self, root: Root, name: str) -> None:
        images, is_large = self._archiver.images, False
        with suppress(StoredDataError):  # It then fails when it is used.
            is_large = bool(await large_page_count(images.objects_of(root.agent), root))
        await images.residence.install(root.agent, root.head, name, self._now(), is_large=is_large)

    # Into a Redis that has lost the app

    async def _take_over_store(self, wanted: int) -> None:
        objects, last = self._objects, None
        for name in reversed(names := await log.entry_names(objects)):
            if last := await self._readable_state(name):
                break
        if last is None:
            lacks = "no readable log" if names else "no app"
            raise InvalidInput(f"There is {lacks} in {objects.location}.")
        self._moment_for(wanted, last)
        if await identity.is_running(objects):
            raise SetupError(
                f"An app is running on {objects.location} with another Redis. Stop it first. To "
                "look at its past, restore a copy of that store, or single agents."
            )
        await begin_restore(self._store)
        # If the old Redis comes back, its archiver finds that the store is no longer its own.
        await objects.put(IDENTITY, (new_identity := secrets.token_hex(16)).encode())
        await self._control.continue_from(new_identity, objects.location, last)

    async def _readable_state(self, name: str) -> LogState | None:
        try:
            return (await log.read_entry(self._objects, name)).state
        except StoredDataError as error:
            self._note_damage(error)
        return None

    def _note_damage(self, error: StoredDataError) -> None:
        if not self._skip_damaged:
            raise StoredDataError(f"{error} {_SKIP}")
        if str(error) not in self._outcome.problems:
            self._outcome.problems.append(str(error))

    async def _bring_back(self, wanted: int) -> None:
        archiver, state = self._archiver, self._archiver.shipper.state
        whole_until = await self._load_whole_entries(state)
        self._outcome.moment = self._moment_for(min(wanted, whole_until), state)
        self._roots: dict[str, str] = {}
        async for each in self._objects.list(AGENTS):
            prefix, is_root, name = each.key.rpartition(f"/{ROOT}")
            if is_root and prefix.count("/") == 3 and not name.endswith(UNFINISHED):
                self._roots[f"{prefix}/"] = max(name, self._roots.get(f"{prefix}/", ""))
        self._in_log = {agent_prefix(agent): agent for agent in archiver.spool.agents(state.moment)}
        # The app's records come first, or the next cut would store that Redis has none.
        await self._recover(own := agent_prefix(APP_RECORDS))
        await self._change_all(sorted({*self._roots, *self._in_log} - {own}), self._recover)

    async def _load_whole_entries(self, last: LogState) -> int:
        """Load the log as far as it is undamaged, and return the moment that it reaches."""
        names = await log.entry_names(self._objects)
        for name in sorted({last.name, *(n for n in names if last.folded < n < last.name)})[::-1]:
            if state := await self._readable_state(name):
                try:
                    await self._archiver.load_entries(
                        msgspec.structs.replace(state, folded=last.folded)
                    )
                except StoredDataError as error:
                    self._note_damage(error)
                    self._archiver.spool.remove_moments(0, last.moment)
                else:
                    return state.moment
        return last.folded_at

    async def _recover(self, prefix: str) -> None:
        archiver, name, agent = self._archiver, self._roots.get(prefix), self._in_log.get(prefix)
        try:
            root = await get_checked(self._objects, prefix + ROOT + name, Root) if name else None
        except StoredDataError as error:
            if agent is None or agent == APP_RECORDS:
                return self._note_damage(error)  # Nothing says which agent this is.
            root = None
        if agent is None and root is None:
            return None
        agent = agent or (root.agent if root else "")
        try:
            root, name = await self._up_to_date(agent, root, name)
            if agent == APP_RECORDS:
                return await self._put_records_back(root, name)
            if rewound := await self._rewound(root):
                root, name = rewound, await archiver.images.write_root(rewound)
        except _Lost as lost:
            root, name = lost.args
            self._outcome.problems.append(
                f"{agent} gives an error: its image is missing or damaged."
            )
        except (StoredDataError, InvalidInput) as error:
            if agent == APP_RECORDS:
                return self._note_damage(StoredDataError(str(error)))
            self._outcome.problems.append(f"{agent} is not as it was at that moment. {error}")
        finally:
            archiver.spool.remove_agent(agent, archiver.shipper.state.moment)
        if root and name and agent != APP_RECORDS:
            await self._install(root, name)
        return None

    async def _up_to_date(
        self, agent: str, old: Root | None, name: str | None
    ) -> tuple[Root, str | None]:
        """Fold the agent's part of the log. Raise `_Lost` if the image that it needs is gone."""
        spool, images = self._archiver.spool, self._archiver.images
        until = self._archiver.shipper.state.moment
        head: dict[str, bytes] = {}
        is_whole = False
        for _, change in spool.changes(agent, old.moment if old else 0, until):
            is_whole |= change.is_whole and not head
            head = head if change.flat_head is None else change.head
        needed = head.get(IMAGE, b"").decode()
        is_missing = needed > (name or "") or (name is not None and old is None)
        if is_missing and first_life_of(head) and not is_whole:
            raise _Lost(Root(agent, head=data_in(head)), max(needed, name or ""))
        new = await images.folded(agent, old or Root(agent), until)
        if new is None or (name is None and not (first_life_of(new.head) or new.parts)):
            return old or Root(agent), name if old else None
        return new, await images.write_root(new)

    async def _put_records_back(self, root: Root, name: str | None) -> None:
        images = self._archiver.images
        for part, blocks in root.parts.items():
            async for fields in images.objects_of(APP_RECORDS).blocks(blocks):
                await app_records.put_back(self._store, part, fields)
        if name:
            await images.residence.set_image(APP_RECORDS, None, name, self._now())


class _Lost(Exception):
    """Its arguments are a root with the agent's head, and the name of the image that it lacks."""
