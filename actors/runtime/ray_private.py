"""Every use of Ray's private API. This code is written for the minor version that Roost pins.

Each hook looks up the name that it replaces or calls, so it raises if Ray has moved that name.
"""

# Ray's private parts are untyped, generated or wrongly typed.
# mypy: disable-error-code="no-untyped-call, attr-defined, arg-type"

import atexit
import ctypes
import importlib
import itertools
import json
import re
import runpy
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import _raylet
from ray._private import services, state
from ray._private.function_manager import FunctionActorManager
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray._private.worker import Worker
from ray.experimental import internal_kv
from ray.util import serialization_addons
from ray.util.annotations import RayDeprecationWarning

LOOPBACK = "127.0.0.1"

# This can be small, because agents' messages and data do not pass through Ray.
_OBJECT_STORE_BYTES = 256_000_000
_CHECK_SECONDS = 0.5
_HURRY_SECONDS = 2
_HURRIED_STEP_SECONDS = 0.01
_YEAR_SECONDS = 365 * 24 * 3600


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def keep_replica_on_loopback() -> None:
    """If the node listens on loopback only, make this replica's gRPC port do the same.

    Serve would open that port on every interface. Call this from the replica's `__init__`.
    """
    if ray.util.get_node_ip_address() == LOOPBACK:
        _wrap(
            importlib.import_module("ray.serve._private.replica"),
            "add_port_to_grpc_server",
            lambda add_port, server, _: add_port(server, f"{LOOPBACK}:0"),
        )


def with_version(deployment: Any, version: str) -> Any:
    """Serve replaces a deployment's replicas on every run, unless its version stays the same."""
    return deployment.options(version=version, _internal=True)


def node_types() -> dict[str, str]:
    """Return the type of each node that the autoscaler manages, by address."""
    status = json.loads(internal_kv._internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}")
    return status.get("autoscaler_report", {}).get("node_type_mapping") or {}


def available_resources_by_node() -> dict[str, dict[str, float]]:
    return dict(state.available_resources_per_node())


def actor_id(handle: Any) -> str:
    """Return the id of a handle's actor. Unlike a name, an id is never given to another actor."""
    return str(handle._actor_id.hex())


def connect(head_address: str, own_ip: str) -> None:
    """Join a cluster as a driver. Given `own_ip`, Ray does not look for this machine's address."""
    ray.init(head_address, _node_ip_address=own_ip, namespace="roost", log_to_driver=False)
    atexit.register(_skip_grpc_cleanup)


def _skip_grpc_cleanup() -> None:
    """With TLS, gRPC delays a driver's exit by 2 s and prints an error, since Ray never stops it.

    C runs exit handlers after Python has finished, newest first. This one exits with the status.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


def kv_get(key: str) -> bytes | None:
    """Read from Ray's key-value store, which every process of the cluster shares."""
    value: bytes | None = internal_kv._internal_kv_get(key, namespace="roost")
    return value


def kv_put(key: str, value: bytes) -> None:
    internal_kv._internal_kv_put(key, value, namespace="roost")


def declare_node_dead(node: str) -> None:
    """Make Ray treat the node as dead: it ends the node's actors and places no more there."""
    from ray._private.grpc_utils import init_grpc_channel
    from ray.core.generated import common_pb2, gcs_service_pb2, gcs_service_pb2_grpc

    death = common_pb2.NodeDeathInfo(
        reason=common_pb2.NodeDeathInfo.UNEXPECTED_TERMINATION,
        reason_message="Its machine does not answer.",
    )
    request = gcs_service_pb2.UnregisterNodeRequest(
        node_id=bytes.fromhex(node), node_death_info=death
    )
    cluster = ray._private.worker.global_worker.gcs_client.cluster_id.hex()
    address = ray.get_runtime_context().gcs_address
    with init_grpc_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        store = gcs_service_pb2_grpc.NodeInfoGcsServiceStub(channel)
        store.UnregisterNode(request, metadata=[("ray_cluster_id", cluster)])


