"""The ASGI app on the port. For speed, requests for agents and the gateway bypass FastAPI."""

from collections.abc import Sequence
from functools import partial
from urllib.parse import parse_qs

from fastapi import APIRouter
from starlette.requests import ClientDisconnect
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from actors.agent.dispatch.http_calls import method_at
from actors.app import App
from actors.errors import NotFound, Unauthorized
from actors.features.files.change import client_files_of
from actors.features.files.paths import ROUTE as FILES_ROUTE
from actors.ingress import base_path, mcp, paths
from actors.ingress.admin.agents.files import file_routes
from actors.ingress.admin.secrets import secret_routes
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.auth.rate_limits import UNLIMITED, TokenBucket
from actors.ingress.auth.request_context import ACCESS_CONTROL
from actors.ingress.email.routes import email_routes
from actors.ingress.fastapi_app import build_fastapi_app
from actors.ingress.files.request import FileRequest
from actors.ingress.files.server import FileServer
from actors.ingress.mounted_apps import MountedApp
from actors.ingress.plain_http.as_model import AgentModels
from actors.ingress.plain_http.routes import PlainHttp, may_only_read, view_at
from actors.ingress.plain_http.watched_stream import WatchedStream
from actors.ingress.request_parts import header
from actors.ingress.transport.request_body import RequestBody
from actors.ingress.users.routes import user_routes
from actors.ingress.webhooks import Webhooks
from actors.protocol import sse
from actors.protocol.error_mapping import to_failure
from actors.protocol.messages import Headers, HttpReply
from actors.runtime.routing.http_exchange import (
    HttpExchange,
    failure_reply,
    send_reply,
)
from actors.runtime.routing.router import Router
from actors.runtime.routing.socket_session import SocketSession
from actors.runtime.routing.unread_output import StreamBroken
from actors.settings import Settings

_ID_LENGTH = 200
_CORS_HEADERS = (b"access-control-allow-origin", b"access-control-allow-credentials")


class IngressApp:
    """Serves one build of the app."""

    def __init__(
        self,
        app: App,
        settings: Settings,
        router: Router,
        access_control: AccessControl,
        *,
        root: str,
        gateway: ASGIApp,
        files: FileServer,
        own_routes: Sequence[APIRouter],
    ) -> None:
        self._access_control = access_control
        self._router = router
        self._message_bytes = settings.limits.message_bytes
        self._plain_http = PlainHttp(access_control, router)
        self._gateway = AgentModels(gateway, access_control, self._plain_http)
        self._files = files
        self._webhooks = Webhooks(app, access_control, router)
        self._mounts, mcp_routes = mcp.build(app, access_control, router)
        admin_routes = [
            access_control.audit.routes(),
            secret_routes(access_control.vault),
            file_routes(app, files),
            user_routes(app, access_control, router),
            email_routes(app, access_control, router),
        ]
        self._app, self._base_path = app, settings.base_path
        self._mounted = [MountedApp(each) for each in app.mounts]
        routers = [*own_routes, *mcp_routes, *admin_routes]
        self._fastapi_app = build_fastapi_app(app, root, routers, self._mounted)

    async def start(self) -> None:
        """Start the mounted apps, and then make this build's access rules the current ones."""
        try:
            for each in self._mounted:
                await each.start()
        except BaseException:
            await self.stop()
            raise
        self._access_control.use_app(self._app)

    async def stop(self) -> None:
        for each in reversed(self._mounted):
            await each.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._base_path:
            base_path.take_off(scope, self._base_path)
            if not scope["path"]:  # A page's relative links need the slash.
                query = scope["query_string"].decode("latin-1")
                home = RedirectResponse(f"{self._base_path}/?{query}".removesuffix("?"))
                return await home(scope, receive, send)
        path, headers = scope["path"], scope["headers"]
        try:
            if origin := await self._access_control.origins.check(scope):
                send = partial(_send_with_cors, send, origin)
                if scope["method"] == "OPTIONS" and (reply := _preflight(headers)):
                    return await send_reply(send, reply)
            if path.startswith(paths.PREFIX):
                return await self._to_agent(scope, receive, send)
            if mount := self._mounts.get(path):
                return await mount(scope, receive, send)
        except (ClientDisconnect, StreamBroken):
            return None
        except Exception as error:
            return await send_reply(send, failure_reply(to_failure(error, "the ingress")))
        if path.startswith("/v1/"):
            return await self._gateway(scope, receive, send)
        scope[ACCESS_CONTROL] = self._access_control
        return await self._fastapi_app(scope, receive, send)

    async def open_socket(self, session: SocketSession, scope: Scope) -> TokenBucket:
        """Connect a socket to its agent, or close it with the reason. Return its rate limiter."""
        if self._base_path:
            base_path.take_off(scope, self._base_path)
        try:
            await self._access_control.origins.check(scope)
            if not scope["path"].startswith(paths.PREFIX):
                raise NotFound(f"WebSockets are served at {paths.PREFIX}KIND/NAME.")
            admitted = await self._access_control.admit(scope, session)
        except Exception as error:
            session.refuse(to_failure(error, "the ingress"))
            return UNLIMITED
        definition, agent, request, bucket, *_ = admitted
        chosen = parse_qs(request.query.decode("latin-1")).get("_pk", [""])[0]
        session.begin(self._router, definition, agent, chosen[:_ID_LENGTH], request)
        return bucket

    async def _to_agent(self, scope: Scope, receive: Receive, send: Send) -> None:
        if target := self._webhooks.target_of(scope):
            return await self._webhooks.serve(target, scope, receive, send)
        admitted = await self._access_control.admit(scope, only_reads=may_only_read)
        definition, agent, request, bucket, *_ = admitted
        route, _, path = request.path.partition("/")
        if route == FILES_ROUTE and (rules := client_files_of(definition)):
            about = (definition, agent, path, request.user, bucket, rules)
            return await self._files.serve(FileRequest(*about, scope, receive, send))
        request.body = await RequestBody(scope, receive, self._message_bytes, bucket).read()
        view = view_at(definition, request.path)
        if not (view or method_at(definition, request.path)):
            return await HttpExchange(self._router).run(agent, request, receive, send)
        stream = WatchedStream(self._access_control.sockets, send)
        try:
            async with stream.watching(admitted, is_reply=bool(view)):
                if view is None:
                    return await HttpExchange(self._router, is_call=True).run(
                        agent, request, receive, stream.send
                    )
                exchange = self._plain_http.exchange(admitted, scope, receive, stream.send)
                return await view(exchange, path)
        except Unauthorized as error:
            if not stream.reason:
                raise
            await send({"type": "http.response.body", "body": sse.error(str(error), error.code)})


def _preflight(headers: Headers) -> HttpReply | None:
    method = header(headers, b"access-control-request-method")
    if method is None:
        return None
    wanted = header(headers, b"access-control-request-headers") or b""
    allowed = {b"allow-methods": method, b"allow-headers": wanted, b"max-age": b"600"}
    return HttpReply(204, [(b"access-control-" + key, v) for key, v in allowed.items()], b"")


async def _send_with_cors(send: Send, origin: bytes, message: Message) -> None:
    if message["type"] == "http.response.start":
        own = [each for each in message.get("headers", ()) if each[0] not in _CORS_HEADERS]
        message["headers"] = [
            *own,
            (b"access-control-allow-origin", origin),
            *([] if origin == b"*" else [(b"access-control-allow-credentials", b"true")]),
            (b"vary", b"origin"),
        ]
    await send(message)
