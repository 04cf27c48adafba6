"""Sign-in in a browser, by OAuth's authorization code flow with PKCE."""

import base64
import hashlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from actors.auth.fetch import fetch_json
from actors.auth.provider import AuthProvider, Claims, require_function, reveal
from actors.errors import Forbidden, SetupError, Unauthorized
from actors.observability.masking import hide
from actors.security.access import User
from actors.security.secrets import Secret

Allow = Callable[[Claims], bool]

_FIXED_PARAMS = {
    *("response_type", "response_mode", "client_id", "redirect_uri", "scope", "state", "nonce"),
    *("code_challenge", "code_challenge_method"),
}


class Attempt(msgspec.Struct, array_like=True):
    """One sign-in, from when the browser leaves until it comes back."""

    state: str
    verifier: str
    nonce: str
    redirect_uri: str
    next: str
    expires: float


class Grant(msgspec.Struct, array_like=True):
    access_token: str
    refresh_token: str | None
    expires: float


class Endpoints(NamedTuple):
    authorize: str
    token: str
    takes_basic_auth: bool


class OAuth(AuthProvider, ABC):
    def __init__(
        self,
        client_id: Secret | str,
        client_secret: Secret | str | None,
        scopes: Sequence[str],
        allow: Allow | None,
        params: Mapping[str, str | None] | None,
    ) -> None:
        if not client_id:
            raise SetupError(f"{type(self).__name__} needs a client_id.")
        require_function(allow, "allow")
        self._params = dict(params or {})
        if fixed := _FIXED_PARAMS & self._params.keys():
            raise SetupError(f"Roost sets {min(fixed)} itself, so it cannot be in params=.")
        self._client_id = client_id
        self._client_secret = client_secret
        self._scopes = scopes.split() if isinstance(scopes, str) else list(scopes)
        self._allow = allow

    async def login_url(self, attempt: Attempt) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(attempt.verifier.encode()).digest())
        query: dict[str, str | None] = {
            "response_type": "code",
            "client_id": reveal(self._client_id),
            "redirect_uri": attempt.redirect_uri,
            "scope": " ".join(self._scopes),
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
            **await self._own_params(),
            **self._params,
        }
        given = {name: value for name, value in query.items() if value is not None}
        url = (await self._endpoints()).authorize
        return f"{url}{'&' if '?' in url else '?'}{urlencode(given)}"

    async def check_issuer(self, issuer: str) -> None:
        """Refuse a callback whose `iss` shows that the code is another provider's (RFC 9207)."""

    async def finish(self, attempt: Attempt, code: str) -> tuple[User, Grant]:
        answer, grant = await self._ask_for_token(
            grant_type="authorization_code",
            code=code,
            redirect_uri=attempt.redirect_uri,
            code_verifier=attempt.verifier,
        )
        return self._allowed(await self._user(attempt, answer)), grant

    async def refresh(self, refresh_token: str) -> Grant:
        _, grant = await self._ask_for_token(
            grant_type="refresh_token", refresh_token=refresh_token
        )
        grant.refresh_token = grant.refresh_token or refresh_token
        return grant

    async def _own_params(self) -> dict[str, str]:
        """What this provider needs in the URL of its sign-in page, beyond plain OAuth."""
        return {}

    @abstractmethod
    async def _endpoints(self) -> Endpoints: ...

    @abstractmethod
    async def _user(self, attempt: Attempt, answer: dict[str, Any]) -> User: ...

    def _allowed(self, user: User) -> User:
        if self._allow is not None and self._allow(user.claims) is not True:
            raise Forbidden("This account may not sign in to this app.")
        return user

    async def _ask_for_token(self, **form: str) -> tuple[dict[str, Any], Grant]:
        endpoints, client_id, basic = await self._endpoints(), reveal(self._client_id), None
        secret = reveal(self._client_secret or "")
        if secret and endpoints.takes_basic_auth:
            pair = f"{quote(client_id, safe='')}:{quote(secret, safe='')}"
            basic = f"Basic {base64.b64encode(pair.encode()).decode()}"
        else:
            form |= {"client_id": client_id} | ({"client_secret": secret} if secret else {})
        answer = await fetch_json(endpoints.token, form=form, authorization=basic)
        token, refresh = answer.get("access_token"), answer.get("refresh_token")
        if not isinstance(token, str):
            raise Unauthorized(f"The provider gave no token: {explain_refusal(answer)}")
        hide(token)
        seconds = str(answer.get("expires_in"))
        expires = time.time() + int(seconds) if seconds.isdecimal() else math.inf
        return answer, Grant(token, refresh if isinstance(refresh, str) else None, expires)


def explain_refusal(answer: Mapping[str, Any]) -> str:
    """The code and description of an OAuth error. Often only the description names the cause."""
    return f"{answer.get('error', '')!s:.100}. {answer.get('error_description', '')!s:.400}".strip()
