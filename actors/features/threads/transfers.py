"""The owner's side of a fork and of an adoption, and what follows its own restore or import.

The first two take several calls to other agents, so each first stores a job that cleans up after a
crash.
"""

from contextlib import suppress
from typing import Any

from actors.agent.agent import agent_id, definition_of
from actors.agent.children.api import Children
from actors.agent.connection import HttpCaller
from actors.agent.definition.decorators import callable_as, on_event
from actors.agent.feature import Feature, instance_of
from actors.agent.jobs.timing import Retry
from actors.agent.messaging.references import id_of
from actors.errors import NotFound, RoostError, TooMany, UserError
from actors.features.direct_requests import LONGEST_SECONDS, run_in
from actors.features.threads import copying
from actors.features.threads.catalog import ThreadCatalog, ThreadsBase, thread_class_of
from actors.features.threads.reports import REPLACED_METHOD
from actors.security.hashing import full_hash
from actors.storage.head import LIFE

_HOUR_SECONDS = 3600
_RESUME_SECONDS = 30
_PATIENTLY = Retry(attempts=20, delay=_RESUME_SECONDS)


class ThreadTransfers(Feature[ThreadsBase[Any]]):
    kind = "roost-thread-transfers"

    def setup(self) -> None:
        self._instance = instance_of(self.agent)
        self._catalog = ThreadCatalog.of(self.agent)
        self._children = self._instance.get(Children)
        self._class = thread_class_of(type(self.agent))

    @on_event("start")
    def match_children(self) -> None:
        """A restore or an import replaces the list, but leaves the owner the children it has."""
        if not self._is_newly_replaced():
            return
        listed = self._catalog.threads.ids()
        children = {child.name for child in self._children.list(self._class)}
        for id in listed - children:
            self._catalog.remove(id)
        for id in sorted(children - listed):
            self._catalog.add(id)
        self._index_soon_after("")

    async def fork(self, id: str, message_id: str) -> str:
        agent, instance = self.agent, self._instance
        source = self._child_id(self._catalog.threads.require(id).id)
        self._count_fork()
        async with agent.released():
            page = await run_in(instance, source, copying.read_page, None, message_id)
        fork = self._children.create(self._class)
        self._catalog.add(fork.name, like=self._catalog.threads.require(id))
        cleanup = agent.schedule(self.drop_fork, fork.name, after=LONGEST_SECONDS)
        try:
            async with agent.released():
                last, target = None, id_of(fork)
                while page:
                    last = await run_in(
                        instance, target, copying.write_page, source, page, not last
                    )
                    page = await run_in(instance, source, copying.read_page, last, message_id)
                await run_in(instance, target, copying.copy_files, source)
        except Exception:
            self.drop_fork(fork.name)
            agent.cancel_schedule(cleanup)
            await agent.commit()
            raise
        agent.cancel_schedule(cleanup)
        return self._catalog.threads.require(fork.name).id

    async def adopt(self, name: str) -> str | None:
        source = agent_id(self._class, name, None)
        [life] = await self._instance.host.store.read_head(source, [LIFE])
        if life is None:
            return None
        # Each attempt has the same thread, which is not listed until the move is complete.
        id = self._children.create(self._class, full_hash(life.decode())[:16]).name
        arguments = source, life.decode(), id
        resume = self.agent.schedule(
            self.finish_adoption, *arguments, after=_RESUME_SECONDS, retry=_PATIENTLY
        )
        try:
            await self.finish_adoption(*arguments)
        except UserError as error:
            if error.status == 409:
                self.agent.cancel_schedule(resume)
                await self.agent.commit()
            raise
        self.agent.cancel_schedule(resume)
        return id

    # The names in `callable_as` are stored with jobs, so they must not change.

    @callable_as("_drop_unfinished_fork")
    def drop_fork(self, id: str) -> None:
        self._catalog.remove(id)
        self._children.delete(self._class, id)

    @callable_as("_finish_adoption")
    async def finish_adoption(self, source: str, life: str, id: str) -> None:
        thread = self._child_id(id)
        if self._catalog.threads.find(id) is None:
            async with self.agent.released():
                with suppress(NotFound):  # An earlier attempt has moved it.
                    await run_in(self._instance, source, copying.move_into, life, thread)
        if self._children.get(self._class, id) is None:
            return
        if self._catalog.threads.find(id) is None:
            self._catalog.add(id)
        await self.index_thread(id)

    @callable_as("_index_thread")
    async def index_thread(self, id: str) -> None:
        thread, indexed = self._child_id(id), self._catalog.digests(id)
        async with self.agent.released():
            with suppress(NotFound):  # It has been deleted, or has never run.
                await run_in(self._instance, thread, copying.report_differences, indexed)

    @callable_as(REPLACED_METHOD)
    def index_later(self, id: str) -> None:
        self.agent.schedule(self.index_thread, id, after=0, retry=_PATIENTLY)

    @callable_as("_index_threads")
    async def index_from(self, id: str) -> None:
        """One thread at a time, since each has to wake."""
        try:
            await self.index_thread(id)
        except RoostError:
            self.index_later(id)
        self._index_soon_after(id)

    def _index_soon_after(self, id: str) -> None:
        if following := self._catalog.threads.id_after(id):
            self.agent.schedule(self.index_from, following, after=0, retry=_PATIENTLY)

    def _child_id(self, id: str) -> str:
        return definition_of(self._class).agent_id(id, self._instance.id)

    def _count_fork(self) -> None:
        """A fork is a new agent that the ingress does not see, and it may be a large one."""
        caller, now = self.agent.caller, self._instance.host.clock.now()
        is_client = caller and (caller.connection or isinstance(caller, HttpCaller))
        if caller is None or (caller.user.unrestricted if caller.user else not is_client):
            return
        most = self._instance.limits.new_agents_per_hour
        began, count = self.kv.get("forks", (0, 0))
        if now - began >= _HOUR_SECONDS:
            began, count = now, 0
        if count >= most:
            raise TooMany(f"Too many forks: limits.new_agents_per_hour is {most:,}.")
        self.kv["forks"] = [began, count + 1]
