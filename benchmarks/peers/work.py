"""One round on one server: start it, and put each kind of load on it. Every answer is checked."""

import asyncio
import contextlib
import functools
import itertools
import statistics
import time
from collections import Counter
from collections.abc import Sequence

from benchmarks.harness.benchmark import BenchmarkFailed, Figures, expect
from benchmarks.harness.contender import APPS, Contender
from benchmarks.harness.load import Step, closed_loop, counting, each, timed
from benchmarks.harness.server import MB
from benchmarks.peers.callers import Roost

_START_SECONDS = 120
_IDLE_SECONDS = 2
_NEW_AGENTS = 9
_PAUSE_SECONDS = 0.1


async def measure(
    contender: Contender, kind: type[Roost], *, agents: int, runs: int, steps: int, seconds: float
) -> Figures:
    began = time.perf_counter()
    with (
        contender.serve(APPS / "side_by_side.py") as server,
        contextlib.closing(kind(server)) as system,
    ):
        await _first_write(system)
        start = time.perf_counter() - began
        await asyncio.sleep(_IDLE_SECONDS)
        memory = server.memory().total / MB
        new_agent = await _new_agent(system)
        figures = await _writes(system, 1, "one at a time", seconds)
        if system.has_workflows:
            await _steps_a_second(system, "warm", 1, steps)
            alone = [await _steps_a_second(system, f"alone{n}", 1, 2 * steps) for n in range(3)]
            figures[f"Workflow steps/s, one run of {2 * steps}"] = statistics.median(alone)
        figures |= await _writes(system, agents, f"{agents} agents", seconds)
        if system.has_workflows:
            rate = await _steps_a_second(system, "many", runs, steps)
            figures[f"Workflow steps/s, {runs} runs of {steps}"] = rate
    return figures | {
        "First write to a new agent, ms": new_agent,
        "Idle memory, MB": memory,
        "Start to first write, s": start,
    }


async def _first_write(system: Roost) -> None:
    async with asyncio.timeout(_START_SECONDS):
        for attempt in itertools.count():
            try:
                count = await system.increment(f"first{attempt}")
            except (OSError, BenchmarkFailed):
                await asyncio.sleep(0.02)
            else:
                expect("The first count", count, 1)
                break


async def _new_agent(system: Roost) -> float:
    async def write(key: str) -> None:
        expect("A new agent's count", await system.increment(key), 1)

    latencies = []
    for number in range(_NEW_AGENTS):
        await asyncio.sleep(_PAUSE_SECONDS)
        latencies.append(await timed(write(f"new{number}")))
    return statistics.median(latencies)


async def _writes(system: Roost, agents: int, label: str, seconds: float) -> Figures:
    async def post(key: str) -> None:
        counts[key] += 1
        expect(key, await system.increment(key), counts[key])

    keys = [f"of{agents}-{number}" for number in range(agents)]
    counts: Counter[str] = Counter()
    # Agents start two at a time, or the default placement would put some on shared hosts.
    await each(keys, post, at_once=2)
    posts = [functools.partial(post, key) for key in keys]
    figures = {f"HTTP writes/s, {label}": await _rate(posts, seconds)}
    if system.has_sockets:
        sockets = zip(keys, await each(keys, system.socket), strict=True)
        calls = [counting(socket, after=counts[key]) for key, socket in sockets]
        figures[f"WebSocket writes/s, {label}"] = await _rate(calls, seconds)
    system.server.close_clients()
    return figures


async def _rate(steps: Sequence[Step], seconds: float) -> float:
    await closed_loop(steps, seconds / 2)  # A JIT compiler needs some time to reach full speed.
    return (await closed_loop(steps, seconds))[0]


async def _steps_a_second(system: Roost, name: str, runs: int, steps: int) -> float:
    async def run(number: int) -> None:
        expect("A run's output", await system.run(f"{name}-{number}", steps), sum(range(steps)))

    return runs * steps / await timed(each(range(runs), run, at_once=runs)) * 1000
