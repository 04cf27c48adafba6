"""The console's files, and the routes that only it needs. All of them are for admins only."""

import asyncio
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from actors.ingress.base_path import base_path
from actors.ingress.paths import API
from actors.runtime.placement.nodes import Cluster, describe_cluster
from actors.web import built_in_page

CONSOLE = "/_roost/"

# An asset's name holds a hash of its content, so browsers may cache it for ever.
_CACHE_FOREVER = "private, max-age=31536000, immutable"


def console_routes(gateway: ASGIApp, gateway_key: str) -> APIRouter:
    routes = APIRouter()
    files = StaticFiles(directory=built_in_page("console"))

    @routes.get(CONSOLE.removesuffix("/"), include_in_schema=False)
    async def add_slash(request: Request) -> Response:
        return RedirectResponse(base_path(request.scope) + CONSOLE)

    @routes.get(CONSOLE, include_in_schema=False)
    async def page(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)

    @routes.get(f"{CONSOLE}icon.svg", include_in_schema=False)
    async def icon(request: Request) -> Response:
        return await files.get_response("icon.svg", request.scope)

    @routes.get(f"{CONSOLE}assets/{{name}}", include_in_schema=False)
    async def asset(name: str, request: Request) -> Response:
        response = await files.get_response(f"assets/{name}", request.scope)
        response.headers["cache-control"] = _CACHE_FOREVER
        return response

    @routes.get(f"{API}/nodes", tags=["nodes"])
    async def list_nodes() -> Cluster:
        return await asyncio.to_thread(describe_cluster)

    @routes.post(f"{API}/gateway/v1/{{route:path}}", tags=["gateway"], response_class=Response)
    async def call_model(route: str, request: Request) -> Response:
        """The same as `/v1`, but as the signed-in admin, who needs no gateway key."""
        headers = [each for each in request.scope["headers"] if each[0].startswith(b"content-")]
        headers.append((b"authorization", f"Bearer {gateway_key}".encode()))
        headers.append((b"x-roost-user", quote(request.user.id).encode()))
        return _Forwarded(gateway, {"path": f"/v1/{route}", "headers": headers})

    return routes


class _Forwarded(Response):
    def __init__(self, app: ASGIApp, changes: Scope) -> None:
        super().__init__()
        self._app = app
        self._changes = changes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The gateway has a body limit of its own.
        await self._app({**scope, **self._changes}, scope["receive_unlimited"], send)
