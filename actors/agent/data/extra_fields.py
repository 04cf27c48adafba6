"""Carries along the fields of the stored state that this code's model does not have.

They come from newer code that has been rolled back. The app never sees them. Each stays with the
object that it was stored in, for as long as that object is in the state.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic import BaseModel


@dataclass(slots=True)
class _Node:
    """One value of the state as it was last stored."""

    value: object
    known: Any
    """Its JSON as the model writes it."""
    extra: dict[str, Any]
    children: dict[Any, "_Node"]
    """By key or index. It is empty if there are no extra fields further down."""


class ExtraFields:
    def __init__(self, state: BaseModel, known: bytes, whole: bytes) -> None:
        """`known` is the state's JSON, and `whole` the same with the extra fields."""
        self.whole = whole
        self._root = _node(state, msgspec.json.decode(known), msgspec.json.decode(whole))

    def __bool__(self) -> bool:
        return bool(self._root.extra or self._root.children)

    def added_to(self, state: BaseModel, known: bytes) -> bytes:
        """The JSON to store for a changed state."""
        _add(self._root, state, data := msgspec.json.decode(known))
        return msgspec.json.encode(data)


def _node(value: object, known: Any, whole: Any) -> _Node:
    extra, pairs = {}, {}
    if isinstance(known, dict) and isinstance(whole, dict) and known != whole:
        extra = {key: each for key, each in whole.items() if key not in known}
        pairs = {key: whole[key] for key in known if key in whole}
    elif isinstance(known, list) and isinstance(whole, list) and known != whole:
        pairs = dict(enumerate(_in_order_of(known, whole) if _is_set(value) else whole))
    members = _members(value, known) if pairs else {}
    children = {key: _node(members[key], known[key], pairs[key]) for key in members if key in pairs}
    has_extra = any(child.extra or child.children for child in children.values())
    return _Node(value, known, extra, children if has_extra else {})


def _add(old: _Node, value: object, data: Any) -> None:
    """Put the extra fields of `old` into `data`, the JSON of the value that has its place now."""
    if type(value) is not type(old.value) or type(data) is not type(old.known):
        return
    if old.children:
        members = _members(value, data)
        former = _match_items(old, members, data) if isinstance(data, list) else old.children
        for key in former.keys() & members.keys():
            _add(former[key], members[key], data[key])
    for key, each in old.extra.items():
        data.setdefault(key, each)


def _match_items(old: _Node, values: Mapping[int, object], data: list[Any]) -> dict[int, _Node]:
    """For each item of a changed list, the stored item that it is, if that can be told."""
    unmatched, found = dict(old.children), dict[int, _Node]()

    def match_by(key_of: Callable[[object, Any], Hashable]) -> None:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, node in unmatched.items():
            waiting[key_of(node.value, node.known)].append(index)
        for index, item in enumerate(data):
            key = None if index in found else key_of(values[index], item)
            if key is not None and waiting[key]:
                found[index] = unmatched.pop(waiting[key].popleft())

    match_by(lambda value, _: None if value is None else id(value))
    # What is left are copies, as when a client has written the state.
    match_by(lambda _, item: msgspec.json.encode(item))
    match_by(lambda _, item: _id_of(item))
    if len(data) == len(old.children):
        for index, node in unmatched.items():
            if index not in found and _is_edit_of(node.known, data[index]):
                found[index] = node
    return found


def _id_of(item: Any) -> bytes | None:
    has_id = isinstance(item, dict) and item.get("id") is not None
    return msgspec.json.encode(item["id"]) if has_id else None


def _is_edit_of(old: Any, new: Any) -> bool:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return isinstance(old, list)
    unchanged = sum(key in new and new[key] == each for key, each in old.items())
    return _id_of(old) == _id_of(new) and 2 * unchanged >= len(old)


def _members(value: Any, data: Any) -> dict[Any, object]:
    """The Python values behind the members of `data`. A custom serializer may hide them."""
    keys = list(data) if isinstance(data, dict) else range(len(data))
    if isinstance(data, dict) and (isinstance(value, BaseModel) or dataclasses.is_dataclass(value)):
        return {key: getattr(value, key, None) for key in data}
    value = getattr(value, "root", value)
    items = value.values() if isinstance(value, Mapping) else value
    if isinstance(items, Collection) and len(items) == len(keys):
        return dict(zip(keys, items, strict=True))
    return dict.fromkeys(keys)


def _is_set(value: object) -> bool:
    return isinstance(value, set | frozenset)


def _in_order_of(known: list[Any], whole: list[Any]) -> list[Any]:
    """A set is stored in any order, so find each of its items by the fields that are known."""
    places: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place, item in enumerate(known):
        if isinstance(item, dict):
            places[tuple(item)].append(place)
    ordered, unused = list(known), [item for item in whole if isinstance(item, dict)]
    # The items may be of several models, and one's fields may include all of another's.
    for fields in sorted(places, key=len, reverse=True):
        by_values: dict[bytes, deque[Any]] = defaultdict(deque)
        for item in unused:
            by_values[_flat(item, fields)].append(item)
        for place in places[fields]:
            if same := by_values[_flat(known[place], fields)]:
                ordered[place] = same.popleft()
        unused = [item for items in by_values.values() for item in items]
    return ordered


def _flat(item: dict[str, Any], fields: tuple[str, ...]) -> bytes:
    values = {key: item[key] for key in fields if key in item}
    return msgspec.json.encode(
        {key: None if isinstance(each, dict | list) else each for key, each in values.items()}
    )
