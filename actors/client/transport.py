"""What the client needs from a transport, so that tests can run it without a network."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Protocol

from actors.errors import RoostError

if TYPE_CHECKING:
    import httpx2

DROPPED = 1006
POLICY_VIOLATION = 1008


class SocketClosed(RoostError):
    """The socket is closed. Callers see this once the client has stopped reconnecting."""

    code = "socket_closed"

    def __init__(self, close_code: int = DROPPED, reason: str = "") -> None:
        super().__init__(close_code, reason)
        self.close_code = close_code
        self.reason = reason

    def __str__(self) -> str:
        closed = f"The connection closed with code {self.close_code}"
        return f"{closed}: {self.reason}" if self.reason else f"{closed}."

    @property
    def final(self) -> bool:
        """Whether the server meant that the client should not come back."""
        return self.close_code == POLICY_VIOLATION or 4000 <= self.close_code <= 4999


class Socket(Protocol):
    """One open WebSocket. `send` and `recv` raise `SocketClosed` once it has ended."""

    async def send(self, message: str | bytes, /) -> None: ...

    async def recv(self) -> str | bytes: ...

    async def close(self) -> None: ...


Dial = Callable[[], Awaitable[Socket]]
"""Opens a new socket to the agent, or raises."""

Fetch = Callable[[str], Awaitable[Any]]
"""GETs a path below the agent's URL, such as `get-messages`, and returns the decoded JSON."""

Request = Callable[..., AbstractAsyncContextManager["httpx2.Response"]]
"""Takes such a path, a method, headers and httpx2's options. It raises unless that succeeds."""
