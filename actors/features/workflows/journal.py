"""What a run stores: one record about the run, and an entry for each step and wait.

Invariant: the objects in memory never keep a change that was not committed. If a turn that changed
the journal rolls back, the activation ends, and the next one reads the journal again.
"""

import heapq
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, msgpack
from pydantic_core import from_json

from actors.agent.instance import Instance
from actors.agent.turns.turn import Participant, Turn
from actors.features.workflows.info import RunState
from actors.observability import tracing
from actors.protocol.messages import Arguments
from actors.storage.changes import NEVER, Changes

EntryKind = Literal["step", "undo", "sleep", "event", "approval", "child", "agent"]
StepState = Literal["running", "retrying", "waiting", "done", "failed", "timed_out", "cancelled"]
Value = Literal["input", "output", "progress"]

_RUN, _ENTRIES, _RESULTS = "run", "steps", "results"
_INLINE_BYTES = 1024
_CACHED_BYTES = 64 * 1024


class Origin(Struct, frozen=True, omit_defaults=True):
    """Who started a run, and therefore receives its reports."""

    agent: str | None = None
    requester: str | None = None
    parent: str | None = None
    parent_step: str | None = None
    life: str | None = None
    """The life of the parent or, if there is none, of the agent."""
    trace: str | None = None
    """The `traceparent` of the span in which it was started."""
    caused_by: str | None = None
    """The user whose action led to the run, if that is not the requester."""

    @property
    def user_id(self) -> str | None:
        return self.caused_by or self.requester


class RunRecord(Struct, omit_defaults=True):
    workflow: str
    origin: Origin
    created: float
    updated: float
    retention: float | None
    state: RunState = "running"
    waiting_for: list[str] = []
    paused: bool = False
    ending: Literal["failed", "cancelled"] | None = None
    """How the run will end, once its steps are undone."""
    error: str | None = None
    resumable: bool = False
    """Whether it failed only because this code cannot replay it."""
    reported: tuple[int, int] = (0, 0)
    """The point in the code of the last progress report. See `Execution.next_position`."""
    numbers_used: int = 0
    """The highest entry number at the last restart, so that dropped numbers are not used again."""
    crashes: int = 0
    """How often the run's process has died since a step or wait last finished."""
    quarantined: bool = False
    """Set while it holds the quarantine lock or has its own host."""
    indexes: list[str] = []
    """The shards of the approval index that the run has sent to."""


class Attempt(Struct, array_like=True, gc=False):
    started: float
    ended: float
    error: str


class JournalEntry(Struct, omit_defaults=True, gc=False):
    name: str
    kind: EntryKind
    state: StepState
    digest: bytes = b""
    function: str = ""
    number: int = 0
    """The order in which entries began. A run never uses a number twice."""
    place: int = 0
    """The order in which entries finished, from the same counter. It is 0 until then."""
    inserted: bool = False
    """Whether changed code began it before the replay had reached all older entries."""
    accompanied: bool = False
    """Whether another task asked for a step or wait while the main task waited for this one."""
    undoable: bool = False
    started: float = 0
    ended: float | None = None
    due: float | None = None
    attempts: int = 0
    failures: int = 0
    last_failures: tuple[Attempt, ...] = ()
    result: bytes | None = None
    """None until there is a result, and for a large one, which is stored in a part of its own."""
    error: str | None = None
    cause: str | None = None
    subject: str | None = None
    """The event's name, the approval's audience, the child's id, or `KIND/NAME` of a sub-agent."""

    @property
    def must_finish(self) -> bool:
        """If this step were cancelled now, Roost could not tell whether it needs undoing."""
        return self.undoable and self.state == "running" and self.attempts > 0


_encoder = msgpack.Encoder()
_entry_decoder = msgpack.Decoder(JournalEntry)


