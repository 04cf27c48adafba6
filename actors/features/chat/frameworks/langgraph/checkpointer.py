"""LangGraph's checkpointer on the journal of a reply."""

from collections.abc import AsyncIterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)

from actors.features.chat.frameworks.langgraph.threads import wait_for
from actors.features.chat.journal import Journal

_CHECKPOINTS, _WRITES = "checkpoint", "write"


class Checkpointer(BaseCheckpointSaver[int]):
    """Each write also stores the reply's message, so a node's words commit with its result."""

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal = journal
        self._recorder = journal.recorder

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace, id = _place(config)
        async with self._recorder.turn():
            if id:
                return self._read(_name(_CHECKPOINTS, thread, namespace, id))
            names = self._journal.names(_name(_CHECKPOINTS, thread, namespace))
            return self._read(max(names)) if names else None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        given = config["configurable"] if config else {}
        wanted = [given.get(key) for key in ("thread_id", "checkpoint_ns", "checkpoint_id")]
        end = before["configurable"].get("checkpoint_id") if before else None
        found: list[CheckpointTuple] = []
        async with self._recorder.turn():
            names = self._journal.names(_name(_CHECKPOINTS))
            for name in sorted(names, key=lambda name: _keys(name)[2], reverse=True):
                keys = _keys(name)
                if limit is not None and len(found) >= limit:
                    break
                if any(x is not None and str(x) != y for x, y in zip(wanted, keys, strict=True)):
                    continue
                if (end and keys[2] >= end) or (each := self._read(name)) is None:
                    continue
                if all(each.metadata.get(key) == x for key, x in (filter or {}).items()):
                    found.append(each)
        for each in found:
            yield each

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace, parent = _place(config)
        data = self.dump([checkpoint, get_checkpoint_metadata(config, metadata), parent])
        async with self._recorder.turn():
            self._journal.put(_name(_CHECKPOINTS, thread, namespace, checkpoint["id"]), data)
            self._recorder.record()
        return _config(thread, namespace, checkpoint["id"])

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        async with self._recorder.turn():
            for position, (channel, value) in enumerate(writes):
                index = WRITES_IDX_MAP.get(channel, position)
                name = _name(_WRITES, *_place(config), task_path, task_id, f"{index:06}")
                # LangGraph's own writes, such as interrupts, replace earlier ones. Others do not.
                if index < 0 or self._journal.get(name) is None:
                    self._journal.put(name, self.dump([task_id, channel, value]))
            self._recorder.record(is_progress=False)

    async def adelete_thread(self, thread_id: str) -> None:
        async with self._recorder.turn():
            for kind in (_CHECKPOINTS, _WRITES):
                for name in self._journal.names(_name(kind, str(thread_id))):
                    self._journal.put(name, None)

    # A `def` node that invokes a subgraph uses these three, from its thread.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return wait_for(self._recorder, self.aget_tuple(config))

    def put(self, *args: Any, **options: Any) -> RunnableConfig:
        return wait_for(self._recorder, self.aput(*args, **options))

    def put_writes(self, *args: Any, **options: Any) -> None:
        wait_for(self._recorder, self.aput_writes(*args, **options))

    def dump(self, values: Sequence[Any]) -> bytes:
        return msgspec.msgpack.encode([self.serde.dumps_typed(each) for each in values])

    def load(self, data: bytes) -> list[Any]:
        return [self.serde.loads_typed(tuple(each)) for each in msgspec.msgpack.decode(data)]

    def _read(self, name: str) -> CheckpointTuple | None:
        if (data := self._journal.get(name)) is None:
            return None
        (checkpoint, metadata, parent), (thread, namespace, id) = self.load(data), _keys(name)
        names = sorted(self._journal.names(_name(_WRITES, thread, namespace, id)))
        writes: list[Any] = [tuple(self.load(self._journal.get(each) or b"")) for each in names]
        before = _config(thread, namespace, parent) if parent else None
        return CheckpointTuple(_config(thread, namespace, id), checkpoint, metadata, before, writes)


def _place(config: RunnableConfig) -> tuple[str, str, str]:
    given = config["configurable"]
    return str(given["thread_id"]), given.get("checkpoint_ns", ""), given.get("checkpoint_id") or ""


def _config(thread: str, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}


def _name(*keys: str) -> str:
    return "".join(f"{quote(key, safe='')}/" for key in keys)


def _keys(name: str) -> list[str]:
    return list(map(unquote, name.split("/")[1:-1]))
