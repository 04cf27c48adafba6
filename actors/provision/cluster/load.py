"""Measures processor load, to decide how many ingresses and nodes the cluster needs.

Ray's autoscaler counts only reserved resources, and ingresses and shared hosts reserve none.
"""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterable
from typing import NoReturn

import psutil
import ray
from msgspec.structs import replace
from ray.autoscaler.sdk import request_resources

from actors.ingress.admin import node_ingresses
from actors.provision.cluster import drain
from actors.runtime import control_plane
from actors.runtime.node_environment import SLOT, node_memory, node_memory_used
from actors.runtime.placement.nodes import agent_nodes

SAMPLE_SECONDS = 5

_PLAN_SECONDS = 1
_SAMPLES_TO_GROW = 6
_SAMPLES_TO_SHRINK = 12


class CpuMeter:
    """Measures how many cores some processes have used, on average, since the last reading."""

    def __init__(self) -> None:
        self._seconds: dict[psutil.Process, float] = {}
        self._read_at = time.monotonic()

    def read(self, processes: Iterable[psutil.Process]) -> float:
        """A new process counts only from its second reading, so its start-up is left out."""
        before, self._seconds = self._seconds, {}
        for process in processes:
            with contextlib.suppress(psutil.Error):
                self._seconds[process] = sum(process.cpu_times()[:2])
        used = sum(now - before.get(process, now) for process, now in self._seconds.items())
        since, self._read_at = self._read_at, time.monotonic()
        return used / (self._read_at - since)


class Demand:
    """How many cores the load needs. It ignores short lulls, and bursts such as a deploy."""

    def __init__(self) -> None:
        self.cores = 1
        self._needs = deque([1] * _SAMPLES_TO_SHRINK, _SAMPLES_TO_SHRINK)

    def note(self, cores_used: float, target: float) -> None:
        self._needs.append(max(math.ceil(cores_used / target), 1))
        lasting = min(list(self._needs)[-_SAMPLES_TO_GROW:])
        self.cores = min(max(self.cores, lasting), max(self._needs))


class NodeReporter:
    """Tells the head what this node serves, and how busy it is."""

    def __init__(self) -> None:
        self.node = ray.get_runtime_context().get_node_id()
        self._all, self._ingresses, self._demand = CpuMeter(), CpuMeter(), Demand()
        self._report = control_plane.NodeReport()
        self._next_sample = 0.0

    def step(self, target_load: float) -> None:
        records = node_ingresses.others()
        served = {(each.generation, int(each.figures["build"])) for each in records.values()}
        report = replace(self._report, serving=served.pop() if len(served) == 1 else None)
        if time.monotonic() > self._next_sample:
            self._next_sample = time.monotonic() + SAMPLE_SECONDS
            processes = psutil.Process().children(recursive=True)
            ingresses = (each for each in processes if each.pid in records)
            self._demand.note(self._ingresses.read(ingresses), target_load)
            report = replace(
                report,
                ingresses=self._demand.cores,
                cores_used=self._all.read(processes),
                memory=node_memory(),
                memory_used=node_memory_used(),
            )
        if report != self._report:
            control_plane.report_node(self.node, report)
            self._report = report


def keep_sizing_the_cluster() -> NoReturn:
    """Ask the autoscaler for the cores that are needed, and drain the nodes that are not."""
    demand, drainer, next_sample = Demand(), drain.drainer_for_this_cluster(), 0.0
    while True:
        time.sleep(_PLAN_SECONDS)
        if desired := control_plane.desired_state():
            reports = [(node, control_plane.node_report(node.id)) for node in agent_nodes()]
            if time.monotonic() > next_sample:
                next_sample = time.monotonic() + SAMPLE_SECONDS - _PLAN_SECONDS / 2
                used = sum(report.cores_used for _, report in reports)
                demand.note(used, desired.settings.target_load)
                request_resources(bundles=[{"CPU": 1, SLOT: 1}] * demand.cores)
            drain.update_plan(drainer, reports, demand.cores)
