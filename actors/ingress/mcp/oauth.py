"""The OAuth 2.1 routes by which MCP clients get tokens for the app's MCP servers."""

from html import escape
from typing import Any

from fastapi import APIRouter, Request, Response
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.provider import construct_redirect_uri
from mcp.server.auth.settings import ClientRegistrationOptions
from starlette.datastructures import FormData

from actors.app import App
from actors.errors import InvalidInput, NotFound
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.auth.login_pages import page
from actors.ingress.auth.request_context import public_url
from actors.ingress.base_path import base_path
from actors.ingress.mcp import consent
from actors.ingress.mcp.authorization_server import AuthorizationServer
from actors.ingress.mcp.clients import AUTH_METHODS, Clients, with_usable_auth_method
from actors.ingress.mcp.mount import RESOURCE_METADATA
from actors.ingress.mcp.tokens import Tokens


def routes(app: App, access_control: AccessControl, tokens: Tokens) -> APIRouter:
    router, clients = APIRouter(include_in_schema=False), Clients(access_control.settings)
    router.include_router(consent.routes(access_control, tokens))

    def server_for(request: Request, form: FormData | None = None) -> AuthorizationServer:
        access_control.quotas.bucket(None, request.scope).spend()
        base, settings = public_url(request.scope), access_control.settings.mcp
        return AuthorizationServer(base, form or {}, app.mcp, clients, tokens, settings)

    @router.get(RESOURCE_METADATA + "{path:path}")
    async def describe_resource(request: Request, path: str) -> dict[str, Any]:
        path = next(iter(app.mcp)) if not path and len(app.mcp) == 1 else path.removesuffix("/")
        if path not in app.mcp:
            raise NotFound("There is no MCP server at that path.")
        base = public_url(request.scope)
        return {
            "resource": base + path,
            "authorization_servers": [base],
            "bearer_methods_supported": ["header"],
            "resource_name": app.mcp[path].kind,
        }

    @router.get("/.well-known/oauth-authorization-server")
    async def describe_server(request: Request) -> dict[str, Any]:
        base = public_url(request.scope)
        return {
            "issuer": base,
            "authorization_endpoint": f"{base}/oauth/authorize",
            "token_endpoint": f"{base}/oauth/token",
            "registration_endpoint": f"{base}/oauth/register",
            "revocation_endpoint": f"{base}/oauth/revoke",
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }

    @router.get("/oauth/authorize")
    async def authorize(request: Request, client_id: str = "") -> Response:
        server = server_for(request)
        if client_id.startswith("https://"):
            try:
                await clients.published_at(client_id)
            except InvalidInput as error:  # The SDK would say only that the client is unknown.
                return page("This client cannot sign in", f"<p>{escape(str(error))}</p>", 400)
        response: Response = await AuthorizationHandler(server).handle(request)
        location = response.headers.get("location")
        if location and location.startswith(consent.PATH):
            response.headers["location"] = base_path(request.scope) + location
        elif location:
            issuer = public_url(request.scope)
            response.headers["location"] = construct_redirect_uri(location, iss=issuer)
        return response

    @router.post("/oauth/register")
    async def register(request: Request) -> Response:
        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": with_usable_auth_method(await request.body())}

        handler = RegistrationHandler(server_for(request), ClientRegistrationOptions(enabled=True))
        return await handler.handle(Request(request.scope, receive))

    @router.post("/oauth/token")
    async def token(request: Request) -> Response:
        server = server_for(request, await request.form())
        response: Response = await TokenHandler(server, ClientAuthenticator(server)).handle(request)
        return response

    @router.post("/oauth/revoke")
    async def revoke(request: Request) -> Response:
        server = server_for(request)
        return await RevocationHandler(server, ClientAuthenticator(server)).handle(request)

    return router
