"""The long run: `python -m tests.faults`. It ends with status 1 if any history is wrong."""

import argparse
import asyncio
import sys
import time

from tests.faults import rig
from tests.faults.long_run import long_run
from tests.faults.nemesis import Nemesis, plan
from tests.faults.workload import Workload


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="under each placement")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--placement", choices=["own", "shared"], help="both, if not given")
    parser.add_argument("--storage", choices=["folder", "s3"], help="agents leave Redis for it")
    parser.add_argument("--seconds", type=float, default=1e9, help="after which no fault begins")
    options = parser.parse_args()
    for placement in [options.placement] if options.placement else ["own", "shared"]:
        deadline = time.monotonic() + options.seconds
        with rig.running(placement, options.storage) as stack:
            try:
                is_cold = stack.is_cold if options.storage else None
                workload = Workload(stack.server.url, options.seed, is_cold=is_cold)
                nemesis, faults = (
                    Nemesis(stack, workload, options.seed),
                    plan(options.seed, options.faults, options.storage),
                )
                wrong = asyncio.run(long_run(workload, nemesis, faults, deadline))
            finally:
                print(stack.server.output(), file=sys.stderr)
        if wrong:
            sys.exit("\n".join(wrong))


main()
