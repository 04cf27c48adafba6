import asyncio

import pytest

from actors import JWT, OIDC, ApiKeys, GitHub, Secret, User
from actors.errors import NotFound
from tests.support.identity import AUDIENCE, SHARED_KEY, Inbox, bearer, query_of, signed

ME = "/agents/inbox/@me"
PAGE = {"accept": "text/html"}


async def sign_in(roost, provider, http=None, **params):
    http = http or roost.http
    away = await http.get("/auth/login", params=params)
    return await http.get(provider.approve(away.headers["location"]))


async def test_github_signs_in_by_number_and_keeps_the_token_encrypted(serve_app, provider):
    provider.profile = {"id": 583231, "login": "octocat", "plan": {"name": "pro"}}

    def roles(claims):
        return ["ops"] if claims["id"] == 583231 else []

    roost = await serve_app(GitHub("client", "hush-hush", url=provider.url, roles=roles))
    back = await sign_in(roost, provider, next="/orders?page=2")

    assert back.headers["location"] == "/orders?page=2"
    assert provider.token_requests[0]["client_secret"] == "hush-hush"
    assert (await roost.http.get(ME)).json() == ["583231", "583231", ["ops"]]
    assert (await roost.http.get("/auth/me")).json()["claims"]["login"] == "octocat"
    client = await roost.connect(Inbox, "@me", user=User("583231"))
    assert await client.call("upstream", "github") == "upstream-1"
    stored = repr(roost.secrets.app_store.records)
    assert not any(text in stored for text in ("upstream-1", roost.http.cookies["roost-session"]))
    with pytest.raises(NotFound, match="has not signed in"):
        await User("someone").token("github")


async def test_an_expiring_upstream_token_is_renewed_once(serve_app, provider):
    provider.token_fields = {"expires_in": 1, "refresh_token": "first-refresh"}
    roost = await serve_app(OIDC(provider.url, "client"))
    await sign_in(roost, provider)

    provider.token_fields = {"expires_in": 3600, "refresh_token": "second-refresh"}
    tokens = await asyncio.gather(*(User("ada").token("oidc") for _ in range(5)))
    assert tokens == ["upstream-2"] * 5
    assert [form.get("refresh_token") for form in provider.token_requests] == [
        None,
        "first-refresh",
    ]


@pytest.mark.parametrize(
    "claims",
    [
        {"nonce": "other"},
        {"nonce": None},
        {"aud": "other"},
        {"azp": "other"},
        {"sub": "bo"},
        {"iss": "https://other.example"},
        {"exp": 1},
    ],
    ids=str,
)
async def test_a_wrong_id_token_signs_nobody_in(serve_app, provider, claims):
    provider.id_claims = claims
    roost = await serve_app(OIDC(provider.url, "client"))
    assert (await sign_in(roost, provider)).status_code == 401
    assert not roost.http.cookies


async def test_allow_keeps_other_accounts_out_by_browser_and_by_token(serve_app, provider):
    roost = await serve_app(
        OIDC(provider.url, "client", allow=lambda claims: claims["sub"] == "bo")
    )
    assert (await sign_in(roost, provider)).status_code == 403
    for name, status in (("ada", 403), ("bo", 200)):
        token = provider.keys[0].sign(sub=name, iss=provider.url, aud="client")
        assert (await roost.http.get(ME, headers=bearer(token))).status_code == status


async def test_a_callback_works_once_and_only_in_the_browser_that_began_it(serve_app, provider):
    roost = await serve_app(OIDC(provider.url, "client"))
    other = roost.http_as(None)
    await other.get("/auth/login")
    callback = provider.approve((await roost.http.get("/auth/login")).headers["location"])

    assert (await other.get(callback)).status_code == 401
    assert not provider.token_requests
    assert (await roost.http.get(callback)).status_code == 303
    assert (await roost.http.get(callback)).status_code == 401


async def test_the_providers_refusal_is_shown_as_text(serve_app, provider):
    roost = await serve_app(OIDC(provider.url, "client"))
    state = query_of((await roost.http.get("/auth/login")).headers["location"])["state"]
    page = await roost.http.get("/auth/callback", params={"state": state, "error": "<script>"})
    assert (page.status_code, "&lt;script&gt;" in page.text) == (401, True)


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("https://front.example/app", "https://front.example/app"),
        ("https://evil.example/", "/"),
        ("https://front.example.evil.example/", "/"),
        ("https://front.example@evil.example/", "/"),
        ("//evil.example", "/"),
        ("/\\evil.example", "/"),
        ("/\t/evil.example", "/"),
        ("javascript:alert(1)", "/"),
    ],
)
async def test_signing_in_leads_only_to_trusted_pages(serve_app, provider, wanted, expected):
    roost = await serve_app(
        OIDC(provider.url, "client"), allowed_origins=["https://front.example", "*"]
    )
    assert (await sign_in(roost, provider, next=wanted)).headers["location"] == expected


