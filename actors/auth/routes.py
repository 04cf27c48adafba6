"""Who may use each route of `app.api`, and which paths it cannot have."""

import re
from collections.abc import Collection
from typing import NamedTuple

from fastapi import APIRouter, routing
from fastapi.routing import APIRoute
from starlette.applications import Starlette

from actors.errors import SetupError
from actors.security.access import ROUTE_RULE, Owner, Rule, SignedIn

_OWN_PREFIXES = ("/agents/", "/v1/", "/_roost/api/", "/_roost/assets/", "/oauth/mcp/")
_OWN_PATHS = ("/_roost", "/_roost/", "/_roost/icon.svg", "/healthz", "/metrics")
_OAUTH_PREFIXES = ("/.well-known/oauth-",)
_OAUTH_PATHS = tuple(
    f"/oauth/{name}" for name in ("authorize", "consent", "register", "revoke", "token")
)
_MOUNT_PATH = re.compile(r"(/[\w~-][\w.~-]*)+", re.ASCII)
_NOT_FOR_MOUNTS = ("/agents", "/v1", "/_roost", "/auth", "/oauth", "/healthz", "/metrics")


class Mount(NamedTuple):
    path: str
    app: Starlette
    rule: Rule


def checked_mount(path: str, app: Starlette, rule: Rule | None, taken: Collection[str]) -> Mount:
    if not _MOUNT_PATH.fullmatch(path := path.removesuffix("/")):
        raise SetupError(f"app.mount takes a path such as /shop, not {path or '/'!r}.")
    for other in (*_NOT_FOR_MOUNTS, *taken):
        if f"{path}/".startswith(f"{other}/"):
            raise SetupError(f"{other} is in use, so nothing can be mounted at {path}.")
    if not isinstance(app, Starlette):
        raise SetupError(f"app.mount takes a FastAPI or Starlette app, not {app!r}.")
    if not isinstance(rule, Rule | None) or isinstance(rule, Owner):
        raise SetupError(f'access= takes SignedIn(), Role("staff") or Anyone(), not {rule!r}.')
    return Mount(path, app, rule or SignedIn())


def check_paths(router: APIRouter, mcp_paths: Collection[str], *, has_oauth: bool) -> None:
    """Refuse a route that no request would reach, because Roost answers that path first."""
    prefixes = _OWN_PREFIXES + _OAUTH_PREFIXES * has_oauth
    paths = {*_OWN_PATHS, *_OAUTH_PATHS * has_oauth, *mcp_paths, *(f"{p}/" for p in mcp_paths)}
    # In older versions of FastAPI, the list already has the routes of included routers.
    for route in getattr(routing, "iter_route_contexts", iter)(router.routes):
        if (path := getattr(route, "path", "")).startswith(prefixes) or path in paths:
            raise SetupError(
                f"Roost answers {path} itself, so that route of app.api would never be used. "
                "Give it another path, such as one under /api/."
            )


def route_rules(router: APIRouter) -> dict[object, Rule]:
    """The rule of each route's function. A mount or WebSocket route cannot have one, and raises."""
    rules: dict[object, Rule] = {}
    for route in router.routes:
        if included := getattr(route, "original_router", None):
            rules |= route_rules(included)
        elif isinstance(route, APIRoute):
            rules[route.endpoint] = getattr(route.endpoint, ROUTE_RULE, SignedIn())
        else:
            raise SetupError(
                f"app.api cannot check who uses the {type(route).__name__} at "
                f"{getattr(route, 'path', '/')}. Add routes with @app.api.get, post and the like, "
                "or a whole app with app.mount."
            )
    return rules
