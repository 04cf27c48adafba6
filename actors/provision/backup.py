"""Finds or starts the servers that a backup or a restore needs, and runs it."""

import asyncio
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

import redis

from actors.errors import InvalidInput, NotFound, SetupError, Unavailable
from actors.provision.build import find_entry, find_folder
from actors.provision.local.data_folder import DataFolder
from actors.provision.local.redis_program import find_redis
from actors.provision.local.redis_server import RedisServer, answers
from actors.provision.processes import ProcessGroup
from actors.runtime.builds import current
from actors.runtime.node_environment import node_folder
from actors.runtime.placement.leases import Leases
from actors.settings import Settings
from actors.settings.loader import load_settings
from actors.storage.backup.erasures import LaterErasures, note_backup
from actors.storage.backup.files import Backup, Manifest
from actors.storage.backup.operations import save_copies
from actors.storage.backup.restore import restore
from actors.storage.backup.snapshot import take_snapshot
from actors.storage.format import check_format, check_server, is_restoring
from actors.storage.objects.layout import objects_at
from actors.storage.objects.store import ObjectStore, ObjectStoreUnavailable
from actors.storage.redis.address import RedisAddress
from actors.storage.redis.app_store import RedisAppStore
from actors.storage.redis.info import scan_keys
from actors.storage.redis.keys import Keys
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable
from actors.storage.tiers.control import EVERY_AGENT, Control
from actors.storage.tiers.identity import check_is_own
from actors.storage.tiers.restore import AppRestore, Outcome

_STOP_SECONDS = 60


@contextmanager
def redis_of(app: Path, data_dir: Path | None, *, may_create: bool) -> Iterator[Settings]:
    """Yield an app's settings, with the URLs of its Redis and of any object store filled in.

    If the app keeps its data in a folder and is not running, Redis is started on that folder.
    """
    settings = load_settings(find_folder(app), data_dir=data_dir)
    folder = DataFolder(settings.data_dir)
    if settings.redis_url and data_dir is not None and folder.redis.is_dir():
        raise SetupError(
            f"{folder.path} has data of its own, and redis_url names a Redis too. Leave out "
            "--data-dir, or unset redis_url (ROOST_REDIS_URL)."
        )
    with ExitStack() as exits:
        run = folder.current_run() or {}
        url = settings.redis_url or run.get("redis_url")
        if url is None and data_dir is None and not settings.data_dir.exists():
            url = _node_url()
        if run.get("storage_url") and url == run["redis_url"]:
            settings = settings.with_storage_url(run["storage_url"])
        elif url is None or (not settings.redis_url and folder.redis.is_dir()):
            settings = settings.with_storage_url(settings.storage.url or folder.objects)
        if url is None:
            if may_create and data_dir is None:
                find_entry(app)  # Refuse to create a data folder where there is no app.
            if not may_create and not folder.redis.is_dir():
                raise SetupError(
                    f"There is no data in {settings.data_dir}. Give the app's folder, --data-dir "
                    "or ROOST_REDIS_URL."
                )
            url = exits.enter_context(_redis_on(folder))
        try:
            yield settings.model_copy(update={"redis_url": url})
        except (StoreUnavailable, redis.RedisError, ConnectionError, TimeoutError) as error:
            place = RedisAddress(url).location
            raise SetupError(f"Redis at {place} failed: {str(error).rstrip('.')}.") from None
        except OSError as error:
            raise SetupError(f"The data could not be copied: {error}.") from None


@contextmanager
def _redis_on(folder: DataFolder) -> Iterator[str]:
    """Yield the URL of a Redis on the folder. A new folder that it leaves empty is removed."""
    path = folder.path.resolve()
    new = list(takewhile(lambda each: not each.exists(), (path, *path.parents)))
    is_empty = False
    with folder:
        try:
            with (
                ProcessGroup() as group,
                RedisServer(folder.redis, group) as server,
                redis.Redis.from_url(server.url, protocol=2) as client,
            ):
                try:
                    yield server.url
                finally:
                    with suppress(redis.RedisError):
                        is_empty = bool(new) and client.dbsize() == 0
        finally:
            if is_empty:
                shutil.rmtree(path)
                with suppress(OSError):  # Something else has been put there meanwhile.
                    for parent in new[1:]:
                        parent.rmdir()


def _node_url() -> str | None:
    """If this machine is the head of a cluster, return the URL of that cluster's Redis."""
    with suppress(FileNotFoundError):
        variables: dict[str, str] = json.loads((node_folder() / "variables.json").read_text())
        return variables.get("ROOST_REDIS_URL")
    return None


@contextmanager
def explain_store_errors() -> Iterator[None]:
    """The user of a command is an operator, and may see why a store failed."""
    try:
        yield
    except ObjectStoreUnavailable as error:
        raise InvalidInput(f"Cannot use {error.reason.rstrip('.')}.") from None


