"""A router's view of one agent: where it is, its sockets here, and what it has yet to answer."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct, field

from actors.protocol.messages import CloseSocket, Handshake, Part, Push, Request, Result
from actors.runtime.routing.waiting_room import Holders


class Waiter(Protocol):
    def answered(self, pending: "Pending", result: Result) -> None: ...

    def streamed(self, pending: "Pending", part: Part) -> None: ...


class RoutedSocket(Protocol):
    """A `SocketSession`, as far as the router needs to know it."""

    greeted: bool

    def on_push(self, message: Push | Handshake | CloseSocket) -> None: ...

    def encode(self, data: bytes, text: bool) -> Any: ...

    def write(self, encoded: Any, is_state: bool = False) -> None: ...


class Pending(Struct, eq=False):
    route: "Route"
    request: Request
    waiter: Waiter
    size: int
    user: str | None
    holders: Holders | None = None
    """Whose share of the waiting room it uses. None if it uses no room."""
    on_slow: "Callable[[Pending], None] | None" = None
    """Called once if it is still unanswered after a second or two."""
    since: float = field(default_factory=time.time)
    may_have_run: bool = False
    """Whether a host that has since left could have run it."""
    losses: int = 0
    wakes: bool = True
    """Whether to wake the agent again for this request, if it sleeps before it answers."""


class Route:
    __slots__ = (
        *("agent", "host", "sessions", "pending", "free_slots", "locating", "give_up_at"),
        *("tries", "stale", "when_awake", "pending_bytes", "stored"),
    )

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self.host: str | None = None
        self.sessions: dict[str, RoutedSocket] = {}
        self.pending: dict[int, Pending] = {}
        self.pending_bytes = 0
        self.free_slots: list[int] = []
        self.locating: asyncio.Task[None] | None = None
        self.give_up_at: float | None = None
        """Set from when the search for a host begins until one has the agent."""
        self.tries = 0
        """How many searches there have been since the agent last answered."""
        self.stale = False
        self.stored = 0
        """The number of the last delegation that this router has stored."""
        self.when_awake: asyncio.Event | None = None

    def end_search(self) -> None:
        self.give_up_at = None
        if self.when_awake:
            self.when_awake.set()
            self.when_awake = None
