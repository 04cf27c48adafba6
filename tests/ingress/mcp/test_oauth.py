"""An app with sign-in as the OAuth server of its MCP mounts."""

import base64
import hashlib
import time
from urllib.parse import urlencode

import httpx2
import pytest
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp

from actors import App, GitHub, McpAgent, McpContext, Owner, tool
from actors.features.mcp_client import guard
from actors.ingress.mcp import response, tokens
from tests.support.identity import ScriptedProvider, query_of
from tests.support.mcp_clients import (
    AUTH,
    ERAS,
    KEYS,
    RawSession,
    browse,
    hidden_field,
    http_client,
    sdk_client,
    text_of,
)

BACK = "http://127.0.0.1:1/back"
VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:-1]


class Me(McpAgent):
    access = Owner()

    @tool
    def who(self) -> str:
        return self.caller.user.id

    @tool
    async def upstream(self, context: McpContext) -> str:
        return await context.user.token("github")


def app_with(auth):
    return App([Me], mcp={"/mcp": Me, "/other": Me}, auth=auth)


@pytest.fixture
async def roost(serve_on_port):
    return await serve_on_port(app_with(AUTH), production=True)


@pytest.fixture
def browser_of(roost, exits):
    async def signed_in(user):
        browser = await exits.enter_async_context(http_client(base_url=roost.url))
        await browser.post("/auth/login", data={"token": KEYS[user]}, headers={"origin": roost.url})
        return browser

    return signed_in


class Flow:
    """An OAuth client by hand."""

    def __init__(self, roost, http, browser):
        self.url, self.http, self.browser = roost.url, http, browser

    async def register(self, **changes):
        metadata = {"redirect_uris": [BACK], "token_endpoint_auth_method": "none"} | changes
        answer = await self.http.post("/oauth/register", json=metadata)
        self.id = answer.json().get("client_id")
        return answer

    def authorize_url(self, **changes):
        query = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": BACK,
            "state": "s&1",
        }
        query |= {"code_challenge": CHALLENGE, "code_challenge_method": "S256"}
        query |= {"resource": f"{self.url}/mcp"} | changes
        return f"/oauth/authorize?{urlencode({k: v for k, v in query.items() if v is not None})}"

    async def authorize(self, decision="allow", **changes):
        answer = await browse(self.browser, self.authorize_url(**changes), decision)
        return query_of(answer.headers["location"])

    async def exchange(self, code, **changes):
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": VERIFIER}
        return await self._token(form | {"redirect_uri": BACK} | changes)

    async def refresh(self, token, **changes):
        return await self._token({"grant_type": "refresh_token", "refresh_token": token} | changes)

    async def tokens(self):
        return await self.exchange((await self.authorize())["code"])

    async def status(self, token, path="/mcp"):
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "", "version": ""},
        }
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        headers = {"authorization": f"Bearer {token}"}
        return (await self.http.post(path, json=message, headers=headers)).status_code

    async def _token(self, form):
        return (await self.http.post("/oauth/token", data={"client_id": self.id} | form)).json()


@pytest.fixture
async def flow(roost, browser_of):
    async with http_client(base_url=roost.url) as http:
        flow = Flow(roost, http, await browser_of("ada"))
        await flow.register()
        yield flow


def python_auth(url, sign_in):
    async def authorize(auth, challenge):
        request = await auth.start_authorization(challenge)
        await auth.finish_authorization((await sign_in(request.url)).headers["location"])

    back = "http://127.0.0.1:1/back/{issuer_hash}"
    app = OAuthApp(
        "Test", store=InMemoryOAuthStore(), redirect_uri=back, authorization_handler=authorize
    )
    return app.auth(url, user_id="me")


@pytest.mark.parametrize("mode", ERAS)
async def test_the_python_client_signs_in_and_refreshes(roost, browser_of, mode):
    browser, url = await browser_of("bob"), f"{roost.url}/mcp"
    auth = python_auth(url, lambda page: browse(browser, page))
    async with sdk_client(url, None, auth=auth, mode=mode) as client:
        assert text_of(await client.call_tool("who")) == "bob"
        await roost.restart()
        await auth.refresh()
        assert text_of(await client.call_tool("who")) == "bob"
    assert await auth.delete_tokens()


async def test_a_tool_can_use_the_upstream_token(serve_on_port):
    async def through_github(page):
        to_github = await browser.get(page)
        while not to_github.headers["location"].startswith(github.url):
            to_github = await browser.send(to_github.next_request)
        return await browse(browser, github.approve(to_github.headers["location"]))

    async with ScriptedProvider().running() as github, http_client() as browser:
        github.profile = {"id": 7, "login": "ada"}
        roost = await serve_on_port(
            app_with(GitHub("client", "secret", url=github.url)), production=True
        )
        url = f"{roost.url}/mcp"
        async with sdk_client(url, None, auth=python_auth(url, through_github)) as client:
            assert text_of(await client.call_tool("upstream")) == "upstream-1"


