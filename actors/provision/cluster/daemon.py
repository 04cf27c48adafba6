"""Keeps this machine in the cluster. It runs Ray for whichever node is the head at the time."""

import contextlib
import hashlib
import json
import logging
import os
import signal
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import psutil
import redis

import actors
from actors.errors import SetupError
from actors.provision.cluster import certificates, handover, redis_group
from actors.provision.cluster.election import Term, listens
from actors.provision.cluster.membership import Membership
from actors.provision.cluster.pulse import Pulse
from actors.provision.cluster.redis_access import (
    ANSWER_SECONDS,
    REDIS_PORT,
    SENTINEL_PORT,
    RedisAccess,
)
from actors.provision.cluster.redis_group import RedisGroup
from actors.provision.cluster.roster import read_roster
from actors.provision.files import try_lock, write_private
from actors.provision.local import key_file, ray_settings
from actors.provision.processes import ProcessGroup, allow_many_open_files, python_command
from actors.runtime.node_environment import (
    ADDRESS_VARIABLE,
    FOLDER_VARIABLE,
    HEAD_VARIABLE,
    RAY_PORT,
    STANDBY,
    node_folder,
    tls_files,
)
from actors.settings import env_file
from actors.settings.loader import load_settings
from actors.storage.redis.address import connection_url
from actors.storage.redis.clients import blocking_client

logger = logging.getLogger(__name__)

NODE_COMMAND = python_command("actors.provision.cluster.node")

# The autoscaler gives a node its resources and labels in these variables.
_FROM_THE_AUTOSCALER = ("RAY_OVERRIDE_RESOURCES", "RAY_OVERRIDE_LABELS")
_TOKEN_FILE = ".ray/auth_token"
_START_SECONDS = 180
_JOIN_SECONDS = 60
_STOP_SECONDS = 30
_RESTART_SECONDS = 1
_STEP_SECONDS = 0.4


def run(head: str | None, address: str | None) -> None:
    """Run a node until a signal stops it. It joins the cluster of `head`, or else begins one."""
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
        for left in ("variables.json", "ready"):  # A node that was killed leaves them.
            (folder / left).unlink(missing_ok=True)
        address = address or _own_address(head)
        token = _ray_token()
        _refuse_wrong_token(folder, head, address, token)
        write_private(folder / "token", token)
        tls = certificates.issue(folder, token, address)
        variables = ray_settings.worker_environment(folder / "token") | {
            **certificates.ray_variables(tls),
            **{name: os.environ[name] for name in _FROM_THE_AUTOSCALER if name in os.environ},
            FOLDER_VARIABLE: str(folder),
            ADDRESS_VARIABLE: address,
            # Version 2 of the autoscaler never starts the workers of a cluster reached by SSH.
            "RAY_enable_autoscaler_v2": "0",
        }
        if not head and os.environ.get("ROOST_REDIS_URL") and not _given_keys():
            raise SetupError(
                "With ROOST_REDIS_URL, set ROOST_SECRET_KEY too, or a new head could not read "
                "the app's secrets. `roost secrets key` makes one."
            )
        if _has_fixed_head(folder, head):
            ray = parts.enter_context(contextlib.closing(_RayProcess(folder)))
            while True:
                ray.follow(Term(head or address, ""), variables)
                time.sleep(_STEP_SECONDS)
        store = parts.enter_context(_open_store(folder, head, address, token))
        membership = Membership(
            folder,
            address,
            token,
            store,
            given_keys=_given_keys(),
            is_standby=_is_standby(),
            started_as_head=not head,
        )
        ray = parts.enter_context(contextlib.closing(_RayProcess(folder)))
        while True:
            membership.step()
            if term := membership.term:
                variables["ROOST_SECRET_KEY"] = ",".join(membership.secret_keys)
                if isinstance(store, RedisGroup):
                    variables["ROOST_REDIS_URL"] = store.url
                state = ray.follow(term, variables)
                if state != "running" and term.head == address:
                    membership.end_term(has_hung=state == "hung")
            time.sleep(_STEP_SECONDS)


