"""Turns: each runs alone on its agent, and as one transaction.

Invariant: what a turn changes, and all that it sends, reaches the write buffer in one step of the
event loop or not at all. Until then its participants keep those changes in memory.
"""

import asyncio
import copy
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar
from operator import attrgetter
from typing import Any, ClassVar, Self

from msgspec import Struct, field

from actors.agent.connection import Caller
from actors.agent.host_context import HostContext
from actors.agent.turns.awaiting import is_awaiting
from actors.agent.turns.data_size import DataSize
from actors.agent.turns.growth import adds_data
from actors.agent.turns.tasks import become_task, is_awaitable
from actors.agent.turns.unsent_output import UnsentOutput
from actors.errors import CallCycle, Forbidden, LimitExceeded, OutsideTurn
from actors.protocol.error_mapping import log_store_unavailable
from actors.protocol.messages import MESSAGE_OVERHEAD, AgentOutput, is_from_app
from actors.storage import batching
from actors.storage.changes import HEAD, Changes
from actors.storage.store import StoreFull
from actors.storage.write_buffer import WriteBuffer

_FIRST_DEADLOCK_CHECK_SECONDS = 0.005
_SHARE_SECONDS = 0.01
"""For how long the requests of one read from a peer run one after the other, for one agent."""
_MOST_UNSTORED_BYTES = 16 * 1024 * 1024

Action = Callable[[], object]

current_turn: ContextVar["Turn | None"] = ContextVar("current_turn", default=None)
"""The turn that this code runs in, or that started its task. It may not be held now."""


class Participant:
    """Something that keeps a turn's changes until the turn commits or rolls back."""

    __slots__ = ()

    order: ClassVar[int] = 1
    """Lower goes first: staging may run the app's hooks, which may touch later participants."""

    async def stage(self, turn: "Turn") -> None:
        """Add to the turn's changes and output. This may still raise."""

    def on_commit(self, turn: "Turn") -> None:
        """The turn commits. This must not raise."""

    def roll_back(self, turn: "Turn") -> None: ...


class _CommitAction(Participant):
    def __init__(self, action: Action, otherwise: Action | None) -> None:
        self._action: Action | None = action
        self._otherwise = otherwise

    def on_commit(self, turn: "Turn") -> None:
        action, self._action = self._action, None
        if action:
            action()

    def roll_back(self, turn: "Turn") -> None:
        action, self._action = self._action, None
        if action and self._otherwise:
            self._otherwise()


_ORDER = attrgetter("order")


