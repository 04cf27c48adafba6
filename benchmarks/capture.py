"""`python -m benchmarks.capture`: two ways for a commit to leave its changes for history.

Roost's commits mark the fields that they write. The other way is to append each commit to a log.
This measures what each costs Redis, and what piles up there while nothing is shipped.
"""

import os
import statistics
from contextlib import closing

import redis
import typer
import uvloop

from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.storage.changes import HEAD, PAGES, Changes
from actors.storage.redis import store as redis_store
from actors.storage.redis.connection import Script
from actors.storage.redis.store import RedisStore
from actors.storage.store import Commit
from actors.storage.tiers.groups import Groups
from benchmarks.harness.processes import scratch_folder

_AGENTS = 16
_BATCHES = 500
_APPLY = "    while at < stop do\n      local last"
_LOG = "    call('XADD', group .. 'log', '*', head, cmsgpack.pack(unpack(ARGV, at, stop - 1)))\n"
_SCRIPTS = {
    "nothing": redis_store.COMMIT,
    "marks": redis_store.COMMIT,
    "a log": Script(redis_store.COMMIT.source.replace(_APPLY, _LOG + _APPLY)),
}


def _changes(pages: int, number: int) -> Changes:
    changes = Changes()
    changes.put(HEAD, "state", os.urandom(100))
    for page in range(pages):  # As for inserts: the first page, and the table's last.
        changes.put(PAGES, str(page * number // 50), os.urandom(4096))
    return changes


async def _run(url: str, client: redis.Redis, way: str, pages: int) -> list[float]:
    """For each commit: Redis's time in µs, and the bytes that it keeps."""

    def figures() -> tuple[float, ...]:
        info = client.info("everything")
        spent = info.get("cmdstat_evalsha", {}).get("usec", 0)
        return spent, info["used_memory_dataset"]

    client.flushall()
    with closing(RedisStore(url, "benchmark", wait_seconds=10)) as store:
        if way == "marks":
            await Groups(store, 1).enter(is_closed=False)
        agents = [f"counter/{number}" for number in range(_AGENTS)]
        for agent in agents:
            await store.claim(agent, "host", "token", fenced=None)
        redis_store.COMMIT, before = _SCRIPTS[way], figures()
        for number in range(1, _BATCHES + 1):
            batch = [Commit(agent, "token", number, _changes(pages, number)) for agent in agents]
            assert all(await store.commit(batch))
    return [(b - a) / _AGENTS / _BATCHES for a, b in zip(before, figures(), strict=True)]


def main(rounds: int = 5) -> None:
    print("| Commit | Captured by | Redis's time, µs | In memory, bytes |")
    print("|---|---|---|---|")
    with scratch_folder() as folder, ProcessGroup() as group, RedisServer(folder, group) as server:
        client = redis.Redis.from_url(server.url)
        for label, pages in (("100 bytes of state", 0), ("That and two pages", 2)):
            samples = [
                {way: uvloop.run(_run(server.url, client, way, pages)) for way in _SCRIPTS}
                for _ in range(rounds)
            ]
            for way in _SCRIPTS:
                columns = zip(*(sample[way] for sample in samples), strict=True)
                time, memory = map(statistics.median, columns)
                print(f"| {label} | {way} | {time:.1f} | {memory:,.0f} |")


if __name__ == "__main__":
    typer.run(main)
