"""The releases that have been deployed. They are in Redis, so that a new head can serve them."""

import os
import subprocess
import time
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from actors.errors import SetupError
from actors.provision.build import make_build
from actors.runtime.builds import bundles, current
from actors.runtime.builds.snapshot import Build
from actors.settings import Settings
from actors.storage.redis.app_store import SET_EVEN_IF_FULL
from actors.storage.redis.store import RedisStore

_KEPT = 10


class Release(msgspec.Struct, frozen=True):
    build: Build
    time: float


def make_release(bundle: bytes, entry: str) -> Release:
    """Install the app's packages on this node, and import it. Raises `SetupError` if that fails."""
    root = bundles.unpack(bundle)
    packages, variables = bundles.pin(root), dict(os.environ)
    if packages:
        path = [variables.get("PYTHONPATH"), str(bundles.install(packages))]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    start: Any = partial(subprocess.Popen, env=variables)
    try:
        build = make_build(root / entry, start)
    except SetupError as error:
        raise SetupError(str(error).replace(f"{root}{os.sep}", "")) from None
    if build.unguarded:
        raise SetupError("\n".join(build.unguarded))
    changes = {"id": bundles.name_of(f"{build.id} {packages}".encode()), "packages": packages}
    return Release(msgspec.structs.replace(build, bundle=root.name, **changes), time.time())


class ReleaseStore:
    """The latest releases, newest first. One Redis database holds the releases of one cluster."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = current.open_store(settings, "roost-cluster")
        self._key = self._store.keys.of_app("releases")

    async def read(self) -> list[Release]:
        data = await self._store.connection.call("GET", self._key)
        return msgspec.msgpack.decode(data, type=list[Release]) if data else []

    async def write(self, releases: list[Release]) -> None:
        kept = releases[:_KEPT]
        known = [*await self.read(), *releases]
        await self._store.connection.run(
            SET_EVEN_IF_FULL, [self._key], [msgspec.msgpack.encode(kept)]
        )
        for release in known:
            await self.delete_unused_bundle(release, kept)

    async def save_bundle(self, release: Release, bundle: bytes) -> None:
        with self._store_of(release) as store:
            # The new code may be what makes room.
            key = bundles.key_of(store, release.build.bundle)
            await store.connection.run(SET_EVEN_IF_FULL, [key], [bundle])

    async def delete_unused_bundle(self, release: Release, kept: list[Release]) -> None:
        if all(each.build.bundle != release.build.bundle for each in kept):
            with self._store_of(release) as store:
                await store.connection.call("DEL", bundles.key_of(store, release.build.bundle))

    async def root_of(self, release: Release) -> Path:
        with self._store_of(release) as store:
            return await bundles.files_of(store, release.build)

    def _store_of(self, release: Release) -> AbstractContextManager[RedisStore]:
        return closing(current.open_store(self._settings, release.build.app_name))
