"""Where a sleeping agent wakes: in a Ray actor of its own, or on a shared one."""

import asyncio
import os
import time
import zlib
from collections import deque
from collections.abc import Hashable
from typing import Any

from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    NodeLabelSchedulingStrategy,
    NotIn,
)

from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.fair_semaphore import FairSemaphore
from actors.errors import Unavailable
from actors.runtime.node_environment import NODE_LABEL, SLOT
from actors.runtime.placement.capacity import Capacity
from actors.runtime.placement.spawner import BLOCKED, HostLost, HostSpawner
from actors.runtime.transport.mesh import Mesh
from actors.settings import Settings
from actors.storage.redis.keys import PARTITIONS
from actors.storage.redis.store import RedisStore

_RAY_OPTIONS = ("num_cpus", "num_gpus", "memory")
_EVICT_AGAIN_SECONDS = 0.5
_STARTS_AT_ONCE_PER_CORE = 4
_MOST_SHARED_NAMES = 100
_SHARED = "_shared/"

# What `auto` counts as starting promptly, and as an agent that is not in use.
_PROMPT_SECONDS = 4
_BURST_PER_CORE = 48
"""About how many actors a core can start within `_PROMPT_SECONDS`."""
_CALM_SECONDS = 2
_IN_USE_SECONDS = 30


