"""How the journal stores values: results as typed JSON, and arguments as digests."""

import hashlib
import re
from functools import lru_cache
from typing import Any

import msgspec
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from actors.agent.differences import first_difference
from actors.agent.serialization import explain, to_json, why_not_json
from actors.errors import InvalidInput, LimitExceeded
from actors.settings import Limits

NAME_CHARACTERS = 200

_SMALL_BYTES = 64 * 1024
_PLAIN = (type(None), bool, int, str)
_BYTES_AS_BASE64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Codec:
    """Encodes values as JSON, and refuses any that would not decode as an equal value."""

    def __init__(self, annotation: Any) -> None:
        self._is_typed = annotation is not Any
        # Values are wrapped in a list, because pydantic takes no config for a bare model.
        self._adapter = TypeAdapter(list[annotation], config=_BYTES_AS_BASE64)
        self._plain = {each for each in _PLAIN if annotation is each or annotation is Any}

    def encode(self, value: object, what: str) -> bytes:
        adapter = self._adapter
        if type(value) in self._plain and _is_safe(value):
            return msgspec.json.encode(value)
        try:
            checked = adapter.validate_python([value], by_name=True)
        except ValidationError as error:
            raise InvalidInput(f"{what} is not of its annotated type: {_why(error)}") from None
        try:
            data = adapter.dump_json(checked, by_alias=True, round_trip=True, warnings=False)
            difference = first_difference(checked[0], adapter.validate_json(data, by_name=True)[0])
        except ValidationError as error:
            difference = _why(error)
        except ValueError as error:
            raise InvalidInput(f"{what} cannot be stored: {why_not_json(value, error)}") from None
        if difference:
            advice = "" if self._is_typed else " Annotate the return type, or return plain JSON."
            raise InvalidInput(
                f"{what} cannot be stored: this {type(value).__name__} would not come back from "
                f"JSON as it is ({difference}).{advice}"
            )
        return data[1:-1]

    def decode(self, data: bytes) -> Any:
        """Raises `InvalidInput` with only the problem, so the caller must say what the value is."""
        try:
            return self._adapter.validator.validate_json(b"[%b]" % data, by_name=True)[0]
        except ValidationError as error:
            raise InvalidInput(_why(error)) from None


def codec_for(annotation: Any, what: str) -> Codec:
    try:
        return _codec(annotation)
    except (PydanticUserError, TypeError) as error:
        reason = str(error).partition(". ")[0]
        raise InvalidInput(f"{what} cannot be stored as JSON: {reason}.") from None


@lru_cache(maxsize=1024)
def _codec(annotation: Any) -> Codec:
    return Codec(annotation)


def _is_safe(value: object) -> bool:
    """Whether a plain value surely comes back, unlike a huge number or half a surrogate pair."""
    if type(value) is str:
        return value.isascii()
    return type(value) is not int or value.bit_length() < 64


def _why(error: ValidationError) -> str:
    return re.sub(r"(^|; )0(\.|: )", r"\1", explain(error))


def digest_of(*inputs: object) -> bytes:
    """A hash that equal data has in every process. For other objects, only the class is hashed."""
    try:
        plain = msgspec.to_builtins(inputs, str_keys=True, enc_hook=_plain, order="deterministic")
        data = msgspec.json.encode(plain)
    except (TypeError, ValueError, RecursionError):
        return b""  # Changes to such inputs, like a set that cannot be sorted, go unnoticed.
    return hashlib.blake2b(data, digest_size=8).digest()


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        # Defaults are left out, so that adding a field with a default keeps the digest.
        return value.model_dump(exclude_defaults=True, warnings=False)
    return type(value).__name__


def check_name(name: object, what: str) -> str:
    if isinstance(name, str) and 0 < len(name) <= NAME_CHARACTERS and name.isprintable():
        return name
    shown = repr(name[:40]) if isinstance(name, str) else f"a {type(name).__name__}"
    raise InvalidInput(f"{what} must be 1 to {NAME_CHARACTERS} printable characters, not {shown}.")


def check_size(data: bytes, what: str, limits: Limits) -> bytes:
    # The other half leaves room for the rest of the message that carries the value.
    if len(data) > (limit := limits.state_bytes // 2):
        raise LimitExceeded(
            f"{what} is {len(data):,} bytes; the limit is {limit:,}, half of limits.state_bytes. "
            "Store it elsewhere, and pass a reference."
        )
    return data


def small_json(value: object, what: str, limits: Limits) -> bytes:
    """Encode progress or an approval's details. These appear in lists, so they must be small."""
    data = to_json(value, what)
    if len(data) > (limit := min(_SMALL_BYTES, limits.state_bytes // 4)):
        raise LimitExceeded(f"{what} is {len(data):,} bytes; the limit is {limit:,}.")
    return data
