"""What an agent needs of the host that it runs in."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from actors.agent.clock import Clock
from actors.agent.definition.registry import AppRegistry
from actors.protocol.messages import AgentOutput, Body, Part, Result
from actors.settings import Settings
from actors.storage.store import Flag, Store

if TYPE_CHECKING:
    import httpx2


class GatewayAccess(NamedTuple):
    url: str
    key: str
    http: "httpx2.AsyncClient | None" = None


class HostContext(Protocol):
    settings: Settings
    store: Store
    clock: Clock
    gateway: GatewayAccess
    only: str | None
    """The agent whose own host this is, or None if it is shared."""
    quarantine: asyncio.Lock
    """Work that has been through two crashes runs under this, so that a third names the culprit."""

    @property
    def app(self) -> AppRegistry: ...

    def send(self, router: str, message: AgentOutput) -> None: ...

    async def output_sent(self, agent: str) -> None:
        """Wait until all that `send` has had from this agent has left the host."""

    def put_to_sleep(self, agent: str) -> None: ...

    def watch_turns(self, agent: str) -> None:
        """The agent's turn is about to await something, so its deadline has to be kept."""

    def isolate(self, agent: str, reason: str, *, at_once: bool = False) -> None:
        """If this host is shared, give the agent a process of its own from now on.

        With `at_once`, its work is cut short and goes on there, as after a crash.
        """

    def flag(self, problem: Flag, agent: str, seconds: float) -> None:
        """As `Store.flag`, in the background."""

    async def ask(
        self, agent: str, body: Body, seconds: float, on_part: Callable[[Part], None] | None = None
    ) -> Result:
        """Have another agent do something, wherever it is."""
