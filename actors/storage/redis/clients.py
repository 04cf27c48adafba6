"""redis-py clients that follow a key to its primary, and wait for that primary's replicas.

A client serves the keys of one hash tag, so it talks to one server at a time, even on a Cluster.
It never repeats a command: when the primary changes, one command fails and the next reconnects.
"""

import asyncio
import time
from typing import Any, Literal

import redis
import redis.asyncio
from redis.exceptions import AskError, ReadOnlyError

from actors.storage.redis import replication
from actors.storage.redis.address import Node, RedisAddress, primary_for
from actors.storage.redis.keys import APP_TAG
from actors.storage.redis.topology import Topology, topology_of

_NOT_PRIMARY = (AskError, ReadOnlyError)
_WATCH_SECONDS = 0.5
_PATIENT_SECONDS = 4
"""A client with a longer timeout watches for a failover while it waits."""


def blocking_client(
    url: str,
    timeout: float,
    *,
    waits: Literal["always", "once", "never"] = "always",
    node: Node | None = None,
) -> redis.Redis:
    """A client for the keys that belong to no agent. Use it in a thread, or for short reads.

    Its pipelines do not wait for replicas. To wait "once" for each connection and failover is
    enough to read what this process has written: it shows that Sentinel has not promoted a server
    that lacks writes. A Cluster cannot show that, so there it never waits. Given a `node` of a
    Cluster, it is a client for the keys of that server.
    """
    address = RedisAddress(url)
    if address.layout == "single":
        return address.client(address.seeds[0], timeout)
    base: Any = redis.SSLConnection if address.secure else redis.Connection
    topology = topology_of(address)

    class Following(base):  # type: ignore[misc]
        _key: replication.Key | None = None
        _epoch: int | None = None
        _waited_in_epoch: int | None = None

        def _connect(self) -> Any:
            self.host, self.port = node or primary_for(APP_TAG, topology.find())
            self._waited_in_epoch = None
            return super()._connect()

        def send_command(self, *command: Any, **options: Any) -> None:
            key = replication.key_of(command)
            if key and waits != "once":
                topology.refresh()
            if key and not topology.is_primary(Node(self.host, self.port)):
                self.disconnect()
            super().send_command(*command, **options)
            self._epoch = topology.shards[0].epoch if topology.shards else None
            is_first = waits == "once" and self._epoch != self._waited_in_epoch
            self._key = key if waits == "always" or is_first else None

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            key, self._key = self._key, None
            if timeout > _PATIENT_SECONDS:
                self._wait_for_reply()
            try:
                reply = super().read_response(*arguments, **options)
            except _NOT_PRIMARY as error:
                self.disconnect()
                raise redis.ConnectionError(str(error)) from error
            if key:
                self._wait_for_replicas(_Wait(topology, Node(self.host, self.port), key, timeout))
                self._waited_in_epoch = self._epoch
            return reply

        def _wait_for_reply(self) -> None:
            """A primary that is frozen or cut off says nothing, so ask who has taken its place."""
            deadline = time.monotonic() + timeout
            while not self.can_read(_WATCH_SECONDS):
                topology.refresh(is_stuck=True)
                is_replaced = not topology.is_primary(Node(self.host, self.port))
                if is_replaced or time.monotonic() > deadline:
                    self.disconnect()
                    raise redis.TimeoutError(f"{self.host}:{self.port} did not answer")

        def _wait_for_replicas(self, wait: "_Wait") -> None:
            try:
                while commands := wait.commands():
                    if wait.replies:
                        topology.refresh(is_stuck=True)
                    self.send_packed_command(self.pack_commands(commands))
                    wait.replies = [self.read_response() for _ in commands]
            except redis.RedisError as error:
                self.disconnect()
                raise redis.ConnectionError(str(error)) from error

    return address.client(address.seeds[0], timeout, connection_class=Following)


def async_options(url: str, tag: str) -> dict[str, Any]:
    """The options of a `redis.asyncio` pool for the keys with that hash tag."""
    address = RedisAddress(url)
    options = address.options(address.seeds[0])
    base: Any = getattr(redis.asyncio, options["connection_class"].__name__)
    topology = topology_of(address)

    class Following(base):  # type: ignore[misc]
        """The last reply of a pipeline waits for all of it."""

        _key: replication.Key | None = None
        _unanswered = 0

        async def _connect(self) -> None:
            self.host, self.port = primary_for(tag, await asyncio.to_thread(topology.find))
            self._key, self._unanswered = None, 0
            await super()._connect()

        def pack_command(self, *command: Any) -> Any:
            self._key = replication.key_of(command) or self._key
            self._unanswered += 1
            return super().pack_command(*command)

        async def send_packed_command(self, *arguments: Any, **options: Any) -> None:
            if self._key and not self.is_connected:  # Connecting now would forget the key.
                raise redis.ConnectionError("the connection to Redis was lost")
            await super().send_packed_command(*arguments, **options)

        async def read_response(self, *arguments: Any, **options: Any) -> Any:
            self._unanswered -= 1
            try:
                reply = await super().read_response(*arguments, **options)
            except _NOT_PRIMARY as error:
                await self.disconnect()
                raise redis.ConnectionError(str(error)) from error
            if self._key and not self._unanswered:
                node = Node(self.host, self.port)
                await self._wait_for_replicas(_Wait(topology, node, self._key, replication.SECONDS))
            return reply

        async def _wait_for_replicas(self, wait: "_Wait") -> None:
            try:
                while commands := wait.commands():
                    if topology.is_stale(is_stuck=bool(wait.replies)):
                        await asyncio.to_thread(topology.refresh, is_stuck=True)
                    await self.send_packed_command(self.pack_commands(commands))
                    wait.replies = [await base.read_response(self) for _ in commands]
            except BaseException as error:
                await self.disconnect(nowait=True)  # Replies may be left unread.
                if isinstance(error, redis.RedisError):
                    raise redis.ConnectionError(str(error)) from error
                raise
            self._key, self._unanswered = None, 0

    return options | {"connection_class": base if address.layout == "single" else Following}


class _Wait:
    """One wait for replicas, which may take several rounds."""

    def __init__(
        self, topology: Topology, node: Node, key: replication.Key, seconds: float
    ) -> None:
        self.replies: list[Any] = []
        self._topology, self._node, self._key = topology, node, key
        self._deadline = time.monotonic() + seconds

    def commands(self) -> list[tuple[Any, ...]]:
        """What to send next. Nothing, once the wait is over."""
        needed = self._topology.needed(self._node)
        shortfall = replication.shortfall(self.replies, needed)
        if shortfall is None:
            return []
        if time.monotonic() > self._deadline:
            raise redis.ConnectionError(self._topology.explain(shortfall))
        return replication.wait_commands(self._key, needed)
