"""Has Ray start hosts, without letting this process grow for each one.

Ray never frees what a process knows of an actor that it made, some 5 KB. A process that has made
many therefore leaves the rest to a spawner actor, which is replaced before it grows large.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.runtime.threads import in_thread
from actors.settings import Settings

BLOCKED = "blocked"
"""What a shared host gives in place of its id, once an agent has blocked it."""

_SPAWNER_MARGIN_SECONDS = 2
_UNUSED_SECONDS = 300
"""A spawner actor would keep an idle node in the cluster."""

HostClass = Callable[[], Any]
"""Gives the Ray actor class of hosts. Unlike the class, a function is cheap to send."""


before_start: list[Callable[[], None]] = []
"""The launcher adds to this, to wake its idle workers."""


class HostLost(Exception):
    """The host, or the spawner actor that was starting it, died or had no node."""


class HostSpawner:
    starts_per_process = 500

    def __init__(self, settings: Settings, app_name: str, host_class: HostClass) -> None:
        self._host_class = host_class
        self._settings = settings
        self._app_name = app_name
        self._starts = 0
        self._actor: Any = None
        self._retirement: asyncio.TimerHandle | None = None

    async def start(
        self, name: str, own: bool, options: dict[str, Any], seconds: float | None = None
    ) -> str | None:
        """The id of the host of that name once it is ready, or None if it is leaving.

        A host that is not ready in time is killed, and `TimeoutError` is raised.
        """
        seconds = seconds or self._settings.limits.wait_seconds
        arguments = (self._host_class, self._settings, self._app_name, name, own, options, seconds)
        self._starts += 1
        if self._starts <= self.starts_per_process:
            return await _start(*arguments)
        actor = self._current_actor()
        try:
            async with asyncio.timeout(seconds + _SPAWNER_MARGIN_SECONDS) as own_limit:
                host: str | None = await actor.start.remote(*arguments)
        except TimeoutError:
            if own_limit.expired() and self._actor is actor:  # The spawner actor is what is stuck.
                self._retire()
            raise
        except (RayActorError, ActorUnschedulableError):
            if self._actor is actor:
                self._retire()
            raise HostLost from None
        return host

    def _current_actor(self) -> Any:
        if self._actor is None or self._starts % self.starts_per_process == 1:
            node = ray.get_runtime_context().get_node_id()
            here = NodeAffinitySchedulingStrategy(node, soft=False)
            self._actor = _SpawnerActor.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
        if self._retirement:
            self._retirement.cancel()
        loop = asyncio.get_running_loop()
        self._retirement = loop.call_later(_UNUSED_SECONDS, self._retire)
        return self._actor

    def _retire(self) -> None:
        """Ray ends an actor that nobody holds, once its calls have returned."""
        self._actor = None


@ray.remote(num_cpus=0)
class _SpawnerActor:
    async def start(self, *arguments: Any) -> str | None:
        return await _start(*arguments)


async def _start(
    host_class: HostClass,
    settings: Settings,
    app_name: str,
    name: str,
    own: bool,
    options: dict[str, Any],
    seconds: float,
) -> str | None:
    def get_or_create() -> tuple[Any, Any]:
        actor = (
            host_class()
            .options(
                name=name, namespace=app_name, lifetime="detached", get_if_exists=True, **options
            )
            .remote(settings, app_name, name, own)
        )
        return actor, actor.ready.remote()

    for hook in before_start:
        hook()
    try:
        actor, ready = await in_thread(get_or_create)
    except ValueError as error:
        if "Failed to look up actor" in str(error):  # It ended just as Ray found its name taken.
            return None
        raise
    try:
        async with asyncio.timeout(seconds):
            host: str | None = await ready
    except TimeoutError:
        await in_thread(ray.kill, actor)  # By its handle, since the name may pass on.
        raise
    except (RayActorError, ActorUnschedulableError):
        raise HostLost from None
    return host
