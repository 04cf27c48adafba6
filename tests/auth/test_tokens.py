import asyncio
import base64
import hmac
import json
import time

import jwt
import pytest
from fastapi import HTTPException

from actors import JWT, OIDC, Agent, Anyone, ApiKeys, App, Public, Secret, User
from actors.auth.operator import METRICS_PREFIX, PREFIX, metrics_token, operator_token
from actors.auth.tokens import KeySet
from actors.client.transport import SocketClosed
from actors.errors import SetupError
from tests.support.identity import AUDIENCE, ISSUER, SHARED_KEY, Inbox, Key, bearer, claims, signed
from tests.support.waiting import eventually

ME = "/agents/inbox/@me"
KEY = Key("first")


def forged(head, key=b""):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = b".".join(part(json.dumps(each).encode()) for each in (head, claims()))
    return (body + b"." + part(key and hmac.digest(key, body, "sha256"))).decode()


BAD_TOKENS = {
    "expired": (KEY.sign(exp=time.time() - 1), "expired"),
    "endless": (KEY.sign(exp=None), "exp"),
    "early": (KEY.sign(nbf=time.time() + 3600), "not yet valid"),
    "unsigned": (forged({"alg": "none"}), "no key"),
    "public key as a shared one": (forged({"alg": "HS256"}, KEY.pem.encode()), "no key"),
    "algorithm of another key": (forged({"alg": "RS256"}, b"x"), "no key"),
    "algorithm that is no text": (forged({"alg": ["ES256"]}), "no key"),
    "another signer": (Key("first").sign(), "no key"),
    "wrong audience": (KEY.sign(aud="other-app"), "Audience"),
    "no audience": (KEY.sign(aud=None), "aud"),
    "wrong issuer": (KEY.sign(iss="https://issuer.example.org"), "issuer"),
    "part of the issuer": (KEY.sign(iss="https://issuer"), "issuer"),
    "no subject": (KEY.sign(sub=None), "is no id"),
    "claim that cannot travel": (KEY.sign(n=2**80), "plain JSON"),
    "cut short": (KEY.sign()[:-20], "refused"),
    "no token at all": ("hello", "not known"),
}


@pytest.mark.parametrize("keys", ["pem", "jwks"])
@pytest.mark.parametrize("case", BAD_TOKENS)
async def test_a_bad_token_is_refused_and_wakes_nothing(serve_app, provider, keys, case):
    provider.keys = [KEY]
    source = {"key": KEY.pem} if keys == "pem" else {"jwks_url": f"{provider.url}/keys"}
    roost = await serve_app(JWT(**source, issuer=ISSUER, audience=AUDIENCE))
    token, reason = BAD_TOKENS[case]

    response = await roost.http.get("/agents/inbox/ada", headers=bearer(token))
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert reason in response.json()["error"]
    with pytest.raises(SocketClosed) as closed:
        await roost.connect(Inbox, "ada", user=None, query={"token": token})
    assert closed.value.close_code == 1008
    assert not roost.store.parts

    assert (await roost.http.get(ME, headers=bearer(KEY.sign()))).json() == ["ada", "ada", []]


@pytest.mark.parametrize(
    ("roles", "given", "expected"),
    [
        ("roles", {"roles": ["a", 1, "b"]}, ["a", "b"]),
        ("roles", {"roles": "not admin"}, ["not admin"]),
        ("roles", {"roles": {"admin": False}}, []),
        ("scope", {"scope": "read write"}, ["read", "write"]),
        ("realm_access.roles", {"realm_access": {"roles": ["a"]}}, ["a"]),
        ("https://app.example/roles", {"https://app.example/roles": ["a"]}, ["a"]),
        (lambda claims: [claims["team"]], {"team": "ops"}, ["ops"]),
    ],
)
async def test_roles_come_from_the_named_claim(serve_app, roles, given, expected):
    roost = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE, roles=roles))
    assert (await roost.http.get(ME, headers=bearer(signed(**given)))).json()[2] == expected


async def test_an_email_is_an_id_only_if_verified(serve_app):
    roost = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE, user_id="email"))
    unverified, verified = (signed(email="a@b.example", email_verified=v) for v in (False, True))
    assert (await roost.http.get(ME, headers=bearer(unverified))).status_code == 401
    assert (await roost.http.get(ME, headers=bearer(verified))).json()[0] == "a@b.example"


