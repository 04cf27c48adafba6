"""How far behind the object store is, for `roost doctor`, the console and the metrics."""

import time
from typing import NamedTuple

from actors.observability.checks import Check
from actors.storage.redis.store import RedisStore
from actors.storage.tiers.control import Control, Status
from actors.storage.tiers.groups import DIRTY, count_in

BEHIND_SECONDS = 30
"""deploy/alerts.yml has the same threshold."""

_NO_STORE = (
    "The app has no object store, so every agent stays in Redis, and it has no history. If "
    "Redis's disk is lost, only a backup brings the app back. Set storage.url."
)


class Backlog(NamedTuple):
    seconds: float
    """How long the oldest change may have waited, not counting any time before the app started."""
    agents: int


async def backlog_of(store: RedisStore, status: Status | None = None) -> Backlog:
    status = status or await Control(store).status()
    return Backlog(max(time.time() - status.stored_at, 0), await count_in(store, DIRTY))


async def check_object_store(store: RedisStore) -> Check:
    ok, text = await _finding(store) if store.objects else (True, _NO_STORE)
    return Check(name="object-store", ok=ok, text=text)


async def _finding(store: RedisStore) -> tuple[bool, str]:
    status = await Control(store).status()
    seconds, agents = await backlog_of(store, status)
    whose = f"{agents:,} agent{'s' * (agents != 1)}"
    waiting = f"It is {seconds:,.0f} s behind, and changes of {whose} wait in Redis."
    if status.log.unfinished is not None:
        return False, "No agent can wake until `roost restore --at` has finished."
    if status.problem:
        return False, f"The object store cannot be used: {status.problem.rstrip('.')}. {waiting}"
    if seconds > BEHIND_SECONDS:
        cause = "does not keep up" if status.has_archiver else "has no archiver; the log says why"
        return False, f"The object store {cause}. {waiting}"
    if status.log.since is None:
        return True, "The agents are being copied to the object store. History begins after that."
    return True, f"The object store answers, and is {seconds:.0f} s behind Redis."