def aws_provider() -> Any:
    """Return the class of Ray's provider for AWS, which needs boto3."""
    from ray.autoscaler._private.providers import _get_node_provider_cls

    return _get_node_provider_cls({"type": "aws"})


def node_provider(config: dict[str, Any]) -> Any:
    """Return the provider of machines that a cluster's launch configuration names."""
    from ray.autoscaler._private.providers import _get_node_provider

    return _get_node_provider(config["provider"], config["cluster_name"])


def start_autoscaler_through(module: str) -> None:
    """Have a head run this module where it would run Ray's autoscaler, with the same arguments."""

    def start(original: Callable[..., Any], command: list[str], *args: Any, **kw: Any) -> Any:
        if args[:1] == ("monitor",):
            command = [command[0], "-u", "-P", "-m", module, *command[3:]]
        return original(command, *args, **kw)

    _wrap(services, "start_ray_process", start)


def run_autoscaler(may_act: Callable[[Any], bool], may_remove: Callable[[str], bool]) -> None:
    """Run Ray's autoscaler with this process's arguments.

    Before each round, `may_act` gets its provider. `may_remove` gets a machine's address.
    """
    from ray.autoscaler._private.autoscaler import StandardAutoscaler

    def update(original: Callable[..., None], self: Any) -> None:
        if may_act(self.provider):
            original(self)

    def remove(original: Callable[..., None], self: Any, node: str, *args: Any) -> None:
        if may_remove(self.provider.internal_ip(node)):
            original(self, node, *args)
        else:
            self.num_failed_updates.pop(node, None)  # Or it would never be updated again.

    _wrap(StandardAutoscaler, "_update", update)
    _wrap(StandardAutoscaler, "schedule_node_termination", remove)
    runpy.run_module("ray.autoscaler._private.monitor", run_name="__main__")


class RayProcesses:
    """Starts a raylet and, on a head, Ray's control store (GCS), as children of this process.

    It starts no metrics agent, log monitor or dashboard. The dashboard probes cloud metadata
    addresses even when it is turned off. The raylet starts each worker by running `worker_script`
    with the worker's command as its arguments. `options` are passed to Ray's `RayParams`. Without
    any, this is a head on loopback with no autoscaler.
    """

    def __init__(
        self,
        temp_dir: Path | None,
        worker_script: Path,
        resources: dict[str, float],
        system_config: dict[str, Any],
        **options: Any,
    ) -> None:
        def start(original: Callable[..., Any], command: list[str], *args: Any, **kw: Any) -> Any:
            if command[0] == services.RAYLET_EXECUTABLE:
                command = _adapt_raylet_command(command, worker_script)
            # Given an address, the autoscaler would serve its metrics there, to anyone.
            command = [flag for flag in command if not flag.startswith("--monitor-ip=")]
            return original(command, *args, **kw)

        _wrap(services, "start_ray_process", start)
        _wrap(Node, "start_api_server", lambda *args, **kwargs: None)
        # Ray would import all that the dashboard needs, only to see whether it is installed.
        _wrap(ray._private.utils, "get_dashboard_dependency_error", lambda _: None)
        parameters = RayParams(
            temp_dir=str(temp_dir) if temp_dir else None,
            resources=resources,
            object_store_memory=_OBJECT_STORE_BYTES,
            include_log_monitor=False,
            _system_config=system_config,
            **{"node_ip_address": LOOPBACK, "no_monitor": True, **options},
        )
        head = "gcs_address" not in options
        self._node = Node(parameters, head, shutdown_at_exit=False, ray_init_cluster=not options)
        self.address: str = self._node.address

    def wait_until_one_ends(self) -> str:
        """Block until one of the processes has ended, and return its name."""
        while not (dead := self._node.dead_processes()):
            time.sleep(_CHECK_SECONDS)
        return str(dead[0][0])

    def worker_starter(self) -> Callable[[], None]:
        """Return a function that asks the raylet to start one idle worker for this job."""
        from ray._private.grpc_utils import init_grpc_channel
        from ray.core.generated import common_pb2, node_manager_pb2, node_manager_pb2_grpc

        address = f"{LOOPBACK}:{self._node.node_manager_port}"
        channel = init_grpc_channel(address, [("grpc.enable_http_proxy", 0)])
        raylet = node_manager_pb2_grpc.NodeManagerServiceStub(channel)
        request = node_manager_pb2.PrestartWorkersRequest(
            language=common_pb2.Language.PYTHON,
            job_id=bytes.fromhex(ray.get_runtime_context().get_job_id()),
            keep_alive_duration_secs=_YEAR_SECONDS,
            num_workers=1,
        )
        return lambda: raylet.PrestartWorkers(request)


