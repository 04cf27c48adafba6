"""Makes a release the one that serves. It runs on the head, connected to Ray.

Ingresses and hosts follow the build that Redis names. If the settings or the packages change too,
Ray Serve replaces the ingresses.
"""

import asyncio
import time
from contextlib import closing
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.app import as_app
from actors.errors import RoostError, SetupError
from actors.runtime import control_plane
from actors.runtime.builds import bundles, current
from actors.runtime.builds.snapshot import Build
from actors.runtime.placement.nodes import Node, agent_nodes
from actors.settings import Settings

LOG_LEVEL = "WARNING"
"""Serve's, at which the head's log says why it replaces an ingress."""

_PREPARE_SECONDS = 600
_SWITCH_SECONDS = 120
_POLL_SECONDS = 0.1


def serving_nodes() -> list[Node]:
    """The nodes that are to have an ingress."""
    emptied = control_plane.drain_plan().emptied
    return [node for node in agent_nodes() if node.id not in emptied]


def _try_build(settings: Settings, build: Build) -> str:
    async def load() -> None:
        store = current.open_store(settings, build.app_name)
        here = await bundles.bring_here(store, build)
        as_app(here.load()).check(here.root)

    try:
        asyncio.run(load())
    except (Exception, SystemExit) as error:
        return str(error) if isinstance(error, RoostError) else f"{type(error).__name__}: {error}"
    return ""


async def prepare(settings: Settings, build: Build) -> None:
    """Have every node fetch, install and import the build, which takes no traffic yet."""
    task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_try_build)
    attempts = {
        node.address: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
        ).remote(settings, build)
        for node in serving_nodes()
    }
    for address, attempt in attempts.items():
        try:
            problem = await asyncio.wait_for(asyncio.ensure_future(attempt), _PREPARE_SECONDS)
        except TimeoutError:
            problem = f"It did not finish in {_PREPARE_SECONDS} s."
        except RayError as error:
            problem = str(error)
        if problem:
            raise SetupError(f"The app does not load on the node {address}: {problem}")


async def switch(desired: control_plane.DesiredState, build: Build) -> None:
    """Return once every node serves the build. Agents move to it between their turns."""
    for node in serving_nodes():
        control_plane.report_failure(node.id, desired.generation, "")
    await announce(desired, build)
    with closing(current.open_store(desired.settings, desired.app_name)) as store:
        number, deadline = await current.current_number(store), time.monotonic() + _SWITCH_SECONDS
    while behind := nodes_behind(desired, number):
        for address, failure in behind.items():
            if failure:
                raise SetupError(f"The ingress cannot start on the node {address}: {failure}")
        if time.monotonic() > deadline:
            raise SetupError(f"{', '.join(behind)} did not serve it in {_SWITCH_SECONDS} s.")
        await asyncio.sleep(_POLL_SECONDS)


async def announce(desired: control_plane.DesiredState, build: Build) -> None:
    # The desired state is set first, so that the hosts of this build start with its settings.
    control_plane.set_desired_state(desired)
    await current.publish(desired.settings, build)


def nodes_behind(desired: control_plane.DesiredState, number: int) -> dict[str, str]:
    """The addresses of the nodes that do not serve that build, each with its failure, if any."""
    return {
        node.address: control_plane.failure(node.id, desired.generation)
        for node in serving_nodes()
        if control_plane.node_report(node.id).serving != (desired.generation, number)
    }
