"""A Ray cluster of one node, which only the user who started it can reach."""

import contextlib
import pickle
import secrets
import subprocess
from pathlib import Path
from typing import Self

from actors.errors import SetupError
from actors.observability.masking import mask
from actors.provision.launcher.supervisor import Launcher
from actors.provision.local import SETUP_ERROR, ray_settings
from actors.provision.processes import ProcessGroup, python_command
from actors.settings import Settings

_CLOSE_SECONDS = 5
_SAVED_BYTES = 32 * 1024


class RayNode:
    """Starts Ray in the background on entry, so that other work can go on meanwhile."""

    def __init__(self, group: ProcessGroup, actors: int | None) -> None:
        self._group = group
        self._slots = actors or ray_settings.actors_that_fit()
        self._home = group.scratch / "home"
        self._token_file = self._home / "token"
        self._log = group.scratch / "ray-head.log"
        self._environment = ray_settings.worker_environment(self._token_file)
        self._overrides = ray_settings.head_overrides(self._home)
        self.launcher = Launcher(group, self._environment, self._overrides)
        self.logs = group.scratch / "session_latest" / "logs"

    @property
    def client_variables(self) -> dict[str, str]:
        """The variables that another program must set, before it imports Ray, to connect."""
        return ray_settings.PRIVACY | {"RAY_AUTH_TOKEN_PATH": str(self._token_file)}

    def __enter__(self) -> Self:
        self._home.mkdir()
        # Ray probes cloud metadata addresses unless its home holds this file.
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")
        self._token_file.write_text(secrets.token_hex(32))
        self.launcher.__enter__()
        with self._log.open("w") as log:
            self._driver = self._group.start(
                python_command("actors.provision.local.ray_head"),
                env=self._environment | self._overrides,
                # Ray puts the driver's folder first on every worker's import path.
                cwd=self._home,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._send(self._group.scratch, self.launcher.files, self._slots)
        return self

    def __exit__(self, *_: object) -> None:
        self.launcher.__exit__()

    def address(self) -> str:
        """Wait until Ray is up, and return its address. Call this only once."""
        assert self._driver.stdout
        report = self._driver.stdout.readline().decode().strip()
        if not report.startswith("127."):
            raise SetupError(f"Ray could not start: {report or self._exit_reason()}")
        return report

    def serve(self, settings: Settings, app_name: str) -> None:
        """Start deploying the ingress, without waiting for it."""
        self._send(pickle.dumps((settings, app_name)))

    def close_gateway(self) -> None:
        """Give the gateway a moment to record its calls. Nothing else needs an orderly stop."""
        assert self._driver.stdin
        with contextlib.suppress(BrokenPipeError, subprocess.TimeoutExpired):
            self._driver.stdin.close()
            self._driver.wait(_CLOSE_SECONDS)

    def check(self) -> None:
        """Raise `SetupError` if Ray has ended."""
        if self._driver.poll() is not None:
            assert self._driver.stdout
            report = self._driver.stdout.read().decode().strip()
            if report.startswith(SETUP_ERROR):
                raise SetupError(report.removeprefix(SETUP_ERROR))
            raise SetupError(f"Ray stopped: {report or self._exit_reason()}")

    def save_logs(self, path: Path) -> None:
        """Keep the end of each of Ray's logs, which are deleted with the scratch folder."""
        path.touch(0o600)
        with path.open("w", encoding="utf-8") as saved:
            for log in (self._log, *sorted(self.logs.rglob("*"))):
                if log.is_file() and (end := log.read_bytes()[-_SAVED_BYTES:]):
                    saved.write(f"==> {log.name} <==\n{mask(end.decode(errors='replace'))}\n")

    def _send(self, *arguments: object) -> None:
        assert self._driver.stdin
        with contextlib.suppress(BrokenPipeError):  # `address` or `check` will report why.
            pickle.dump(arguments, self._driver.stdin)
            self._driver.stdin.flush()

    def _exit_reason(self) -> str:
        status = self._driver.wait()
        log = self._log.read_text(errors="replace").strip()
        return f"its driver ended with status {status}. {log.rpartition(chr(10))[2]}".strip()
