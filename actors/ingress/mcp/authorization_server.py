"""The OAuth authorization server behind the MCP SDK's request handlers."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    TokenError,
)
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl

from actors.features.mcp_server.grants import Grants
from actors.ingress.mcp import consent, tokens
from actors.ingress.mcp.clients import Clients
from actors.ingress.mcp.tokens import Kind, Token, Tokens
from actors.security.hashing import short_hash
from actors.settings import McpSettings

_UNUSED_GRANT_SECONDS = 30 * 24 * 3600

_Client = OAuthClientInformationFull


@dataclass
class AuthorizationServer(
    OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]
):
    """Serves one request. `base` is the app's URL, and `form` has the request's parameters."""

    base: str
    form: Mapping[str, Any]
    mounts: Collection[str]
    clients: Clients
    issued: Tokens
    settings: McpSettings
    _client: _Client | None = None

    async def get_client(self, client_id: str) -> _Client | None:
        self._client = await self.clients.find(client_id)
        return self._client

    async def register_client(self, client_info: _Client) -> None:
        self.clients.register(client_info)

    async def authorize(self, client: _Client, params: AuthorizationParams) -> str:
        mounts = self._mounts_named(params.resource)
        if len(mounts) != 1:
            urls = ", ".join(self.base + path for path in self.mounts)
            raise AuthorizeError("invalid_target", f"resource must be one of: {urls}")
        return consent.url_for(client, params, mounts[0])

    async def load_authorization_code(
        self, client: _Client, authorization_code: str
    ) -> AuthorizationCode | None:
        if not (token := _read_for(client, authorization_code, "code")):
            return None
        return AuthorizationCode(
            code=authorization_code,
            scopes=[],
            expires_at=token.expires,
            client_id=client.client_id,
            code_challenge=token.challenge,
            redirect_uri=AnyUrl(token.redirect_uri),
            redirect_uri_provided_explicitly=token.redirect_uri_given,
        )

    async def exchange_authorization_code(
        self, client: _Client, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return await self._exchange(_read_for(client, authorization_code.code, "code"))

    async def load_refresh_token(self, client: _Client, refresh_token: str) -> RefreshToken | None:
        if not _read_for(client, refresh_token, "refresh"):
            return None
        # Any scope is accepted at sign-in, and some clients repeat theirs here.
        scopes = str(self.form.get("scope", "")).split()
        return RefreshToken(token=refresh_token, client_id=client.client_id, scopes=scopes)

    async def exchange_refresh_token(
        self, client: _Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return await self._exchange(_read_for(client, refresh_token.token, "refresh"))

    async def load_access_token(self, token: str) -> AccessToken | None:
        """The SDK calls this only to revoke a token, after `get_client` has found the caller."""
        if self._client and _read_for(self._client, token, "access"):
            return AccessToken(token=token, client_id=self._client.client_id, scopes=[])
        return None

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        kind: Kind = "access" if isinstance(token, AccessToken) else "refresh"
        if read := tokens.read(token.token, kind):
            await self.issued.revoke(read)

    def _mounts_named(self, resource: Any) -> list[str]:
        if resource is None:
            return list(self.mounts)
        # The case of a URL's scheme and host means nothing.
        base, rest = str(resource)[: len(self.base)], str(resource)[len(self.base) :].rstrip("/")
        return [rest] if base.lower() == self.base.lower() and rest in self.mounts else []

    async def _exchange(self, token: Token | None) -> OAuthToken:
        if token and token.mount not in self._mounts_named(self.form.get("resource")):
            raise TokenError("invalid_target", "The grant is for another resource.")
        if not token or not await self.issued.principal_for(token):
            raise TokenError("invalid_grant", "The grant, or the user's sign-in, has ended.")
        now, lasts = time.time(), self.settings.access_token_seconds
        ends = now + _UNUSED_GRANT_SECONDS
        if not await token.grants.call(Grants.rotate, token.grant, token.generation, ends):
            self.issued.forget(token)
            raise TokenError("invalid_grant", "This was used before, so the grant has ended.")
        refresh = Token(
            token.holder, token.grant, token.generation + 1, token.client, token.mount, ends
        )
        access = msgspec.structs.replace(refresh, expires=now + lasts)
        return OAuthToken(
            access_token=tokens.write(access, "access"),
            expires_in=lasts,
            refresh_token=tokens.write(refresh, "refresh"),
        )


def _read_for(client: _Client, text: str, kind: Kind) -> Token | None:
    token = tokens.read(text, kind)
    return token if token and token.client == short_hash(client.client_id) else None
