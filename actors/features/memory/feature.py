"""`Memory`: the model's tools, the user's methods, and what a prompt is told."""

import asyncio
from typing import Any

import msgspec

from actors.agent.definition.decorators import callable_as, on_event, rpc
from actors.agent.feature import Feature, instance_of
from actors.agent.instance import Instance
from actors.agent.jobs.api import FEATURE_PREFIX
from actors.agent.jobs.timing import Retry
from actors.errors import OutcomeUnknown, SetupError, Unavailable
from actors.features.chat.feature import Chat
from actors.features.chat.notes import Note, note_source
from actors.features.chat.settings import ChatSettings
from actors.features.direct_requests import run_in
from actors.features.memory import store
from actors.features.memory.store import Change, Entry, MemoryEntry, Stored
from actors.features.tools import instruction_source, tool
from actors.protocol.agent_ids import lineage
from actors.storage.tiers.reader import TieredReader

_INSTRUCTIONS = (
    "You have a memory that lasts across all conversations with this user. When they tell you a "
    "lasting fact or preference, or ask you to remember something, call remember. When a memory "
    "is wrong, or they ask you to forget it, call forget."
)
_HEADING = "[Your memories of the user, with their ids. The user did not write this just now.]"
_CHANGE_SECONDS = 20
_TOOL_SECONDS = 3
_UNTIL_DONE = Retry(attempts=100)
_MOVE_JOB = f"{FEATURE_PREFIX}memory-move"


class Memory(Feature[Any]):
    """Short notes about a user, which the model keeps and all of that user's threads share.

    Every prompt has them all, so `max_bytes` limits their size together.
    """

    kind = "roost-memory"

    def __init__(self, *, max_bytes: int = 8000) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 1:
            raise SetupError(f"Memory's max_bytes must be at least 1, not {max_bytes!r}.")
        self.max_bytes = max_bytes

    def setup(self) -> None:
        self._instance = instance_of(self.agent)
        self._keeper = _keeper_of(self._instance)

    # For the user

    @rpc(readonly=True)
    async def list_memories(self) -> list[MemoryEntry]:
        """Oldest first."""
        return [entry.shown() for entry in await self._entries()]

    @rpc
    async def add_memory(self, text: str) -> int:
        """Give its id."""
        return await self._add(text, None)

    @rpc
    async def edit_memory(self, id: int, text: str) -> int:
        """Replace a memory, and give the new one's id."""
        return await self._add(text, id)

    @rpc
    async def delete_memory(self, id: int) -> None:
        """A repeat does nothing."""
        await self._apply(Change(self._field, drop=id))

    @rpc
    async def clear_memories(self) -> None:
        await self._apply(Change(self._field, drop_all=True))

    # For the model

    @tool(idempotent=True)
    async def remember(self, text: str) -> str:
        """Save one short fact about the user for later conversations."""
        id = await self._apply_soon(self._adding(text, None))
        return "Saved." if id is None else f"Saved, with the id {id}."

    @tool(idempotent=True)
    async def forget(self, id: int) -> str:
        """Delete the memory with this id."""
        is_known = any(entry.id == id for entry in await self._entries())
        await self._apply_soon(Change(self._field, drop=id))
        return "Forgotten." if is_known else f"There is no memory with the id {id}."

    @instruction_source
    def _instructions(self) -> str:
        return _INSTRUCTIONS

    @note_source
    async def _notes(self, prompt_id: str | None) -> list[Note]:
        """Each memory stays at the place in this chat where the model first saw it.

        The chat stores only those places, so it has no copy of a memory that is deleted.
        """
        entries, field = await self._entries(), self._field
        stored = self.kv.get(field, [])
        places, notes = [], []
        for message_id, last_id in stored:
            if here := [each for each in entries if each.id <= last_id]:
                places.append([message_id, last_id])
                notes.append(_note(message_id, here))
                entries = entries[len(here) :]
        if entries and prompt_id:
            is_first = Chat.of(self.agent).conversation.history.position_of(prompt_id) == 0
            message_id = None if is_first else prompt_id
            places.append([message_id, entries[-1].id])
            notes.append(_note(message_id, entries))
        if places != stored:
            self.kv[field] = places
        return notes

    # For a chat that has been adopted as a thread

    @on_event("start")
    def _started(self) -> None:
        if self._keeper != self._instance.id and self._instance.records(store.PART).fields():
            self.agent.schedule(self._move, after=0, id=_MOVE_JOB, retry=_UNTIL_DONE)

    @callable_as("_move_memories")  # This name is stored with jobs, so it must not change.
    async def _move(self) -> None:
        records = self._instance.records(store.PART)
        for field in records.fields():
            texts = [each.text for each in store.decode(records.get(field)).entries]
            await self._apply(Change(field, add=texts))
            records.put(field, None)

    @property
    def _field(self) -> str:
        """In an agent that belongs to no one user, each has memories of their own."""
        user = self.agent.caller.user if self.agent.caller else None
        if self._instance.owning_user is not None or (user and user.unrestricted):
            return store.field_for("")
        return store.field_for(self._instance.user_id or "")

    async def _entries(self) -> list[Entry]:
        """Reading takes no turn of the keeper, so a reply never waits for it or wakes it."""
        instance, field = self._instance, self._field
        if self._keeper == instance.id:
            return store.decode(instance.records(store.PART).get(field)).entries
        redis = instance.host.store
        reader = TieredReader(redis, redis.objects) if redis.objects else redis
        [data] = await asyncio.to_thread(reader.read, self._keeper, store.PART, [field])
        return store.decode(data).entries

    def _adding(self, text: str, replaced: int | None) -> Change:
        return Change(self._field, [store.checked(text)], replaced, most_bytes=self.max_bytes)

    async def _add(self, text: str, replaced: int | None) -> int:
        id = await self._apply(self._adding(text, replaced))
        assert id is not None
        return id

    async def _apply_soon(self, change: Change) -> int | None:
        """The keeper may be waiting for this very reply. Then a job makes the change after it."""
        try:
            return await self._apply(change, _TOOL_SECONDS)
        except (OutcomeUnknown, Unavailable):
            # On a copy, so that the model still hears if the memory is full.
            store.make(change, Stored(entries=await self._entries()), self.agent.now())
            self.agent.schedule(
                self._apply_later, msgspec.json.encode(change), after=0, retry=_UNTIL_DONE
            )
            return None

    @callable_as("_change_memories")  # This name is stored with jobs, so it must not change.
    async def _apply_later(self, change: bytes) -> None:
        await self._apply(msgspec.json.decode(change, type=Change))

    async def _apply(self, change: Change, seconds: float = _CHANGE_SECONDS) -> int | None:
        instance, keeper = self._instance, self._keeper
        if keeper == instance.id:
            return store.apply(instance, change)
        async with self.agent.released():
            id: int | None = await run_in(
                instance, keeper, store.apply_for_child, change, seconds=seconds
            )
        return id


def _keeper_of(instance: Instance) -> str:
    """The nearest of the agent and its owners that is no chat, or else the topmost."""
    ids, app = lineage(instance.id), instance.host.app
    others = (id for id in reversed(ids) if not issubclass(app.class_for(id).cls, ChatSettings))
    return next(others, ids[0])


def _note(message_id: str | None, entries: list[Entry]) -> Note:
    return Note(message_id, "\n".join([_HEADING, *(f"{e.id}: {e.text}" for e in entries)]))
