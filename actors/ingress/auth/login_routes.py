"""The routes by which a browser signs in and out."""

import hmac
import re
import secrets
import time
from html import escape
from typing import Any
from urllib.parse import parse_qs, urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from actors.auth.fetch import is_loopback
from actors.auth.grants import keep_grant
from actors.auth.oauth import Attempt, OAuth, explain_refusal
from actors.errors import Forbidden, InvalidInput, NotFound, Unauthorized
from actors.ingress.auth.authenticator import COOKIE, Credential
from actors.ingress.auth.login_pages import (
    display_name,
    login_url,
    onward_page,
    page,
    providers_of,
    sign_in_page,
)
from actors.ingress.auth.origins import FOREIGN, OTHER_SITE
from actors.ingress.auth.request_context import (
    LOGIN,
    LOGOUT,
    access_control_of,
    get_cookie,
    principal_of,
    public_url,
    set_cookie,
)
from actors.ingress.base_path import base_path
from actors.security import sealed_values
from actors.security.access import User

_CALLBACK = "/auth/callback"
_ATTEMPT_SECONDS = 600
_FORM_BYTES = 32 * 1024
_NEXT_LENGTH = 2000
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")

routes = APIRouter(include_in_schema=False)


@routes.get(LOGIN)
async def log_in(request: Request, next: str = "") -> Response:
    """`with` names a provider, or is `token` for a form that takes a bearer token."""
    access_control, next = access_control_of(request.scope), _destination(request, next)
    if access_control.identity_override and access_control.identity_override(request.scope):
        return RedirectResponse(next, 303)
    _check_request(request)
    providers, chosen = providers_of(request.scope), request.query_params.get("with")
    provider = providers.get(chosen or ([*providers].pop() if len(providers) == 1 else ""))
    if provider is None:
        return sign_in_page(request.scope, next)
    if not chosen and request.headers.get("sec-fetch-dest") == "document":
        return onward_page(request.scope, next, provider.name)
    state, verifier, nonce = (secrets.token_urlsafe(32) for _ in range(3))
    redirect_uri = public_url(request.scope) + _CALLBACK
    attempt = Attempt(state, verifier, nonce, redirect_uri, next, time.time() + _ATTEMPT_SECONDS)
    response = RedirectResponse(await provider.login_url(attempt), 303)
    value = sealed_values.issue((provider.name, attempt), "login attempt")
    set_cookie(request.scope, response, _attempt_cookie(state), value, _ATTEMPT_SECONDS)
    return response


@routes.get(_CALLBACK)
async def call_back(request: Request, state: str = "", code: str = "", iss: str = "") -> Response:
    _check_request(request)
    next = _destination(request, "")
    try:
        provider, attempt = _attempt(request, state)
        next = attempt.next
        if iss or code:
            await provider.check_issuer(iss)
        if not code:
            reason = explain_refusal(request.query_params)
            raise Unauthorized(f"The provider did not sign you in: {reason}")
        user, grant = await provider.finish(attempt, code)
    except (Unauthorized, Forbidden) as refusal:
        again = login_url(request.scope, next)
        body = f'<p>{escape(str(refusal))}</p><a href="{again}">Try again</a>'
        response = page("Not signed in", body, refusal.status)
    else:
        await keep_grant(provider.name, user.id, grant)
        response = await _begin_session(request, next, user, provider.name)
    set_cookie(request.scope, response, _attempt_cookie(state), "", 0)
    return response


@routes.post(LOGIN)
async def log_in_with_token(request: Request, next: str = "") -> Response:
    _check_request(request)
    _check_origin(request)
    if int(request.headers.get("content-length", _FORM_BYTES)) >= _FORM_BYTES:
        raise InvalidInput(f"Send a form of less than {_FORM_BYTES:,} bytes, with its length.")
    token = parse_qs((await request.body()).decode("latin-1")).get("token", [""])[0].strip()
    token = token.removeprefix("Bearer ").lstrip()  # It may have been copied from a header.
    principal = await access_control_of(request.scope).authenticator.by_token(token)
    next = _destination(request, next)
    if principal.user is None:
        return sign_in_page(request.scope, next, principal.refusal or "The token is not known.")
    return await _begin_session(request, next, principal.user, "a token", token, principal.expires)


