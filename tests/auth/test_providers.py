"""Sign-in with each well-known provider, against mocks of their documented behaviour."""

import pytest
from aiohttp import web

from actors import JWT, OIDC, App, GitHub, User
from actors.errors import SetupError
from tests.auth import providers
from tests.auth.providers import CLIENT, OTHER_TENANT, PERSONAL_TENANT, SECRET, TENANT, sign
from tests.support.docs import examples
from tests.support.identity import bearer

OFFLINE = ["profile", "email", "offline_access"]


@pytest.fixture
def app_for(serve_app, exits):
    async def start(provider, auth=None, **options):
        await exits.enter_async_context(providers.serving(provider))
        issuer = f"{provider.url}/v2.0" if isinstance(provider, providers.Entra) else None
        roost = await serve_app(auth or OIDC(issuer or provider.issuer, CLIENT, SECRET, **options))

        async def sign_in(more=""):
            """Who the user is, or the text of the page that says why they are not signed in."""
            away = await roost.http.get("/auth/login")
            back = await roost.http.get(provider.approve(away.headers["location"]) + more)
            return back.text if back.is_error else (await roost.http.get("/auth/me")).json()

        async def holder_of(token):
            return (await roost.http_as(None).get("/auth/me", headers=bearer(token))).json()

        roost.sign_in, roost.holder_of = sign_in, holder_of
        return roost

    return start


@pytest.mark.parametrize(
    "make", [providers.Entra, providers.Google, providers.Auth0, providers.Okta, providers.Keycloak]
)
async def test_offline_access_renews_the_token(app_for, make):
    provider = make()
    provider.expires_in = 1
    roost = await app_for(provider, scopes=OFFLINE)
    for _ in range(2):
        assert (await roost.sign_in())["id"] == provider.user["sub"]
        assert await User(provider.user["sub"]).token("oidc") == "renewed"


@pytest.mark.parametrize(
    ("authority", "tenant"),
    [
        (TENANT, TENANT),
        ("contoso.onmicrosoft.com", TENANT),
        ("common", OTHER_TENANT),
        ("common", PERSONAL_TENANT),
        ("organizations", OTHER_TENANT),
        ("consumers", PERSONAL_TENANT),
    ],
)
async def test_entra_signs_in_under_each_authority(app_for, authority, tenant):
    roost = await app_for(providers.Entra(authority, tenant))
    me = await roost.sign_in()
    assert (me["id"], me["claims"]["tid"], me["roles"]) == ("pairwise", tenant, [])
    assert ("given_name" in me["claims"]) == (tenant != PERSONAL_TENANT)


@pytest.mark.parametrize(("api", "roles"), [(CLIENT, ["api-admin"]), ("payroll", [])])
async def test_entra_gives_a_token_for_an_api_whose_roles_count_only_if_it_is_this_app(
    app_for, api, roles
):
    roost = await app_for(providers.Entra(), scopes=[f"api://{api}/use"])
    assert (await roost.sign_in())["roles"] == roles
    holder = await roost.holder_of(await User("pairwise").token("oidc"))
    assert holder.get("id") == ("pairwise" if api == CLIENT else None)


@pytest.mark.parametrize("authority", [TENANT, "common"])
async def test_entra_bearer_tokens_of_both_versions_must_be_from_the_right_tenant(
    app_for, authority
):
    roost = await app_for(entra := providers.Entra(authority))

    async def is_let_in(token):
        return "id" in await roost.holder_of(token)

    def second_version(tenant, **changes):
        issuer = f"{entra.base}/{tenant}/v2.0"
        return sign(**entra.user | {"aud": CLIENT, "iss": issuer, "tid": tenant} | changes)

    assert await is_let_in(entra.api_token(f"api://{CLIENT}"))
    assert await is_let_in(second_version(TENANT))
    assert await is_let_in(second_version(OTHER_TENANT)) == (authority == "common")
    other = providers.Entra(tenant=OTHER_TENANT).api_token(CLIENT)
    assert await is_let_in(other) == (authority == "common")
    assert not await is_let_in(second_version(OTHER_TENANT, tid=TENANT))
    assert not await is_let_in(second_version("{tenantid}"))
    assert not await is_let_in(second_version(OTHER_TENANT, kid="personal"))


@pytest.mark.parametrize(
    ("authority", "options", "roles"),
    [(TENANT, {}, ["ops"]), ("common", {}, []), ("common", {"roles": "roles"}, ["ops"])],
)
async def test_a_strangers_tenant_gives_no_roles_unless_asked_to(
    app_for, authority, options, roles
):
    roost = await app_for(providers.Entra(authority, roles=["ops"]), **options)
    assert (await roost.sign_in())["roles"] == roles


async def test_jwt_takes_entras_template_for_all_tenants(app_for):
    entra = providers.Entra("common", OTHER_TENANT)
    tokens = JWT(jwks_url=entra.keys_url, issuer=f"{entra.base}/{{tenantid}}/v2.0", audience="api")
    roost = await app_for(entra, tokens)
    me = await roost.holder_of(sign(**entra.user, iss=entra.issuer, aud="api", roles=["ops"]))
    assert (me["id"], me["roles"]) == ("pairwise", [])


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({"xms_edov": True}, "'id': 'ada@example.com'"),
        ({"xms_edov": False}, "has not verified"),
        ({}, "Add the optional claim xms_edov"),
    ],
)
async def test_an_entra_address_is_an_id_if_the_tenant_owns_its_domain(app_for, claims, expected):
    roost = await app_for(providers.Entra(email="ada@example.com", **claims), user_id="email")
    assert expected in str(await roost.sign_in())


