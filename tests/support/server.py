"""Runs the real `roost dev` for a test.

with DevServer(app_path, tmp_path / "data") as server:
    httpx2.get(f"{server.url}/healthz")
    os.kill(server.actor_pid("counter/a"), signal.SIGKILL)
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.waiting import wait_until

READY = "Roost is serving"

_CONNECT = """
import json, os, sys
run = json.load(open(sys.argv[1]))
os.environ.update(run["ray"]["env"])
import ray
ray.init(run["ray"]["address"], namespace=run["app"])
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class DevServer:
    """It keeps its port and data, so `start` after `stop` or `kill_everything` is a restart.

    `prefix` is a command to run it under, such as strace.
    """

    def __init__(
        self,
        app_path,
        data_dir,
        env=None,
        args=(),
        *,
        port=None,
        cwd=None,
        prefix=(),
        command="dev",
        python=sys.executable,
        stdin=subprocess.DEVNULL,
    ):
        self.data_dir = Path(data_dir)
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        self._command = [
            *prefix,
            *(python, "-P", "-m", "actors.cli", command, app_path),
            *("--port", str(self.port), "--data-dir", self.data_dir, *args),
        ]
        self._options = {"env": os.environ | (env or {}), "cwd": cwd, "stdin": stdin}
        self._log = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def launch(self):
        """Start the command without waiting for it."""
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.process = subprocess.Popen(
            self._command,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
            **self._options,
        )
        return self

    def start(self):
        """Return once the app answers."""
        self.launch()
        try:
            self.wait_for_output(READY, seconds=150)
        except BaseException:
            self.kill_everything()
            raise
        return self

    def stop(self):
        """Press Ctrl-C, wait until every process has gone, and return the exit status."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        try:
            status = self.process.wait(60)
            wait_until(lambda: not self.processes())
        finally:
            self.kill_everything()
        return status

    def kill_everything(self):
        """`kill -9` each of its processes, as a power cut would."""
        while processes := self.processes():
            # Stopped first, so that none reacts to the death of another.
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.send_signal(number)
            wait_until(lambda: not any(map(is_running, processes)))
        self.process.wait()

    def output(self):
        """All that the latest start has printed."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait_for_output(self, text, count=1, seconds=60):
        def settled():
            return self.output().count(text) >= count or self.process.poll() is not None

        with contextlib.suppress(AssertionError):
            wait_until(settled, seconds)
        assert self.output().count(text) >= count, f"no {text!r} in:\n{self.output()}"

    def processes(self):
        """The live processes of its session, which orphans stay in too."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.getsid(process.pid) == self.process.pid and is_running(process):
                    found.append(process)
        return found

    @property
    def run_file(self):
        return json.loads((self.data_dir / "run.json").read_text())

    @property
    def redis_url(self):
        return self.run_file["redis_url"]

    def redis_pid(self):
        import redis

        with redis.Redis.from_url(self.redis_url) as client:
            return client.info("server")["process_id"]

    def ingress_pid(self):
        def listener():
            for process in self.processes():
                with contextlib.suppress(psutil.Error):
                    for link in process.net_connections("tcp"):
                        if link.status == psutil.CONN_LISTEN and link.laddr.port == self.port:
                            return process.pid
            return None

        return wait_until(listener)

    def actor_pid(self, name):
        """The process of a named actor, such as `counter/a`. It takes about a second."""
        getpid = "__ray_call__.remote(lambda _: os.getpid())"
        return int(self.with_ray(f"print(ray.get(ray.get_actor({name!r}).{getpid}))"))

    def with_ray(self, code, prefix=()):
        """Run code in a new process that has `ray` connected, and return its last line."""
        command = [*prefix, sys.executable, "-c", _CONNECT + code, self.data_dir / "run.json"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip().rpartition("\n")[2]
