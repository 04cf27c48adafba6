"""Sends each command to the primary of a Redis Cluster that holds its key.

A command for a slot that is being moved fails as `StoreUnavailable` until the move has ended.
Following `ASK` instead would let a script run where only some of an agent's keys are.
"""

import asyncio
from collections.abc import Sequence
from contextvars import Context
from typing import Any

from actors.storage.redis.address import Node, RedisAddress, Shard, primary_for
from actors.storage.redis.connection import Argument, RedisConnection, find_shards
from actors.storage.redis.keys import APP_TAG
from actors.storage.redis.replication import key_of
from actors.storage.store import StoreUnavailable


class ClusterConnection(RedisConnection):
    """Commands for one hash tag stay in order. `try_run` always returns False here."""

    def __init__(self, address: RedisAddress) -> None:
        super().__init__(address)
        self._connections: dict[Node, RedisConnection] = {}
        self._shards: list[Shard] = []
        self._finding: asyncio.Task[list[Shard]] | None = None

    async def call(self, *command: Argument) -> Any:
        try:
            return await self._call(command)
        except StoreUnavailable as error:
            if not str(error).startswith("MOVED"):
                raise
        return await self._call(command)

    async def primaries(self) -> Sequence[RedisConnection]:
        return [*map(self._to, {each.primary for each in self._shards or await self._find()})]

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    async def _call(self, command: tuple[Argument, ...]) -> Any:
        shards = self._shards or await self._find()
        try:
            return await self._to(primary_for(_first_key(command), shards)).call(*command)
        except StoreUnavailable as error:
            if self._shards is shards and not str(error).startswith("NOSCRIPT"):
                self._shards = []
            raise

    def _to(self, node: Node) -> RedisConnection:
        if node not in self._connections:
            self._connections[node] = RedisConnection(self.address, node)
        return self._connections[node]

    async def _find(self) -> list[Shard]:
        if self._finding is None or self._finding.done():
            self._finding = asyncio.create_task(find_shards(self.address), context=Context())
            self._finding.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._shards = await asyncio.shield(self._finding)
        return self._shards


def _first_key(command: tuple[Argument, ...]) -> str:
    """A command with no key, such as TIME, goes to the server that has the app's own keys."""
    return str(key_of(command) or APP_TAG)
