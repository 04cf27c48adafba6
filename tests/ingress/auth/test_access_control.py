"""Hosts, origins, proxies, the app's routes, the audit log and each user's share."""

import asyncio

import pytest
from fastapi import APIRouter, Request
from starlette.responses import PlainTextResponse

from actors import Access, Agent, Anyone, App, Public, Role, SignedIn, User, UserError, allow, rpc
from actors.client.transport import SocketClosed
from actors.errors import SetupError
from actors.settings import Limits, Settings
from actors.storage.store import StoreUnavailable
from actors.testing import Sandbox
from tests.support.identity import Inbox
from tests.support.waiting import eventually

ADA, BO, OPS = User("ada"), User("bo"), User("root", ["ops"])
WALL = "/agents/wall/a"
LINK = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
IMAGE = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}


class Wall(Agent):
    access = Anyone()

    def on_request(self, request):
        return {"scheme": request.url.scheme, "headers": list(request.headers)}


@pytest.fixture
def app():
    app = App([Wall, Inbox], auth=lambda request: None, admin=Role("ops"))
    nested = APIRouter()

    @app.api.api_route("/mine", methods=["GET", "POST"])
    async def mine(request: Request, body: dict | None = None):
        return await Inbox.named(request.user.id).who()

    @app.api.get("/open")
    @allow(Anyone())
    def open_to_all(request: Request):
        return request.client.host

    @nested.get("/staff")
    @allow(Role("ops"))
    def for_staff():
        return "staff"

    @app.api.get("/_roost/extra")
    @allow(Anyone())
    def under_roost():
        return "extra"

    app.api.include_router(nested, prefix="/nested")
    return app


