"""The objects in a backup: the images, history and files that its copy of Redis names, and the log.

Each is a file under `objects/`, and has an entry with its SHA-256.
"""

import hashlib
from collections.abc import Iterable

import msgspec

from actors.errors import InvalidInput, StoredDataError
from actors.storage.backup.files import OBJECTS, BackupEntry
from actors.storage.head import BASE, IMAGE, parts_in
from actors.storage.objects.folder import UNFINISHED
from actors.storage.objects.layout import LOG, files_prefix
from actors.storage.objects.store import ObjectMissing, ObjectStore
from actors.storage.tiers import log
from actors.storage.tiers.checked import verify
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.control import LogState
from actors.storage.tiers.file_contents import FILES_PART, hashes_in, named_hashes
from actors.storage.tiers.image import AgentObjects, Fields, object_of_root


class ObjectSaver:
    """The objects must be pinned from before Redis was copied."""

    def __init__(self, objects: ObjectStore, backup: ObjectStore) -> None:
        self.entries: list[BackupEntry] = []
        """For the objects that have been saved. The caller takes them."""
        self.problems: list[str] = []
        self.has_files = False
        self._objects = objects
        self._backup = backup

    async def save_agent(self, agent: str, head: Fields, file_records: Iterable[bytes]) -> None:
        """`head` need not have the agent's state. `file_records` are those that Redis has."""
        objects, names, parts = AgentObjects(self._objects, agent), set[str](), parts_in(head)
        contents: dict[str, str] = {}
        try:
            base = head.get(BASE)
            if image := head.get(IMAGE, b"").decode():
                root = await objects.root(image)
                names |= {object_of_root(image), *root.object_names()}
                parts |= {
                    *parts_in(root.head),
                    *(part for each in root.undo for part in each.parts),
                }
                base = None if base == root.head.get(BASE) else base
            if base:
                names |= {base.decode(), *(await objects.root(base.decode())).object_names()}
            if image:
                contents = await named_hashes(objects, root)
            contents |= hashes_in(file_records)
        except (StoredDataError, msgspec.DecodeError) as error:
            self.problems.append(f"{agent}: {error}")
        await self._save_checked(agent, [objects.prefix + name for name in sorted(names)])
        if FILES_PART in parts:
            async for each in self._objects.list(files_prefix(agent)):
                if not each.key.endswith(UNFINISHED):
                    self.has_files = True
                    digest = await self._objects.copy_to(self._backup, each.key, OBJECTS + each.key)
                    self._add_entry(each.key, digest)
                    expected = contents.pop(each.key.removeprefix(files_prefix(agent)), "")
                    if expected not in ("", digest.hex()):  # The copy stays: most may be readable.
                        self.problems.append(f"{agent}: The object {each.key} is damaged.")
        self.problems += (
            f"{agent}: {ObjectMissing(files_prefix(agent) + name)}" for name in sorted(contents)
        )

    async def save_log(self, last: LogState) -> None:
        keys = []
        try:
            async for entry in log.entries_up_to(self._objects, last):
                keys += [LOG + entry.state.name, *log.piece_keys(entry.state.name, entry)]
        except StoredDataError as error:
            self.problems.append(f"The last minutes of history: {error}")
        await self._save_checked("The last minutes of history", keys)

    async def _save_checked(self, owner: str, keys: list[str]) -> None:
        async def save(key: str) -> None:
            try:
                verify(key, data := await self._objects.get(key))
            except StoredDataError as error:
                self.problems.append(f"{owner}: {error}")
                return
            await self._backup.put(OBJECTS + key, data)
            self._add_entry(key, hashlib.sha256(data).digest())

        await for_each(keys, save)

    def _add_entry(self, key: str, digest: bytes) -> None:
        self.entries.append(BackupEntry(key, "object", [digest], -1))


async def put_back(
    backup: ObjectStore, objects: ObjectStore, entries: Iterable[BackupEntry]
) -> None:
    async def copy(entry: BackupEntry) -> None:
        try:
            digest = await backup.copy_to(objects, OBJECTS + entry.key, entry.key)
        except ObjectMissing:
            digest = b""
        if [digest] != entry.values:
            raise InvalidInput(f"{OBJECTS}{entry.key} of the backup is missing or damaged.")

    await for_each(entries, copy)
