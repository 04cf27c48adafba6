"""How each service signs its webhooks. All use HMAC-SHA256, and differ in what they sign."""

import hashlib
import hmac
import re
import time
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from actors.errors import InvalidInput, SetupError, Unauthorized
from actors.features.webhooks.delivery import Delivery, parse, text_at
from actors.observability.masking import hide
from actors.security.secrets import Secret

TOLERANCE_SECONDS = 300

_SSL_CHECK = re.compile(rb"(token=\w{0,100}&)?ssl_check=1(&token=\w{0,100})?")

Headers = Mapping[str, str]
"""Their names are in lower case."""
Secrets = str | Secret | Sequence[str | Secret]


class Signed(NamedTuple):
    content: bytes
    signatures: Sequence[str]
    timestamp: str | None = None
    """Unix seconds, as the sender wrote them. It must be part of `content`."""


class Verified(NamedTuple):
    delivery: Delivery
    fingerprints: list[str]
    """One for each secret. Any replay has the same, whichever of the signatures it keeps."""


class Scheme(ABC):
    """`secret` may be a list, of which any one is enough, or a function of the agent's name."""

    def __init__(self, secret: Secrets | Callable[[str], Secrets | None]) -> None:
        self._secret = secret
        if not callable(secret):
            for each in self._listed(secret):
                if not isinstance(each, Secret):  # A stored one can be read only once the app runs.
                    self._key_of(each)
                    hide(each, forever=True)

    def verify(
        self, headers: Headers, body: bytes, *, name: str = "", now: float | None = None
    ) -> Verified:
        """Raise `Unauthorized` unless the request was signed with a secret, and recently."""
        secrets = self._secret(name) if callable(self._secret) else self._secret
        keys = [] if secrets is None else list(map(self._key_of, self._listed(secrets)))
        headers = {key.lower(): value for key, value in headers.items()}
        content, signatures, timestamp = self.read(headers, body)
        digests = [hmac.digest(key, content, "sha256") for key in keys]
        given = [each.encode(errors="replace") for each in signatures]
        expected = [self.encode(digest).encode() for digest in digests]
        if not any(hmac.compare_digest(one, other) for one in given for other in expected):
            raise Unauthorized("The webhook's signature does not match its body and secret.")
        if timestamp is not None and not _is_recent(timestamp, time.time() if now is None else now):
            raise Unauthorized(
                f"The webhook was not signed within {TOLERANCE_SECONDS} seconds of now."
            )
        data = None
        with suppress(InvalidInput):
            data = parse(body)
        id, kind = self.describe(headers, data)
        delivery = Delivery(id or hashlib.sha256(content).hexdigest(), kind, body)
        return Verified(delivery, [hashlib.sha256(digest).hexdigest() for digest in digests])

    @abstractmethod
    def read(self, headers: Headers, body: bytes) -> Signed:
        """Say what the sender signed, and which signatures it gave."""

    @abstractmethod
    def describe(self, headers: Headers, data: Any) -> tuple[str, str]:
        """The event's id and type. Either may be empty."""

    def key(self, secret: str) -> bytes:
        return secret.encode()

    def encode(self, digest: bytes) -> str:
        """A signature as `read` gives it."""
        return digest.hex()

    def handshake(self, delivery: Delivery) -> str | None:
        """The answer, if this request only tests the URL. No handler then runs."""
        return None

    def is_probe(self, body: bytes) -> bool:
        """Whether it is an unsigned test of the connection, which gets an empty answer."""
        return False

    def _listed(self, secrets: Secrets) -> Sequence[str | Secret]:
        return secrets if isinstance(secrets, list | tuple) and secrets else [secrets]  # type: ignore[list-item]

    def _key_of(self, secret: object) -> bytes:
        value = secret.get() if isinstance(secret, Secret) else secret
        if isinstance(value, str) and value.strip() and (key := self.key(value.strip())):
            return key
        name = type(self).__name__
        raise SetupError(
            f'{name}() needs a secret that is not empty, as in {name}(Secret("WEBHOOK_SECRET")).'
        )


class Slack(Scheme):
    """Events, slash commands and interactions. It takes the app's signing secret."""

    def read(self, headers: Headers, body: bytes) -> Signed:
        timestamp = _header(headers, "x-slack-request-timestamp")
        signatures = _with_prefix("v0=", [_header(headers, "x-slack-signature")])
        return Signed(f"v0:{timestamp}:".encode() + body, signatures, timestamp)

    def describe(self, headers: Headers, data: Any) -> tuple[str, str]:
        kind = text_at(data, "event", "type") or text_at(data, "type") or text_at(data, "command")
        return text_at(data, "event_id"), kind

    def handshake(self, delivery: Delivery) -> str | None:
        return text_at(delivery.data, "challenge") if delivery.type == "url_verification" else None

    def is_probe(self, body: bytes) -> bool:
        return bool(_SSL_CHECK.fullmatch(body))


class GitHub(Scheme):
    """GitHub signs only the body: no time, and neither the event's id nor its type."""

    def read(self, headers: Headers, body: bytes) -> Signed:
        return Signed(body, _with_prefix("sha256=", [_header(headers, "x-hub-signature-256")]))

    def describe(self, headers: Headers, data: Any) -> tuple[str, str]:
        return headers.get("x-github-delivery", ""), headers.get("x-github-event", "")


class Stripe(Scheme):
    """It takes the endpoint's signing secret, with its `whsec_`."""

    def read(self, headers: Headers, body: bytes) -> Signed:
        items = [item.strip() for item in _header(headers, "stripe-signature").split(",")]
        timestamp = next(iter(_with_prefix("t=", items)), "")
        return Signed(f"{timestamp}.".encode() + body, _with_prefix("v1=", items), timestamp)

    def describe(self, headers: Headers, data: Any) -> tuple[str, str]:
        return text_at(data, "id"), text_at(data, "type")


class StandardWebhooks(Scheme):
    """The symmetric signatures of standardwebhooks.com, also under Svix's names for the headers."""

    def read(self, headers: Headers, body: bytes) -> Signed:
        id, timestamp = self._field(headers, "id"), self._field(headers, "timestamp")
        signatures = _with_prefix("v1,", self._field(headers, "signature").split())
        return Signed(f"{id}.{timestamp}.".encode() + body, signatures, timestamp)

    def describe(self, headers: Headers, data: Any) -> tuple[str, str]:
        return self._field(headers, "id"), text_at(data, "type")

    def key(self, secret: str) -> bytes:
        encoded = secret.removeprefix("whsec_").rstrip("=")
        try:
            return b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            raise SetupError("A Standard Webhooks secret is whsec_ and then base64.") from None

    def encode(self, digest: bytes) -> str:
        return b64encode(digest).decode()

    def _field(self, headers: Headers, name: str) -> str:
        return headers.get(f"svix-{name}") or _header(headers, f"webhook-{name}")


def _header(headers: Headers, name: str) -> str:
    if value := headers.get(name):
        return value
    raise Unauthorized(f"The webhook lacks the header {name}.")


def _with_prefix(prefix: str, items: Sequence[str]) -> list[str]:
    return [item.removeprefix(prefix) for item in items if item.startswith(prefix)]


def _is_recent(timestamp: str, now: float) -> bool:
    try:
        return abs(now - int(timestamp)) <= TOLERANCE_SECONDS
    except (ValueError, OverflowError):
        return False
