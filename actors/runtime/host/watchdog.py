"""A thread that acts when the app's code blocks its host's event loop, or takes all the memory.

Blocked code cannot be interrupted. So a shared host gives up its other agents, which carry on
elsewhere, and keeps only the one that blocks. A host with one agent exits at the deadline.
"""

import asyncio
import os
import resource
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from contextvars import Context
from types import FrameType
from typing import NoReturn

import psutil

from actors.agent.turns.interruption import Interruption
from actors.agent.turns.turn import Turn, current_turn
from actors.observability.log_setup import flush_log
from actors.observability.logger import logger
from actors.observability.pauses import is_paused, running_seconds
from actors.runtime.builds.current import open_store
from actors.runtime.host import stacks
from actors.runtime.host.host import Host
from actors.runtime.host.stacks import Activity
from actors.runtime.host.turn_monitor import FLAG_SECONDS, is_stuck
from actors.runtime.node_environment import node_memory
from actors.runtime.placement.leases import OwnLease
from actors.storage.head import INTERRUPTED, ISOLATED
from actors.storage.store import Store, StoreUnavailable

EVACUATE_SECONDS = 2
"""How long one piece of an agent's code may block a shared host."""

_SLOW_SECONDS = 0.5
_UNKNOWN_CODE_SECONDS = 15
"""How long code may block it that belongs to no agent. That may be Roost's own work."""
_PERIOD_SECONDS = {"own": 1.0, "shared": 0.25}
_BYTES_PER_AGENT = 256 * 1024
"""What each awake agent adds to the limit on memory. It is enough for an open database."""
_BLOCKED = "it blocked a shared host"


class Watchdog:
    def __init__(self, host: Host, lease: OwnLease, idle_frame: FrameType) -> None:
        """Make it on the loop's thread. `idle_frame` is the one that runs the loop."""
        self._host = host
        self._lease = lease
        self._idle_frame = idle_frame
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._period = _PERIOD_SECONDS["own" if host.only else "shared"]
        self._is_probing = False
        """Whether the loop has yet to run a callback that this thread gave it."""
        self._context: Context | None = None
        self._blocked_seconds = 0.0
        self._flagged_at = 0.0
        self.has_evacuated = False
        self._most_bytes = self._memory_limit()
        stacks.remember_contexts(self._loop)
        threading.Thread(target=self._run, name="watchdog", daemon=True).start()

    def activity(self, agent: str) -> Activity | None:
        """Any thread may ask."""
        activity, frame = self._host.activity(agent), sys._current_frames()[self._thread]
        turn = self._turn_in(stacks.running_context(self._loop, frame))
        if activity and turn and turn.lock.buffer.agent == agent:
            activity.blocked, activity.stack = True, stacks.describe_thread(frame)
        return activity

    def _memory_limit(self) -> float:
        host = self._host
        asked_for = host.app.class_for(host.only).cls.resources.get("memory", 0) if host.only else 0
        return max(host.settings.limits.agent_memory_bytes or node_memory() / 2, asked_for)

    def _run(self) -> None:
        while True:
            time.sleep(self._period)
            try:
                self._check_loop()
                self._check_memory()
            except Exception:
                logger.exception("The watchdog failed")

    def _check_loop(self) -> None:
        frame = sys._current_frames().get(self._thread)
        if frame is None or frame is self._idle_frame or is_paused():
            self._context, self._blocked_seconds = None, 0
            return
        context = stacks.running_context(self._loop, frame)
        if self._is_probing and context is self._context:
            # Counted in periods, so that time for which the process was frozen does not count.
            self._blocked_seconds += self._period
            self._act(self._turn_in(context), frame)
            return
        self._context, self._blocked_seconds = context, 0
        if not self._is_probing:
            self._is_probing = True
            self._loop.call_soon_threadsafe(setattr, self, "_is_probing", False)

    def _act(self, turn: Turn | None, frame: FrameType) -> None:
        host, blocked = self._host, self._blocked_seconds
        agent = turn.lock.buffer.agent if turn else host.only
        shared = host.only is None and not self.has_evacuated
        if shared and blocked >= (EVACUATE_SECONDS if agent else _UNKNOWN_CODE_SECONDS):
            self._evacuate(agent or "", frame)
        elif shared and agent and blocked == _SLOW_SECONDS:
            self._loop.call_soon_threadsafe(self._move_if_auto, agent)
        settings = host.settings
        deadline = settings.limits.turn_seconds
        if agent:
            deadline = host.app.class_for(agent).turn_seconds(settings)
        held = running_seconds(turn.lock.held_since) if turn and turn.held else blocked
        # While it has neighbours, it may yet reach an `await`, where it alone can be cancelled.
        if held > deadline and (host.only or self.has_evacuated):
            self._pass_deadline(agent, turn, deadline, frame)
        is_flag_due = time.monotonic() - self._flagged_at > FLAG_SECONDS / 2
        if agent and is_stuck(held, deadline) and is_flag_due:
            self._flagged_at = time.monotonic()
            self._in_store(lambda store: store.flag("stuck-turn", agent, FLAG_SECONDS))

    def _move_if_auto(self, agent: str) -> None:
        """It will get an actor of its own when it wakes, unless the node is still swamped."""
        host = self._host
        if host.app.placement_of(agent, host.settings) == "auto" and agent in host.activations:
            host.activations[agent].sleep(host.drain_seconds)

    def _evacuate(self, staying: str, frame: FrameType) -> None:
        self.has_evacuated = True
        logger.warning(
            "%s blocks a shared host, so the other agents are moved. It is at:\n%s",
            staying or "Some code",
            stacks.describe_thread(frame),
            extra={"agent": staying or None},
        )
        self._host.draining = True
        self._lease.restrict_to(staying, lambda: self._host.keep_only(staying))
        if staying:
            self._in_store(lambda store: store.annotate(staying, ISOLATED, _BLOCKED.encode()))

    def _pass_deadline(
        self, agent: str | None, turn: Turn | None, deadline: float, frame: FrameType
    ) -> NoReturn:
        logger.error(
            "%s has blocked past its deadline of %g s, so its process is ended. It is at:\n%s",
            *(agent or "Some code", deadline, stacks.describe_thread(frame)),
            extra={"agent": agent},
        )
        if agent:
            record = Interruption(deadline, turn.request if turn else None).encode()
            self._in_store(lambda store: store.annotate(agent, INTERRUPTED, record))
            if self._host.only is None:
                self._in_store(lambda store: store.annotate(agent, ISOLATED, _BLOCKED.encode()))
        _exit()

    def _check_memory(self) -> None:
        most = self._most_bytes + _BYTES_PER_AGENT * len(self._host.activations)
        # The peak is much cheaper to ask for, and is in KiB on Linux.
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < most:
            return
        memory = psutil.Process().memory_info()
        if (used := memory.rss - getattr(memory, "shared", 0)) > most:
            logger.error(
                "%s uses %d MB, which is over limits.agent_memory_bytes, so its process is ended.",
                *(self._host.only or "A shared host", used / 1e6),
                extra={"agent": self._host.only},
            )
            _exit()

    def _in_store(self, work: Callable[[Store], Awaitable[None]]) -> None:
        """The host's own connection belongs to the loop that is blocked."""

        async def run() -> None:
            with closing(open_store(self._host.settings, self._host.app.name)) as store:
                await work(store)

        with suppress(StoreUnavailable):
            asyncio.run(run())

    @staticmethod
    def _turn_in(context: Context | None) -> Turn | None:
        return context.get(current_turn) if context else None


def _exit() -> NoReturn:
    flush_log()
    os._exit(1)
