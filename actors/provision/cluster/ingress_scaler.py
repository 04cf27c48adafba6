"""Tells Ray Serve how many ingresses each node is to have. It runs on the head.

Each node has a Serve application of its own. With one for all, Serve would choose the nodes on
which replicas start and stop, and a rollout could leave a node's port closed.
"""

import time
from dataclasses import replace
from typing import NoReturn

from ray import serve
from ray.serve.schema import ApplicationStatusOverview

import serve_app
from actors.provision.cluster.rollout import LOG_LEVEL
from actors.runtime import control_plane
from actors.runtime.placement.nodes import agent_nodes
from inference.ray_private import delete_without_waiting
from serve_app import NodeTarget

_PREFIX = "ingress-"
_POLL_SECONDS = 0.2
_STATUS_SECONDS = 1
_RETRY_SECONDS = 3


def keep_ingresses_running() -> NoReturn:
    scaler = _IngressScaler()
    while True:
        scaler.step()
        time.sleep(_POLL_SECONDS)


class _IngressScaler:
    def __init__(self) -> None:
        self._logging = serve_app.start(LOG_LEVEL)
        self._targets: dict[str, NodeTarget] = {}
        """By the application's name."""
        self._retry_at: dict[str, float] = {}
        self._desired: control_plane.DesiredState | None = None
        self._next_look = 0.0

    def step(self) -> None:
        desired = control_plane.desired_state()
        if desired == self._desired and time.monotonic() < self._next_look:
            return
        self._desired, self._next_look = desired, time.monotonic() + _STATUS_SECONDS
        present = serve.status().applications
        wanted = _wanted(desired.generation) if desired else {}
        for name, status in present.items():
            if name.startswith(_PREFIX) and name not in wanted and status.status != "DELETING":
                delete_without_waiting(name)
        targets, runs = {}, []
        for name, target in wanted.items():
            if name in present and present[name].status == "DELETING":
                continue
            before = self._targets.get(name) if name in present else None
            if before:
                has_failed = before.generation == target.generation and self._is_due_for_retry(
                    before, present[name]
                )
                target = replace(target, attempt=before.attempt + has_failed)
            targets[name] = target
            if desired and target != before:
                application = serve_app.build_application(
                    desired.settings, desired.app_name, target
                )
                runs.append(serve.RunTarget(application, name, None, self._logging))
        if runs:
            serve.run_many(
                runs,
                wait_for_ingress_deployment_creation=False,
                wait_for_applications_running=False,
            )
        self._targets = targets

    def _is_due_for_retry(self, target: NodeTarget, status: ApplicationStatusOverview) -> bool:
        """Serve gives up after three tries, but the cause may pass, as when Redis was away."""
        deployment = status.deployments.get(serve_app.DEPLOYMENT)
        if deployment is None or deployment.status != "DEPLOY_FAILED":
            self._retry_at.pop(target.node, None)
            return False
        if target.node not in self._retry_at:
            self._retry_at[target.node] = time.monotonic() + _RETRY_SECONDS
            last_line = deployment.message.strip().rpartition("\n")[2]
            control_plane.report_failure(target.node, target.generation, last_line)
        if is_due := time.monotonic() > self._retry_at[target.node]:
            del self._retry_at[target.node]
        return is_due


def _wanted(generation: str) -> dict[str, NodeTarget]:
    emptied = control_plane.drain_plan().emptied
    return {
        _PREFIX + node.id[:12]: NodeTarget(
            node.id, generation, min(control_plane.node_report(node.id).ingresses, node.cores)
        )
        for node in agent_nodes()
        if node.id not in emptied
    }
