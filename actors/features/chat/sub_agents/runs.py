"""What a chat stores of its sub-agents' work, and the frames that `useAgentToolEvents` reads.

Invariant: a chunk is stored in the turn that sends it, and a replay gives it the same number.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, json

from actors.agent.instance import Instance
from actors.features.chat.store.request_queue import Origin
from actors.features.delegation import Assignment, Ending, Status
from actors.protocol.ui_messages import Chunk

_INDEX = "index"
_SUMMARY_LENGTH = 2000
_REPLAYED_CHUNKS = 10_000
_REPLAYED_BYTES = 4 * 1024 * 1024
"""Past either, older runs that have ended are replayed without their chunks."""


class Run(Struct, omit_defaults=True):
    """One call of a sub-agent."""

    id: str
    kind: str
    child: str
    """The child's name. It is the run's id, unless the child serves many calls."""
    title: str
    preview: str
    call_id: str
    reply_id: str
    origin: Origin
    order: int
    in_background: bool = False
    round: int = 0
    """How many reports from the background have led to it, with no message from a user."""
    state: Literal["queued", "running", "blocked"] | Status = "queued"
    summary: str = ""
    reported_in: str | None = None
    """The id of the reply that takes up its report."""
    batches: int = 0
    chunks: int = 0
    size: int = 0
    retracted: list[str] = []

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running", "blocked")


class Runs:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._records = instance.records("sub-agents")

    def all(self) -> list[Run]:
        """Oldest first."""
        return [json.decode(data, type=Run) for data in self._read(self._ids())]

    def get(self, id: str) -> Run | None:
        stored = self._records.get(f"run:{id}")
        return json.decode(stored, type=Run) if stored else None

    def save(self, run: Run) -> None:
        self._records.put(f"run:{run.id}", json.encode(run))

    def add(self, run: Run, assignment: Assignment) -> None:
        self._records.put(_INDEX, json.encode([*self._ids(), run.id]))
        self._records.put(f"assignment:{run.id}", assignment.model_dump_json().encode())
        self.save(run)
        self._broadcast(_started(run))

    def take_assignment(self, run: Run) -> Assignment:
        stored = self._records.get(field := f"assignment:{run.id}")
        self._records.put(field, None)
        return Assignment.model_validate_json(stored or b"")

    def append(self, run: Run, chunks: list[Chunk]) -> None:
        if not chunks:
            return
        self._records.put(f"{run.batches}:{run.id}", data := json.encode(chunks))
        for number, chunk in enumerate(chunks, run.chunks + 1):
            self._broadcast(_chunk(run, number, chunk))
        run.batches, run.chunks = run.batches + 1, run.chunks + len(chunks)
        run.size += len(data)

    def end(self, run: Run, ending: Ending) -> None:
        run.state, run.summary = ending.status, ending.text[:_SUMMARY_LENGTH]
        self._records.put(f"assignment:{run.id}", None)
        self._records.put(f"answer:{run.id}", json.encode(ending.text))
        self.save(run)
        self._broadcast(_ended(run))

    def answer(self, run: Run) -> str:
        return json.decode(self._records.get(f"answer:{run.id}") or b'""', type=str)

    def remove(self, run: Run) -> None:
        self._records.put(_INDEX, json.encode([id for id in self._ids() if id != run.id]))
        for prefix in ("run", "assignment", "answer", *range(run.batches)):
            self._records.put(f"{prefix}:{run.id}", None)

    def replay(self) -> list[str]:
        frames: list[str] = []
        chunks = size = 0
        for run in reversed(self.all()):
            if run.has_ended:
                chunks, size = chunks + run.chunks, size + run.size
            frames.append(_started(run, replay=True))
            is_first = (chunks, size) == (run.chunks, run.size)
            if not run.has_ended or is_first or _fits(chunks, size):
                frames += self._replay_chunks(run)
            if run.has_ended:
                frames.append(_ended(run, replay=True))
        return frames

    def _replay_chunks(self, run: Run) -> Iterator[str]:
        batches = self._records.get_many([f"{n}:{run.id}" for n in range(run.batches)])
        chunks = (chunk for data in batches for chunk in json.decode(data or b"[]"))
        for number, chunk in enumerate(chunks, 1):
            if chunk.get("id") not in run.retracted or chunk["type"].startswith("data-"):
                yield _chunk(run, number, chunk, replay=True)

    def _ids(self) -> list[str]:
        return json.decode(self._records.get(_INDEX) or b"[]", type=list[str])

    def _read(self, ids: list[str]) -> Iterator[bytes]:
        return filter(None, self._records.get_many([f"run:{id}" for id in ids]))

    def _broadcast(self, frame: str) -> None:
        self._instance.connections.broadcast(frame, ())


def _fits(chunks: int, size: int) -> bool:
    return chunks <= _REPLAYED_CHUNKS and size <= _REPLAYED_BYTES


def _started(run: Run, replay: bool = False) -> str:
    about = {"agentType": run.kind, "order": run.order, "inputPreview": run.preview}
    return _frame(run, 0, replay, kind="started", display={"name": run.title}, **about)


def _chunk(run: Run, number: int, chunk: Chunk, replay: bool = False) -> str:
    return _frame(run, number, replay, kind="chunk", body=json.encode(chunk).decode())


def _ended(run: Run, replay: bool = False) -> str:
    kind = "finished" if run.state == "completed" else run.state
    field = {"finished": "summary", "error": "error", "aborted": "reason"}[kind]
    return _frame(run, run.chunks + 1, replay, kind=kind, **{field: run.summary})


def _frame(run: Run, sequence: int, replay: bool, **event: object) -> str:
    head = {"type": "agent-tool-event", "parentToolCallId": run.call_id, "sequence": sequence}
    tail = {"event": {"runId": run.id, **event}} | ({"replay": True} if replay else {})
    return json.encode(head | tail).decode()
