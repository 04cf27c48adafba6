"""Machines on one computer: each has its own network, processes, home and sshd.

`run_isolated` puts a whole run in namespaces that have no way out, and that end with it.
"""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from actors.provision.local.redis_program import find_redis
from tests.support.paths import REPO
from tests.support.waiting import wait_until

HOME = Path("/tmp/home")
SHARED = Path("/run/machines")
PORT = 8787
TOKEN = "a token"
REDIS_ADDRESS = "10.77.0.253"
OUTSIDE_REDIS = {"ROOST_REDIS_URL": f"redis://{REDIS_ADDRESS}", "ROOST_SECRET_KEY": "k" * 32}

_INSIDE = "MACHINES_ARE_ISOLATED"
UNSHARE = ["unshare", "--net", "--pid", "--mount", "--fork", "--mount-proc", "--kill-child"]


def _own_folders():
    """A script that gives an empty /tmp. The repository and Redis stay, even if they are in it."""
    redis = shlex.quote(str(find_redis().parents[1]))
    return f"""
        set -e
        ip link set lo up
        cd {shlex.quote(str(REPO))}
        exec 8<{redis}
        mount -t tmpfs tmpfs /tmp
        mount -t tmpfs tmpfs /dev/shm
        mkdir -p {HOME} "$PWD"
        mount --no-canonicalize --bind . "$PWD"
        [ -d {redis} ] || mount --mkdir --no-canonicalize --bind /proc/self/fd/8 {redis}
        exec 8<&-
    """


def isolated(module, *arguments):
    """The command that runs a module in namespaces of its own, and its variables."""
    path = [Path(sys.executable).parent, find_redis().parent, os.environ["PATH"], "/usr/sbin"]
    variables = {"PATH": ":".join(map(str, path)), "HOME": str(HOME), "USER": "root", _INSIDE: "1"}
    # The shell stays as the first process, to reap the others.
    script = f'{_own_folders()} mount -t tmpfs tmpfs /run; "$@"; exit $?'
    return [
        *UNSHARE,
        "bash",
        "-c",
        script,
        "-",
        sys.executable,
        "-m",
        module,
        *arguments,
    ], variables


def run_isolated(module):
    """Return only in the isolated copy of this program."""
    if _INSIDE not in os.environ:
        command, variables = isolated(module, *sys.argv[1:])
        os.execvpe(command[0], command, variables)
    sys.stdout.reconfigure(line_buffering=True)
    SHARED.mkdir()
    Path("/run/sshd").mkdir()
    others = [line for line in Path("/etc/passwd").read_text().splitlines() if line[:5] != "root:"]
    (SHARED / "passwd").write_text("\n".join([f"root::0:0::{HOME}:/bin/bash", *others, ""]))
    shell(f"""
        mount --bind {SHARED}/passwd /etc/passwd
        ssh-keygen -q -t ed25519 -N '' -f {SHARED}/key
        ip link add lan address 02:00:00:00:00:fe type bridge
        ip address add 10.77.0.254/24 dev lan
        ip address add {REDIS_ADDRESS}/24 dev lan
        ip link set lan up
    """)


def start_redis():
    """One that is on none of the machines. `OUTSIDE_REDIS` has them use it."""
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--protected-mode", "no"]
    return psutil.Popen([find_redis(), *durable], cwd=HOME, stdout=subprocess.DEVNULL)


def shell(script):
    subprocess.run(["bash", "-ec", script], check=True)