async def test_the_providers_keys_rotate_and_outlast_its_outage(
    serve_app, provider, no_trust, monkeypatch
):
    roost = await serve_app(JWT(jwks_url=f"{provider.url}/keys", issuer=ISSUER, audience=AUDIENCE))
    old, new = provider.keys[0], Key("second")

    async def status(key):
        return (await roost.http.get(ME, headers=bearer(key.sign()))).status_code

    monkeypatch.setattr(KeySet, "retry_seconds", 600)
    assert await asyncio.gather(status(old), status(old), status(new)) == [200, 200, 401]
    assert (await status(new), provider.key_fetches) == (401, 1)

    monkeypatch.setattr(KeySet, "retry_seconds", 0)
    provider.keys = [new]
    assert [await status(new), await status(old)] == [200, 401]

    monkeypatch.setattr(KeySet, "fresh_seconds", 0)
    provider.is_up = False
    assert [await status(new), await status(old)] == [200, 503]
    monkeypatch.setattr(KeySet, "usable_seconds", 0)
    assert await status(new) == 503


async def test_a_shared_key_rotates_with_no_restart(serve_app, no_trust):
    roost = await serve_app(JWT([Secret("NEW"), Secret("OLD")], audience=AUDIENCE))
    old, new = signed(), jwt.encode(claims(), "n" * 32)

    async def statuses():
        return [(await roost.http.get(ME, headers=bearer(t))).status_code for t in (old, new)]

    await roost.secrets.set("OLD", SHARED_KEY)
    assert await statuses() == [200, 401]
    await roost.secrets.set("NEW", "n" * 32)
    assert await statuses() == [200, 200]
    await roost.secrets.delete("OLD")
    assert await statuses() == [401, 200]


async def test_a_socket_does_not_outlive_its_token(serve_app):
    roost = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE))
    token = signed(exp=time.time() + 1.5)
    client = await roost.connect(Inbox, "@me", user=None, query={"token": token})
    assert await client.call("who") == ["ada", "ada", []]
    await asyncio.sleep(1.6)
    with pytest.raises(SocketClosed, match=r"1008.*expired"):
        await client.call("who")


async def test_a_withdrawn_api_key_loses_its_sockets(serve_app, no_trust):
    roost = await serve_app(
        ApiKeys({Secret("CI"): User("ci", ["ops"]), Secret("UNSET"): User("x")})
    )
    await roost.secrets.set("CI", key := "k" * 20)
    for wrong in ("", "k" * 19, "k" * 21):
        assert (await roost.http.get(ME, headers=bearer(wrong))).status_code == 401
    client = await roost.connect(Inbox, "@me", user=None, query={"token": key})
    await roost.access_control.recheck_sign_ins()
    assert await client.call("who") == ["ci", "ci", ["ops"]]

    await roost.secrets.delete("CI")
    await roost.access_control.recheck_sign_ins()
    await eventually(lambda: _error_of(client), lambda error: "1008" in error)


async def test_the_log_says_once_that_no_api_key_is_set(serve_app, no_trust, caplog):
    roost = await serve_app(ApiKeys({Secret("UNSET"): User("x")}))
    for token in ("k" * 20, "l" * 20):
        assert (await roost.http.get(ME, headers=bearer(token))).status_code == 401
    assert caplog.text.count("`roost secrets set`: UNSET.") == 1


async def test_a_withdrawn_signing_key_loses_its_sockets(serve_app, no_trust):
    roost = await serve_app(JWT([Secret("OLD"), "n" * 32], audience=AUDIENCE))
    await roost.secrets.set("OLD", SHARED_KEY)
    client = await roost.connect(Inbox, "@me", user=None, query={"token": signed()})
    await roost.secrets.delete("OLD")
    for _ in range(12):
        await roost.access_control.recheck_sign_ins()
    await eventually(lambda: _error_of(client), lambda error: "1008" in error)


async def _error_of(client):
    try:
        return str(await client.call("who"))
    except Exception as error:
        return str(error)


