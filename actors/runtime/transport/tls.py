"""Mutual TLS for a link between nodes, as a filter on its bytes.

asyncio's own TLS would make opening and closing a link wait for the other process. That process
may be busy for minutes, and the mesh relies on its kernel alone to tell that it is there.
"""

import functools
import ssl
from collections.abc import Callable
from contextlib import suppress

from actors.runtime.node_environment import TlsFiles

# OpenSSL's buffers never shrink, so a large message passes through them in pieces.
_PIECE_BYTES = 64 * 1024


class TlsSession:
    def __init__(self, files: TlsFiles, dialled: bool, write: Callable[[bytes], None]) -> None:
        """`write` is given the bytes for the network."""
        self.is_open = False
        self._write = write
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        context = _context(files, dialled)
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=not dialled)
        self.receive(b"")

    def send(self, data: bytes) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _PIECE_BYTES):
            self._tls.write(view[start : start + _PIECE_BYTES])
            self._write(self._outgoing.read())

    def receive(self, data: bytes) -> bytes:
        """Take bytes from the network, and return what they complete, or raise `ssl.SSLError`."""
        self._incoming.write(data)
        records = []
        with suppress(ssl.SSLWantReadError):
            if not self.is_open:
                self._tls.do_handshake()
                self.is_open = True
            while record := self._tls.read(_PIECE_BYTES):
                records.append(record)
        if self._outgoing.pending:
            self._write(self._outgoing.read())
        return b"".join(records)


@functools.cache
def _context(files: TlsFiles, dialled: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if dialled else ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # Any node can sign for any address. It is the hello that says which process has answered.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(files.authority)
    context.load_cert_chain(files.certificate, files.key)
    if not dialled:
        context.num_tickets = 0
    return context
