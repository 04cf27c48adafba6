"""Runs a benchmark's rounds. Each sample has a new server to itself, and contenders alternate."""

import sys
from collections.abc import Sequence
from pathlib import Path

import uvloop

from benchmarks.harness.contender import Contender
from benchmarks.harness.processes import scratch_folder
from benchmarks.harness.report import one_line
from benchmarks.harness.results import Result


def run_rounds(
    result: Result,
    contenders: Sequence[str],
    rounds: int,
    *,
    scratch: Path,
    peer: Path | None,
    url: str | None,
) -> None:
    for number in range(rounds):
        # The order is reversed each round, so that a drift in the machine's speed favours nobody.
        order = contenders if number % 2 == 0 else contenders[::-1]
        for name in order:
            if name not in result.failures:
                with scratch_folder(scratch) as folder:
                    _sample(result, Contender(name, folder, peer, url))


def _sample(result: Result, contender: Contender) -> None:
    try:
        figures = uvloop.run(result.benchmark.measure(contender, **result.sizes))
    except Exception as error:
        result.failures[contender.name] = _describe(error)
        line = failure_report(error)
    else:
        result.samples[contender.name].append(figures)
        line = one_line(figures)
    print(f"{result.benchmark.name}, {contender.name}: {line}", file=sys.stderr, flush=True)


def failure_report(error: BaseException) -> str:
    return "\n".join([f"FAILED: {_describe(error)}", *getattr(error, "__notes__", ())])


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {str(error) or 'no answer came in time'}"
