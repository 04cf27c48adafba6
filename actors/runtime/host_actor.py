"""A host as a named, detached Ray actor. Ray starts and ends it; its messages come by the mesh."""

import asyncio
import os
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from types import FrameType
from typing import Any

import ray
import uvloop

from actors.agent.clock import Clock
from actors.agent.threads import fair_threads, lift_anyio_limit
from actors.agent.turns.turn import current_turn
from actors.observability.log_setup import flush_log, set_up_logging
from actors.observability.logger import logger
from actors.runtime import control_plane
from actors.runtime.host.host import Host
from actors.runtime.host.reclaimer import Reclaimer
from actors.runtime.host.stacks import Activity
from actors.runtime.host.watchdog import Watchdog
from actors.runtime.node_environment import Mark, on_a_node
from actors.runtime.peer import LocalPeer
from actors.runtime.placement.leases import HOSTS_WITH_RESOURCES, OWN_HOSTS
from actors.runtime.placement.spawner import BLOCKED
from actors.settings import Settings
from actors.storage.store import StoreUnavailable

_KILL_SECONDS = 5
_REDIS_SECONDS = 3
_NICENESS = 5
"""Busy agents must leave CPU time to the ingress and Redis, which all agents need."""


@ray.remote(max_restarts=0)
class HostActor:
    def __init__(self, settings: Settings, app_name: str, name: str, own: bool) -> None:
        self._service = _Service(settings, app_name, name, own)

    def ready(self) -> str | None:
        """The host's id in the mesh, or None if it is leaving."""
        return self._service.ready()

    def activity(self, agent: str) -> Activity | None:
        return self._service.watchdog.activity(agent)


def host_class() -> Any:
    return HostActor


class _Service:
    """Runs the host on a thread and an event loop of its own."""

    def __init__(self, settings: Settings, app_name: str, name: str, own: bool) -> None:
        only = name if own else None
        set_up_logging(lambda: turn.lock.buffer.agent if (turn := current_turn.get()) else only)
        if on_a_node() and (desired := control_plane.desired_state()):
            settings = (
                desired.settings
            )  # The process that placed this host may have older settings.
        self._name = name
        self._own = own
        context = ray.get_runtime_context()
        self._actor, self._actor_id = context.current_actor, context.get_actor_id()
        self._host: Future[Host] = Future()
        threading.Thread(target=self._run, args=[settings, app_name], daemon=True).start()

    def ready(self) -> str | None:
        try:
            host = self._host.result()
        except StoreUnavailable:
            return None
        if self.watchdog.has_evacuated:
            return BLOCKED
        return None if host.draining else host.id

    def _run(self, settings: Settings, app_name: str) -> None:
        loop = uvloop.new_event_loop()
        asyncio.set_event_loop(loop)
        try:
            serving = loop.create_task(self._serve(settings, app_name, sys._getframe()))
            while not serving.done():
                # asyncio stops the loop when any task raises these. Whoever awaits it is told.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(serving)
            serving.result()
        except BaseException as error:
            if self._host.done():
                logger.exception("The host %s failed", self._name)
            else:
                self._host.set_exception(error)
                time.sleep(1)  # Whoever waits for `ready` is to get the reason.
        finally:
            threading.Timer(_KILL_SECONDS, os._exit, [1]).start()
            flush_log()
            ray.kill(self._actor)

    async def _serve(self, settings: Settings, app_name: str, idle_frame: FrameType) -> None:
        # If only this node cannot reach Redis, the actor's name must be freed for another node.
        patience = _REDIS_SECONDS if on_a_node() else None
        peer = await LocalPeer.create(settings, app_name, host_class, patience)
        await peer.join(self._name, self._actor_id, self._lists(peer))
        host = Host(
            peer.app,
            settings,
            build=peer.build,
            only=self._name if self._own else None,
            store=peer.store,
            lease=peer.lease,
            mesh=peer.mesh,
            router=peer.router,
            still_owns=peer.still_owns,
            clock=Clock(),
            gateway=peer.gateway,
        )
        lease = peer.lease
        lease.idle_since, lease.on_new_build = host.idle_since, host.drain
        lease.on_fenced = lambda: host.abandon(None)
        lease.on_store_unavailable = lambda: host.abandon(
            StoreUnavailable("the host's lease has run out")
        )
        if not self._own:
            host.on_agent_left = Reclaimer(host.activations).agent_left
        fair_threads().on_clogged = lambda: self._replace_clogged(host)
        lift_anyio_limit()
        self.watchdog = Watchdog(host, lease, idle_frame)
        # On Linux this leaves the threads of the lease and the watchdog as they are.
        os.nice(_NICENESS)
        self._host.set_result(host)
        is_successor = "+" in self._name  # It stands in for a shared host that was blocked.
        if not self._own and (on_a_node() or is_successor):
            host.finish_when_unused()
        if on_a_node():
            host.shed_agents_while(Mark.DRAINING.is_set)
        await host.run()
        await peer.leave()

    def _replace_clogged(self, host: Host) -> None:
        if not host.draining:
            logger.warning("%s is replaced, because too many of its threads hang.", self._name)
            host.retire()

    def _lists(self, peer: LocalPeer) -> list[str]:
        if not self._own:
            return []
        has_resources = peer.app.class_for(self._name).cls.resources
        return [OWN_HOSTS, HOSTS_WITH_RESOURCES] if has_resources else [OWN_HOSTS]
