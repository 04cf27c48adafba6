"""Checks addresses, so that one can go into a header or an SMTP command as it is."""

import re
from contextlib import suppress

from actors.errors import InvalidInput, SetupError
from actors.settings import DevSettings, Settings

_DEV_DOMAIN = "roost.test"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_MAILBOX = re.compile(rf"{_ATOM}(\.{_ATOM})*", re.ASCII)
_DOMAIN = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)*")
_NAMED = re.compile(r"[^<>@\r\n]*<([^<>]*)>")
_LONGEST = 254


def is_mailbox(text: str) -> bool:
    """Mail programs decode what follows `=?`, and would show another address."""
    return len(text) <= _LONGEST and bool(_MAILBOX.fullmatch(text)) and "=?" not in text


def bare_address(text: str) -> str | None:
    """`ada@example.com`, from that or from `Ada <ada@example.com>`."""
    if len(text := text.strip()) > 2 * _LONGEST:
        return None
    mailbox, _, domain = (named[1] if (named := _NAMED.fullmatch(text)) else text).rpartition("@")
    with suppress(UnicodeError):
        if not domain.isascii():
            import idna

            domain = idna.encode(domain, uts46=True).decode()
        address = f"{mailbox}@{domain.lower()}"
        if is_mailbox(mailbox) and _DOMAIN.fullmatch(domain.lower()) and len(address) <= _LONGEST:
            return address
    return None


def checked_address(text: str) -> str:
    if address := isinstance(text, str) and bare_address(text):
        return address
    raise InvalidInput(f"{text!r:.100} is not one email address, such as ada@example.com.")


def domain_of(settings: Settings) -> str:
    if domain := settings.email.domain or (isinstance(settings, DevSettings) and _DEV_DOMAIN):
        return domain
    raise SetupError("Email needs `domain` under [email] in roost.toml.")
