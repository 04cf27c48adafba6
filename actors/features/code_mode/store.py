"""What is stored of a program that has not ended: its dump, and how far each call has come."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from actors.errors import LimitExceeded, NotFound
from actors.features.chat.conversation import Conversation
from actors.features.chat.store.pending_calls import open_calls
from actors.features.tool_results import MOST_FILE_BYTES, ResultFile
from actors.settings import MIB

MOST_STORED_BYTES = 8 * MIB

_PART = "programs"
_PROGRAM, _FILES = "program", "files"
_MOST_FILES = 20


class Limits(NamedTuple):
    seconds: float
    memory_bytes: int
    calls: int


class Call(Struct, array_like=True):
    function: str
    arguments: bytes
    """As JSON."""


class Outcome(Struct, array_like=True):
    state: Literal["started", "returned", "failed", "denied"]
    value: bytes = b""
    """The result as JSON, or the text of the error."""


class Program(Struct):
    dump: bytes | None = None
    calls: dict[int, Call] = {}
    """Those whose results it has not been given, by Monty's number for each."""
    awaited: list[int] = []
    printed: str = ""
    seconds: float = 0
    calls_made: int = 0
    returned: dict[str, int] = {}
    """How many results it has been given, by function."""


class ProgramStore:
    """All methods need a turn. A field's name is its kind, a colon and the outer call's id."""

    def __init__(self, chat: Conversation, call_id: str) -> None:
        self._records, self._call_id = chat.instance.records(_PART), call_id

    def load(self) -> tuple[Program, dict[int, Outcome]]:
        program: Program = self._get(_PROGRAM, Program) or Program()
        found = self._records.get_many([self._field(number) for number in program.calls])
        outcomes = zip(program.calls, found, strict=True)
        return program, {n: msgspec.msgpack.decode(x, type=Outcome) for n, x in outcomes if x}

    def save(self, program: Program, given: Iterable[int]) -> None:
        """`given` has the calls whose results are now within the dump."""
        self._records.put(self._field(_PROGRAM), msgspec.msgpack.encode(program))
        for number in given:
            self._records.put(self._field(number), None)

    def put(self, number: int, outcome: Outcome) -> None:
        self._records.put(self._field(number), msgspec.msgpack.encode(outcome))

    def files(self) -> list[ResultFile]:
        return self._get(_FILES, list[ResultFile]) or []

    def add_files(self, new: list[ResultFile]) -> None:
        """Keep the latest that fit in one result."""
        files = [*self.files(), *new][-_MOST_FILES:]
        while len(files) > 1 and sum(len(each.url) for each in files) > MOST_FILE_BYTES * 1.4:
            del files[0]
        self._records.put(self._field(_FILES), msgspec.msgpack.encode(files))

    def _get(self, kind: str, type: Any) -> Any:
        data = self._records.get(self._field(kind))
        return data and msgspec.msgpack.decode(data, type=type)

    def _field(self, kind: str | int) -> str:
        return f"{kind}:{self._call_id}"


def check_size(size: int) -> None:
    if size > MOST_STORED_BYTES:
        raise LimitExceeded(
            f"A program may hold {MOST_STORED_BYTES:,} bytes of data when it calls a tool."
        )


def forget_ended_programs(chat: Conversation) -> None:
    """Not before its result is stored, or a crash in between would start a program afresh."""
    if _PART not in chat.instance.buffer.parts:
        return
    records = chat.instance.records(_PART)
    fields = {field: field.partition(":")[2] for field in records.fields()}
    ended = {call_id for call_id in set(fields.values()) if not _is_open(chat, call_id)}
    for field, call_id in fields.items():
        if call_id in ended:
            records.put(field, None)


def _is_open(chat: Conversation, call_id: str) -> bool:
    try:
        message = chat.history.with_call(call_id)
    except NotFound:
        return False
    return any(call["toolCallId"] == call_id for call in open_calls(message))