async def status(http, path=WALL, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return (await http.get(path, headers=headers)).status_code


def test_outside_dev_an_app_needs_sign_in_and_a_rule_for_each_class():
    class Bare(Agent): ...

    with pytest.raises(SetupError, match=r"(?s)how users sign in.*Bare does not say who"):
        Sandbox(App([Bare, Wall]), production=True)


async def test_routes_need_a_user_unless_they_say_otherwise(serve_app, app):
    roost = await serve_app(app=app)
    paths = ("/open", "/mine", "/nested/staff", "/_roost/extra", "/%5Froost/extra")
    for user, expected in (
        (None, [200, 401, 401, 401, 401]),
        (ADA, [200, 200, 403, 403, 403]),
        (OPS, [200] * 5),
    ):
        assert [await status(roost.http_as(user), path) for path in paths] == expected
    assert (await roost.http_as(ADA).get("/mine")).json() == ["ada", "ada", []]


async def test_a_strangers_body_is_not_read(serve_app, app):
    async def body():
        pytest.fail("The body was read.")
        yield

    roost = await serve_app(app=app)
    for path in ("/mine", "/agents/inbox/ada", "/_roost/api/agent/call"):
        assert (await roost.http.post(path, content=body())).status_code == 401


@pytest.mark.parametrize("add", ["mount", "add_route"])
def test_a_route_that_cannot_be_guarded_is_refused(add):
    app, nested = App(auth=Public()), APIRouter()
    getattr(app.api if add == "mount" else nested, add)("/raw", PlainTextResponse("open"))
    app.api.include_router(nested)
    with pytest.raises(SetupError, match="/raw"):
        app.check(".")


async def test_only_the_apps_own_names_are_answered(serve_app, app):
    roost = await serve_app(app=app, public_url="https://App.example/", allowed_hosts="inner.svc")
    for host in ("app.example", "APP.example:443", "inner.svc:8787", "192.0.2.1:8787", "[::1]"):
        assert await status(roost.http, host=host) == 200
    assert await status(roost.http, host="app.example", origin="http://app.example") == 403
    assert await status(roost.http, origin="http://localhost") == 200
    for host in ("evil.example", "app.example.evil.example", "a@app.example", "localhost/x", ""):
        assert await status(roost.http, host=host) == 403


async def test_only_listed_sites_may_call_the_app(serve_app, app):
    roost = await serve_app(app=app, allowed_origins=["https://front.example:443/"])
    assert await status(roost.http, origin="http://localhost") == 200
    for origin in (
        "https://evil.example",
        "null",
        "*",
        "http://front.example",
        "http://localhost:1",
    ):
        response = await roost.http.get(WALL, headers={"origin": origin})
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers

    asking = {"origin": "https://front.example", "access-control-request-method": "POST"}
    answer = (await roost.http.options("/mine", headers=asking)).headers
    assert answer["access-control-allow-origin"] == "https://front.example"
    assert answer["access-control-allow-credentials"] == "true"


async def test_a_star_lets_any_site_in_but_never_with_cookies(serve_app, app):
    roost = await serve_app(app=app, allowed_origins="*")
    response = await roost.http.get(WALL, headers={"origin": "https://a.example", "cookie": "a=b"})
    assert response.headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-credentials" not in response.headers
    assert "cookie" not in response.json()["headers"]


async def test_another_sites_links_and_images_drive_nothing(serve_app, app):
    roost = await serve_app(app=app)
    http, paths = roost.http_as(OPS), ("/open", "/mine", WALL, "/_roost/api/app")
    assert [await status(http, path, **LINK) for path in paths] == [200, 200, 403, 403]
    assert [await status(http, path, **IMAGE) for path in paths] == [200, 403, 403, 403]
    assert await status(http, sec_fetch_site="same-site") == 403


async def test_in_dev_only_this_machines_pages_get_in(app):
    async with Sandbox(app, Settings(allowed_origins=["*"], allowed_hosts=["a.example"])) as roost:
        assert await status(roost.http, origin="http://localhost:5173") == 200
        assert await status(roost.http, origin="https://evil.example") == 403
        assert await status(roost.http, host="a.example") == 403
        assert await status(roost.http, "/mine", **LINK) == 403


@pytest.mark.parametrize(
    ("proxies", "address", "scheme"),
    [("192.0.2.0/24", "127.0.0.1", "http"), ("127.0.0.0/8", "203.0.113.7", "https")],
)
async def test_forwarded_headers_count_only_from_named_proxies(
    serve_app, app, proxies, address, scheme
):
    roost = await serve_app(app=app, trusted_proxies=proxies)
    roost.http.headers.update({"x-forwarded-for": "198.51.100.1, 203.0.113.7"})
    roost.http.headers.update({"x-forwarded-proto": "https", "x-forwarded-user": "root"})
    assert (await roost.http.get("/open")).json() == address
    seen = (await roost.http.get(WALL)).json()
    assert (seen["scheme"], "x-forwarded-user" in seen["headers"]) == (scheme, scheme == "https")


async def test_the_audit_log_has_what_admins_did_and_no_secret(serve_app, app):
    roost = await serve_app(app=app)
    admin = roost.http_as(OPS)

    async def log(**params):
        entries = (await admin.get("/_roost/api/audit", params=params)).json()
        return [(entry["user"], entry["action"]) for entry in entries], entries

    await admin.put("/_roost/api/secrets/A?token=in-the-url", json={"value": "in-the-body"})
    await admin.delete("/_roost/api/secrets/B")
    await roost.http_as(ADA).delete("/_roost/api/secrets/A")

    # A failure is recorded after its answer has left.
    changes, entries = await eventually(log, lambda found: len(found[0]) >= 3)
    assert changes == [
        ("root", "failed (404): DELETE /_roost/api/secrets/B"),
        ("root", "DELETE /_roost/api/secrets/B"),
        ("root", "PUT /_roost/api/secrets/A?token=[hidden]"),
    ]
    assert (await log(before=entries[0]["id"], limit=1))[0] == changes[1:2]
    assert (await log(kind="refusals"))[0] == [("ada", "DELETE /_roost/api/secrets/A")]
    assert ("root", "GET /_roost/api/audit") in (await log(kind="reads"))[0]


async def test_a_change_that_cannot_be_audited_is_not_made(serve_app, app, monkeypatch):
    async def away(*_):
        raise StoreUnavailable("down")

    roost = await serve_app(app=app)
    admin = roost.http_as(OPS)
    monkeypatch.setattr(roost.secrets.app_store, "append", away)
    assert (await admin.put("/_roost/api/secrets/A", json={"value": "b"})).status_code == 503
    assert (await admin.get("/_roost/api/secrets")).json() == []


async def test_what_redis_says_goes_to_the_log_and_not_the_client(
    serve_app, app, monkeypatch, caplog
):
    async def away(*_):
        raise StoreUnavailable("Error 111 connecting to redis.internal:6379")

    roost = await serve_app(app=app)
    monkeypatch.setattr(roost.store, "exists", away)
    answer = await roost.http.get(WALL)
    assert answer.status_code == 503
    assert "redis.internal" in caplog.text and "redis.internal" not in answer.text


class Room(Agent):
    access = SignedIn()

    def on_request(self, request):
        return self.name


async def test_each_user_may_make_only_so_many_agents_an_hour(serve_app):
    roost = await serve_app(app=App([Room], auth=Public()), limits=Limits(new_agents_per_hour=2))
    ada, bo = roost.http_as(ADA), roost.http_as(BO)
    assert set(await asyncio.gather(*(status(ada, "/agents/room/a") for _ in range(9)))) == {200}
    assert [await status(ada, f"/agents/room/{name}") for name in "bc"] == [200, 429]
    with pytest.raises(SocketClosed, match="new_agents_per_hour is 2"):
        await roost.connect(Room, "c", user=ADA)
    assert not await roost.store.exists("room/c")

    assert await status(bo, "/agents/room/c") == 200
    await roost.sleep(Room, "c")
    assert await status(ada, "/agents/room/c") == 200
    await roost.advance(3601)
    assert await status(ada, "/agents/room/d") == 200


async def test_sockets_are_limited_for_each_user_and_in_all(serve_app):
    limits = Limits(sockets_per_user=2, sockets=3)
    roost = await serve_app(app=App([Room], auth=Public()), limits=limits)
    first, _ = [await roost.connect(Room, user=ADA) for _ in range(2)]
    await roost.access_control.recheck_sign_ins()
    with pytest.raises(SocketClosed, match=r"1008.*sockets_per_user is 2"):
        await roost.connect(Room, user=ADA)
    await roost.connect(Room, user=BO)
    with pytest.raises(SocketClosed, match=r"1011.*limits\.sockets is 3"):
        await roost.connect(Room, user=BO)
    await first.close()
    await roost.settle()
    await roost.connect(Room, user=ADA)


async def test_a_flood_from_one_network_leaves_others_their_share(serve_app, app, monkeypatch):
    monkeypatch.setattr("actors.ingress.auth.rate_limits.monotonic", lambda: now)
    now, limits = 0, Limits(messages_per_second=3)
    roost = await serve_app(app=app, limits=limits, trusted_proxies="127.0.0.1")

    async def statuses(*addresses):
        return [await status(roost.http, x_forwarded_for=address) for address in addresses]

    assert await statuses(*(f"2001:db8::{n}" for n in range(5))) == [200, 200, 200, 429, 429]
    await roost.access_control.recheck_sign_ins()
    assert await statuses("2001:db8::9", "2001:db8:1::1", "203.0.113.7") == [429, 200, 200]
    now = 1
    assert await statuses(*["2001:db8::1"] * 4) == [200, 200, 200, 429]


@pytest.mark.parametrize(
    ("answer", "stays"),
    [
        (Access.WRITE, True),
        (ConnectionError(), True),
        (Access.READ, False),
        (UserError("No."), False),
    ],
)
async def test_an_open_socket_is_closed_when_its_access_changes(serve_app, answer, stays):
    answers = {"ada": Access.WRITE, "bo": Access.WRITE}

    class Team(Agent):
        @classmethod
        async def authorize(cls, user, name):
            if isinstance(answers[user.id], Exception):
                raise answers[user.id]
            return answers[user.id]

        @rpc(readonly=True)
        def socket(self):
            return self.caller.connection.socket

    roost = await serve_app(app=App([Team], auth=lambda request: None))
    ada, bo = [await roost.connect(Team, user=user) for user in (ADA, BO)]
    before = await bo.call("socket")
    answers["ada"] = answer

    await roost.access_control.review_sockets()

    assert await bo.call("socket") == before
    assert ada.connected == stays


async def test_a_socket_is_closed_once_its_check_keeps_failing(serve_app, monkeypatch):
    monkeypatch.setattr("actors.ingress.auth.socket_registry._UNCONFIRMED_SECONDS", 0)
    members = {"ada": Access.WRITE}

    class Team(Agent):
        @classmethod
        async def authorize(cls, user, name):
            return members[user.id]

        @rpc
        def socket(self):
            return self.caller.connection.socket

    roost = await serve_app(app=App([Team], auth=lambda request: None))
    ada = await roost.connect(Team, user=ADA)
    before = await ada.call("socket")
    for is_member in (False, True, False):
        members = {"ada": Access.WRITE} if is_member else {}
        await roost.access_control.review_sockets()
    assert await ada.call("socket") == before

    await roost.access_control.review_sockets()

    await eventually(lambda: not ada.connected)


async def test_a_rule_that_new_code_tightens_reaches_the_sockets_that_are_open(serve_app, app):
    roost = await serve_app(app=app)
    ada = await roost.connect(Wall, user=ADA)

    class Staff(Agent):
        kind, access = "wall", Role("ops")

    await roost.restart(App([Staff], auth=app.auth))
    await roost.access_control.review_sockets()

    with pytest.raises(SocketClosed, match="may not use wall/default"):
        await ada.receive()
