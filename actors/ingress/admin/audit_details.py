"""Audit entries that say what a request does, for the routes that `is_described` lists."""

import re

from fastapi import Request

from actors.ingress.auth.audit import action_of
from actors.ingress.auth.request_context import access_control_of

# A quoted name is matched too, so that a quote inside it does not look like the start of a text.
# SQLite also takes text in double quotes, so only a table's name is kept in those.
_SQL_PIECES = re.compile(
    r"""(?P<name>\b(?:from|into|join|table|update)\s+"[^"]*"|`[^`]*`?|\[[^\]]*\]?)
      | (?P<value>(?:'[^']*'?)+|(?:"[^"]*"?)+|\b\d[\w.]*)
      | (?:\s|--[^\n]*|/\*.*?(?:\*/|\Z))+""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


async def record_change(request: Request, detail: str) -> None:
    """Call this before the change is made. It raises if the entry cannot be stored."""
    scope = request.scope
    await access_control_of(scope).audit.record(
        "changes", request.user, scope, action_of(scope), detail
    )


def describe_sql(query: str, may_write: bool) -> str:
    """The query without its values and comments, which may be secrets or users' data."""
    shape = _SQL_PIECES.sub(lambda piece: piece["name"] or ("?" if piece["value"] else " "), query)
    return f"{'May write' if may_write else 'Read only'}: {shape.strip()}"
