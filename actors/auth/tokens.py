"""`JWT`: bearer tokens that someone else signs."""

import asyncio
import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from actors.auth.fetch import fetch_json, secure_url
from actors.auth.provider import (
    AuthProvider,
    Claims,
    Identity,
    Roles,
    checked_roles,
    reveal,
    roles_in,
)
from actors.errors import InvalidInput, SetupError, Unauthorized, Unavailable
from actors.security.access import User
from actors.security.secrets import Secret

# A key's own kind decides which algorithms it takes, so a public key is never an HMAC secret.
_SHARED = ("HS256", "HS384", "HS512")
_PUBLIC = (*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")
_SHORTEST_SHARED_KEY = 32
_CLOCK_SKEW_SECONDS = 60
_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

ANY_TENANT = "{tenantid}"
"""In an issuer, this stands for the token's `tid` claim, as in Microsoft Entra's metadata."""


class Key(NamedTuple):
    material: Any
    algorithms: Sequence[str]
    issuer: object = None
    """If set, the key signs only for this issuer."""


class KeySet:
    """The public keys at a JWKS URL, which change as their owner rotates them."""

    fresh_seconds = 300.0
    usable_seconds = 24 * 3600.0
    """How long the keys stay in use while the provider cannot be reached."""
    retry_seconds = 3.0
    """Anyone can send a token with an unknown key, so fetches are at least this far apart."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[tuple[object, Key]] = []
        self._fetched = self._tried = -math.inf
        self._problem = ""
        self._fetching: asyncio.Task[None] | None = None

    async def named(self, key_id: object) -> list[Key]:
        if self._age() > self.fresh_seconds or not self._matching(key_id):
            if time.monotonic() - self._tried > self.retry_seconds:
                self._tried = time.monotonic()
                self._fetching = asyncio.create_task(self._fetch())
            # While the provider is down, a token with a known key does not wait for the fetch.
            if self._fetching and not (self._problem and self._matching(key_id)):
                await asyncio.shield(self._fetching)
            if self._problem and not self._matching(key_id):
                raise Unavailable(f"The keys that sign tokens cannot be fetched: {self._problem}")
        return self._matching(key_id)

    def _age(self) -> float:
        return time.monotonic() - self._fetched

    def _matching(self, key_id: object) -> list[Key]:
        usable = self._keys if self._age() < self.usable_seconds else []
        return [key for name, key in usable if key_id is None or name in (key_id, None)]

    async def _fetch(self) -> None:
        import jwt

        try:
            listed = (await fetch_json(self._url)).get("keys")
            if not isinstance(listed, list):
                raise Unavailable("the JWKS URL gave no list of keys.")
        except Unavailable as error:
            self._problem = str(error)
            return
        self._keys, self._fetched, self._problem = [], time.monotonic(), ""
        for each in listed:
            with suppress(jwt.PyJWTError, AttributeError, KeyError, TypeError, ValueError):
                algorithms = [name for name in _PUBLIC if each.get("alg", name) == name]
                if each["kty"] != "oct" and each.get("use", "sig") == "sig":
                    key = Key(jwt.PyJWK(each).key, algorithms, each.get("issuer"))
                    self._keys.append((each.get("kid"), key))


class JWT(AuthProvider):
    """Checks tokens against the keys at `jwks_url`, or against `key`.

    `key` is a shared secret or a PEM public key. To rotate it, give a list: any of them will do.
    """

    def __init__(
        self,
        key: Secret | str | Sequence[Secret | str] = (),
        *,
        jwks_url: str | None = None,
        issuer: str | Sequence[str] | None = None,
        audience: str | Sequence[str] | None = None,
        user_id: str = "sub",
        roles: Roles | None = None,
    ) -> None:
        self._sources = [key] if isinstance(key, Secret | str) else list(key)
        if bool(self._sources) == bool(jwks_url):
            raise SetupError("JWT takes either key= or jwks_url=.")
        if jwks_url and not (issuer and audience):
            raise SetupError(
                "JWT(jwks_url=) needs issuer= and audience=. Without them, a token that was made "
                "for another app would sign in to this one."
            )
        for source in self._sources:
            if isinstance(source, str):
                _load(source)
        self.key_set = KeySet(secure_url(jwks_url, "jwks_url")) if jwks_url else None
        self._issuers = [issuer] if isinstance(issuer, str) else list(issuer or ())
        self._takes_any_tenant = any(ANY_TENANT in each for each in self._issuers)
        self._audience = audience
        self._user_id = user_id
        # Anyone can make a tenant and give themselves any role in it.
        self._roles = checked_roles(roles) or (_no_roles if self._takes_any_tenant else "roles")

    async def verify(self, token: str) -> Identity | None:
        if not looks_like_jwt(token):
            return None
        claims = await self.claims_of(token)
        return Identity(self.user_of(claims), claims["exp"])

    async def claims_of(self, token: str) -> Claims:
        import jwt

        try:
            head = jwt.get_unverified_header(token)
            for key in await self._keys(head.get("kid")):
                if head.get("alg") in key.algorithms:
                    # PyJWT raises one of the last two if the key's type does not suit the token.
                    with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                        return self._decode(token, key)
        except (jwt.InvalidTokenError, ValueError, OverflowError, RecursionError) as error:
            raise Unauthorized(f"The token is refused: {error!s:.100}.") from None
        raise Unauthorized("The token is refused: no key of this app has signed it.")

    def user_of(self, claims: Claims) -> User:
        name = claims.get(self._user_id)
        if self._user_id == "email":
            _require_verified_email(claims)
        roles = roles_in(claims, self._roles)
        try:
            return User(str(name) if type(name) is int else name, roles, claims)  # type: ignore[arg-type]
        except InvalidInput:
            raise Unauthorized(f"The token is refused: its {self._user_id} is no id.") from None

    async def _keys(self, key_id: object) -> list[Key]:
        if self.key_set:
            return await self.key_set.named(key_id)
        keys = [_load(text) for source in self._sources if (text := reveal(source, ""))]
        return keys or [_load(reveal(self._sources[0]))]

    def _decode(self, token: str, key: Key) -> Claims:
        import jwt

        claims = jwt.decode(
            token,
            key.material,
            key.algorithms,
            issuer=None if self._takes_any_tenant else self._issuers or None,
            audience=self._audience,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp"], "verify_sub": False},
        )
        if self._takes_any_tenant and not self._is_from_its_tenant(claims, key):
            raise jwt.InvalidIssuerError("Invalid issuer")
        # The leeway is for a token that has just been issued. Expiry is checked without it.
        claims["exp"] = float(claims["exp"]) if isinstance(claims["exp"], str) else claims["exp"]
        if claims["exp"] <= time.time():
            raise jwt.ExpiredSignatureError("Signature has expired")
        return claims

    def _is_from_its_tenant(self, claims: Claims, key: Key) -> bool:
        def fits(issuer: object) -> bool:
            return claims.get("iss") == str(issuer).replace(ANY_TENANT, claims["tid"])

        if not (isinstance(claims.get("tid"), str) and _GUID.fullmatch(claims["tid"])):
            return False
        return any(map(fits, self._issuers)) and (key.issuer is None or fits(key.issuer))


def unverified_claims(token: str) -> Claims:
    """What a token says, whoever wrote it. An opaque token says nothing."""
    import jwt

    try:
        return jwt.decode(token, options={"verify_signature": False})
    except (jwt.InvalidTokenError, ValueError, RecursionError):
        return {}


def looks_like_jwt(token: str) -> bool:
    return token.startswith("ey") and token.count(".") == 2


def _no_roles(claims: Claims) -> list[str]:
    return []


def _require_verified_email(claims: Claims) -> None:
    # Entra has no `email_verified`. Its `xms_edov` says that the tenant owns the address's domain.
    if claims.get("email_verified", claims.get("xms_edov")) not in (True, "true", "1"):
        problem = "The provider has not verified this email address."
        if "tid" in claims and "xms_edov" not in claims:
            problem += " Add the optional claim xms_edov to the app's registration."
        raise Unauthorized(problem)


@lru_cache(maxsize=16)
def _load(text: str) -> Key:
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    if "-----BEGIN" in text or text.startswith(("ssh-", "ecdsa-", "{", "MII", "MFk", "MCo")):
        try:
            return Key(load_pem_public_key(text.replace("\\n", "\n").encode()), _PUBLIC)
        except ValueError:
            raise SetupError("JWT takes a public key as PEM: -----BEGIN PUBLIC KEY-----.") from None
    if len(text) < _SHORTEST_SHARED_KEY:
        raise SetupError(
            f"JWT's shared key needs at least {_SHORTEST_SHARED_KEY} characters. "
            "`roost secrets key` makes one."
        )
    return Key(text, _SHARED)
