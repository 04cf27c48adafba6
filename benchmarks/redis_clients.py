"""`python -m benchmarks.redis_clients`: a commit through Roost's Redis connection and redis-py.

As in a host, one batch of commits is in flight at a time. The clients take short turns on one
Redis that syncs every write, so that drift affects them all alike.
"""

import random
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any

import hiredis
import redis.asyncio
import typer
import uvloop

from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.storage.redis.store import COMMIT, RedisStore
from benchmarks.harness.load import closed_loop
from benchmarks.harness.processes import scratch_folder

_BATCH_SIZES = (1, 16)
_TURN_SECONDS = 0.2
_STATE = b'{"count": 1234, "note": "%b"}' % (b"x" * 70)

Send = Callable[..., Awaitable[Any]]


class _Agents:
    """Writes the state of some agents, with the script and arguments that a host would send."""

    def __init__(self, store: RedisStore, send: Send, names: list[str]) -> None:
        self._heads = [store.keys.head(name) for name in names]
        self._group = store.groups[0]
        self._send = send
        self._sequence = 0

    async def commit(self) -> None:
        self._sequence = number = self._sequence + 1
        arguments: list[Any] = [self._group]
        for head in self._heads:
            arguments += ("token", number, 7, 6, "HSET", head, "seq", number, "state", _STATE)
        size = len(self._heads)
        stored = await self._send("EVALSHA", COMMIT.digest, size, *self._heads, *arguments)
        assert stored == [1] * size


async def _compare(url: str, rounds: int) -> None:
    client = redis.asyncio.Redis.from_url(url, protocol=2)
    connection = await client.connection_pool.get_connection()

    async def on_bare_connection(*command: Any) -> Any:
        """The least work that redis-py can do: no pool, no retries, and hiredis packs the bytes."""
        await connection.send_packed_command(hiredis.pack_command(command))
        return await connection.read_response()

    await client.script_load(COMMIT.source)
    print("| Commits in a batch | Client | CPU a batch, µs | Batches/s |\n|---|---|---|---|")
    with closing(RedisStore(url, "benchmark", wait_seconds=10)) as store:
        senders: dict[str, Send] = {
            "Roost's connection": store.connection.call,
            "redis-py's client": client.execute_command,
            "redis-py's bare connection": on_bare_connection,
        }
        for size in _BATCH_SIZES:
            agents = {}
            for number, (label, send) in enumerate(senders.items()):
                names = [f"counter/{size}-{number}-{each}" for each in range(size)]
                for name in names:
                    await store.claim(name, "host", "token", fenced=None)
                agents[label] = _Agents(store, send, names)
            for label, (cpu, rate) in (await _take_turns(agents, rounds)).items():
                print(f"| {size} | {label} | {cpu:.0f} | {rate:,.0f} |", flush=True)
    await client.aclose()


async def _take_turns(agents: dict[str, _Agents], rounds: int) -> dict[str, list[float]]:
    """For each client, the median CPU time of a batch and the median batches a second."""
    order = random.Random(0)
    turns: dict[str, list[tuple[float, float]]] = {label: [] for label in agents}
    for _ in range(rounds):
        for label in order.sample(list(agents), len(agents)):
            began = time.process_time()
            rate, latencies = await closed_loop([agents[label].commit], _TURN_SECONDS)
            turns[label].append(((time.process_time() - began) / len(latencies) * 1e6, rate))
    return {
        label: [statistics.median(column) for column in zip(*each, strict=True)]
        for label, each in turns.items()
    }


def main(rounds: int = 20) -> None:
    with scratch_folder() as folder, ProcessGroup() as group, RedisServer(folder, group) as server:
        uvloop.run(_compare(server.url, rounds))


if __name__ == "__main__":
    typer.run(main)
