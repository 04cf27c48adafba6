"""The process that has imported everything, and from which each Ray worker is forked.

It must not have a second thread, because a fork would lose it. It must not have a file or socket
that a library opened, because all forks would share it. So it runs none of the app's own code.

It reads one line of library names from standard input, and stops forking when that input is closed.
"""

import contextlib
import gc
import importlib
import os
import select
import signal
import sys
import time
from pathlib import Path

from actors.provision.launcher import READY, REQUEST_BYTES, LauncherFiles
from actors.provision.launcher.worker import HOST_MODULE, run_worker
from actors.runtime import ray_private

ROOST_MODULES = (
    *(HOST_MODULE, "serve_app", "actors.provision.local.serve_tasks"),
    # An agent's first reply would import these.
    *("actors.features.ai.client", "httpx2", "httpcore2", "actors.agent.dispatch.http_handlers"),
    "actors.storage.sqlite.database",
    *("genai_prices.data", "anyio._backends._asyncio", "actors.observability.exporter"),
)
_CHAT, _MODEL_LOOP = "actors.features.chat.reply", "actors.features.chat.generation.loop"
"""The loop takes half a second and 30 MB to import, so it is left out for an app with no chat."""
_STDIN = 0
_CANNOT_FORK = (
    "A thread or a file was left open by the time {} was imported, so agents cannot be forked. "
    "Each will take longer to start, and more memory."
)


def main() -> None:
    files = LauncherFiles(Path(sys.argv[1]))
    # Serve imports PyArrow if it is installed, and its allocator would start a thread.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    # Collecting would slow the imports, and leave gaps in memory that make forks copy more pages.
    gc.disable()
    with os.fdopen(os.dup(1), "w", buffering=1) as reports:
        os.dup2(2, 1)
        needed = (*ray_private.WORKER_MODULES, *ROOST_MODULES)
        unsafe = next((name for name in needed if not _import_safely(name)), None)
        libraries = sys.stdin.readline().split()
        if _CHAT in libraries:
            libraries.append(_MODEL_LOOP)
        if unsafe:
            print(_CANNOT_FORK.format(unsafe), file=sys.stderr, flush=True)
        for name in () if unsafe else libraries:
            print(name, file=reports)
            if not _import_safely(name):
                os._exit(1)
        print(READY, file=reports)

    ray_private.compile_worker_patterns()
    # Frozen objects are never scanned, so their pages stay shared between the forks.
    gc.freeze()
    gc.enable()
    _keep_a_spare(files, new_interpreter=bool(unsafe))


def _import_safely(name: str) -> bool:
    """Try to import a module, and return whether this process is still safe to fork."""
    if name in sys.modules:
        return True
    open_before = _count("fd")
    with contextlib.suppress(Exception):  # A worker that needs it will get the same error.
        importlib.import_module(name)
    return _count("fd") <= open_before and _has_one_thread()


def _has_one_thread() -> bool:
    if _count("task") > 1:
        # Some pools, such as that of NumPy's BLAS, stop themselves at a fork and start on demand.
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        deadline = time.monotonic() + 1
        while _count("task") > 1 and time.monotonic() < deadline:
            time.sleep(0.005)
    return _count("task") == 1


def _count(kind: str) -> int:
    return len(list(Path("/proc/self", kind).iterdir()))


def _keep_a_spare(files: LauncherFiles, *, new_interpreter: bool) -> None:
    """Always have one fork waiting for the next request."""
    requests = os.open(files.requests, os.O_RDONLY | os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the workers.
    while not _is_readable(_STDIN):
        taken, waiting = os.pipe()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            script = _next_request(requests)
            for descriptor in (requests, taken, waiting):
                os.close(descriptor)
            os.dup2(null := os.open(os.devnull, os.O_RDONLY), _STDIN)
            os.close(null)
            run_worker(script, files, new_interpreter=new_interpreter)
        os.close(waiting)
        os.read(taken, 1)
        os.close(taken)
    with contextlib.suppress(ChildProcessError):
        os.wait()
    os._exit(0)


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])


def _next_request(requests: int) -> int:
    """Return the pid of a script that wants a worker, or exit if the warm process is retired."""
    while _STDIN not in select.select([requests, _STDIN], [], [])[0]:
        # While one warm process replaces another, both spares wake and one of them reads it.
        with contextlib.suppress(BlockingIOError):
            if request := os.read(requests, REQUEST_BYTES):
                return int(request)
    os._exit(0)


if __name__ == "__main__":
    main()
