"""The long run: `python -m tests.faults`.

Faults come in rounds. Each round has new agents and every kind of fault, and is judged when it
ends. The status is 1 if a history is wrong, or if a round or a kind of fault reached no verdict.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from actors.storage.redis.replication import NOTHING
from actors.storage.redis.topology import Topology
from tests.faults import failovers, rig
from tests.faults.long_run import Report, one_round
from tests.faults.machines import Machines
from tests.faults.nemesis import Nemesis, StoreNemesis, kinds_of_fault, plan
from tests.faults.store_workload import StoreWorkload
from tests.faults.workload import Workload

_FAULTS_PER_ROUND = 50


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--faults", type=int, default=100, help="on each rig")
    add("--seed", type=int, default=1)
    add("--placement", choices=["own", "shared"], help="one after the other, if not given")
    add("--storage", choices=["folder", "s3"], help="agents leave Redis for it")
    add("--replicated", choices=["Redis", "Valkey"], help="run it on three machines, which fail")
    add("--no-app", type=int, metavar="RIGS", help="so many replicated rigs at once, with no Ray")
    add("--only", nargs="+", metavar="FAULT", help="these kinds and no others")
    add("--haste", type=int, default=1, help="divides down-after-milliseconds")
    add("--pause", type=float, default=6, help="the longest, in seconds. 6 outlasts a lease")
    add("--without-waiting", action="store_true", help="for replicas: the checker must find a loss")
    add("--seconds", type=float, default=1e9, help="after which no fault begins")
    return parser.parse_args()


@contextlib.contextmanager
def app_rig(options, placement):
    """Give a function that makes a round's workload and nemesis from its seed."""
    with rig.running(placement, options.storage, options.replicated, options.haste) as stack:

        def prepare(seed):
            agents = [f"{name}{seed}" for name in ("counter/a", "account/a", "account/b")]
            is_cold = stack.is_cold if options.storage else None
            workload = Workload(stack.server.url, seed, agents, is_cold=is_cold)
            return workload, Nemesis(stack, workload, seed, options.pause)

        try:
            yield prepare
        finally:
            print(stack.server.output(), file=sys.stderr)


@contextlib.contextmanager
def store_rig(options, _):
    with (
        tempfile.TemporaryDirectory() as folder,
        Machines(Path(folder), options.replicated or "Redis", haste=options.haste) as machines,
    ):

        def prepare(seed):
            workload = StoreWorkload(machines.url, seed)
            return workload, StoreNemesis(machines, workload, seed)

        yield prepare


def keep_logs(nemesis, seed):
    if nemesis.machines:
        kept = tempfile.mkdtemp(prefix=f"round-{seed}-")
        for log in nemesis.machines.folder.glob("*/*.log"):
            shutil.copy(log, Path(kept, f"{log.parent.name}-{log.name}"))
        print(f"The logs of process {os.getpid()}'s Redis are in {kept}", flush=True)


def kinds(options):
    if options.only:
        return dict.fromkeys(options.only, 1)
    if options.no_app:
        return failovers.WEIGHTS
    return kinds_of_fault(options.storage, bool(options.replicated))


def run_rig(options, number, placement=None):
    """A round that breaks down is reported, and the rest go on with a new rig."""
    if options.without_waiting:
        os.environ["FAULTS_WITHOUT_WAITING"] = "1"  # The app's processes do the same.
        Topology.needed = lambda *_: NOTHING
    report, deadline = Report(), time.monotonic() + options.seconds
    seeds = itertools.count((options.seed * 100 + number) * 1000)

    def left():
        done = report.count + report.unjudged.total()
        return options.faults - done if time.monotonic() < deadline else 0

    while left() > 0:
        with (store_rig if options.no_app else app_rig)(options, placement) as prepare:
            while left() > 0:
                workload, nemesis = prepare(seed := next(seeds))
                faults = plan(seed, min(left(), _FAULTS_PER_ROUND), kinds(options))
                try:
                    found = asyncio.run(one_round(workload, nemesis, faults, deadline))
                except Exception:
                    traceback.print_exc()
                    keep_logs(nemesis, seed)
                    report.unjudged += Counter(faults[: sum(map(len, nemesis.waits.values())) + 1])
                    break
                print(f"Round {seed}: {found.count} faults, wrong: {found.wrong}", flush=True)
                if found.wrong:
                    keep_logs(nemesis, seed)
                report.add(found)
    return report


def main():
    options, reports = parse(), []
    if options.no_app:
        with ProcessPoolExecutor(options.no_app) as pool:
            reports.append(Report())
            for each in pool.map(run_rig, itertools.repeat(options), range(options.no_app)):
                reports[0].add(each)
    else:
        placements = [options.placement] if options.placement else ["own", "shared"]
        reports += (run_rig(options, 0, placement) for placement in placements)
    problems = []
    for report in reports:
        report.print()
        missing = {*report.unjudged, *(kinds(options).keys() - report.waits.keys())}
        problems += [*report.wrong, *(f"{each} reached no verdict" for each in sorted(missing))]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
