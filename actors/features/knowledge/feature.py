"""`Knowledge`: its options, its calls, and the jobs that keep the index in step with the files."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from actors.agent.connection import Connection
from actors.agent.definition.decorators import callable_as, on_event, rpc
from actors.agent.feature import instance_of
from actors.agent.jobs.api import FEATURE_PREFIX
from actors.agent.jobs.timing import Retry
from actors.errors import Forbidden, SetupError
from actors.features.files.api import Files
from actors.features.files.client_files import ClientFiles, FileFeature, client_files_in
from actors.features.files.directory import Directory
from actors.features.files.file import File
from actors.features.knowledge import model_tools, shelves
from actors.features.knowledge.attached import Attached
from actors.features.knowledge.document import Document, Passage
from actors.features.knowledge.index import Row
from actors.features.knowledge.library import FRAME, UNREAD, Library
from actors.features.knowledge.ranking import Candidates
from actors.features.knowledge.reader import ReadLimits
from actors.features.tools import Tool, instruction_source, tool_source
from actors.protocol.ui_messages import UIMessage
from actors.settings import MIB
from actors.storage.tiers.file_contents import FILES_PART

PAGE_OF_DOCUMENTS = 200

_UNTIL_DONE = Retry(attempts=100)


@dataclass(frozen=True, kw_only=True)
class Knowledge(FileFeature):
    """Makes an agent's files searchable. A chat's model searches its own and its owners'."""

    kind = "roost-knowledge"

    prefix: str | None = None
    """How the paths begin of the files to read. Unset, they are those that clients may read."""
    model: str | None = None
    """The embedding model. Unset, it is the app's first, and with none the search is by words."""
    read_seconds: float = 120
    """The time on the CPU that reading one file may take."""
    read_bytes: int = 2048 * MIB
    """The memory that reading one file may take."""

    def check(self, cls: type) -> None:
        self.client_files().check(cls)
        for name in ("read_seconds", "read_bytes"):
            if not isinstance(most := getattr(self, name), int | float) or not most > 0:
                raise SetupError(f"{cls.__name__}: Knowledge({name}=) must be more than 0.")

    def client_files(self) -> ClientFiles:
        return ClientFiles(readable=self.prefix or "", writable=self.prefix or "")

    def prefix_read(self, features: Sequence[object]) -> str | None:
        rules = client_files_in(features)
        return self.prefix if self.prefix is not None or rules is None else rules.readable

    @cached_property
    def library(self) -> Library:
        library = Library(self.agent, self.kv, self.model)
        if not self._is_open_to_clients(self.agent):
            library.watchers = lambda frame: None
        return library

    @cached_property
    def _attached(self) -> Attached:
        return Attached(instance_of(self.agent), self.kv)

    # For server code

    async def search(self, query: str, *, limit: int = 5, path: str | None = None) -> list[Passage]:
        """The passages that fit best, in this agent's files and its owners', or in one of them.

        In a turn, this commits and lets other handlers run meanwhile, as `released()` does.
        """
        if instance_of(self.agent).turns.held():
            async with self.agent.released():
                return await self.search(query, limit=limit, path=path)
        return await shelves.search(shelves.shelves_of(self.agent), query, limit, path)

    # For clients

    def greeting(self, agent: Any, connection: Connection) -> Sequence[object]:
        if not self._is_open_to_clients(agent):
            return ()
        documents = self.of(agent).library.documents("", PAGE_OF_DOCUMENTS)
        return [{"type": FRAME, "reset": True, "documents": documents, "deleted": []}]

    @rpc(readonly=True)
    def list_documents(
        self, after: str = "", limit: Annotated[int, Field(ge=1, le=1000)] = PAGE_OF_DOCUMENTS
    ) -> list[Document]:
        """This agent's own, in order of path. For more, pass the last one's `path`."""
        if not self._is_open_to_clients(self.agent):
            raise Forbidden("Clients may not read these documents.")
        return self.library.documents(after, limit)

    # For the model

    @instruction_source
    async def name_the_files(self) -> str:
        return await model_tools.instructions(shelves.shelves_of(self.agent))

    @tool_source
    async def offer_tools(self) -> list[Tool]:
        return await model_tools.tools(shelves.shelves_of(self.agent))

    def attachment_note(self, path: str) -> str:
        return model_tools.attachment_note(path)

    # For this agent's own searches and its children's

    @callable_as(shelves.CANDIDATES)
    async def candidates(self, query: str, path: str | None) -> Candidates:
        library = self.library
        if not library.exists:
            return Candidates()
        vector = None
        if library.index.has_vectors:
            async with self.agent.released():
                vector = await shelves.vector_of(library, query)
        only = None if path is None else library.find(path)
        if path is not None and only is None:
            return Candidates()
        return library.index.candidates(shelves.words_of(query), vector, only)

    @callable_as(shelves.PASSAGES)
    def passages(self, path: str, start: int, limit: int, page: int | None) -> list[Passage]:
        row = self.library.find(path)
        return self.library.index.passages(row, start, limit, page) if row else []

    @callable_as(shelves.TROUBLES)
    async def troubles(self, path: str | None, seconds: float) -> list[Document]:
        """Wait until the files have been read. Give those that cannot be searched in full."""
        library = self.library

        def rows(condition: str) -> list[Row]:
            query = f"({condition}) AND path = coalesce(?, path) ORDER BY id DESC LIMIT 5"
            return library.index.rows(query, path) if library.exists else []

        deadline = asyncio.get_running_loop().time() + seconds
        while rows(UNREAD) and asyncio.get_running_loop().time() < deadline:
            changed = library.changed
            async with self.agent.released():
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await changed.wait()
        skipped = " OR status = 'skipped'" if path else ""
        return list(map(library.index.shown, rows(f"{UNREAD} OR problem != ''{skipped}")))

    # Keeping in step

    @on_event("start")
    async def catch_up(self) -> None:
        """The class may have gained the feature, or other options, since the agent last ran."""
        instance, library = instance_of(self.agent), self.library
        prefix = self.prefix_read(instance.definition.features)
        if not (library.exists or FILES_PART in instance.buffer.parts):
            return
        if self.kv.get("prefix", False) != prefix or self.kv.get("totals") != self._totals:
            files = [] if prefix is None else await Files.of(self.agent).list(prefix)
            known = {each.path: each.size for each in library.documents()}
            for path in known.keys() - {file.path for file in files}:
                library.remove(path)
            for file in (file for file in files if known.get(file.path) != file.size):
                library.add(file)
            self.kv.update(prefix=prefix, totals=self._totals, busy=True)
        if library.exists:
            if self.kv.get("model") != library.model_identity:
                library.index.begin_change()
                library.index.forget_vectors()
                self.kv["model"], self.kv["busy"] = library.model_identity, True
            if self.kv.get("busy"):  # A job may have used up its attempts.
                self._start(self.read, self.embed, self.erase)

    @on_event("file_put")
    def file_put(self, file: File) -> None:
        self.kv["totals"] = self._totals
        features = instance_of(self.agent).definition.features
        if self.reads(file.path, features):
            self.library.add(file)
            self.kv.setdefault("prefix", self.prefix_read(features))
            self.kv.setdefault("model", self.library.model_identity)
            self._start(self.read, self.erase)

    @on_event("file_deleted")
    def file_deleted(self, file: File) -> None:
        self.kv["totals"] = self._totals
        if self.library.find(file.path):
            self.library.remove(file.path)
            self._start(self.erase)

    @on_event("message_stored")
    def message_stored(self, message: UIMessage) -> None:
        if self._attached.note(message):
            self._start(self.drop_attachments)

    @on_event("messages_removed")
    def messages_removed(self, ids: list[str]) -> None:
        if self._attached.forget(ids):
            self._start(self.drop_attachments)

    def message_dropped(self, message: UIMessage) -> None:
        self.message_stored(message)
        self.messages_removed([message["id"]])

    # The names in `callable_as` are stored with jobs, so they must not change.

    @callable_as("_drop_attachments")
    async def drop_attachments(self) -> None:
        """It is a job because an edit removes one message before it stores the next."""
        for path in self._attached.take_unused():
            await Files.of(self.agent).delete(path)

    @callable_as("_read_document")
    async def read(self) -> None:
        if await self.library.read_next(ReadLimits(self.read_seconds, int(self.read_bytes))):
            self._start(self.read, self.embed, self.erase)
        self._note_if_done()

    @callable_as("_embed_passages")
    async def embed(self) -> None:
        if await self.library.embed_some():
            self._start(self.embed)
        self._note_if_done()

    @callable_as("_erase_passages")
    async def erase(self) -> None:
        async with self.agent.released():
            pass  # Erasing blocks the process, so answers that wait for a commit go out first.
        self.library.index.begin_change()
        if self.library.index.erase_some():
            self._start(self.erase)
        elif self.library.has_work:  # Vectors may have been waiting for room.
            self._start(self.embed)
        self._note_if_done()

    @property
    def _totals(self) -> list[int]:
        """They show whether the files changed while the class lacked the feature."""
        totals = instance_of(self.agent).get(Directory).catalog.totals()
        return [totals.files, totals.size]

    def _start(self, *jobs: Callable[[], object]) -> None:
        self.kv["busy"] = True
        for job in jobs:
            id = f"{FEATURE_PREFIX}knowledge-{job.__name__}"
            self.agent.schedule(job, after=0, id=id, retry=_UNTIL_DONE)

    def _note_if_done(self) -> None:
        if self.kv.get("busy") and not self.library.has_work:
            del self.kv["busy"]

    def _is_open_to_clients(self, agent: Any) -> bool:
        features = instance_of(agent).definition.features
        rules, prefix = client_files_in(features), self.prefix_read(features)
        return rules is not None and prefix is not None and rules.may_read(prefix)
