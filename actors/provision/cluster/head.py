"""What the head does for `roost deploy` and `roost rollback`, and after it has restarted."""

import asyncio
import contextlib
import os
import signal
import tomllib
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from actors.errors import RoostError, SetupError
from actors.observability.terminal import say
from actors.provision.cluster import rollout
from actors.provision.cluster.deploy_lock import deploy_lock
from actors.provision.cluster.releases import Release, ReleaseStore, make_release
from actors.runtime import control_plane
from actors.runtime.builds import bundles
from actors.runtime.node_environment import SHARED_STORE, node_folder
from actors.settings import Settings
from actors.settings.loader import FILE_NAME, load_settings, read_text
from actors.storage.store import StoreUnavailable
from inference.settings import TorchModel, VllmModel


def run(work: Coroutine[Any, Any, None], *, exclusive: bool = True) -> None:
    """Connect to Ray and run `work`. Only one piece of `exclusive` work runs at a time."""
    # A deploy must finish even if the SSH connection that started it is lost.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with deploy_lock(os.environ["ROOST_REDIS_URL"]) if exclusive else contextlib.nullcontext():
        control_plane.connect()
        try:
            asyncio.run(work)
        except StoreUnavailable as error:
            raise SetupError(f"Redis cannot be used: {str(error).rstrip('.')}.") from None


async def deploy(bundle: bytes, entry: str) -> None:
    releases = _release_store()
    past = await releases.read()
    try:
        release = make_release(bundle, entry)
        if past and (name := past[0].build.app_name) != release.build.app_name:
            raise SetupError(
                f"This cluster serves {name}, and the app is named {release.build.app_name}. "
                f'Each name has data of its own, so write App(name="{name}").'
            )
        await releases.save_bundle(release, bundle)
        try:
            await _replace(releases, past[0] if past else None, release)
        except RoostError:
            await releases.delete_unused_bundle(release, past)
            raise
    except RoostError as error:
        kept = f"\nThe release {past[0].build.id} is still being served." if past else ""
        raise SetupError(f"{error}{kept}") from None
    is_repeat = past and past[0].build.id == release.build.id
    await releases.write(past if is_repeat else [release, *past])


async def rollback() -> None:
    releases = _release_store()
    past = await releases.read()
    if len(past) < 2:
        raise SetupError("There is no earlier release to go back to.")
    await _replace(releases, past[0], past[1])
    await releases.write(past[1:])


async def recover() -> None:
    """Serve the latest release again, after the head has restarted.

    Callers are waiting, so each node serves it as soon as it can, whatever happens on the others.
    """
    releases = _release_store()
    if past := await releases.read():
        desired = _desired_state(past[0], await releases.root_of(past[0]))
        await rollout.announce(desired, past[0].build)
        try:
            await asyncio.to_thread(_deploy_models, None, desired)
        except SetupError as error:  # To fail would repeat all this, and move every agent again.
            say(f"The app is served without its models: {error}")


def _release_store() -> ReleaseStore:
    return ReleaseStore(load_settings(node_folder()))


async def _replace(releases: ReleaseStore, old: Release | None, new: Release) -> None:
    before = control_plane.desired_state()
    desired = _desired_state(new, root := await releases.root_of(new))
    mention_unused_redis(root, desired.settings)
    await rollout.prepare(desired.settings, new.build)
    try:
        await asyncio.to_thread(_deploy_models, before, desired)
        await rollout.switch(desired, new.build)
    except (RoostError, StoreUnavailable):
        if before and old:
            await asyncio.to_thread(_deploy_models, desired, before)
            await rollout.switch(before, old.build)
        else:
            control_plane.set_desired_state(before)
        raise
    addresses = ", ".join(sorted(node.address for node in rollout.serving_nodes()))
    port = desired.settings.port
    say(f"{desired.app_name} {new.build.id} is served on port {port} of {addresses}.")
    if before and before.generation != desired.generation:
        say("Settings or packages changed, so each ingress was replaced and clients reconnect.")


def mention_unused_redis(root: Path, settings: Settings) -> None:
    """Or else the operator would believe that the data is in that Redis, and back that one up."""
    named = tomllib.loads(read_text(root / FILE_NAME)).get("redis_url")
    if named and named != settings.redis_url:
        say(
            f"The redis_url in {FILE_NAME} is not used. A cluster keeps its data in its own "
            "Redis, or in the one that its nodes are given as ROOST_REDIS_URL."
        )


def _desired_state(release: Release, root: Path) -> control_plane.DesiredState:
    try:
        settings = load_settings(root)
    except SetupError as error:
        raise SetupError(str(error).replace(f"{root}/", "")) from None
    if Path(settings.storage.url or "/").is_relative_to(root.absolute()):
        raise SetupError(f"On a cluster, storage.url {SHARED_STORE}.")
    if "host" not in settings.model_fields_set:
        settings = settings.model_copy(update={"host": "0.0.0.0"})
    build = release.build
    generation = bundles.name_of(f"{read_text(root / FILE_NAME)}\0{build.packages}".encode())
    return control_plane.DesiredState(build.app_name, settings, generation, build.libraries)


def _deploy_models(
    before: control_plane.DesiredState | None, desired: control_plane.DesiredState
) -> None:
    """Serve is slow to import, so that is done only if either release has models that run on it."""
    if _has_served_models(desired.settings) or (before and _has_served_models(before.settings)):
        import serve_app

        serve_app.start(rollout.LOG_LEVEL)
        serve_app.deploy_models(desired.settings, fixed_size=False)


def _has_served_models(settings: Settings) -> bool:
    return any(isinstance(model, VllmModel | TorchModel) for model in settings.models.values())