async def test_a_function_decides_beside_the_other_ways(serve_app):
    async def by_header(request):
        if (name := request.headers.get("x-user")) == "banned":
            raise HTTPException(401)
        return {"true": True, "old": User("old", claims={"exp": 1})}.get(name, name and User(name))

    roost = await serve_app([JWT(SHARED_KEY, audience=AUDIENCE), by_header])
    assert (await roost.http.get(ME, headers={"x-user": "bo"})).json()[1] == "bo"
    assert (await roost.http.get(ME, headers=bearer(signed()))).json()[1] == "ada"
    assert (await roost.http.get(ME)).status_code == 401
    for name in ("old", "banned"):
        assert (await roost.http.get(ME, headers={"x-user": name})).status_code == 401
    assert (await roost.http.get(ME, headers={"x-user": "true"})).status_code == 500


async def test_a_public_app_opens_only_what_is_for_anyone(serve_app):
    class Wall(Agent):
        access = Anyone()

        def on_request(self, request):
            return self.caller.user

    roost = await serve_app(app=App([Wall, Inbox], auth=Public()))
    assert (await roost.http.get("/agents/wall/a", headers=bearer("a-webhook's"))).json() is None
    assert (await roost.http.get("/agents/wall/@me")).status_code == 401
    assert "no sign-in" in (await roost.http.get("/agents/inbox/a")).json()["error"]
    assert (await roost.http.get("/_roost/api/app")).status_code == 401


async def test_only_the_current_secret_key_makes_an_operator(serve_app):
    new, old = "n" * 32, "o" * 32
    roost = await serve_app(Public(), secret_key=[new, old])
    for key, seconds, status in ((new, 60, 200), (new, -1, 401), (old, 60, 401)):
        headers = bearer(operator_token(key, "ada", seconds))
        assert (await roost.http.get("/_roost/api/app", headers=headers)).status_code == status


async def test_a_metrics_token_is_no_user_and_no_operator(serve_app):
    key = "n" * 32
    roost = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE), secret_key=[key])
    token = metrics_token(key, "prometheus", 60)
    for tried in (token, token.replace(METRICS_PREFIX, PREFIX)):
        for path in (ME, "/auth/me", "/_roost/api/app", "/metrics/more"):
            assert (await roost.http.get(path, headers=bearer(tried))).status_code == 401
    for refused in (metrics_token(key, "late", -1), metrics_token("o" * 32, "stranger", 60)):
        assert (await roost.http.get("/metrics", headers=bearer(refused))).status_code == 401


async def test_a_token_in_a_url_works_only_for_agents(serve_app):
    roost = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE))
    assert (await roost.http.get(ME, params={"token": signed()})).status_code == 200
    assert (await roost.http.get("/auth/me", params={"token": signed()})).status_code == 401


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: JWT(SHARED_KEY, roles=["admin"]), "roles= takes a plain function"),
        (lambda: OIDC(ISSUER, "app", roles=["admin"]), "roles= takes a plain function"),
        (lambda: OIDC(ISSUER, "app", allow=Anyone()), "allow= takes a plain function"),
        (lambda: OIDC(ISSUER, "app", allow=asyncio.sleep), "cannot be async"),
        (lambda: JWT(), "either key= or jwks_url="),
        (lambda: JWT("short"), "at least 32"),
        (lambda: JWT("-----BEGIN CERTIFICATE-----" + "a" * 50), "PEM"),
        (lambda: JWT("".join(KEY.pem.splitlines()[1:-1])), "PEM"),
        (lambda: JWT(jwks_url="https://a.example/keys", issuer=ISSUER), "audience="),
        (lambda: JWT(jwks_url="http://a.example", issuer=ISSUER, audience="a"), "https://"),
        (lambda: OIDC("accounts.example", "client"), "https://"),
        (lambda: ApiKeys({"short": User("a")}), "at least 16"),
        (lambda: ApiKeys({"k" * 20: "ada"}), "maps keys to users"),
        (lambda: App(auth=Public), "auth= takes"),
        (lambda: App(auth="oidc"), "auth= takes"),
        (lambda: App(admin=Anyone()), "admin= takes"),
        (lambda: App([type("Open", (Agent,), {"access": Anyone})]), "access must be a rule"),
    ],
)
def test_an_unsafe_setup_is_refused(make, message):
    with pytest.raises(SetupError, match=message):
        make()
