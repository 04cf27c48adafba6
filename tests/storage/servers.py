"""Real Redis servers with TLS from a private authority: alone, with Sentinel, or as a Cluster."""

import contextlib
import secrets
import socket
import subprocess
from urllib.parse import urlencode

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from actors.provision.local.redis_program import find_redis
from actors.runtime.builds.current import open_store
from actors.settings import Settings
from actors.storage.format import check_server
from tests.support.certificates import write_certificates
from tests.support.server import free_port
from tests.support.waiting import wait_until

PASSWORD = "hunter/22"
_DURABLE = ("appendonly yes", "appendfsync always", 'save ""', "repl-diskless-sync-delay 0")
_SENTINELS_USER = (
    f"user sentinel on >{PASSWORD} ~* &* +@all -replicaof -slaveof +replicaof|no +slaveof|no"
)


def opened(url, app=None, **settings):
    return contextlib.closing(
        open_store(Settings(redis_url=url, **settings), app or secrets.token_hex(4))
    )


async def check(url, **settings):
    with opened(url, **settings) as store:
        await check_server(store.connection, Settings(**settings))


class Servers(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        write_certificates(folder)
        self.tls = {
            "ssl_ca_certs": str(folder / "ca.pem"),
            "ssl_certfile": str(folder / "node.pem"),
            "ssl_keyfile": str(folder / "node.key"),
        }
        self.processes, self.clients = {}, {}
        self.folder = folder

    def url(self, scheme, ports, path="", **options):
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        return f"{scheme}://:hunter%2F22@{hosts}{path}?{urlencode(self.tls | options)}"

    def start(self, *settings, sentinel=False):
        port = free_port()
        (folder := self.folder / str(port)).mkdir()
        password = "watchword" if sentinel else PASSWORD
        lines = [
            *("bind 127.0.0.1 127.0.0.2", "port 0", f"tls-port {port}", f"requirepass {password}"),
            *("tls-replication yes", "tls-cluster yes", "tls-ca-cert-file ../ca.pem"),
            *("tls-cert-file ../node.pem", "tls-key-file ../node.key", "logfile log"),
            *(() if sentinel else (*_DURABLE, f"masterauth {PASSWORD}", _SENTINELS_USER)),
            *settings,
        ]
        (folder / "redis.conf").write_text("\n".join(lines) + "\n")
        command = [find_redis(), "redis.conf", *(["--sentinel"] if sentinel else [])]
        self.processes[port] = process = self.enter_context(subprocess.Popen(command, cwd=folder))
        self.callback(process.kill)
        options = {"password": password, "protocol": 2, "retry": Retry(NoBackoff(), 0)}
        client = redis.Redis("127.0.0.1", port, ssl=True, **options, **self.tls)
        self.clients[port] = self.enter_context(client)

        def answers():
            assert process.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(redis.ConnectionError):
                return client.ping()

        wait_until(answers)
        return port

    def watched(self, replicas=1):
        """A primary, its replicas and a Sentinel. The URL lists a dead Sentinel first."""
        self.primary = self.start()
        for _ in range(replicas):
            self.replica = self.start(f"replicaof 127.0.0.1 {self.primary}")
            wait_until(lambda: self.clients[self.replica].info()["master_link_status"] == "up")
        self.sentinel = self.start(
            f"sentinel monitor main 127.0.0.1 {self.primary} 1",
            "sentinel auth-user main sentinel",
            f"sentinel auth-pass main {PASSWORD}",
            "sentinel down-after-milliseconds main 2000",
            "sentinel failover-timeout main 5000",
            sentinel=True,
        )
        (dead := self.enter_context(socket.socket())).bind(("127.0.0.1", 0))
        ports = [dead.getsockname()[1], self.sentinel]
        return self.url("rediss+sentinel", ports, "/main", sentinel_password="watchword")

    def cluster(self):
        """Three primaries."""
        buses = {}
        for first, last in ((0, 5000), (5001, 11000), (11001, 16383)):
            port, bus = self._start_member()
            self.clients[port].execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            self.clients[port].execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(buses) + 1)
            for known in buses.items():
                self.clients[port].execute_command("CLUSTER", "MEET", "127.0.0.1", *known)
            buses[port] = bus
        for client in self.clients.values():
            wait_until(lambda c=client: b"state:ok" in c.execute_command("CLUSTER", "INFO"))
        return self.url("rediss+cluster", buses)

    def add_replica(self, slot):
        """Give the primary of that slot a replica, and return both ports."""

        def shards(port):
            return self.clients[port].execute_command("CLUSTER", "SLOTS")

        def servers_of_slot(port):
            return next((rest for first, last, *rest in shards(port) if first <= slot <= last), [])

        ((_, primary, id, *_),) = servers_of_slot(next(iter(self.clients)))
        replica, bus = self._start_member()
        for port, client in self.clients.items():
            client.config_set("cluster-node-timeout", 1500)
            if port != replica:
                client.execute_command("CLUSTER", "MEET", "127.0.0.1", replica, bus)
        wait_until(lambda: servers_of_slot(replica))
        self.clients[replica].execute_command("CLUSTER", "REPLICATE", id)

        def is_listed():
            self.clients[primary].config_set("repl-ping-replica-period", 1)  # It must have data.
            return all(len(servers_of_slot(port)) == 2 for port in self.clients)

        wait_until(is_listed)
        return primary, replica

    def _start_member(self):
        bus = free_port()
        return self.start("cluster-enabled yes", f"cluster-port {bus}"), bus

    @contextlib.contextmanager
    def moving_slot(self, key):
        """Reshard as redis-cli does. Inside the block only that key has reached its new server."""
        slot = key_slot(key.encode())
        keys = {
            port: client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 10_000)
            for port, client in self.clients.items()
        }
        target, *_, source = sorted(keys, key=lambda port: len(keys[port]))

        def set_slot(port, how, other):
            id = self.clients[other].execute_command("CLUSTER", "MYID")
            self.clients[port].execute_command("CLUSTER", "SETSLOT", slot, how, id)

        def migrate(some):
            self.clients[source].migrate("127.0.0.1", target, some, 0, 30_000, auth=PASSWORD)

        set_slot(target, "IMPORTING", source)
        set_slot(source, "MIGRATING", target)
        migrate([key])
        yield
        while left := self.clients[source].execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100):
            migrate(left)
        for port in dict.fromkeys([target, source, *self.clients]):
            set_slot(port, "NODE", target)
