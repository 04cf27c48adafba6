"""Keeps the deadline of turns that await something. `watchdog` keeps that of code that blocks."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextvars import Context

from actors.agent.instance import Instance
from actors.agent.turns.interruption import Interruption, TurnTooLong
from actors.errors import Unavailable
from actors.observability.logger import logger
from actors.observability.pauses import running_seconds
from actors.runtime.host.activation import Activation
from actors.runtime.host.stacks import describe_tasks

_STUCK_SECONDS = 30
"""A turn that has held its agent this long, or for half its deadline, is shown as stuck."""
FLAG_SECONDS = 10

_PERIOD_SECONDS = 0.25
_UNWIND_SECONDS = 2
"""How long a cancelled turn has to end, before its whole agent is restarted."""


class TurnMonitor:
    def __init__(self, activations: Mapping[str, Activation]) -> None:
        self._activations = activations
        self._watched: dict[str, float] = {}
        """Agents whose turn may be awaiting something, and when each was last flagged."""
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, agent: str) -> None:
        if agent not in self._watched:
            self._watched[agent] = 0
            if self._timer is None:
                self._check_later()

    def _check_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_PERIOD_SECONDS, self._check, context=Context())

    def _check(self) -> None:
        self._timer = None
        for agent in list(self._watched):
            activation = self._activations.get(agent)
            instance = activation and activation.instance
            if activation and instance and instance.turns.holder:
                self._check_turn(instance, activation.interrupt)
            else:
                del self._watched[agent]
        if self._watched and self._timer is None:
            self._check_later()

    def _check_turn(self, instance: Instance, interrupt: Callable[[Interruption], None]) -> None:
        lock, now = instance.turns, time.monotonic()
        turn, held = lock.holder, running_seconds(lock.held_since)
        deadline = instance.definition.turn_seconds(instance.host.settings)
        if turn is None or turn.task is None:  # It waits for Roost, not for the app's code.
            return
        if turn.aborted:
            if held > deadline + _UNWIND_SECONDS + 2 * _PERIOD_SECONDS:
                logger.error("%s ignores being cancelled, so it is restarted.", instance.id)
                interrupt(Interruption(deadline, turn.request))
        elif held > deadline:
            stack, about = describe_tasks([turn.task]), {"agent": instance.id}
            logger.error("%s: a turn passed its deadline at:\n%s", instance.id, stack, extra=about)
            turn.abort(TurnTooLong(deadline))
            # Those in line may hang for as long each, and their callers have given up.
            late = Unavailable(f"{instance.id} was stuck, so this call did not run.")
            lock.refuse_waiting(late, instance.limits.wait_seconds)
        elif is_stuck(held, deadline) and now - self._watched[instance.id] > FLAG_SECONDS / 2:
            self._watched[instance.id] = now
            instance.host.flag("stuck-turn", instance.id, FLAG_SECONDS)


def is_stuck(held: float, deadline: float) -> bool:
    return held > min(_STUCK_SECONDS, deadline / 2)
