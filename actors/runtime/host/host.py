"""A host runs agents. The same class serves as one agent's own host and as a shared host."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context

from actors.agent.clock import Clock
from actors.agent.definition.registry import AppRegistry
from actors.agent.host_context import GatewayAccess
from actors.agent.turns.interruption import Interruption
from actors.errors import Unavailable
from actors.protocol.error_mapping import to_failure
from actors.protocol.messages import (
    Attach,
    CheckpointAck,
    Declined,
    Detach,
    Drain,
    Evict,
    Request,
    ToHost,
)
from actors.runtime.host.activation import Activation
from actors.runtime.host.delegating_committer import DelegatingCommitter
from actors.runtime.host.output_windows import OutputWindows
from actors.runtime.host.stacks import Activity, describe_tasks
from actors.runtime.host.turn_monitor import TurnMonitor
from actors.runtime.routing.router import Router
from actors.runtime.transport.mesh import Mesh
from actors.settings import Settings
from actors.storage.changes import HEAD
from actors.storage.committer import Lease
from actors.storage.head import ISOLATED
from actors.storage.store import Flag, Store, StoreUnavailable

_UNUSED_SECONDS = 30
_LOOK_SECONDS, _SHED_SECONDS = 5, 0.25
_OPERATOR_GRACE_SECONDS = 3
"""How long running work may go on when an operator puts its agent to sleep."""


class Host:
    drain_seconds = 10.0
    """How long running work may go on when its agent has to move."""

    def __init__(
        self,
        app: AppRegistry,
        settings: Settings,
        *,
        build: int,
        only: str | None,
        store: Store,
        lease: Lease,
        mesh: Mesh,
        router: Router,
        still_owns: Callable[[str, str], Awaitable[bool]],
        clock: Clock,
        gateway: GatewayAccess,
    ) -> None:
        """With `only`, the host is that agent's own, and finishes when the agent leaves it."""
        self.app = app
        self.settings = settings
        self.store = store
        self.clock = clock
        self.gateway = gateway
        self.still_owns = still_owns
        self.id = mesh.id
        self.output = OutputWindows(mesh, self._count_sockets, settings.limits.wait_seconds)
        self.send = self.output.send
        self.output_sent = self.output.until_sent
        self.ask = router.ask
        self.committer = DelegatingCommitter(
            store, lease, self.output, wait_seconds=settings.limits.wait_seconds
        )
        self.quarantine = asyncio.Lock()
        self.activations: OrderedDict[str, Activation] = OrderedDict()
        """The agent whose last request is oldest comes first."""
        self.watch_turns = TurnMonitor(self.activations).watch
        self.draining = False
        self.on_agent_left: Callable[[], None] = lambda: None
        self._build = build
        self.only = only
        self._attached: dict[str, set[Activation]] = {}
        self._finished = asyncio.Event()
        self._flagging: set[asyncio.Task[None]] = set()
        mesh.host = self

    async def run(self) -> None:
        """Serve until there is nothing left to serve."""
        if self.only:
            # The router that asked for this host may have died before it could use it.
            asyncio.get_running_loop().call_later(_UNUSED_SECONDS, self._finish_if_empty)
        try:
            await self._finished.wait()
            await self.output.until_all_sent()
        finally:
            self.committer.close()

    def finish_when_unused(self) -> None:
        """Have a shared host finish once it is empty, so that its node can leave the cluster."""

        def look() -> None:
            self._finish_if_empty()
            self.finish_when_unused()

        asyncio.get_running_loop().call_later(_UNUSED_SECONDS, look)

    def shed_agents_while(self, condition: Callable[[], bool]) -> None:
        """While the condition holds, put each agent to sleep that is found between two turns."""
        if is_shedding := condition():
            for activation in [each for each in self.activations.values() if each.idle]:
                activation.sleep(self.drain_seconds)
        pause = _SHED_SECONDS if is_shedding else _LOOK_SECONDS
        asyncio.get_running_loop().call_later(pause, self.shed_agents_while, condition)

    def idle_since(self) -> float:
        """Since when an own host's agent has been idle. It is safe to call from any thread."""
        activation = self.activations.get(self.only or "")
        instance = activation.instance if activation else None
        return instance.last_active if instance and not instance.busy else self.clock.now()

    def receive(self, peer: str, message: ToHost) -> None:
        if isinstance(message, Request):
            activation = self.activations.get(message.agent)
            if activation and peer in activation.routers:
                if self.only:
                    self.committer.before_request(peer, message, len(activation.routers) == 1)
                else:
                    self.activations.move_to_end(message.agent)
                activation.receive(peer, message)
        elif isinstance(message, Attach):
            self._wake(peer, message)
        elif isinstance(message, CheckpointAck):
            self.output.confirmed(peer, message.amount)
        elif isinstance(message, Declined):
            self.committer.take_back()
        elif isinstance(message, Drain):
            self.drain(message.build)
        elif isinstance(message, Evict):
            if message.agent is None:
                self._evict()
            elif (activation := self.activations.get(message.agent)) and activation.idle:
                activation.sleep()
        elif activation := self.activations.get(message.agent):
            activation.receive(peer, message)

    def lost(self, peer: str) -> None:
        self.output.lost(peer)
        self.committer.take_back()
        for activation in self._attached.pop(peer, ()):
            activation.router_lost(peer)

    def attach(self, activation: Activation, router: str) -> None:
        activation.routers.add(router)
        self._attached.setdefault(router, set()).add(activation)

    def forget(self, activation: Activation) -> None:
        if self.activations.get(activation.agent) is activation:
            del self.activations[activation.agent]
        for router in activation.routers:
            self._attached[router].discard(activation)
        activation.routers.clear()
        self.on_agent_left()
        if self.only or self.draining:
            self._finish_if_empty()

    def put_to_sleep(self, agent: str) -> None:
        if activation := self.activations.get(agent):
            activation.sleep(_OPERATOR_GRACE_SECONDS)

    def isolate(self, agent: str, reason: str, *, at_once: bool = False) -> None:
        activation = self.activations.get(agent)
        if self.only is None and activation and activation.instance:
            activation.instance.buffer.put(HEAD, ISOLATED, reason.encode())
            if at_once:
                activation.interrupt(Interruption(deadline=0))
            else:
                activation.sleep(self.drain_seconds)

    def flag(self, problem: Flag, agent: str, seconds: float) -> None:
        async def store() -> None:
            with suppress(StoreUnavailable):
                await self.store.flag(problem, agent, seconds)

        self._flagging.add(task := asyncio.create_task(store(), context=Context()))
        task.add_done_callback(self._flagging.discard)

    def activity(self, agent: str) -> Activity | None:
        """Any thread may ask."""
        activation = self.activations.get(agent)
        if activation is None or (instance := activation.instance) is None:
            return None
        lock, holder = instance.turns, instance.turns.holder
        tasks = [holder.task] if holder and holder.task else []
        held = time.monotonic() - lock.held_since if holder else None
        return Activity(held, lock.waiting, False, describe_tasks([*tasks, *instance.tasks]))

    def keep_only(self, agent: str) -> None:
        """Drop all other agents, which other hosts may have claimed, and finish after this one."""
        for activation in list(self.activations.values()):
            if activation.agent != agent:
                activation.abandon(None)
            else:
                activation.sleep(self.drain_seconds)
        self._finish_if_empty()

    def drain(self, build: int) -> None:
        """Retire, if `build` is newer than this host's."""
        if build > self._build:
            self.retire()

    def retire(self) -> None:
        """Put every agent to sleep and finish, so that a new process takes this one's place."""
        if not self.draining:
            self.draining = True
            for activation in list(self.activations.values()):
                activation.sleep(self.drain_seconds)
            self._finish_if_empty()

    def abandon(self, cause: StoreUnavailable | None) -> None:
        """Drop every agent at once. With no cause the host has been fenced, and finishes."""
        self.draining |= cause is None
        for activation in list(self.activations.values()):
            activation.abandon(cause)
        if self.draining:
            self._finish_if_empty()

    def _count_sockets(self, agent: str, router: str) -> int:
        activation = self.activations.get(agent)
        instance = activation.instance if activation else None
        return instance.connections.routers[router] if instance else 0

    def _finish_if_empty(self) -> None:
        if not self.activations:
            self.draining = True
            self._finished.set()

    def _wake(self, router: str, attach: Attach) -> None:
        self.drain(attach.build)
        activation = self.activations.get(attach.agent)
        if activation is None:
            if self.draining:
                return self.send(router, Detach(attach.agent))
            if len(self.activations) >= self.settings.agents_per_shared_host and not self._evict():
                full = Unavailable("There is no room to wake this agent: all others are busy.")
                return self.send(router, Detach(attach.agent, to_failure(full, attach.agent)))
            activation = self.activations[attach.agent] = Activation(self, attach.agent)
        self.attach(activation, router)
        return activation.receive(router, attach)

    def _evict(self) -> bool:
        longest_idle = next(
            (activation for activation in self.activations.values() if activation.idle), None
        )
        if longest_idle:
            self.activations.move_to_end(longest_idle.agent)
            longest_idle.sleep()
        return longest_idle is not None
