"""`GitHub`: sign-in with a GitHub account. GitHub speaks OAuth, but not OpenID Connect."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from actors.auth.fetch import AccessDenied, fetch_json, secure_url
from actors.auth.oauth import Allow, Attempt, Endpoints, OAuth
from actors.auth.provider import Claims, checked_roles, roles_in
from actors.errors import Unavailable
from actors.security.access import User
from actors.security.secrets import Secret


class GitHub(OAuth):
    """A GitHub OAuth app or GitHub App. Any GitHub account can sign in, unless `allow` says no.

    A user's id is GitHub's number, since a login can pass to someone else.
    """

    def __init__(
        self,
        client_id: Secret | str,
        client_secret: Secret | str,
        *,
        scopes: Sequence[str] = ("user:email",),
        roles: Callable[[Claims], Sequence[str]] = lambda claims: (),
        allow: Allow | None = None,
        params: Mapping[str, str | None] | None = None,
        url: str = "https://github.com",
        name: str = "github",
    ) -> None:
        super().__init__(client_id, client_secret, scopes, allow, params)
        self.name = name
        self._url = secure_url(url, "GitHub's url").rstrip("/")
        is_cloud = self._url == "https://github.com" or self._url.endswith(".ghe.com")
        self._api = self._url.replace("://", "://api.") if is_cloud else f"{self._url}/api/v3"
        checked_roles(roles)
        self._roles = roles

    async def _endpoints(self) -> Endpoints:
        base = f"{self._url}/login/oauth"
        return Endpoints(f"{base}/authorize", f"{base}/access_token", takes_basic_auth=False)

    async def _user(self, attempt: Attempt, answer: dict[str, Any]) -> User:
        bearer = f"Bearer {answer['access_token']}"
        profile = await fetch_json(f"{self._api}/user", authorization=bearer)
        if type(profile.get("id")) is not int:
            raise Unavailable("GitHub's profile of the user has no id.")
        claims = {key: profile.get(key) for key in ("id", "login", "name", "email", "avatar_url")}
        claims["email"] = claims["email"] or await self._private_email(bearer)
        return User(str(profile["id"]), roles_in(claims, self._roles), claims)

    async def _private_email(self, bearer: str) -> str | None:
        url = f"{self._api}/user/emails?per_page=100"
        try:
            emails = await fetch_json(url, list[dict[str, Any]], authorization=bearer)
        except AccessDenied:  # The app has neither the scope nor the permission.
            return None
        primary = next((each for each in emails if each.get("primary")), {})
        return primary.get("email") if primary.get("verified") else None
