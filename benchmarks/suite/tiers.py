"""Agents that leave Redis for the object store, and what history costs."""

import asyncio
import contextlib
import os
import statistics
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace

import psutil

from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.storage.head import COLD
from actors.storage.redis.keys import Keys
from benchmarks.apps.shelves import ROW_BYTES, row_of
from benchmarks.harness.benchmark import AUTO, SHARED, Figures, at_most, benchmark, expect
from benchmarks.harness.clients import Socket, http_session
from benchmarks.harness.contender import APPS, Contender
from benchmarks.harness.load import (
    TIMEOUT_SECONDS,
    HttpCounters,
    closed_loop,
    counting,
    each,
    timed,
)
from benchmarks.harness.server import KB, MB, Server
from tests.support.s3 import S3Server
from tests.support.waiting import eventually

SHELVES = APPS / "shelves.py"

_ROWS_PER_CALL = 500
_REDIS_CAP = 256 * 1024 * 1024
_PATIENCE_SECONDS = 900
_KEYS = Keys("benchmarks")


@contextlib.contextmanager
def _store(contender: Contender, s3: float) -> Iterator[dict[str, str]]:
    """The settings for the object store: a folder, or with `--set s3=1` a real S3 server."""
    if not s3:
        yield {"storage__url": str(contender.folder / "objects")}
        return
    with S3Server(contender.folder / "s3") as server:
        os.environ.update(server.variables)
        yield {"storage__url": server.new_url()}


async def _until_cold(server: Server, agents: list[str]) -> None:
    heads = [_KEYS.head(agent.removeprefix("/agents/")) for agent in agents]
    with server.redis_client() as client:
        for head in heads:
            await eventually(
                lambda head=head: client.hexists(head, COLD), seconds=_PATIENCE_SECONDS
            )


