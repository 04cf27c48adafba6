"""This process as one peer of an app on Ray: an ingress or a host. It finds where agents run."""

import asyncio
import hmac
import os
from contextlib import suppress
from contextvars import Context
from typing import Self

import ray

from actors.agent.definition.registry import AppRegistry
from actors.agent.host_context import GatewayAccess
from actors.observability import log_setup, pauses
from actors.observability.logger import logger
from actors.observability.trace_setup import keep_traces_in
from actors.protocol.messages import Drain
from actors.runtime.builds import bundles, current
from actors.runtime.builds.snapshot import Build
from actors.runtime.placement import host_control, leases
from actors.runtime.placement.leases import LeaseRecord, Leases, OwnLease
from actors.runtime.placement.placer import Placer
from actors.runtime.placement.probe import is_unreachable
from actors.runtime.placement.spawner import HostClass, HostSpawner
from actors.runtime.routing.router import Router
from actors.runtime.threads import in_thread
from actors.runtime.transport.socket_mesh import PeerGone, SocketMesh
from actors.security.secrets import Vault
from actors.settings import Settings, url_of
from actors.storage.format import read_secret
from actors.storage.head import ISOLATED, LIFE, OWNER, PARTIAL
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable, retry_until

# After Redis has been away every lease is expired, so a host that can be reached gets longer.
_REACHABLE_GRACE_SECONDS = 4
_PROBE_SECONDS = 1.3
"""Time for one lost packet to be sent again."""
_PROBE_AFTER_SECONDS = 0.2
"""A check of a healthy host has ended by then, and so costs no probe."""
_TIMER_SECONDS = 0.01
"""A timer may fire this early."""


class LocalPeer:
    app: AppRegistry
    code: Build
    build: int
    lease: OwnLease

    def __init__(
        self,
        settings: Settings,
        app_name: str,
        store: RedisStore,
        secret: str,
        host_class: HostClass,
    ) -> None:
        self.settings = settings
        self.store = store
        self.secret = secret
        self.vault = Vault.current = Vault(RedisAppStore(store), settings.secret_key)
        self._leases = Leases(store)
        self.mesh = SocketMesh(secret, self._leases.address)
        self.router = Router(self.mesh, self, settings.limits)
        self._placer = Placer(
            settings, store, self.mesh, HostSpawner(settings, app_name, host_class)
        )
        self._checks: dict[str, asyncio.Task[None]] = {}

    @classmethod
    async def create(
        cls, settings: Settings, app_name: str, host_class: HostClass, patience: float | None = None
    ) -> Self:
        """Load the app's current build. Wait for Redis as a caller would, or for `patience`."""
        pauses.restore_breakpoint()
        store = current.open_store(settings, app_name)
        log_setup.keep_log_in(store)
        keep_traces_in(store, settings, app_name)

        async def attempt() -> Self:
            try:
                secret = await asyncio.wait_for(read_secret(store), patience)
            except TimeoutError:
                raise StoreUnavailable("Redis is not answering.") from None
            peer = cls(settings, app_name, store, secret, host_class)
            await peer.load_build()
            return peer

        return await retry_until(attempt, patience or settings.limits.wait_seconds)

    async def join(self, actor_name: str | None, actor_id: str | None, lists: list[str]) -> None:
        """Listen, and take a lease, by which others find this process."""
        node = ray.get_runtime_context().get_node_id()
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        record = LeaseRecord(await self.mesh.listen(node, host), actor_name, actor_id, os.getpid())
        self.lease = OwnLease(self.store, self.mesh.id, lists, self.settings.limits.wait_seconds)
        await self.lease.begin(record, self.build)

    async def leave(self) -> None:
        self.lease.end()
        await self.mesh.close()
        with suppress(StoreUnavailable):
            await self._leases.fence(self.mesh.id, leases.CERTAINLY_DEAD)

    async def load_build(self) -> None:
        number, code = await current.current_build(self.store)
        if code.bundle:
            code = await bundles.bring_here(self.store, code)
        self.app, self.code, self.build = code.load(), code, number
        self.app.activate()
        for peer in self.mesh.peers:
            self.mesh.send(peer, Drain(number))

    @property
    def gateway(self) -> GatewayAccess:
        url = url_of("http", *self.settings.inner_address) + "/v1"
        return GatewayAccess(url, hmac.digest(self.secret.encode(), b"gateway", "sha256").hex())

    async def locate(self, agent: str, user: str | None) -> str | None:
        definition = self.app.class_for(agent)
        fields = (OWNER, LIFE, ISOLATED, PARTIAL)
        found, life, isolated, partial = await self.store.read_head(agent, fields)
        if found and await self.still_owns(owner := found.decode(), agent):
            self.check(owner)  # Another program may listen where a dead host did.
            return owner if owner == self.mesh.id or self.mesh.is_linked(owner) else None
        # Agents that exist queue apart from new names, so that a burst of those cannot delay them.
        group = definition.kind, user, life is None
        # A query that waits for the object store must not stall other agents.
        needs_own = bool(isolated) or partial is not None
        return await self._placer.place(agent, definition, self.build, group, needs_own)

    async def still_owns(self, host: str, agent: str) -> bool:
        """False means that the agent may be taken from the host."""
        return await self._leases.restriction(host) in (None, agent) and await self._is_alive(host)

    async def _is_alive(self, host: str) -> bool:
        """False means that the host is fenced, and its agents may be taken."""
        try:
            await self.mesh.connect(host)
        except PeerGone:
            return not await self._fence(host, leases.CERTAINLY_DEAD)
        except OSError:
            _, left = await self._leases.read(host)
            if left < leases.OVERDUE_SECONDS:  # To dial again would take longer than to wait.
                await _until_expired(left)
            return not await self._fence(host, 0)
        return True

    def check(self, host: str) -> None:
        if host not in self._checks and host != self.mesh.id:
            self._checks[host] = asyncio.create_task(self._check(host), context=Context())

    def forget(self, host: str) -> None:
        self._placer.forget(host)

    async def _check(self, host: str) -> None:
        # It does not wait for Redis, which pauses if the same machine had a replica.
        probe = asyncio.create_task(self._is_unreachable(host))
        try:
            with suppress(StoreUnavailable):
                is_fenced = await self._fence(host, _REACHABLE_GRACE_SECONDS)
                if is_fenced or await self._vanished(host, probe):
                    self.mesh.drop(host)
                elif (staying := await self._leases.restriction(host)) is not None:
                    self.router.evacuate(host, staying)
        finally:
            probe.cancel()
            del self._checks[host]

    async def _is_unreachable(self, host: str) -> bool:
        await asyncio.sleep(_PROBE_AFTER_SECONDS)
        remote = self.mesh.remote_end(host)
        return remote is not None and await in_thread(is_unreachable, *remote, _PROBE_SECONDS)

    async def _vanished(self, host: str, probe: asyncio.Task[bool]) -> bool:
        """Fence a host as soon as its lease runs out, if its machine cannot be reached either."""
        record, left = await self._leases.read(host)
        if record is None or left >= leases.OVERDUE_SECONDS:
            return False
        await _until_expired(left)
        return await probe and await self._fence(host, 0)

    async def _fence(self, host: str, grace: float) -> bool:
        fenced, record = await self._leases.fence(host, grace)
        if record and grace != leases.CERTAINLY_DEAD:
            logger.warning("%s has stopped answering, so it is replaced.", record.actor_name)
            await host_control.kill(record, self.app.name)
        return fenced


async def _until_expired(seconds_left: float) -> None:
    await asyncio.sleep(max(seconds_left, 0) + _TIMER_SECONDS)
