"""The base class of the sign-in methods, and the two simplest of them."""

import hashlib
import hmac
import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from actors.errors import SetupError
from actors.observability.logger import logger
from actors.security.access import User
from actors.security.secrets import Secret

if TYPE_CHECKING:
    from starlette.requests import Request

Claims = dict[str, Any]
Roles = str | Callable[[Claims], Iterable[str]]
"""The name of the claim that holds a user's roles, or a function of the claims."""
AuthFunction = Callable[["Request"], User | Awaitable[User | None] | None]

_SHORTEST_KEY = 16


class Identity(NamedTuple):
    user: User
    expires: float = math.inf


class AuthProvider:
    name = ""
    """What `user.token(name)` and `/auth/login?with=name` call a provider that browsers use."""

    async def verify(self, token: str) -> Identity | None:
        """Who holds the token. Return None for another kind of token; raise if it is invalid."""
        return None


class Public(AuthProvider):
    """Nobody signs in. Only what has the rule `Anyone()` can be reached."""


class ApiKeys(AuthProvider):
    """Bearer tokens that you hand out: `ApiKeys({Secret("CI_KEY"): User("ci", ["ops"])})`."""

    def __init__(self, keys: Mapping[Secret, User] | Mapping[str, User]) -> None:
        self._keys: dict[Secret | str, User] = dict(keys.items())
        self._has_warned = False
        for key, user in self._keys.items():
            if not isinstance(user, User) or not isinstance(key, Secret | str):
                raise SetupError('ApiKeys maps keys to users: {Secret("CI_KEY"): User("ci")}.')
            if isinstance(key, str):
                _check_length(key, user)

    async def verify(self, token: str) -> Identity | None:
        digest = _digest(token)
        for source, user in self._keys.items():
            if (key := reveal(source, "")) and hmac.compare_digest(_digest(key), digest):
                _check_length(key, user)
                return Identity(user)
        if self._keys and not self._has_warned and not any(reveal(k, "") for k in self._keys):
            self._has_warned = True
            names = ", ".join(each.name for each in self._keys if isinstance(each, Secret))
            logger.warning("No API key has a value. Set one with `roost secrets set`: %s.", names)
        return None


Auth = AuthProvider | AuthFunction | Sequence[AuthProvider | AuthFunction]


def reveal(value: Secret | str, default: str | None = None) -> str:
    return value.get(default) if isinstance(value, Secret) else value


def require_function(value: object, argument: str) -> None:
    """Refuse at the start what would otherwise fail only when someone signs in."""
    if value is not None and (not callable(value) or inspect.iscoroutinefunction(value)):
        raise SetupError(
            f"{argument}= takes a plain function of the claims, such as `lambda claims: ...`. "
            "It cannot be async, a rule or a list."
        )


def checked_roles(roles: Roles | None) -> Roles | None:
    if not isinstance(roles, str):
        require_function(roles, "roles")
    return roles


def roles_in(claims: Claims, roles: Roles) -> list[str]:
    """A claim's name may be a path, such as `realm_access.roles`, and its value may be text."""
    if callable(roles):
        given = roles(claims)
        return [given] if isinstance(given, str) else list(given)
    found: Any = claims
    for part in [roles] if roles in claims else roles.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    if isinstance(found, str):
        # Split only OAuth scopes at spaces: the role "not admin" must not become "admin".
        return found.split() if roles in ("scope", "scp") else [found]
    return [role for role in found if isinstance(role, str)] if isinstance(found, list) else []


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _check_length(key: str, user: User) -> None:
    if len(key) < _SHORTEST_KEY:
        raise SetupError(
            f"The API key of {user.id} needs at least {_SHORTEST_KEY} characters. "
            "`roost secrets key` makes one."
        )
