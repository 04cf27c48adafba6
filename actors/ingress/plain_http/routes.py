"""Decides which requests below an agent's URL are Roost's own, and hands them to their views."""

import asyncio
from importlib import import_module
from importlib.util import find_spec

from starlette.types import Receive, Scope, Send

from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.dispatch import http_calls
from actors.agent.messaging.references import CallChannel
from actors.errors import Forbidden, NotFound, UserError
from actors.features.chat.agent import ChatAgent
from actors.features.chat.following.follower import RemoteChat
from actors.ingress.auth.access_control import AccessControl, Admitted
from actors.ingress.plain_http import ag_ui, ai_sdk, openapi
from actors.ingress.plain_http.exchange import Exchange, View
from actors.protocol.agent_ids import path_of
from actors.runtime.routing.router import Router

_A2A = "_a2a"


class PlainHttp:
    def __init__(self, access_control: AccessControl, router: Router) -> None:
        self._origins = access_control.origins
        self._channel = CallChannel(router.ask, access_control.settings.limits.call_seconds)

    def exchange(self, admitted: Admitted, scope: Scope, receive: Receive, send: Send) -> Exchange:
        definition, agent, request, *_ = admitted
        chat = RemoteChat(self._channel, agent, request.user)
        url = self._origins.public_url(scope) + path_of(agent)
        return Exchange(definition, chat, request, url, scope, receive, send)


def view_at(definition: AgentDefinition, path: str) -> View | None:
    """None if the request is for the agent itself, as calls are."""
    route, _, rest = path.partition("/")
    view = _VIEWS.get(route)
    if view is None or path in definition.routes:
        return None
    if route != http_calls.ROUTE and not issubclass(definition.cls, ChatAgent):
        return None
    if not definition.has_plain_http or (route == http_calls.ROUTE and rest not in _DOCUMENT):
        if http_calls.method_at(definition, path) or "on_request" in definition.overrides:
            return None
        require_plain_http(definition)
        raise NotFound(f"Method {rest:.100} does not exist")
    return view


def may_only_read(definition: AgentDefinition, path: str) -> bool:
    """Whether a POST to this path is open to read-only callers, because it checks them itself."""
    if not path.startswith("_"):
        return False
    if method := http_calls.method_at(definition, path):
        return method.readonly
    is_a2a = path.partition("/")[0] == _A2A and definition.has_plain_http
    return is_a2a and view_at(definition, path) is not None


def require_plain_http(definition: AgentDefinition) -> None:
    if not definition.has_plain_http:
        raise Forbidden(
            f"{definition.cls.__name__} is served only over WebSockets. A class that has "
            'on_connect or an @on_event("connect"), which plain HTTP does not run, opens it with '
            "plain_http = True."
        )


async def _document(exchange: Exchange, path: str) -> None:
    exchange.require_method("GET")
    about = (exchange.chat.agent, exchange.url, exchange.request.user, exchange.request.readonly)
    await exchange.send_json(openapi.document(exchange.definition, *about))


async def _a2a(exchange: Exchange, path: str) -> None:
    if find_spec("a2a") is None:
        raise UserError('A2A needs an extra. Run: uv add "roost-agents[a2a]"', status=501)
    # The first import takes long enough to hold up every socket.
    module = await asyncio.to_thread(import_module, "actors.ingress.plain_http.a2a.server")
    await module.serve(exchange, path)


_DOCUMENT = ("", "openapi.json")
_VIEWS: dict[str, View] = {
    http_calls.ROUTE: _document,
    "_chat": ai_sdk.serve,
    "_agui": ag_ui.serve,
    _A2A: _a2a,
}
