"""Runs Ray's autoscaler on whichever node is the head.

Ray knows the head from `ray up`: by its address on SSH machines, and by its tags in a cloud. A
head that has taken over changes those, so that the old head counts as a worker, and so that
`ray up`, `ray exec` and `roost deploy` find the new one in a cloud.
"""

import json
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray.autoscaler import tags

from actors.provision.cluster.handover import HEAD_TAGS, LAUNCH_CONFIG
from actors.provision.cluster.membership import members_to_keep
from actors.provision.files import write_private
from actors.runtime import ray_private
from actors.runtime.node_environment import ADDRESS_VARIABLE, node_folder

_ROLE_TAGS = (
    tags.TAG_RAY_NODE_KIND,
    tags.TAG_RAY_NODE_NAME,
    tags.TAG_RAY_USER_NODE_TYPE,
    tags.TAG_RAY_LAUNCH_CONFIG,
)
_SETTLE_SECONDS = 30
"""A new head's autoscaler sets up SSH machines again. First they get time to serve the app."""


def machines(config_file: Path) -> list[str]:
    """The addresses of the machines that the cluster may have."""
    config = json.loads(config_file.read_text())
    if "worker_ips" in config["provider"]:
        return [_resolve(each) for each in config["provider"]["worker_ips"]]
    provider = ray_private.node_provider(config)
    return list(filter(None, map(provider.internal_ip, provider.non_terminated_nodes({}))))


def with_head(provider: dict[str, Any], address: str) -> dict[str, Any]:
    """The `provider` section for SSH machines, with the machine at `address` as its head."""
    if "head_ip" not in provider or _resolve(provider["head_ip"]) == address:
        return provider
    others = [provider["head_ip"], *(h for h in provider["worker_ips"] if _resolve(h) != address)]
    kept = {name: value for name, value in provider.items() if name != "external_head_ip"}
    return kept | {"head_ip": address, "worker_ips": others}


def tag_as_head(provider: Any, address: str, saved: Path) -> None:
    """Swap roles with the machine that has the head's tags. They are `saved`, in case it is gone.

    With any other type or launch hash than the first head's, `ray up` would replace this machine.
    """
    nodes = provider.non_terminated_nodes({})
    roles = {
        node: {
            name: value for name, value in provider.node_tags(node).items() if name in _ROLE_TAGS
        }
        for node in nodes
    }
    own = next((node for node in nodes if provider.internal_ip(node) == address), None)
    if own is None:
        return
    heads = [node for node in nodes if roles[node][tags.TAG_RAY_NODE_KIND] == tags.NODE_KIND_HEAD]
    as_worker = {tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_WORKER}
    if own in heads:
        as_head = roles[own]
    else:
        as_worker, as_head = roles[own], {tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_HEAD}
        as_head |= roles[heads[0]] if heads else json.loads(_read(saved) or "{}")
    if _read(saved) != json.dumps(as_head):
        write_private(saved, json.dumps(as_head))
    for node in set(heads) - {own}:
        provider.set_node_tags(node, as_worker)
    if own not in heads:
        provider.set_node_tags(own, as_head | {tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE})


def _read(file: Path) -> str:
    return file.read_text() if file.exists() else ""


def _resolve(host: str) -> str:
    with suppress(OSError):
        return socket.gethostbyname(host)
    return host


def main() -> None:
    address, file = _resolve(os.environ[ADDRESS_VARIABLE]), Path.home() / LAUNCH_CONFIG
    config, acts_from, is_tagged = json.loads(file.read_text()), 0.0, False
    if (changed := with_head(config["provider"], address)) != config["provider"]:
        write_private(file, json.dumps(config | {"provider": changed}))
        acts_from = time.monotonic() + _SETTLE_SECONDS

    def may_act(provider: Any) -> bool:
        """A head that is cut off would take every node for dead, and could remove them all."""
        nonlocal is_tagged
        if members_to_keep(node_folder()) is None or time.monotonic() < acts_from:
            return False
        if not is_tagged and "head_ip" not in config["provider"]:
            tag_as_head(provider, address, Path.home() / HEAD_TAGS)
        is_tagged = True
        return True

    def may_remove(machine: str) -> bool:
        members = members_to_keep(node_folder())
        return members is not None and machine not in map(_resolve, members)

    ray_private.run_autoscaler(may_act, may_remove)


if __name__ == "__main__":
    main()
