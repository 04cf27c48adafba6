"""`python -m benchmarks.replication`: what replicas cost a write, and the wait when a primary dies.

One Redis and a replicated one take turns. Both have the same settings and are reached over TCP.
The replicas share this machine's cores and disk with the app, which real ones do not.
"""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
import uvloop

from benchmarks.harness.benchmark import SHARED
from benchmarks.harness.contender import Contender
from benchmarks.harness.load import Step, closed_loop, counting, each
from benchmarks.harness.processes import scratch_folder
from benchmarks.harness.server import Server
from tests.faults.machines import Machines

_LAYOUTS = ("single", "replicated")


@contextmanager
def _redis(folder: Path, layout: str, product: str) -> Iterator[tuple[str, Machines]]:
    machines = Machines(folder.absolute(), product, has_switch=False)
    with machines if layout == "replicated" else machines.only_one():
        yield machines.url, machines


async def _writers(server: Server, agents: int) -> list[Step]:
    """Each checks that its answers count up, so a lost or doubled write fails the benchmark."""
    steps = [counting(socket) for socket in await each(server.new_agents(agents), server.socket)]
    await closed_loop(steps, 1)
    return steps


async def _wait_after_loss(machines: Machines, steps: list[Step]) -> float:
    """The seconds from the loss of the primary's machine until every agent has written again."""
    primary = await asyncio.to_thread(machines.primary)
    began = time.monotonic()
    await asyncio.to_thread(primary.kill)
    await closed_loop(steps, 0.01)
    seconds = time.monotonic() - began
    await asyncio.to_thread(machines.replace, primary)
    await asyncio.to_thread(machines.settle)
    return seconds


def _measure(
    placement: str, product: str, sizes: list[int], rounds: int, seconds: float, losses: int
) -> None:
    rates, waits = defaultdict(list), []
    for layout in _LAYOUTS * rounds:
        with (
            scratch_folder() as folder,
            _redis(folder / "redis", layout, product) as (url, machines),
            asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
            Contender(placement, folder).serve(redis_url=url) as server,
        ):
            for agents in sizes:
                steps = runner.run(_writers(server, agents))
                rates[agents, layout].append(runner.run(closed_loop(steps, seconds))[0])
            if layout == "replicated":
                waits += [runner.run(_wait_after_loss(machines, steps)) for _ in range(losses)]

    print("| Agents writing | One Redis, writes/s | Replicated | Kept | In each round |")
    print("|---|---|---|---|---|")
    for agents in sizes:
        single, replicated = (statistics.median(rates[agents, layout]) for layout in _LAYOUTS)
        pairs = zip(*(rates[agents, layout] for layout in _LAYOUTS), strict=True)
        shares = ", ".join(f"{after / before:.0%}" for before, after in pairs)
        kept = f"{replicated / single:.0%}"
        print(f"| {agents} | {single:,.0f} | {replicated:,.0f} | {kept} | {shares} |")
    if waits:
        print("Seconds after each loss of the primary:", *(f"{wait:.1f}" for wait in sorted(waits)))


def main(
    placement: str = SHARED,
    product: str = "Redis",
    agents: list[int] | None = None,
    rounds: int = 3,
    seconds: float = 4,
    losses: int = 2,
) -> None:
    sizes = agents or ([1, 64, 512] if placement == SHARED else [1, 16])
    _measure(placement, product, sizes, rounds, seconds, losses)


if __name__ == "__main__":
    typer.run(main)
