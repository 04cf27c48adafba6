"""A workload with no app: each kind of Redis client that Roost has keeps adding to counters.

It needs no Ray and little CPU, so many replicated rigs can fail side by side.
"""

import asyncio
import contextlib
import itertools
import random
import secrets

import redis
import redis.asyncio

from actors.storage.changes import HEAD, Changes
from actors.storage.redis.clients import async_options, blocking_client
from actors.storage.redis.cluster_store import store_at
from actors.storage.redis.keys import APP_TAG
from actors.storage.store import Commit, StoreUnavailable, retry_until
from tests.faults.history import counter_faults
from tests.faults.workload import PATIENCE_SECONDS, Histories

_PAUSE_SECONDS = 0.1


class StoreWorkload(Histories):
    def __init__(self, url, seed):
        super().__init__(["commits", "connection", "blocking", "asyncio"])
        self._url, self._app = url, secrets.token_hex(4)
        self._dice = random.Random(seed)
        self._stopping = False

    @contextlib.asynccontextmanager
    async def running(self):
        store = store_at(self._url, self._app, wait_seconds=PATIENCE_SECONDS)
        options = async_options(self._url, APP_TAG) | {"socket_timeout": 2}
        pooled = redis.asyncio.Redis.from_pool(redis.asyncio.ConnectionPool(**options))
        blocking = blocking_client(self._url, 2)
        senders = {
            "connection": store.connection.call,
            "blocking": lambda *command: asyncio.to_thread(blocking.execute_command, *command),
            "asyncio": pooled.execute_command,
        }
        with contextlib.closing(store), blocking:
            async with pooled, asyncio.TaskGroup() as clients:
                clients.create_task(self._commit(store))
                for (name, send), _ in itertools.product(senders.items(), range(2)):
                    clients.create_task(self._count(name, send, store.keys.of_app(name)))
                await self.recovered()
                yield self
                await self.recovered()
                self._stopping = True

    async def faults(self):
        return [fault for each in self.histories.values() for fault in counter_faults(each)]

    async def _count(self, name, send, key):
        while not self._stopping:
            operation = self._begin(name, self._dice.choice(("add", "add", "read")))
            with contextlib.suppress(StoreUnavailable, redis.RedisError):
                verb = "INCR" if operation.method == "add" else "GET"
                operation.answered(int(await send(verb, key) or 0))
            await asyncio.sleep(self._dice.uniform(0, _PAUSE_SECONDS))

    async def _commit(self, store):
        """As a host does, it repeats a commit until it is answered, and claims anew if refused."""

        async def patiently(method, *arguments, **options):
            return await retry_until(lambda: method(*arguments, **options), PATIENCE_SECONDS)

        while not self._stopping:
            token, operation = secrets.token_hex(4), self._begin("commits", "read")
            claim = await patiently(store.claim, "counter/a", "host", token, fenced=None)
            operation.answered(count := int(claim.head.get("state", 0)))
            for sequence in range(1, 20):
                operation, changes = self._begin("commits", "add"), Changes()
                changes.put(HEAD, "state", b"%d" % (count + sequence))
                commit = Commit("counter/a", token, sequence, changes)
                if not (await patiently(store.commit, [commit]))[0] or self._stopping:
                    break
                operation.answered(count + sequence)
                operation = self._begin("commits", "read")
                (state,) = await asyncio.to_thread(store.read, "counter/a", HEAD, ["state"])
                operation.answered(int(state))
                await asyncio.sleep(self._dice.uniform(0, _PAUSE_SECONDS))