class _RayProcess:
    """The process that runs Ray here, with everything that it starts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running: tuple[Term, ProcessGroup, subprocess.Popen[bytes]] | None = None
        self._variables: dict[str, str] = {}
        self._pulse = Pulse(folder)

    def follow(self, term: Term, variables: dict[str, str]) -> Literal["running", "ended", "hung"]:
        """Run Ray for this term. If it has ended or hung, the next call starts it again."""
        if (variables := variables | {HEAD_VARIABLE: term.head}) != self._variables:
            write_private(self._folder / "variables.json", json.dumps(variables))
            self._variables = variables
        if self._running and self._running[0] != term:
            self._kill()  # An orderly stop would wait for the head that has gone.
        if not self._running:
            logger.warning("Starting Ray. The head is %s.", term.head)
            group = ProcessGroup()
            self._running = term, group, group.start(NODE_COMMAND, env=variables, cwd=self._folder)
            self._pulse = Pulse(self._folder)
        if (status := self._running[2].poll()) is not None:
            logger.warning("Ray ended with status %s.", status)
            self._kill()
            time.sleep(_RESTART_SECONDS)
            return "ended"
        if term.head == variables[ADDRESS_VARIABLE] and self._pulse.has_stopped():
            logger.warning("Ray has stopped answering, so it is ended.")
            self._kill()
            return "hung"
        return "running"

    def close(self) -> None:
        if self._running:
            self._running[2].terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._running[2].wait(_STOP_SECONDS / 2)
            self._kill()

    def _kill(self) -> None:
        assert self._running
        (_, group, process), self._running = self._running, None
        (self._folder / "ready").unlink(missing_ok=True)
        group.close()
        process.kill()
        process.wait()


def _has_fixed_head(folder: Path, head: str | None) -> bool:
    """Kubernetes replaces its head itself. And only the head may know the operator's Redis."""
    if os.environ.get("ROOST_REDIS_URL"):
        return "KUBERNETES_SERVICE_HOST" in os.environ
    if not head or read_roster(folder):
        return False
    return listens(head) and not listens(head, SENTINEL_PORT)


@contextlib.contextmanager
def _open_store(
    folder: Path, head: str | None, address: str, token: str
) -> Iterator[RedisGroup | redis.Redis]:
    if os.environ.get("ROOST_REDIS_URL"):
        url = connection_url(load_settings(folder))  # A node has only its variables.
        with blocking_client(url, ANSWER_SECONDS, waits="never") as client:
            yield client
        return
    with ProcessGroup() as processes:
        group = RedisGroup(folder, address, RedisAccess(token, tls_files(folder)), processes)
        if head:
            group.join(_resolve(head))
        elif group.join_or_found(_peers) and not (_given_keys() or key_file.read_keys(folder)):
            key_file.add_key(folder)
        try:
            yield group
        finally:
            group.stop()


def _peers() -> list[str]:
    """The machines of the cluster that `ray up` has described to this one, if it has."""
    if not (config := Path.home() / handover.LAUNCH_CONFIG).is_file():
        return []
    from actors.provision.cluster import autoscaler  # It imports Ray.

    return autoscaler.machines(config)


def _given_keys() -> list[str]:
    return os.environ.get("ROOST_SECRET_KEY", "").replace(",", " ").split()


def _is_standby() -> bool:
    """Where the machines are of several types, only those that say so keep Redis or lead."""
    declared = json.loads(os.environ.get("RAY_OVERRIDE_RESOURCES") or "{}")
    return not declared or bool(declared.get(STANDBY))


def start(arguments: list[str]) -> None:
    """Run `roost ARGUMENTS` in the background, in place of any node here. Wait until it is up."""
    folder = node_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ready, log, started = folder / "ready", folder / "node.log", folder / "started"
    fingerprint = _fingerprint()
    if _is_running():
        _refuse_another_token(folder)
        # A new head's autoscaler starts every node. That must not restart Redis everywhere.
        is_same = ready.exists() and started.exists() and started.read_text() == fingerprint
        if is_same and "RAY_HEAD_IP" in os.environ:
            return
    stop()
    ready.unlink(missing_ok=True)
    write_private(started, fingerprint)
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
            # The others may be waiting for this member's Redis, to make up a majority.
            is_needed = process.poll() is None and (folder / "sentinel").exists()
            if not is_needed:
                process.terminate()
            log_tail = log.read_text(errors="replace").strip()[-2000:]
            outcome = "has not joined yet, and goes on trying" if is_needed else "did not start"
            raise SetupError(f"The node {outcome}. {log} ends with:\n{log_tail}")
        time.sleep(0.1)