class Turn(Struct, eq=False):
    """Entering waits for the agent; leaving commits, or rolls back if something was raised."""

    lock: "TurnLock"
    caller: Caller | None = None
    chain: tuple[str, ...] = ()
    caused_by: str | None = None
    """The id of the user whose action led to this work. It grants nothing, unlike `caller`."""
    readonly: bool = False
    wrote: bool = False
    starting: bool = False
    ended: bool = False
    destroys: "Callable[[Turn], Awaitable[None]] | None" = None
    """If set, it is called after the turn's last commit, and deletes the agent."""
    changes: Changes = field(default_factory=Changes)
    outputs: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
    output_bytes: int = 0
    touched: dict[Participant, Any] = {}
    """The participants, each with whatever it needs to remember about this turn."""
    task: asyncio.Task[Any] | None = None
    on_partway: Callable[[], None] | None = None
    """Called in the same step as each commit before the last."""
    on_free: list[Action] = []
    """Called when the turn first releases the agent."""
    request: tuple[str, int] | None = None
    """The router and number of the request that it serves, if that may still be refused."""
    can_wait: bool = False
    """Whether it is background work, which waits while the store is full and does not fail."""
    granted: asyncio.Future[None] | None = None
    aborted: Exception | None = None
    """Set, along with cancelling its task, when the turn has to fail with this error."""
    _token: Any = None

    __repr__ = object.__repr__  # Its fields hold the agent's data.

    @property
    def user_id(self) -> str | None:
        """The user that this work is counted to, as is any work that it starts."""
        return self.caller.user.id if self.caller and self.caller.user else self.caused_by

    @property
    def held(self) -> bool:
        return self.lock.holder is self

    async def __aenter__(self) -> Self:
        await self.lock.take(self)
        self._token = current_turn.set(self)
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        turns, committed = self.lock, False
        try:
            if self.aborted:
                self._raise_abort()
            if kind is None:
                if turns.holder is not self:
                    await turns.take(self)
                if self.touched or self.outputs or self.changes or self.destroys:
                    await self.commit()
                if self.destroys:
                    await self.destroys(self)
                committed = True
        finally:
            self.ended = True
            if turns.holder is self:
                if not committed:
                    self.roll_back()
                turns.release()
            self.touched.clear()
            current_turn.reset(self._token)

    async def retake(self) -> None:
        """The app's code may come back without the turn, if it was cancelled while it waited."""
        if not self.held:
            await self.lock.take(self)

    async def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the app's code, which may be `def` or `async def`."""
        result = function(*args, **kwargs)
        if not is_awaitable(result):
            return result
        await self.own_task()
        try:
            return await result
        finally:
            if self.aborted:
                self._raise_abort()

    def refuse(self, error: Exception) -> None:
        """Fail a request that is still waiting for its first turn. Any other is left to run."""
        if self.request and self.task is None and self.granted and not self.granted.done():
            self.granted.set_exception(error)

    def abort(self, error: Exception) -> None:
        """Cancel the code that holds this turn, and have the turn fail with the error."""
        assert self.task is not None
        self.aborted = error
        self.task.cancel()

    def _raise_abort(self) -> None:
        error, self.aborted = self.aborted, None
        assert error is not None and self.task is not None
        self.task.uncancel()
        if self.held:
            self.lock.held_since = time.monotonic()  # The failure still has to be recorded.
        raise error from None

    async def own_task(self) -> None:
        if self.task is None:
            await become_task()
            self.task = asyncio.current_task()
            self.lock.watch()

    def output(self, action: Callable[..., None], *arguments: Any) -> None:
        self.outputs.append((action, arguments))

    def when_committed(self, action: Action, otherwise: Action | None = None) -> None:
        """Call `action` in the step in which this turn next commits, or else `otherwise`."""
        self.touched[_CommitAction(action, otherwise)] = None

    async def commit(self) -> None:
        touched = self.touched
        staged: set[Participant] = set()
        if len(touched) == 1:  # As it usually is, which leaves nothing to sort.
            [only] = touched
            staged.add(only)
            await only.stage(self)
        while (known := len(touched)) > len(staged):
            for participant in sorted(touched.keys() - staged, key=_ORDER):
                staged.add(participant)
                await participant.stage(self)
                if len(touched) > known:
                    break
        lock, changes = self.lock, self.changes
        if lock.holder is not self:  # The agent left memory while a hook ran.
            raise asyncio.CancelledError
        if self.aborted:  # The app's code has caught the cancellation.
            raise self.aborted
        if self.readonly or changes.size > lock.limits.turn_bytes:
            self._check_changes()
        if changes.parts and not lock.host.store.has_room.is_set():
            self._check_growth()
        if len(changes.parts) > (HEAD in changes.parts) or changes.cleared:
            lock.data_size.count(changes)
        for participant in touched:
            participant.on_commit(self)
        buffer = lock.buffer
        if changes.parts or changes.cleared:
            buffer.add(changes)
            self.changes, self.wrote = Changes(), True
        for action, arguments in self.outputs:
            buffer.after_commit(action, *arguments)
        self.outputs.clear()
        if self.output_bytes:
            # That much makes the next turn wait. More would count against background tasks.
            lock.unsent.add(min(self.output_bytes, lock.unsent.wait_bytes))
            self.output_bytes = 0

    async def commit_partway(self) -> None:
        try:
            await self.commit()
        except BaseException:
            # The app may catch this and go on, and only some participants have staged.
            if self.held:
                self.roll_back()
            raise
        if self.on_partway:
            self.on_partway()

    @asynccontextmanager
    async def released(self) -> AsyncIterator[None]:
        await self.commit_partway()
        self.lock.release()
        try:
            await self.lock.buffer.stored()
            yield
        finally:
            await self.lock.take(self)

    def roll_back(self) -> None:
        for participant in self.touched:
            participant.roll_back(self)
        if self.touched or self.changes:
            self.changes = Changes()
        self.outputs.clear()
        self.output_bytes = 0
        self.destroys = None

    def _check_changes(self) -> None:
        if self.readonly and (self.changes or self.destroys):
            raise Forbidden("Connection is readonly: this call may not change the agent.")
        limit = self.lock.limits.turn_bytes
        if self.changes.size > limit:
            raise LimitExceeded(
                f"This turn changes {self.changes.size:,} bytes; limits.turn_bytes is {limit:,}. "
                "Call self.commit() part-way."
            )

    def _check_growth(self) -> None:
        """The store is full. A caller can be told so, but background work could only be redone.

        So that is stored, and the agent's next background turn waits for room.
        """
        lock = self.lock
        if self.starting or self.destroys or not adds_data(self.changes, lock.buffer):
            return
        if self.request:
            raise StoreFull
        log_store_unavailable(StoreFull())
        lock.has_overfilled = True

    @property
    def must_wait_for_room(self) -> bool:
        lock = self.lock
        return lock.has_overfilled and self.can_wait and not lock.host.store.has_room.is_set()


