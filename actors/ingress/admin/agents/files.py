"""An operator's way to any agent's files. It answers as `ClientFiles` does, without its options."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.types import Receive, Scope, Send

from actors.agent.dispatch.admin_commands import missing
from actors.app import App
from actors.features.files.paths import ROUTE
from actors.ingress.auth.request_context import access_control_of
from actors.ingress.files.request import FileRequest
from actors.ingress.files.server import FileServer
from actors.ingress.paths import API

_SUMMARIES = {
    "GET": "Download a file. With no path, or one that ends in /, list files",
    "PUT": "Upload a file",
    "POST": "Ask whether a file of ?size= bytes would be taken",
    "DELETE": "Delete a file",
}


def file_routes(app: App, server: FileServer) -> APIRouter:
    routes = APIRouter(prefix=API, tags=["agents"])

    async def serve(id: str, path: str, scope: Scope, send: Send) -> None:
        user, receive = scope["user"], scope["receive_unlimited"]
        bucket = access_control_of(scope).quotas.bucket(user, scope)
        request = FileRequest(app.class_for(id), id, path, user, bucket, None, scope, receive, send)
        await server.serve(request)

    async def files(
        path: str, id: Annotated[str, Query(pattern="^[^/]+/.")], request: Request
    ) -> Response:
        if not await access_control_of(request.scope).store.exists(id):
            raise missing(id)
        return _Served(partial(serve, id, path, request.scope))

    for method, summary in _SUMMARIES.items():
        routes.add_api_route(
            f"/agent/{ROUTE}/{{path:path}}",
            files,
            methods=[method],
            summary=summary,
            response_class=Response,
        )
    return routes


class _Served(Response):
    def __init__(self, serve: Callable[[Send], Awaitable[None]]) -> None:
        super().__init__()
        self._serve = serve

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._serve(send)