async def _call_in_pieces(server: Server, method: str, agent: str, size: float) -> list[int]:
    rows = int(size // ROW_BYTES)
    pieces = [(at, min(_ROWS_PER_CALL, rows - at)) for at in range(0, rows, _ROWS_PER_CALL)]
    with contextlib.closing(
        await asyncio.wait_for(Socket.open(server.url + agent), TIMEOUT_SECONDS)
    ) as socket:
        return await each(pieces, lambda piece: socket.call(method, *piece), at_once=1)


def _archiver(server: Server) -> psutil.Process:
    return next(each for each in server.processes() if "actors.runtime.archiver" in each.cmdline())


@benchmark(quick={"gigabytes": 0.5}, contenders=[AUTO, SHARED], rounds=1)
async def beyond_memory(contender: Contender, *, gigabytes: float = 10, s3: float = 0) -> Figures:
    """Agents made by calls on a Redis capped at 256 MiB, and then all read back.

    A tenth of the bytes are in two large agents, a tenth in agents of 100 KB, and the rest in
    agents of 5 MB. No call may fail. Only 16 agents get actors of their own, since by default those
    would fill most of the machine's memory.
    """
    total = gigabytes * 1000 * MB
    with (
        _store(contender, s3) as settings,
        contender.serve(SHELVES, actors_per_node=16, **settings) as server,
    ):
        with server.redis_client() as client:
            client.config_set("maxmemory", _REDIS_CAP)
        sizes = {
            agent: size
            for size, share in ((total / 20, 0.1), (100 * KB, 0.1), (5 * MB, 0.8))
            for agent in server.new_agents(round(total * share / size), "shelf")
        }

        async def call_all(method: str) -> tuple[dict[str, list[int]], float]:
            found, left, began = {}, iter(sizes), time.monotonic()

            async def work() -> None:
                for agent in left:
                    found[agent] = await _call_in_pieces(server, method, agent, sizes[agent])

            await asyncio.gather(*(work() for _ in range(4)))
            return found, total / MB / (time.monotonic() - began)

        written, write_rate = await call_all("fill")
        read, read_rate = await call_all("checksum")
        expect("The agents that read back wrongly", [a for a in sizes if read[a] != written[a]], [])
        with server.redis_client() as client:
            peak = client.info("memory")["used_memory_peak"]
        return {
            "agents": len(sizes),
            "written, MB/s": write_rate,
            "read, MB/s": read_rate,
            "Redis's peak, MB": peak / MB,
            "archiver's memory, MB": _archiver(server).memory_info().rss / MB,
        }


@benchmark(
    *at_most("bytes an agent", 300, [SHARED]), quick={"agents": 2000}, contenders=[SHARED], rounds=1
)
async def cold_size(contender: Contender, *, agents: int = 50_000) -> Figures:
    """What a cold agent takes in Redis, with its place in the list of agents."""

    async def make_cold(count: int) -> int:
        names = server.new_agents(count, "sleeper")
        await each(names, HttpCounters(server).increment, 64)
        await _until_cold(server, names)
        with server.redis_client() as client:
            tidying = _KEYS.of_app("~tidy")
            await eventually(lambda: not client.exists(tidying), seconds=_PATIENCE_SECONDS)
            return int(client.info("memory")["used_memory_dataset"])

    with contender.serve(storage__cold_after=0) as server:
        before = await make_cold(100)
        return {"bytes an agent": (await make_cold(agents) - before) / agents}


@benchmark(
    *at_most("100 KB, cold minus asleep, ms", 10, [AUTO, SHARED]),
    *at_most("large, by key, ms", 2000, [AUTO, SHARED]),
    quick={"agents": 5, "megabytes": 80},
    contenders=[AUTO, SHARED],
    rounds=1,
)
async def cold_wake(
    contender: Contender, *, agents: int = 20, megabytes: int = 500, s3: float = 0
) -> Figures:
    """A query by key on an open socket, to agents that are asleep and agents that are cold.

    The store's files are first dropped from the system's cache.
    """

    async def made(count: int, size: int) -> tuple[list[str], list[Socket]]:
        names = server.new_agents(count, "drowsy-shelf")
        for name in names:
            await _call_in_pieces(server, "fill", name, size)
        return names, await each(names, server.socket)

    async def query(name: str, socket: Socket, row: int) -> float:
        async def ask() -> None:
            wanted = zlib.crc32(row_of(name.rpartition("/")[2], row))
            expect(name, await socket.call("checksum", row, 1), wanted)

        await asyncio.sleep(0.25)
        return await timed(ask())

    with (
        _store(contender, s3) as settings,
        contender.serve(SHELVES, storage__cold_after=30, **settings) as server,
    ):
        [large], [to_large] = await made(1, megabytes * MB)
        cold, to_cold = await made(agents, 100 * KB)
        await _until_cold(server, [large, *cold])
        asleep, to_asleep = await made(agents, 100 * KB)
        await asyncio.sleep(4)
        _drop_from_cache(contender)
        times = [
            (await query(asleep[n], to_asleep[n], 5), await query(cold[n], to_cold[n], 5))
            for n in range(agents)
        ]
        sleeping, frozen = (statistics.median(column) for column in zip(*times, strict=True))
        rows = megabytes * MB // ROW_BYTES
        by_key = await query(large, to_large, rows // 3)
        began = time.monotonic()
        await _call_in_pieces(server, "checksum", large, megabytes * MB)
        return {
            "100 KB, asleep, ms": sleeping,
            "100 KB, cold, ms": frozen,
            "100 KB, cold minus asleep, ms": frozen - sleeping,
            "large, by key, ms": by_key,
            "large, scanned, MB/s": megabytes / (time.monotonic() - began),
        }


def _drop_from_cache(contender: Contender) -> None:
    for path in contender.folder.rglob("*"):
        if "data" not in path.relative_to(contender.folder).parts:
            with contextlib.suppress(OSError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@benchmark(
    *at_most("state writes lost, %", 10, [AUTO, SHARED]),
    *at_most("inserts lost, %", 10, [AUTO, SHARED]),
    quick={"agents": 8, "turns": 1},
    contenders=[AUTO, SHARED],
    rounds=1,
)
async def history_cost(
    contender: Contender, *, agents: int = 64, turns: int = 8, s3: float = 0
) -> Figures:
    """Write throughput with an object store and without, on two servers that take turns.

    A turn is as long as the time between two cuts. Folding happens only every ten minutes, so it
    is forced at the end, and counted in the archiver's share of a core.
    """
    seconds, figures = 5, {}
    with contextlib.ExitStack() as parts:
        group, servers = parts.enter_context(ProcessGroup()), []
        for label, settings in (
            ("plain", {}),
            ("history", parts.enter_context(_store(contender, s3))),
        ):
            (folder := contender.folder / label).mkdir()
            url = parts.enter_context(RedisServer(folder / "redis", group)).url
            serving = replace(contender, folder=folder).serve(redis_url=url, **settings)
            servers.append(parts.enter_context(serving))
        names = servers[0].new_agents(agents)
        sockets = [await each(names, server.socket) for server in servers]
        began = sum(_archiver(servers[1]).cpu_times()[:2])
        for label, call in (("state writes", ("increment",)), ("inserts", ("append", "a note"))):
            steps = [[counting(socket, *call) for socket in some] for some in sockets]
            rates: list[list[float]] = [[], []]
            for turn in range(turns + 1):
                for side in (0, 1) if turn % 2 else (1, 0):
                    rates[side].append((await closed_loop(steps[side], seconds if turn else 1))[0])
            plain, with_history = (statistics.mean(some[1:]) for some in rates)
            figures[f"{label}/s without"] = plain
            figures[f"{label} lost, %"] = 100 * (1 - with_history / plain)
        async with http_session(servers[1].url) as http:
            paths = [
                f"/_roost/api/agent/history?id={name.removeprefix('/agents/')}" for name in names
            ]
            await each(paths, http.get, agents)
        used = sum(_archiver(servers[1]).cpu_times()[:2]) - began
        return figures | {"archiver, % of a core": 100 * used / (2 * turns * seconds)}
