"""`BaseAgent`: what every agent can do. Each method states a contract and hands over the work."""

import asyncio
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
    MutableMapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

from actors.agent import lifecycle
from actors.agent.background import spawn
from actors.agent.children.api import Children
from actors.agent.clock import Duration, date_of
from actors.agent.connection import Caller, Connection
from actors.agent.data.kv import KV
from actors.agent.data.room import require_room
from actors.agent.data.sql import Sql
from actors.agent.data.state import State
from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.definition.hooks import AgentHooks, S
from actors.agent.feature import Feature, features_of
from actors.agent.instance import Instance
from actors.agent.jobs.api import FEATURE_PREFIX, FailedJob, Jobs, Schedule
from actors.agent.jobs.timing import Retry, first_due
from actors.agent.messaging.outbox import Outbox
from actors.agent.messaging.references import Reference, RemoteMethod, existing_agent, id_of
from actors.agent.turns.turn import Turn, current_turn
from actors.errors import InvalidInput, SetupError
from actors.storage.store import StoreFull

T = TypeVar("T")

_DEFAULT_RETRY = Retry()


class BaseAgent(AgentHooks[S]):
    """An agent with no features. Apps derive from `Agent`, which adds models, MCP and workflows."""

    features: ClassVar[Sequence[Feature[Any]]] = ()
    """What the class opts into. It adds to the features of its base classes."""

    _is_roost_base: ClassVar[bool] = True
    """Set on the base classes whose names an app may override, but not make callable."""

    _roost: Instance

    @classmethod
    def named(cls, name: str, *, owner: Reference[Any] | None = None) -> Reference[Self]:
        """The agent of that name. With `owner` it is that agent's child, which no call creates."""
        return Reference(definition_of(cls), agent_id(cls, name, owner))

    # Identity and state

    @property
    def name(self) -> str:
        return self._roost.name

    @property
    def caller(self) -> Caller | None:
        """The connection and user behind this turn. None in a job."""
        return self._roost.caller

    @property
    def state(self) -> S:
        """Change it in place, or assign it. Clients get it when the turn commits."""
        return (self._roost.find(State) or _no_state(self)).get()  # type: ignore[return-value]

    @state.setter
    def state(self, state: S) -> None:
        (self._roost.find(State) or _no_state(self)).set(state)  # type: ignore[arg-type]

    def now(self) -> datetime:
        """The time that schedules go by, which tests can move."""
        return date_of(self._roost.host.clock.now())

    # Turns

    async def commit(self) -> None:
        """Store and publish what this turn has done so far. A later error does not undo it."""
        turn = self._roost.turns.require("self.commit()")
        if turn.must_wait_for_room:  # Waiting here would hold the agent, and keep readers out.
            raise StoreFull
        await turn.commit_partway()
        await self._roost.buffer.stored()
        await self._roost.turns.unsent.wait_if_much()

    def released(self) -> AbstractAsyncContextManager[None]:
        """Commit, then let other handlers run until the block ends."""
        return self._roost.turns.require("self.released()").released()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Take a turn from a background task, or from inside `released()`."""
        instance, outer = self._roost, current_turn.get()
        task = asyncio.current_task()
        if outer and outer is instance.turns.holder and outer.task is task:
            yield
            return
        turn = Turn(instance.turns, self.caller, outer.chain if outer and not outer.ended else ())
        turn.task, turn.readonly = task, outer is not None and outer.readonly
        turn.can_wait = True
        turn.caused_by = outer.caused_by if outer else None
        async with turn:
            yield
        instance.note_activity()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a background task, which keeps the agent awake. A crash or a move ends it.

        It starts once this turn has committed. For work that must be done, use `queue`.
        """
        return spawn(self._roost, work)

    def destroy(self) -> None:
        """Delete the agent and close its sockets when this turn ends. Its name is free again."""
        lifecycle.destroy(self._roost, self._roost.turns.require("self.destroy()"))

    # Sockets

    @property
    def connections(self) -> list[Connection]:
        return self._roost.connections.all()

    def broadcast(self, message: object, exclude: Iterable[Connection | str] = ()) -> None:
        """Send text, bytes or JSON to every connection, except these or those with these ids."""
        self._roost.connections.broadcast(message, exclude)

    # Storage

    def sql(self, query: str, *params: object) -> list[dict[str, Any]]:
        """Run SQL on this agent's own SQLite database, inside the turn's transaction."""
        return self._roost.get(Sql).query(query, params)

    @property
    def kv(self) -> MutableMapping[str, Any]:
        return self._roost.get(KV)

    # Jobs

    def schedule(
        self,
        method: Callable[..., Any],
        /,
        *args: object,
        after: Duration | None = None,
        at: datetime | None = None,
        every: Duration | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        id: str | None = None,
        retry: Retry = _DEFAULT_RETRY,
        kwargs: Mapping[str, object] | None = None,
    ) -> str:
        """Call one of this agent's methods later, even after it sleeps or restarts.

        A schedule replaces one with the same `id`, except that an equal repeating one keeps its
        time. In `on_start` the id defaults to the method and arguments, and repeating any schedule
        changes nothing. A run that a crash cuts short runs again.
        """
        instance = self._roost
        turn, now = instance.turns.require("self.schedule()"), instance.host.clock.now()
        due, repeat = first_due(now, after=after, at=at, every=every, cron=cron, timezone=timezone)
        call = instance.get(Jobs).pack(method, args, kwargs)
        if getattr(method, "__self__", None) is self and not str(id).startswith(FEATURE_PREFIX):
            require_room(turn)
        return instance.get(Jobs).schedule(turn, call, due, repeat, id, retry)

    def schedules(self) -> list[Schedule]:
        """The schedules, the next one first."""
        self._roost.turns.require("self.schedules()")
        return self._roost.get(Jobs).schedules()

    def cancel_schedule(self, id: str) -> bool:
        """Remove a schedule, a queued job or a failed one, and say whether there was one."""
        turn = self._roost.turns.require("self.cancel_schedule()")
        return self._roost.get(Jobs).cancel(turn, id)

    def queue(
        self,
        method: Callable[..., Any],
        /,
        *args: object,
        retry: Retry = _DEFAULT_RETRY,
        kwargs: Mapping[str, object] | None = None,
    ) -> str:
        """Call one of this agent's methods after this turn, in the order queued."""
        turn, jobs = self._roost.turns.require("self.queue()"), self._roost.get(Jobs)
        if getattr(method, "__self__", None) is self:  # A feature's job may be what deletes data.
            require_room(turn)
        return jobs.enqueue(turn, jobs.pack(method, args, kwargs), retry)

    def failed_jobs(self) -> list[FailedJob]:
        """Jobs and sends that have used up their attempts, oldest first."""
        self._roost.turns.require("self.failed_jobs()")
        return self._roost.get(Jobs).failed()

    def retry_job(self, id: str) -> None:
        turn = self._roost.turns.require("self.retry_job()")
        self._roost.get(Jobs).retry(turn, id)

    # Other agents

    def send(self, method: RemoteMethod, /, *args: object, **kwargs: object) -> None:
        """Have another agent run a method once this turn has committed: in order, and once."""
        turn = self._roost.turns.require("self.send()")
        if not isinstance(method, RemoteMethod):
            raise InvalidInput(
                'send() takes another agent\'s method: Counter.named("a").increment.'
            )
        arguments = method.signature.pack(args, kwargs)
        outbox = self._roost.get(Outbox)
        outbox.check_room(method.target)
        outbox.add(
            turn, method.target, method.name, arguments, method.to_life, trace=method.trace()
        )

    # These two are not plain properties, so that a subclass may assign its own values to them.

    @cached_property
    def children(self) -> Children:
        """The agents that this one owns. They have its access rule, and are destroyed with it."""
        return self._roost.get(Children)

    @cached_property
    def owner(self) -> Reference[Any] | None:
        """The agent whose child this is, if any."""
        instance = self._roost
        return existing_agent(instance.host.app, instance.owner) if instance.owner else None

    async def _child_destroyed(self, id: str) -> None:
        instance = self._roost
        turn, child = instance.turns.require("A child's end"), existing_agent(instance.host.app, id)
        await instance.run_hooks(turn, "child_destroyed", child)


def definition_of(cls: type[BaseAgent[Any]]) -> AgentDefinition:
    if "_roost_definition" not in vars(cls):
        base = next(each for each in cls.__mro__ if "_is_roost_base" in vars(each))
        cls._roost_definition = AgentDefinition(cls, base, features_of(cls))  # type: ignore[attr-defined]
    found: AgentDefinition = vars(cls)["_roost_definition"]
    return found


def agent_id(cls: type[BaseAgent[Any]], name: str, owner: Reference[Any] | None) -> str:
    return definition_of(cls).agent_id(name, None if owner is None else id_of(owner))


def _no_state(agent: BaseAgent[Any]) -> State:
    name = type(agent).__name__
    raise SetupError(f"{name} has no state. Give it a pydantic model: class {name}(Agent[Model]).")
