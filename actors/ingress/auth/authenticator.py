"""Who a request is from: by its bearer token, its session cookie or the app's own function."""

import math
import re
import secrets
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Scope

from actors.agent.threads import Share
from actors.auth.operator import Operator
from actors.auth.provider import AuthFunction, AuthProvider, Identity, Public
from actors.errors import StoredDataError, Unauthorized, Unavailable
from actors.ingress.app_code import run_check
from actors.ingress.request_parts import bearer_token, client_address, cookie, header
from actors.security.access import User
from actors.security.hashing import full_hash
from actors.security.secrets import Vault

COOKIE = "roost-session"
SECURE = "__Host-"
"""Browsers let a cookie with this prefix be set only by its own host, and only over HTTPS."""

_SESSION_PREFIX = "session:"
_TRUST_SECONDS = 1
"""How long a credential is accepted without being checked again."""
_SIGNED_FACTOR = 30
"""A signed token is accepted this many times as long, since signing keys are seldom revoked."""
_TOKEN_IN_URL = re.compile(rb"(?:^|&)token=([^&]*)")
_USER_IN_URL = re.compile(rb"(?:^|&)_user=([^&]*)")
_CREDENTIALS = (b"authorization", b"cookie")
_MOST_TRUSTED = 10_000
_TOKEN_LENGTH = 16 * 1024


class Credential(NamedTuple):
    text: str
    is_session: bool


class Principal(NamedTuple):
    user: User | None
    expires: float = math.inf
    credential: Credential | None = None
    refusal: str = ""
    """Why the token that came with the request was not accepted."""

    @property
    def has_signed_token(self) -> bool:
        return bool(self.credential and not self.credential.is_session) and self.expires < math.inf


NOBODY = Principal(None)


class _Session(msgspec.Struct, array_like=True):
    user: User
    expires: float
    token: str | None
    """The token that the user signed in with, if any. The session ends when it stops working."""


