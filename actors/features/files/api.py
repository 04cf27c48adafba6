"""`self.files`, as an agent's code sees it."""

import asyncio
import builtins
import io
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Self

import msgspec

from actors.agent.feature import instance_of
from actors.agent.instance import Instance
from actors.agent.messaging.references import Reference, id_of
from actors.agent.turns.turn import current_turn
from actors.errors import Forbidden, OutsideTurn
from actors.features.files import paths
from actors.features.files.contents import Contents, check_size
from actors.features.files.directory import Directory
from actors.features.files.file import File
from actors.features.files.media_types import media_type_for
from actors.features.files.sources import Data, pieces_of
from actors.protocol.agent_ids import path_of


class Files:
    """An agent's files. In a turn, a change commits or rolls back with that turn.

    Every method also works outside a turn. There a change takes a short turn of its own, after
    the bytes have been stored, so a long upload keeps nobody waiting.
    """

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._directory = instance.get(Directory)

    @classmethod
    def of(cls, agent: Any) -> Self:
        """That agent's files, even if its class uses the name `files` for something else."""
        return instance_of(agent).get(cls)

    async def put(self, path: str, data: Data, *, media_type: str | None = None) -> File:
        """Store a file, in place of any that has this path."""
        path, limits = paths.checked_path(path), self._instance.limits
        media_type = media_type_for(path, media_type)
        size, pieces = pieces_of(data)
        check_size(size or 0, limits)
        in_turn, began = begin_change(self._instance), self._instance.host.clock.now()
        record = await self._contents().write(pieces, limits)
        async with in_turn():
            record = msgspec.structs.replace(record, media_type=media_type)
            return await self._directory.put(path, record, began)

    async def copy(
        self, path: str, to: str | None = None, *, source: Reference[Any] | None = None
    ) -> File:
        """Copy a file of this agent, or one that the agent `source` has committed, to this agent.

        The other agent is not woken, and its turn is not waited for.
        """
        path, to = paths.checked_path(path), paths.checked_path(path if to is None else to)
        instance = self._instance
        in_turn, began = begin_change(self._instance), instance.host.clock.now()
        record = None
        if source is not None and id_of(source) != instance.id:
            theirs = Contents(instance.host.store, id_of(source))
            original = await asyncio.to_thread(theirs.committed().require, path)
            record = await self._contents().copy(theirs, path, original)
        async with in_turn():
            record = record or self._directory.catalog.require(path)
            return await self._directory.put(to, record, began)

    async def delete(self, path: str) -> bool:
        """Say whether there was such a file."""
        path, in_turn = paths.checked_path(path), begin_change(self._instance)
        async with in_turn():
            return await self._directory.delete(path)

    async def get(self, path: str) -> File | None:
        record = self._directory.catalog.find(path := paths.checked_path(path))
        return record.file(path) if record else None

    async def list(self, prefix: str = "") -> builtins.list[File]:
        """The files whose paths begin with `prefix`, in order of path."""
        return list(self._directory.catalog.files(paths.checked_prefix(prefix)))

    async def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        """The file's bytes, or those that the slice `[start:end]` selects, all in memory."""
        data = io.BytesIO()
        async for piece in self.stream(path, start, end):
            data.write(piece)
        return data.getvalue()

    def stream(self, path: str, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        """As `read`, in pieces of up to 1 MiB. It gives the file as it is at this call."""
        contents, path = self._contents(), paths.checked_path(path)
        record = self._directory.catalog.require(path)
        start, end, _ = slice(start, end).indices(record.size)
        return contents.read(path, record, start, end)

    def url(self, path: str) -> str:
        """Where `ClientFiles` serves the file. It is a path with no host, and grants no access."""
        agent = self._instance.host.settings.base_path + path_of(self._instance.id)
        return f"{agent}/{paths.in_url(paths.checked_path(path))}"

    def _contents(self) -> Contents:
        return Contents(self._instance.host.store, self._instance.id)


def begin_change(instance: Instance) -> Callable[[], AbstractAsyncContextManager[None]]:
    """Return what gives the turn in which to make the change, once it is ready."""
    if (outer := current_turn.get()) and outer.readonly:
        raise Forbidden("Connection is readonly: this call may not change the agent.")
    began_in = instance.turns.held()

    def in_turn() -> AbstractAsyncContextManager[None]:
        if began_in and began_in.ended:  # It may have been rolled back.
            raise OutsideTurn("A change to self.files outlived its turn. Await it there.")
        return nullcontext() if instance.turns.held() else instance.agent.turn()  # type: ignore[attr-defined]

    return in_turn
