"""A run of many faults, with its report."""

import math
import os
import statistics
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Report:
    waits: dict = field(default_factory=lambda: defaultdict(list))
    """For each kind, the waits of the faults whose histories were judged."""
    unjudged: Counter = field(default_factory=Counter)
    """The faults of rounds that did not reach a verdict."""
    wrong: list = field(default_factory=list)
    calls: int = 0
    unanswered: int = 0
    returns: int = 0

    @property
    def count(self):
        return sum(map(len, self.waits.values()))

    def add(self, other):
        for fault, waits in other.waits.items():
            self.waits[fault] += waits
        self.unjudged += other.unjudged
        self.wrong += other.wrong
        self.calls += other.calls
        self.unanswered += other.unanswered
        self.returns += other.returns

    def print(self):
        print("Seconds from a fault's start until every agent had answered a new write:")
        for fault, waits in sorted(self.waits.items()):
            times = f"median {statistics.median(waits):5.2f}, most {max(waits):5.2f}"
            print(f"  {fault:20} {len(waits):4} times, {times}")
        calls = f"{self.calls} calls, {self.unanswered} unanswered"
        print(f"{self.count} faults, {calls}, {len(self.wrong)} violations")
        if self.unjudged:
            print(f"These reached no verdict: {dict(self.unjudged)}")
        if self.returns:
            print(f"Agents returned from the object store {self.returns} times.")


async def one_round(workload, nemesis, faults, deadline=math.inf):
    """Inflict the faults that can begin by the deadline, and judge what the clients saw."""
    async with workload.running():
        for fault in faults:
            if time.monotonic() > deadline:
                break
            began = f"{time.strftime('%X')} ({time.monotonic():.2f}) in process {os.getpid()}"
            await nemesis.inflict(fault)
            print(f"{fault} {nemesis.waits[fault][-1]:.2f} s, from {began}", flush=True)
    report = Report(defaultdict(list, nemesis.waits), wrong=await workload.faults())
    calls = [each for history in workload.histories.values() for each in history]
    report.calls, report.unanswered = len(calls), sum(each.value is None for each in calls)
    report.returns = workload.returns
    return report
