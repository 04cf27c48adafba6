"""Tokens for whoever holds the app's secret key. They work whatever `auth=` is."""

import time

from actors.auth.provider import AuthProvider, Identity
from actors.auth.tokens import JWT
from actors.security.access import User

PREFIX = "roost-operator."
METRICS_PREFIX = "roost-metrics."
_AUDIENCE = "roost operator"
_METRICS_AUDIENCE = "roost metrics"


def operator_token(secret_key: str, name: str, seconds: float) -> str:
    return PREFIX + _sign(secret_key, name, seconds, _AUDIENCE)


def metrics_token(secret_key: str, name: str, seconds: float) -> str:
    """A token that stands for no user, so it opens `/metrics` and nothing else."""
    return METRICS_PREFIX + _sign(secret_key, name, seconds, _METRICS_AUDIENCE)


async def check_metrics_token(secret_key: str, token: str) -> None:
    tokens = JWT(_signing_key(secret_key), audience=_METRICS_AUDIENCE)
    await tokens.claims_of(token.removeprefix(METRICS_PREFIX))


class Operator(AuthProvider):
    def __init__(self, secret_key: str) -> None:
        self._tokens = JWT(_signing_key(secret_key), audience=_AUDIENCE)

    async def verify(self, token: str) -> Identity | None:
        if not token.startswith(PREFIX):
            return None
        claims = await self._tokens.claims_of(token.removeprefix(PREFIX))
        return Identity(User(f"operator:{claims['sub']}", unrestricted=True), claims["exp"])


def _sign(secret_key: str, name: str, seconds: float, audience: str) -> str:
    import jwt

    claims = {"sub": name, "aud": audience, "exp": int(time.time() + seconds)}
    return jwt.encode(claims, _signing_key(secret_key), "HS256")


def _signing_key(secret_key: str) -> str:
    from actors.security.keyring import derive

    return derive(secret_key, "operator tokens").hex()
