"""The gateway's API keys, which identify callers. Only the hash of each key is stored."""

import hashlib
import hmac
import secrets
import time
from urllib.parse import unquote

import msgspec

from inference.errors import ModelError, unavailable
from inference.gateway.records import ApiCaller
from inference.gateway.redis_pool import REDIS_ERRORS, GatewayRedis
from inference.protocol import AGENTS

PREFIX = "roost_"
ANONYMOUS = "anonymous"
TRUST_SECONDS = 1
"""How long a replica goes on accepting a key without asking whether it was revoked."""

CREATE = """#!lua
if redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2]) == 0 then return 0 end
return redis.call('HSET', KEYS[2], ARGV[2], ARGV[3])
"""
REVOKE = """#!lua flags=allow-oom
local digest = redis.call('HGET', KEYS[1], ARGV[1])
if not digest then return 0 end
redis.call('HDEL', KEYS[1], ARGV[1])
return redis.call('HDEL', KEYS[2], digest)
"""


class ApiKey(msgspec.Struct):
    name: str
    created: float
    models: tuple[str, ...] | None = None


class ApiKeys:
    def __init__(self, redis: GatewayRedis, internal_key: str, required: bool) -> None:
        if not internal_key:
            raise ValueError("The gateway's internal key must not be empty.")
        self._redis = redis.client
        self._names, self._keys = f"{redis.prefix}key-names", f"{redis.prefix}keys"
        self._internal = _digest(internal_key)
        self._required = required
        self._trusted: dict[str, tuple[float, ApiCaller]] = {}

    async def identify(self, headers: dict[str, str]) -> ApiCaller:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        token = token or headers.get("x-api-key", "").strip()  # Anthropic's clients may use this.
        digest = _digest(token)
        if hmac.compare_digest(digest, self._internal):
            user, agent = (unquote(headers.get(f"x-roost-{x}", "")) for x in ("user", "agent"))
            payers = filter(None, map(unquote, headers.get("x-roost-payers", "").split(",")))
            return ApiCaller(AGENTS, user or None, agent or None, payers=tuple(payers))
        if token.startswith(PREFIX):
            if caller := await self._find(digest):
                return caller
            raise ModelError("This key is unknown or revoked.", status=401, code="invalid_api_key")
        if self._required:
            text = "Send a gateway key as a bearer token. `roost gateway keys create` makes one."
            raise ModelError(text, status=401, code="invalid_api_key")
        # Without this, any page that the developer visits could spend the providers' keys.
        if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
            raise ModelError("A page on another site needs a key.", status=403, code="forbidden")
        return ApiCaller(ANONYMOUS)

    async def create(self, name: str, models: list[str] | None) -> str | None:
        """Return the new key, or `None` if the name is taken."""
        if name in (AGENTS, ANONYMOUS):
            return None
        token = PREFIX + secrets.token_urlsafe(32)
        key = msgspec.json.encode(
            ApiKey(name, time.time(), None if models is None else tuple(models))
        )
        made = await self._redis.eval(CREATE, 2, self._names, self._keys, name, _digest(token), key)
        return token if made else None

    async def revoke(self, name: str) -> bool:
        revoked = await self._redis.eval(REVOKE, 2, self._names, self._keys, name)
        self._trusted.clear()
        return bool(revoked)

    async def all(self) -> list[ApiKey]:
        keys = [
            msgspec.json.decode(key, type=ApiKey) for key in await self._redis.hvals(self._keys)
        ]
        return sorted(keys, key=lambda key: key.name)

    async def _find(self, digest: str) -> ApiCaller | None:
        now = time.monotonic()
        if (trusted := self._trusted.get(digest)) and now < trusted[0]:
            return trusted[1]
        try:
            stored = await self._redis.hget(self._keys, digest)
        except REDIS_ERRORS:
            raise unavailable("The gateway cannot reach Redis to check the key.") from None
        if stored is None:
            return None
        key = msgspec.json.decode(stored, type=ApiKey)
        caller = ApiCaller(key.name, models=key.models)
        self._trusted[digest] = (now + TRUST_SECONDS, caller)
        return caller


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
