"""Keeps a backup from bringing back a user who was erased after it was made.

A backup is restored where the app's own records may be lost. So the app remembers where its backups
are, and each erasure leaves a copy of its order in them, which a restore carries out again. A
backup also remembers where it and the app's object store were, in case it is moved or copied.

Invariant: a backup is noted before it looks for erasures, and an erasure is ordered before it looks
for backups. So if the two overlap, one finds the other.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from actors.errors import InvalidInput, RoostError
from actors.storage.app_store import AppStore, update_record
from actors.storage.backup.files import Backup, is_unused
from actors.storage.erasures import Erasure, Erasures
from actors.storage.objects.folder import UNFINISHED
from actors.storage.objects.layout import ERASED, objects_at
from actors.storage.objects.store import ObjectMissing, ObjectStore, ObjectStoreUnavailable
from actors.storage.tiers.concurrency import for_each

_BACKUPS = "backups"
_MOST_BACKUPS = 1000
_MARK_SECONDS = 60
_LOOK_SECONDS = 30
_MOST_NAMED = 3

_Noted = list[tuple[str, datetime]]
"""The place and time of each backup, the latest last."""


async def note_backup(app_store: AppStore, backup: Backup) -> None:
    entry = (backup.place.location, backup.manifest.taken_at)

    def add(record: bytes) -> bytes:
        others = [each for each in _noted_in(record) if each[0] != entry[0]]
        return msgspec.json.encode([*others, entry][-_MOST_BACKUPS:])

    await update_record(app_store, _BACKUPS, add)
    await write_marks(backup.place, await Erasures(app_store).since(entry[1].timestamp()))


async def mark_backups(app_store: AppStore, erasures: Sequence[Erasure]) -> list[str]:
    """Return a note for the operator if some could not be marked."""

    async def mark(noted: tuple[str, datetime]) -> None:
        place, taken_at = noted
        try:
            async with asyncio.timeout(_MARK_SECONDS):
                backup = await Backup.open(objects_at(place))
                if backup.manifest.taken_at == taken_at:
                    return await write_marks(backup.place, erasures)
        except (RoostError, TimeoutError):
            pass
        return missed.append((place, taken_at))

    missed: _Noted = []
    await for_each(_noted_in(await app_store.get(_BACKUPS)), mark)
    if not missed:
        return []
    latest = [place for place, _ in sorted(missed, key=lambda each: each[1])[-_MOST_NAMED:]]
    more = f" and {len(missed) - len(latest):,} more" if len(missed) > len(latest) else ""
    return [
        f"These backups are gone or cannot be written to: {', '.join(latest)}{more}. If you "
        "restore one without this app's object store, erase the user again."
    ]


async def write_marks(place: ObjectStore, erasures: Sequence[Erasure]) -> None:
    for each in erasures:
        order = Erasure(each.user, each.agents, each.ordered)
        await place.put(f"{ERASED}{order.id}.json", msgspec.json.encode(order))


class LaterErasures(NamedTuple):
    orders: list[Erasure]
    is_complete: bool
    """False if the backup was moved, and no place that erasures are recorded in could be read."""


async def erased_since(backup: Backup) -> LaterErasures:
    """A user who was erased before the backup, and came back, is not among these."""
    found, places = await _marks_in(backup.place), backup.manifest.places
    is_complete = backup.place.location in places
    for place in map(objects_at, set(places) - {backup.place.location}):
        # The loss of these places may be the very reason for the restore.
        with suppress(ObjectStoreUnavailable, ObjectMissing, TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                if not await is_unused(place):
                    found |= await _marks_in(place)
                    is_complete |= await _is_kept_marked(place, backup)
    taken_at = backup.manifest.taken_at.timestamp()
    return LaterErasures([each for each in found.values() if each.ordered >= taken_at], is_complete)


async def _is_kept_marked(place: ObjectStore, backup: Backup) -> bool:
    """A later backup in the same place lacks the erasures between the two."""
    if place.location != backup.manifest.places[0]:
        return True
    with suppress(InvalidInput):
        return (await Backup.open(place)).manifest == backup.manifest
    return False


async def _marks_in(place: ObjectStore) -> dict[str, Erasure]:
    found = {}
    async for each in place.list(ERASED):
        if each.key.endswith(".json") and not each.key.endswith(UNFINISHED):
            try:
                found[each.key] = msgspec.json.decode(await place.get(each.key), type=Erasure)
            except msgspec.DecodeError as error:
                problem = f"{each.key} in {place.location} cannot be read: {error}."
                raise InvalidInput(problem) from None
    return found


def _noted_in(record: bytes) -> _Noted:
    return msgspec.json.decode(record or b"[]", type=_Noted)
