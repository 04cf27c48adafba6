"""The small pages that Roost shows a browser during a sign-in, or in place of a refused page."""

from html import escape
from pathlib import Path
from string import Template
from urllib.parse import urlencode

from starlette.responses import HTMLResponse, Response
from starlette.types import Scope

from actors.auth.oauth import OAuth
from actors.ingress.auth.request_context import LOGIN, LOGOUT, access_control_of
from actors.ingress.base_path import base_path
from actors.ingress.request_parts import path_and_query
from actors.security.access import User

_PAGE = Template(Path(__file__).with_name("login_page.html").read_text("utf-8"))
_PROVIDER_TITLES = {"github": "GitHub", "oidc": "your organization"}
_NAME_CLAIMS = ("name", "login", "preferred_username", "email")

_TOKEN_FORM = """<form method="post" action="{action}" data-returns>
<label>Token <input name="token" type="password" required autocomplete="off" {focus}></label>
<button class="{look}">Sign in</button>
<small>Paste the key or token that you were given. If you run this app, <code>roost token</code>
prints one.</small></form>"""

_NO_ADMIN = """<p>You are signed in to {app} as <b><bdi>{user}</bdi></b>, who is not an admin.</p>
<a class="primary" href="{sign_in}" data-returns>Sign in as someone else</a>
<form method="post" action="{sign_out}"><button>Sign out</button></form>"""


def page(title: str, body: str, status: int = 200) -> Response:
    """`title` is text, and `body` is HTML."""
    return HTMLResponse(_PAGE.substitute(title=escape(title), body=body), status)


def sign_in_page(scope: Scope, next: str, problem: str = "") -> Response:
    links = [_provider_link(scope, name, next) for name in providers_of(scope)]
    look, focus = ("", "") if links else ("primary", "autofocus")
    form = _TOKEN_FORM.format(action=login_url(scope, next), look=look, focus=focus)
    alert = f'<p role="alert">{escape(problem)}</p>' if problem else ""
    body = "".join((alert, *links, form))
    return page(f"Sign in to {_app_title(scope)}", body, 401 if problem else 200)


def onward_page(scope: Scope, next: str, provider: str) -> Response:
    """Goes straight on to the provider. Unlike a redirect, it keeps the page's fragment."""
    return page(
        f"Sign in to {_app_title(scope)}", _provider_link(scope, provider, next, "data-follow")
    )


def no_admin_page(scope: Scope, user: User) -> Response:
    body = _NO_ADMIN.format(
        app=escape(_app_title(scope)),
        user=escape(display_name(user)),
        sign_in=login_url(
            scope, base_path(scope) + path_and_query(scope).decode("latin-1"), "token"
        ),
        sign_out=base_path(scope) + LOGOUT,
    )
    return page("This page is for admins", body, 403)


def login_url(scope: Scope, next: str, way: str = "") -> str:
    """Escaped for HTML. `next` comes last, so that the page's script can add the fragment."""
    query = urlencode(({"with": way} if way else {}) | {"next": next})
    return escape(f"{base_path(scope)}{LOGIN}?{query}")


def display_name(user: User) -> str:
    names = (user.claims.get(claim) for claim in _NAME_CLAIMS)
    return next((name for name in names if name and isinstance(name, str)), user.id)


def providers_of(scope: Scope) -> dict[str, OAuth]:
    methods = access_control_of(scope).app.auth
    return {method.name: method for method in methods if isinstance(method, OAuth)}


def _provider_link(scope: Scope, name: str, next: str, mark: str = "") -> str:
    text = f"Sign in with {escape(_PROVIDER_TITLES.get(name, name))}"
    return (
        f'<a class="primary" href="{login_url(scope, next, name)}" data-returns {mark}>{text}</a>'
    )


def _app_title(scope: Scope) -> str:
    name = access_control_of(scope).app.name
    return "this app" if name == "default" else name
