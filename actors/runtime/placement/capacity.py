"""How many agents the cluster can keep in actors of their own, and who leaves to make room."""

import asyncio
import time

from actors.protocol.messages import Evict
from actors.runtime.node_environment import SLOT
from actors.runtime.placement import open_nodes
from actors.runtime.placement.leases import HOSTS_WITH_RESOURCES, OWN_HOSTS
from actors.runtime.placement.nodes import Node, agent_nodes
from actors.runtime.threads import in_thread
from actors.runtime.transport.mesh import Mesh
from actors.storage.redis.connection import Script
from actors.storage.redis.store import RedisStore

_NODES_FRESH_SECONDS = 5

# KEYS: a list of hosts, scored by since when each is idle. ARGV: the latest score to take.
_TAKE_LONGEST_IDLE = Script("""#!lua flags=allow-oom
local host = redis.call('ZRANGE', KEYS[1], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, 1)[1]
if host then redis.call('ZREM', KEYS[1], host) end
return host
""")


class Capacity:
    def __init__(self, store: RedisStore, mesh: Mesh) -> None:
        self.cores: list[tuple[str, int]] = []
        """A node's id and a number, for each core that may have a shared host."""
        self.closed: list[str] = []
        """The live nodes that take no agents."""
        self.starting = 0
        """The own hosts that this process is starting."""
        self._store = store
        self._mesh = mesh
        self._slots = 0.0
        self._nodes: list[Node] = []
        self._fresh_until = self._nodes_fresh_until = 0.0
        self._refreshing = asyncio.Lock()

    async def refresh(self) -> None:
        if time.monotonic() < self._fresh_until or (self.cores and self._refreshing.locked()):
            return
        async with self._refreshing:
            if time.monotonic() < self._fresh_until:
                return
            if time.monotonic() >= self._nodes_fresh_until:
                self._nodes = sorted(await in_thread(agent_nodes), key=lambda node: node.id)
                self._nodes_fresh_until = time.monotonic() + _NODES_FRESH_SECONDS
            listed = await open_nodes.read(self._store) if len(self._nodes) > 1 else set()
            # None is listed just after a start, or after Redis has been away.
            nodes = [node for node in self._nodes if node.id in listed] or self._nodes
            self.closed = [node.id for node in self._nodes if node not in nodes]
            self._slots = sum(node.resources[SLOT] for node in nodes)
            self.cores = [(node.id, core) for node in nodes for core in range(node.cores)]
            self._fresh_until = time.monotonic() + open_nodes.RENEW_SECONDS

    def forget(self) -> None:
        self._fresh_until = self._nodes_fresh_until = 0

    async def has_room(self, idle_for: float) -> bool:
        """Whether a slot is free, or held by an agent that has been idle for that long."""
        key, since = self._store.keys.of_app(OWN_HOSTS), time.time() - idle_for
        in_use: int = await self._store.connection.call("ZCOUNT", key, since, "+inf")
        return in_use + self.starting < self._slots

    async def evict_if_full(self, newcomers: int, idle_for: float) -> None:
        awake = await self._store.connection.call("ZCARD", self._store.keys.of_app(OWN_HOSTS))
        if awake + newcomers > self._slots:
            await self._evict(OWN_HOSTS, idle_for)

    async def evict_one_with_resources(self) -> None:
        await self._evict(HOSTS_WITH_RESOURCES, 0)

    async def _evict(self, hosts: str, idle_for: float) -> None:
        """Ask the longest-idle host to leave. If it is busy, it puts itself on the list again."""
        key, latest = self._store.keys.of_app(hosts), time.time() - idle_for if idle_for else "+inf"
        if host := await self._store.connection.run(_TAKE_LONGEST_IDLE, [key], [latest]):
            self._mesh.send(host.decode(), Evict())
