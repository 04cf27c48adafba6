"""How a cluster's head tells the nodes what to serve, and how the nodes report back.

The messages are kept in Ray's key-value store, so they are lost when the head stops. Settings
travel this way and not through Redis, because they hold the key that encrypts secrets in Redis.
"""

import json
import os
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec

from actors.runtime import ray_private
from actors.runtime.node_environment import ADDRESS_VARIABLE, HEAD_VARIABLE, RAY_PORT
from actors.settings import Settings

_DESIRED_STATE_KEY = "orders"

T = TypeVar("T")


@dataclass(frozen=True)
class DesiredState:
    """What the head wants every node to serve."""

    app_name: str
    settings: Settings
    generation: str
    """A hash of the settings file and the packages. When it changes, ingresses are replaced."""
    libraries: list[str]

    def encode(self) -> bytes:
        """Return one line of JSON. Settings that were not given are left out, and stay unset."""
        settings = self.settings.model_dump(mode="json", exclude_unset=True)
        return json.dumps(vars(self) | {"settings": settings}).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        values = json.loads(data)
        return cls(**values | {"settings": Settings.model_validate(values["settings"])})


class DrainPlan(msgspec.Struct, frozen=True):
    draining: frozenset[str] = frozenset()
    """The nodes that the cluster does not need."""
    emptied: frozenset[str] = frozenset()
    """Those of them that have no agents left, and so no ingress either."""


class NodeReport(msgspec.Struct, frozen=True):
    serving: tuple[str, int] | None = None
    """The generation and the number of the build, if all the node's ingresses agree on them."""
    ingresses: int = 1
    """How many its load needs."""
    cores_used: float = 0
    memory: int = 0
    memory_used: int = 0


def connect() -> None:
    ray_private.connect(f"{os.environ[HEAD_VARIABLE]}:{RAY_PORT}", os.environ[ADDRESS_VARIABLE])


def desired_state() -> DesiredState | None:
    data = ray_private.kv_get(_DESIRED_STATE_KEY)
    return DesiredState.decode(data) if data else None


def set_desired_state(state: DesiredState | None) -> None:
    ray_private.kv_put(_DESIRED_STATE_KEY, state.encode() if state else b"")


def drain_plan() -> DrainPlan:
    return _read("drain", DrainPlan())


def set_drain_plan(plan: DrainPlan) -> None:
    _write("drain", plan)


def report_node(node: str, report: NodeReport) -> None:
    _write(f"node/{node}", report)


def node_report(node: str) -> NodeReport:
    return _read(f"node/{node}", NodeReport())


def report_failure(node: str, generation: str, reason: str) -> None:
    """Record why Serve could not start an ingress on the node. An empty reason clears that."""
    _write(f"failure/{node}/{generation}", reason)


def failure(node: str, generation: str) -> str:
    return _read(f"failure/{node}/{generation}", "")


def _write(key: str, value: object) -> None:
    ray_private.kv_put(key, msgspec.msgpack.encode(value))


def _read(key: str, default: T) -> T:
    data = ray_private.kv_get(key)
    return msgspec.msgpack.decode(data, type=type(default)) if data else default
