"""A backup's files: pieces that hold an app's keys, its objects, and a manifest, written last.

The pieces hold plain values, not Redis's dump format, so any Redis version or layout can load them.
"""

import asyncio
import gzip
import hashlib
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import redis

from actors.errors import InvalidInput
from actors.settings import BUCKET_URL
from actors.storage.changes import HEAD, take_up_to
from actors.storage.format import FIRST_FORMAT, FORMAT
from actors.storage.head import EPOCH, fields_of
from actors.storage.objects.layout import objects_at
from actors.storage.objects.store import ObjectMissing, ObjectStore
from actors.storage.redis.keys import Keys
from actors.storage.tiers.control import LogState
from actors.storage.tiers.file_contents import FILES_PART

MANIFEST = "manifest.json"
OBJECTS = "objects/"
OBJECTS_PER_PIECE = 50_000

# A backup keeps agents, their indexes, the app store and the gateway's records. It leaves out
# leases, builds, logs and the archiver's marks, which belong to one deployment.
_KEPT = re.compile(r"\{\d+\}:(?!~|[^:]+:[^:]+:~)|\{app\}:shelf:|\{gateway\}:(?!cache:)")
_HEAD = re.compile(rf"\{{\d+\}}:[^:]+:[^:]+:{HEAD}")
_FILE_RECORDS = re.compile(rf"\{{\d+\}}:[^:]+:[^:]+:{FILES_PART}")
_PIECE_BYTES = 16 * 1024 * 1024
_VALUE_OVERHEAD = 64
_KEYS_PER_READ = 500
_MEMBERS_PER_READ = 32
_SMALL_BYTES = 64 * 1024

Kind = Literal["string", "hash", "set", "zset", "stream", "object"]


class BackupEntry(msgspec.Struct, array_like=True, gc=False):
    """One Redis key, a part of a large one, or the SHA-256 of an object."""

    key: str
    """Without `roost:<app>:`."""
    kind: Kind
    values: list[bytes]
    """The arguments of the command that adds to this kind of key, such as HSET."""
    expires: int
    """In Unix milliseconds, or -1."""

    def fields(self) -> dict[str, bytes]:
        """Of a hash."""
        return fields_of(self.values)


class Manifest(msgspec.Struct):
    app: str
    agent: str | None
    """Set if the backup is of that agent alone."""
    taken_at: datetime
    format: str
    pieces: list[str] = []
    """The SHA-256 of each."""
    log: LogState | None = None
    """Set if the app has an object store."""
    has_files: bool = False
    problems: list[str] = []
    """The objects that were missing or damaged, of which the backup has no sound copy."""
    places: list[str] = []
    """Where it was first put, and the app's object store. Later erasures are recorded in both."""


def head_in(keys: Keys, entry: BackupEntry) -> str | None:
    """The agent, if the entry has some of a head."""
    return keys.agent_of(entry.key) if _HEAD.fullmatch(entry.key) else None


def file_records_in(keys: Keys, entry: BackupEntry) -> str | None:
    """The agent, if the entry has some of the records of its files."""
    return keys.agent_of(entry.key) if _FILE_RECORDS.fullmatch(entry.key) else None


def entries_in(client: redis.Redis, keys: Keys, agent: str | None) -> Iterator[BackupEntry]:
    """Read the keys that a backup keeps. Nothing may write to that Redis meanwhile."""
    prefix = keys.agent_prefix(agent) if agent else keys.root
    names = (name.decode() for name in client.scan_iter(f"{prefix}*", _KEYS_PER_READ))
    kept = (name for name in names if _KEPT.match(name, len(keys.root)))
    while some := list(islice(kept, _KEYS_PER_READ)):
        batch = client.pipeline(transaction=False)
        for name in some:
            batch.type(name)
            batch.pexpiretime(name)
            batch.memory_usage(name, samples=0)
        facts = batch.execute()
        kinds, expiries, sizes = facts[::3], facts[1::3], facts[2::3]
        # Most keys are small hashes, which need no round trip each.
        small = [
            name
            for name, kind, size in zip(some, kinds, sizes, strict=True)
            if kind == b"hash" and (size or 0) <= _SMALL_BYTES
        ]
        for name in small:
            batch.hgetall(name)
        hashes = dict(zip(small, batch.execute(), strict=True))
        for name, kind, expires in zip(some, kinds, expiries, strict=True):
            if expires >= -1:  # It may have expired just now.
                for values in _values(client, name, kind.decode(), hashes.get(name)):
                    entry = BackupEntry(
                        name.removeprefix(keys.root), kind.decode(), values, expires
                    )
                    if (entry := _without_epoch(keys, entry)).values:
                        yield entry