class Machine:
    def __init__(self, number, variables=()):
        self.address = f"10.77.0.{number}"
        self.url = f"http://{self.address}:{PORT}"
        self._number = number
        self._variables = {"PATH": os.environ["PATH"], **dict(variables)}
        self.boot()

    def boot(self):
        """As a new machine, with an empty disk."""
        exports = shlex.join(["export", *(f"{k}={v}" for k, v in self._variables.items())])
        script = f"""{_own_folders()}
            echo {shlex.quote(exports)} > {HOME}/.bashrc
            $(command -v sshd) -D -f /dev/null -h {SHARED}/key -o StrictModes=no -o PidFile=none \
                -o AuthorizedKeysFile={SHARED}/key.pub -o PasswordAuthentication=no
            exit
        """
        self._process = psutil.Popen([*UNSHARE, "bash", "-c", script])
        self.first = wait_until(self._process.children)[0]
        link, inside = f"to{self.first.pid}", f"nsenter -t {self.first.pid} -n"
        self._link = link
        shell(f"""
            ip link add {link} type veth peer name eth0 netns {self.first.pid}
            ip link set {link} master lan up
            {inside} ip link set eth0 address 02:00:00:00:00:{self._number:02x} up
            {inside} ip address add {self.address}/24 dev eth0
        """)
        wait_until(lambda: self.listens(22))

    def listens(self, port):
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((self.address, port)) == 0

    @property
    def enter(self):
        """What goes before a command to run it here."""
        return ["nsenter", "-t", str(self.first.pid), "-n", "-p", "-m"]

    @property
    def via(self):
        return shlex.join(self.enter)

    def start_node(self, role, **resources):
        """Without `ray up`, which is slower."""
        variables = {"RAY_AUTH_TOKEN": TOKEN, "RAY_OVERRIDE_RESOURCES": json.dumps(resources)}
        self.run("roost", "node", "start", role, f"--address={self.address}", **variables)

    def run(self, *command, **variables):
        variables = os.environ | self._variables | variables
        done = subprocess.run(
            [*self.enter, *command], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def processes(self):
        return [self.first, *self.first.children(recursive=True)]

    def ingresses(self):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] * ("ServeReplica:ingress-" in " ".join(process.cmdline()))
        return found

    def redis_servers(self):
        """Roost's own, without the Sentinel."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                is_redis = process.name() == "redis-server"
                found += [process] * (is_redis and "sentinel" not in " ".join(process.cmdline()))
        return found

    def read(self, name):
        """A file of its node's folder, or nothing."""
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.first.pid}/root{HOME}/.roost-node/{name}").read_text()
        return ""

    @property
    def head(self):
        """The address of the head that it follows."""
        return json.loads(self.read("variables.json") or "{}").get("ROOST_NODE_HEAD")

    @property
    def is_ready(self):
        return Path(f"/proc/{self.first.pid}/root{HOME}/.roost-node/ready").exists()

    def crash(self):
        """Kill all of its node at once. The disk stays, as after a power cut."""
        sshd = self.first.children()[0]
        for each in set(self.processes()) - {self.first, sshd}:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        self.run("rm", "-f", f"{HOME}/.roost-node/ready")

    def unplug(self):
        shell(f"ip link set {self._link} nomaster")

    def plug_in(self):
        shell(f"ip link set {self._link} master lan")

    @contextlib.contextmanager
    def unable_to_reach(self, address):
        """What it sends there is lost without a word. What comes from there still arrives."""
        nobody = ("lladdr", "02:00:00:00:ff:ff", "nud", "permanent")
        self.run("ip", "neighbour", "replace", address, "dev", "eth0", *nobody)
        yield
        self.run("ip", "neighbour", "delete", address, "dev", "eth0")

    def power_off(self):
        """Unlike `kill`, it closes no connection."""
        self.unplug()
        self.kill()

    def signal(self, number):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        self.first.send_signal(signal.SIGKILL)
        self._process.wait()

    def logs(self):
        files = f"{HOME}/.roost-node/node.log /tmp/ray/session_latest/logs/monitor.*"
        return self.run("sh", "-c", f"tail -n 70 {files} 2>&1 || true")


class Project:
    """An app's folder, with the shipped cluster-ssh.yaml filled in for these machines."""

    def __init__(self, source, head, workers):
        self.root = HOME / source.name
        shutil.copytree(source, self.root, ignore=shutil.ignore_patterns(".roost"))
        self.config = yaml.safe_load((REPO / "deploy/cluster-ssh.yaml").read_text())
        self.config["provider"]["head_ip"] = head.address
        self.config["provider"]["worker_ips"] = [worker.address for worker in workers]
        self.config["auth"] = {"ssh_user": "root", "ssh_private_key": f"{SHARED}/key"}
        # These machines have Roost already, and no way to a package index.
        self.config |= {"setup_commands": [], "file_mounts": {}}
        self.save()

    def save(self):
        (self.root / "cluster.yaml").write_text(yaml.safe_dump(self.config))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def run(self, *command, fails=False):
        started = time.monotonic()
        done = subprocess.run(
            command,
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(done.returncode) == fails, done.stdout
        print(f"  {' '.join(command[:2])}: {time.monotonic() - started:.1f} s")
        return done.stdout

    def up(self):
        self.run("ray", "up", "-y", "--no-config-cache", "--disable-usage-stats", "cluster.yaml")
