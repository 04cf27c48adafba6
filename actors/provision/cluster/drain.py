"""Empties the nodes that the cluster does not need, so that Ray's autoscaler can remove them.

A draining node takes no agents and fails its health check. Its agents go to sleep between turns,
and wake elsewhere. Its ingress, whose gateway they use, goes last. Ray then finds it idle.
"""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import ray
import yaml

from actors.provision.cluster.roster import read_roster
from actors.runtime import control_plane, ray_private
from actors.runtime.control_plane import DrainPlan, NodeReport
from actors.runtime.node_environment import SLOT, node_folder
from actors.runtime.placement.nodes import Node, reserved_by_node
from actors.runtime.placement.placer import node_of_shared_host

AUTOSCALER_FILE = Path.home() / "ray_bootstrap_config.yaml"

# The share of slots and memory that may be in use: after a drain, and before one is called off.
_FULL_AFTER_DRAIN, _TOO_FULL = 0.75, 0.9
_LONGEST_WAIT_SECONDS = 120
_BALANCER_SECONDS = 30
"""Time for a load balancer to see the failing health check, before the port closes."""


@dataclass(frozen=True)
class Usage:
    """What a node has, and how much of it is in use."""

    id: str
    cores: int
    slots: float
    slots_used: float
    memory: int
    memory_used: int
    kind: str | None
    """Its type in the cluster's file, or None if it has to stay."""


class Drainer:
    """Decides which nodes drain. `minimums` has the `min_workers` of each type of node."""

    def __init__(self, minimums: dict[str, int], wait_seconds: float) -> None:
        self.since: dict[str, float] = {}
        """When each draining node began to."""
        self._minimums = minimums
        self._wait_seconds = wait_seconds
        self._needed_at: float | None = None

    def step(self, nodes: list[Usage], cores_needed: int, now: float) -> None:
        """A node drains only after a lasting surplus, and is taken back as soon as it is needed."""

        def suffice(kept: list[Usage], share: float, users: list[Usage]) -> bool:
            return (
                cores_needed <= sum(each.cores for each in kept)
                and sum(each.slots_used for each in nodes) <= share * sum(n.slots for n in kept)
                and sum(each.memory_used for each in users) <= share * sum(n.memory for n in kept)
            )

        def surplus(kept: list[Usage], node: Usage) -> int:
            count = Counter(each.kind for each in kept)[node.kind]
            return count - self._minimums.get(node.kind or "", count)

        kept = [each for each in nodes if each.id not in self.since or each.kind is None]
        for node in sorted(nodes, key=lambda each: -each.slots_used):
            if node not in kept and (surplus(kept, node) < 0 or not suffice(kept, _TOO_FULL, kept)):
                kept.append(node)
        self.since = {each.id: self.since[each.id] for each in nodes if each not in kept}

        rest = kept
        for node in sorted(kept, key=lambda each: (each.slots_used, each.memory_used)):
            others = [each for each in rest if each is not node]
            if surplus(rest, node) > 0 and suffice(others, _FULL_AFTER_DRAIN, kept):
                rest = others
        if rest is kept or self._needed_at is None:
            self._needed_at = now
        elif now - self._needed_at >= self._wait_seconds:
            self.since |= {each.id: now for each in kept if each not in rest}
            self._needed_at = now


def drainer_for_this_cluster() -> Drainer:
    """With no autoscaler nothing would remove a node, so none drains."""
    config = yaml.safe_load(AUTOSCALER_FILE.read_text()) if AUTOSCALER_FILE.is_file() else {}
    kinds = config.get("available_node_types", {})
    minimums = {name: kind.get("min_workers", 0) for name, kind in kinds.items()}
    timeout = 60 * config.get("idle_timeout_minutes", 0)
    return Drainer(minimums, min(timeout, _LONGEST_WAIT_SECONDS))


def update_plan(drainer: Drainer, reports: list[tuple[Node, NodeReport]], cores: int) -> None:
    usages, now = list(_usages(reports)), time.monotonic()
    drainer.step(usages, cores, now)
    empty = {
        each.id
        for each in usages
        if now - drainer.since.get(each.id, now) >= _BALANCER_SECONDS and not each.slots_used
    }
    if empty:
        names = (actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True))
        in_use = tuple(filter(None, map(node_of_shared_host, names)))
        empty = {node for node in empty if not node.startswith(in_use)}
    control_plane.set_drain_plan(DrainPlan(frozenset(drainer.since), frozenset(empty)))


def _usages(reports: list[tuple[Node, NodeReport]]) -> Iterable[Usage]:
    kinds, reserved = ray_private.node_types(), reserved_by_node([node for node, _ in reports])
    members = roster.members if (roster := read_roster(node_folder())) else ()
    for node, report in reports:
        used = reserved[node.id]
        # A model, or an agent with `resources`, may have no other node to go to.
        stays = node.head or node.address in members or any(name != SLOT for name in used)
        yield Usage(
            node.id,
            node.cores,
            node.resources[SLOT],
            used.get(SLOT, 0),
            report.memory,
            report.memory_used,
            None if stays else kinds.get(node.address),
        )
