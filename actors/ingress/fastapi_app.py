"""The FastAPI app that serves Roost's own routes, the app's routes and the app's static files."""

from collections.abc import AsyncIterator, Callable, Sequence
from html import escape
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from actors.agent.messaging.references import route_user
from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.threads import Share
from actors.app import App
from actors.auth.routes import route_rules
from actors.errors import RoostError, SetupError, Unauthorized
from actors.ingress.app_code import serving_route
from actors.ingress.auth import login_routes
from actors.ingress.auth.access_control import READS
from actors.ingress.auth.authenticator import NOBODY
from actors.ingress.auth.login_pages import no_admin_page, page
from actors.ingress.auth.request_context import PRINCIPAL, access_control_of, sign_in_first
from actors.ingress.base_path import as_root_path
from actors.ingress.mounted_apps import MountedApp
from actors.ingress.request_parts import client_address, header
from actors.ingress.transport.request_body import RequestBody
from actors.protocol.error_mapping import to_failure
from actors.protocol.messages import Failure
from actors.runtime.routing.http_exchange import failure_reply, send_reply

_ADMIN_PATHS = ("/_roost/", "/metrics/")
_PRIVATE_PATHS = (*_ADMIN_PATHS, "/auth/", "/oauth/")
_PRIVATE_HEADERS = {
    b"cache-control": b"no-store",
    b"referrer-policy": b"same-origin",
    b"x-frame-options": b"DENY",
}
_CHECKED = "roost.checked"


def build_fastapi_app(
    app: App, root: str, own_routes: Sequence[APIRouter], mounted: Sequence[MountedApp]
) -> FastAPI:
    api = FastAPI(
        title=app.name, docs_url=None, redoc_url=None, openapi_url="/_roost/api/openapi.json"
    )
    rules = route_rules(app.api)

    def guard(scope: Scope) -> None:
        if _CHECKED not in scope and (rule := rules.get(scope.get("endpoint"))):
            access_control_of(scope).require(rule, scope[PRINCIPAL], scope)
            scope[_CHECKED] = True

    async def guard_route(request: Request) -> AsyncIterator[None]:
        guard(scope := request.scope)
        if _CHECKED not in scope:
            raise SetupError("This route was added to app.api after the app had started.")
        owner = scope["user"].id if scope["user"] else client_address(scope)
        seconds = access_control_of(scope).settings.limits.wait_seconds
        share = Share(f"route {scope['route'].name}", owner, seconds)
        async with serving_route(share, scope["endpoint"]):
            yield

    for router in own_routes:
        api.include_router(router)
    api.include_router(app.api, dependencies=[Depends(guard_route, scope="function")])
    api.include_router(login_routes.routes)
    for each in mounted:
        api.mount(each.path, each)
    if folder := app.static_folder(root):
        api.mount("/", _PublicFiles(directory=folder, html=True))
    api.add_exception_handler(400, _body_error)
    api.add_middleware(_AccessMiddleware, guard=guard)
    return api


class _PublicFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        if any(part.startswith(".") and part != ".well-known" for part in Path(path).parts):
            raise HTTPException(404)
        response = await super().get_response(path, scope)
        # Otherwise a browser guesses how long a file stays fresh, and shows an old build.
        response.headers["cache-control"] = "no-cache"
        return response


async def _body_error(request: Request, error: Exception) -> Response:
    """FastAPI turns whatever is raised while it reads a body into a 400 that says nothing."""
    if isinstance(error.__cause__, RoostError):
        raise error.__cause__
    assert isinstance(error, HTTPException)
    return await http_exception_handler(request, error)


class _AccessMiddleware:
    """Identifies the user, keeps the admin paths for admins, and turns errors into replies."""

    def __init__(self, app: ASGIApp, guard: Callable[[Scope], None]) -> None:
        self._app = app
        self._guard = guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        access_control, path, status = access_control_of(scope), f"{scope['path']}/", 0
        is_admin = False

        async def watched(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                _add_safety_headers(message, scope, path.startswith(_PRIVATE_PATHS))
            await send(message)

        token = route_user.set(None)
        try:
            # The app's own sign-in code must not be able to fail the health check or a scrape.
            is_monitor = path == "/healthz/" or (
                path == "/metrics/" and await access_control.admits_scraper(scope)
            )
            principal = scope[PRINCIPAL] = (
                NOBODY if is_monitor else await access_control.identify(scope)
            )
            scope["user"] = principal.user
            route_user.set(principal.user)
            if path.startswith(_ADMIN_PATHS) and not is_monitor:
                await access_control.require_admin(principal, scope)
                is_admin = True
            await self._serve(scope, receive, watched)
        except ClientDisconnect:
            pass
        except Exception as error:
            failure = to_failure(error, f"{scope['method']} {scope['path']!r}")
            if not status and (shown := _page_for(error, failure, scope)):
                await shown(scope, receive, watched)
            elif not status:
                await send_reply(watched, failure_reply(failure))
        finally:
            route_user.reset(token)
        if is_admin and status >= 400 and scope["method"] not in READS:
            await access_control.audit.record_failure(scope["user"], scope, status)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        access_control = access_control_of(scope)
        limit = access_control.settings.limits.message_bytes
        bucket = access_control.quotas.bucket(scope["user"], scope)
        body = RequestBody(scope, receive, limit, bucket)
        scope["receive_unlimited"] = receive  # For the routes that have a size limit of their own.

        async def guarded() -> Message:
            self._guard(scope)  # FastAPI reads and parses a body before it runs dependencies.
            return await body.receive()

        try:
            with stray_exits_as_errors, as_root_path(scope):
                await self._app(scope, guarded, send)
        finally:
            body.release()


def _page_for(error: Exception, failure: Failure, scope: Scope) -> Response | None:
    """What to show a browser that asked for a page, where a program would get JSON."""
    if scope["method"] != "GET" or b"text/html" not in (header(scope["headers"], b"accept") or b""):
        return None
    app, user, path = access_control_of(scope).app, scope.get("user"), f"{scope['path']}/"
    is_for_admins = path.startswith(_ADMIN_PATHS)
    can_sign_in = (app.signs_in or is_for_admins) and not path.startswith("/auth/")
    if isinstance(error, Unauthorized) and user is None and can_sign_in:
        return sign_in_first(scope)
    if is_for_admins and user and not app.is_admin(user):
        return no_admin_page(scope, user)
    if path.startswith(_PRIVATE_PATHS):
        return page(
            "This page cannot be shown", f"<p>{escape(failure.message)}</p>", failure.status
        )
    return None


def _add_safety_headers(start: Message, scope: Scope, private: bool) -> None:
    extra = {b"x-content-type-options": b"nosniff"} | (_PRIVATE_HEADERS if private else {})
    if access_control_of(scope).origins.is_secure(scope):
        extra[b"strict-transport-security"] = b"max-age=15552000"
    own = list(start.get("headers", ()))
    start["headers"] = own + [each for each in extra.items() if header(own, each[0]) is None]
