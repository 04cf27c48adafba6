"""Keeps a warm process running, and shows what workers print.

This process holds the pipes for requests and for output open. A request is therefore not lost when
the warm process dies or is replaced, and a worker's output always has a reader.
"""

import contextlib
import logging
import os
import re
import shlex
import subprocess
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from actors.provision.launcher import CAN_FORK, READY, REQUEST_BYTES, LauncherFiles
from actors.provision.processes import ProcessGroup, python_command

logger = logging.getLogger(__name__)

# The script inherits the raylet's variables, folder and output, and changes them to a worker's.
_PROLOGUE = """\
{variables}
cd {folder}
exec >{output} 2>&1
"""
# A worker with a runtime environment of its own, or of a special type, starts the usual way. For
# any other, the script asks for a fork, and then blocks until that fork kills it.
_FORK = """\
case "$*" in *--serialized-runtime-env-context*|*--worker-type*) exec "$@";; esac
printf %0{width}d $$ >{requests}
: <{blocker}
"""
_NO_FORK = 'exec "$@"\n'

# Lines that Ray prints for its log monitor, which Roost does not run.
_RAY_NOISE = re.compile(
    rb"^(:(job_id|actor_name|task_name):|\[.*\] logging\.cc:\d+: Set ray log level).*\n", re.M
)

_RETRY_SECONDS = 1


class Launcher:
    """Starts the workers that a raylet asks for by running `files.script`.

    Workers get `environment`. `raylet_only` names the variables that have other values in the
    raylet, which the script must reset. No worker is forked until `preload` has been called.
    """

    def __init__(
        self, group: ProcessGroup, environment: Mapping[str, str], raylet_only: Iterable[str]
    ) -> None:
        self.files = LauncherFiles(group.scratch / "launcher")
        self._group = group
        self._environment = environment
        self._raylet_only = raylet_only
        self._changed = threading.Condition()
        self._libraries: frozenset[str] | None = None
        self._closing = False

    def preload(self, libraries: Iterable[str]) -> None:
        """Start a warm process with these libraries. The old one is used until it is ready."""
        with self._changed:
            self._libraries = frozenset(libraries)
            self._changed.notify_all()

    def __enter__(self) -> Self:
        self.files.folder.mkdir(mode=0o700)
        for pipe in (self.files.requests, self.files.output, self.files.blocker, self.files.alarm):
            os.mkfifo(pipe, 0o600)
        self._requests = os.open(self.files.requests, os.O_RDWR)
        self._output = os.open(self.files.output, os.O_RDWR)
        threading.Thread(target=self._relay_output, name="output", daemon=True).start()
        self.files.script.write_bytes(os.fsencode(self._script()))
        if CAN_FORK:
            threading.Thread(target=self._supervise, name="launcher", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        os.close(self._requests)

    def _relay_output(self) -> None:
        while output := os.read(self._output, 1 << 20):
            # If the terminal is gone, output is dropped rather than left to block the workers.
            with contextlib.suppress(OSError):
                unwritten = _RAY_NOISE.sub(b"", output)
                while unwritten:
                    unwritten = unwritten[os.write(1, unwritten) :]

    def _script(self) -> str:
        variables = (
            shlex.join(["export", f"{name}={self._environment[name]}"])
            if name in self._environment
            else f"unset {name}"
            for name in self._raylet_only
        )
        return (_PROLOGUE + (_FORK if CAN_FORK else _NO_FORK)).format(
            variables="\n".join(variables),
            folder=shlex.quote(str(Path.cwd())),
            output=shlex.quote(str(self.files.output)),
            requests=shlex.quote(str(self.files.requests)),
            blocker=shlex.quote(str(self.files.blocker)),
            width=REQUEST_BYTES,
        )

    def _supervise(self) -> None:
        unsafe: set[str] = set()
        serving: _WarmProcess | None = None
        while True:
            with self._changed:
                if self._closing:
                    break
                warm = _WarmProcess(self._start_warm_process(), self._changed)
                self._changed.wait_for(lambda: self._libraries is not None or self._closing)
                wanted = self._libraries or frozenset()

            last_report = warm.load(wanted - unsafe)
            if last_report == READY:
                if serving:
                    serving.retire()
                serving = warm
                self._wait_until_outdated(warm, wanted)
            elif last_report and last_report not in unsafe:
                logger.info("Each agent imports %s by itself, as it cannot be forked.", last_report)
                unsafe.add(last_report)
            else:
                with self._changed:
                    self._changed.wait_for(lambda: self._closing, _RETRY_SECONDS)
        if serving:
            serving.retire()

    def _start_warm_process(self) -> subprocess.Popen[bytes]:
        return self._group.start(
            python_command("actors.provision.launcher.warm", self.files.folder),
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
        )

    def _wait_until_outdated(self, warm: "_WarmProcess", loaded: frozenset[str]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: warm.ended or self._libraries != loaded or self._closing)


class _WarmProcess:
    def __init__(self, process: subprocess.Popen[bytes], changed: threading.Condition) -> None:
        assert process.stdin and process.stdout
        self._stdin, self._reports = process.stdin, process.stdout
        self.ended = False

        def reap() -> None:
            process.wait()
            with changed:
                self.ended = True
                changed.notify_all()

        threading.Thread(target=reap, name="launcher-reaper", daemon=True).start()

    def load(self, libraries: Iterable[str]) -> str:
        """Have it import the libraries, and return its last report.

        That is `READY`, or the library that made it exit, or empty if it died before the first.
        """
        with contextlib.suppress(BrokenPipeError):
            self._stdin.write(f"{' '.join(sorted(libraries))}\n".encode())
            self._stdin.flush()
        report = ""
        with self._reports:
            for line in self._reports:
                if (report := line.decode().strip()) == READY:
                    return report
        self.retire()
        return report

    def retire(self) -> None:
        """Tell it to stop forking. It exits when the last of its workers has ended."""
        with contextlib.suppress(BrokenPipeError):
            self._stdin.close()
