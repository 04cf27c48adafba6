"""A run of many faults, with its report."""

import math
import statistics
import time


async def long_run(workload, nemesis, faults, deadline=math.inf):
    """Inflict the faults that can begin by the deadline, and return all that is wrong."""
    async with workload.running():
        for number, fault in enumerate(faults, 1):
            if time.monotonic() > deadline:
                break
            print(number, fault, end=" ", flush=True)
            await nemesis.inflict(fault)
            print(f"{nemesis.waits[fault][-1]:.2f} s", flush=True)
    wrong = await workload.faults()

    print("Seconds from a fault's start until every agent had answered a new write:")
    for fault, waits in sorted(nemesis.waits.items()):
        median = statistics.median(waits)
        print(f"  {fault:20} {len(waits):4} times, median {median:5.2f}, most {max(waits):5.2f}")
    count = sum(map(len, nemesis.waits.values()))
    calls = [each for history in workload.histories.values() for each in history]
    unanswered = sum(each.value is None for each in calls)
    print(f"{count} faults, {len(calls)} calls, {unanswered} unanswered, {len(wrong)} violations")
    if workload.returns:
        print(f"Agents returned from the object store {workload.returns} times.")
    return wrong