async def test_a_token_works_only_at_its_own_server(flow):
    code = (await flow.authorize())["code"]
    assert (await flow.exchange(code, resource=f"{flow.url}/other"))["error"] == "invalid_target"
    issued = await flow.exchange(code, resource=f"{flow.url}/mcp")
    statuses = [
        await flow.status(issued["access_token"], p) for p in ("/mcp", "/other", "/agents/me/ada")
    ]
    assert statuses == [200, 401, 401]
    for other in (issued["refresh_token"], code, issued["access_token"][:-2], "roost_mcp_\x7e"):
        assert await flow.status(other) == 401
    for resource in ("https://other.example/mcp", None):
        assert (await flow.authorize(resource=resource))["error"] == "invalid_target"


async def test_a_code_needs_its_verifier_and_client_and_works_once(flow):
    answer = await flow.authorize()
    assert (answer["state"], answer["iss"]) == ("s&1", flow.url)
    own, other = flow.id, (await flow.register()).json()["client_id"]
    flow.id = own
    for wrong in {"code_verifier": "w" * 43}, {"client_id": other}, {"redirect_uri": f"{BACK}2"}:
        assert "error" in await flow.exchange(answer["code"], **wrong)
    issued = await flow.exchange(answer["code"])
    assert await flow.status(issued["access_token"]) == 200
    assert (await flow.exchange(answer["code"]))["error"] == "invalid_grant"
    assert await flow.status(issued["access_token"]) == 401
    for weak in {"code_challenge": None}, {"code_challenge_method": "plain"}:
        refused = await flow.authorize(**weak)
        assert (refused["error"], refused["iss"]) == ("invalid_request", flow.url)


async def test_refresh_tokens_rotate_and_a_reused_one_ends_the_grant(flow):
    first, unrelated = await flow.tokens(), await flow.tokens()
    second = await flow.refresh(first["refresh_token"])
    assert await flow.status(second["access_token"]) == 200
    assert (await flow.refresh(first["refresh_token"]))["error"] == "invalid_grant"
    assert (await flow.refresh(second["refresh_token"]))["error"] == "invalid_grant"
    assert [await flow.status(each["access_token"]) for each in (second, unrelated)] == [401, 200]


async def test_a_client_may_refresh_with_the_scope_that_it_signed_in_with(flow):
    issued = await flow.exchange((await flow.authorize(scope="openid mcp"))["code"])
    renewed = await flow.refresh(issued["refresh_token"], scope="openid mcp")
    assert await flow.status(renewed["access_token"]) == 200


async def test_codes_and_access_tokens_expire(flow, monkeypatch):
    code, issued, now = (await flow.authorize())["code"], await flow.tokens(), time.time()
    monkeypatch.setattr(tokens, "time", type("Later", (), {"time": lambda: now + 3601}))
    assert await flow.status(issued["access_token"]) == 401
    assert (await flow.exchange(code))["error"] == "invalid_grant"
    assert "access_token" in await flow.refresh(issued["refresh_token"])


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
async def test_revoking_either_token_ends_both_and_open_streams(flow, monkeypatch, kind):
    monkeypatch.setattr(response, "KEEP_ALIVE_SECONDS", 0.05)
    issued, own = await flow.tokens(), flow.id
    await flow.register()
    await flow.http.post("/oauth/revoke", data={"client_id": flow.id, "token": issued[kind]})
    session = RawSession(flow.http, "/mcp")
    session.headers["authorization"] = f"Bearer {issued['access_token']}"
    async with (await session.open()).stream() as stream:
        await flow.http.post("/oauth/revoke", data={"client_id": own, "token": issued[kind]})
        assert [event async for event in stream] == []
    assert await flow.status(issued["access_token"]) == 401
    assert (await flow.refresh(issued["refresh_token"], client_id=own))["error"] == "invalid_grant"


async def test_a_grant_ends_with_the_sign_in_behind_it(flow):
    issued = await flow.tokens()
    await flow.browser.post("/auth/logout", headers={"origin": flow.url})
    assert await flow.status(issued["access_token"]) == 401
    assert (await flow.refresh(issued["refresh_token"]))["error"] == "invalid_grant"


