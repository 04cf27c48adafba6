"""Calls to an agent from server code: another agent, a route or a workflow step."""

import copy
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from functools import partial
from typing import (
    Any,
    ClassVar,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from actors.agent.clock import Duration, seconds_of
from actors.agent.definition.agent_definition import BUILT_IN, AgentDefinition
from actors.agent.definition.registry import AppRegistry
from actors.agent.turns.turn import current_turn
from actors.errors import CallCycle, InvalidInput, NotFound, SetupError
from actors.observability import tracing
from actors.protocol import agent_ids
from actors.protocol.error_mapping import from_failure
from actors.protocol.messages import Body, Call, Failure, Part, Result
from actors.security.access import User

A = TypeVar("A")
R = TypeVar("R")
P = ParamSpec("P")


class Ask(Protocol):
    def __call__(
        self, agent: str, body: Body, seconds: float, on_part: Callable[[Part], None] | None = None
    ) -> Awaitable[Result]: ...


route_user: ContextVar[User | None] = ContextVar("route_user", default=None)
"""The user whose request a route is serving. Agents that it calls see that user as the caller."""


class CallChannel:
    """How code outside any agent calls one. The ingress and the sandbox set `current`."""

    current: ClassVar["CallChannel | None"] = None

    def __init__(self, ask: Ask, call_seconds: float) -> None:
        self.ask = ask
        self.call_seconds = call_seconds


class ChildLink(NamedTuple):
    """What an owner's reference to its child has, beyond the child's id."""

    ticket: str
    before_call: Callable[[], Awaitable[None]]


class Reference(Generic[A]):
    """Names an agent. Any of its methods can be awaited on this, which wakes or creates it."""

    def __init__(self, definition: AgentDefinition, id: str, link: ChildLink | None = None) -> None:
        self._definition = definition
        self._id = id
        self._link = link
        self._seconds: float | None = None
        self._creates = True

    def __repr__(self) -> str:
        owner = agent_ids.owner_of(self._id)
        below = f", owner=<{owner}>" if owner else ""
        return f"{self._definition.cls.__name__}.named({self.name!r}{below})"

    @property
    def name(self) -> str:
        return agent_ids.name_of(self._id)

    def __getattr__(self, method: str) -> Any:
        try:
            if not method.startswith("__") and method != "_definition":
                return RemoteMethod(self, method)
        except NotFound as error:
            if function := getattr(self._definition.cls, "_on_references", {}).get(method):
                return partial(function, self)
            raise AttributeError(str(error)) from None
        raise AttributeError(method)

    def within(self, deadline: Duration) -> Self:
        """The same agent, with another deadline for calls than `limits.call_seconds`."""
        other = copy.copy(self)
        other._seconds = seconds_of(deadline, "The deadline")
        return other

    @overload
    async def call(
        self, method: Callable[Concatenate[A, P], Awaitable[R]], /, *a: P.args, **k: P.kwargs
    ) -> R: ...
    @overload
    async def call(
        self, method: Callable[Concatenate[A, P], R], /, *a: P.args, **k: P.kwargs
    ) -> R: ...
    async def call(self, method: Callable[..., Any], /, *a: Any, **k: Any) -> Any:
        """The form that type checkers follow: `await ref.call(Counter.increment, 2)`."""
        return await RemoteMethod(self, method.__name__)(*a, **k)


def existing(reference: Reference[A]) -> Reference[A]:
    """The same agent, but a call raises `NotFound` where it would have created it."""
    other = copy.copy(reference)
    other._creates = False
    return other


def existing_agent(app: AppRegistry, id: str) -> Reference[Any]:
    return existing(Reference(app.class_for(id), id))


def id_of(reference: Reference[Any]) -> str:
    if not isinstance(reference, Reference):
        raise InvalidInput(f'Expected an agent such as Home.named("ada"), not {reference!r:.100}.')
    return reference._id


class RemoteMethod:
    def __init__(self, reference: Reference[Any], name: str) -> None:
        self.target = reference._id
        self.name = name
        self.signature = reference._definition.method(name).signature
        self._seconds = reference._seconds
        self._creates = reference._creates
        self._link = reference._link

    @property
    def to_life(self) -> str | None:
        """An owner's send is for one child, and not for a later one that gets the same name."""
        return self._link.ticket if self._link else None

    def trace(self) -> str | None:
        """The `traceparent` to pass on. Roost's own agents, such as indexes, get none."""
        return tracing.current() if tracing.start and not self.target.startswith(BUILT_IN) else None

    def __call__(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        return self._call(Call(self.name, self.signature.pack(args, kwargs), (), None, 0))

    async def _call(self, call: Call) -> Any:
        channel = await self.prepare(call)
        call.seconds = channel.call_seconds if self._seconds is None else self._seconds
        result = await channel.ask(self.target, call, call.seconds)
        if isinstance(result, Failure):
            raise from_failure(result)
        assert isinstance(result, bytes)
        return self.signature.parse_result(result)

    async def prepare(self, call: Call) -> CallChannel:
        """Fill in the caller, and wait until all that its turn has seen is stored."""
        call.creates, call.trace = self._creates, self.trace()
        if self._link:
            await self._link.before_call()
        turn = current_turn.get()
        if turn is None:
            if CallChannel.current is None:
                raise SetupError(
                    "named() works in a running app's agents, routes and steps, and under "
                    "actors.testing. Elsewhere, use actors.client.connect()."
                )
            call.user = route_user.get()
            return CallChannel.current
        lock = turn.lock
        if not turn.ended:
            call.chain = (*turn.chain, lock.buffer.agent) if turn.held else turn.chain
        call.user = turn.caller.user if turn.caller else None
        call.caused_by = None if call.user else turn.caused_by
        if self.target in call.chain:
            raise CallCycle(
                f"These agents would wait for each other: {' -> '.join(call.chain)} -> "
                f"{self.target}. Use self.send(), or call inside self.released()."
            )
        await lock.buffer.stored()
        return CallChannel(lock.host.ask, lock.limits.call_seconds)
