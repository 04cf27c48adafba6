"""Values as JSON: for sending, and for storing."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import msgspec
import pydantic_core
from pydantic import BaseModel, ValidationError

from actors.agent.differences import at, first_difference, innermost, is_non_finite
from actors.errors import InvalidInput, LimitExceeded

_MOST_PROBLEMS = 5
_NO_FLOATS = frozenset((type(None), bool, int, str))
_HUGE_FLOAT = re.compile(rb"\xcb[\x7f\xff]")
"""How NaN and infinity begin in MessagePack. A few other values match too."""
_ANY = pydantic_core.SchemaSerializer({"type": "any"})


def to_json(value: object, what: str, bytes_as: Literal["utf8", "base64"] = "utf8") -> bytes:
    """Encode anything that pydantic can, except NaN and infinity, which JSON lacks."""
    try:
        data = pydantic_core.to_json(value, bytes_mode=bytes_as)
    except ValueError as error:
        raise InvalidInput(f"{what} is not JSON: {why_not_json(value, error)}") from None
    # Pydantic writes those numbers by name or, inside a model, as null.
    if type(value) not in _NO_FLOATS and (b"null" in data or b"NaN" in data or b"Infinity" in data):
        require_finite(value, what)
    return data


def require_finite(value: object, what: str) -> None:
    # Searching MessagePack is the quick way to rule them out.
    with suppress(TypeError, ValueError, OverflowError, RecursionError):
        if not _HUGE_FLOAT.search(msgspec.msgpack.encode(value, enc_hook=_packable)):
            return
    plain = value
    with suppress(TypeError):  # The models in a set cannot be turned into dicts.
        plain = _ANY.to_python(value, warnings=False)
    if is_non_finite(plain):
        problem = at(innermost(plain, is_non_finite), "it is NaN or infinity")
        raise InvalidInput(f"{what} is not JSON: {problem}.")


def _packable(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(warnings=False)
    return list(value) if isinstance(value, deque) else None


def to_builtins(value: object) -> Any:
    """The value with its models and dataclasses as dicts, by the names of their fields."""
    return _ANY.to_python(value, by_alias=False, round_trip=True, warnings=False)


def why_not_json(
    value: object, error: Exception, encode: Callable[[Any], object] = pydantic_core.to_json
) -> str:
    """The error of `encode`, with the path to the part of the value that caused it."""

    def fails(part: object) -> bool:
        try:
            encode(part)
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
            return True
        return False

    return at(innermost(value, fails), str(error).removeprefix("Error serializing to JSON: "))


def to_stored_json(value: object, what: str, limit: int) -> bytes:
    """Encode a value only if it will come back equal."""
    try:
        data = msgspec.json.encode(value)
        check_size(data, what, limit)
        difference = first_difference(value, msgspec.json.decode(data))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        problem = why_not_json(value, error, msgspec.json.encode)
        raise InvalidInput(f"{what} is not JSON: {problem}") from None
    if difference:
        raise InvalidInput(
            f"{what} would not come back from JSON as it is ({difference}). Use only dicts with "
            "text keys, lists, text, finite numbers, booleans and None; for a model, "
            'model_dump(mode="json").'
        )
    return data


def to_message(message: object) -> tuple[bytes, bool]:
    """A WebSocket message's bytes, and whether it is text."""
    if isinstance(message, str):
        return message.encode(), True
    if isinstance(message, bytes | bytearray | memoryview):
        return bytes(message), False
    return to_json(message, "The message"), True


def check_size(data: bytes, what: str, limit: int) -> None:
    if len(data) > limit:
        raise LimitExceeded(f"{what} is {len(data):,} bytes; limits.state_bytes is {limit:,}.")


def explain(error: ValidationError, *prefix: Any) -> str:
    """Say which fields are wrong and why, without repeating their values."""
    problems = error.errors(include_url=False, include_input=False, include_context=False)
    lines = [
        ": ".join(filter(None, (".".join(map(str, (*prefix, *each["loc"]))), each["msg"])))
        for each in problems[:_MOST_PROBLEMS]
    ]
    more = len(problems) - len(lines)
    return "; ".join(lines) + (f"; and {more} more" if more else "")