@routes.post(LOGOUT)
async def log_out(request: Request, next: str | None = None) -> Response:
    _check_origin(request)
    await _end_session(request)
    if request.user:
        audit = access_control_of(request.scope).audit
        await audit.record_once("sign-ins", request.user, request.scope, "signed out")
    notice = page("Signed out", f'<a href="{base_path(request.scope)}{LOGIN}">Sign in</a>')
    response = RedirectResponse(_destination(request, next), 303) if next else notice
    set_cookie(request.scope, response, COOKIE, "", 0)
    return response


@routes.get("/auth/me")
async def who_am_i(request: Request) -> dict[str, Any]:
    access_control, principal = access_control_of(request.scope), principal_of(request.scope)
    if (user := principal.user) is None:
        raise access_control.refusal(principal, "see who you are")
    admin = access_control.app.is_admin(user)
    return {"id": user.id, "roles": user.roles, "claims": user.claims, "admin": admin}


@routes.get("/auth/identity")
async def describe_visitor(request: Request) -> dict[str, Any]:
    """What a page shows of its user. It answers a visitor who is not signed in too."""
    app, principal = access_control_of(request.scope).app, principal_of(request.scope)
    shown, credential = None, principal.credential
    if user := principal.user:
        roles, admin = sorted(user.roles), app.is_admin(user)
        shown = {"id": user.id, "name": display_name(user), "roles": roles, "admin": admin}
    return {
        "user": shown,
        "can_sign_in": app.signs_in,
        "can_sign_out": bool(credential and credential.is_session),
    }


async def _begin_session(
    request: Request,
    next: str,
    user: User,
    method: str,
    token: str | None = None,
    expires: float = float("inf"),
) -> Response:
    access_control, now = access_control_of(request.scope), time.time()
    expires = min(expires, now + access_control.settings.session_hours * 3600)
    await _end_session(request)
    await access_control.audit.record("sign-ins", user, request.scope, f"signed in with {method}")
    session = await access_control.authenticator.begin_session(user, expires, token)
    # After an HTTP redirect, the browser would mark the next request as from the provider's site.
    onward = f'<meta http-equiv="refresh" content="0;url={escape(next)}">'
    response = page("Signed in", f'{onward}<a href="{escape(next)}">Continue</a>')
    if token or FOREIGN not in request.scope:
        response = RedirectResponse(next, 303)
    set_cookie(request.scope, response, COOKIE, session, round(expires - now))
    return response


async def _end_session(request: Request) -> None:
    access_control = access_control_of(request.scope)
    if session := get_cookie(request.scope, COOKIE):
        await access_control.authenticator.end_session(session)
        access_control.sockets.revoke({Credential(session, True)})


def _attempt(request: Request, state: str) -> tuple[OAuth, Attempt]:
    """The sign-in with that state, which must have been started by this same browser."""
    value = get_cookie(request.scope, _attempt_cookie(state))
    if found := sealed_values.read(value, tuple[str, Attempt], "login attempt"):
        name, attempt = found
        fits = hmac.compare_digest(attempt.state.encode(), state.encode())
        provider = providers_of(request.scope).get(name)
        if fits and attempt.expires > time.time() and provider:
            return provider, attempt
    raise Unauthorized("This sign-in took too long, or began in another browser.")


def _attempt_cookie(state: str) -> str:
    """Each attempt has its own cookie, so that sign-ins in two tabs do not overwrite each other."""
    return f"roost-attempt-{state.encode()[:4].hex()}"


def _check_request(request: Request) -> None:
    access_control, url = access_control_of(request.scope), urlsplit(public_url(request.scope))
    access_control.quotas.bucket(request.user, request.scope).spend()
    if request.scope.get(FOREIGN) == "embed":
        raise Forbidden(OTHER_SITE)
    if url.scheme != "https" and not is_loopback(url.hostname or ""):
        raise NotFound(
            "Browsers sign in only over HTTPS. Set tls_cert and tls_key in roost.toml or, behind "
            "a proxy, public_url."
        )


def _check_origin(request: Request) -> None:
    """Even if every site may call the app, only a trusted one may sign users in or out."""
    origin = request.headers.get("origin")
    if origin and not access_control_of(request.scope).origins.trusts(request.scope, origin):
        raise Forbidden(OTHER_SITE)


def _destination(request: Request, wanted: str) -> str:
    """Where to go after signing in or out. To prevent open redirects, it must be trusted."""
    origin = re.match(r"(https?://[^/?#]+)[!-~]*\Z", wanted)
    trusted = origin and access_control_of(request.scope).origins.trusts(request.scope, origin[1])
    is_safe = trusted or _OWN_PATH.fullmatch(wanted)
    return wanted if is_safe and len(wanted) <= _NEXT_LENGTH else f"{base_path(request.scope)}/"
