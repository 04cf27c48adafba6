"""The agent's card, and the SDK's routes for JSON-RPC and for HTTP with JSON."""

import asyncio
import inspect
from contextlib import ExitStack

from a2a.server.context import ServerCallContext
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.routes.common import ServerCallContextBuilder
from starlette.requests import Request
from starlette.routing import Router
from starlette.types import Message

from actors.ingress.plain_http.a2a.handler import CALL, Call, Handler
from actors.ingress.plain_http.a2a.translation import Json
from actors.ingress.plain_http.exchange import Exchange
from actors.runtime.routing.http_exchange import failure_reply, send_reply

_CARD = ".well-known/agent-card.json"


class _Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        return ServerCallContext(
            state={"headers": dict(request.headers), CALL: request.scope[CALL]}
        )


_routes = Router(
    [
        *create_jsonrpc_routes(Handler(), "/", _Contexts()),
        *create_rest_routes(Handler(), _Contexts()),
    ],
    redirect_slashes=False,
)


async def serve(exchange: Exchange, path: str) -> None:
    if path in ("", _CARD) and exchange.request.method == "GET":
        return await exchange.send_json(_card(exchange))
    unread: list[Message] = [{"type": "http.request", "body": exchange.request.body}]
    is_refused = False

    async def receive() -> Message:
        return unread.pop() if unread else await asyncio.Future()  # The exchange sees it leave.

    async def send(message: Message) -> None:
        nonlocal is_refused
        if message["type"] == "http.response.start" and call.failure:
            is_refused = True
            await send_reply(exchange.send, failure_reply(call.failure))
        elif not is_refused:
            await exchange.send(message)

    with ExitStack() as exits:
        call = Call(exchange, exits)
        scope = {**exchange.scope, "path": f"/{path}", "root_path": "", CALL: call}
        await exchange.while_connected(_routes(scope, receive, send))
    return None


def _card(exchange: Exchange) -> Json:
    cls, url = exchange.definition.cls, f"{exchange.url}/_a2a"
    about = inspect.cleandoc(cls.__doc__ or f"The agent {cls.__name__}.")
    card: Json = {
        "name": cls.__name__,
        "description": about,
        "version": "1",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": ["text/plain", "application/json"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [{"id": "chat", "name": cls.__name__, "description": about, "tags": ["chat"]}],
    }
    if exchange.request.user and not exchange.request.user.unrestricted:
        card["securitySchemes"] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
        card["securityRequirements"] = [{"schemes": {"bearer": {"list": []}}}]
    return card
