"""`roost doctor` on a cluster's head: the checks of any app, and those of the nodes."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress

import ray

from actors.ingress.admin.health import NEARLY_FULL, check_app, check_machine
from actors.observability.checks import Check, print_checks
from actors.provision.cluster import rollout
from actors.provision.cluster.redundancy import check_redundancy
from actors.provision.cluster.releases import ReleaseStore
from actors.runtime import control_plane
from actors.runtime.builds import current
from actors.runtime.node_environment import HEAD_VARIABLE, SLOT, node_folder
from actors.runtime.placement.nodes import agent_nodes
from actors.settings.loader import load_settings
from actors.storage.store import StoreUnavailable


async def report() -> None:
    checks = [*check_machine(node_folder()), _check_slots()]
    head, url = os.environ[HEAD_VARIABLE], os.environ["ROOST_REDIS_URL"]
    checks += check_redundancy(node_folder(), head, url)
    if desired := control_plane.desired_state():
        with closing(current.open_store(desired.settings, desired.app_name)) as store:
            checks += await check_app(store, desired.settings)
            with suppress(StoreUnavailable):  # `check_app` has reported that.
                checks += _check_nodes(desired, await current.current_number(store))
    else:
        checks.append(await check_unserved(ReleaseStore(load_settings(node_folder()))))
    print_checks(checks)


async def check_unserved(releases: ReleaseStore) -> Check:
    text = "No app is being served. Run `roost deploy`."
    if past := await releases.read():
        text = (
            f"The head has not yet brought back the release {past[0].build.id}. It does that by "
            "itself after it has started. If this lasts, read the head's node.log."
        )
    return Check(name="release", ok=False, text=text)


def _check_slots() -> Check:
    slots = ray.cluster_resources().get(SLOT, 0)
    taken = slots - ray.available_resources().get(SLOT, 0)
    text = f"{taken:.0f} of {slots:.0f} slots for agents are taken."
    return Check(name="slots", ok=taken < slots * NEARLY_FULL, text=text)


def _check_nodes(desired: control_plane.DesiredState, build: int) -> Iterator[Check]:
    behind, draining = rollout.nodes_behind(desired, build), control_plane.drain_plan().draining
    for node in agent_nodes():
        if failure := behind.get(node.address):
            text = f"The ingress cannot start on {node.address}: {failure}"
        elif node.address in behind:
            text = f"{node.address} does not serve the current release."
        elif node.id in draining:
            text = f"{node.address} is being drained, because the cluster does not need it."
        else:
            text = f"{node.address} serves the current release."
        yield Check(name="release", ok=node.address not in behind, text=text)
