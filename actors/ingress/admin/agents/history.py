"""An agent's history: the moments at which it changed, and restoring or copying it as it was."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime

from pydantic import AwareDatetime, BaseModel, Field

from actors.agent.children.ownership import CHILDREN_PART
from actors.agent.data.state import STATE_VERSION
from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.dispatch.admin_commands import missing
from actors.agent.instance import SENT
from actors.agent.jobs.table import JOBS_PART
from actors.agent.messaging.dedup_gc import INBOX_PART
from actors.agent.messaging.outbox import SENDS_PART, STUCK_PART
from actors.agent.turns import due_times
from actors.errors import InvalidInput, UserError
from actors.ingress.admin.agents.staging import Staging
from actors.ingress.admin.agents.views import state_problem
from actors.protocol.messages import Replace
from actors.storage.changes import NEVER, PAGES, STATE
from actors.storage.head import IMAGE, LIFE, REPLACED, first_life_of, parts_in
from actors.storage.objects.layout import files_prefix
from actors.storage.store import Store
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.file_contents import FILES_PART, collected_unless_named, contents_in
from actors.storage.tiers.image import AgentObjects, Root
from actors.storage.tiers.past import PastAgent, Point, date_of, moment_of, points_of, text_of

_CLOCK_SLACK_SECONDS = 60
_PRESENT_PARTS = {SENDS_PART, STUCK_PART, INBOX_PART, CHILDREN_PART}
"""Other agents do not go back in time, so an agent's sends and children stay as they are now."""
_NAMES = {PAGES: "database", REPLACED: "restored or imported"}


class HistoryPoint(BaseModel):
    at: datetime = Field(description="Restoring to this time gives the agent with these changes.")
    changed: list[str] = Field(description="Such as state, kv or database. The first has none.")


class HistoryPage(BaseModel):
    points: list[HistoryPoint] = Field(description="The latest first.")
    next: datetime | None = Field(description="The `before` of the next page.")


class RestoreRequest(BaseModel, extra="forbid"):
    at: AwareDatetime
    name: str | None = Field(None, description="Make a copy with this name, and leave the agent.")


class Restored(BaseModel):
    id: str
    undo_at: datetime | None = Field(description="Restoring to this time undoes the restore.")


class History:
    def __init__(self, store: Store, wait_seconds: float) -> None:
        self._store = store
        self._wait_seconds = wait_seconds

    async def page(self, agent: str, before: datetime | None, limit: int) -> HistoryPage:
        async with self._image(agent) as (objects, root):
            until = moment_of(before) if before else 2**63
            points = await points_of(objects, root, until, limit + 1)
        shown = list(map(_shown, points[:limit]))
        return HistoryPage(points=shown, next=shown[-1].at if len(points) > limit else None)

    async def restore(
        self,
        agent: str,
        target: str,
        at: datetime,
        definition: AgentDefinition,
        replace: Callable[[str, Replace], Awaitable[None]],
    ) -> Restored:
        """If `target` is another agent, it becomes a copy that has no jobs."""
        if at.timestamp() > time.time() + _CLOCK_SLACK_SECONDS:
            raise InvalidInput(f"{text_of(moment_of(at))} is in the future.")
        async with (
            self._image(agent) as (objects, root),
            PastAgent(objects, root, moment_of(at)) as past,
        ):
            if moment_of(at) < root.born:
                raise InvalidInput(f"The history of {agent} begins at {text_of(root.born)}.")
            if LIFE not in past.head:
                raise InvalidInput(f"{agent} did not exist at {text_of(moment_of(at))}.")
            await replace(target, await self._stage(past, objects, target, definition))
        [replaced] = await self._store.read_head(target, [REPLACED])
        undo = (replaced or b"").partition(b" ")[2]
        return Restored(id=target, undo_at=date_of(int(undo)) if undo else None)

    async def _stage(
        self, past: PastAgent, objects: AgentObjects, target: str, definition: AgentDefinition
    ) -> Replace:
        head, is_copy = past.head, target != objects.agent
        if problem := state_problem(definition, head.get(STATE), int(head.get(STATE_VERSION, 0))):
            raise InvalidInput(f"Nothing was restored. {problem}")
        staging = Staging(self._store, target)
        parts = parts_in(head) - _PRESENT_PARTS - ({JOBS_PART} if is_copy else set())
        for part in parts - {PAGES}:
            await staging.add(part, past.fields(part))
        await staging.add_pages(await past.page_count(), past.fields(PAGES))
        state = {field: head[field] for field in (STATE, STATE_VERSION) if field in head}
        if is_copy:
            if FILES_PART in parts:
                async with collected_unless_named(self._store, target):
                    await _copy_files(past, objects, target)
            return staging.request(staging.id, state, NEVER, 0, overwrite=False)
        # It keeps its life, so that workflow runs and others that know it still reach it.
        jobs_due, sent = float(head.get(due_times.JOBS, NEVER)), int(head.get(SENT, 0))
        request = staging.request(head[LIFE].decode(), state, jobs_due, sent, overwrite=True)
        request.first_life = first_life_of(head)
        return request

    @asynccontextmanager
    async def _image(self, agent: str) -> AsyncIterator[tuple[AgentObjects, Root]]:
        store = self._store
        if store.cold is None or store.objects is None:
            raise UserError("This app keeps no history. Set storage.url.", status=409)
        if await store.read_head(agent, (LIFE, IMAGE)) == [None, None]:
            raise missing(agent)
        async with store.cold.pinned(agent):
            await store.cold.checkpoint(self._wait_seconds, agent)
            [name] = await store.read_head(agent, [IMAGE])
            objects = AgentObjects(store.objects, agent)
            root = await objects.root(name.decode()) if name else Root(agent)
            if first_life_of(root.head) is None:
                raise missing(agent)
            yield objects, root


async def _copy_files(past: PastAgent, objects: AgentObjects, target: str) -> None:
    names: set[str] = set()
    async for records in past.fields(FILES_PART):
        names |= contents_in(records.values())
    store, old, new = objects.store, files_prefix(objects.agent), files_prefix(target)
    await for_each(sorted(names), lambda name: store.copy(old + name, new + name))


def _shown(point: Point) -> HistoryPoint:
    """Of the head, only the state means anything to a user."""
    names = {*point.parts, *(point.head_fields & {STATE, REPLACED})}
    changed = sorted(_NAMES.get(name, name) for name in names)
    return HistoryPoint(
        at=date_of(point.moment), changed=changed or ["other"] * bool(point.head_fields)
    )
