"""What an ingress does on a cluster's node, besides serving."""

import asyncio
import faulthandler
import sys
import time

from actors.ingress.admin import node_ingresses
from actors.ingress.server import Ingress
from actors.runtime.node_environment import Mark

LINGER_SECONDS = 3600
"""How long an ingress that is no longer needed goes on serving the connections that it has."""

_POLL_SECONDS = 0.1
_SHARE_SECONDS = 5
_HUNG_SECONDS = 120


class NodeMember:
    def __init__(self, ingress: Ingress, generation: str) -> None:
        self._ingress = ingress
        self._generation = generation
        self._leave_by: float | None = None
        self._task = asyncio.create_task(self._run())

    def check(self) -> None:
        if self._task.done():
            self._task.result()  # It has ended without an error only if the node is stopping.
        else:
            self._ingress.check()

    async def stop(self) -> None:
        """If another ingress with the same settings has the port, let the clients finish first."""
        try:
            self.check()
            self._leave_by = time.monotonic() + LINGER_SECONDS
        except Exception:
            self._leave_by = 0
        await self._task

    async def _run(self) -> None:
        ingress, shared, share_at = self._ingress, None, 0.0
        try:
            while not Mark.STOPPING.is_set() and self._has_work():
                on_port = self._leave_by is None
                if not on_port:
                    ingress.leave_port()
                if shared != (ingress.build, on_port) or time.monotonic() > share_at:
                    shared, share_at = (ingress.build, on_port), time.monotonic() + _SHARE_SECONDS
                    node_ingresses.share(
                        node_ingresses.IngressRecord(self._generation, on_port, ingress.figures())
                    )
                    # Serve would wait for a blocked ingress as long as for one that lingers.
                    faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True, file=sys.stderr)
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            await ingress.stop()
            node_ingresses.withdraw()

    def _has_work(self) -> bool:
        if self._leave_by is None:
            return True
        others = node_ingresses.others().values()
        return (
            self._ingress.has_clients
            and time.monotonic() < self._leave_by
            and any(each.on_port and each.generation == self._generation for each in others)
        )
