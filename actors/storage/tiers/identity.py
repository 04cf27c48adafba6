"""Ties an object store to one Redis.

Invariant: the archiver acts only on a store that has its Redis's identity and is not ahead of that
Redis. It deletes what Redis does not name, so any other pair would lose data.
"""

import asyncio
import time
from contextlib import suppress

from actors.errors import SetupError, StoredDataError
from actors.storage.objects.folder import UNFINISHED
from actors.storage.objects.layout import ALIVE, IDENTITY
from actors.storage.objects.store import ObjectMissing, ObjectStore, ObjectStoreUnavailable
from actors.storage.redis.store import RedisStore
from actors.storage.tiers import log
from actors.storage.tiers.control import Control, Status
from actors.storage.tiers.groups import DIRTY, count_in
from actors.storage.tiers.residence import GRACE_SECONDS

ALIVE_SECONDS = 10
"""How often the archiver shows in the store that its app is running."""


async def open_tiers(store: RedisStore) -> None:
    """Refuse to start an app on a store that does not go with its Redis."""
    status = await Control(store).status()
    if status.log.unfinished is not None:
        raise SetupError("`roost restore --at` has not finished. Wait, or run it again.")
    if store.objects is None:
        if status.log.name:
            raise SetupError(
                "This app keeps some of its data in an object store. Set storage.url to that."
            )
        return
    if status.log.name and not status.has_archiver:  # The time it was stopped is no backlog.
        await Control(store).count_backlog_from_now()
    try:
        await check_pair(store, store.objects)
    except ObjectStoreUnavailable as error:
        # An app that has run starts without its store, but a first start shows a wrong setting.
        if status.log.name and isinstance(error.__cause__, FileNotFoundError):
            raise _not_there(store.objects, status) from None
        if not status.log.name:
            raise SetupError(f"The object store cannot be used: {error.reason}") from None


async def check_is_own(objects: ObjectStore, status: Status) -> None:
    """For a command, which does not wait for a folder that is missing as the archiver does."""
    try:
        await check_identity(objects, status)
    except ObjectStoreUnavailable as error:
        if isinstance(error.__cause__, FileNotFoundError):
            raise _not_there(objects, status) from None
        raise


async def check_pair(store: RedisStore, objects: ObjectStore) -> None:
    """An app that has stored nothing yet takes an empty store for its own."""
    control = Control(store)
    status = await control.status()
    if not status.log.name:
        await objects.create()
        if await _has_no_objects(objects):
            await objects.put(IDENTITY, (await control.choose_identity()).encode())
    await check_may_write(control, objects)
    await control.note_location(objects.location)
    if not await count_in(store, DIRTY):
        await control.count_backlog_from_now()


async def check_may_write(control: Control, objects: ObjectStore) -> None:
    """A copy of Redis has the same identity, so the log has to show that it is not one."""
    status = await control.status()
    await check_identity(objects, status)
    known = status.log.name
    if not (later := [name for name in await log.entry_names(objects) if name > known]):
        return
    await _check_not_far_ahead(objects, known, later)
    is_other_term = log.term_of(later[-1]) != log.term_of(known)
    # If Redis has moved on meanwhile, the archiver that is running is its own.
    if is_other_term and await is_running(objects) and (await control.status()).log.name == known:
        raise SetupError(
            f"An app is running on {objects.location} with another copy of this Redis. Give this "
            "one its own copy of the object store, made at the same time."
        )


async def check_identity(objects: ObjectStore, status: Status) -> None:
    found = await identity_of(objects)
    if found == status.identity:
        return
    if not status.log.name:
        raise SetupError(
            f"{objects.location} has data that this Redis does not know. To bring that app back, "
            "run `roost restore --at now` on an empty Redis. To start afresh, delete it or change "
            "storage.url."
        )
    if found is None:
        raise _not_there(objects, status)
    raise SetupError(
        f"{objects.location} belongs with another Redis, perhaps one that was restored from it. "
        "Correct storage.url or redis_url."
    )


def _not_there(objects: ObjectStore, status: Status) -> SetupError:
    return SetupError(
        f"This app's objects are not in {objects.location}. Correct storage.url, or copy them "
        f"there. If they are lost for good, put a file there named {IDENTITY} that holds "
        f"{status.identity}; the agents that are still in Redis then go on."
    )


async def identity_of(objects: ObjectStore) -> str | None:
    with suppress(ObjectMissing):
        return (await objects.get(IDENTITY)).decode(errors="replace").strip()
    return None


async def show_alive(objects: ObjectStore) -> None:
    await objects.put(ALIVE, repr(time.time()).encode())


async def is_running(objects: ObjectStore) -> bool:
    """Whether an archiver is at work on the store. It may take some seconds to tell."""
    seen = await _last_alive(objects)
    if time.time() - seen > 6 * ALIVE_SECONDS:  # Clocks may differ.
        return False
    await asyncio.sleep(ALIVE_SECONDS * 1.2)
    return await _last_alive(objects) not in (seen, 0)


async def _last_alive(objects: ObjectStore) -> float:
    with suppress(ObjectMissing, ValueError):
        return float(await objects.get(ALIVE))
    return 0


async def _has_no_objects(objects: ObjectStore) -> bool:
    async for each in objects.list(""):
        if not each.key.endswith(UNFINISHED):
            return False
    return True


async def _check_not_far_ahead(objects: ObjectStore, known: str, later: list[str]) -> None:
    """A failover may take Redis back by moments, which the grace on deletions covers."""
    with suppress(StoredDataError):
        first, last = [(await log.read_entry(objects, later[n])).state for n in (0, -1)]
        is_far = last.folded > known or last.moment - first.moment > GRACE_SECONDS * 1000
        if last.previous > known and is_far:
            raise SetupError(
                f"Redis is older than {objects.location}, as after loading a snapshot of it. Empty "
                "that Redis and run `roost restore --at now`."
            )
