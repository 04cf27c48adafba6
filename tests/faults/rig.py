"""The real stack, with a Redis of its own behind a network that can fail."""

import contextlib
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import psutil
import redis

from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.runtime.placement.leases import LeaseRecord
from actors.storage.head import COLD
from actors.storage.redis.clients import blocking_client
from actors.storage.redis.keys import Keys
from tests.faults.machines import Machines
from tests.faults.network import Network, Switch
from tests.support.s3 import S3Server
from tests.support.server import DevServer
from tests.support.waiting import wait_until

APP = Path(__file__).parent / "app"


@dataclass
class Rig:
    server: DevServer
    network: Network | Switch
    redis_url: str
    """It passes the network by, unless Redis is replicated."""
    env: dict
    objects: Path | S3Server | None
    machines: Machines | None

    def client(self):
        if not self.machines:
            return redis.from_url(self.redis_url)
        return contextlib.nullcontext(self._following_client)

    @cached_property
    def _following_client(self):
        return blocking_client(self.redis_url, 1, waits="never")

    def archiver_pid(self):
        def ask():
            for process in self.server.processes():
                with contextlib.suppress(psutil.Error):
                    if process.cmdline()[-1:] == ["actors.runtime.archiver"]:
                        return process.pid
            return None

        return wait_until(ask)

    def is_cold(self, agent):
        with contextlib.suppress(redis.RedisError), self.client() as client:
            return client.hexists(Keys("faults").head(agent), COLD)

    def redis_pid(self):
        if self.machines:
            return self.machines.primary().server.pid

        def ask():
            with contextlib.suppress(redis.RedisError), self.client() as client:
                return client.info("server")["process_id"]

        return wait_until(ask)

    def shared_hosts(self):
        def ask():
            processes = self.server.processes()
            with self.client() as client:
                found = [client.hget(key, "record") for key in client.keys("*:lease:*")]
            records = [msgspec.msgpack.decode(data, type=LeaseRecord) for data in found if data]
            shared = {each.pid for each in records if (each.actor_name or "").startswith("_shared")}
            return sorted(shared & {process.pid for process in processes})

        return wait_until(ask)


@contextlib.contextmanager
def _redis(folder, replicated, haste):
    """Give the network, the app's URL, the tests' URL, and the machines."""
    if replicated:
        with Machines(folder / "redis", replicated, haste=haste) as machines:
            yield machines.switch, machines.url, machines.url, machines
        return
    with (
        ProcessGroup() as group,
        RedisServer(folder / "redis", group) as store,
        Network(store.url, folder / "network") as network,
    ):
        yield network, network.url, store.url, None


@contextlib.contextmanager
def running(placement, storage=None, replicated=None, haste=1):
    """With `storage`, "folder" or "s3", agents leave Redis as soon as they can.

    With `replicated`, "Redis" or "Valkey", that runs on three machines.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        _redis(Path(folder), replicated, haste) as (network, url, own_url, machines),
        S3Server(Path(folder, "s3")) if storage == "s3" else contextlib.nullcontext() as s3,
    ):
        env = {"ROOST_PLACEMENT": placement, "ROOST_REDIS_URL": url}
        env["ROOST_TRACING__SAMPLE"] = "0"
        objects = s3 or (storage and Path(folder, "objects"))
        if storage:
            env |= s3.variables if s3 else {}
            env["ROOST_STORAGE__URL"] = s3.new_url() if s3 else str(objects)
            env["ROOST_STORAGE__HOT_BYTES"] = "1"
        with DevServer(APP, Path(folder, "data"), env, ["--no-reload"]) as server:
            yield Rig(server, network, own_url, env, objects, machines)
