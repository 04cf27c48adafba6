"""Carries out the orders to erase users. Every ingress has an eraser, and a lease lets one act.

Invariant: an order stays pending until all of it is done, and every attempt does all of it again.
So it needs no record of its progress, and ends after a crash or a restore at any point. Meanwhile
the ingress keeps the user out, and keeps everyone from their agents, so nothing new is deleted.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from itertools import groupby

from actors.agent.messaging.references import existing_agent
from actors.agent.turns import due_times
from actors.auth.grants import delete_grants
from actors.errors import RoostError
from actors.features.erasure import NewOrder, Subjects
from actors.ingress.admin.agents.hosts import HostControl, insist
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.users.belongings import listed_agents, unnamed_agents
from actors.ingress.users.indexes import RUN_KIND, Indexes
from actors.ingress.users.remains import Remains
from actors.observability.logger import logger
from actors.protocol.agent_ids import lineage
from actors.protocol.messages import Destroy, Inspect
from actors.runtime.routing.router import Router
from actors.security.hashing import full_hash
from actors.storage.backup.erasures import mark_backups, write_marks
from actors.storage.erasures import Erasure, Erasures
from actors.storage.objects.store import ObjectStoreUnavailable
from actors.storage.store import StoreUnavailable
from actors.storage.tiers.concurrency import for_each, until_first

LOOK_SECONDS = 1
"""How often each ingress of a server looks for orders."""

_LEASE = "erasures:lease"
_LEASE_SECONDS = 10
_RETRY_SECONDS = 5
_PATIENCE_SECONDS = 3
_SEND_SECONDS = 10
_POLL_SECONDS = 0.05
_MOST_ROUNDS = 3
"""The app's own code may go on making the user's agents anew, which must not keep this going."""


class Eraser:
    def __init__(
        self,
        access_control: AccessControl,
        router: Router,
        hosts: HostControl,
        remains: Remains | None,
    ) -> None:
        """The sandbox has no `remains`, since it keeps nothing on a disk."""
        self.remains = remains
        self._access_control = access_control
        self._store = access_control.store
        self._app_store = access_control.vault.app_store
        self._erasures = Erasures(self._app_store)
        self._router = router
        self._hosts = hosts
        self._has_work = NewOrder.event = asyncio.Event()

    async def look(self) -> None:
        """Keep out the users who are being erased. Call this before serving, and then regularly."""
        control, pending = self._access_control, await self._erasures.pending()
        before, control.being_erased = control.being_erased, Subjects(control.app, pending)
        if pending:
            self._has_work.set()
        if control.being_erased.users - before.users:
            await control.review_sockets()

    async def run(self) -> None:
        while await self._has_work.wait():
            with suppress(StoreUnavailable):
                await self.look()
                await self._work_under_lease()
                self._has_work.clear()
                await self.look()
            await asyncio.sleep(LOOK_SECONDS if self.remains else 0)

    async def _work_under_lease(self) -> None:
        async def keep_lease() -> None:
            while await app_store.swap(_LEASE, token, token, _LEASE_SECONDS):
                await asyncio.sleep(_LEASE_SECONDS / 3)

        app_store, token = self._app_store, secrets.token_hex(8).encode()
        if await app_store.swap(_LEASE, b"", token, _LEASE_SECONDS):
            await until_first(keep_lease(), self._attempt())
            if await app_store.get(_LEASE) == token:
                await app_store.delete(_LEASE)

    async def _attempt(self) -> None:
        """Purging takes a minute, and meanwhile the agents of later orders are destroyed."""
        if not (erasures := await self._erasures.pending()):
            return
        try:
            await self._destroy_all(erasures)
            await until_first(self._finish(erasures), self._destroy_later_ones(erasures))
        except Exception as error:
            problem = _explained(error)
            if problem != erasures[0].problem:
                trace = None if isinstance(error, RoostError | StoreUnavailable) else error
                logger.warning("An erasure will be tried again. %s", problem, exc_info=trace)
            for each in erasures:
                each.problem = problem
                await self._erasures.save(each)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _destroy_later_ones(self, begun: list[Erasure]) -> None:
        seen = {each.id for each in begun}
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if new := [each for each in await self._erasures.pending() if each.id not in seen]:
                await self._destroy_all(new)
                seen.update(each.id for each in new)

    async def _destroy_all(self, erasures: list[Erasure]) -> None:
        for number in range(_MOST_ROUNDS):
            if not await self._destroy_once(erasures) and number:
                break
            if self.remains:  # Other ingresses have to see the order, and requests have to end.
                await asyncio.sleep(2 * LOOK_SECONDS)
        await self._indexes(erasures).forget()
        for each in erasures:
            each.destroyed, each.problem = each.destroyed or time.time(), ""
            if self.remains:  # Without those it is about to finish, and callers wait for that.
                await self._erasures.save(each)

    async def _finish(self, erasures: list[Erasure]) -> None:
        notes = await mark_backups(self._app_store, erasures)
        if remains := self.remains:
            if self._store.objects:
                await write_marks(self._store.objects, erasures)
            for _ in range(_MOST_ROUNDS):
                fields = await self._indexes(erasures).past_fields()
                await remains.remove(self._subjects(erasures), fields)
                # A late send, or a restore of the whole app, may have put something back.
                if not await self._indexes(erasures).forget():
                    break
                await self._destroy_all(erasures)
            notes += await remains.rewrite_files()
        for each in erasures:
            each.finished, each.notes = time.time(), notes
        await self._erasures.close(erasures)

    async def _destroy_once(self, erasures: list[Erasure]) -> bool:
        """Say whether there were any agents."""
        control, store = self._access_control, self._store
        await control.authenticator.end_sessions_of(self._subjects(erasures).has_user)
        await delete_grants(self._app_store, self._subjects(erasures).users)
        if await unnamed_agents(control.app, store, self._subjects(erasures)):
            for each in erasures:  # Once they are destroyed, only this will say whose they were.
                found = await unnamed_agents(control.app, store, self._subjects([each]))
                each.agents = sorted({*each.agents, *map(full_hash, found)})
                await self._erasures.save(each)
        agents = await listed_agents(store, of=self._subjects(erasures))
        for _, some in groupby(sorted(agents, key=_rank), _rank):
            await for_each(list(some), self._destroy)
        await for_each(agents, self._let_send)
        return bool(agents)

    async def _destroy(self, agent: str) -> None:
        """An agent that cannot take the command, as one with no class, is removed later anyway."""
        seconds = self._access_control.settings.limits.call_seconds
        if agent.startswith(f"{RUN_KIND}/"):
            with suppress(RoostError):
                run = existing_agent(self._access_control.app, agent).within(_PATIENCE_SECONDS)
                return await run.discard()  # type: ignore[no-any-return]
        if await self._store.exists(agent):
            command = self._router.ask(agent, Inspect(Destroy()), seconds)
            await insist(self._store, self._hosts, agent, command, _PATIENCE_SECONDS)
        return None

    async def _let_send(self, agent: str) -> None:
        """Give a destroyed agent some time to deliver what it has promised to others."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SEND_SECONDS):
                while any(await self._store.read_head(agent, [due_times.SENDS])):
                    if not await self._router.wake(agent):
                        break
                    await asyncio.sleep(_POLL_SECONDS)

    def _subjects(self, erasures: list[Erasure]) -> Subjects:
        return Subjects(self._access_control.app, erasures)

    def _indexes(self, erasures: list[Erasure]) -> Indexes:
        return Indexes(self._access_control.app, self._store, self._subjects(erasures))


def _rank(agent: str) -> int:
    """Runs go before their agents, and owners before their children, so that no hook runs."""
    return 0 if agent.startswith(f"{RUN_KIND}/") else len(lineage(agent))


def _explained(error: Exception) -> str:
    if isinstance(error, ObjectStoreUnavailable):
        return f"The object store cannot be used: {error.reason}"
    if isinstance(error, StoreUnavailable):
        return f"Redis failed: {error}"
    return str(error) if isinstance(error, RoostError) else "The log has an unexpected error."