class Journal(Participant):
    """`turn.touched[journal]` says whether the turn has changes that are not yet committed."""

    order = 0

    def __init__(
        self, instance: Instance, record: RunRecord, review: Callable[[Turn], None]
    ) -> None:
        """`review` runs before each commit that changes the journal."""
        self.record = record
        self.entries: dict[str, JournalEntry] = {}
        self.waiting: dict[str, JournalEntry] = {}
        self.working: dict[str, JournalEntry] = {}
        self.instance = instance
        self._review = review
        self._needs_review = True
        """False while plain steps follow each other, since that changes no state or deadline."""
        self._deadlines: list[tuple[float, str]] = []
        self._plain_changes: Changes | None = None
        """What `write_plain` is collecting."""
        is_new = _RUN not in instance.buffer.parts
        self._values: dict[Value, bytes | None] = (
            {"output": None, "progress": None} if is_new else {}
        )
        """Those that are known and small. To read one blocks the whole host until Redis answers."""
        stored = map(_entry_decoder.decode, instance.buffer.read_all(_ENTRIES).values())
        for entry in sorted(stored, key=lambda entry: entry.number):
            self._remember(entry)
        numbers = (max(entry.number, entry.place) for entry in self.entries.values())
        self._last_number = max(max(numbers, default=0), record.numbers_used)

    @staticmethod
    def stored_record(instance: Instance) -> RunRecord | None:
        data = instance.buffer.read(_RUN, ["head"], None)[0]
        return msgpack.decode(data, type=RunRecord) if data else None

    def now(self) -> float:
        return self.instance.host.clock.now()

    def save_record(self) -> None:
        self._write(_RUN, "head", _encoder.encode(self.record))

    def value(self, name: Value) -> Any:
        return from_json(self._stored_value(name) or b"null")

    def arguments(self) -> Arguments:
        return msgpack.decode(self._stored_value("input") or b"", type=Arguments)

    def set_value(self, name: Value, data: bytes | None) -> None:
        self._write(_RUN, name, data)
        self._cache(name, data)

    def add(self, entry: JournalEntry) -> None:
        entry.number, entry.started = self._next_number(), self.now()
        self.entries.pop(entry.name, None)
        self.save(entry)

    def save(self, entry: JournalEntry) -> None:
        self._remember(entry)
        self._write(_ENTRIES, entry.name, _encoder.encode(entry))

    def finish(self, entry: JournalEntry, state: StepState, result: bytes | None = None) -> None:
        entry.state, entry.place, entry.ended = state, self._next_number(), self.now()
        if result is not None and len(result) > _INLINE_BYTES:
            self._write(_RESULTS, entry.name, result)
        else:
            entry.result = result
        self.save(entry)
        if not entry.attempts:  # A step has a span for each attempt instead.
            self.span(entry, entry.started).end(None if state == "done" else state)
        if self.record.crashes:
            self.record.crashes, self.record.quarantined = 0, False
            self.save_record()

    def span(self, entry: JournalEntry, at: float | None = None) -> tracing.Span:
        run, name = self.instance.id, f"{entry.kind} {entry.name}"
        about = {"roost.workflow": self.record.workflow, "roost.attempt": entry.attempts or None}
        return tracing.begin(name, run, about, parent=self.record.origin.trace, key=run, at=at)

    def cancel(self, entry: JournalEntry) -> None:
        entry.state, entry.place, entry.result, entry.ended = "cancelled", 0, None, self.now()
        self.save(entry)

    def drop(self, entries: list[JournalEntry]) -> None:
        for entry in entries:
            for each in (self.entries, self.waiting, self.working):
                each.pop(entry.name, None)
            self._write(_ENTRIES, entry.name, None)
            if entry.state == "done" and entry.result is None:
                self._write(_RESULTS, entry.name, None)
        self.record.numbers_used = self._last_number
        self.save_record()

    def result(self, entry: JournalEntry) -> bytes:
        data = entry.result or self._read(_RESULTS, entry.name)
        assert data is not None
        return data

    def first_due(self) -> tuple[float, JournalEntry | None]:
        while self._deadlines:
            due, name = self._deadlines[0]
            entry = self.waiting.get(name) or self.working.get(name)
            if entry and entry.due == due:
                return due, entry
            heapq.heappop(self._deadlines)
            self._needs_review = True
        return NEVER, None

    def is_plain(self, result: bytes = b"") -> bool:
        """Whether a step may now begin, or end with this result, through `write_plain`."""
        turns = self.instance.turns
        return (
            turns.holder is None
            and not (turns.closed or self.record.crashes)
            and not (self._needs_review or self.waiting or self._deadlines)
            and len(result) <= _INLINE_BYTES
            and turns.host.store.has_room.is_set()
        )

    def write_plain(self, change: Callable[..., None], *arguments: Any) -> None:
        """Change one entry without a turn, which would cost more than the change.

        A turn would have nothing to wait for, review or refuse, and nothing can run in between.
        """
        changes = self._plain_changes = Changes()
        try:
            change(*arguments)
        except BaseException:
            self.instance.buffer.lose(None)
            raise
        finally:
            self._plain_changes = None
        self.instance.turns.data_size.count(changes)
        self.instance.buffer.add(changes)

    def touch(self) -> Turn:
        self._needs_review = True
        return self._turn()

    async def stage(self, turn: Turn) -> None:
        if turn.touched[self] and (self._needs_review or self.waiting or self._deadlines):
            self._review(turn)
            self._needs_review = False

    def on_commit(self, turn: Turn) -> None:
        turn.touched[self] = False

    def roll_back(self, turn: Turn) -> None:
        if turn.touched[self]:
            self.instance.buffer.lose(None)

    def _write(self, part: str, field: str, data: bytes | None) -> None:
        self._needs_review |= part == _RUN
        changes = self._turn().changes if self._plain_changes is None else self._plain_changes
        changes.put(part, field, data)

    def _turn(self) -> Turn:
        turn = self.instance.turns.require("The journal")
        turn.touched[self] = True
        return turn

    def _read(self, part: str, field: str) -> bytes | None:
        turn = self.instance.turns.held()
        return self.instance.buffer.read(part, [field], turn.changes if turn else None)[0]

    def _stored_value(self, name: Value) -> bytes | None:
        data = self._values[name] if name in self._values else self._read(_RUN, name)
        self._cache(name, data)
        return data

    def _cache(self, name: Value, data: bytes | None) -> None:
        if len(data or b"") <= _CACHED_BYTES:
            self._values[name] = data
        else:
            self._values.pop(name, None)

    def _next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def _remember(self, entry: JournalEntry) -> None:
        name, state = entry.name, entry.state
        self.entries[name] = entry
        self._needs_review |= self.waiting.pop(name, None) is not None
        self.working.pop(name, None)
        if state in ("waiting", "running", "retrying"):
            (self.waiting if state == "waiting" else self.working)[name] = entry
            if entry.due is not None:
                heapq.heappush(self._deadlines, (entry.due, name))
