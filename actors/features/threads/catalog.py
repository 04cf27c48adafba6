"""The feature behind `Threads`. It keeps the list and the index in step with the threads."""

from abc import abstractmethod
from collections.abc import Sequence
from datetime import datetime
from typing import Any, ClassVar

from actors.agent.agent import definition_of
from actors.agent.connection import Connection
from actors.agent.definition.decorators import callable_as, on_event
from actors.agent.definition.hooks import S
from actors.agent.feature import Feature, instance_of
from actors.agent.instance import Instance
from actors.agent.jobs.api import FEATURE_PREFIX
from actors.agent.jobs.timing import Retry
from actors.agent.messaging.references import Reference, id_of
from actors.agent.turns.turn import Turn
from actors.errors import RoostError, SetupError
from actors.features.agent import Agent
from actors.features.chat.agent import ChatAgent
from actors.features.chat.events import ChatChanges
from actors.features.threads import search_index, thread_list, titles, words
from actors.features.threads.database import share_used
from actors.features.threads.reports import (
    REPLACED_METHOD,
    REPORT_METHOD,
    MessageText,
    report,
    tell_owner,
)
from actors.features.threads.search_index import TITLE, SearchIndex
from actors.features.threads.thread_list import Thread, ThreadList, ThreadMatch, ThreadRow
from actors.observability.logger import logger

PAGE_OF_THREADS = 50

_FRAME = "roost_threads"
_ERASE_JOB = f"{FEATURE_PREFIX}threads-erase"
_UNTIL_DONE = Retry(attempts=100)
_MOST_OF_DATABASE = 0.9
"""Past this share of `limits.sql_bytes`, the oldest text leaves the index."""
_EVICTIONS_PER_TURN = 10


class ThreadsBase(Agent[S]):
    """What the feature needs of a `Threads`."""

    _thread_class: ClassVar[type[ChatAgent[Any]] | None] = None

    @abstractmethod
    async def suggest_title(self, text: str) -> str: ...


def thread_class_of(cls: type[ThreadsBase[Any]]) -> type[ChatAgent[Any]]:
    if cls._thread_class is None:
        raise SetupError(
            f"{cls.__name__} needs the ChatAgent class of its threads, as in "
            f"class {cls.__name__}(Threads[Assistant])."
        )
    return cls._thread_class


