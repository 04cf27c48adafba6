"""What may need an operator's attention, for `roost doctor`, the console and the metrics."""

import asyncio
import shutil
import socket
import time
from pathlib import Path
from typing import NamedTuple, get_args

from actors.errors import SetupError
from actors.ingress.admin.storage_health import check_object_store
from actors.observability.checks import Check
from actors.runtime.node_environment import node_folder, node_memory, node_memory_used, on_a_node
from actors.settings import Settings
from actors.storage.format import check_server
from actors.storage.redis.info import memory_use
from actors.storage.redis.store import RedisStore
from actors.storage.store import Problem, StoreUnavailable

# deploy/alerts.yml has the same thresholds.
NEARLY_FULL = 0.9
_AMPLE_DISK_BYTES = 20e9
_OVERDUE_SECONDS = 60

_MOST_NAMED = 10
_MOST_RUNNING = 1_000_000
_REDIS_SECONDS = 5

_TROUBLES = {
    "stuck-turn": "a turn that is stuck",
    "stuck-send": "sends that are stuck",
    "cannot-start": "jobs that wait, because the agent cannot start",
    "damaged": "an object that is missing or damaged",
    "overdue": "work that was due over a minute ago, and still waits",
}


class Usage(NamedTuple):
    used: int
    limit: int

    @property
    def is_high(self) -> bool:
        return self.used >= NEARLY_FULL * self.limit > 0

    def __str__(self) -> str:
        return f"{self.used / 1e6:,.0f} of {self.limit / 1e6:,.0f} MB"


async def check_app(store: RedisStore, settings: Settings) -> list[Check]:
    try:
        async with asyncio.timeout(_REDIS_SECONDS):
            return await _check_app(store, settings)
    except (StoreUnavailable, TimeoutError):
        return [Check(name="redis", ok=False, text="Redis is not answering.")]


def check_machine(folder: Path) -> list[Check]:
    return [_check_memory(), _check_disk(folder)]


async def troubled_agents(
    store: RedisStore, due: list[tuple[str, float]]
) -> dict[str, tuple[int, list[str]]]:
    """For each trouble, how many agents have it, and some of them. `due` is from `Store.due`."""
    found = {problem: await store.flagged(problem, _MOST_NAMED) for problem in get_args(Problem)}
    late = time.time() - _OVERDUE_SECONDS
    overdue = [agent for agent, when in sorted(due, key=lambda each: each[1]) if when < late]
    running = set((await store.flagged("long-job", _MOST_RUNNING))[1] if overdue else ())
    overdue = [agent for agent in overdue if agent not in running]
    return found | {"overdue": (len(overdue), overdue[:_MOST_NAMED])}


async def redis_memory(store: RedisStore) -> Usage:
    """Of the fullest primary."""
    usages = [Usage(*each) for each in await memory_use(store.connection.address)]
    return max(usages, key=lambda usage: usage.used / usage.limit if usage.limit else 0)


def machine_memory() -> Usage:
    return Usage(node_memory_used(), node_memory())


def disk_space(folder: Path) -> Usage:
    """Blocks that are reserved for root count as neither used nor free."""
    disk = shutil.disk_usage(folder)
    return Usage(disk.used, disk.used + disk.free)


async def _check_app(store: RedisStore, settings: Settings) -> list[Check]:
    checks = [await _check_redis(store, settings), _check_redis_memory(await redis_memory(store))]
    checks.append(await check_object_store(store))
    troubled = await troubled_agents(store, await store.due(time.time() - _OVERDUE_SECONDS))
    for name, (count, agents) in troubled.items():
        who = {0: "No agent has", 1: "1 agent has"}.get(count, f"{count:,} agents have")
        text = f"{who} {_TROUBLES[name]}."
        checks.append(Check(name=name, ok=not count, text=text, agents=agents))
    return checks


async def _check_redis(store: RedisStore, settings: Settings) -> Check:
    try:
        await check_server(store.connection, settings)
    except SetupError as error:
        return Check(name="redis", ok=False, text=str(error))
    text = "Redis answers, and its settings are those that the app asks for."
    return Check(name="redis", ok=True, text=text)


def _check_redis_memory(usage: Usage) -> Check:
    text = f"Redis uses {usage}." if usage.limit else f"Redis uses {usage.used / 1e6:,.0f} MB."
    if usage.is_high:
        state = "full" if usage.used >= usage.limit else "nearly full"
        text = f"Redis is {state}: it uses {usage}. Destroy agents, or give it more memory."
    return Check(name="redis-memory", ok=not usage.is_high, text=text)


def _check_memory() -> Check:
    usage = machine_memory()
    state = "is running low on memory: it uses" if usage.is_high else "has enough memory: it uses"
    text = f"The machine {socket.gethostname()} {state} {usage}."
    return Check(name="memory", ok=not usage.is_high, text=text)


def _check_disk(folder: Path) -> Check:
    disk = f"The disk that holds {folder}"
    try:
        usage = disk_space(folder)
    except OSError as error:
        return Check(name="disk", ok=False, text=f"{disk} cannot be read: {error.strerror}.")
    free = usage.limit - usage.used
    is_low = usage.is_high and free < _AMPLE_DISK_BYTES
    state = "has room" if not is_low else "is full" if free < 1e6 else "is nearly full"
    return Check(name="disk", ok=not is_low, text=f"{disk} {state}: {usage} are used.")


def data_folder(settings: Settings) -> Path:
    return node_folder() if on_a_node() else settings.data_dir
