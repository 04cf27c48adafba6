"""The mesh on real sockets: TLS between nodes, and on Linux a Unix socket within one."""

import asyncio
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec

from actors.runtime.node_environment import node_folder, on_a_node, tls_files
from actors.runtime.transport.mesh import Mesh, Message
from actors.runtime.transport.peer_connection import PeerConnection
from actors.storage.store import StoreUnavailable

_CONNECT_SECONDS = 2
_CLOSE_SECONDS = 10
_HAS_ABSTRACT_SOCKETS = sys.platform == "linux"


class Address(msgspec.Struct, frozen=True):
    node: str
    host: str
    port: int


class PeerGone(ConnectionError):
    """The peer has no lease, or nothing listens where it did. It will not be back."""


class SocketMesh(Mesh):
    """Both ends may dial at once. Each then sends on its first link, and reads from both."""

    def __init__(self, secret: str, find: Callable[[str], Awaitable[Address | None]]) -> None:
        super().__init__()
        self._secret = secret
        self._tls_files = tls_files(node_folder()) if on_a_node() else None
        self._find = find
        self._loop = asyncio.get_running_loop()
        self._links: dict[str, list[PeerConnection]] = {}
        self._dials: dict[str, asyncio.Task[Exception | None]] = {}
        self._to_self: list[Message] = []
        self._servers: list[asyncio.Server] = []
        self._node = ""

    async def listen(self, node: str, host: str) -> Address:
        self._node = node
        accept = partial(self._new_link, None)
        self._servers.append(await self._loop.create_server(accept, host, 0, backlog=1024))
        if _HAS_ABSTRACT_SOCKETS:
            path = _socket_path(self.id)
            self._servers.append(await self._loop.create_unix_server(accept, path, backlog=1024))
        return Address(node, host, self._servers[0].sockets[0].getsockname()[1])

    @property
    def peers(self) -> list[str]:
        return list(self._links)

    def is_linked(self, peer: str) -> bool:
        return peer in self._links

    def remote_end(self, peer: str) -> tuple[str, int] | None:
        """The host and port at the other end of the link, if that is open and uses TCP."""
        return next((link.remote for link in self._links.get(peer, ()) if link.remote), None)

    def send(self, peer: str, message: Message) -> None:
        if links := self._links.get(peer):
            links[0].send(message)
        elif peer != self.id:
            self._dial(peer).send(message)
        else:
            if not self._to_self:
                self._loop.call_soon(self._deliver_to_self)
            self._to_self.append(message)

    async def connect(self, peer: str) -> None:
        """Make sure that there is a link, or raise `PeerGone`, `OSError` or `StoreUnavailable`."""
        if peer not in self._links and peer != self.id:
            self._dial(peer)
        if (dial := self._dials.get(peer)) and (error := await asyncio.shield(dial)):
            raise error

    def drop(self, peer: str) -> None:
        if links := self._links.pop(peer, None):
            for link in links:
                link.abort()
            self.report_lost(peer)

    async def close(self) -> None:
        """Send what is left. It keeps listening, since peers take a refusal for its death."""
        links = [link for links in self._links.values() for link in links]
        self.host = self.router = None
        for link in links:
            link.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                for link in links:
                    await link.closed.wait()

    def _deliver_to_self(self) -> None:
        messages, self._to_self = self._to_self, []
        self.deliver(self.id, messages)

    def _new_link(self, peer: str | None) -> PeerConnection:
        return PeerConnection(
            self.id, self._secret, self._tls_files, peer, self._add, self.deliver, self._ended
        )

    def _add(self, link: PeerConnection) -> None:
        self._links.setdefault(link.peer, []).append(link)

    def _ended(self, link: PeerConnection) -> None:
        if link in self._links.get(link.peer, ()):
            self.drop(link.peer)

    def _dial(self, peer: str) -> PeerConnection:
        self._add(link := self._new_link(peer))
        self._dials[peer] = self._loop.create_task(self._open(link))
        return link

    async def _open(self, link: PeerConnection) -> Exception | None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._reach(link)
        except (OSError, StoreUnavailable) as error:
            link.abort()
            return PeerGone() if isinstance(error, ConnectionRefusedError) else error
        finally:
            if self._dials.get(link.peer) is asyncio.current_task():
                del self._dials[link.peer]
        return None

    async def _reach(self, link: PeerConnection) -> None:
        address = await self._find(link.peer)
        if address is None:
            raise PeerGone
        if _HAS_ABSTRACT_SOCKETS and address.node == self._node:
            await self._loop.create_unix_connection(lambda: link, sock=_connect_nearby(link.peer))
        else:
            await self._loop.create_connection(lambda: link, address.host, address.port)


def _connect_nearby(peer: str) -> socket.socket:
    """uvloop cannot dial an abstract address itself."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    try:
        connection.connect(_socket_path(peer))
    except OSError:
        connection.close()
        raise
    return connection


def _socket_path(peer: str) -> str:
    return f"\0roost-{peer}"
