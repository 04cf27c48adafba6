"""Puts an agent's new data where nothing reads it, until a single commit swaps it in.

Parts go to Redis in small batches. A large database goes to the object store, so that it need not
fit in Redis.
"""

import secrets
import time
from collections.abc import AsyncIterable
from functools import partial
from itertools import islice

from actors.errors import LimitExceeded
from actors.protocol.messages import Replace
from actors.storage.changes import LARGE_PAGES, PAGE_COUNT, PAGES
from actors.storage.head import BASE, ONLY_BASE, PARTIAL
from actors.storage.store import Store, retry_until
from actors.storage.tiers.editor import ImageEditor
from actors.storage.tiers.file_contents import UPLOAD_SECONDS, collected_unless_named
from actors.storage.tiers.image import STAGED, AgentObjects, Fields, Root

_FIELDS_PER_BATCH = 1000
_ROOM_SECONDS = 10


class Staging:
    def __init__(self, store: Store, agent: str) -> None:
        self.id = secrets.token_hex(8)
        self._store = store
        self._agent = agent
        self._began = time.monotonic()
        self._staged: dict[str, str] = {}
        self._head: Fields = {}

    async def add(self, part: str, batches: AsyncIterable[Fields]) -> None:
        async for fields in batches:
            await self._stage(part, fields)

    async def add_pages(self, count: int, batches: AsyncIterable[Fields]) -> None:
        store = self._store
        if count <= LARGE_PAGES or store.cold is None or store.objects is None:
            return await self.add(PAGES, batches)
        objects = AgentObjects(store.objects, self._agent)
        editor = ImageEditor(objects, Root(self._agent), _new_name, keeps_undo=False)
        async with collected_unless_named(store, self._agent):
            async for fields in batches:
                await editor.write(0, PAGES, fields)
            await objects.put(name := _new_name(""), await editor.finish(0))
        self._head = {BASE: name.encode(), PARTIAL: ONLY_BASE}
        return await self._stage(PAGES, {PAGE_COUNT: b"%d" % count})

    def request(
        self, life: str, head: Fields, jobs_due: float, sent: int, *, overwrite: bool
    ) -> Replace:
        if time.monotonic() - self._began > UPLOAD_SECONDS:
            raise LimitExceeded(
                f"Copying took over {UPLOAD_SECONDS // 60} minutes. Nothing was changed."
            )
        return Replace(self.id, life, overwrite, self._staged, head | self._head, jobs_due, sent)

    async def _stage(self, part: str, fields: Fields) -> None:
        items = iter(fields.items())
        while batch := dict(islice(items, _FIELDS_PER_BATCH)):
            self._staged[part] = staged = f"import:{self.id}:{part}"
            stage = partial(self._store.stage, self._agent, staged, batch)
            await retry_until(stage, _ROOM_SECONDS if self._store.cold else 0)


def _new_name(kind: str) -> str:
    return STAGED + secrets.token_hex(12)
