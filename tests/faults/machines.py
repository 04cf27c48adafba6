"""A replicated Redis on three machines, which are processes with loopback addresses of their own.

Its settings are those that the manual gives, read from the manual.
"""

import contextlib
import ipaddress
import itertools
import os
import re
import shutil
import subprocess

import psutil
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from actors.provision.local.redis_program import find_redis
from actors.storage.redis.address import RedisAddress
from actors.storage.redis.topology import Topology
from tests.faults.network import Switch
from tests.support.paths import REPO
from tests.support.programs import from_conda_forge
from tests.support.waiting import wait_until

NAME = "main"

_ports = itertools.count(16400)

_PROGRAMS = {
    "Redis": find_redis,
    "Valkey": lambda: from_conda_forge("valkey-server", "valkey-server"),
}


def _from_manual(word):
    blocks = re.findall(r"^```\n(.*?)^```", (REPO / "docs/redis.md").read_text(), re.S | re.M)
    return next(block for block in blocks if word in block).splitlines()


class Process:
    """A server or a Sentinel. Others reach it through the switch, if there is one."""

    def __init__(self, program, folder, address, switch):
        self.folder, self.address = folder, address
        # No other process listens at this address, so none can take the port of a killed server.
        self.own_host = str(ipaddress.ip_address("127.64.0.0") + os.getpid())
        self.own_port = next(_ports)
        self.host, self.port = own = self.own_host, self.own_port
        if switch:
            self.host, self.port = Switch.CLIENTS, switch.route(address, own)
        options = {"protocol": 2, "retry": Retry(NoBackoff(), 0), "socket_timeout": 2}
        self.client = redis.Redis(*own, **options)
        self._log = folder.with_suffix(".log")  # It outlives the disk.
        self._command, self._process = [program, "redis.conf"], None

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def install(self, *settings):
        """Give it a new disk."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        lines = [f"bind {self.own_host}", f"port {self.own_port}", "protected-mode no"]
        lines += [f'logfile "{self._log}"', f"bind-source-addr {self.address}", *settings]
        (self.folder / "redis.conf").write_text("\n".join(lines) + "\n")

    def start(self, *arguments):
        self._process = subprocess.Popen([*self._command, *arguments], cwd=self.folder)

        def answers():
            assert self._process.poll() is None, self._log.read_text()
            with contextlib.suppress(redis.RedisError):
                return self.client.ping()

        wait_until(answers)

    def kill(self):
        if self.is_running:
            children = psutil.Process(self.pid).children()
            self._process.kill()
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            self._process.wait()
        self.client.close()

    def role(self):
        with contextlib.suppress(redis.RedisError):
            return self.client.role()[0].decode()


class Machine:
    def __init__(self, number, program, folder, switch):
        self.number = number
        self.server = Process(program, folder / "server", f"127.0.0.{10 + number}", switch)
        self.sentinel = Process(program, folder / "sentinel", f"127.0.0.{20 + number}", switch)
        self.addresses = {self.server.address, self.sentinel.address}

    def kill(self):
        self.server.kill()
        self.sentinel.kill()

    def start_sentinel(self):
        self.sentinel.start("--sentinel")
        # One that was frozen would stand aside for 30 s, which the next fault would have to await.
        self.sentinel.client.execute_command("SENTINEL", "DEBUG", "tilt-period", 1000)

    def install_server(self, *more):
        host, port = self.server.host, self.server.port
        announced = (f"replica-announce-ip {host}", f"replica-announce-port {port}")
        settings = [*_from_manual("appendfsync"), *_from_manual("repl-timeout"), 'save ""']
        self.server.install(*settings, *announced, *more)
        self.server.start()


class Machines(contextlib.ExitStack):
    """A primary, two replicas and three Sentinels. `haste` divides `down-after-milliseconds`."""

    def __init__(self, folder, product="Redis", *, haste=1, has_switch=True):
        super().__init__()
        program = _PROGRAMS[product]()
        self.switch = self.enter_context(Switch()) if has_switch else None
        self.all = [Machine(n, program, folder / str(n), self.switch) for n in range(3)]
        self.folder = folder
        self._haste, self._host = haste, self.all[0].server.host
        for machine in self.all:
            self.callback(machine.kill)
        hosts = ",".join(f"{self._host}:{each.sentinel.port}" for each in self.all)
        self.url = f"redis+sentinel://{hosts}/{NAME}"

    def __enter__(self):
        first, *others = self.all
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            first.install_server()
            for machine in others:
                machine.install_server(f"replicaof {self._host} {first.server.port}")
            for machine in self.all:
                self._install_sentinel(machine, first)
            self.settle()
            on_failure.pop_all()
        return self

    @contextlib.contextmanager
    def only_one(self):
        """In place of the three, one server with no replica and no Sentinel, to compare with."""
        with contextlib.closing(self):
            self.all[0].install_server()
            self.url = f"redis://{self._host}:{self.all[0].server.port}"
            yield self

    def primary(self):
        """The one that the Sentinel with the latest news names."""

        def ask():
            found = [seen for each in self.all if (seen := self._seen_by(each))]
            port = found and max(found, key=lambda seen: seen["config-epoch"])["port"]
            named = [each for each in self.all if each.server.port == port]
            return named and named[0].server.role() == "master" and named[0]

        return wait_until(ask)

    def leading_sentinels(self):
        """The addresses of those that have a failover under way."""
        seen = {each.sentinel.address: self._seen_by(each) for each in self.all}
        return {address for address, it in seen.items() if it and "in_progress" in it["flags"]}

    def others(self, machine):
        return [each for each in self.all if each is not machine]

    def replace(self, machine):
        """A machine that was lost comes back with a new disk."""
        primary = self.primary()
        machine.install_server(f"replicaof {self._host} {primary.server.port}")
        self._install_sentinel(machine, primary)

    def restart_all(self):
        """A power cut, which the disks survive."""
        for machine in self.all:
            machine.kill()
        for machine in self.all:
            machine.server.start()
            machine.start_sentinel()

    def settle(self):
        """Wait until another machine may be lost: all agree, and both replicas are in step."""

        topology = Topology(RedisAddress(self.url))

        def is_settled():
            primary = self.primary()
            seen = [self._seen_by(each) for each in self.all]
            if not all(
                each
                and (each["port"], each["flags"]) == (primary.server.port, "master")
                and (each["num-slaves"], each["num-other-sentinels"]) == (2, 2)
                for each in seen
            ):
                return False
            with contextlib.suppress(redis.RedisError):
                topology.find()  # It has the others follow, even if no client is running.
                return self._are_in_step(primary)

        wait_until(is_settled, 90)

    def _are_in_step(self, primary):
        commands = primary.server.client.pipeline(transaction=False)
        commands.incr("settled").wait(2, 100).waitaof(0, 2, 100)
        if any(each.sentinel.client.info("sentinel")["sentinel_tilt"] for each in self.all):
            return False
        return commands.execute()[2][1] == 2 and all(
            replica["flags"] == "slave"
            for each in self.all
            for replica in each.sentinel.client.sentinel_slaves(NAME)
        )

    def _seen_by(self, machine):
        with contextlib.suppress(redis.RedisError):
            return machine.sentinel.client.sentinel_master(NAME)

    def _install_sentinel(self, machine, primary):
        text = "\n".join(_from_manual("sentinel monitor"))
        text = text.replace("NAME 1500", f"NAME {(1500 + 250 * machine.number) // self._haste}")
        text = text.replace("NAME", NAME)
        text = text.replace("HOST PORT", f"{self._host} {primary.server.port}")
        known = [
            f"sentinel known-replica {NAME} {self._host} {each.server.port}"
            for each in self.others(primary)
        ] + [
            f"sentinel known-sentinel {NAME} {self._host} {each.sentinel.port} {each.number:040}"
            for each in self.others(machine)
        ]
        machine.sentinel.install(
            text,
            *known,
            f"sentinel myid {machine.number:040}",
            f"sentinel announce-ip {self._host}",
            f"sentinel announce-port {machine.sentinel.port}",
        )
        machine.start_sentinel()
