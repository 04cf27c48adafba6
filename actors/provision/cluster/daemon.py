"""Keeps this machine in the cluster. It restarts Ray, so a node rejoins when its head returns."""

import contextlib
import hmac
import json
import logging
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil

from actors.errors import SetupError
from actors.provision.cluster import certificates
from actors.provision.files import try_lock, write_private
from actors.provision.local import key_file, ray_settings
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup, allow_many_open_files, python_command
from actors.runtime.node_environment import (
    ADDRESS_VARIABLE,
    FOLDER_VARIABLE,
    HEAD_VARIABLE,
    RAY_PORT,
    node_folder,
)

logger = logging.getLogger(__name__)

_REDIS_PORT = 6380
# The autoscaler gives a node its resources and labels in these variables.
_FROM_THE_AUTOSCALER = ("RAY_OVERRIDE_RESOURCES", "RAY_OVERRIDE_LABELS")
_START_SECONDS = 180
_STOP_SECONDS = 30
_RESTART_SECONDS = 1


def run(head: str | None, address: str | None) -> None:
    """Run a node until a signal stops it. It joins `head`, or is the head if that is None."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    allow_many_open_files()
    folder = node_folder()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # `ray up` may have created it with wider permissions.
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as parts:
        if not try_lock(parts.enter_context((folder / "lock").open("w")), 1):
            raise SetupError("This machine is a node already. `roost node stop` ends that.")
        (folder / "pid").write_text(str(os.getpid()))
        address = address or _own_address(head)
        token = _ray_token()
        write_private(folder / "token", token)
        tls = certificates.issue(folder, token, address)
        variables = ray_settings.worker_environment(folder / "token") | {
            **certificates.ray_variables(tls),
            **{name: os.environ[name] for name in _FROM_THE_AUTOSCALER if name in os.environ},
            FOLDER_VARIABLE: str(folder),
            ADDRESS_VARIABLE: address,
            HEAD_VARIABLE: head or address,
            # Version 2 of the autoscaler never starts the workers of a cluster reached by SSH.
            "RAY_enable_autoscaler_v2": "0",
        }
        if not head and not variables.get("ROOST_REDIS_URL"):
            password = hmac.digest(token.encode(), b"redis", "sha256").hex()
            group = parts.enter_context(ProcessGroup())
            redis = RedisServer(folder / "redis", group, (address, _REDIS_PORT), password)
            variables["ROOST_REDIS_URL"] = parts.enter_context(redis).url
            if not variables.get("ROOST_SECRET_KEY"):
                keys = key_file.read_keys(folder) or key_file.add_key(folder)
                variables["ROOST_SECRET_KEY"] = ",".join(keys)
        elif not head and not variables.get("ROOST_SECRET_KEY"):
            raise SetupError(
                "With ROOST_REDIS_URL, set ROOST_SECRET_KEY too, or a new head could not read "
                "the app's secrets. `roost secrets key` makes one."
            )
        write_private(folder / "variables.json", json.dumps(variables))
        _keep_node_running(folder, variables)


def start(arguments: list[str]) -> None:
    """Run `roost ARGUMENTS` in the background, in place of any node here. Wait until it is up."""
    stop()
    folder = node_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ready, log = folder / "ready", folder / "node.log"
    ready.unlink(missing_ok=True)
    if log.exists():
        log.replace(folder / "node.previous.log")
    with log.open("a") as output:
        process = subprocess.Popen(
            python_command("actors.cli", *arguments),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_SECONDS
    while not ready.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            process.terminate()
            log_tail = log.read_text(errors="replace").strip()[-2000:]
            raise SetupError(f"The node did not start. {log} ends with:\n{log_tail}")
        time.sleep(0.1)


def stop() -> None:
    """Stop this machine's node, if one is running."""
    if _is_running():
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(int((node_folder() / "pid").read_text())).terminate()
        if _is_running(_STOP_SECONDS):
            raise SetupError(f"The node did not stop in {_STOP_SECONDS} s.")


def _is_running(wait_seconds: float = 0) -> bool:
    with contextlib.suppress(FileNotFoundError), (node_folder() / "lock").open("r+") as lock:
        return not try_lock(lock, wait_seconds)
    return False


def adopt_head_variables() -> None:
    """Give this process the running head's environment. Call this before Ray is imported."""
    if _is_running():
        variables = json.loads((node_folder() / "variables.json").read_text())
        if variables[HEAD_VARIABLE] == variables[ADDRESS_VARIABLE]:
            del variables["RAY_LOG_TO_STDERR"], variables["RAY_BACKEND_LOG_LEVEL"]
            os.environ.update(variables)
            # Ray puts a driver's folder first on its workers' import path.
            os.chdir(node_folder())
            return
    raise SetupError("No head is running on this machine. Start the cluster with `ray up`.")


def _keep_node_running(folder: Path, variables: dict[str, str]) -> None:
    while True:
        with ProcessGroup() as group:
            command = python_command("actors.provision.cluster.node")
            node = group.start(command, env=variables, cwd=folder)
            try:
                logger.warning("Ray ended with status %s. Starting it again.", node.wait())
            except KeyboardInterrupt:
                node.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    node.wait(_STOP_SECONDS / 2)
                raise
        time.sleep(_RESTART_SECONDS)


def _own_address(head: str | None) -> str:
    """Find this machine's address. Ray's own method would connect a socket to a public address."""
    try:
        if head:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((head, RAY_PORT))
                return str(probe.getsockname()[0])
        if connection := os.environ.get("SSH_CONNECTION"):
            return connection.split()[2]
        return socket.gethostbyname(socket.gethostname())
    except OSError as error:
        problem = f"Cannot reach the head, {head}" if head else "Cannot find this machine's address"
        raise SetupError(f"{problem}: {error.strerror}.") from None


def _ray_token() -> str:
    file = Path.home() / ".ray" / "auth_token"
    token = os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.is_file() else "")
    if not token.strip():
        raise SetupError(
            f"Every node needs the cluster's token, in RAY_AUTH_TOKEN or {file}. `ray up` puts "
            "it there, and `roost secrets key` makes one."
        )
    return token.strip()
