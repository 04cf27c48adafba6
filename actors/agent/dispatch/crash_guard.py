"""Finds out which work keeps killing its process, so that only that work fails.

Invariant: work fails for a crash only in its agent's own process. On a shared host the crash may be
a neighbour's, so work that looks guilty there is moved, and tried once more.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from actors.agent.host_context import HostContext
from actors.agent.instance import Instance
from actors.agent.turns.turn import Turn
from actors.errors import CallFailed
from actors.observability.logger import logger

MOST_CRASHES = 3
_QUARANTINE_SECONDS = 5
_REASON = "it crashed a shared host"
_BACKGROUND_PART, _TIMES = "background-crashes", "times"
_REMEMBERED_SECONDS = 600


class CrashLoop(CallFailed):
    def __init__(self, crashes: int = MOST_CRASHES) -> None:
        super().__init__(f"The agent's process died {crashes} times while running this.")


def needs_quarantine(crashes: int) -> bool:
    """Whether the next try may be the last, and so must not overlap with other suspected work."""
    return crashes >= MOST_CRASHES - 1


def isolate(host: HostContext, agent: str) -> None:
    host.isolate(agent, _REASON)


async def admit(turn: Turn, crashes: int, store_count: Callable[[int], None]) -> None:
    """Store that interrupted work is about to run again, or raise if it has crashed too often."""
    host = turn.lock.host
    if turn.request or crashes > 1:  # A job is also run again after an ordinary stop of the app.
        about = {"agent": turn.lock.buffer.agent}
        logger.warning("Its process died while a request or a job was under way.", extra=about)
    if crashes >= MOST_CRASHES:
        if host.only:
            raise CrashLoop
        store_count(MOST_CRASHES - 2)  # The move counts as a crash, which leaves one try.
        host.isolate(turn.lock.buffer.agent, _REASON, at_once=True)
        raise asyncio.CancelledError("The agent has left memory.")
    await turn.own_task()
    if needs_quarantine(crashes):
        quarantine = host.quarantine
        # Its holder may be slow, or waiting for this very agent.
        with suppress(TimeoutError):
            async with asyncio.timeout(_QUARANTINE_SECONDS):
                await quarantine.acquire()
            turn.on_free.append(quarantine.release)
    store_count(crashes)
    await turn.lock.buffer.stored()


def note_background_task(instance: Instance) -> None:
    """A task is not run again, so count the crashes after which its agent has started another."""
    woke, buffer = instance.crashed_before, instance.buffer
    if (
        woke <= 0
        or instance.host.only
        or instance.closed
        or _BACKGROUND_PART in instance.components
    ):
        return
    [stored] = buffer.read(_BACKGROUND_PART, [_TIMES], None)
    earlier = msgspec.json.decode(stored or b"[]", type=list[float])
    times = [each for each in earlier if woke - each < _REMEMBERED_SECONDS] + [woke]
    instance.components[_BACKGROUND_PART] = times
    buffer.put(_BACKGROUND_PART, _TIMES, msgspec.json.encode(times))
    # A neighbour's call or job is moved at its crash limit, so it explains no more than that.
    if len(times) > MOST_CRASHES:
        isolate(instance.host, instance.id)
