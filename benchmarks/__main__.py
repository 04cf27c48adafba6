"""`python -m benchmarks`: measure Roost, and Cloudflare's runtime on the same work."""

import resource
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from benchmarks.harness.benchmark import EVERYONE, ROOST, Benchmark
from benchmarks.harness.report import markdown, write_report
from benchmarks.harness.results import Result
from benchmarks.harness.runner import run_rounds
from benchmarks.suite import (
    bursts,
    density,
    files,
    jobs,
    neighbours,
    readers,
    sizes,
    speed,
    starting,
    stress,
    tiers,
    voice,
)

BENCHMARKS = [
    item
    for module in (
        speed,
        starting,
        density,
        sizes,
        jobs,
        stress,
        bursts,
        neighbours,
        readers,
        tiers,
        files,
        voice,
    )
    for item in vars(module).values()
    if isinstance(item, Benchmark)
]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def main(
    names: Annotated[
        list[str] | None, typer.Argument(help="Benchmarks or groups. Default: all, for hours.")
    ] = None,
    peer: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            resolve_path=True,
            help="A folder whose `start.sh PORT DATADIR` serves Counter on Cloudflare's runtime.",
        ),
    ] = None,
    on: Annotated[str | None, typer.Option(help=f"Some of {','.join(EVERYONE)}.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One round, at small sizes.")] = False,
    rounds: Annotated[int | None, typer.Option(min=1, help="Samples of each contender.")] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="SIZE=N", help="Such as seconds=10.")
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(help="Use a running `roost dev benchmarks/apps/counters.py`, named by --on."),
    ] = None,
    out: Annotated[
        Path,
        typer.Option(
            resolve_path=True, help="For the results, and for the servers' temporary data."
        ),
    ] = Path("benchmarks/results"),
    show_list: Annotated[bool, typer.Option("--list", help="List benchmarks and sizes.")] = False,
) -> None:
    """Run benchmarks on Linux. The status is 1 if a server answered wrongly, whatever its speed."""
    chosen = _choose(names or [])
    given = _parse_sizes(overrides or [], chosen)
    if show_list:
        for item in chosen:
            listed = " ".join(f"{k}={v}" for k, v in item.sizes(quick, given).items())
            print(f"{item.group:11}{item.name:17}{item.description.splitlines()[0]} {listed}")
        return

    wanted = _contenders(on, peer, url)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    out.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []
    for item in chosen:
        if contenders := [name for name in item.contenders if name in wanted]:
            results.append(Result(item, item.sizes(quick, given)))
            count = rounds or (1 if quick or url else item.rounds)
            run_rounds(results[-1], contenders, count, scratch=out, peer=peer, url=url)
            write_report(results, out)
    if not results:
        raise typer.BadParameter(f"None of these benchmarks runs on {','.join(wanted)}.")
    if not url:
        print(markdown(results))
    raise typer.Exit(any(result.failures for result in results))


def _choose(names: list[str]) -> list[Benchmark]:
    known = {name for item in BENCHMARKS for name in (item.name, item.group)}
    if unknown := set(names) - known:
        raise typer.BadParameter(f"There is no benchmark {', '.join(unknown)}. See --list.")
    return [item for item in BENCHMARKS if not names or {item.name, item.group} & set(names)]


def _parse_sizes(overrides: list[str], chosen: list[Benchmark]) -> dict[str, float]:
    known = {name for item in chosen for name in item.sizes(False, {})}
    sizes: dict[str, float] = {}
    for override in overrides:
        name, _, text = override.partition("=")
        if name not in known or not text.replace(".", "", 1).isdecimal() or not float(text):
            choices = ", ".join(sorted(known))
            raise typer.BadParameter(f"{override} is not one of {choices} set to a number above 0.")
        sizes[name] = float(text) if "." in text else int(text)
    return sizes


def _contenders(on: str | None, peer: Path | None, url: str | None) -> list[str]:
    wanted = on.split(",") if on else [*(EVERYONE if peer else ROOST)]
    if not set(wanted) <= set(EVERYONE):
        raise typer.BadParameter(f"--on takes some of {','.join(EVERYONE)}.")
    if url:
        if urlsplit(url).hostname not in ("127.0.0.1", "localhost") or not url.startswith("http:"):
            raise typer.BadParameter("--url must be on this machine: http://127.0.0.1:PORT.")
        if len(wanted) > 1 or not on:
            raise typer.BadParameter("With --url, say what runs there, such as --on auto.")
    elif peer is None and not set(wanted) <= set(ROOST):
        raise typer.BadParameter("The peer needs --peer, the folder that holds it.")
    return wanted


if __name__ == "__main__":
    app(prog_name="python -m benchmarks")