async def test_over_https_the_cookie_is_locked_to_the_host(serve_app, provider):
    roost = await serve_app(OIDC(provider.url, "client"), public_url="https://app.example")
    roost.http.base_url = "https://app.example"
    cookie = (await sign_in(roost, provider)).headers.get_list("set-cookie")[0]
    assert cookie.startswith("__Host-roost-session=")
    assert {"HttpOnly", "Secure", "SameSite=lax", "Path=/"} < set(cookie.split("; "))

    # A sibling domain can plant a cookie of the plain name.
    planted = {"cookie": cookie.partition(";")[0].removeprefix("__Host-")}
    assert (await roost.http.get(ME, headers=planted)).status_code == 401
    assert (await roost.http.get(ME)).status_code == 200


async def test_no_browser_signs_in_over_plain_http(serve_app, provider):
    roost = await serve_app(OIDC(provider.url, "client"), allowed_hosts=["app.example"])
    assert "HTTPS" in (await roost.http.get("http://app.example/auth/login")).json()["error"]


@pytest.mark.parametrize("ending", ["logout", "time"])
async def test_a_copied_cookie_ends_with_its_session(serve_app, provider, no_trust, ending):
    roost = await serve_app(OIDC(provider.url, "client"), session_hours=1)
    await sign_in(roost, provider)
    copy = {"cookie": f"roost-session={roost.http.cookies['roost-session']}"}
    assert (await roost.http.get(ME, headers=copy)).status_code == 200
    await (roost.http.post("/auth/logout") if ending == "logout" else roost.advance(3601))
    assert (await roost.http.get(ME, headers=copy)).status_code == 401


async def test_a_browser_signs_in_with_a_token_for_as_long_as_that_works(serve_app, no_trust):
    roost = await serve_app(ApiKeys({Secret("KEY"): User("ada")}))
    await roost.secrets.set("KEY", key := "k" * 20)
    login = (await roost.http.get("/_roost/", headers=PAGE)).headers["location"]
    assert 'name="token"' in (await roost.http.get(login)).text

    assert (await roost.http.post(login, data={"token": "wrong"})).status_code == 401
    assert (await roost.http.post(login, data={"token": key})).headers["location"] == "/_roost/"
    assert (await roost.http.get(ME)).status_code == 200
    await roost.secrets.delete("KEY")
    assert (await roost.http.get(ME)).status_code == 401


@pytest.mark.parametrize("path", ["/auth/login", "/auth/logout"])
async def test_no_other_site_signs_its_visitors_in_or_out(serve_app, path):
    roost = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE), allowed_origins=["*"])
    headers = {"origin": "https://evil.example"}
    assert (
        await roost.http.post(path, data={"token": signed()}, headers=headers)
    ).status_code == 403


async def test_a_request_from_the_page_of_another_user_is_refused(serve_app):
    roost = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE))
    await roost.http.post("/auth/login", data={"token": signed(sub="é a")})

    for expected, status in (("%C3%A9%20a", 200), ("bo", 401)):
        headers = {"x-roost-expected-user": expected}
        assert (await roost.http.get("/auth/me", headers=headers)).status_code == status
        assert (await roost.http.get(f"{ME}?_user={expected}")).status_code == status


async def test_a_page_learns_who_is_signed_in_and_whether_they_can_sign_out(serve_app):
    roost = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE))
    token = signed(name="Ada L.", roles=["b", "a"])
    ada = {"id": "ada", "name": "Ada L.", "roles": ["a", "b"], "admin": False}

    async def identity(**options):
        return tuple((await roost.http.get("/auth/identity", **options)).json().values())

    assert await identity() == (None, True, False)
    assert await identity(headers=bearer(token)) == (ada, True, False)
    await roost.http.post("/auth/login", data={"token": token})
    assert await identity() == (ada, True, True)
    refused = await roost.http.get("/_roost/", headers=PAGE)
    assert (refused.status_code, "Ada L.</bdi></b>, who is not" in refused.text) == (403, True)
    assert (await roost.http.get("/_roost/")).json()["error"] == "This is for admins."


async def test_trying_again_after_a_refusal_keeps_the_destination(serve_app, provider):
    provider.id_claims = {"nonce": "other"}
    roost = await serve_app(OIDC(provider.url, "client"))
    assert "?next=%2Fa%23b" in (await sign_in(roost, provider, next="/a#b")).text
