"""An agent's sockets. They stay open at the ingress while it sleeps, so each is stored."""

from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from actors.agent.connection import Connection, SocketRecord
from actors.agent.serialization import to_message
from actors.agent.turns.turn import Participant, Turn, TurnLock
from actors.protocol.messages import AgentOutput, Broadcast, Open
from actors.storage.changes import HEAD
from actors.storage.head import SOCKET_PREFIX


class Connections(Participant):
    """A turn's entry in `touched` has the connections that the turn may have changed."""

    __slots__ = ("_turns", "agent_id", "by_socket", "on_change", "routers")

    order = 1

    def __init__(self, turns: TurnLock, head: dict[str, bytes]) -> None:
        self._turns = turns
        self.agent_id = turns.buffer.agent
        self.on_change: Callable[[Turn, Connection], None] | None = None
        """Called before a turn commits, for each connection that it has changed."""
        self.by_socket: dict[str, Connection] = {}
        self.routers: Counter[str] = Counter()
        for field, data in head.items():
            if field.startswith(SOCKET_PREFIX):
                record = msgspec.msgpack.decode(data, type=SocketRecord)
                self._insert(Connection(self, field.removeprefix(SOCKET_PREFIX), record))

    def all(self) -> list[Connection]:
        in_turn = self._turns.held() is not None
        return [each for each in self.by_socket.values() if each.open and (each.stored or in_turn)]

    def add(self, turn: Turn, router: str, opening: Open) -> Connection:
        record = SocketRecord(opening.id, router, opening.request.user, opening.request.readonly)
        connection = Connection(self, opening.socket, record)
        connection.stored, connection.opening = None, opening
        self._insert(connection)
        turn.touched.setdefault(self, {})[connection] = None
        return connection

    def remove(self, connection: Connection) -> None:
        """Forget a socket that has closed. No turn can undo that."""
        if self._discard(connection):
            self._turns.buffer.put(HEAD, SOCKET_PREFIX + connection.socket, None)

    def touch(self, connection: Connection, what: str) -> None:
        self._turns.require(what).touched.setdefault(self, {})[connection] = None

    def tell(self, router: str, message: AgentOutput) -> None:
        self._turns.tell(router, message)

    def broadcast(self, message: object, exclude: Iterable[Connection | str]) -> None:
        sockets: list[str] = []
        for each in [exclude] if isinstance(exclude, str | Connection) else exclude:
            if isinstance(each, Connection):
                sockets.append(each.socket)
            else:
                sockets += [other.socket for other in self.by_socket.values() if other.id == each]
        self.tell_all(Broadcast(self.agent_id, *to_message(message), False, tuple(sockets)))

    def tell_all(self, message: Broadcast) -> None:
        self._turns.tell_all(self.routers, message)

    async def stage(self, turn: Turn) -> None:
        for connection in turn.touched[self]:
            connection.stage_state(turn.lock.limits.state_bytes)
            if connection.record is not connection.stored and self.on_change:
                self.on_change(turn, connection)

    def on_commit(self, turn: Turn) -> None:
        for connection in turn.touched[self]:
            if connection.record is not connection.stored and connection.socket in self.by_socket:
                connection.stored = connection.record
                data = msgspec.msgpack.encode(connection.record)
                turn.changes.put(HEAD, SOCKET_PREFIX + connection.socket, data)

    def roll_back(self, turn: Turn) -> None:
        for connection in turn.touched[self]:
            connection.revert()
            if connection.stored is None:
                self._discard(connection)

    def _insert(self, connection: Connection) -> None:
        self.by_socket[connection.socket] = connection
        self.routers[connection.record.router] += 1

    def _discard(self, connection: Connection) -> bool:
        if self.by_socket.pop(connection.socket, None) is None:
            return False
        closing = connection.record.closing or (1006, "")
        connection.stored = connection.record = msgspec.structs.replace(
            connection.record, closing=closing
        )
        router = connection.record.router
        self.routers[router] -= 1
        if not self.routers[router]:
            del self.routers[router]
        return True
