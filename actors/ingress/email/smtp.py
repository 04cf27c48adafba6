"""The SMTP port. It takes mail for the app's own domain, and relays none."""

import asyncio
import logging
import socket
import ssl
from operator import countOf
from typing import Any

from aiosmtpd.smtp import SMTP, Envelope, Session

from actors.features.email.addresses import domain_of
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.email.mime import MOST_LINES, TOO_MANY_LINES
from actors.ingress.email.post_office import Mailbox, PostOffice, is_final
from actors.protocol.error_mapping import to_failure
from actors.runtime.routing.router import Router
from actors.settings import MIB

_MOST_CONNECTIONS = 64
_MOST_FROM_ONE_NETWORK = 16
_COMMAND_SECONDS = 300
_MOST_OF_EACH_COMMAND = 200


class SmtpServer:
    def __init__(self, control: AccessControl, router: Router) -> None:
        self.control = control
        self.office = PostOffice(control, router)
        self.networks: dict[SMTP, str] = {}
        """Where each open connection comes from."""
        self.tls: ssl.SSLContext | None = None
        if cert := control.settings.tls_cert:
            self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            self.tls.load_cert_chain(cert, control.settings.tls_key)
        # It would log every command with its addresses and tokens, and each stranger's mistake.
        logging.getLogger("mail.log").setLevel(logging.CRITICAL)

    async def listen(self, listener: socket.socket) -> asyncio.Server:
        loop = asyncio.get_running_loop()
        return await loop.create_server(lambda: _Connection(self), sock=listener)


class _Connection(SMTP):
    """It is its own handler: aiosmtpd calls the `handle_` methods."""

    line_length_limit = MIB  # The standard says 1,000, but programs send HTML as one line.

    def __init__(self, server: SmtpServer) -> None:
        self._server, settings = server, server.control.settings
        self._mailbox: Mailbox | None = None
        self._lines = self._bytes = 0
        self._message_bytes = settings.limits.message_bytes
        super().__init__(
            self,
            hostname=domain_of(settings),
            ident="Roost",
            data_size_limit=settings.limits.message_bytes,
            tls_context=server.tls,
            timeout=_COMMAND_SECONDS,
            command_call_limit=_MOST_OF_EACH_COMMAND,
            auth_exclude_mechanism=["LOGIN", "PLAIN"],
            loop=asyncio.get_running_loop(),
        )

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if self in (networks := self._server.networks):  # STARTTLS calls this again.
            return
        self._scope = {"client": transport.get_extra_info("peername")}
        own = networks[self] = self._server.control.quotas.bucket(None, self._scope).who
        if (
            countOf(networks.values(), own) > _MOST_FROM_ONE_NETWORK
            or len(networks) > _MOST_CONNECTIONS
        ):
            self._hang_up("421 4.7.0 There are too many connections. Try again later.")

    def connection_lost(self, error: Exception | None) -> None:
        self._server.networks.pop(self, None)
        super().connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._lines += data.count(b"\n")
        self._bytes += len(data)
        # aiosmtpd keeps an object for each line, so short lines take far more than their bytes.
        if self._lines > MOST_LINES:
            self._hang_up(f"552 5.3.4 {TOO_MANY_LINES}")
        # It applies its own limit only at the end of a line, and until then keeps all of it.
        elif self._bytes > self._message_bytes + self.line_length_limit:
            self._hang_up(f"552 5.3.4 A message may have at most {self._message_bytes:,} bytes.")
        else:
            super().data_received(data)

    async def handle_RCPT(
        self, _: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        # A message gets one answer, which could not say that only some of its agents took it.
        if envelope.rcpt_tos:
            return "452 4.5.3 Send to one recipient at a time."
        self._server.control.quotas.bucket(None, self._scope).spend()
        self._mailbox = await self._server.office.find(address)
        envelope.rcpt_tos.append(address)
        self._lines = self._bytes = 0
        return "250 2.1.5 OK"

    async def handle_DATA(self, _: SMTP, session: Session, envelope: Envelope) -> str:
        assert self._mailbox is not None
        raw = envelope.original_content or b""
        bucket = self._server.control.quotas.bucket(None, self._scope)
        try:
            await self._server.office.deliver(self._mailbox, envelope.mail_from, raw, bucket)
        except Exception as error:  # If it were raised, aiosmtpd would keep the envelope.
            return await self.handle_exception(error)
        return "250 2.0.0 Stored"

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, OSError) or isinstance(error.__cause__, OSError):
            return "451 4.4.2 The connection failed."
        failure = to_failure(error, "the SMTP port")
        text = " ".join(failure.message.encode("ascii", "replace").decode().split())[:400]
        return f"550 5.7.1 {text}" if is_final(failure) else f"451 4.3.0 {text}"

    def _hang_up(self, reply: str) -> None:
        if self.transport and not self.transport.is_closing():
            self.transport.write(f"{reply}\r\n".encode())  # type: ignore[attr-defined]
            self.transport.close()
