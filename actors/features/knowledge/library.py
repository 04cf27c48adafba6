"""One agent's documents, and the steps that take each from a new file to a searchable one.

Each step stores how far it has come with the work that it has done, so after a crash its job goes
on from there. A step that finds its document's row gone stops, because the file was deleted or
replaced while other handlers ran.
"""

import asyncio
from collections.abc import Callable, MutableMapping, Sequence
from contextlib import aclosing
from typing import Any

from actors.agent.feature import instance_of
from actors.errors import InvalidInput, ModelFailed, NotFound, RoostError, StoredDataError
from actors.features.ai.feature import Models
from actors.features.files.api import Files
from actors.features.files.file import File
from actors.features.knowledge import reader
from actors.features.knowledge.document import Document
from actors.features.knowledge.formats.blocks import End, Note, Text
from actors.features.knowledge.index import Index, Row, packed
from actors.features.threads.database import share_used
from actors.protocol.agent_ids import root_name

FRAME = "roost_documents"
UNREAD = "status IN ('waiting', 'reading')"

_UNEMBEDDED = "status IN ('embedding', 'ready') AND embedded < passages"
_NOT_TEXT = ("image/", "audio/", "video/")
_EMBEDDED_AT_ONCE = 16
_NEXT_TO_EMBED = "iif(status = 'embedding', passages - embedded, 1e19 + random())"
"""Those that have met trouble come last, and in no fixed order, so that none blocks the rest."""
_HALVINGS = 3
_ROOM_FOR_TEXT, _ROOM_FOR_VECTORS = 0.8, 0.85
"""Shares of the database. The index of threads begins to give way only above both."""
_FULL = "There is no room to index this file. Delete some files, and add it again."
_WORDS_ONLY = "The embedding model does not answer, so for now it is searched by words alone. "
_NO_VECTORS = "There is no room for vectors, so it is searched by words alone. Delete some files. "


