"""Runs hosts as tasks of one process, and passes their messages in memory."""

import asyncio
from collections.abc import Callable
from contextvars import Context

import msgspec

from actors.agent.clock import Clock
from actors.agent.host_context import GatewayAccess
from actors.app import App
from actors.ingress.admin.agents.views import HostLocation
from actors.runtime.host.host import Host
from actors.runtime.host.stacks import Activity
from actors.runtime.routing.router import Router
from actors.runtime.transport.mesh import Mesh, Message
from actors.settings import Settings
from actors.storage.head import ISOLATED, OWNER
from actors.testing.store import MemoryStore

_SHARED = ""

_decoder = msgspec.msgpack.Decoder(Message)


class _EndlessLease:
    def valid(self) -> bool:
        return True

    def when_renewed(self, callback: Callable[[], None]) -> None:
        callback()


class MemoryMesh(Mesh):
    def __init__(self, hosts: "Hosts") -> None:
        super().__init__()
        self._hosts = hosts
        hosts.meshes[self.id] = self

    def send(self, peer: str, message: Message) -> None:
        if self.id in self._hosts.meshes:
            # Encoded as for a real connection, so that the two sides share no object.
            self._hosts.later(self._arrive, peer, msgspec.msgpack.encode(message))

    def drop(self, peer: str) -> None:
        self.report_lost(peer)
        if other := self._hosts.meshes.get(peer):
            self._hosts.later(other.report_lost, self.id)

    def _arrive(self, peer: str, data: bytes) -> None:
        if receiver := self._hosts.meshes.get(peer):
            receiver.deliver(self.id, [_decoder.decode(data)])
        elif self.id in self._hosts.meshes:
            self.report_lost(peer)


class Hosts:
    """Finds and starts hosts, which in a real app is done with Ray and leases."""

    build = 1

    def __init__(
        self, app: App, settings: Settings, store: MemoryStore, clock: Clock, gateway: GatewayAccess
    ) -> None:
        self.app = app
        self.meshes: dict[str, MemoryMesh] = {}
        self.by_name: dict[str, Host] = {}
        self.in_flight = 0
        self._settings = settings
        self._store = store
        self._clock = clock
        self._gateway = gateway
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def new_router(self) -> tuple[MemoryMesh, Router]:
        mesh = MemoryMesh(self)
        return mesh, Router(mesh, self, self._settings.limits)

    def later(self, action: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            self.in_flight -= 1
            action(*arguments)

        self.in_flight += 1
        asyncio.get_running_loop().call_soon(run, context=Context())

    async def locate(self, agent: str, user: str | None) -> str | None:
        definition = self.app.class_for(agent)
        owner, isolated = await self._store.read_head(agent, (OWNER, ISOLATED))
        if owner and owner.decode() in self.meshes:
            return owner.decode()
        is_shared = definition.placement(self._settings) == "shared" and not isolated
        name = _SHARED if is_shared else agent
        return (self.by_name.get(name) or self._start(name)).id

    async def still_owns(self, host: str, agent: str) -> bool:
        return host in self.meshes

    def check(self, host: str) -> None:
        """There is nothing to check, because a host in this process cannot freeze."""

    def forget(self, host: str) -> None: ...

    async def place(self, host: str) -> HostLocation | None:
        name = next((name for name, each in self.by_name.items() if each.id == host), None)
        return None if name is None else HostLocation(host=host, actor=name or "_shared")

    async def activity(self, host: str, agent: str) -> Activity | None:
        found = self.holding(agent)
        return found.activity(agent) if found else None

    async def force(self, host: str, agent: str) -> None:
        """Code that blocks would block the test too, so no host needs this."""

    def holding(self, agent: str) -> Host | None:
        hosts = (self.by_name.get(agent), self.by_name.get(_SHARED))
        return next((host for host in hosts if host and agent in host.activations), None)

    def kill(self, host: Host) -> None:
        """End a host as `kill -9` would: it sends and stores nothing more."""
        if self.meshes.pop(host.id, None) is None:
            return
        self.by_name = {name: other for name, other in self.by_name.items() if other is not host}
        self._tasks.pop(host.id).cancel()
        host.abandon(None)
        for mesh in self.meshes.values():
            self.later(mesh.report_lost, host.id)

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        self.meshes = {host.id: self.meshes[host.id] for host in self.by_name.values()}
        for mesh in self.meshes.values():
            mesh.router = None
        for host in list(self.by_name.values()):
            self.kill(host)
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, name: str) -> Host:
        mesh, router = self.new_router()
        host = self.by_name[name] = Host(
            self.app,
            self._settings,
            build=self.build,
            only=name or None,
            store=self._store,
            lease=_EndlessLease(),
            mesh=mesh,
            router=router,
            still_owns=self.still_owns,
            clock=self._clock,
            gateway=self._gateway,
        )
        task = self._tasks[host.id] = asyncio.create_task(host.run(), context=Context())
        task.add_done_callback(lambda _: self.kill(host))
        return host
