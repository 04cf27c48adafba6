"""`OIDC`: sign-in with an OpenID Connect provider."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from actors.auth.dialects import Dialect, dialect_of
from actors.auth.fetch import AccessDenied, fetch_json, secure_url
from actors.auth.oauth import Allow, Attempt, Endpoints, OAuth
from actors.auth.provider import Claims, Identity, Roles, checked_roles, reveal
from actors.auth.tokens import ANY_TENANT, JWT, looks_like_jwt, unverified_claims
from actors.errors import SetupError, Unauthorized, Unavailable
from actors.security.access import User
from actors.security.secrets import Secret


class _Provider(NamedTuple):
    """What a discovery document says."""

    dialect: Dialect
    issuer: str
    endpoints: Endpoints
    userinfo: str | None
    audiences: list[str]
    id_tokens: JWT
    bearer_tokens: JWT
    sends_issuer: bool


class OIDC(OAuth):
    """Any OpenID Connect provider. Register `https://YOUR-APP/auth/callback` with it.

    Its JWTs also work as bearer tokens, if they are for `audience`, by default the client's id.
    `params` are added to the URL of the provider's sign-in page.
    """

    def __init__(
        self,
        issuer: str,
        client_id: Secret | str,
        client_secret: Secret | str | None = None,
        *,
        scopes: Sequence[str] = ("openid", "profile", "email"),
        audience: str | None = None,
        user_id: str = "sub",
        roles: Roles | None = None,
        allow: Allow | None = None,
        params: Mapping[str, str | None] | None = None,
        name: str = "oidc",
    ) -> None:
        super().__init__(client_id, client_secret, scopes, allow, params)
        self._scopes = list(dict.fromkeys(["openid", *self._scopes]))
        self.name = name
        self._issuer = secure_url(issuer, "OIDC's issuer").rstrip("/")
        self._audience = audience
        self._user_id = user_id
        self._roles = checked_roles(roles)
        self._providers: dict[str, _Provider] = {}

    async def verify(self, token: str) -> Identity | None:
        if not looks_like_jwt(token):
            return None
        dialect = (await self._discover()).dialect
        issuer = dialect.issuer_to_ask(self._issuer, unverified_claims(token))
        tokens = (await self._discover(issuer)).bearer_tokens
        claims = dialect.bearer_claims(await tokens.claims_of(token))
        return Identity(self._allowed(tokens.user_of(claims)), claims["exp"])

    async def check_issuer(self, issuer: str) -> None:
        provider = await self._discover()
        if not issuer and provider.sends_issuer:
            raise Unauthorized("The answer has no iss, though the provider says that it sends one.")
        if issuer and issuer != provider.issuer and ANY_TENANT not in provider.issuer:
            raise Unauthorized("The answer is from another provider than the one that was asked.")

    async def _endpoints(self) -> Endpoints:
        return (await self._discover()).endpoints

    async def _own_params(self) -> dict[str, str]:
        return (await self._discover()).dialect.login_params(self._scopes, self._audience)

    async def _user(self, attempt: Attempt, answer: dict[str, Any]) -> User:
        provider, client_id = await self._discover(), reveal(self._client_id)
        claims = await provider.id_tokens.claims_of(str(answer.get("id_token")))
        if claims.pop("nonce", None) != attempt.nonce or claims.get("azp", client_id) != client_id:
            raise Unauthorized("The provider's ID token is for another sign-in.")
        # Some providers give the profile or the roles only in one of these two places.
        token = answer["access_token"]
        claims = _filled_in(claims, await _userinfo(provider, token, claims.get("sub")))
        claims = _filled_in(claims, _access_token_claims(provider, token))
        return provider.id_tokens.user_of(claims)

    async def _discover(self, issuer: str | None = None) -> _Provider:
        issuer = issuer or self._issuer
        if issuer not in self._providers:
            document = await fetch_json(f"{issuer}/.well-known/openid-configuration")
            self._providers.setdefault(issuer, self._read(issuer, document))
        return self._providers[issuer]

    def _read(self, asked: str, document: dict[str, Any]) -> _Provider:
        def url(name: str) -> str:
            return secure_url(document.get(name), f"The provider's {name}")

        dialect, issuer, client_id = dialect_of(document), url("issuer"), reveal(self._client_id)
        if issuer.rstrip("/") != asked and not dialect.names_itself_otherwise:
            raise SetupError(f"The provider calls itself {issuer}, not {asked}.")
        audiences = [self._audience] if self._audience else dialect.audiences(client_id)
        id_tokens, bearer_tokens = (
            JWT(
                jwks_url=url("jwks_uri"),
                issuer=dialect.issuers(issuer),
                audience=audience,
                user_id=self._user_id,
                roles=self._roles,
            )
            for audience in ([client_id], audiences)
        )
        methods = document.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        basic = "client_secret_basic" in methods
        endpoints = Endpoints(url("authorization_endpoint"), url("token_endpoint"), basic)
        userinfo = url("userinfo_endpoint") if document.get("userinfo_endpoint") else None
        sends_issuer = document.get("authorization_response_iss_parameter_supported") is True
        return _Provider(
            dialect, issuer, endpoints, userinfo, audiences, id_tokens, bearer_tokens, sends_issuer
        )


async def _userinfo(provider: _Provider, access_token: str, subject: object) -> Claims:
    if provider.userinfo is None:
        return {}
    try:
        profile = await fetch_json(provider.userinfo, authorization=f"Bearer {access_token}")
        if profile.get("sub") != subject:
            raise Unauthorized("The provider's profile is of another user.")
    except AccessDenied:  # The token is for some other API, which the app's scopes name.
        return {}
    except (Unauthorized, Unavailable):
        if provider.dialect.has_reliable_userinfo:
            raise
        return {}
    return profile


def _access_token_claims(provider: _Provider, access_token: str) -> Claims:
    """The token came straight from the provider, with the ID token, so it needs no checking.

    Its roles count only if it is for this app, as an admin of another API is none here.
    """
    claims = unverified_claims(access_token)
    named = claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]
    is_own = any(audience in named for audience in provider.audiences)
    return claims if is_own else provider.dialect.role_claims(claims)


def _filled_in(claims: Claims, more: Claims) -> Claims:
    """Add the claims that are missing. One address's being verified says nothing of another."""
    if claims.get("email", more.get("email")) != more.get("email"):
        more = _without_verification(more)
    if "email" not in claims and "email" in more:
        claims = _without_verification(claims)
    return more | claims


def _without_verification(claims: Claims) -> Claims:
    return {name: claims[name] for name in claims.keys() - {"email_verified", "xms_edov"}}
