"""Blocking reads, for `self.kv` and SQLite, which ask for data in the middle of plain functions.

A thread may wait for Redis as long as any caller. An event loop serves other agents too, so it
waits briefly, and after one failure not at all until Redis answers again.
"""

import asyncio
import time
from functools import partial
from typing import Any

import redis

from actors.storage.redis.address import Node, primary_for
from actors.storage.redis.clients import blocking_client
from actors.storage.redis.connection import RedisConnection
from actors.storage.redis.recovery import Recovery
from actors.storage.store import ReadFailed

_BRIEF_SECONDS = 1
_RETRY_SECONDS = 0.05
_MOST_FIELDS_OF_SMALL_READ = 32


class BlockingReader:
    def __init__(self, url: str, connection: RedisConnection, wait_seconds: float) -> None:
        self.is_answering = Recovery()
        self._url = url
        self._connection = connection
        self._wait_seconds = wait_seconds
        self._clients: dict[tuple[Node | None, float], redis.Redis] = {}

    def close(self) -> None:
        self.is_answering.close()
        for client in self._clients.values():
            client.close()

    def read(self, verb: str, key: str, *fields: str) -> Any:
        patience = self._wait_seconds
        if not _is_on_event_loop():
            return self._retry(patience, patience, verb, key, *fields)
        if not self.is_answering.is_set():
            raise ReadFailed("it has not answered since a read failed")
        try:
            if verb != "HKEYS" and len(fields) <= _MOST_FIELDS_OF_SMALL_READ:
                return self._retry(_BRIEF_SECONDS, _BRIEF_SECONDS, verb, key, *fields)
            # A healthy Redis may be silent for long over a large read, so a small one tests it.
            self._retry(_BRIEF_SECONDS, _BRIEF_SECONDS, "EXISTS", key)
            return self._retry(_BRIEF_SECONDS, patience, verb, key, *fields)
        except ReadFailed:
            self.is_answering.clear_until(partial(self._connection.call, "EXISTS", key))
            raise

    def _retry(self, seconds: float, timeout: float, verb: str, key: str, *fields: str) -> Any:
        """Try again for up to `seconds`. Each try may wait `timeout` for its answer."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self._read_once(timeout, verb, key, *fields)
            except redis.RedisError as error:
                if time.monotonic() >= deadline:
                    raise ReadFailed(type(error).__name__) from error
                time.sleep(_RETRY_SECONDS)

    def _read_once(self, timeout: float, verb: str, key: str, *fields: str) -> Any:
        address, topology, node = self._connection.address, self._connection.topology, None
        if address.layout == "cluster":
            node = primary_for(key, topology.shards or topology.find())
        if (node, timeout) not in self._clients:
            # An agent reads only what its host has committed, so the replicas have it already.
            client = blocking_client(self._url, timeout, waits="once", node=node)
            self._clients[node, timeout] = client
        try:
            return self._clients[node, timeout].execute_command(verb, key, *fields)  # type: ignore[no-untyped-call]
        except redis.RedisError:
            if node:
                topology.find()  # The key may have moved.
            raise


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
