"""Turns what a model's server says went wrong into a `ModelError` that holds no API key."""

import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

import msgspec

from inference.errors import ModelError, not_loaded
from inference.protocol import Json

ERROR_CHARACTERS = 1000
ERROR_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
}


@dataclass(frozen=True)
class ProviderKey:
    """A server's API key. A variable is read at each use, because a stored secret can change it."""

    variable: str | None = None
    fixed: str = field(default="", repr=False)

    def read(self) -> str:
        return os.environ.get(self.variable, "").strip() if self.variable else self.fixed

    def required(self) -> str:
        key = self.read()
        if self.variable and not (key and key.isascii() and key.isprintable()):
            raise not_loaded(f"Set {self.variable} to the provider's API key.")
        return key

    def redact(self, message: str) -> str:
        """Remove the key from a server's message, and shorten it."""
        key = self.read()
        return (message.replace(key, "[key]") if key else message)[:ERROR_CHARACTERS]

    def unreachable(self, cause: object) -> ModelError:
        message = f"The model's server cannot be reached: {self.redact(str(cause))}"
        return ModelError(message, code="unreachable", transient=True)

    def error_for(self, status: int, body: bytes, headers: Mapping[str, str]) -> ModelError:
        if status in (401, 403):
            # The body is dropped, because providers quote part of the key in it.
            hint = f"Check {self.variable}." if self.variable else "Set api_key_env."
            message = f"The model's server refused access ({status}). {hint}"
            return ModelError(message, code="provider_auth")
        message = f"The model's server answered {status}: {self.redact(_message_in(body))}"
        if status == 404:
            message += " (Check the model's name, and `base_url`, which for most ends in /v1.)"
        if status in (400, 413, 422):
            return ModelError(message, status=400, code="invalid_request")
        transient = status in (408, 409, 429) or status >= 500
        if (advice := headers.get("x-should-retry")) in ("true", "false"):
            transient = advice == "true"
        return ModelError(
            message,
            status=429 if status == 429 else 502,
            code="provider_rate_limit" if status == 429 else "provider_error",
            transient=transient and b"insufficient_quota" not in body,
            retry_after=_retry_after(headers),
        )


def status_in(body: bytes) -> int | None:
    """The status that an error in a body or an event stands for, or None if it holds no error."""
    if b'"error"' not in body or not (error := _decode(body).get("error")):
        return None
    details = error if isinstance(error, dict) else {}
    code, kind = details.get("code"), details.get("type")
    if isinstance(code, int) and 400 <= code < 600:
        return code
    if "rate_limit" in f"{code} {kind}" or code == "insufficient_quota":
        return 429
    return ERROR_STATUSES.get(str(kind), 500)


def _decode(body: bytes) -> Json:
    try:
        return msgspec.json.decode(body, type=Json)
    except (ValueError, RecursionError):
        return {}


def _message_in(body: bytes) -> str:
    value = _decode(body)
    error = value.get("error") or value
    if isinstance(error, dict):
        error = error.get("message") or error.get("detail")
    return str(error) if error else body.decode(errors="replace")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
