"""Hands one message to the SMTP server that `email.smtp_url` names."""

import ipaddress
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import aiosmtplib

from actors.errors import Unavailable
from actors.security.secrets import Secret

_PORTS = {"smtp": 587, "smtps": 465, "smtp+plain": 25}
_COMMAND_SECONDS = 60
_MESSAGE_SECONDS = 600
"""As RFC 5321 asks. Giving up on a server that then takes the message would send it twice."""
_QUIT_SECONDS = 1


class Refused(Exception):
    """The server will never take this message."""


async def hand_over(smtp_url: str, domain: str, sender: str, recipient: str, data: bytes) -> None:
    url = urlsplit(smtp_url)
    host = url.hostname or ""
    client = aiosmtplib.SMTP(
        hostname=host,
        port=url.port or _PORTS[url.scheme],
        username=unquote(url.username) if url.username else None,
        password=Secret("SMTP_PASSWORD").get() if url.username else None,
        local_hostname=domain,
        use_tls=url.scheme == "smtps",
        start_tls=url.scheme == "smtp" and not _is_this_machine(host),
        timeout=_COMMAND_SECONDS,
    )
    try:
        await client.connect()
        await client.mail(sender)
        try:
            await client.rcpt(recipient)
            await client.data(data, timeout=_MESSAGE_SECONDS)
        except (aiosmtplib.SMTPRecipientRefused, aiosmtplib.SMTPDataError) as error:
            if error.code >= 500:
                raise Refused(f"The mail server said: {error.code} {error.message:.300}") from None
            raise
        with suppress(aiosmtplib.SMTPException, OSError):  # The server has the message.
            await client.quit(timeout=_QUIT_SECONDS)
    except (aiosmtplib.SMTPException, OSError) as error:
        # A wrong password is among these, so mail waits until the operator has put it right.
        raise Unavailable(f"The mail server did not take the message: {error!s:.300}") from None
    finally:
        client.close()


def _is_this_machine(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
