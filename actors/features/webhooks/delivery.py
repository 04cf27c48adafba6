"""What a webhook's handler is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

import pydantic_core

from actors.errors import InvalidInput


@dataclass(frozen=True)
class Delivery:
    id: str
    """The sender's id for the event, which stays the same when it tries again."""
    type: str
    """Such as `app_mention` or `invoice.paid`. It is empty if the sender gives none."""
    body: bytes

    @cached_property
    def data(self) -> Any:
        """The body's JSON, or the fields of a form."""
        return parse(self.body)


def parse(body: bytes) -> Any:
    """This goes by the body alone, because no sender signs `Content-Type`."""
    try:
        if body.lstrip()[:1] in (b"{", b"["):
            return pydantic_core.from_json(body)
        form = dict(parse_qsl(body.decode(), keep_blank_values=True, strict_parsing=True))
        # Slack's buttons, and GitHub if it is told to, send their JSON in this one field.
        return pydantic_core.from_json(form["payload"]) if list(form) == ["payload"] else form
    except ValueError as error:
        raise InvalidInput(f"The body is neither JSON nor a form: {error!s:.200}") from None


def text_at(data: Any, *path: str) -> str:
    """The text at that path of keys, or "" if there is none."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, str) else ""
