"""`python -m benchmarks.wide`: looks for what is slow, or grows faster than its input."""

import contextlib
import os
import sys
import time
from typing import Annotated

import typer
import uvloop

from benchmarks.harness.benchmark import SHARED
from benchmarks.harness.contender import Contender
from benchmarks.harness.load import timed
from benchmarks.harness.processes import compile_roost, scratch_folder
from benchmarks.harness.report import table
from benchmarks.harness.server import Server
from benchmarks.wide.cases import APP, CASES, Case, items_of
from benchmarks.wide.conversations import script
from benchmarks.wide.deliveries import EMAIL_SETTINGS, VARIABLES
from benchmarks.wide.interfaces import INTERFACES
from tests.support.served_model import served_model
from tests.support.server import free_port
from tests.support.voice import QUESTION_TEXT, Speech

LARGE = 13
_WARM_UP_ITEMS = 2
_COLUMNS = (*INTERFACES, "SMTP")

Milliseconds = dict[tuple[str, str], list[float]]
"""For each feature and interface, the times at the usual size and at the large size."""


def main(
    words: Annotated[
        list[str] | None, typer.Argument(help="Run only features whose names have these.")
    ] = None,
    placement: str = SHARED,
    scale: Annotated[int, typer.Option(min=1, help="Multiply every size by this.")] = 1,
    cpu: Annotated[
        bool, typer.Option("--cpu", help="Give the CPU time of all processes, for a busy machine.")
    ] = False,
) -> None:
    """Time each feature through each interface, once at each size. Every answer is checked."""
    wanted = [word.lower() for word in words or [""]]
    cases = [case for case in CASES if any(word in case.feature.lower() for word in wanted)]
    cases = [case._replace(size=case.size * scale) for case in cases]
    began, port = time.monotonic(), free_port()
    model = {"engine": "openai", "model": "scripted", "base_url": f"http://127.0.0.1:{port}/v1"}
    tasks = ("embed", "transcribe", "speak")
    models = {"default": model} | {task: model | {"task": task} for task in tasks}
    os.environ.update(VARIABLES)
    compile_roost()
    with (
        scratch_folder() as folder,
        Contender(placement, folder).serve(APP, models=models, email=EMAIL_SETTINGS) as server,
    ):
        figures = uvloop.run(_run(server, port, cases, cpu))
    rows = []
    for case in cases:
        pairs = (figures.get((case.feature, interface), ()) for interface in _COLUMNS)
        cells = (" → ".join(f"{ms:,.0f}" for ms in pair) for pair in pairs)
        rows.append([case.feature, str(case.size), *cells])
    print(table(["CPU ms" if cpu else "ms", "Size", *_COLUMNS], rows))
    for (feature, interface), (small, large) in figures.items():
        if large > 2 * LARGE * small > 0:
            print(f"{feature}, by {interface}, took {large / small:.0f} times as long.")
    print(
        f"\nIt took {time.monotonic() - began:.0f} s at a load average of {os.getloadavg()[0]:.1f}."
    )


async def _run(server: Server, model_port: int, cases: list[Case], cpu: bool) -> Milliseconds:
    async with served_model(model_port) as model:
        model.otherwise = script
        Speech(model).words = QUESTION_TEXT
        return await _time_all(server, cases, cpu)


async def _time_all(server: Server, cases: list[Case], cpu: bool) -> Milliseconds:
    figures: Milliseconds = {}
    for case in cases:
        for interface in set(case.interfaces) - {"CLI"}:
            await _time(server, case, interface, _WARM_UP_ITEMS, cpu)
    # Every case runs at the usual size first, so that the whole app grows too.
    for times in (1, LARGE):
        for case in cases:
            for interface in case.interfaces:
                ms = await _time(server, case, interface, case.size * times, cpu)
                figures.setdefault((case.feature, interface), []).append(ms)
                print(f"{case.feature}, {interface}, {times}x: {ms:.0f}", file=sys.stderr)
    return figures


async def _time(server: Server, case: Case, interface: str, size: int, cpu: bool) -> float:
    async with contextlib.asynccontextmanager(case.prepare)(
        server, interface, items_of(size)
    ) as work:
        if not cpu:
            return await timed(work())
        servers, own = server.cpu_seconds(), sum(os.times()[:4])
        await timed(work())
        own = sum(os.times()[:4]) - own
        return (own + sum(server.cpu_seconds_since(servers).values())) * 1000


if __name__ == "__main__":
    typer.run(main)
