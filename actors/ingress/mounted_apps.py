"""Serves the FastAPI apps of `app.mount` behind their rules, and runs their lifespans."""

import asyncio
from collections.abc import Mapping
from typing import Any

from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.threads import Share
from actors.auth.routes import Mount
from actors.errors import SetupError
from actors.ingress.app_code import serving_route
from actors.ingress.auth.request_context import access_control_of, principal_of
from actors.ingress.base_path import base_path
from actors.ingress.request_parts import client_address
from actors.observability.logger import logger

_START_SECONDS = 120
_STOP_SECONDS = 3


class MountedApp:
    def __init__(self, mount: Mount) -> None:
        self.path, self._app, self._rule = mount
        self._state: Mapping[str, Any] = {}
        self._started, self._stopping = asyncio.Event(), asyncio.Event()
        self._lifespan: asyncio.Task[None] | None = None

    async def start(self) -> None:
        # A lifespan may hold a task group, which must be left by the task that entered it.
        self._lifespan = lifespan = asyncio.create_task(self._live())
        lifespan.add_done_callback(lambda _: self._started.set())
        try:
            await asyncio.wait_for(self._started.wait(), _START_SECONDS)
            if lifespan.done():
                lifespan.result()
        except Exception as error:
            self._lifespan = None
            lifespan.cancel()
            raise SetupError(f"The app mounted at {self.path} did not start: {error!r}") from error

    async def stop(self) -> None:
        lifespan, self._lifespan = self._lifespan, None
        self._stopping.set()
        if lifespan:
            try:
                await asyncio.wait_for(lifespan, _STOP_SECONDS)
            except Exception:
                logger.exception("The app mounted at %s did not stop cleanly", self.path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        access_control, user = access_control_of(scope), scope["user"]
        access_control.require(self._rule, principal_of(scope), scope)
        owner = user.id if user else client_address(scope)
        share = Share(f"mount {self.path}", owner, access_control.settings.limits.wait_seconds)
        raw_path = base_path(scope).encode() + scope["raw_path"]
        scope = {**scope, "raw_path": raw_path, "state": dict(self._state)}
        # Its `url_for` is to find its own routes, as it does when it runs alone.
        scope["router"], scope["app_root_path"] = self._app.router, scope["root_path"]
        async with serving_route(share, self._endpoint(scope)):
            await self._app(scope, receive, send)

    def _endpoint(self, scope: Scope) -> Any:
        """The route's function. If it is not known, the request counts as one in a thread."""
        for route in self._app.routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                return found.get("endpoint")
        return None

    async def _live(self) -> None:
        with stray_exits_as_errors:
            async with self._app.router.lifespan_context(self._app) as state:
                self._state = state or {}
                self._started.set()
                await self._stopping.wait()