async def back_up(
    settings: Settings, place: ObjectStore, app: str | None, agent: str | None
) -> Manifest:
    """Save one moment of the app, which goes on serving meanwhile."""
    if not (names := await _apps_in_redis(settings)):
        raise NotFound("This Redis has no app's data.")
    app = _choose(app, names)
    async with _app_store(settings, app) as store:
        address = store.connection.address
        async with Control(store).pinned(agent or EVERY_AGENT) if store.objects else nullcontext():
            with (
                tempfile.TemporaryDirectory(prefix="roost-backup-") as scratch,
                ExitStack() as exits,
            ):
                taken_at = datetime.now(UTC)
                paths = await asyncio.to_thread(take_snapshot, address, Path(scratch))
                copies = [
                    await asyncio.to_thread(
                        exits.enter_context, _serving_snapshot(path, address.db)
                    )
                    for path in paths
                ]
                manifest = await save_copies(copies, store.objects, taken_at, place, app, agent)
        await note_backup(RedisAppStore(store), Backup(place, manifest))
        return manifest


async def restore_backup(settings: Settings, backup: Backup) -> LaterErasures:
    with closing(current.open_store(settings, backup.manifest.app)) as store:
        await check_server(store.connection, settings)
        return await restore(store, backup)


async def restore_to(
    settings: Settings, app: str | None, moment: int, *, skip_damaged: bool
) -> Outcome:
    """Restore the whole app from its history. It may be running, or stopped, or its Redis lost."""
    names = await _apps_in_redis(settings)
    if not names and settings.storage.url:
        names = list(await objects_at(settings.storage.url).folders())
    if not names:
        raise NotFound("Neither Redis nor the object store has an app. Is storage.url set?")
    async with _app_store(settings, app or _choose(app, names)) as store:
        if store.objects is None:
            raise InvalidInput("This app has no object store, and so no history.")
        is_in_use = settings.redis_url == _node_url() or await Control(store).has_archiver()
        if not settings.storage.url and not is_in_use:
            raise SetupError(
                "No app is running on this Redis, so set storage.url to its object store. It last "
                f"used {store.objects.location}. A copy of a Redis needs its own copy of the store."
            )
        await check_server(store.connection, settings)
        if not await is_restoring(store):
            await check_format(store)

        async def stop_hosts() -> None:
            leases = Leases(store)
            hosts = [peer for peer, record in (await leases.holders()).items() if record.actor_name]
            await current.renumber(store)
            if not await leases.wait_until_ended(hosts, _STOP_SECONDS):
                raise Unavailable(
                    f"Some agents did not stop within {_STOP_SECONDS} s, so nothing was changed. "
                    "`roost doctor` names those that are stuck."
                )

        return await AppRestore(store, stop_hosts, skip_damaged=skip_damaged).run(moment)


async def _apps_in_redis(settings: Settings) -> list[str]:
    with closing(current.open_store(settings, "any")) as store:
        keys = scan_keys(store.connection, Keys("*").of_app("format"))
        return sorted({key.split(":")[1] async for key in keys})


def _choose(wanted: str | None, names: list[str]) -> str:
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise InvalidInput(f"Give --name, as one of: {', '.join(names)}.")


@asynccontextmanager
async def _app_store(settings: Settings, app: str) -> AsyncIterator[RedisStore]:
    """Only if the settings name no object store is Redis asked where the objects last were.

    A copy of a Redis gives the original's store, so it must never overrule a folder's own.
    """
    with closing(current.open_store(settings, app)) as store:
        status = await Control(store).status()
        if status.log.name and not await is_restoring(store):
            store.objects = store.objects or objects_at(status.location)
            await check_is_own(store.objects, status)
        yield store


@contextmanager
def _serving_snapshot(path: Path, db: int) -> Iterator[redis.Redis]:
    """Start a temporary Redis on a snapshot, because only Redis can read all of that format."""
    with ProcessGroup() as group, path.with_suffix(".log").open("w+") as log:
        socket = str(group.scratch / "snapshot.sock")
        options = ["--port", "0", "--unixsocket", socket, "--save", "", "--databases", "256"]
        options += ["--dbfilename", path.name, "--loglevel", "warning"]
        command: list[str | Path] = [find_redis(alone=True), *options]
        process = group.start(command, cwd=path.parent, stdout=log, stderr=subprocess.STDOUT)
        with redis.Redis.from_url(f"unix://{socket}?db={db}", protocol=2) as client:
            while not answers(client):
                if process.poll() is not None:
                    log.seek(0)
                    raise SetupError(
                        f"{command[0]} cannot read the copy of Redis. Put the server's own "
                        f"version of redis-server on PATH. It said:\n{log.read()[-500:].strip()}"
                    )
                time.sleep(0.02)
            yield client
        process.kill()
        process.wait()
