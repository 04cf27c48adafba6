"""Clients that keep calling, and write down what they ask and what they are told."""

import asyncio
import contextlib
import itertools
import random
import time

import httpx2

from actors.client import connect
from actors.errors import RoostError, Unavailable
from tests.faults.history import Operation, counter_faults, effect_faults
from tests.support.waiting import eventually

PATIENCE_SECONDS = 90
"""A call that takes longer is taken never to end."""

_PAUSE_SECONDS = 0.2
_REPEAT_SECONDS = 10
_LONGEST_REST_SECONDS = 8


class Histories:
    def __init__(self, agents):
        self.histories = {agent: [] for agent in agents}
        self.returns = 0
        """How often an agent was called while it was cold."""
        self._numbers = itertools.count()

    async def recovered(self, *agents):
        """Wait until each agent has answered an addition that began after now."""
        marks = {agent: len(self.histories[agent]) for agent in agents or self.histories}

        async def silent():
            return [
                agent
                for agent, mark in marks.items()
                if not any(op.value and op.method == "add" for op in self.histories[agent][mark:])
            ]

        await eventually(silent, [], PATIENCE_SECONDS)

    def _begin(self, agent, method):
        operation = Operation(method, f"op-{next(self._numbers)}", time.monotonic())
        self.histories[agent].append(operation)
        return operation


class Workload(Histories):
    """Each agent has two clients on sockets, and one that repeats HTTP requests until answered.

    Given several ingresses, they use one each. One that vanishes answers nothing, so HTTP requests
    are then also repeated after a time.

    Given `is_cold`, each agent's clients often rest, so that it leaves Redis and has to return.
    """

    def __init__(
        self, url, seed, agents=("counter/a", "account/a", "account/b"), other_urls=(), is_cold=None
    ):
        super().__init__(agents)
        self.urls = [url, *other_urls]
        self._seed = seed
        self._stopping = False
        self._is_cold = is_cold
        self._resting = set()
        self._sockets = {}
        """When each client on a socket last began calls that have since ended."""

    @contextlib.asynccontextmanager
    async def running(self):
        async with asyncio.TaskGroup() as clients:
            for first, agent in enumerate(self.histories):
                for number, client in enumerate((self._on_socket, self._on_socket, self._on_http)):
                    dice = random.Random(f"{self._seed} {agent} {number}")
                    clients.create_task(
                        client(agent, dice, self.urls[(first + number) % len(self.urls)])
                    )
                if self._is_cold:
                    clients.create_task(
                        self._rest_often(agent, random.Random(f"{self._seed} {agent}"))
                    )
            await self.recovered()
            yield self
            self._stopping = True

    async def reconnected(self):
        """Wait for every client on a socket, so that no call of theirs sits through two faults."""
        now = time.monotonic()
        await eventually(lambda: min(self._sockets.values()) > now, True, PATIENCE_SECONDS)

    async def ask(self, agent, method):
        async with self.connect(agent) as client:
            return await client.call(method)

    def connect(self, agent, url=None):
        return connect(
            url or self.urls[0], *agent.split("/"), timeout=2 * PATIENCE_SECONDS, wait=60
        )

    async def call(self, client, agent, method):
        operation = self._begin(agent, method)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                arguments = [operation.id] if method == "add" else []
                operation.answered(await client.call(method, *arguments))
        except RoostError as error:
            operation.refused = isinstance(error, Unavailable) or "did not run" in str(error)

    async def faults(self):
        """All that is wrong, once the work that was left has had time to end."""
        found = []
        for agent, history in self.histories.items():
            self._begin(agent, "read").answered(await self.ask(agent, "read"))
            found += counter_faults(history)
            if agent.startswith("account/"):
                found += await self._effect_faults(agent)
        return found

    async def faults_after_restore(self, rows):
        """Judge an app that went back in time. `rows` has each account's additions before that."""
        for agent in self.histories:
            kept = rows[agent][: await self.ask(agent, "read")]
            self.histories[agent] = [Operation("add", op, n, n, n) for n, op in enumerate(kept, 1)]
        return await self.faults()

    async def _effect_faults(self, agent):
        deadline = time.monotonic() + 60
        while True:
            effects = await self.ask(agent, "effects")
            received = (await self.ask("recorder/sink", "effects")).get(agent.split("/")[1], [])
            found = effect_faults(self.histories[agent], effects, received)
            if not found or time.monotonic() > deadline:
                return found
            await asyncio.sleep(0.5)

    async def _rest_often(self, agent, dice):
        """A rest that ends by the clock may end just as the agent is leaving."""
        while not self._stopping:
            await asyncio.sleep(dice.uniform(0.3, 1))
            self._resting.add(agent)
            until = time.monotonic() + dice.choice((dice.uniform(1.5, 4), _LONGEST_REST_SECONDS))
            while time.monotonic() < until and not self._stopping:
                if await asyncio.to_thread(self._is_cold, agent):
                    self.returns += 1
                    break
                await asyncio.sleep(0.1)
            self._resting.remove(agent)

    async def _pause(self, agent, dice):
        await asyncio.sleep(dice.uniform(0, _PAUSE_SECONDS))
        while agent in self._resting:
            await asyncio.sleep(0.01)

    async def _on_socket(self, agent, dice, url):
        async with self.connect(agent, url) as client:
            while not self._stopping:
                methods = dice.choices(("add", "read"), k=dice.choice((1, 1, 3)))
                began = time.monotonic()
                await asyncio.gather(*(self.call(client, agent, each) for each in methods))
                self._sockets[client] = began
                await self._pause(agent, dice)

    async def _on_http(self, agent, dice, url):
        timeout = _REPEAT_SECONDS if len(self.urls) > 1 else None
        async with httpx2.AsyncClient(timeout=timeout, trust_env=False) as http:
            while not self._stopping:
                operation = self._begin(agent, "add")
                request = {"content": operation.id, "headers": {"idempotency-key": operation.id}}
                while operation.value is None:
                    with contextlib.suppress(httpx2.TransportError):
                        async with asyncio.timeout(PATIENCE_SECONDS):
                            reply = await http.post(f"{url}/agents/{agent}", **request)
                        if reply.is_success:
                            operation.answered(reply.json())
                    await self._pause(agent, dice)
