"""The process that starts Ray, deploys the app on Serve, and then stays as the job's driver.

It reads two pickles from standard input: the arguments of `_start`, and later that of
`serve_tasks.deploy`. On standard output it reports Ray's address and, if it exits, why.
"""

import os
import pickle
import threading
from pathlib import Path
from typing import TextIO

import ray

from actors.errors import SetupError
from actors.provision.launcher import CAN_FORK, LauncherFiles
from actors.provision.launcher.pool import WorkerPool
from actors.provision.local import SETUP_ERROR, ray_settings, runtime_envs, serve_tasks
from actors.runtime import ray_private
from actors.runtime.node_environment import SLOT


def _start(temp_dir: Path, files: LauncherFiles, slots: int) -> ray_private.RayProcesses:
    pool = WorkerPool(files)
    if CAN_FORK:
        runtime_envs.start_agent_on_demand(temp_dir / "runtime-env-wanted")
    node = ray_private.RayProcesses(
        temp_dir, files.script, {SLOT: slots}, dict(ray_settings.ONE_MACHINE_CONFIG)
    )
    ray_private.skip_library_serializers()
    ray.init(node.address, log_to_driver=False)
    if CAN_FORK:
        threading.Thread(target=pool.keep_filled, args=[node.worker_starter()], daemon=True).start()
    return node


def _end_when_ray_does(node: ray_private.RayProcesses, reports: TextIO) -> None:
    print(f"its {node.wait_until_one_ends()} process ended", file=reports)
    os._exit(1)


def main() -> None:
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    from_parent = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        node = _start(*pickle.load(from_parent))
        print(node.address, file=reports)
        threading.Thread(target=_end_when_ray_does, args=[node, reports], daemon=True).start()
        serve_tasks.run_in_worker(serve_tasks.deploy, *pickle.load(from_parent))
        from_parent.read()  # This returns when the parent is about to end everything.
        serve_tasks.run_in_worker(serve_tasks.close_gateway)
    except EOFError:
        pass
    except SetupError as error:
        print(f"{SETUP_ERROR}{error}", file=reports)
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=reports)
    os._exit(0)


if __name__ == "__main__":
    main()