class Library:
    def __init__(self, agent: Any, kv: MutableMapping[str, Any], model: str | None) -> None:
        self._agent, self._kv, self._model = agent, kv, model
        self._instance, self._files = instance_of(agent), Files.of(agent)
        self.index = Index(agent.sql, self._files.url)
        self.watchers: Callable[[dict[str, object]], None] = agent.broadcast
        self.changed = asyncio.Event()
        """It is set, and replaced, when a document changes."""

    @property
    def exists(self) -> bool:
        """An agent that has never had a file does not even open its database."""
        return "exists" in self._kv

    @property
    def has_work(self) -> bool:
        return self.index.has_removed or bool(self.index.first(f"({UNREAD} OR {_UNEMBEDDED})"))

    def find(self, path: str) -> Row | None:
        return self.index.first("path = ?", path) if self.exists else None

    def documents(self, after: str = "", limit: int = -1) -> list[Document]:
        rows = (
            self.index.rows("path > ? ORDER BY path LIMIT ?", after, limit) if self.exists else []
        )
        return list(map(self.index.shown, rows))

    def add(self, file: File) -> None:
        self.remove(file.path)  # An adopted chat brings its index along, and then its files.
        self.index.begin_change()
        self._kv["exists"] = True
        status: Any = "skipped" if file.media_type.startswith(_NOT_TEXT) else "waiting"
        self._tell([self.index.shown(self.index.add(file, status))], [])

    def remove(self, path: str) -> None:
        if row := self.find(path):
            self.index.begin_change()
            self.index.remove(row)
            self._tell([], [path])

    # Reading

    async def read_next(self, limits: reader.ReadLimits) -> bool:
        """Read the smallest file that waits. Say whether there was one."""
        if (row := self.index.first(f"{UNREAD} ORDER BY status = 'waiting', size")) is None:
            return False
        if await self._files.get(row.path) is None:  # It went while the class lacked the feature.
            self.remove(row.path)
            return True
        row.status = "reading"
        self._save(row)
        user, stored = root_name(self._instance.id), row.passages
        batches = reader.read(self._files.stream(row.path), row.path, row.media_type, limits, user)
        async with self._agent.released(), aclosing(batches):
            try:
                async for batch in batches:
                    # After a crash, the reader begins again, and gives the same passages.
                    repeated = [each for each in batch[:stored] if isinstance(each, Text)]
                    stored -= len(repeated)
                    if not await self._store(row.id, batch[len(repeated) :]):
                        break
            except StoredDataError:
                await self._store(row.id, [End("This file's bytes are damaged. Add it again.")])
        return True

    async def _store(self, id: int, batch: Sequence[Text | Note | End]) -> bool:
        """Say whether the reading is to go on."""
        async with self._agent.turn():
            if (row := self.index.first("id = ?", id)) is None:
                return False
            self.index.begin_change()
            if share_used(self._agent) > _ROOM_FOR_TEXT:
                batch = [End(_FULL)]
            if texts := [each for each in batch if isinstance(each, Text)]:
                self.index.append(row, texts)
                row.progress = texts[-1].progress
            for each in batch:
                if isinstance(each, Note):
                    row.problem = each.text
                elif isinstance(each, End) and each.problem:
                    row = self.index.emptied(row)
                    row.status, row.problem = "failed", each.problem
                elif isinstance(each, End):
                    row.status, row.progress = "embedding", 0
            self._save(row)
        await self._instance.buffer.stored()
        return row.status == "reading"

    # Embedding

    async def embed_some(self) -> bool:
        """Embed a few passages of the document with the fewest left. Say if there was one."""
        if (row := self.index.first(f"{_UNEMBEDDED} ORDER BY {_NEXT_TO_EMBED}")) is None:
            return False
        if share_used(self._agent) > _ROOM_FOR_VECTORS:
            self._settle_for_words(_NO_VECTORS)
            return False
        texts = [
            each.text for each in self.index.passages(row, row.embedded + 1, _EMBEDDED_AT_ONCE)
        ]
        try:
            async with self._agent.released():
                vectors = await self.vectors_of(texts)
        except RoostError as error:
            # These may be about this one document, so the others still get their try.
            if isinstance(error, InvalidInput | ModelFailed) and row.status == "embedding":
                self._settle_for_words(_WORDS_ONLY, row.id)
                return True
            self._settle_for_words(_WORDS_ONLY)
            await self._agent.commit()
            raise  # The job is tried again.
        if (now := self.index.first("id = ?", row.id)) and now.embedded == row.embedded:
            self.index.begin_change()
            self.index.append_vectors(now, vectors)
            now.embedded = now.embedded if vectors else now.passages
            now.status = "embedding" if now.embedded < now.passages else "ready"
            now.progress = now.embedded / now.passages
            now.problem = now.problem.removeprefix(_WORDS_ONLY).removeprefix(_NO_VECTORS)
            self._save(now)
        return True

    def _settle_for_words(self, reason: str, only: int | None = None) -> None:
        for each in self.index.rows("status = 'embedding' AND id = coalesce(?, id)", only):
            each.status, each.problem = "ready", reason + each.problem
            self._save(each)

    async def vectors_of(self, texts: list[str], halvings: int = _HALVINGS) -> list[bytes]:
        """There are none if the app has no embedding model."""
        options = {"model": self._model} if self._model else {}
        try:
            vectors = await Models.of(self._agent).for_caller().embed(texts, **options)
        except NotFound:
            if self.model_identity:
                raise
            return []
        except InvalidInput:  # A table of numbers may have more tokens than a small model takes.
            if not halvings:
                raise
            length = max(map(len, texts)) // 2 + 1
            return await self.vectors_of([text[:length] for text in texts], halvings - 1)
        return list(map(packed, vectors))

    @property
    def model_identity(self) -> str:
        """Vectors can be compared only with those of the same model."""
        models = self._instance.host.settings.models
        names = [name for name, each in models.items() if each.task == "embed"]
        name = self._model or ("default" if "default" in names else next(iter(names), ""))
        return (
            f"{models[name].engine}:{getattr(models[name], 'model', '')}" if name in names else name
        )

    def _save(self, row: Row) -> None:
        self.index.begin_change()
        self.index.save(row)
        self._tell([self.index.shown(row)], [])

    def _tell(self, documents: list[Document], deleted: list[str]) -> None:
        self.watchers({"type": FRAME, "reset": False, "documents": documents, "deleted": deleted})
        self.changed.set()
        self.changed = asyncio.Event()
