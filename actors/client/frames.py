"""Turns values into frames and back."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from actors.errors import InvalidInput

Frame = dict[str, Any]

_OTHER_TYPES = ("rpc", "roost_error", "agent-tool-event")


def encode(value: object) -> str:
    """Return JSON for plain values, pydantic models, dataclasses, dates and the like."""
    try:
        text = json.dumps(
            value, allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=_jsonable
        )
        text.encode()  # Half of a surrogate pair would otherwise fail inside the socket.
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"This cannot be sent as JSON: {error}") from error
    return text


def _jsonable(value: object) -> object:
    if isinstance(value, BaseModel):
        # pydantic would turn a NaN in an untyped field into null, so check for one first.
        json.dumps(value.model_dump(), allow_nan=False, skipkeys=True, default=lambda _: None)
    return to_jsonable_python(value)


def protocol_frame(message: str | bytes) -> Frame | None:
    """Return the message as a protocol frame, or None if it is the application's own."""
    if isinstance(message, bytes):
        return None
    try:
        frame = json.loads(message)
    except (ValueError, RecursionError):
        return None
    kind = frame.get("type") if isinstance(frame, dict) else None
    if isinstance(kind, str) and (kind in _OTHER_TYPES or kind.startswith("cf_agent_")):
        return dict(frame)
    return None
