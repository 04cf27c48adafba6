"""The files that a model's tools work on: the agent's own, and beneath them those of its owners.

Invariant: an owner's file is only ever read, and only if the clients may download it. The owners
come from the agent's own id, and all have the same access rule.
"""

import base64
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import msgspec

from actors.agent.feature import instance_of
from actors.errors import InvalidInput, SetupError, UserError
from actors.features.files.api import begin_change
from actors.features.files.client_files import ClientFiles, client_files_in
from actors.features.files.contents import Contents
from actors.features.files.directory import Directory, catalog_of
from actors.features.files.media_types import media_type_for
from actors.features.files.paths import base_name, checked_path, checked_prefix, in_url
from actors.features.files.records import Catalog, FileRecord
from actors.features.files.sources import Data, pieces_of
from actors.features.tool_results import MOST_FILE_BYTES, ResultFile
from actors.features.tools import ToolContext
from actors.protocol.agent_ids import lineage, path_of

_MOST_ATTACHED = 20
_MOST_EMBEDDED_BYTES = 64 * 1024
"""For a file that is no picture, since a model is given the whole text of an embedded one."""
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def checked_folder(folder: str) -> str:
    """With a slash at its end, so that `notes` does not include `notes-private`."""
    try:
        folder = checked_prefix(folder)
    except InvalidInput as error:
        raise SetupError(f"folder=: {error}") from None
    return folder and folder.removesuffix("/") + "/"


class Entry(NamedTuple):
    """A file as it was when it was found. A later change to its path does not change its bytes."""

    name: str
    """Its path without the folder."""
    agent: str
    record: FileRecord


class Workspace:
    def __init__(self, context: ToolContext, folder: str) -> None:
        if context.agent is None:
            raise SetupError("A tool that works on files must be called by an agent's model.")
        self._instance = instance_of(context.agent)
        self._directory = self._instance.get(Directory)
        self._folder = folder

    def owns(self, entry: Entry) -> bool:
        return entry.agent == self._instance.id

    async def find(self, name: str) -> Entry | None:
        path = self._path(name)
        for agent, shown in self._layers():
            find = partial(Catalog.find, path=path)
            if path.startswith(shown) and (record := await catalog_of(self._instance, agent, find)):
                return Entry(path.removeprefix(self._folder), agent, record)
        return None

    async def listed(self, prefix: str = "") -> list[Entry]:
        """In order of name."""
        found: dict[str, Entry] = {}
        wanted = self._folder + checked_prefix(prefix)
        for agent, shown in self._layers():
            read = partial(_records_under, wanted, shown)
            for path, record in await catalog_of(self._instance, agent, read):
                found.setdefault(path, Entry(path.removeprefix(self._folder), agent, record))
        return [found[path] for path in sorted(found)]

    def stream(self, entry: Entry) -> AsyncIterator[bytes]:
        contents = Contents(self._instance.host.store, entry.agent)
        return contents.read(entry.name, entry.record, 0, entry.record.size)

    async def read(self, entry: Entry) -> bytes:
        return b"".join([piece async for piece in self.stream(entry)])

    def require_room(self, sizes: Mapping[str, int | None]) -> None:
        """A model may store as much as a client may. A size of None is for a deletion."""
        catalog = self._directory.catalog
        after = before = catalog.totals()
        for name, size in sizes.items():
            after = after.replacing(catalog.find(self._path(name)), size)
        (self._rules(self._instance.id) or ClientFiles()).require_room(before, after)

    async def change(
        self,
        written: Mapping[str, Data],
        deleted: Collection[str] = (),
        *,
        seen: Collection[Entry] | None = None,
        media_type: str | None = None,
    ) -> list[Entry]:
        """Make all of these changes in one turn, or none. Return the files that were written.

        With `seen`, any file that is to be replaced or deleted must be among those, as it is now.
        """
        instance, records = self._instance, {}
        in_turn, began = begin_change(instance), instance.host.clock.now()
        contents = Contents(instance.host.store, instance.id) if written else None
        for name, data in written.items():
            assert contents
            record = await contents.write(pieces_of(data)[1], instance.limits)
            kind = media_type_for(self._path(name), media_type)
            records[checked_path(name)] = msgspec.structs.replace(record, media_type=kind)
        async with in_turn():
            if seen is not None:
                self._require_seen([*deleted, *records], seen)
            self.require_room(dict.fromkeys(deleted) | {n: r.size for n, r in records.items()})
            for name in deleted:
                await self._directory.delete(self._path(name))
            for name, record in records.items():
                await self._directory.put(self._path(name), record, began)
        return [Entry(name, instance.id, record) for name, record in records.items()]

    async def attachments(self, entries: list[Entry]) -> list[ResultFile]:
        """These files as parts of a reply. Pictures are embedded, so that the model sees them."""
        attached, room = [], MOST_FILE_BYTES
        for entry in entries[:_MOST_ATTACHED]:
            path, file, rules = self._path(entry.name), entry.record, self._rules(entry.agent)
            is_picture = file.media_type in PICTURES and file.size > 0
            is_served = rules is not None and rules.may_read(path)
            is_small = is_picture or (not is_served and file.size <= _MOST_EMBEDDED_BYTES)
            if is_small and file.size <= room:
                room -= file.size
                encoded = base64.b64encode(await self.read(entry)).decode()
                url = f"data:{file.media_type};base64,{encoded}"
            elif is_served:
                url = f"{path_of(entry.agent)}/{in_url(path)}"
            else:
                continue
            attached.append(ResultFile(file.media_type, url, base_name(path)))
        return attached

    def _path(self, name: str) -> str:
        return checked_path(self._folder + checked_path(name))

    def _rules(self, agent: str) -> ClientFiles | None:
        return client_files_in(self._instance.host.app.class_for(agent).features)

    def _layers(self) -> Iterator[tuple[str, str]]:
        """The agent and then its owners, each with how the paths begin that it shows."""
        *owners, own = lineage(self._instance.id)
        yield own, ""
        for owner in reversed(owners):
            if (rules := self._rules(owner)) and rules.readable is not None:
                yield owner, checked_prefix(rules.readable)

    def _require_seen(self, names: list[str], seen: Collection[Entry]) -> None:
        known = {entry.name: entry.record.sha256 for entry in seen}
        for name in names:
            now = self._directory.catalog.find(self._path(name))
            if now and now.sha256 != known.get(name):
                raise UserError(f"{name} was changed by someone else meanwhile.", status=409)


def _records_under(one: str, other: str, catalog: Catalog) -> list[tuple[str, FileRecord]]:
    """Those whose paths begin with both prefixes."""
    shorter, longer = sorted((one, other), key=len)
    return list(catalog.records(longer)) if longer.startswith(shorter) else []
