"""`self.kv`: JSON values by text key."""

from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from typing import Any

import msgspec

from actors.agent.data.room import require_room
from actors.agent.instance import Instance
from actors.agent.serialization import to_stored_json
from actors.agent.turns.turn import Participant, Turn
from actors.errors import InvalidInput, OutsideTurn

KV_PART = "kv"
KEY_BYTES = 2048
_BOOKKEEPING_BYTES = 256
"""A feature may store this much in a full agent. It may need to, to delete something."""


class _Lent(dict[str, tuple[Any, bytes]]):
    may_be_stale = False
    """Whether the turn has committed part-way, after which other turns may have run."""


class _MutationTracker(Participant):
    """Notices changes in place. It keeps each list and dict that a turn read, with its JSON."""

    def __init__(self, kv: "KV") -> None:
        self._kv = kv

    async def stage(self, turn: Turn) -> None:
        lent: _Lent = turn.touched[self]
        for key, (value, known) in list(lent.items()):
            if (data := self._kv.encode(key, value)) != known:
                if lent.may_be_stale and self._kv.records.get(key) != known:
                    raise OutsideTurn(
                        f"kv[{key!r}] was read before this turn let other handlers run, and one of "
                        "them has changed it. Read it again before you change it in place."
                    )
                self._kv.put(key, data)
                lent[key] = value, data

    def on_commit(self, turn: Turn) -> None:
        turn.touched[self].may_be_stale = True

    def roll_back(self, turn: Turn) -> None:
        turn.touched[self].clear()


class KV(MutableMapping[str, Any]):
    """Keys come in order. A list or dict that is read from here may be changed in place."""

    def __init__(self, instance: Instance, part: str = KV_PART) -> None:
        self._instance = instance
        self.records = instance.records(part)
        self.records.used_as = "self.kv"
        self._leeway = 0 if part == KV_PART else _BOOKKEEPING_BYTES
        self._tracker = _MutationTracker(self)

    def __getitem__(self, key: str) -> Any:
        data = self.records.get(checked_key(key))
        if data is None:
            raise KeyError(key)
        return self._lend(key, data)

    def __setitem__(self, key: str, value: Any) -> None:
        self.put(checked_key(key), self.encode(key, value))
        self._lent().pop(key, None)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.records.put(key, None)
        self._lent().pop(key, None)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.records.get(checked_key(key)) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.records.fields())

    def __len__(self) -> int:
        return len(self.records.fields())

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def items(self) -> ItemsView[str, Any]:
        return self._everything().items()

    def values(self) -> ValuesView[Any]:
        return self._everything().values()

    def clear(self) -> None:
        self.records.clear()
        self._lent().clear()

    def put(self, key: str, data: bytes) -> None:
        self.records.put(key, data)
        if len(data) > self._leeway:
            require_room(self._instance.turns.require("self.kv"))

    def encode(self, key: str, value: Any) -> bytes:
        return to_stored_json(value, f"kv[{key!r}]", self._instance.limits.state_bytes)

    def _everything(self) -> dict[str, Any]:
        keys = self.records.fields()
        pairs = zip(keys, self.records.get_many(keys), strict=True)
        return {key: self._lend(key, data) for key, data in pairs if data is not None}

    def _lend(self, key: str, data: bytes) -> Any:
        if data[0] not in b"[{":
            return msgspec.json.decode(data)
        lent = self._lent()
        if key not in lent or lent[key][1] != data:
            lent[key] = msgspec.json.decode(data), data
        return lent[key][0]

    def _lent(self) -> _Lent:
        touched = self._instance.turns.require("self.kv").touched
        lent: _Lent | None = touched.get(self._tracker)
        if lent is None:
            lent = touched[self._tracker] = _Lent()
        return lent


def checked_key(key: object) -> str:
    if not isinstance(key, str):
        raise InvalidInput(f"A key of kv must be text, not {type(key).__name__}.")
    try:
        size = len(key.encode())
    except UnicodeEncodeError:
        raise InvalidInput("A key of kv cannot hold half of a surrogate pair.") from None
    if size > KEY_BYTES:
        raise InvalidInput(f"A key of kv may have at most {KEY_BYTES} bytes, not {size:,}.")
    return key
