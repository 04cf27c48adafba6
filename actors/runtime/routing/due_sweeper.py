"""Wakes agents that have work coming due. Every ingress sweeps; waking twice does no harm."""

import asyncio
from collections.abc import Callable

from actors.agent.clock import Clock
from actors.agent.turns.due_times import backoff
from actors.runtime.routing.router import Locator, Router
from actors.settings import Placement
from actors.storage.store import Store

LOOK_AHEAD_SECONDS = 2
"""An agent is woken this early, and then runs the job on its own timer."""

_WAKES_AT_ONCE: dict[Placement, int] = {"own": 8, "auto": 512, "shared": 512}
"""For each class. Classes do not wait for each other, so one that cannot wake delays no other."""
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 60
_MOST_RETRIED = 10_000
_OVERDUE_SECONDS = 2


class Sweeper:
    def __init__(
        self,
        store: Store,
        router: Router,
        locator: Locator,
        clock: Clock,
        placement_of: Callable[[str], Placement | None],
    ) -> None:
        """`placement_of` gives None for a kind whose class is gone. Its work waits for it."""
        self.must_not_wake: Callable[[str], bool] = lambda agent: False
        self._store = store
        self._router = router
        self._locator = locator
        self._clock = clock
        self._placement_of = placement_of
        self._queues: dict[str, list[str]] = {}
        """For each kind, the sleeping agents whose work is due, the most overdue last."""
        self._retrying: set[str] = set()
        self._workers: dict[str, set[asyncio.Task[None]]] = {}
        self._failures: dict[str, tuple[int, float]] = {}
        """For each agent that could not be woken, how often, and when to try again."""

    @property
    def busy(self) -> bool:
        return any(self._workers.values())

    async def retry_stuck(self) -> None:
        """New code may have mended the agents that are backing off, so wake them once now."""
        self._failures.clear()
        for problem in ("cannot-start", "stuck-send"):
            self._retrying.update((await self._store.flagged(problem, _MOST_RETRIED))[1])

    async def sweep(self) -> None:
        now, late_hosts = self._clock.now(), set()
        due = await self._store.due(now + LOOK_AHEAD_SECONDS, with_all_ready=True)
        due += [(agent, now) for agent in self._retrying]
        for queue in self._queues.values():
            queue.clear()
        failures = self._failures
        self._failures = {agent: failures[agent] for agent, _ in due if agent in failures}
        for agent, when in sorted(due, key=lambda each: -each[1]):
            route = self._router.routes.get(agent)
            if route is None or not (route.host or route.locating):
                if agent not in failures or failures[agent][1] <= now:
                    self._queues.setdefault(agent.partition("/")[0], []).append(agent)
            else:
                self._retrying.discard(agent)
                if route.host and when < now - _OVERDUE_SECONDS:
                    late_hosts.add(route.host)
        for host in late_hosts:
            self._locator.check(host)
        for kind, queue in self._queues.items():
            if placement := self._placement_of(kind):
                workers = self._workers.setdefault(kind, set())
                for _ in range(min(len(queue), _WAKES_AT_ONCE[placement] - len(workers))):
                    workers.add(worker := asyncio.create_task(self._work(queue)))
                    worker.add_done_callback(workers.discard)

    def close(self) -> None:
        for workers in self._workers.values():
            for worker in workers:
                worker.cancel()

    async def _work(self, queue: list[str]) -> None:
        while queue:
            self._retrying.discard(agent := queue.pop())
            if not self.must_not_wake(agent) and not await self._router.wake(agent):
                count = self._failures.get(agent, (0, 0))[0] + 1
                wait = min(backoff(count, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
                self._failures[agent] = count, self._clock.now() + wait