class ThreadCatalog(Feature[ThreadsBase[Any]]):
    kind = "roost-threads"

    def setup(self) -> None:
        self.threads = ThreadList(self.agent.sql)
        self._index = SearchIndex(self.agent.sql)

    def child_classes(self, cls: type[ThreadsBase[Any]]) -> Sequence[type]:
        return [thread_class_of(cls)]

    def greeting(self, agent: ThreadsBase[Any], connection: Connection) -> Sequence[object]:
        newest = self.of(agent).newest(None, PAGE_OF_THREADS)
        kind = definition_of(thread_class_of(type(agent))).kind
        return [{"type": _FRAME, "reset": True, "kind": kind, "threads": newest, "deleted": []}]

    def child_chat_changed(self, child: Instance, turn: Turn, changes: ChatChanges) -> None:
        owner: Any = child.host.app.class_for(child.owner or "").cls
        if child.definition.cls is thread_class_of(owner):
            replied = any(each["metadata"]["status"] == "completed" for each in changes.ended)
            report(child, turn, changes.removed, changes.stored, has_replied=replied)
            if changes.is_replaced:
                tell_owner(child, turn, REPLACED_METHOD)

    @on_event("start")
    def create_tables(self) -> None:
        if not self.agent.sql("SELECT 1 FROM sqlite_schema WHERE name = 'roost_threads'"):
            self.agent.sql(thread_list.SCHEMA + search_index.SCHEMA)

    # Reading

    def newest(self, before: datetime | None, limit: int) -> list[Thread]:
        return [row.shown() for row in self.threads.newest(before, limit)]

    def search(self, query: str, limit: int) -> list[ThreadMatch]:
        wanted = words.query_words(query)
        return [
            ThreadMatch(
                **dict(self.threads.numbered(hit.thread).shown()),
                message_id=hit.message or None,
                excerpt=hit.excerpt,
            )
            for hit in (self._index.search(wanted, limit) if wanted else ())
        ]

    def digests(self, id: str) -> dict[str, int]:
        return self._index.digests(row.number) if (row := self.threads.find(id)) else {}

    # Changing

    def add(self, id: str, title: str = "", *, like: ThreadRow | None = None) -> None:
        """List a child as a thread. With `like`, it takes over that thread's title."""
        self._begin_change()
        row = self.threads.add(id, self.agent.now())
        self._set_title(row, like.title if like else title, like.title_source if like else None)
        row.wants_title = bool(like and like.wants_title)
        self._save(row)

    def rename(self, id: str, title: str) -> None:
        self._begin_change()
        self._set_title(row := self.threads.require(id), title, None)
        self._save(row)

    def remove(self, id: str) -> None:
        if row := self.threads.find(id):
            self._begin_change()
            self.threads.remove(row)
            self._index.remove_thread(row.number)
            self._erase_soon()
            self._tell_clients([], [id])

    @on_event("child_destroyed")
    def child_destroyed(self, child: Reference[Any]) -> None:
        instance = instance_of(self.agent)
        if instance.host.app.class_for(id_of(child)).cls is thread_class_of(type(self.agent)):
            self.remove(child.name)

    @callable_as(REPORT_METHOD)
    def thread_changed(
        self, id: str, removed: list[str], stored: list[MessageText], has_replied: bool
    ) -> None:
        if (row := self.threads.find(id)) is None:
            return
        self._begin_change()
        if row.title_source in removed:  # The title would give away what was deleted.
            self._set_title(row, "", None)
        texts = [(each.id, each.text) for each in stored if each.id != TITLE]
        self._index.remove(row.number, filter(None, (*removed, *dict(texts))))
        self._make_room()
        self._index.add(row.number, texts)
        first = next((each for each in stored if each.role == "user" and each.text.strip()), None)
        if first and not row.title:
            self._set_title(row, titles.first_words(first.text), first.id)
            row.wants_title = True
        if has_replied and row.wants_title:
            row.wants_title = False
            self.agent.queue(self.write_title, id)
        row.updated = self.threads.next_time(self.agent.now())
        self._save(row)

    # The names in `callable_as` are stored with jobs, so they must not change.

    @callable_as("_write_thread_title")
    async def write_title(self, id: str) -> None:
        if not (text := self._text_behind_title(id)):
            return
        try:
            async with self.agent.released():
                title = titles.from_answer(await self.agent.suggest_title(text))
        except RoostError as error:
            agent = instance_of(self.agent).id
            logger.warning("%s: thread %s keeps its first words as its title: %s", agent, id, error)
            return
        # Meanwhile the user may have renamed the thread, or changed or deleted the message.
        if title and self._text_behind_title(id) == text:
            self._begin_change()
            self._set_title(row := self.threads.require(id), title, row.title_source)
            self._save(row)

    @callable_as("_erase_thread_text")
    async def erase(self) -> None:
        async with self.agent.released():
            pass  # Erasing blocks the process, so answers that wait for a commit go out first.
        self._begin_change()
        self._index.erase_some()
        self._erase_soon()

    def _begin_change(self) -> None:
        # Every change needs this, since SQLite also moves rows that stay. It is not stored.
        self.agent.sql("PRAGMA secure_delete = ON")

    def _text_behind_title(self, id: str) -> str:
        row = self.threads.find(id)
        return (
            self._index.start_of(row.number, row.title_source) if row and row.title_source else ""
        )

    def _set_title(self, row: ThreadRow, title: str, source: str | None) -> None:
        row.title, row.title_source, row.wants_title = title, source, False
        self._index.remove(row.number, [TITLE])
        self._index.add(row.number, [(TITLE, title)])

    def _save(self, row: ThreadRow) -> None:
        self.threads.save(row)
        self._erase_soon()
        self._tell_clients([row.shown()], [])

    def _tell_clients(self, threads: list[Thread], deleted: list[str]) -> None:
        frame = {"type": _FRAME, "reset": False, "threads": threads, "deleted": deleted}
        self.agent.broadcast(frame)

    def _erase_soon(self) -> None:
        if self._index.has_removed:
            self.agent.schedule(self.erase, after=0, id=_ERASE_JOB, retry=_UNTIL_DONE)

    def _make_room(self) -> None:
        for _ in range(_EVICTIONS_PER_TURN):
            if share_used(self.agent) <= _MOST_OF_DATABASE:
                return
            self._index.erase_oldest()
