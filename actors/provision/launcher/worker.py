"""What a fork does from the moment that it takes a request until it exits."""

import atexit
import contextlib
import os
import signal
import socket
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import NoReturn

from actors.provision.launcher import LauncherFiles
from actors.provision.launcher.doze import Doze, wake_all
from actors.runtime import ray_private
from actors.runtime.placement import spawner

HOST_MODULE = "actors.runtime.host_actor"

_HIGHEST_OOM_SCORE = "1000"


def run_worker(script_pid: int, files: LauncherFiles, *, new_interpreter: bool) -> NoReturn:
    """Become the Ray worker that the raylet asked the script to start."""
    status = 0
    try:
        command = _take_over(script_pid, files)
        idle = socket.socket(socket.AF_UNIX)
        idle.connect_ex(str(files.idle))
        if new_interpreter:
            idle.set_inheritable(True)  # The pool must still count this worker as idle.
            program = command[command.index(str(files.script)) + 1 :]
            os.execv(program[0], program)
        _reseed()
        doze = Doze(files.alarm)
        ray_private.between_polls(doze.nap)
        spawner.before_start.append(partial(wake_all, files.alarm))
        main_loop = ray_private.connect_worker(command, partial(_begin_actor, idle), doze.end)
        # Ray writes each piece as it comes, which would mix the lines of different agents.
        sys.stdout = sys.stderr = open(  # noqa: SIM115
            1, "w", buffering=1, errors="backslashreplace", closefd=False
        )
        main_loop()
    except SystemExit:
        pass
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        # Tearing the interpreter down would copy every shared page, only to free it.
        os._exit(status)


def _begin_actor(idle: socket.socket, actor_class: type) -> None:
    idle.close()
    # A host gets Ray calls only while it starts. Its agents' messages come over direct sockets.
    if actor_class.__module__ == HOST_MODULE:
        ray_private.poll_slowly_when_idle(after=2, seconds=0.2)
    else:
        ray_private.pace_serve_controller(actor_class)


def _take_over(pid: int, files: LauncherFiles) -> list[str]:
    """Copy the variables that the raylet gave the script, kill it, and return its command."""
    try:
        command, variables = _read(pid, "cmdline"), _read(pid, "environ")
    except OSError:
        sys.exit()
    if str(files.script) not in command:
        sys.exit()  # The raylet gave up waiting, and another process may have the pid by now.
    os.kill(pid, signal.SIGKILL)

    for name, _, value in (variable.partition("=") for variable in variables):
        if name.startswith(("RAY_", "SPT_")):
            os.environ.setdefault(name, value)
    # When memory runs out, the kernel should kill a worker and not Redis. Ray does the same.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(_HIGHEST_OOM_SCORE)
    return command


def _read(pid: int, part: str) -> list[str]:
    return os.fsdecode(Path(f"/proc/{pid}/{part}").read_bytes()).split("\0")[:-1]


def _reseed() -> None:
    """Give each fork its own random numbers. Python does that for `random`, but not for these."""
    for name in ("numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()
