"""`Connection` and `Caller`: a client's socket, and who is behind a turn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from actors.agent.serialization import to_message, to_stored_json
from actors.errors import InvalidInput
from actors.protocol.messages import AgentOutput, CloseSocket, Open, Push
from actors.security.access import User

if TYPE_CHECKING:
    from starlette.requests import Request

_UNREAD: Any = object()
_CLOSE_CODES = frozenset((*range(1000, 1004), *range(1007, 1015), *range(3000, 5000)))


class SocketRecord(msgspec.Struct, array_like=True, frozen=True, gc=False):
    id: str
    router: str
    user: User | None
    readonly: bool
    state: bytes = b"{}"
    closing: tuple[int, str] | None = None


class _Registry(Protocol):
    """All of an agent's connections."""

    agent_id: str

    def touch(self, connection: "Connection", what: str) -> None: ...

    def tell(self, router: str, message: AgentOutput) -> None: ...


class Connection:
    """One client's socket."""

    __slots__ = (
        *("socket", "caller", "record", "stored", "opening", "told_at", "joined_at", "shown"),
        *("_state", "_registry", "__weakref__"),
    )

    def __init__(self, registry: _Registry, socket: str, record: SocketRecord) -> None:
        self.socket = socket
        """The server's name for this socket. Unlike `id`, it is never reused."""
        self.caller = Caller(self, record.user)
        self.record = record
        self.stored: SocketRecord | None = record
        self.opening: Open | None = None
        self.told_at = self.joined_at = 0.0
        self.shown = 0
        self._state = _UNREAD
        self._registry = registry

    def __repr__(self) -> str:
        return f"<Connection {self.id}>"

    @property
    def id(self) -> str:
        """The client chooses it, and keeps it when it reconnects. It proves nothing."""
        return self.record.id

    @property
    def user(self) -> User | None:
        return self.record.user

    @property
    def request(self) -> "Request":
        """The request that opened the socket. It is not stored, so only `on_connect` has it."""
        from actors.protocol.http_request import to_request

        if self.opening is None:
            raise InvalidInput(
                "connection.request exists only in on_connect(). Keep what you need of it in "
                "connection.state."
            )
        return to_request(self.opening.request)

    @property
    def state(self) -> Any:
        """A JSON value, at first `{}`, that lasts as long as the socket. Clients never see it."""
        self._registry.touch(self, "connection.state")
        if self._state is _UNREAD:
            self._state = msgspec.json.decode(self.record.state)
        return self._state

    @state.setter
    def state(self, value: Any) -> None:
        self._registry.touch(self, "connection.state")
        self._state = value

    @property
    def readonly(self) -> bool:
        return self.record.readonly

    @readonly.setter
    def readonly(self, value: bool) -> None:
        self._registry.touch(self, "connection.readonly")
        self.record = msgspec.structs.replace(self.record, readonly=bool(value))

    @property
    def open(self) -> bool:
        return self.record.closing is None

    def send(self, message: object) -> None:
        """Send text or bytes as they are, and anything else as JSON."""
        if self.open:
            self.tell(Push(self._registry.agent_id, self.socket, *to_message(message)))

    def close(self, code: int = 1000, reason: str = "") -> None:
        """Clients reconnect, unless the code is 1008 or from 4000 to 4999."""
        if code not in _CLOSE_CODES:
            raise InvalidInput(f"{code} is not a code that a WebSocket may close with.")
        if self.open:
            self.mark_closed(code, reason)
            self.tell(CloseSocket(self._registry.agent_id, self.socket, code, reason))

    def mark_closed(self, code: int, reason: str) -> None:
        self._registry.touch(self, "connection.close()")
        self.record = msgspec.structs.replace(self.record, closing=(code, reason))

    def tell(self, message: AgentOutput) -> None:
        self._registry.tell(self.record.router, message)

    def stage_state(self, most_bytes: int) -> None:
        if self._state is not _UNREAD:
            data = to_stored_json(self._state, "connection.state", most_bytes)
            if data != self.record.state:
                self.record = msgspec.structs.replace(self.record, state=data)

    def revert(self) -> None:
        self.record, self._state = self.stored or self.record, _UNREAD


@dataclass(frozen=True, slots=True)
class Caller:
    connection: Connection | None
    """None for HTTP, and for a call from server code."""
    user: User | None


class HttpCaller(Caller):
    """A client that calls a method over HTTP. It has no connection, yet is not server code."""

    __slots__ = ()
