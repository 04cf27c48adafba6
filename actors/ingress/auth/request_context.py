"""What a FastAPI route can ask about the request that it serves, and the cookies that it sets."""

from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response
from starlette.types import Scope

from actors.ingress.auth.access_control import AccessControl
from actors.ingress.auth.authenticator import SECURE, Principal
from actors.ingress.base_path import base_path
from actors.ingress.request_parts import cookie, path_and_query

ACCESS_CONTROL, PRINCIPAL = "roost.access_control", "roost.principal"
LOGIN, LOGOUT = "/auth/login", "/auth/logout"


def access_control_of(scope: Scope) -> AccessControl:
    access_control: AccessControl = scope[ACCESS_CONTROL]
    return access_control


def principal_of(scope: Scope) -> Principal:
    principal: Principal = scope[PRINCIPAL]
    return principal


def public_url(scope: Scope) -> str:
    """The app's scheme, host and base path as its users see them."""
    return access_control_of(scope).origins.public_url(scope)


def sign_in_first(scope: Scope) -> Response:
    """Send a browser to sign in, and then back to the URL of this request."""
    query = urlencode({"next": base_path(scope).encode() + path_and_query(scope)})
    return RedirectResponse(f"{base_path(scope)}{LOGIN}?{query}", 303)


def get_cookie(scope: Scope, name: str) -> str:
    return cookie(scope, access_control_of(scope).cookie_name(scope, name)) or ""


def set_cookie(scope: Scope, response: Response, name: str, value: str, seconds: int) -> None:
    name = access_control_of(scope).cookie_name(scope, name)
    secure = name.startswith(SECURE)
    response.set_cookie(name, value, seconds, httponly=True, secure=secure, samesite="lax")
