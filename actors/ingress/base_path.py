"""Serves the app under the path of `public_url`.

The path is taken off as a request comes in, so that no check can be passed by adding it or leaving
it out. Requests without it are served too: the app's own processes and probes do not use it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import Scope

_KEY = "roost.base_path"
_DISCOVERY = ("/.well-known/oauth-authorization-server", "/.well-known/oauth-protected-resource")
"""RFC 8414 and RFC 9728 put these before an app's path, and not after it."""


def base_path(scope: Scope) -> str:
    """What goes before a path that is given to a client, such as "/ai". It is usually empty."""
    return str(scope.get(_KEY, ""))


def take_off(scope: Scope, base: str) -> None:
    if _KEY in scope:
        return
    scope[_KEY] = base
    for before in ("", *_DISCOVERY):
        start = before + base
        if (scope["raw_path"] + b"/").startswith(f"{start}/".encode()):
            scope["path"] = before + scope["path"][len(start) :]
            scope["raw_path"] = before.encode() + scope["raw_path"][len(start) :]
            return


@contextmanager
def as_root_path(scope: Scope) -> Iterator[None]:
    """Give the path as ASGI does, so that FastAPI's redirects and `url_for` keep the base."""
    base, path = base_path(scope), scope["path"]
    scope["root_path"], scope["path"] = base, base + path
    try:
        yield
    finally:
        scope["root_path"], scope["path"] = "", path


def route_path(scope: Scope) -> str:
    """The path without the base, also inside `as_root_path`."""
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))
