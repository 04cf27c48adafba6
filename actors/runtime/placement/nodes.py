"""The machines of the Ray cluster, and how much of them is reserved."""

from typing import Any

import ray
from pydantic import BaseModel, Field

from actors.runtime import ray_private
from actors.runtime.node_environment import SLOT

_HEAD = "node:__internal_head__"
_BOOKKEEPING = ("node:", "accelerator_type:", "object_store_memory", "bundle_")


class Node(BaseModel):
    id: str
    host: str
    address: str
    alive: bool
    head: bool
    gpu_model: str | None
    resources: dict[str, float] = Field(description="`CPU`, `GPU`, `memory` in bytes, and others.")

    @property
    def cores(self) -> int:
        return max(int(self.resources.get("CPU", 1)), 1)


class Cluster(BaseModel):
    nodes: list[Node]
    total: dict[str, float]
    reserved: dict[str, float] = Field(description="What actors have asked for, not what they use.")


def describe_cluster() -> Cluster:
    """It blocks."""
    total, free = _amounts(ray.cluster_resources()), ray.available_resources()
    nodes = map(node_of, ray.nodes())  # type: ignore[no-untyped-call]
    return Cluster(
        nodes=sorted(nodes, key=lambda n: (not n.alive, not n.head, n.host)),
        total=total,
        reserved={name: max(amount - free.get(name, 0), 0) for name, amount in total.items()},
    )


def agent_nodes() -> list[Node]:
    """The live nodes that have slots, and so run agents and an ingress. It blocks."""
    nodes = map(node_of, ray.nodes())  # type: ignore[no-untyped-call]
    return [node for node in nodes if node.alive and node.resources.get(SLOT)]


def reserved_by_node(nodes: list[Node]) -> dict[str, dict[str, float]]:
    """How much actors have asked for of each resource that they have asked for. It blocks."""
    available = ray_private.available_resources_by_node()
    return {
        node.id: {
            name: used
            for name, amount in node.resources.items()
            if (used := amount - available.get(node.id, node.resources).get(name, 0)) > 0
        }
        for node in nodes
    }


def node_of(record: dict[str, Any]) -> Node:
    resources = record["Resources"]
    models = (name.partition(":")[2] for name in resources if name.startswith("accelerator_type:"))
    return Node(
        id=record["NodeID"],
        host=record["NodeManagerHostname"],
        address=record["NodeManagerAddress"],
        alive=record["Alive"],
        head=_HEAD in resources,
        gpu_model=next(models, None),
        resources=_amounts(resources),
    )


def _amounts(resources: dict[str, float]) -> dict[str, float]:
    """Without what Ray adds for itself, such as a placement group's copy of each resource."""
    return {
        name: amount
        for name, amount in resources.items()
        if not name.startswith(_BOOKKEEPING) and "_group_" not in name
    }
