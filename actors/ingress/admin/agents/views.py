"""What the admin API shows of an agent."""

import heapq
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, Field

from actors.agent.clock import date_of
from actors.agent.connection import SocketRecord
from actors.agent.data.kv import KV_PART
from actors.agent.data.state import STATE_VERSION
from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.jobs.api import FAILED_PART, FEATURE_PREFIX, Failed, FailedJob, Schedule, describe
from actors.agent.jobs.table import JOBS_PART, Job, Origin
from actors.agent.messaging.outbox import SEND_PREFIX, SENDS_PART, STUCK_PART, Stuck
from actors.agent.turns.due_times import FAILED_STARTS
from actors.errors import StoredDataError
from actors.ingress.admin.agents.stored import StoredAgent
from actors.protocol.agent_ids import name_of, owner_of, path_of
from actors.runtime.host.stacks import Activity
from actors.settings import Settings
from actors.storage.changes import PAGE_COUNT, PAGES, STATE, take_up_to
from actors.storage.format import PAGE_SIZE
from actors.storage.head import ISOLATED, SOCKET_PREFIX

LISTED = 100
_LONG_TURN_SECONDS = 2
_KV_PAGE_BYTES = 1024 * 1024


class HostLocation(BaseModel):
    """The host in which an agent is running."""

    host: str
    actor: str | None = Field(default=None, description="The name of the Ray actor.")
    node: str | None = Field(default=None, description="The Ray node's id.")
    address: str | None = None
    pid: int | None = None


class AgentSummary(BaseModel):
    id: str
    kind: str
    name: str
    owner: str | None = Field(description="The id of the agent whose child this is.")
    path: str = Field(description="The path at which clients reach it.")
    place: HostLocation | None = Field(description="Null while the agent sleeps.")
    cold: bool = Field(description="Whether it has left Redis for the object store.")


class ConnectionView(BaseModel):
    id: str
    user: str | None
    readonly: bool
    state: Any


@dataclass(frozen=True)
class WaitingJob(Schedule):
    origin: Origin
    attempts: Annotated[int, Field(description="How many have failed.")]


class KvPage(BaseModel):
    values: dict[str, Any]
    total: int = Field(description="How many keys have the prefix.")
    next: str | None = Field(description="The `after` of the next page.")


class StuckSend(BaseModel):
    id: str = Field(description="Cancel it as a job, by this id, to delete these sends.")
    target: str
    attempts: int
    since: datetime
    retry_at: datetime
    error: str


class AgentDetail(AgentSummary):
    problem: str | None = Field(description="What keeps the agent from working, if anything does.")
    placement: str | None = Field(description="Where it runs or will run, and why, in words.")
    activity: Activity | None = Field(description="What it is doing. Null while it sleeps.")
    stuck_sends: list[StuckSend] = Field(description=f"The first {LISTED} receivers.")
    state: Any
    state_version: int
    connections: list[ConnectionView] = Field(description=f"The first {LISTED}.")
    kv: KvPage
    jobs: list[WaitingJob] = Field(description=f"The next {LISTED} schedules and queued jobs.")
    failed_jobs: list[FailedJob] = Field(description=f"The latest {LISTED}.")
    totals: dict[Literal["connections", "jobs", "failed_jobs", "sends", "stuck_sends"], int]
    database_bytes: int
    parts: list[str] = Field(description="The parts of its storage, features' records included.")


def summary(agent: str, host: HostLocation | None, *, is_cold: bool) -> AgentSummary:
    kind, name, owner = agent.partition("/")[0], name_of(agent), owner_of(agent)
    return AgentSummary(
        id=agent, kind=kind, name=name, owner=owner, path=path_of(agent), place=host, cold=is_cold
    )


