"""An agent while it is in memory. Its components and features all share this object."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any, TypeVar

from actors.agent.connection import Caller, Connection
from actors.agent.connections import Connections
from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.definition.decorators import Event
from actors.agent.definition.hooks import AgentHooks
from actors.agent.host_context import HostContext
from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.turns.due_times import DueTimes
from actors.agent.turns.records import Records
from actors.agent.turns.tasks import Tasks
from actors.agent.turns.turn import Turn, TurnLock, current_turn
from actors.errors import RoostError
from actors.protocol import agent_ids
from actors.protocol.error_mapping import to_failure
from actors.protocol.messages import Body, Failure, Frame
from actors.storage.head import FIRST_LIFE, LIFE, REPLACED
from actors.storage.store import StoreUnavailable
from actors.storage.write_buffer import WriteBuffer

T = TypeVar("T")

SENT = "sent"
"""The head field with the number of the agent's latest send."""


class Instance:
    agent: AgentHooks[Any]
    """The app's object, made when the agent starts."""
    take_frame: Callable[[Connection, Frame], bool] | None = None
    """It sees each frame before that waits for a turn. One that it gives True for gets none."""

    def __init__(
        self,
        host: HostContext,
        definition: AgentDefinition,
        buffer: WriteBuffer,
        head: dict[str, bytes],
        *,
        after_crash: bool,
        on_destroyed: Callable[[], None],
    ) -> None:
        self.host = host
        self.limits = host.settings.limits
        self.definition = definition
        self.buffer = buffer
        self.id = buffer.agent
        self.name = agent_ids.name_of(self.id)
        self.owner = agent_ids.owner_of(self.id)
        """The id of the agent whose child this is."""
        self.life = head[LIFE].decode() if LIFE in head else None
        self.first_life = head.get(FIRST_LIFE)
        self.replaced = head[REPLACED].split()[0].decode() if REPLACED in head else None
        """The id of the last import or restore of this agent."""
        self.sent = int(head.get(SENT, 0))
        self.last_active = host.clock.now()
        self.crashed_before = self.last_active if after_crash else -1
        """Jobs that were due by this time may be what killed the last process."""
        self.started = self.leaving = self.closed = False
        self.is_paused = False
        """Whether an export or import has the turn, and no write may go past it."""
        self.turns = TurnLock(host, buffer, head)
        self.tasks = Tasks(self.note_activity)
        self.due_times = DueTimes(head)
        self.connections = Connections(self.turns, head)
        self.on_destroyed = on_destroyed
        self.components: dict[Any, Any] = {}
        """What has been used so far, by class. An agent pays for nothing else."""
        self.at_close: tuple[Callable[[], None], ...] = ()
        """Called when the agent leaves memory, to end work that is not among `tasks`."""
        self.at_arrival: tuple[Callable[[Body], None], ...] = ()
        """Called with each request before it waits for its turn."""

    def get(self, kind: Callable[["Instance"], T]) -> T:
        """This agent's component of that class, which is made at its first use."""
        component: T | None = self.components.get(kind)
        if component is None:
            component = self.components[kind] = kind(self)
        return component

    def find(self, kind: type[T]) -> T | None:
        """The same, but only if it has been made."""
        return self.components.get(kind)

    def records(self, part: str) -> Records:
        if part not in self.components:
            self.components[part] = Records(self.turns, part)
        records: Records = self.components[part]
        return records

    @property
    def caller(self) -> Caller | None:
        turn = current_turn.get()
        return turn.caller if turn and turn.lock is self.turns else None

    def is_in_life(self, life: str) -> bool:
        """For a child, `life` may also be the ticket with which the id of its life begins."""
        return self.life is not None and self.life.startswith(life)

    @property
    def user_id(self) -> str | None:
        """The user whose action led to the running code, or else the one that owns this agent."""
        turn = current_turn.get()
        return (turn and turn.user_id) or self.owning_user

    @property
    def owning_user(self) -> str | None:
        return self.host.app.owning_user(self.id)

    @property
    def busy(self) -> bool:
        return bool(self.tasks) or self.turns.holder is not None

    def note_activity(self) -> None:
        self.last_active = self.host.clock.now()

    async def run_hooks(self, turn: Turn, event: Event, *args: object) -> None:
        for hook in self.definition.events.get(event, ()):
            with stray_exits_as_errors:
                await turn.invoke(hook, self.agent, *args)

    @asynccontextmanager
    async def own_turn(self, purpose: str) -> AsyncIterator[Turn]:
        """A turn that no caller waits for, whose errors go to the log."""
        try:
            async with Turn(self.turns) as turn:
                yield turn
        except Exception as error:
            self.report(error, purpose)

    def report(self, error: BaseException, where: str) -> Failure:
        """Log an unexpected error and pass it to `on_error`. Give what a caller may see of it."""
        failure = to_failure(error, f"{self.id} ({where})", self.id)
        if (
            isinstance(error, Exception)
            and not isinstance(error, RoostError | StoreUnavailable)
            and self.started
            and "on_error" in self.definition.overrides
        ):
            self.tasks.spawn(self._on_error(error), Context())
        return failure

    async def _on_error(self, error: Exception) -> None:
        try:
            async with Turn(self.turns) as turn:
                with stray_exits_as_errors:
                    await turn.invoke(self.agent.on_error, error)
        except Exception as second:
            to_failure(second, f"{self.id} (on_error)", self.id)
