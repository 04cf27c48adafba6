"""What provisioning sets up on a node, and the runtime's processes then rely on."""

import os
import re
from enum import Enum
from pathlib import Path
from typing import NamedTuple

FOLDER_VARIABLE = "ROOST_NODE_FOLDER"
ADDRESS_VARIABLE = "ROOST_NODE_IP"
HEAD_VARIABLE = "ROOST_NODE_HEAD"
RAY_PORT = 6379

SLOT = "roost_slot"
"""The Ray resource that says how many agents a node can run in actors of their own."""

NODE_LABEL = "ray.io/node-id"
"""The label that Ray gives each node, with its id."""

STANDBY = "roost_standby"
"""The Ray resource that marks a type of node as fit to keep Redis and to become the head."""

SHARED_STORE = "must be a bucket, or the absolute path of a folder that all nodes share"


def on_a_node() -> bool:
    """Whether this process runs on a node of a cluster. All three variables are set there."""
    return FOLDER_VARIABLE in os.environ


def node_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or Path.home() / ".roost-node")


class TlsFiles(NamedTuple):
    """PEM files with which nodes prove to each other that they belong to one cluster."""

    authority: Path
    certificate: Path
    key: Path


def tls_files(folder: Path) -> TlsFiles:
    """Where the node that has this folder keeps them."""
    return TlsFiles(*(folder / "tls" / name for name in ("authority.crt", "node.crt", "node.key")))


class Mark(Enum):
    """What a node tells its own processes. Each is a file, which costs little to look for."""

    DRAINING = "draining"
    STOPPING = "stopping"

    def is_set(self) -> bool:
        return on_a_node() and (node_folder() / self.value).exists()

    def set(self, on: bool) -> None:
        if on:
            (node_folder() / self.value).touch()
        else:
            (node_folder() / self.value).unlink(missing_ok=True)


def node_memory() -> int:
    import psutil  # The command line imports this module, and has to start quickly.

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _cgroups())])


def node_memory_used() -> int:
    """How much of `node_memory` is not available. Cached files do not count as used."""
    import psutil

    free = [psutil.virtual_memory().available, *(limit - used for limit, used in _cgroups())]
    return max(node_memory() - min(free), 0)


def _cgroups(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> list[tuple[int, int]]:
    """The memory limit and use of this process's control groups and those above them, v1 or v2."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    found = []
    for level in {level for group in groups for level in (group, *group.parents)}:
        for folder, limit_file, usage_file, prefix in (
            (root / level, "memory.max", "memory.current", ""),
            (root / "memory" / level, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            if (limit := _read(folder / limit_file)).isdigit():
                cached = re.findall(
                    rf"^{prefix}(?:in)?active_file (\d+)", _read(folder / "memory.stat"), re.M
                )
                used = int(_read(folder / usage_file) or 0) - sum(map(int, cached))
                found.append((int(limit), used))
    return found


def _read(file: Path) -> str:
    return file.read_text().strip() if os.access(file, os.R_OK) else ""
