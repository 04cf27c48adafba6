"""A server under measurement: how to reach its agents, and what its processes use."""

import asyncio
import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import redis

from actors.storage.redis.keys import PARTITIONS, Keys, partition_of
from benchmarks.harness.benchmark import expect
from benchmarks.harness.clients import Http, Socket, http_session

KB, MB = 1000, 1_000_000
NEEDS_NEW_SERVER = "This benchmark needs a server of its own, so leave out --url."
_SETTLE_SECONDS = 0.5
_COMMANDS_AT_ONCE = 4000
_FORGET_IMAGE = "redis.call('HDEL', KEYS[1], 'image', 'epoch'); return 1"


class Memory(NamedTuple):
    """Proportional set size, in bytes."""

    total: int
    redis: int
    heap: int
    """Anonymous memory outside Redis. Unlike mapped files, other programs cannot affect it."""

    @property
    def without_files(self) -> int:
        return self.heap + self.redis


class PeakMemory:
    """Follows the resident memory of some processes from now on, by the kernel's own peak."""

    def __init__(self, processes: Iterable[psutil.Process]) -> None:
        self._before: dict[psutil.Process, int] = {}
        for process in processes:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # It resets the peak.
                self._before[process] = _sizes(process, "status").get("VmRSS", 0)

    def most_added(self) -> int:
        """The most that any one of them has had beyond what it began with, in bytes."""
        before = self._before.items()
        return max(_sizes(process, "status").get("VmHWM", 0) - size for process, size in before)


class Server:
    """Roost is measured over all its processes, Ray and Redis included, and the peer by workerd."""

    def __init__(self, url: str, root: psutil.Process, data_dir: Path | None = None) -> None:
        self.url = url
        self._root = root
        self._data_dir = data_dir
        self._clients: set[Socket | Http] = set()
        self._idle_http: list[Http] = []

    @property
    def data_dir(self) -> Path:
        if self._data_dir is None:
            raise LookupError(NEEDS_NEW_SERVER)
        return self._data_dir

    @property
    def run_file(self) -> Any:
        return json.loads((self.data_dir / "run.json").read_text())

    def redis_client(self) -> redis.Redis:
        return redis.Redis.from_url(self.run_file["redis_url"], socket_timeout=120)

    def copy_agent(self, original: str, copies: Iterable[str]) -> None:
        """Copy a sleeping agent inside Redis, which is much faster than making agents by calls."""
        keys = Keys(self.run_file["app"])
        head = keys.head(original.removeprefix("/agents/"))
        with self.redis_client() as client, client.pipeline(transaction=False) as batch:
            for agent in (path.removeprefix("/agents/") for path in copies):
                batch.copy(head, keys.head(agent))
                batch.eval(_FORGET_IMAGE, 1, keys.head(agent))
                batch.zadd(keys.of_partition(partition_of(agent), "agents"), {agent: 0})
                if len(batch) >= _COMMANDS_AT_ONCE:
                    expect("Every copy was made", all(batch.execute()), True)
            expect("Every copy was made", all(batch.execute()), True)

    def count_due(self, by: float) -> int:
        """How many agents have stored work that was due by then."""
        keys = Keys(self.run_file["app"])
        with self.redis_client() as client, client.pipeline(transaction=False) as batch:
            for partition in range(PARTITIONS):
                batch.zcount(keys.of_partition(partition, "due"), "-inf", by)
            return sum(batch.execute())

    def new_agents(self, count: int, kind: str = "counter") -> list[str]:
        """The paths of agents that do not exist yet."""
        batch = uuid.uuid4().hex[:8]
        return [f"/agents/{kind}/{batch}-{number}" for number in range(count)]

    async def socket(self, agent: str, kind: type[Socket] = Socket) -> Socket:
        socket = await kind.open(self.url + agent)
        self._clients.add(socket)
        return socket

    async def request(self, method: str, agent: str, body: str = "", headers: str = "") -> Any:
        http = self._idle_http.pop() if self._idle_http else Http(self.url)
        self._clients.add(http)
        answer = await http.request(method, agent, body, headers)
        self._idle_http.append(http)
        return answer

    async def call_once(self, agent: str, method: str, *args: object) -> Any:
        """Make one call, on a socket that is opened for it."""
        with contextlib.closing(await Socket.open(self.url + agent)) as socket:
            return await socket.call(method, *args)

    async def destroy(self, agent: str) -> None:
        query = {"id": agent.removeprefix("/agents/")}
        async with http_session(self.url) as http:
            await http.delete("/_roost/api/agent", params=query)

    def close_clients(self) -> None:
        for client in self._clients:
            client.close()
        self._clients.clear()
        self._idle_http.clear()

    def processes(self) -> list[psutil.Process]:
        family = {self._root, *self._root.children(recursive=True)}
        # A process whose parent has ended is no longer a descendant, so look in the groups too.
        groups = {group for _, group in _groups(family)} - {os.getpgid(self._root.pid)}
        family |= {process for process, group in _groups(psutil.process_iter()) if group in groups}
        return [process for process, name in _ask(family, "name") if name == "workerd"] or [*family]

    def cpu_seconds(self) -> dict[int, float]:
        times = _ask(self.processes(), "cpu_times")
        return {process.pid: used.user + used.system for process, used in times}

    def cpu_seconds_since(self, before: dict[int, float]) -> dict[int, float]:
        return {pid: used - before.get(pid, 0) for pid, used in self.cpu_seconds().items()}

    def memory(self) -> Memory:
        processes = self.processes()
        redis_processes = {p for p, name in _ask(processes, "name") if name.startswith("redis")}
        total = in_redis = heap = 0
        for process in processes:
            sizes = _sizes(process, "smaps_rollup")
            size, anonymous = sizes.get("Pss", 0), sizes.get("Pss_Anon", 0)
            total += size
            if process in redis_processes:
                in_redis += size
            else:
                heap += anonymous
        return Memory(total, in_redis, heap)

    async def settled_memory(self) -> Memory:
        await asyncio.sleep(_SETTLE_SECONDS)
        return self.memory()

    def largest_peak(self) -> int:
        """The most resident memory that any one of the present processes has had, in bytes."""
        return max(_sizes(process, "status").get("VmHWM", 0) for process in self.processes())

    def open_files(self) -> int:
        return sum(count for _, count in _ask(self.processes(), "num_fds"))


def _ask(processes: Iterable[psutil.Process], method: str) -> Iterator[tuple[psutil.Process, Any]]:
    """Call a method of each process, and skip those that have ended."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            yield process, getattr(process, method)()


def _sizes(process: psutil.Process, file: str) -> dict[str, int]:
    """The sizes in one of a process's files under /proc, in bytes. psutil gives only some."""
    try:
        lines = Path(f"/proc/{process.pid}/{file}").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    rows = (line.split() for line in lines if line.endswith(" kB"))
    return {name.removesuffix(":"): int(size) * 1024 for name, size, _ in rows}


def _groups(processes: Iterable[psutil.Process]) -> Iterator[tuple[psutil.Process, int]]:
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            yield process, os.getpgid(process.pid)
