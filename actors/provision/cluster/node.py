"""The process that runs a node's Ray and launcher. It exits if Ray does."""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable

from actors.ingress.admin import node_ingresses
from actors.provision.cluster import failure_detector, load
from actors.provision.cluster.drain import AUTOSCALER_FILE
from actors.provision.launcher.supervisor import Launcher
from actors.provision.local import ray_settings
from actors.provision.processes import ProcessGroup, python_command
from actors.runtime import control_plane, ray_private
from actors.runtime.node_environment import (
    ADDRESS_VARIABLE,
    HEAD_VARIABLE,
    RAY_PORT,
    SLOT,
    Mark,
    node_folder,
)

_POLL_SECONDS = 0.25
_STOP_SECONDS = 10
_RETRY_SECONDS = 3
_LIBRARIES_FILE = "libraries"
_RAY_LOGS = {
    "RAY_LOG_TO_STDERR": "0",
    "RAY_BACKEND_LOG_LEVEL": "warning",
    "RAY_LOGGER_LEVEL": "info",
}


def _start_ray(launcher: Launcher, is_head: bool, slots: int) -> ray_private.RayProcesses:
    options: dict[str, object] = {"node_ip_address": os.environ[ADDRESS_VARIABLE]}
    config = {}
    if is_head:
        config = ray_settings.SYSTEM_CONFIG | {"gcs_rpc_server_reconnect_timeout_s": 20}
        options["gcs_server_port"] = RAY_PORT
        if AUTOSCALER_FILE.is_file():
            options |= {"autoscaling_config": str(AUTOSCALER_FILE), "no_monitor": False}
            ray_private.start_autoscaler_through("actors.provision.cluster.autoscaler")
    else:
        options["gcs_address"] = f"{os.environ[HEAD_VARIABLE]}:{RAY_PORT}"
    return ray_private.RayProcesses(None, launcher.files.script, {SLOT: slots}, config, **options)


def _slots() -> int:
    declared = json.loads(os.environ.get("RAY_OVERRIDE_RESOURCES") or "{}").get(SLOT)
    if declared is not None:
        return int(declared)
    return int(os.environ.get("ROOST_ACTORS_PER_NODE") or ray_settings.actors_that_fit())


def _end_when_ray_does(processes: ray_private.RayProcesses) -> None:
    print(f"Ray's {processes.wait_until_one_ends()} process ended.", file=sys.stderr, flush=True)
    os._exit(1)


def _recover(group: ProcessGroup, variables: dict[str, str]) -> None:
    """Serve the latest release again. This retries, because Redis may not be reachable yet."""
    command = python_command("actors.cli", "node", "recover")
    while group.start(command, env=variables).wait():
        time.sleep(_RETRY_SECONDS)


def _keep_running(work: Callable[[], None]) -> None:
    """Run `work` on a thread, and start it again whenever it fails, as a call to Ray may."""

    def run() -> None:
        while True:
            try:
                work()
            except Exception:
                traceback.print_exc()
            time.sleep(_RETRY_SECONDS)

    threading.Thread(target=run, daemon=True).start()


def _keep_ingresses_running() -> None:
    # Serve is slow to import, and only the head needs it.
    from actors.provision.cluster.ingress_scaler import keep_ingresses_running

    keep_ingresses_running()


def _last_libraries() -> list[str]:
    """Those of the release that this node served before it restarted, and will likely serve."""
    file = node_folder() / _LIBRARIES_FILE
    return file.read_text().split() if file.exists() else []


def _follow_the_head(launcher: Launcher) -> None:
    reporter, preloaded = load.NodeReporter(), None
    while True:
        if desired := control_plane.desired_state():
            if desired.libraries != preloaded:
                launcher.preload(preloaded := desired.libraries)
                with contextlib.suppress(OSError):
                    (node_folder() / _LIBRARIES_FILE).write_text(" ".join(preloaded))
            Mark.DRAINING.set(reporter.node in control_plane.drain_plan().draining)
            reporter.step(desired.settings.target_load)
        time.sleep(_POLL_SECONDS)


def _stop_ingresses() -> None:
    """Have them close their sockets in order. This works with no head too."""
    Mark.STOPPING.set(True)
    deadline = time.monotonic() + _STOP_SECONDS
    while node_ingresses.others() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    variables, slots = dict(os.environ), _slots()
    is_head = variables[HEAD_VARIABLE] == variables[ADDRESS_VARIABLE]
    if not is_head:
        # Ray checks the head's certificate, which cannot know the names that others give the head.
        head = socket.gethostbyname(variables[HEAD_VARIABLE])
        variables[HEAD_VARIABLE] = os.environ[HEAD_VARIABLE] = head
    os.environ.update(_RAY_LOGS)
    node_ingresses.forget_all()
    for mark in Mark:
        mark.set(False)
    with ProcessGroup() as group, Launcher(group, variables, _RAY_LOGS) as launcher:
        launcher.preload(_last_libraries())
        processes = _start_ray(launcher, is_head, slots)
        threading.Thread(target=_end_when_ray_does, args=[processes], daemon=True).start()
        control_plane.connect()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray replaced the handler.
        if is_head:
            threading.Thread(target=_recover, args=[group, variables], daemon=True).start()
            _keep_running(_keep_ingresses_running)
            _keep_running(failure_detector.watch_nodes)
            _keep_running(load.keep_sizing_the_cluster)
        if slots:
            _keep_running(lambda: _follow_the_head(launcher))
        (node_folder() / "ready").touch()
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(_POLL_SECONDS)
        _stop_ingresses()
    os._exit(0)


if __name__ == "__main__":
    main()
