"""The stored messages. Each is its own record, so a write costs the same in a long chat."""

from collections.abc import Iterator
from typing import Protocol

import msgspec

from actors.agent.turns.records import Records
from actors.errors import NotFound
from actors.protocol.ui_messages import UIMessage, is_tool

_COUNT = "count"
_MESSAGES_PER_READ = 50


class HistoryListener(Protocol):
    def stored(self, id: str, data: bytes) -> None: ...

    def removed(self, ids: list[str]) -> None: ...

    def hidden(self, ids: list[str]) -> None: ...

    def shown_again(self, id: str, data: bytes) -> None: ...

    def stored_hidden(self, id: str, data: bytes) -> None: ...


class History:
    """Messages are stored by position, from 0, and are indexed by message id and tool call id."""

    def __init__(self, records: Records, listener: HistoryListener | None = None) -> None:
        self._records = records
        self._listener = listener

    def __len__(self) -> int:
        return int(self._records.get(_COUNT) or 0)

    def __getitem__(self, position: int) -> UIMessage:
        return decode(self._records.get(f"at:{position}") or b"")

    def position_of(self, message_id: str) -> int | None:
        return self._position(f"id:{message_id}")

    def find(self, message_id: str) -> UIMessage | None:
        position = self.position_of(message_id)
        return None if position is None else self[position]

    def after(self, message_id: str) -> UIMessage | None:
        position = self.position_of(message_id)
        return None if position is None or position + 1 == len(self) else self[position + 1]

    def with_call(self, call_id: str) -> UIMessage:
        if (position := self._position(f"call:{call_id}")) is None:
            raise NotFound(f"This chat has no tool call {call_id}.")
        return self[position]

    def end_of_page(self, before: str | None) -> int:
        if (end := len(self) if before is None else self.position_of(before)) is None:
            raise NotFound(f"This chat has no message {before!r:.100}.")
        return end

    def is_last(self, message_id: str) -> bool:
        return self.position_of(message_id) == len(self) - 1

    def put(self, message: UIMessage) -> None:
        """Replace the message with this id, or else add it at the end."""
        data = self._write(message)
        if self._listener:
            self._listener.stored(message["id"], data)

    def take_from(self, start: int) -> list[UIMessage]:
        """Take out the messages from this position on, to be kept as an earlier version."""
        taken = []
        for position, data in self.backwards(len(self), start):
            taken.append(message := decode(data))
            for field in (f"at:{position}", *_index_fields(message)):
                self._records.put(field, None)
        self._records.put(_COUNT, b"%d" % start)
        if self._listener:
            self._listener.hidden([message["id"] for message in taken])
        return taken[::-1]

    def put_back(self, message: UIMessage) -> None:
        data = self._write(message)
        if self._listener:
            self._listener.shown_again(message["id"], data)

    def clear(self) -> None:
        if self._listener:
            fields = self._records.fields()
            self._listener.removed([field[3:] for field in fields if field.startswith("id:")])
        self._records.clear()

    def backwards(self, end: int, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """The messages before `end` as JSON, newest first. They are read lazily."""
        for top in range(end - 1, start - 1, -_MESSAGES_PER_READ):
            positions = range(top, max(top - _MESSAGES_PER_READ, start - 1), -1)
            values = self._records.get_many([f"at:{position}" for position in positions])
            yield from zip(positions, filter(None, values), strict=True)

    def newest_first(self) -> Iterator[UIMessage]:
        return (decode(data) for _, data in self.backwards(len(self)))

    def page(self, end: int, limit: int, most_bytes: float = float("inf")) -> list[bytes]:
        """The newest messages before `end`, oldest first. The newest may exceed `most_bytes`."""
        found: list[bytes] = []
        for _, data in self.backwards(end, max(end - limit, 0)):
            most_bytes -= len(data)
            if most_bytes < 0 and found:
                break
            found.append(data)
        return found[::-1]

    def _write(self, message: UIMessage) -> bytes:
        position = self.position_of(message["id"])
        if position is None:
            position = len(self)
            self._records.put(_COUNT, b"%d" % (position + 1))
        self._records.put(f"at:{position}", data := msgspec.json.encode(message))
        for field in _index_fields(message):
            self._records.put(field, b"%d" % position)
        return data

    def _position(self, field: str) -> int | None:
        value = self._records.get(field)
        return None if value is None else int(value)


def decode(data: bytes) -> UIMessage:
    message: UIMessage = msgspec.json.decode(data)
    return message


def _index_fields(message: UIMessage) -> list[str]:
    calls = [f"call:{part['toolCallId']}" for part in message["parts"] if is_tool(part)]
    return [f"id:{message['id']}", *calls]