async def test_a_refusal_shows_the_providers_own_explanation(app_for):
    roost = await app_for(providers.Entra(), params={"prompt": "consent"})
    assert "AADSTS90094" in await roost.sign_in()


async def test_a_mistyped_secret_is_named_as_the_cause(app_for):
    roost = await app_for(okta := providers.Okta(), OIDC(okta.issuer, CLIENT, "mistyped"))
    assert "invalid_client. The secret is wrong." in await roost.sign_in()


async def test_a_later_sign_in_keeps_the_refresh_token_that_google_gives_only_once(app_for):
    google = providers.Google(iss="accounts.google.com")
    google.expires_in = 1
    roost = await app_for(google, scopes=OFFLINE, params={"prompt": None, "hd": "example.com"})
    await roost.sign_in()
    await roost.sign_in()
    assert (google.asked.get("prompt"), google.asked["hd"]) == (None, "example.com")
    assert await User("1076").token("oidc") == "renewed"


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (providers.Auth0, {"audience": "https://api.example.com", "roles": "permissions"}),
        (providers.Okta, {"audience": "api://default", "roles": "groups"}),
    ],
)
async def test_a_browser_and_its_access_token_are_the_same_user(app_for, make, options):
    roost = await app_for(provider := make(), **options)
    by_browser = await roost.sign_in()
    by_token = await roost.holder_of(await User(by_browser["id"]).token("oidc"))
    for me in (by_browser, by_token):
        assert (me["id"], me["roles"]) == (provider.user["sub"], ["ops"])


@pytest.mark.parametrize(
    ("path", "roles"), [("realm_access.roles", ["ops"]), (f"resource_access.{CLIENT}.roles", ["x"])]
)
async def test_keycloaks_roles_are_found_in_the_access_token(app_for, path, roles):
    roost = await app_for(providers.Keycloak(), roles=path)
    assert (await roost.sign_in())["roles"] == roles


async def test_one_address_being_verified_says_nothing_of_another(app_for):
    roost = await app_for(okta := providers.Okta(), user_id="email")
    assert (await roost.sign_in())["id"] == "ada@example.com"
    okta.user["email"] = "bo@example.com"
    assert "has not verified" in await roost.sign_in()


async def test_a_verification_with_no_address_says_nothing_of_the_profiles(app_for):
    roost = await app_for(keycloak := providers.Keycloak(), user_id="email")
    keycloak.user = {"sub": "1", "email_verified": True}
    profile = {"sub": "1", "email": "bo@example.com", "email_verified": False}
    keycloak.userinfo = lambda token: web.json_response(profile)
    assert "has not verified" in await roost.sign_in()


async def test_a_code_from_another_provider_is_not_used(app_for):
    roost = await app_for(keycloak := providers.Keycloak())
    assert "another provider" in await roost.sign_in("&iss=https://other.example")
    assert (await roost.sign_in(f"&iss={keycloak.issuer}"))["id"] == "f81d4fae"


async def test_a_provider_that_promises_to_name_itself_must(app_for):
    keycloak = providers.Keycloak()
    keycloak.more_metadata = {"authorization_response_iss_parameter_supported": True}
    roost = await app_for(keycloak)
    assert "has no iss" in await roost.sign_in()
    assert (await roost.sign_in(f"&iss={keycloak.issuer}"))["id"] == "f81d4fae"


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.example.com", "https://git.example.com/api/v3"),
    ],
)
async def test_github_gives_a_private_address_once_it_is_verified(app_for, url, api):
    roost = await app_for(github := providers.GitHub(url, api), GitHub(CLIENT, SECRET, url=url))
    assert (await roost.sign_in())["claims"]["email"] == "ada@example.com"
    github.emails[1]["verified"] = False
    assert (await roost.sign_in())["claims"]["email"] is None


async def test_github_signs_in_without_the_scope_for_addresses(app_for):
    roost = await app_for(providers.GitHub(), GitHub(CLIENT, SECRET, scopes=["repo"]))
    assert (await roost.sign_in())["claims"]["email"] is None


@pytest.mark.parametrize(
    ("name", "provider", "roles"),
    [
        ("entra", providers.Entra("contoso.onmicrosoft.com", roles=["ops"]), ["ops"]),
        ("google", providers.Google(hd="example.com"), []),
        ("auth0", providers.Auth0(), ["ops"]),
        ("okta", providers.Okta(), ["ops"]),
        ("keycloak", providers.Keycloak(), ["ops"]),
        ("github", providers.GitHub(), []),
    ],
)
async def test_the_manuals_example(app_for, name, provider, roles):
    exec(examples("auth.md", "python")[-1], names := {})
    roost = await app_for(provider, names[name])
    await roost.secrets.set("CLIENT_ID", CLIENT)
    await roost.secrets.set("CLIENT_SECRET", SECRET)
    assert (await roost.sign_in())["roles"] == roles


def test_a_setup_that_would_mix_up_sign_ins_is_refused():
    with pytest.raises(SetupError, match="its own name="):
        App(auth=[OIDC("https://a.example", CLIENT), OIDC("https://b.example", CLIENT)])
    with pytest.raises(SetupError, match="sets state itself"):
        OIDC("https://a.example", CLIENT, params={"state": "fixed"})