def _fingerprint() -> str:
    """A hash of the code, packages and settings with which a node would start now."""
    given = {
        name: value
        for name, value in (env_file.read_env_file(node_folder()) | dict(os.environ)).items()
        if not name.startswith(("SSH_", "XDG_", "RAY_")) or name in _FROM_THE_AUTOSCALER
    }
    packages = sorted(each.name for each in Path(sysconfig.get_path("purelib")).glob("*.dist-info"))
    digest = hashlib.sha256(json.dumps([given, packages, _ray_token()], sort_keys=True).encode())
    for package in ("actors", "inference"):
        for file in sorted(Path(actors.__file__).parents[1].glob(f"{package}/**/*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _refuse_another_token(folder: Path) -> None:
    """With another token, a member would be shut out, and could not pass that token on."""
    roster, old = read_roster(folder), (folder / "token").read_text()
    if roster and len(roster.members) > 1 and _ray_token() != old:
        if (file := Path.home() / _TOKEN_FILE).is_file():
            write_private(file, old)  # Or else the autoscaler would copy the new one to all nodes.
        raise SetupError(
            f"This cluster runs with another token. Copy {folder / 'token'} from this machine to "
            f"~/{_TOKEN_FILE} where you run `ray up`. To change the token, first run "
            "`roost node stop` on every node."
        )


def _refuse_wrong_token(folder: Path, head: str | None, address: str, token: str) -> None:
    """The node would wait for ever for a cluster that does not let it in."""
    roster = read_roster(folder)
    others = {head, *(roster.members if roster else ())} - {address}
    answers = {
        (host, certificates.knows_token(token, host, port))
        for host in filter(None, others)
        for port in (SENTINEL_PORT, RAY_PORT)
        if listens(host, port)
    }
    refusing = sorted(host for host, knows in answers if knows is False)
    if refusing and not any(knows for _, knows in answers):
        raise SetupError(
            f"The cluster on {', '.join(refusing)} runs with another token. Copy "
            f"~/.roost-node/token from there into RAY_AUTH_TOKEN or ~/{_TOKEN_FILE}."
        )


def promote(address: str | None) -> str:
    """Stop the node here, and make its copy of Redis the only one. Return the node's address."""
    folder, address = node_folder(), address or _own_address(None)
    others = [each for each in redis_group.roster_of_copy(folder).members if each != address]
    # Two copies that both go on would each acknowledge writes that the other never sees.
    if running := [each for each in others if listens(each, REDIS_PORT)]:
        raise SetupError(
            f"Redis still runs on {', '.join(running)}, and may have writes that this copy lacks, "
            "so nothing was changed. The cluster goes on by itself while two members run, and "
            "`roost doctor` says what it lacks. To keep only this copy all the same, first run "
            "`roost node stop` there."
        )
    stop()
    redis_group.promote(folder, address)
    return address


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


def wait_until_joined() -> None:
    """Wait out a change of head. Ray would wait for minutes for one that has gone."""
    folder, deadline = node_folder(), time.monotonic() + _JOIN_SECONDS
    while _is_running() and not (folder / "ready").exists():
        if time.monotonic() > deadline:
            raise SetupError(
                f"This node has not joined its cluster in {_JOIN_SECONDS} s. "
                f"`roost doctor`, or else {folder / 'node.log'}, says why."
            )
        time.sleep(_STEP_SECONDS)


def adopt_head_variables() -> None:
    """Give this process the running node's environment. Call this before Ray is imported."""
    if not _is_running():
        raise SetupError("No node is running on this machine. Start the cluster with `ray up`.")
    try:
        variables = json.loads((node_folder() / "variables.json").read_text())
    except FileNotFoundError:
        log = node_folder() / "node.log"
        raise SetupError(f"This node has not found its cluster yet. {log} says why.") from None
    if "ROOST_SECRET_KEY" not in variables or "ROOST_REDIS_URL" not in variables:
        raise SetupError(f"Run this on the head, {variables[HEAD_VARIABLE]}.")
    del variables["RAY_LOG_TO_STDERR"], variables["RAY_BACKEND_LOG_LEVEL"]
    os.environ.update(variables)
    # Ray puts a driver's folder first on its workers' import path.
    os.chdir(node_folder())


def _resolve(host: str) -> str:
    """A certificate names a node's addresses, and not every name that it goes by."""
    try:
        return socket.gethostbyname(host)
    except OSError as error:
        raise SetupError(f"Cannot reach the head, {host}: {error.strerror}.") from None


def _own_address(head: str | None) -> str:
    """Find this machine's address. Ray's own method would connect a socket to a public address."""
    try:
        if head:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((head, RAY_PORT))
                return str(probe.getsockname()[0])
        if member := _address_as_member():
            return member
        if connection := os.environ.get("SSH_CONNECTION"):
            return connection.split()[2]
        return socket.gethostbyname(socket.gethostname())
    except OSError as error:
        problem = f"Cannot reach the head, {head}" if head else "Cannot find this machine's address"
        raise SetupError(f"{problem}: {error.strerror}.") from None


def _address_as_member() -> str | None:
    """The address by which the others know this machine. Its name may give a loopback address."""
    roster = read_roster(node_folder())
    if not roster or len(roster.members) == 1:
        return None
    own = {each.address for card in psutil.net_if_addrs().values() for each in card}
    return next((each for each in roster.members if each in own), None)


def _ray_token() -> str:
    file = Path.home() / _TOKEN_FILE
    token = os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.is_file() else "")
    if not token.strip():
        raise SetupError(
            f"Every node needs the cluster's token, in RAY_AUTH_TOKEN or {file}. `ray up` puts "
            "it there, and `roost secrets key` makes one."
        )
    return token.strip()