def _without_epoch(keys: Keys, entry: BackupEntry) -> BackupEntry:
    """The epoch says that the agent has marks, and a backup has none."""
    if head_in(keys, entry) and (field := EPOCH.encode()) in entry.values[::2]:
        at = 2 * entry.values[::2].index(field)
        del entry.values[at : at + 2]
    return entry


def _values(
    client: Any, name: str, kind: Kind, fields_read: dict[bytes, bytes] | None
) -> Iterator[list[bytes]]:
    members: Iterator[Iterable[bytes]]
    if kind == "stream":
        start = b"-"
        while rows := client.xrange(name, start, count=_MEMBERS_PER_READ):
            yield from ([id, *chain.from_iterable(fields.items())] for id, fields in rows)
            start = b"(" + rows[-1][0]
        return
    if fields_read is not None:
        members = iter(fields_read.items())
    elif kind == "string":
        members = ([value] for value in [client.get(name)] if value is not None)
    elif kind == "hash":
        members = client.hscan_iter(name, count=_MEMBERS_PER_READ)
    elif kind == "set":
        members = ([member] for member in client.sscan_iter(name))
    else:
        members = ((repr(score).encode(), member) for member, score in client.zscan_iter(name))
    while some := list(islice(members, _MEMBERS_PER_READ)):
        yield list(chain.from_iterable(some))


def take_piece(entries: Iterator[BackupEntry]) -> list[BackupEntry]:
    return take_up_to(_PIECE_BYTES, entries, _size_of)


def place_at(text: str) -> ObjectStore:
    if "://" not in text:
        return objects_at(str(Path(text).expanduser().absolute()))
    if not BUCKET_URL.fullmatch(text):
        raise InvalidInput(
            "A backup must be in a folder, or at s3://, gs:// or az://BUCKET/PREFIX."
        )
    return objects_at(text.rstrip("/"))


class BackupWriter:
    def __init__(self, place: ObjectStore, manifest: Manifest) -> None:
        self._place = place
        self._manifest = manifest

    async def write(self, piece: list[BackupEntry]) -> None:
        data = await asyncio.to_thread(lambda: gzip.compress(msgspec.msgpack.encode(piece), 1))
        self._manifest.pieces.append(hashlib.sha256(data).hexdigest())
        await self._place.put(_piece_name(len(self._manifest.pieces) - 1), data)

    async def finish(self) -> None:
        await self._place.put(MANIFEST, msgspec.json.format(msgspec.json.encode(self._manifest)))


class Backup:
    def __init__(self, place: ObjectStore, manifest: Manifest) -> None:
        self.place = place
        self.manifest = manifest
        self.objects = objects_at(f"{place.location}/{OBJECTS.rstrip('/')}")

    @classmethod
    async def open(cls, place: ObjectStore) -> Self:
        try:
            data = None if await is_unused(place) else await place.get(MANIFEST)
        except ObjectMissing:
            data = None
        if data is None:
            raise InvalidInput(
                f"There is no {MANIFEST} there, so it is not a backup, or is an unfinished one."
            )
        try:
            manifest = msgspec.json.decode(data, type=Manifest)
        except msgspec.DecodeError as error:
            raise InvalidInput(f"{MANIFEST} cannot be read: {error}.") from None
        if manifest.format not in (FORMAT, FIRST_FORMAT):
            raise InvalidInput(
                f"The backup has format '{manifest.format}', and this release reads '{FORMAT}'."
            )
        return cls(place, manifest)

    async def pieces(self) -> AsyncIterator[list[BackupEntry]]:
        for number, digest in enumerate(self.manifest.pieces):
            data = b""
            with suppress(ObjectMissing):
                data = await self.place.get(_piece_name(number))
            if hashlib.sha256(data).hexdigest() != digest:
                raise InvalidInput(f"{_piece_name(number)} of the backup is missing or damaged.")
            yield msgspec.msgpack.decode(gzip.decompress(data), type=list[BackupEntry])


async def is_unused(place: ObjectStore) -> bool:
    is_absent = "://" not in place.location and not Path(place.location).exists()
    return is_absent or await place.is_empty()


def _size_of(entry: BackupEntry) -> int:
    return sum(len(value) + _VALUE_OVERHEAD for value in entry.values)


def _piece_name(number: int) -> str:
    return f"{number:06}.msgpack.gz"