def _adapt_raylet_command(command: list[str], worker_script: Path) -> list[str]:
    values = dict(flag.partition("=")[::2] for flag in command[1:])
    script = subprocess.list2cmdline(["/bin/sh", worker_script])
    changes = {
        "--python_worker_command": f"{script} {values['--python_worker_command']}",
        # The raylet must be given some process here. This one waits until the raylet ends.
        "--dashboard_agent_command": '/bin/sh -c "read line"',
    }
    for port in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
        name = getattr(_raylet, f"{port}_PORT_NAME")
        _raylet.persist_port(values["--session_dir"], values["--node_id"], name, -1)  # "not in use"
    kept = [flag for flag in command if flag.partition("=")[0] not in changes]
    return kept + [f"{name}={value}" for name, value in changes.items()]


def skip_library_serializers() -> None:
    """For a process that sends only plain values. Ray would import pydantic and Starlette."""
    _wrap(serialization_addons, "apply", lambda *_: None)


def hold_back_runtime_env_agent(pipe: Path, port: int) -> Callable[[], int]:
    """Have the raylet's agent for runtime environments start only once the named pipe has a line.

    The raylet calls `port` instead. The result waits for the agent's own port, and returns it.
    """
    wait = subprocess.list2cmdline(["/bin/sh", "-c", 'read line <"$0"; exec "$@"', pipe])
    flags: dict[str, str] = {}

    def start_raylet(original: Callable[..., Any], *args: Any, **kw: Any) -> Any:
        return original(*args, **kw | {"runtime_env_agent_port": port})

    def start(original: Callable[..., Any], command: list[str], *args: Any, **kw: Any) -> Any:
        if command[0] == services.RAYLET_EXECUTABLE:
            flags.update(flag.partition("=")[::2] for flag in command[1:])
            name, port_flag = "--runtime_env_agent_command=", "--runtime-env-agent-port="
            command = [
                flag.replace(name, f"{name}{wait} ").replace(f"{port_flag}{port}", f"{port_flag}0")
                for flag in command
            ]
        return original(command, *args, **kw)

    _wrap(services, "start_raylet", start_raylet)
    _wrap(services, "start_ray_process", start)
    return lambda: _raylet.wait_for_persisted_port(
        flags["--session_dir"], flags["--node_id"], _raylet.RUNTIME_ENV_AGENT_PORT_NAME
    )


WORKER_MODULES = (
    "ray._private.workers.default_worker",
    "ray.serve._private.controller",
    "ray.serve._private.replica",
    # Ray imports these for the first value that it serializes.
    "pydantic.v1",
    "ray._common.pydantic_compat",
    "ray._private.arrow_serialization",
)
"""Modules to import before forking, so that a worker's first caller does not wait for them."""


def compile_worker_patterns() -> None:
    """Fill `re`'s cache with the patterns that each new actor would compile."""
    from ray._private.accelerators import get_all_accelerator_resource_names

    for name in get_all_accelerator_resource_names():
        re.compile(f"^{name}_group_[0-9A-Za-z]+$")


