"""The fields of an agent's head that storage itself has to understand."""

from collections.abc import Iterable, Mapping, Sequence

OWNER = "host"
"""Names the owning host. An activation that ends cleanly removes it."""

ISOLATED = "isolated"
"""Says why an agent is never placed on a shared host again."""

INTERRUPTED = "interrupted"
"""Tells the next activation why the last one was cut short."""

LIFE = "life"
"""Says that an agent exists. It has a new random id after each `destroy()` or import."""

FIRST_LIFE = "first-life"
"""The life with which the agent's history began, if an import or a restore has replaced it."""

REPLACED = "replaced"
"""The id of the last import or restore and, after a space, the moment that undoes a restore."""

IMAGE = "image"
"""Names the root of the agent's latest image in the object store."""

COLD = "cold"
"""Says that the head is only a stub, and that the agent's data is in its image."""

PARTIAL = "partial"
"""Says that a page which Redis lacks is in the image. It is `ONLY_BASE` if all are in the base."""
ONLY_BASE = b"base"

BASE = "base"
"""Names the staged image with which an import or a restore replaced a large database."""

DATA_SIZE = "size"
"""At least the size of the parts that count towards `limits.data_bytes`."""

EPOCH = "epoch"
"""The epoch in which the agent last committed."""

PART_MARK = "part:"
"""Begins a field for each of the other parts. Its value is the part's lifetime, if it expires."""

DUE_PREFIX = "due:"
RECEIPT_PREFIX = "r:"
SOCKET_PREFIX = "s:"

_ONLY_IN_REDIS = frozenset(
    (OWNER, "token", "seq", ISOLATED, INTERRUPTED, IMAGE, COLD, PARTIAL, EPOCH)
)


def fields_of(flat: Sequence[bytes]) -> dict[str, bytes]:
    """A hash, from the fields and values that Redis gives in turn."""
    return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))


def parts_in(head_fields: Iterable[str]) -> set[str]:
    return {field.removeprefix(PART_MARK) for field in head_fields if field.startswith(PART_MARK)}


def data_in(head: Mapping[str, bytes]) -> dict[str, bytes]:
    """The head without the fields that say where the agent runs and where it is kept."""
    return {field: value for field, value in head.items() if field not in _ONLY_IN_REDIS}


def lasting_data_in(head: Mapping[str, bytes]) -> dict[str, bytes]:
    """What history keeps of a head. Receipts and sockets mean nothing at another time."""
    passing = (RECEIPT_PREFIX, SOCKET_PREFIX)
    return {field: value for field, value in head.items() if not field.startswith(passing)}


def first_life_of(head: Mapping[str, bytes]) -> bytes | None:
    """What stays the same from an agent's creation until `destroy()`, and so for its history."""
    return head.get(FIRST_LIFE) or head.get(LIFE)
