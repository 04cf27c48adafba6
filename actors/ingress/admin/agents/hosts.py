"""What an operator can do to the host that an agent runs in, even while the agent blocks it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

from actors.agent.turns.interruption import Interruption
from actors.ingress.admin.agents.views import HostLocation
from actors.runtime.host.stacks import Activity
from actors.runtime.peer import LocalPeer
from actors.runtime.placement import host_control
from actors.runtime.placement.leases import Leases
from actors.storage.head import INTERRUPTED
from actors.storage.store import Store

_ANSWER_SECONDS = 2
_FORCE_AGAIN_SECONDS = 0.5
_NO_ANSWER = "The process does not answer. Its code may be stuck in a C extension.\n"


class HostControl(Protocol):
    async def place(self, host: str) -> HostLocation | None:
        """Where a host is, or None if it has ended."""

    async def activity(self, host: str, agent: str) -> Activity | None: ...

    async def force(self, host: str, agent: str) -> None:
        """End the host, unless other agents still run in it."""


async def insist(
    store: Store,
    hosts: HostControl,
    agent: str,
    command: Coroutine[Any, Any, object],
    patience: float,
    *,
    may_wait: bool = False,
) -> None:
    """A host obeys within `patience` seconds unless its loop is blocked. Then it is ended.

    A command that `may_wait` behind an ordinary turn ends only a host that is seen to block.
    """
    done = asyncio.create_task(command)
    try:
        await asyncio.wait([done], timeout=patience)
        host = await store.owner(agent)
        while host and not done.done():
            if not may_wait or ((seen := await hosts.activity(host, agent)) and seen.blocked):
                await hosts.force(host, agent)
            await asyncio.wait([done], timeout=_FORCE_AGAIN_SECONDS)
        await done
    finally:
        done.cancel()


class RayHostControl:
    def __init__(self, peer: LocalPeer) -> None:
        self._peer = peer
        self._leases = Leases(peer.store)

    async def place(self, host: str) -> HostLocation | None:
        if (record := await self._leases.holder(host)) is None:
            return None
        node, address = record.address.node, record.address.host
        return HostLocation(
            host=host, actor=record.actor_name, node=node, address=address, pid=record.pid
        )

    async def activity(self, host: str, agent: str) -> Activity | None:
        record, _ = await self._leases.read(host)
        if record is None:
            return None
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                found: Activity | None = await host_control.call(
                    record, self._peer.app.name, "activity", agent
                )
        except TimeoutError:
            return Activity(None, 0, True, _NO_ANSWER)
        return found

    async def force(self, host: str, agent: str) -> None:
        record, _ = await self._leases.read(host)
        if record and agent in (record.actor_name, await self._leases.restriction(host)):
            await self._peer.store.annotate(
                agent, INTERRUPTED, Interruption(awaits_operator=True).encode()
            )
            await host_control.kill(record, self._peer.app.name)