class Authenticator:
    def __init__(
        self, methods: Sequence[AuthProvider | AuthFunction], vault: Vault, seconds: float
    ) -> None:
        """`seconds` is how long each method may take."""
        self._seconds = seconds
        providers = [method for method in methods if isinstance(method, AuthProvider)]
        self._providers = [*map(Operator, vault.secret_keys[:1]), *providers]
        self._functions = [method for method in methods if not isinstance(method, AuthProvider)]
        self._expects_tokens = any(not isinstance(method, Public) for method in providers)
        self._vault = vault
        self._trusted: dict[Credential, tuple[float, Principal]] = {}

    async def identify(self, scope: Scope, cookie_name: str, in_url: bool) -> Principal:
        """With `in_url`, the bearer token may also be in the URL's query."""
        principal = NOBODY
        token = bearer_token(scope)
        if token is None and in_url and (found := _TOKEN_IN_URL.search(scope["query_string"])):
            token = unquote_plus(found[1].decode("latin-1"))
        if token:
            principal = await self.check(Credential(token, False))
        elif session := cookie(scope, cookie_name):
            principal = await self.check(Credential(session, True))
            if principal.user and _expected_user(scope, in_url) not in (None, principal.user.id):
                return Principal(None, refusal="Another user has signed in with this browser.")
        if principal.user is None and self._functions:
            return await self._ask_functions(scope) or principal
        return principal

    async def check(self, credential: Credential) -> Principal:
        now = time.time()
        if (trusted := self._trusted.get(credential)) and now < trusted[0]:
            return trusted[1]
        try:
            verify = self._load_session if credential.is_session else self._verify
            identity = await verify(credential.text)
        except Unauthorized as error:
            return NOBODY if credential.is_session else Principal(None, refusal=str(error))
        if identity is None:
            return NOBODY
        if len(self._trusted) >= _MOST_TRUSTED:
            self._trusted.clear()
        principal = Principal(_sendable(identity.user), identity.expires, credential)
        seconds = _TRUST_SECONDS * (_SIGNED_FACTOR if principal.has_signed_token else 1)
        self._trusted[credential] = (min(now + seconds, identity.expires), principal)
        return principal

    async def begin_session(self, user: User, expires: float, token: str | None = None) -> str:
        """Return the value for the session cookie. Redis holds only a hash of it."""
        name = _record_name(session := secrets.token_urlsafe(32))
        record = msgspec.msgpack.encode(_Session(_sendable(user), expires, token))
        sealed = self._vault.keyring.seal(record, name)
        await self._vault.app_store.put(name, sealed, max(expires - time.time(), 1))
        return session

    async def end_session(self, session: str) -> None:
        await self._vault.app_store.delete(_record_name(session))
        self._trusted.pop(Credential(session, True), None)

    async def sessions_of(self, is_wanted: Callable[[str], bool]) -> dict[str, Identity]:
        """The sessions of the users whose ids are wanted, by the names of their records."""
        found = {}
        for name in await self._vault.app_store.names(_SESSION_PREFIX):
            if (session := await self._stored_session(name)) and is_wanted(session.user.id):
                found[name] = Identity(session.user, session.expires)
        return found

    async def end_sessions_of(self, is_wanted: Callable[[str], bool]) -> None:
        for name in await self.sessions_of(is_wanted):
            await self._vault.app_store.delete(name)
            self._trusted.clear()

    async def by_token(self, token: str) -> Principal:
        """Identify a request that has this bearer token and nothing else."""
        headers = [(b"authorization", b"Bearer " + token.encode())]
        scope = {"type": "http", "method": "GET", "scheme": "http", "path": "/"}
        return await self.identify(scope | {"headers": headers, "query_string": b""}, "", False)

    async def _verify(self, token: str) -> Identity | None:
        problems: list[Exception] = []
        for provider in self._providers if len(token) <= _TOKEN_LENGTH else ():
            try:
                share = Share(f"{type(provider).__name__}.verify()", token, self._seconds)
                identity: Identity | None = await run_check(share, provider.verify, token)
                if identity:
                    return identity
            except Unauthorized as error:
                problems.append(error)
            except Unavailable as error:
                problems.insert(0, error)
        if problems or self._expects_tokens:
            raise problems[0] if problems else Unauthorized("The token is not known.")
        return None

    async def _stored_session(self, name: str) -> _Session | None:
        if not (sealed := await self._vault.app_store.get(name)):
            return None
        try:
            return msgspec.msgpack.decode(self._vault.keyring.unseal(sealed, name), type=_Session)
        except StoredDataError:
            return None

    async def _load_session(self, session_id: str) -> Identity | None:
        if not (session := await self._stored_session(_record_name(session_id))):
            return None
        user = (await self.by_token(session.token)).user if session.token else session.user
        return Identity(user, session.expires) if user and session.expires > time.time() else None

    async def _ask_functions(self, scope: Scope) -> Principal | None:
        # There is no user yet, so requests are told apart by what they may sign in with.
        sender = client_address(scope), *(header(scope["headers"], name) for name in _CREDENTIALS)
        share = Share("The function in auth=", sender, self._seconds)
        for function in self._functions:
            try:
                user = await run_check(share, function, Request(scope))
            except HTTPException as error:  # This is the usual way to refuse in FastAPI.
                return Principal(None, refusal=str(error.detail))
            if isinstance(user, User):
                expires = user.claims.get("exp")
                expires = expires if isinstance(expires, int | float) else math.inf
                return Principal(_sendable(user), expires) if expires > time.time() else None
            if user is not None:
                raise TypeError(f"auth= must return a User or None, not {type(user).__name__}.")
        return None


def _expected_user(scope: Scope, in_url: bool) -> str | None:
    """Whom the page was loaded for. Tabs share the cookie, so it may now be another user's."""
    if in_url and (found := _USER_IN_URL.search(scope["query_string"])):
        return unquote_plus(found[1].decode("latin-1"))
    named = header(scope["headers"], b"x-roost-expected-user")
    return None if named is None else unquote(named)


def _sendable(user: User) -> User:
    """Check now that the user can be encoded, or it would fail a batch of other users' messages."""
    try:
        return msgspec.msgpack.decode(msgspec.msgpack.encode(user), type=User)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Unauthorized(f"The user's roles and claims must be plain JSON: {error}.") from None


def _record_name(session: str) -> str:
    return _SESSION_PREFIX + full_hash(session)
