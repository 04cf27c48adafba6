"""A program's values as JSON and as text."""

from collections.abc import Collection
from typing import Any

from pydantic_monty import MontyClassProxy

from actors.agent.serialization import to_json
from actors.errors import InvalidInput, LimitExceeded
from actors.features.chat.store.pending_calls import MOST_RESULT_BYTES

_MOST_DEPTH = 100
_ITEM_BYTES = 8


def json_of(value: object, what: str) -> bytes:
    return to_json(_Copier(what).copy(value), what)


def text_of(value: object) -> str:
    """For the model. It is JSON if that can express the value."""
    try:
        value = _Copier("The program's value").copy(value)
        return value if isinstance(value, str) else to_json(value, "The value").decode()
    except LimitExceeded as error:
        return f"[{error}]"
    except (InvalidInput, ValueError):
        try:
            return repr(value)
        except ValueError as error:  # A number with thousands of digits.
            return f"[{error}]"


class _Copier:
    """A value that holds one list many times is small in Monty, and can be vast once written."""

    def __init__(self, what: str) -> None:
        self._what, self._room = what, MOST_RESULT_BYTES

    def copy(self, value: Any, depth: int = 0) -> Any:
        self._room -= _ITEM_BYTES + _length(value)
        if self._room < 0 or depth > _MOST_DEPTH:
            raise LimitExceeded(
                f"{self._what}: too large. The limit is {MOST_RESULT_BYTES:,} bytes."
            )
        if isinstance(value, MontyClassProxy):
            value = value.attributes
        if isinstance(value, dict):
            return {self._key(k, depth): self.copy(v, depth + 1) for k, v in value.items()}
        if isinstance(value, Collection) and not isinstance(value, str | bytes):
            return [self.copy(each, depth + 1) for each in value]
        return value

    def _key(self, key: Any, depth: int) -> Any:
        copied = self.copy(key, depth + 1)
        return repr(copied) if isinstance(copied, list | dict) else copied


def _length(value: object) -> int:
    if isinstance(value, int):
        return value.bit_length() // 8
    return len(value) if isinstance(value, str | bytes) else 0
