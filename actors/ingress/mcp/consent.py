"""The page on which a signed-in user lets an MCP client act for them."""

import time
from html import escape
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from mcp.server.auth.provider import AuthorizationParams, construct_redirect_uri
from mcp.shared.auth import OAuthClientInformationFull

from actors.auth.fetch import is_loopback
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.auth.login_pages import page
from actors.ingress.auth.request_context import principal_of, public_url, sign_in_first
from actors.ingress.base_path import base_path
from actors.ingress.mcp import tokens
from actors.ingress.mcp.tokens import CODE_SECONDS, Token, Tokens
from actors.security import sealed_values
from actors.security.hashing import short_hash

PATH = "/oauth/consent"

_CONSENT_SECONDS = 1800
_NAME_LENGTH = 80

_FORM = """<p><b><bdi>{client}</bdi></b> wants to use <b>{server}</b> as <b><bdi>{user}</bdi></b>.
It will be able to do there all that you can.</p>
<p>{origin} Its access goes to <b>{destination}</b>.
Allow it only if you have just asked for this.</p>
<form method="post" action="{action}"><input type="hidden" name="request" value="{request}">
<button name="decision" value="deny">Deny</button>
<button name="decision" value="allow" class="primary">Allow</button></form>"""


class _ConsentRequest(msgspec.Struct, array_like=True):
    client: str
    client_name: str
    client_host: str | None
    """Where the client's metadata was published, if it was."""
    mount: str
    redirect_uri: str
    redirect_uri_given: bool
    challenge: str
    state: str | None
    expires: float


def url_for(client: OAuthClientInformationFull, params: AuthorizationParams, mount: str) -> str:
    name = (client.client_name or "A client with no name")[:_NAME_LENGTH]
    pending = _ConsentRequest(
        *(short_hash(client.client_id), name, urlsplit(client.client_id).hostname, mount),
        *(str(params.redirect_uri), params.redirect_uri_provided_explicitly),
        *(params.code_challenge, params.state),
        expires=time.time() + _CONSENT_SECONDS,
    )
    return f"{PATH}?request={sealed_values.issue(pending, 'authorization')}"


def routes(access_control: AccessControl, issued: Tokens) -> APIRouter:
    router = APIRouter()

    @router.get(PATH)
    async def ask(http: Request, request: str = "") -> Response:
        if not (pending := _read(request, "authorization")):
            return _expired()
        if (user := principal_of(http.scope).user) is None:
            return sign_in_first(http.scope)
        host = pending.client_host
        fields = {
            "client": pending.client_name,
            "server": public_url(http.scope) + pending.mount,
            "user": user.id,
            "origin": f"It is published by {host}." if host else "It chose that name itself.",
            "destination": _destination(pending.redirect_uri),
            "action": base_path(http.scope) + PATH,
            # This value is bound to the user, so it also serves as the form's CSRF token.
            "request": sealed_values.issue(pending, f"consent of {user.id}"),
        }
        return page("Allow access?", _FORM.format(**{k: escape(v) for k, v in fields.items()}))

    @router.post(PATH)
    async def decide(
        http: Request, request: Annotated[str, Form()] = "", decision: Annotated[str, Form()] = ""
    ) -> Response:
        principal = principal_of(http.scope)
        if not principal.user or not (pending := _read(request, f"consent of {principal.user.id}")):
            return _expired()
        access_control.quotas.bucket(principal.user, http.scope).spend()
        answer = {"error": "access_denied"}
        if decision == "allow":
            holder, grant = await issued.grant(principal)
            code = Token(
                *(holder, grant, 0, pending.client, pending.mount, time.time() + CODE_SECONDS),
                *(pending.challenge, pending.redirect_uri, pending.redirect_uri_given),
            )
            answer = {"code": tokens.write(code, "code")}
        issuer = public_url(http.scope)
        url = construct_redirect_uri(
            pending.redirect_uri, **answer, state=pending.state, iss=issuer
        )
        return RedirectResponse(url, 303, {"cache-control": "no-store"})

    return router


def _read(text: str, purpose: str) -> _ConsentRequest | None:
    pending = sealed_values.read(text, _ConsentRequest, purpose)
    return pending if pending and pending.expires > time.time() else None


def _expired() -> Response:
    return page("This request has expired", "<p>Connect again from your MCP client.</p>", 400)


def _destination(redirect_uri: str) -> str:
    parts = urlsplit(redirect_uri)
    if parts.scheme not in ("http", "https"):
        return f"the app that opens {parts.scheme}: links"
    is_local = is_loopback(parts.hostname or "")
    return f"a program on this computer ({parts.netloc})" if is_local else parts.netloc
