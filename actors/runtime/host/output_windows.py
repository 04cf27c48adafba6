"""Sends a host's output to routers no faster than they deal with it, and fairly among agents.

A router is sent at most a window of output that it has not confirmed. While the window is full,
each agent's messages wait in a line of their own, and the lines take turns. So an agent that floods
its sockets delays its neighbours by one window, and never fills the connection that they share.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable

from actors.observability.logger import logger
from actors.protocol.messages import (
    MESSAGE_OVERHEAD,
    AgentOutput,
    Answer,
    Broadcast,
    Checkpoint,
    Delegation,
    is_from_app,
)
from actors.runtime.transport.mesh import Mesh

_WINDOW_BYTES = 512 * 1024
_CHECKPOINT_BYTES = _WINDOW_BYTES // 2
"""So that the router has the second half to work on while it confirms the first."""
_STALL_CHECKS = 10

_Line = deque[AgentOutput | asyncio.Future[None]]
"""A future in a line is resolved when all before it has been sent."""


class _Window:
    """A message counts with its size, and a broadcast once for each socket that it goes to."""

    __slots__ = ("confirmations", "last_served", "lines", "since_checkpoint", "unconfirmed")

    def __init__(self) -> None:
        self.unconfirmed = self.since_checkpoint = self.confirmations = 0
        self.last_served = ""
        self.lines: OrderedDict[str, _Line] = OrderedDict()
        """By agent. There are none unless the window is full."""


class OutputWindows:
    def __init__(
        self, mesh: Mesh, count_sockets: Callable[[str, str], int], stall_seconds: float
    ) -> None:
        """`count_sockets` takes an agent and a router."""
        self._mesh = mesh
        self._count_sockets = count_sockets
        self._stall_seconds = stall_seconds
        self._windows: dict[str, _Window] = {}

    def send(self, router: str, message: AgentOutput) -> None:
        window = self._windows.get(router) or self._windows.setdefault(router, _Window())
        if window.unconfirmed >= _WINDOW_BYTES:
            window.lines.setdefault(message.agent, deque()).append(message)
            return
        self._mesh.send(router, message)
        self._count(router, window, message)

    def has_room(self, router: str) -> bool:
        window = self._windows.get(router)
        return window is not None and window.unconfirmed < _WINDOW_BYTES

    def delegate(self, router: str, delegation: Delegation) -> None:
        """Only if it `has_room`, so that nothing is overtaken."""
        self._mesh.send(router, delegation)
        for message in delegation.output:
            self._count(router, self._windows[router], message)

    def _count(self, router: str, window: _Window, message: AgentOutput) -> None:
        cost = message.size + MESSAGE_OVERHEAD
        if type(message) is Broadcast:
            cost *= self._count_sockets(message.agent, router) or 1
        window.since_checkpoint += cost
        if window.since_checkpoint >= _CHECKPOINT_BYTES:
            self._mesh.send(router, Checkpoint(window.since_checkpoint))
            window.unconfirmed += window.since_checkpoint
            window.since_checkpoint = 0

    def confirmed(self, router: str, amount: int) -> None:
        if (window := self._windows.get(router)) is None:
            return
        window.confirmations += 1
        window.unconfirmed -= amount
        lines = window.lines
        while lines and window.unconfirmed < _WINDOW_BYTES:
            if window.last_served in lines:  # Only now, so that lines that have joined go first.
                lines.move_to_end(window.last_served)
            agent, line = next(iter(lines.items()))
            window.last_served = agent
            if isinstance(first := line.popleft(), asyncio.Future):
                first.set_result(None)
            else:
                self.send(router, first)
            if not line:
                del lines[agent]

    def lost(self, router: str) -> None:
        for line in self._windows.pop(router, _Window()).lines.values():
            for each in line:
                if isinstance(each, asyncio.Future):
                    each.set_result(None)

    def holds_answer(self, router: str, agent: str, number: int) -> bool:
        window = self._windows.get(router)
        line = window.lines.get(agent, ()) if window else ()
        return any(type(each) is Answer and each.number == number for each in line)

    def discard(self, agent: str) -> None:
        """Drop what the agent's code has sent to sockets and is still here, as a crash would."""
        for window in self._windows.values():
            if line := window.lines.get(agent):
                window.lines[agent] = deque(each for each in line if not is_from_app(each))
                if not window.lines[agent]:
                    del window.lines[agent]

    async def until_sent(self, agent: str) -> None:
        """Wait for the agent's output so far. A router that has stopped is disconnected."""
        for router, window in list(self._windows.items()):
            if agent in window.lines and self._windows.get(router) is window:
                window.lines[agent].append(sent := asyncio.get_running_loop().create_future())
                await self._wait_unless_stalled(router, window, sent)

    async def until_all_sent(self) -> None:
        for agent in {agent for window in self._windows.values() for agent in window.lines}:
            await self.until_sent(agent)

    async def _wait_unless_stalled(
        self, router: str, window: _Window, sent: asyncio.Future[None]
    ) -> None:
        # Counted in periods, so that time for which this process was blocked does not count.
        quiet_checks = 0
        while not sent.done():
            if quiet_checks == _STALL_CHECKS:
                logger.warning("A router has stopped taking output, so it is disconnected.")
                self._mesh.drop(router)
            before = window.confirmations
            await asyncio.wait([sent], timeout=self._stall_seconds / _STALL_CHECKS)
            quiet_checks = quiet_checks + 1 if window.confirmations == before else 0
