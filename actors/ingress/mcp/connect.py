"""The routes by which a user's browser signs in to an outside MCP server that an agent uses.

The link works only for the user to whom the agent gave it, and only the browser that opened it can
finish. So nobody can be tricked into putting their tokens into another user's agent.
"""

import secrets
import time
from html import escape
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import Scope

from actors.app import App
from actors.errors import Forbidden, NotFound
from actors.features.mcp_client import registry
from actors.features.mcp_client.sign_in import SIGN_IN, SignInRequest
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.auth.login_pages import page
from actors.ingress.auth.request_context import get_cookie, public_url, set_cookie, sign_in_first
from actors.ingress.base_path import route_path
from actors.protocol.error_mapping import to_failure
from actors.protocol.messages import Direct, Failure
from actors.runtime.routing.router import Router
from actors.security import sealed_values
from actors.security.access import User
from actors.security.hashing import full_hash

_SIGN_IN_SECONDS = 900
_STEP_SECONDS = 120


class _SignIn(msgspec.Struct, array_like=True):
    agent: str
    server: str
    user: User


def routes(app: App, access_control: AccessControl, router: Router) -> APIRouter:
    api = APIRouter(include_in_schema=False)
    app_store = access_control.vault.app_store

    async def run_step(
        scope: Scope, sign_in: _SignIn, browser: str, url: str, *, finishes: bool
    ) -> str | Failure:
        bucket = access_control.quotas.bucket(sign_in.user, scope)
        try:
            await access_control.decide(sign_in.agent, sign_in.user, bucket, writes=True)
        except (Forbidden, NotFound) as error:
            return to_failure(error, sign_in.agent)
        if not await access_control.store.exists(sign_in.agent):  # Asking it would create it.
            return Failure(NotFound.code, "This MCP server has been removed.", NotFound.status)
        step = msgspec.msgpack.encode(SignInRequest(sign_in.server, browser, url, finishes))
        result = await router.ask(sign_in.agent, Direct(SIGN_IN, step, sign_in.user), _STEP_SECONDS)
        assert isinstance(result, bytes | Failure)
        return result.decode() if isinstance(result, bytes) else result

    @api.get(registry.CONNECT_PATH)
    async def begin(request: Request, invitation: str = "") -> Response:
        scope = request.scope
        if not (invited := sealed_values.read(invitation, registry.Invitation, "invitation")):
            return _problem("This link is not valid.", 400)
        if invited.expires <= time.time():
            return _problem("This link has expired. Reload the app for a new one.", 400)
        if (user := (await access_control.identify(scope, token_in_url=True)).user) is None:
            return sign_in_first(scope)
        if registry.owner_for(user) != invited.owner:
            return _problem("This link is for another user.", 403)
        sign_in, browser = _SignIn(invited.agent, invited.server, user), secrets.token_hex(16)
        url = await run_step(scope, sign_in, browser, public_url(scope), finishes=False)
        if isinstance(url, Failure):
            return _problem(url.message, url.status)
        # The user's claims may not fit in a cookie, and the callback may not be signed in.
        record = _record_name(browser)
        await app_store.put(record, sealed_values.issue(sign_in, record).encode(), _SIGN_IN_SECONDS)
        response = RedirectResponse(url, 303)
        name = _cookie_name(parse_qs(urlsplit(url).query)["state"][0])
        set_cookie(scope, response, name, browser, _SIGN_IN_SECONDS)
        return response

    @api.get(registry.CALLBACK_PATH + "/{issuer}")
    async def finish(request: Request, state: str = "") -> Response:
        scope, name = request.scope, _cookie_name(state)
        record = _record_name(browser := get_cookie(scope, name))
        stored = await app_store.get(record) if browser else b""
        if (sign_in := sealed_values.read(stored.decode(), _SignIn, record)) is None:
            return _problem("This sign-in has expired, or began in another browser.", 400)
        url = f"{public_url(scope)}{route_path(scope)}?{request.url.query}"
        if isinstance(
            server := await run_step(scope, sign_in, browser, url, finishes=True), Failure
        ):
            response = _problem(server.message, server.status)
        else:
            response = page("Connected", f"<p>{escape(server)} is connected. Close this tab.</p>")
        set_cookie(scope, response, name, "", 0)
        return response

    @api.get(registry.CLIENT_PATH)
    async def describe_client(request: Request) -> dict[str, Any]:
        base = public_url(request.scope)
        return {
            "client_id": base + registry.CLIENT_PATH,
            "client_name": app.name,
            "redirect_uris": [f"{base}{registry.CALLBACK_PATH}/cimd"],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }

    return api


def _cookie_name(state: str) -> str:
    """Each sign-in has its own cookie, since several may be under way."""
    return f"roost-mcp-{full_hash(state)[:16]}"


def _record_name(browser: str) -> str:
    return f"mcp-sign-in:{full_hash(browser)}"


def _problem(text: str, status: int) -> Response:
    return page("Not connected", f"<p>{escape(text)}</p>", status)
