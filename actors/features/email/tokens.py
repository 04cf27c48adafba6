"""The token by which a reply finds its agent. It is in `Reply-To` and in `Message-ID`.

It is the app's signature over an agent, its life and the recipients. An address has room for only
64 characters, and an agent's id may be longer, so what was signed is kept in a record that expires.
The record is named by a hash of the token and is encrypted, so Redis alone gives away no token.
"""

import hmac
import re
from collections.abc import Iterable

from msgspec import Struct, msgpack

from actors.security.hashing import short_hash
from actors.security.secrets import Vault, seal, unseal

_PURPOSE = "email token"
_ADDRESS = re.compile(r"reply-([0-9a-f]{32})")
_MESSAGE_ID = re.compile(r"<([0-9a-f]{16})\.([0-9a-f]{32})@")
_DAY = 24 * 3600


class Grant(Struct, frozen=True):
    agent: str
    life: str
    recipients: tuple[str, ...]
    """In lower case. Only they may use the token."""
    mailbox: str


async def issue(grant: Grant, days: float) -> str:
    """The same grant gives the same token, which then lasts for `days` from now."""
    from actors.security.keyring import derive  # cryptography is slow to import.

    vault, signed = Vault.running(), msgpack.encode(grant)
    sealed = seal(signed, _PURPOSE)
    token = hmac.digest(derive(vault.secret_keys[0], _PURPOSE), signed, "sha256").hex()[:32]
    await vault.app_store.put(_record(token), sealed, days * _DAY)
    return token


async def redeem(token: str) -> Grant | None:
    sealed = await Vault.running().app_store.get(_record(token))
    return msgpack.decode(unseal(sealed, _PURPOSE), type=Grant) if sealed else None


def reply_address(token: str, domain: str) -> str:
    return f"reply-{token}@{domain}"


def message_id(id: str, token: str, domain: str) -> str:
    return f"<{id}.{token}@{domain}>"


def in_mailbox(mailbox: str) -> str | None:
    return found[1] if (found := _ADDRESS.fullmatch(mailbox.lower())) else None


def in_references(references: Iterable[str]) -> tuple[str, str] | None:
    """The id and the token of the latest message that an agent sent."""
    found = [match for each in references if (match := _MESSAGE_ID.match(each))]
    return (found[-1][1], found[-1][2]) if found else None


def _record(token: str) -> str:
    return f"email-token:{short_hash(token)}"
