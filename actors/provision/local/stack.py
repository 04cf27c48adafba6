"""One app with all that it needs on this machine: Redis, Ray and the ingress."""

import asyncio
import http.client
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from actors.errors import SetupError
from actors.observability.debugger import lending_terminal
from actors.provision.build import make_build
from actors.provision.local import key_file
from actors.provision.local.data_folder import DataFolder
from actors.provision.local.port import reserve_port
from actors.provision.local.ray_node import RayNode
from actors.provision.processes import ProcessGroup, allow_many_open_files
from actors.runtime.builds.snapshot import Build
from actors.settings import DevSettings, Settings, url_of

_START_SECONDS = 300
_RELOAD_SECONDS = 30
_KILLED_RUN_SECONDS = 10
_START_LOG = "failed-start.log"


class Stack:
    """A running app. Use `run_stack` to start one."""

    def __init__(self, settings: Settings, node: RayNode, group: ProcessGroup, build: Build):
        self.build = build
        self._settings = settings
        self._node = node
        self._group = group
        self.url = url_of("https" if settings.tls_cert else "http", settings.host, settings.port)

    def check(self) -> None:
        """Raise `SetupError` if Ray has stopped. Redis is restarted automatically."""
        self._node.check()

    def reload(self) -> None:
        """Serve the code that is on disk now. After a `SetupError`, the old code stays in use."""
        build = make_build(Path(self.build.root, self.build.entry), self._group.start)
        if build.app_name != self.build.app_name:
            raise SetupError(
                f"The app's name changed from {self.build.app_name} to {build.app_name}. "
                "That takes a restart, and each name has its own data."
            )
        _publish(self._settings, build)
        try:
            self.wait_until_serving(build, _RELOAD_SECONDS)
        except SetupError:
            _publish(self._settings, self.build)
            raise
        self.build = build
        self._node.launcher.preload(build.libraries)

    def wait_until_serving(self, build: Build, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._served_build() != build.id:
            self.check()
            if time.monotonic() > deadline:
                raise SetupError(f"{self.url} did not begin to serve this code in {seconds} s.")
            time.sleep(0.03)

    def _served_build(self) -> object:
        connection = http.client.HTTPConnection(*self._settings.inner_address, timeout=5)
        with closing(connection), suppress(OSError, ValueError, http.client.HTTPException):
            connection.request("GET", "/healthz")
            if (response := connection.getresponse()).status == 200:
                return json.load(response).get("build")
        return None


@contextmanager
def run_stack(entry: Path, settings: Settings) -> Iterator[Stack]:
    """Start the app, and yield once it answers. Raises `SetupError` if it cannot."""
    allow_many_open_files()
    with ExitStack() as parts:
        folder = parts.enter_context(DataFolder(settings.data_dir))
        port_wait = _KILLED_RUN_SECONDS if folder.last_run_was_killed else 0
        parts.enter_context(reserve_port(settings.host, settings.port, port_wait))
        email = settings.email
        if email.port:
            host = email.host or settings.host
            parts.enter_context(reserve_port(host, email.port, port_wait, "email.port"))
        if email.port or email.webhook:
            from actors.ingress.email.post_office import require_extra  # It is slow to import.

            require_extra()
        keys = [*settings.secret_key, *key_file.read_keys(folder.path)]
        keys = keys or key_file.add_key(folder.path)
        settings = settings.model_copy(update={"secret_key": tuple(keys)})
        # This is entered before Ray, so that Redis stops after everything that writes to it.
        storage = parts.enter_context(ExitStack())

        # Ray takes the longest, so it starts in the background while the rest is checked.
        group = parts.enter_context(ProcessGroup())
        if isinstance(settings, DevSettings):
            parts.enter_context(lending_terminal(group.scratch))
        node = parts.enter_context(RayNode(group, settings.actors_per_node))
        build = make_build(entry, group.start)
        node.launcher.preload(build.libraries)
        if not settings.redis_url:
            from actors.provision.local.redis_server import (
                RedisServer,
                memory_for,
            )  # It is slow to import.

            redis_group = storage.enter_context(ProcessGroup())
            most = memory_for(settings.storage)
            redis = storage.enter_context(RedisServer(folder.redis, redis_group, max_memory=most))
            settings = settings.model_copy(update={"redis_url": redis.url})
            settings = settings.with_storage_url(settings.storage.url or folder.objects)
        _publish(settings, build)

        node.serve(settings, build.app_name)
        stack = Stack(settings, node, group, build)
        log = folder.path / _START_LOG
        log.unlink(missing_ok=True)
        try:
            ray = {"address": node.address(), "env": node.client_variables, "logs": str(node.logs)}
            stack.wait_until_serving(build, _START_SECONDS)
        except SetupError as error:
            with suppress(OSError):  # The disk may be full, which must not hide the first error.
                node.save_logs(log)
                raise SetupError(f"{error} The log of this start is in {log}") from None
            raise
        folder.describe_run(
            {
                "pid": os.getpid(),
                "app": build.app_name,
                "url": stack.url,
                "redis_url": settings.redis_url,
                "storage_url": settings.storage.url,
                "ray": ray,
            }
        )
        parts.callback(node.close_gateway)
        yield stack


def _publish(settings: Settings, build: Build) -> None:
    # Imported here, so that Ray is already starting while these modules load.
    from actors.runtime.builds.current import publish

    asyncio.run(publish(settings, build))