class TurnLock:
    """Gives the agent to one turn at a time, in the order in which they asked for it."""

    __slots__ = (
        *("closed", "_queue", "buffer", "held_since", "holder", "host", "limits"),
        *("has_overfilled", "unsent", "data_size"),
    )

    def __init__(self, host: HostContext, buffer: WriteBuffer, head: Mapping[str, bytes]) -> None:
        self.holder: Turn | None = None
        self.held_since = 0.0
        self.host = host
        self.limits = host.settings.limits
        self.buffer = buffer
        self.unsent = UnsentOutput(host, buffer)
        self.data_size = DataSize(buffer, head, self.limits.data_bytes)
        self.has_overfilled = False
        """Whether background work has added data to a store that was full."""
        self._queue: deque[tuple[Turn, asyncio.Future[None], float]] | None = None
        self.closed = False

    def held(self) -> Turn | None:
        """The calling code's turn, if that turn holds the agent now."""
        return self.holder if current_turn.get() is self.holder else None

    def require(self, what: str) -> Turn:
        turn = self.holder
        if turn is None or current_turn.get() is not turn:
            raise OutsideTurn(
                f"{what} was used outside a turn. In a background task, or inside "
                "self.released(), wrap the code in `async with self.turn():`."
            )
        return turn

    def tell(self, router: str, message: AgentOutput) -> None:
        """Send a message once this turn, or outside a turn all that came before, is stored."""
        self.tell_all((router,), message)

    def tell_all(self, routers: Collection[str], message: AgentOutput) -> None:
        if not routers:
            return
        turn, size = self.held(), message.size + MESSAGE_OVERHEAD
        waiting, limit = turn.output_bytes if turn else self.unsent.size, self.limits.unsent_bytes
        if waiting > limit and is_from_app(message):
            raise LimitExceeded(
                f"{waiting:,} bytes are waiting to go to sockets; limits.unsent_bytes is "
                f"{limit:,}. Send from shorter turns, or call self.commit() part-way."
            )
        if turn:
            turn.output_bytes += size
            for router in routers:
                turn.outputs.append((self.host.send, (router, message)))
        else:
            self.unsent.add(size)
            for router in routers:
                self.buffer.after_commit(self.host.send, router, message)

    def background_context(
        self, caller: Caller | None = None, readonly: bool = False, caused_by: str | None = None
    ) -> Context:
        """The context for a task that holds no turn, but acts for this agent and this caller."""
        ended, context = Turn(self, caller), Context()
        ended.ended, ended.readonly, ended.caused_by = True, readonly, caused_by
        context.run(current_turn.set, ended)
        return context

    async def take(self, turn: Turn) -> None:
        if self.has_overfilled and turn.must_wait_for_room and not self.closed:
            await become_task()
            await self.host.store.has_room.wait()
            self.has_overfilled = False
        if self.closed:
            raise asyncio.CancelledError("The agent has left memory.")
        buffer = self.buffer
        try:
            if self.holder is None:
                previous, self.holder, self.held_since = self.held_since, turn, time.monotonic()
                if previous - batching.current.input_began > _SHARE_SECONDS:
                    await become_task()  # Its later requests then queue, and run one at a time.
            else:
                await self._wait_in_line(turn)
            if turn.task:
                self.watch()
            if buffer.unstored_bytes > _MOST_UNSTORED_BYTES:
                await become_task()
                await buffer.stored()
            if self.unsent.flushing:
                await self.unsent.wait_if_much()
                self.held_since = time.monotonic()
            if not (store := self.host.store).has_room.is_set() and store.cold and turn.request:
                await become_task()
                await store.cold.wait_for_room()
                self.held_since = time.monotonic()
        except BaseException:
            if self.holder is turn:
                self.release()
            raise

    async def _wait_in_line(self, turn: Turn) -> None:
        if self._queue is None:
            self._queue = deque()
        granted = turn.granted = asyncio.get_running_loop().create_future()
        self._queue.append((turn, granted, time.monotonic()))
        try:
            await become_task()
            if granted.done():  # The whole line would run without a pause for the host's others.
                await asyncio.sleep(0)
            await self._until_granted(turn, granted)
        finally:
            granted.cancel()
        if self.closed:
            raise asyncio.CancelledError("The agent has left memory.")

    async def _until_granted(self, turn: Turn, granted: asyncio.Future[None]) -> None:
        """Wait, unless this is a task of the turn that holds the agent, and that turn awaits it."""
        parent, pause = current_turn.get(), _FIRST_DEADLOCK_CHECK_SECONDS
        while parent is self.holder and parent and turn.task and not granted.done():
            if parent.task and is_awaiting(parent.task, turn.task):
                raise CallCycle(
                    "self.turn() would wait for ever, because the turn that holds the agent "
                    "awaits this task. The task may use that turn: leave self.turn() out. Or "
                    "await the task inside `async with self.released():`."
                )
            await asyncio.wait([granted], timeout=pause)
            pause = min(2 * pause, 1)
        await granted

    def watch(self) -> None:
        self.host.watch_turns(self.buffer.agent)

    @property
    def waiting(self) -> int:
        return sum(not granted.done() for _, granted, _ in list(self._queue or ()))

    def refuse_waiting(self, error: Exception, seconds: float) -> None:
        """Fail the requests that have been in line for longer than that."""
        latest = time.monotonic() - seconds
        for turn, _, since in self._queue or ():
            if since < latest:
                turn.refuse(copy.copy(error))

    def release(self) -> None:
        previous, self.holder = self.holder, None
        while self._queue:
            turn, granted, _ = self._queue.popleft()
            if not granted.done():
                self.holder, self.held_since = turn, time.monotonic()
                granted.set_result(None)
                break
        while previous and previous.on_free:
            previous.on_free.pop()()

    def close(self) -> None:
        """No turn commits from now on."""
        self.closed = True
        for _, granted, _ in self._queue or ():
            granted.cancel()
        self.release()
