"""`python -m benchmarks.peers`: Roost beside Cloudflare's runtime, Restate and Rivet."""

import functools
import sys
from collections import defaultdict
from typing import Annotated

import typer
import uvloop

from actors.provision.processes import allow_many_open_files
from benchmarks.harness.benchmark import AUTO, OWN, ROOST, SHARED, Figures
from benchmarks.harness.contender import Contender
from benchmarks.harness.processes import compile_roost, scratch_folder
from benchmarks.harness.report import number, one_line, table
from benchmarks.harness.results import median_figures
from benchmarks.harness.runner import failure_report
from benchmarks.peers import callers, work
from benchmarks.peers.install import install

SYSTEMS = dict.fromkeys((AUTO, OWN, SHARED), callers.Roost) | {
    "cloudflare": callers.Cloudflare,
    "restate": callers.Restate,
    "rivet": callers.Rivet,
}


def main(
    on: Annotated[
        str, typer.Option(help=f"Some of {','.join(SYSTEMS)}.")
    ] = "auto,shared,cloudflare,restate,rivet",
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    seconds: Annotated[float, typer.Option(min=0.1, help="For each load of writes.")] = 1.5,
    agents: Annotated[int, typer.Option(min=2)] = 64,
    runs: Annotated[int, typer.Option(min=2)] = 100,
    steps: Annotated[int, typer.Option(min=1, help="In each run. A lone run has double.")] = 100,
) -> None:
    """Print the median of each figure. The servers take turns, each on an empty data folder.

    Every system has a write on disk before it answers. The first run installs the peers, and needs
    uv and curl. The status is 1 if a server answered wrongly.
    """
    names = on.split(",")
    if not set(names) <= set(SYSTEMS):
        raise typer.BadParameter(f"--on takes some of {','.join(SYSTEMS)}.")
    allow_many_open_files()
    compile_roost()
    peers = {name: install(name) for name in names if name not in ROOST}
    measure = functools.partial(work.measure, agents=agents, runs=runs, steps=steps)
    samples: dict[str, list[Figures]] = defaultdict(list)
    failed: set[str] = set()
    for turn in range(rounds):
        # The order is reversed each round, so that a drift in the machine's speed favours nobody.
        for name in names[:: -1 if turn % 2 else 1]:
            try:
                with scratch_folder() as folder:
                    contender = Contender(name, folder, peers.get(name))
                    figures = uvloop.run(measure(contender, SYSTEMS[name], seconds=seconds))
            except Exception as error:
                failed.add(name)
                line = failure_report(error)
            else:
                samples[name].append(figures)
                line = one_line(figures)
            print(f"{name}: {line}", file=sys.stderr, flush=True)
    print(markdown({name: samples[name] for name in names if name not in failed}))
    if failed:
        raise SystemExit(f"\nThese failed, and are left out: {', '.join(sorted(failed))}.")


def markdown(samples: dict[str, list[Figures]]) -> str:
    """A table of the medians, and one of the lowest and highest rounds."""

    def spread(name: str, figure: str) -> str:
        values = [sample[figure] for sample in samples[name] if figure in sample]
        return f"{number(min(values))} to {number(max(values))}" if values else ""

    medians = [median_figures(rounds) for rounds in samples.values()]
    figures = list(dict.fromkeys(figure for column in medians for figure in column))
    heading = [f"Roost, `{name}`" if name in ROOST else name.title() for name in samples]
    rows = ([figure, *(number(column.get(figure)) for column in medians)] for figure in figures)
    spreads = ([figure, *(spread(name, figure) for name in samples)] for figure in figures)
    return f"{table(['Median', *heading], rows)}\n\n{table(['Range', *heading], spreads)}"


if __name__ == "__main__":
    typer.run(main)
