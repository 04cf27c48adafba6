"""Finds the part of a value that would be lost or changed on its way, so an error can name it."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

_SEQUENCES = (list, tuple, deque)


def first_difference(sent: Any, received: Any, *, converting: bool = False) -> str | None:
    """Say where and how two values differ, as in `items.0: a Gift would come back as an Item`.

    Private attributes do not count. With `converting`, the sent value may be in another form than
    the declared one, such as a dict for a model, and only what is dropped counts.
    """
    try:
        if sent == received:
            return None
        for path, change in _differences(sent, received, (), converting):
            return at(path, change)
    except (RecursionError, TypeError, ValueError, ArithmeticError) as error:
        return f"it cannot be compared with what would come back ({type(error).__name__})"
    return None


def innermost(value: Any, is_wrong: Callable[[Any], bool]) -> tuple[object, ...]:
    """The path to the smallest part of a wrong value that is wrong by itself."""
    path: list[object] = []
    seen = {id(value)}
    while found := next((each for each in _parts(value).items() if is_wrong(each[1])), None):
        path.append(found[0])
        if id(value := found[1]) in seen or len(path) > 32:
            break
        seen.add(id(value))
    return tuple(path)


def at(path: tuple[object, ...], problem: str) -> str:
    where = ".".join(f"{step!s:.40}" for step in path).encode(errors="replace").decode()
    return f"{where}: {problem}" if path else problem


def is_non_finite(value: object) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    parts = value if isinstance(value, set | frozenset) else _parts(value).values()
    return any(map(is_non_finite, parts))


def _differences(
    sent: Any, received: Any, path: tuple[object, ...], converting: bool
) -> Iterator[tuple[tuple[object, ...], str]]:
    if sent == received or _is_same_anyway(sent, received) or isinstance(received, Iterator):
        return
    old, new, is_same_type = _parts(sent), _parts(received), type(sent) is type(received)
    if converting and not (is_same_type or _has_fields(sent)):
        if not (isinstance(sent, Mapping) and _has_fields(received)):
            old = {key: part for key, part in old.items() if key in new}
    elif not is_same_type:
        lost = next((f", without {key}" for key in old if _has_fields(sent) and key not in new), "")
        yield path, f"{_name(sent)} would come back as {_name(received)}{lost}"
        return
    elif not (old or _has_fields(sent)):
        if not converting:
            yield path, f"{_name(sent)} would come back with another value"
        return
    for key, part in old.items():
        if key in new:
            yield from _differences(part, new[key], (*path, key), converting)
        elif not (converting and isinstance(received, Mapping)):
            yield (*path, key), "it would come back under another key, or not at all"
    if len(new) > len(old) and not converting:
        yield path, "it would come back with more items"


def _has_fields(value: object) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, BaseModel):
        fields = {name: getattr(value, name, None) for name in type(value).model_fields}
        return fields | (value.model_extra or {})
    if _has_fields(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else {}


def _is_same_anyway(sent: object, received: object) -> bool:
    """Python finds NaN unequal to itself, and so a time in the hour when the clocks change."""
    if type(sent) is datetime and type(received) is datetime:
        return sent.isoformat() == received.isoformat()
    return all(isinstance(each, float) and math.isnan(each) for each in (sent, received))


def _name(value: object) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return {"nan": "NaN", "None": "None"}.get(str(value), "infinity")
    name = type(value).__name__
    return name if name == "bytes" else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"
