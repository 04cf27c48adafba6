"""One connection between two peers: batches of messages, each after its length.

Each side first proves that it knows the app's secret. A batch holds what is ready, and never waits.
Between the nodes of a cluster, all of this is inside TLS.
"""

import asyncio
import hmac
import socket
import ssl
from collections.abc import Callable
from typing import cast

import msgspec

from actors.observability.logger import logger
from actors.runtime.node_environment import TlsFiles
from actors.runtime.transport.mesh import Message
from actors.runtime.transport.tls import TlsSession
from actors.storage import batching

_LENGTH_BYTES = 4
_HELLO_BYTES = 256
_HELLO_SECONDS = 30
_MOST_UNSENT_BYTES = 512 * 1024 * 1024
_MESSAGES_PER_BATCH = 128

_encoder = msgspec.msgpack.Encoder()
_batches = msgspec.msgpack.Decoder(list[Message])
_hellos = msgspec.msgpack.Decoder(tuple[str, bytes])


class PeerConnection(asyncio.Protocol):
    def __init__(
        self,
        own_id: str,
        secret: str,
        tls_files: TlsFiles | None,
        peer: str | None,
        on_greeted: Callable[["PeerConnection"], None],
        deliver: Callable[[str, list[Message]], None],
        on_lost: Callable[["PeerConnection"], None],
    ) -> None:
        """`peer` is None on the side that was dialled, until the hello says who it is."""
        self.peer = peer or ""
        self.remote: tuple[str, int] | None = None
        self.closed = asyncio.Event()
        self._own_id = own_id
        self._secret = secret.encode()
        self._tls_files = tls_files
        self._tls: TlsSession | None = None
        self._dialled = peer is not None
        self._on_greeted = on_greeted
        self._deliver = deliver
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._trusted = False
        self._unsent: list[Message] = []
        self._unread = bytearray()

    def send(self, message: Message) -> None:
        if not self._unsent and self._trusted:
            batching.soon(self.flush)
        self._unsent.append(message)

    def flush(self) -> None:
        if not self._trusted or not self._transport or self._transport.is_closing():
            return
        unsent, self._unsent = self._unsent, []
        if len(unsent) > _MESSAGES_PER_BATCH:
            for start in range(0, len(unsent), _MESSAGES_PER_BATCH):
                self._write(unsent[start : start + _MESSAGES_PER_BATCH])
        elif unsent:
            self._write(unsent)
        if self._transport.get_write_buffer_size() > _MOST_UNSENT_BYTES:
            self._transport.abort()

    def close(self) -> None:
        """Send what is left first."""
        self.flush()
        if self._transport:
            self._transport.close()
        else:
            self.abort()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()
        self.connection_lost(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.closed.is_set():
            self._transport.abort()
            return
        connection = transport.get_extra_info("socket")
        if connection.family != socket.AF_UNIX:
            _enable_keepalive(connection)
            if remote := transport.get_extra_info("peername"):
                self.remote = remote[:2]
            if self._tls_files:
                self._tls = TlsSession(self._tls_files, self._dialled, self._transport.write)
        if not self._dialled:
            self._loop.call_later(_HELLO_SECONDS, self._abort_if_untrusted)
        elif not self._tls:
            self._say_hello()

    def _abort_if_untrusted(self) -> None:
        if not self._trusted:
            self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.is_set():
            self.closed.set()
            self._on_lost(self)

    def data_received(self, data: bytes) -> None:
        if self._tls and not (data := self._decrypt(self._tls, data)):
            return
        unread = self._unread
        if not unread and self._trusted and len(data) - _LENGTH_BYTES == int.from_bytes(data[:4]):
            batching.handle_input(self._deliver, self.peer, _batches.decode(data[_LENGTH_BYTES:]))
            return
        unread += data
        batching.handle_input(self._read_batches)

    def _decrypt(self, tls: TlsSession, data: bytes) -> bytes:
        was_open = tls.is_open
        try:
            data = tls.receive(data)
        except ssl.SSLError as error:
            if self._dialled:
                logger.warning("TLS failed on the link to %s: %s", self.peer, error)
            self.abort()
            return b""
        if self._dialled and tls.is_open and not was_open:
            self._say_hello()
        return data

    def _read_batches(self) -> None:
        unread = self._unread
        while len(unread) >= _LENGTH_BYTES and not self.closed.is_set():
            end = _LENGTH_BYTES + int.from_bytes(unread[:_LENGTH_BYTES])
            if not self._trusted and end > _HELLO_BYTES:
                self.abort()
            if len(unread) < end:
                return
            body = unread[_LENGTH_BYTES:end]
            del unread[:end]
            if self._trusted:
                self._deliver(self.peer, _batches.decode(body))
            else:
                self._hear_hello(body)

    def _write(self, value: object) -> None:
        assert self._transport is not None
        body = _encoder.encode(value)
        write = self._tls.send if self._tls else self._transport.write
        write(len(body).to_bytes(_LENGTH_BYTES) + body)

    def _say_hello(self) -> None:
        self._write((self._own_id, self._proof(self._own_id, self.peer, self._dialled)))

    def _hear_hello(self, body: bytearray) -> None:
        try:
            peer, proof = _hellos.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.abort()
            return
        expected = self._proof(self.peer or peer, self._own_id, not self._dialled)
        if not hmac.compare_digest(proof, expected):
            self.abort()
            return
        self._trusted = True
        if not self._dialled:
            self.peer = peer
            self._say_hello()
            self._on_greeted(self)
        self.flush()

    def _proof(self, sender: str, receiver: str, dialled: bool) -> bytes:
        return hmac.digest(self._secret, f"{sender} {receiver} {dialled}".encode(), "sha256")


def _enable_keepalive(connection: socket.socket) -> None:
    """Notice a machine that vanishes. The kernel answers these probes even for a busy process."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 5), ("TCP_KEEPINTVL", 2), ("TCP_KEEPCNT", 5)):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