def detail(
    stored: StoredAgent,
    definition: AgentDefinition | None,
    settings: Settings,
    place: HostLocation | None,
    activity: Activity | None,
    offset: int = 0,
) -> AgentDetail:
    end = offset + LISTED
    state, version = stored.head.get(STATE), int(stored.head.get(STATE_VERSION, 0))
    sockets = [data for field, data in stored.head.items() if field.startswith(SOCKET_PREFIX)]
    jobs = [
        msgspec.msgpack.decode(data, type=Job)
        for id, data in stored.items(JOBS_PART)
        if not id.startswith(FEATURE_PREFIX)
    ]
    failed = [msgspec.msgpack.decode(data, type=Failed) for _, data in stored.items(FAILED_PART)]
    return AgentDetail(
        **dict(summary(stored.id, place, is_cold=stored.is_cold)),
        problem=_problem(stored, definition, activity),
        placement=_placement(stored, definition, settings, place) if definition else None,
        activity=activity,
        stuck_sends=[_stuck(*item) for item in islice(stored.items(STUCK_PART), offset, end)],
        state=msgspec.json.decode(state) if state else None,
        state_version=version,
        connections=list(map(_connection, sockets[offset:end])),
        kv=kv_page(stored, "", None, LISTED),
        jobs=list(map(_waiting, heapq.nsmallest(end, jobs, lambda j: (j.due, j.order))[offset:])),
        failed_jobs=[f.describe() for f in heapq.nlargest(end, failed, lambda f: f.time)[offset:]],
        totals={
            "connections": len(sockets),
            "jobs": len(jobs),
            "failed_jobs": len(failed),
            "sends": len(stored.fields(SENDS_PART)),
            "stuck_sends": len(stored.fields(STUCK_PART)),
        },
        database_bytes=int(stored.get(PAGES, PAGE_COUNT) or 0) * PAGE_SIZE,
        parts=sorted(stored.parts),
    )


def _problem(
    stored: StoredAgent, definition: AgentDefinition | None, activity: Activity | None
) -> str | None:
    if definition is None:
        return "The app has no such class now."
    state, version = stored.head.get(STATE), int(stored.head.get(STATE_VERSION, 0))
    if problem := state_problem(definition, state, version):
        return problem
    if activity and (seconds := activity.turn_seconds or 0) > _LONG_TURN_SECONDS:
        return f"A turn has held the agent for {seconds:.0f} s. Its stack shows where."
    if activity and activity.blocked and activity.turn_seconds is None:
        return "Its code blocks its process. Its stack shows where."
    if failures := stored.head.get(FAILED_STARTS):
        return f"Its jobs wait, because it has failed to start {int(failures)} times. See the log."
    return "Some of its sends are stuck." if stored.fields(STUCK_PART) else None


def _placement(
    stored: StoredAgent, definition: AgentDefinition, settings: Settings, place: HostLocation | None
) -> str:
    placement, is_shared = definition.placement(settings), place and place.actor != stored.id
    if isolated := stored.head.get(ISOLATED):
        when = "from its next wake, " if is_shared else ""
        return f"{when}an actor of its own, because {isolated.decode()}"
    if definition.cls.resources:
        return "an actor of its own, because its class asks for resources"
    if placement != "auto":
        where = "an actor of its own" if placement == "own" else "a shared host"
        return f'{where}, because its placement is "{placement}"'
    if is_shared:
        return "a shared host until it next sleeps, because no actor could start for it promptly"
    if place:
        return "an actor of its own, because one could start promptly"
    return "an actor of its own if one can start promptly when it wakes, or else a shared host"


def _stuck(target: str, data: bytes) -> StuckSend:
    stuck = msgspec.msgpack.decode(data, type=Stuck)
    return StuckSend(
        id=SEND_PREFIX + target,
        target=target,
        attempts=stuck.attempts,
        since=date_of(stuck.since),
        retry_at=date_of(stuck.retry_at),
        error=stuck.error,
    )


def state_problem(definition: AgentDefinition, state: bytes | None, version: int) -> str | None:
    """Why the class cannot load this state. An older version is left to `migrate_state`."""
    current = definition.cls.state_version
    if not (state and definition.state) or version < current:
        return None
    if version > current:
        return f"The state has version {version}, but state_version is {current}."
    try:
        definition.state.load(state)
    except StoredDataError as error:
        return str(error)
    except Exception as error:  # The model's own validators may raise anything.
        return f"The state's model raised {error!r}."
    return None


def kv_page(stored: StoredAgent, prefix: str, after: str | None, limit: int) -> KvPage:
    keys = [key for key in stored.fields(KV_PART) if key.startswith(prefix)]
    wanted = [key for key in keys if after is None or key > after][:limit]
    page = take_up_to(_KV_PAGE_BYTES, stored.items(KV_PART, wanted), lambda item: len(item[1]))
    values = {key: msgspec.json.decode(data) for key, data in page}
    last = next(reversed(values), None)
    return KvPage(values=values, total=len(keys), next=last if keys and last != keys[-1] else None)


def _connection(data: bytes) -> ConnectionView:
    record = msgspec.msgpack.decode(data, type=SocketRecord)
    user, state = record.user.id if record.user else None, msgspec.json.decode(record.state)
    return ConnectionView(id=record.id, user=user, readonly=record.readonly, state=state)


def _waiting(job: Job) -> WaitingJob:
    return WaitingJob(**vars(describe(job)), origin=job.origin, attempts=job.failures)
