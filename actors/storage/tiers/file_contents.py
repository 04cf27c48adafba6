"""Which of an agent's file contents are still named. This is all that storage knows of files.

A feature that keeps contents in the object store follows three rules:

1. It stores each under `files_prefix(agent) + name`, and never uses a name twice.
2. Within `UPLOAD_SECONDS` of starting that upload, it commits a record to the agent's part `files`.
   A record is a JSON object with the name under "content", and may hold anything else. Later
   records may have the same name only if they are committed while another still has it. If it has
   the content's hash under "sha256", in hex, a backup checks the content against that.
3. It uploads inside `collected_unless_named`.

Storage then does the rest. A content stays while Redis, the log, the agent's image or any kept
point of its history names it, and is deleted after that. Backups and copies of an agent take the
contents with them.
"""

import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import msgspec

from actors.storage.store import STAGED_SECONDS, Store
from actors.storage.tiers.image import AgentObjects, Root
from actors.storage.tiers.undo import records_in

FILES_PART = "files"

UPLOAD_SECONDS = STAGED_SECONDS * 3 // 4
"""An object that nothing names is deleted after `STAGED_SECONDS`. The rest is for clocks."""


class _Record(msgspec.Struct):
    content: str
    sha256: str = ""


@asynccontextmanager
async def collected_unless_named(store: Store, agent: str) -> AsyncIterator[None]:
    """Have what is uploaded inside deleted, if no commit comes to name it."""
    if store.cold is None:
        yield
        return
    await store.cold.schedule_tidying(agent, time.time() + STAGED_SECONDS)
    yield
    # The archiver may have looked meanwhile, and a bucket lists no upload before its end.
    await store.cold.schedule_tidying(agent, time.time() + STAGED_SECONDS)


def contents_in(records: Iterable[bytes | None]) -> set[str]:
    """The names in some records of the part `files`. Raises `msgspec.DecodeError` for others."""
    return set(hashes_in(records))


def hashes_in(records: Iterable[bytes | None]) -> dict[str, str]:
    """As `contents_in`, with the SHA-256 of each. It is empty where the record has none."""
    decoded = (msgspec.json.decode(record, type=_Record) for record in records if record)
    return {each.content: each.sha256 for each in decoded}


async def named_contents(objects: AgentObjects, root: Root) -> set[str]:
    """The names in an image and in all of its history.

    For the names that any commit has made, first await `store.cold.checkpoint` for the agent.
    """
    return set(await named_hashes(objects, root))


async def named_hashes(objects: AgentObjects, root: Root) -> dict[str, str]:
    """As `named_contents`, with the SHA-256 of each."""
    names: dict[str, str] = {}
    async for fields in objects.blocks(root.parts.get(FILES_PART, [])):
        names |= hashes_in(fields.values())
    for segment in root.undo:
        if FILES_PART in segment.parts:
            records = await records_in(objects, segment)
            names |= hashes_in(old for _, part, _, old in records if part == FILES_PART)
    return names
