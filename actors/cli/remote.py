"""Requests to the admin API of a running app."""

from collections.abc import Coroutine, Mapping
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlencode

import typer

from actors.errors import RoostError, Unavailable
from actors.observability.terminal import printable

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8787"
Url = Annotated[str, typer.Option("--url", envvar="ROOST_URL", help="Where the app runs.")]
Token = Annotated[
    str | None, typer.Option("--token", envvar="ROOST_TOKEN", help="A bearer token to sign in.")
]


def ask(
    url: str,
    token: str | None,
    path: str,
    query: Mapping[str, object] = {},
    *,
    method: str = "GET",
    json: object = None,
) -> Any:
    """Make one request to the admin API, and return the JSON of its answer."""
    from actors.client.network import Endpoint

    return run(Endpoint(url, token=token).fetch(route(path, query), method, json))


def route(path: str, query: Mapping[str, object] = {}) -> str:
    """Return the address of a route of the admin API. Query values of None are left out."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"_roost/api/{path}?{urlencode(given, doseq=True, errors='surrogateescape')}"


def segment(text: str) -> str:
    """Escape the text for use as one segment of a path."""
    return quote(text, safe="", errors="surrogateescape")


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a command's coroutine. The message of any error from it is made safe to print."""
    import asyncio

    try:
        return asyncio.run(work)
    except RoostError as error:
        no_server = isinstance(error, Unavailable) and error.__cause__ is not None
        hint = " Start the app with `roost dev`, or pass --url." if no_server else ""
        raise RoostError(printable(f"{error}{hint}")) from error