def connect_worker(
    command: Sequence[str], on_actor: Callable[[type], None], on_work: Callable[[], None]
) -> Callable[[], None]:
    """Make this process the worker that `command` would have started, and return its main loop.

    When Ray gives the worker an actor, `on_actor` gets its class before the actor is created.
    `on_work` is called before its first task or actor runs.
    """
    from ray._private.workers import default_worker

    def load(original: Callable[..., type], *args: object) -> type:
        FunctionActorManager.load_actor_class = original  # type: ignore[method-assign]
        actor_class = original(*args)
        on_actor(actor_class)
        return actor_class

    def look_up(original: Callable[..., Any], *args: Any, **kw: Any) -> Any:
        FunctionActorManager.get_execution_info = original  # type: ignore[method-assign]
        on_work()
        return original(*args, **kw)

    _wrap(FunctionActorManager, "load_actor_class", load)
    _wrap(FunctionActorManager, "get_execution_info", look_up)
    # Ray disassembles each actor class for this, 50 ms for one of Serve's, and never reads it.
    _wrap(FunctionActorManager, "compute_collision_identifier", lambda *_: b"")
    # Ray calls its own deprecated functions, and would warn the app's author about it.
    warnings.filterwarnings("ignore", category=RayDeprecationWarning, module=r"ray\.")
    arguments = command[command.index(default_worker.__file__) + 1 :]
    arguments = [flag for flag in arguments if not flag.startswith("--language=")]
    _, worker = default_worker.initialize_default_worker(arguments)
    main_loop: Callable[[], None] = worker.main_loop
    return main_loop


def between_polls(pause: Callable[[], object]) -> None:
    """Make this worker call `pause` between two looks for Ray calls, in place of any earlier one.

    Ray's main loop wakes 100 times a second to check for signals. That is most of what an idle
    actor costs, and each check takes the GIL from the actor's own thread. Ray has no setting for
    the rate, but each check calls `sys.is_finalizing`, so Ray is given a version that pauses.
    """
    main_loop = Worker.main_loop.__code__

    class SlowSys:
        def is_finalizing(self) -> bool:
            # Ray also calls this from `ray.get`, which must not be slowed.
            caller = sys._getframe().f_back
            if caller and caller.f_code is main_loop:
                pause()
            return sys.is_finalizing()

        def __getattr__(self, name: str) -> object:
            return getattr(sys, name)

    _raylet.sys = SlowSys()


def poll_slowly_when_idle(
    after: float, seconds: float, is_idle: Callable[[], bool] = lambda: True
) -> None:
    """After `after` seconds, make this worker look for Ray calls only once every `seconds`."""
    start = time.monotonic() + after

    def pause() -> None:
        if time.monotonic() > start and is_idle():
            time.sleep(seconds)

    between_polls(pause)


def pace_serve_controller(actor_class: type) -> None:
    """If this worker is to be Serve's controller on one machine, fit its loop to its work.

    The loop takes a step ten times a second. That slows a start, which needs several steps, and is
    half of what an idle server costs. Once the ingress runs and there are no models to scale, a
    step has only to send a health check, and the next one to read the answer.
    """
    controller = importlib.import_module("ray.serve._private.controller")
    if actor_class.__module__ != controller.__name__ or ray.util.get_node_ip_address() != LOOPBACK:
        return
    usual, resting = controller.CONTROL_LOOP_INTERVAL_S, False
    rests = itertools.cycle([usual, 1 - usual])
    hurry_until = time.monotonic() + _HURRY_SECONDS

    async def step(original: Callable[..., Any], self: Any, *args: Any) -> None:
        nonlocal resting
        await original(self, *args)
        apps = self.application_state_manager.list_app_statuses().values()
        resting = [app.status for app in apps] == ["RUNNING"]
        busy = _HURRIED_STEP_SECONDS if time.monotonic() < hurry_until else usual
        controller.CONTROL_LOOP_INTERVAL_S = next(rests) if resting else busy

    _wrap(actor_class, "run_control_loop_step", step)
    poll_slowly_when_idle(_HURRY_SECONDS, 0.2, lambda: resting)


def logs_folder() -> Path:
    """Where Ray keeps this node's logs."""
    node: Any = ray._private.worker.global_worker.node
    return Path(node.get_logs_dir_path())