class Placer:
    def __init__(
        self, settings: Settings, store: RedisStore, mesh: Mesh, spawner: HostSpawner
    ) -> None:
        self._settings = settings
        self._spawner = spawner
        self._capacity = Capacity(store, mesh)
        self._starts = FairSemaphore(_STARTS_AT_ONCE_PER_CORE * (os.cpu_count() or 1))
        self._shared: dict[str, asyncio.Task[str | None]] = {}
        self._arrivals: deque[float] = deque()
        """When `auto` agents have lately asked for a host."""
        self._swamped_until = 0.0
        self._late_starts: set[asyncio.Task[str | None]] = set()

    async def place(
        self, agent: str, definition: AgentDefinition, build: int, group: Hashable, isolated: bool
    ) -> str | None:
        """A host that is ready for the agent, or None if the one that was found is leaving.

        Agents that wait for a start take turns by `group`.
        """
        placement = "own" if isolated else definition.placement(self._settings)
        await self._capacity.refresh()
        try:
            if placement == "own":
                return await self._own_host(agent, definition, group)
            if placement == "auto":
                found, host = await self._own_host_if_prompt(agent, definition, group)
                if found:
                    return host
            return await self._shared_host(agent, build)
        except TimeoutError:
            raise Unavailable(_no_room(agent, definition)) from None

    def forget(self, host: str) -> None:
        for name, starting in list(self._shared.items()):
            if starting.done() and _host_from(starting) == host:
                del self._shared[name]

    async def _own_host(
        self, agent: str, definition: AgentDefinition, group: Hashable
    ) -> str | None:
        seconds = self._settings.limits.wait_seconds
        if definition.cls.resources:  # It may wait for a node, and must not hold up other starts.
            return await self._start_own(agent, definition, seconds, idle_for=0)
        deadline = time.monotonic() + seconds
        await asyncio.wait_for(self._starts.acquire(group), seconds)
        try:
            left = max(deadline - time.monotonic(), min(seconds, _PROMPT_SECONDS))
            return await self._start_own(agent, definition, left, idle_for=0)
        finally:
            self._starts.release()

    async def _own_host_if_prompt(
        self, agent: str, definition: AgentDefinition, group: Hashable
    ) -> tuple[bool, str | None]:
        """Whether the agent gets an actor of its own, and that host."""
        self._note_arrival()
        if self._is_swamped() or not await self._capacity.has_room(_IN_USE_SECONDS):
            return False, None
        try:
            await asyncio.wait_for(self._starts.acquire(group), _PROMPT_SECONDS)
        except TimeoutError:
            self._swamped_until = time.monotonic() + _CALM_SECONDS
            return False, None
        try:
            if self._is_swamped() or not await self._capacity.has_room(_IN_USE_SECONDS):
                return False, None
            # A slow start is not killed, since another ingress may be waiting for the same one.
            seconds = self._settings.limits.wait_seconds
            start = asyncio.create_task(
                self._start_own(agent, definition, seconds, _IN_USE_SECONDS)
            )
            self._late_starts.add(start)
            start.add_done_callback(self._late_starts.discard)
            start.add_done_callback(_host_from)
            await asyncio.wait([start], timeout=min(2 * _PROMPT_SECONDS, seconds / 2))
            return (True, start.result()) if start.done() else (False, None)
        finally:
            self._starts.release()

    def _note_arrival(self) -> None:
        now, most = time.monotonic(), _BURST_PER_CORE * len(self._capacity.cores)
        self._arrivals.append(now)
        while len(self._arrivals) > most + 1:
            self._arrivals.popleft()
        if len(self._arrivals) > most and self._arrivals[0] > now - _CALM_SECONDS:
            self._swamped_until = now + _CALM_SECONDS

    def _is_swamped(self) -> bool:
        return time.monotonic() < self._swamped_until

    async def _start_own(
        self, agent: str, definition: AgentDefinition, seconds: float, idle_for: float
    ) -> str | None:
        """To make room, it may put agents to sleep that have been idle for `idle_for` seconds."""
        capacity, wanted = self._capacity, dict(definition.cls.resources)
        options: dict[str, Any] = {"num_cpus": 0, "scheduling_strategy": "SPREAD"}
        if capacity.closed:
            # Only a preference: the autoscaler adds no node while a draining one has room.
            elsewhere: Any = {NODE_LABEL: NotIn(*capacity.closed)}  # type: ignore[no-untyped-call]
            options["scheduling_strategy"] = NodeLabelSchedulingStrategy({}, soft=elsewhere)
        options |= {name: wanted.pop(name) for name in _RAY_OPTIONS if name in wanted}
        options["resources"] = {SLOT: 1, **wanted}
        # One that waits for resources takes no slot meanwhile.
        capacity.starting += (slots := 0 if definition.cls.resources else 1)
        try:
            await capacity.evict_if_full(capacity.starting + 1 - slots, idle_for)
            ready = asyncio.create_task(self._start(agent, True, options, seconds))
            ready.add_done_callback(_host_from)
            while not (await asyncio.wait([ready], timeout=_EVICT_AGAIN_SECONDS))[0]:
                await capacity.evict_if_full(1, idle_for)
                if definition.cls.resources:  # An idle agent may hold them.
                    await capacity.evict_one_with_resources()
            return ready.result()
        finally:
            capacity.starting -= slots

    async def _shared_host(self, agent: str, build: int) -> str | None:
        if not (cores := self._capacity.cores):
            return None
        node, core = cores[zlib.crc32(agent.encode()) // PARTITIONS % len(cores)]
        name = f"{_SHARED}{build}/{node[:8]}-{core}"
        starting = self._shared.get(name)
        if starting is None or (starting.done() and _host_from(starting) is None):
            starting = self._shared[name] = asyncio.create_task(self._start_shared(name, node))
        return starting.result() if starting.done() else await asyncio.shield(starting)

    async def _start_shared(self, name: str, node: str) -> str | None:
        """A host that an agent has blocked keeps its name, so its successor takes the next one."""
        options = {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, False),
        }
        for number in range(_MOST_SHARED_NAMES):
            host = await self._start(f"{name}+{number}" if number else name, False, options, None)
            if host != BLOCKED:
                return host
        return None

    async def _start(
        self, name: str, own: bool, options: dict[str, Any], seconds: float | None
    ) -> str | None:
        try:
            return await self._spawner.start(name, own, options, seconds)
        except HostLost:
            self._capacity.forget()  # Its node may have gone.
            return None


def node_of_shared_host(actor_name: str) -> str | None:
    """How its node's id begins, or None if the name is not that of a shared host."""
    is_shared = actor_name.startswith(_SHARED)
    return actor_name.rpartition("/")[2].partition("-")[0] if is_shared else None


def _host_from(task: asyncio.Task[str | None]) -> str | None:
    return None if task.cancelled() or task.exception() else task.result()


def _no_room(agent: str, definition: AgentDefinition) -> str:
    if definition.cls.resources:
        return f"No node has {dict(definition.cls.resources)} free for {agent}."
    return (
        f"There is no room to wake {agent}: every agent that is awake is busy. Add nodes, raise "
        'actors_per_node, or use placement = "auto".'
    )