async def test_consent_is_the_signed_in_users_own(flow, browser_of):
    await flow.register(client_name="<script>Evil")
    page = await flow.browser.get(flow.authorize_url(), follow_redirects=True)
    assert "&lt;script&gt;Evil" in page.text and "this computer (127.0.0.1:1)" in page.text
    assert page.headers["x-frame-options"] == "DENY"
    form = {"request": hidden_field(page), "decision": "allow"}
    for browser in (await browser_of("bob"), flow.http):
        assert (await browser.post("/oauth/consent", data=form)).status_code == 400
    unseen = form | {"request": query_of(page.url)["request"]}
    assert (await flow.browser.post("/oauth/consent", data=unseen)).status_code == 400
    assert (await flow.http.get(page.url)).headers["location"].startswith("/auth/login?next=")
    assert await flow.authorize("deny") == {
        "error": "access_denied",
        "state": "s&1",
        "iss": flow.url,
    }


async def test_codes_go_only_where_the_client_registered(flow):
    assert "code" in await flow.authorize(redirect_uri="http://127.0.0.1:2/back")
    for uri in ("https://evil.example/back", f"{BACK}/more", "http://evil.example:1/back"):
        assert (await flow.browser.get(flow.authorize_url(redirect_uri=uri))).status_code == 400
    for uri in ("javascript:alert(1)", "http://a.example/back", "https://a.example/#x"):
        assert (await flow.register(redirect_uris=[uri])).json()["error"] == "invalid_redirect_uri"
    assert (await flow.register(client_name="x" * 5000)).status_code == 400
    assert (await flow.register(redirect_uris=["cursor://app/back"])).status_code == 201


async def test_a_client_with_a_secret_needs_it(flow):
    registered = await flow.register(token_endpoint_auth_method="client_secret_post")
    code = (await flow.authorize())["code"]
    assert (await flow.exchange(code, client_secret="wrong"))["error"] == "invalid_client"
    assert "access_token" in await flow.exchange(
        code, client_secret=registered.json()["client_secret"]
    )


async def test_a_client_may_be_known_by_its_published_metadata(flow, monkeypatch):
    published, fetched = "https://client.example/oauth.json", []

    async def resolve(host, port):
        return ["93.184.216.34" if host == "client.example" else "10.0.0.5"]

    def answer(request):
        fetched.append(request.url.host)
        return httpx2.Response(200, json={"client_id": published, "redirect_uris": [BACK]})

    monkeypatch.setattr(guard, "resolve", resolve)
    monkeypatch.setattr(guard, "network", lambda: httpx2.MockTransport(answer))
    flow.id = published
    assert await flow.status((await flow.tokens())["access_token"]) == 200
    for id in ("https://client.example/another.json", "https://inner.example/oauth.json"):
        assert (await flow.browser.get(flow.authorize_url(client_id=id))).status_code == 400
    assert fetched == ["93.184.216.34"] * 2


@pytest.fixture
def publish(flow, monkeypatch):
    """Serves the client's metadata on loopback, as if from the https URL that is its id."""

    def publish(headers=None, **fields):
        flow.id = "https://client.example/oauth.json"
        document = {"client_id": flow.id, "redirect_uris": [BACK], **fields}
        network = httpx2.MockTransport(
            lambda _: httpx2.Response(200, json=document, headers=headers)
        )
        monkeypatch.setattr(guard, "network", lambda: network)

    async def addresses(self, url):
        return ["127.0.0.1"]

    monkeypatch.setattr(guard.AddressGuard, "addresses", addresses)
    return publish


PREFERS_KEYS = {"token_endpoint_auth_method": "private_key_jwt"}
AS_CHATGPT = PREFERS_KEYS | {"token_endpoint_auth_methods_supported": ["none", "private_key_jwt"]}


async def test_a_client_that_prefers_signed_assertions_signs_in_as_a_public_one(flow, publish):
    publish(**AS_CHATGPT, jwks_uri="https://client.example/jwks.json")
    issued = await flow.tokens()
    assert await flow.status((await flow.refresh(issued["refresh_token"]))["access_token"]) == 200
    assert (await flow.register(**AS_CHATGPT)).json()["token_endpoint_auth_method"] == "none"


async def test_a_client_that_cannot_be_public_is_told_so(flow, publish):
    publish(**PREFERS_KEYS)
    page = await flow.browser.get(flow.authorize_url())
    assert (page.status_code, "auth method &quot;none&quot;" in page.text) == (400, True)


@pytest.mark.parametrize(("rule", "status"), [("no-store", 400), ("max-age=60", 302)])
async def test_a_clients_metadata_is_kept_only_as_long_as_it_allows(flow, publish, rule, status):
    publish({"cache-control": rule})
    assert "code" in await flow.authorize()
    publish(redirect_uris=["https://client.example/moved"])
    assert (await flow.browser.get(flow.authorize_url())).status_code == status


async def test_the_resources_scheme_and_host_may_be_in_upper_case(flow):
    await flow.register()
    assert "code" in await flow.authorize(resource=f"{flow.url.upper()}/mcp")
    assert "code" not in await flow.authorize(resource=f"{flow.url}/MCP")
