"""Runs on the head, and tells Ray when a machine has vanished, so that no agent is placed there.

Ray's own check takes 9 s, because it waits for an answer from a process that may just be busy.
This check only opens a TCP connection, which the machine's kernel answers even under load.
"""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import ray

from actors.provision.cluster import pulse
from actors.runtime import ray_private
from actors.runtime.node_environment import node_folder
from actors.runtime.placement.probe import is_unreachable

logger = logging.getLogger(__name__)

_PROBE_SECONDS = 1
_ROUND_SECONDS = 0.5
_SILENT_SECONDS = 3
"""Shorter than a lease, so that Ray knows before the node's agents can be moved elsewhere."""
_PROBES_AT_ONCE = 64


class FailureDetector:
    """Tracks how long each node has gone without answering a probe."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def gone(self, silent: dict[str, bool], began: float, ended: float) -> list[str]:
        """Record one round of probes, and return the nodes that have been silent for too long."""
        self._since = {node: self._since.get(node, began) for node in silent if silent[node]}
        if len(self._since) * 2 > len(silent):
            # The head itself may be cut off, so leave this to Ray's slower check. Its links return
            # one by one, and this silence must not count against the last of them.
            self._since = {}
        return [node for node, since in self._since.items() if ended - since >= _SILENT_SECONDS]


def watch_nodes() -> NoReturn:
    def probe(node: dict[str, Any]) -> bool:
        return is_unreachable(node["NodeManagerAddress"], node["NodeManagerPort"], _PROBE_SECONDS)

    detector, probes = FailureDetector(), ThreadPoolExecutor(_PROBES_AT_ONCE)
    here = ray.get_runtime_context().get_node_id()
    while True:
        nodes = {n["NodeID"]: n for n in ray.nodes() if n["Alive"]}  # type: ignore[no-untyped-call]
        if here in nodes:  # Ray has answered, and has not given up on the head's own raylet.
            pulse.beat(node_folder())
        began = time.monotonic()
        silent = dict(zip(nodes, probes.map(probe, nodes.values()), strict=True))
        for node in detector.gone(silent, began, time.monotonic()):
            logger.warning("The node %s does not answer.", nodes[node]["NodeManagerAddress"])
            ray_private.declare_node_dead(node)
        time.sleep(max(began + _ROUND_SECONDS - time.monotonic(), 0))
