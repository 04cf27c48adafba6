"""Signing keys, and a scripted identity provider for the cases that a real one will not produce."""

import base64
import contextlib
import hashlib
import html
import time
from urllib.parse import parse_qsl, urlsplit

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from actors import Agent, Owner, rpc

SHARED_KEY = "a-shared-key-that-is-long-enough-for-hs256"
ISSUER, AUDIENCE = "https://issuer.example", "my-app"


class Inbox(Agent):
    access = Owner()

    @rpc
    def who(self):
        return [self.name, self.caller.user.id, list(self.caller.user.roles)]

    @rpc
    async def upstream(self, provider: str):
        return await self.caller.user.token(provider)

    def on_request(self, request):
        return self.who()


def claims(**changes):
    usual = {"sub": "ada", "iss": ISSUER, "aud": AUDIENCE, "exp": time.time() + 600}
    return {name: value for name, value in (usual | changes).items() if value is not None}


def signed(**changes):
    return jwt.encode(claims(**changes), SHARED_KEY, "HS256")


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def query_of(url):
    return dict(parse_qsl(urlsplit(str(url)).query))


class Key:
    def __init__(self, name):
        self.name = name
        self._private = ec.generate_private_key(ec.SECP256R1())
        public = self._private.public_key()
        self.jwk = jwt.algorithms.ECAlgorithm.to_jwk(public, as_dict=True) | {"kid": name}
        self.pem = public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    def sign(self, **changes):
        return jwt.encode(claims(**changes), self._private, "ES256", {"kid": self.name})


class ScriptedProvider:
    """Speaks as an OIDC provider and as GitHub Enterprise Server."""

    def __init__(self):
        self.keys = [Key("first")]
        self.is_up = True
        self.key_fetches = 0
        self.id_claims, self.profile, self.token_fields = {}, {"sub": "ada"}, {}
        self.token_requests = []
        self._asked = None

    @contextlib.asynccontextmanager
    async def running(self):
        app = web.Application()
        app.router.add_get("/.well-known/openid-configuration", self._describe)
        app.router.add_get("/keys", self._list_keys)
        app.router.add_get("/login/oauth/authorize", self._ask)
        app.router.add_post("/login/oauth/access_token", self._give_token)
        app.router.add_get("/api/v3/user", self._give_profile)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    def approve(self, login_url):
        """Where the provider sends the browser back to."""
        self._asked = query_of(login_url)
        return f"{self._asked['redirect_uri']}?code=the-code&state={self._asked['state']}"

    async def _ask(self, request):
        link = f'<a href="{html.escape(self.approve(request.url))}">Authorize</a>'
        return web.Response(text=link, content_type="text/html")

    async def _describe(self, request):
        paths = {
            "issuer": "",
            "jwks_uri": "/keys",
            "authorization_endpoint": "/login/oauth/authorize",
            "token_endpoint": "/login/oauth/access_token",
            "userinfo_endpoint": "/api/v3/user",
        }
        return web.json_response({name: self.url + path for name, path in paths.items()})

    async def _list_keys(self, request):
        self.key_fetches += 1
        keys = ["junk", {"kty": "unknown"}, *(key.jwk for key in self.keys)]
        return web.json_response({"keys": keys}, status=200 if self.is_up else 500)

    async def _give_token(self, request):
        self.token_requests.append(form := dict(await request.post()))
        if form["grant_type"] == "authorization_code":
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            if (form["code"], challenge) != ("the-code", self._asked["code_challenge"]):
                return web.json_response({"error": "bad_verification_code"})
        usual = {"iss": self.url, "aud": "client", "nonce": self._asked["nonce"]}
        answer = {
            "access_token": f"upstream-{len(self.token_requests)}",
            "id_token": self.keys[0].sign(**usual | self.id_claims),
        }
        return web.json_response(answer | self.token_fields)

    async def _give_profile(self, request):
        assert request.headers["authorization"].startswith("Bearer upstream-")
        return web.json_response(self.profile)
