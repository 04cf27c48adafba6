"""`python -m benchmarks.threads`: how long one user with many threads waits to list and search.

Every thread is a real agent, and its messages reach the index as they do in an app.
"""

import asyncio
import contextlib
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import httpx2
import typer
import uvloop

from actors.client import AgentClient, connect
from benchmarks.apps.threads import word
from benchmarks.harness.benchmark import AUTO, SHARED, expect
from benchmarks.harness.contender import APPS, Contender
from benchmarks.harness.processes import scratch_folder
from benchmarks.harness.server import MB
from tests.support.waiting import eventually

_APP = APPS / "threads.py"
_OWNER = {"id": "home/ada"}
_THREADS_AT_ONCE = 20
_SINGLE_MESSAGES = 300
_ONLY_ONCE = "zeppelin"
_ROUNDS = 7


async def _fill(url: str, threads: int, messages: int) -> None:
    async def call(id: str, method: str, argument: object) -> None:
        async with connect(url, "home", "ada", sub=[("assistant", id)]) as thread:
            await thread.call(method, argument)

    async with connect(url, "home", "ada", timeout=300) as home:
        draining = asyncio.create_task(_discard(home))
        made = await home.call("count", "threads")
        for start in range(made, threads, _THREADS_AT_ONCE):
            numbers = range(start, min(start + _THREADS_AT_ONCE, threads))
            titles = (f"{word(200 + number % 5000)} {word(number % 50)}" for number in numbers)
            ids = [await home.call("create_thread", title) for title in titles]
            await asyncio.gather(*(call(id, "fill", messages) for id in ids))
            if start == 0:
                await call(ids[0], "add", _ONLY_ONCE)
            waiting = f"number > {start} AND updated = created"
            await eventually(lambda w=waiting: home.call("count", "threads", w), 0, 300)
        # One message a commit leaves the index in more pieces than a hundred do.
        for _ in range(_SINGLE_MESSAGES if made < threads else 0):
            await call(ids[-1], "fill", 1)
        draining.cancel()


async def _discard(home: AgentClient) -> None:
    async for _ in home.messages():
        pass


async def _milliseconds(work: Awaitable[Any]) -> float:
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


async def _measure(url: str, threads: int) -> None:
    async with httpx2.AsyncClient(base_url=f"{url}/_roost/api", timeout=120) as admin:

        async def sleep() -> None:
            (await admin.post("agent/sleep", params=_OWNER)).raise_for_status()
            await asyncio.sleep(1)  # Its process has to end, or that would be timed too.

        async with connect(url, "home", "ada") as home:
            size = (await admin.get("agent", params=_OWNER)).json()["database_bytes"]
            messages = await home.call("count", "passages", "message != ''")
            print(
                f"{await home.call('count', 'threads'):,} threads, {messages:,} messages, ", end=""
            )
            print(f"{size / MB:,.0f} MB in the owner's database\n")
            await _time_calls(url, home, sleep, threads)
            expect("Threads that were woken", await _awake_threads(admin), 0)
            await _time_erasing(home)


async def _time_calls(
    url: str, home: AgentClient, sleep: Callable[[], Awaitable[None]], threads: int
) -> None:
    middle = (await home.call("list_threads", None, min(threads // 2, 1000)))[-1]["updated"]
    searches = {
        "the most common word": (word(0), 20),
        "a word in one message of 250": (word(900), 1),
        "two common words": (f"{word(60)} {word(70)}", 1),
        "a word in one old message": (_ONLY_ONCE, 1),
        "a word in no message": ("xylophone", 0),
        "three words that are never together": (f"{word(9000)} {word(9001)} {word(9002)}", 0),
        "a sentence of seven words": (" ".join(map(word, (0, 1, 5, 30, 9000, 3, 700))), 0),
    }
    calls = {
        "List": (("list_threads",), 20),
        "List, a later page": (("list_threads", middle), 20),
        **{f"Search for {k}": (("search_threads", v), n) for k, (v, n) in searches.items()},
    }
    print("| Median and slowest, ms | Awake | First call after a wake | With the wake |")
    print("|---|---|---|---|")
    for name, (call, at_least) in calls.items():
        expect(f"{name} finds enough", len(await home.call(*call)) >= at_least, True)
        awake = [await _milliseconds(home.call(*call)) for _ in range(_ROUNDS)]
        after_wake, with_wake = [], []
        for _ in range(_ROUNDS):
            await sleep()
            with_wake.append(await _milliseconds(home.call(*call)))
            await sleep()
            async with connect(url, "home", "ada") as tab:
                after_wake.append(await _milliseconds(tab.call(*call)))
        cells = (
            f"{statistics.median(t):.0f}, {max(t):.0f}" for t in (awake, after_wake, with_wake)
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


async def _time_erasing(home: AgentClient) -> None:
    victim = (await home.call("list_threads", None, 1000))[-1]["id"]
    began, waits = time.perf_counter(), []
    took = await _milliseconds(home.call("delete_thread", victim))
    while await home.call("count", "passages", "thread = 0"):
        waits.append(await _milliseconds(home.call("list_threads")))
    erased = time.perf_counter() - began
    print(f"\nDeleting a thread took {took:.0f} ms, and its text was erased in {erased:.1f} s.")
    print(f"Meanwhile the slowest list took {max(waits, default=0):.0f} ms.")


async def _awake_threads(admin: httpx2.AsyncClient) -> int:
    count, after = 0, ""
    while after is not None:
        query = {"kind": "assistant", "after": after, "limit": 1000}
        page = (await admin.get("agents", params=query)).json()
        count, after = count + sum(bool(each["place"]) for each in page["agents"]), page["next"]
    return count


def main(
    threads: int = 10_000,
    messages: Annotated[int, typer.Option(help="In each thread.")] = 100,
    data: Annotated[Path | None, typer.Option(help="Keep the data here, for another run.")] = None,
    measure: Annotated[bool, typer.Option(help="Without this, only make the data.")] = True,
) -> None:
    with contextlib.nullcontext(data) if data else scratch_folder() as folder:
        folder.mkdir(exist_ok=True)
        with Contender(SHARED, folder).serve(_APP, idle_timeout=2) as server:
            uvloop.run(_fill(server.url, threads, messages))
        if measure:
            with Contender(AUTO, folder).serve(_APP, idle_timeout=3600) as server:
                uvloop.run(_measure(server.url, threads))


if __name__ == "__main__":
    typer.run(main)
