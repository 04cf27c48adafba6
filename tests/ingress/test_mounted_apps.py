"""An existing FastAPI app, mounted in Roost."""

from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI, Request

from actors import Anyone, App, Owner, Role, User
from actors.errors import SetupError
from actors.settings import Settings
from actors.testing import Sandbox
from tests.support.docs import examples
from tests.support.mcp_clients import AUTH


def shop_app(events, name="shop", access=None):
    @asynccontextmanager
    async def lifespan(_):
        if name == "broken":
            raise OSError("no database")
        events.append(f"start {name}")
        yield {"name": name}
        events.append(f"stop {name}")

    shop = FastAPI(lifespan=lifespan)

    @shop.get("/where")
    async def where(request: Request):
        return [request.state.name, request.url_for("where").path]

    app = App(auth=AUTH)
    app.mount("/shop", shop, access=access)
    return app


async def test_the_manuals_app_is_closed_to_strangers(monkeypatch):
    monkeypatch.setenv("ADA_KEY", "k" * 32)
    exec(examples("beside.md")[0], names := {})
    async with Sandbox(names["app"], production=True) as roost:
        http = roost.http_as(None)
        for path in ("/shop/prices/tea", "/shop/docs", "/shop/openapi.json", "/shop/nothing"):
            assert (await http.get(path)).status_code == 401
        answer = await http.get("/shop/prices/tea", headers={"authorization": f"Bearer {'k' * 32}"})

    assert answer.json() == {"price": 3, "for": "ada"}


@pytest.mark.parametrize(
    ("access", "statuses"), [(Anyone(), [200, 200, 200]), (Role("staff"), [401, 403, 200])]
)
async def test_a_rule_says_who_reaches_it(access, statuses):
    async with Sandbox(shop_app([], access=access), production=True) as roost:
        users = (None, User("bo"), User("ada", ["staff"]))
        assert [(await roost.http_as(u).get("/shop/where")).status_code for u in users] == statuses


async def test_each_build_has_its_lifespan():
    events = []
    async with Sandbox(shop_app(events, "old")) as roost:
        await roost.restart(shop_app(events, "new"))
        assert (await roost.http.get("/shop/where")).json() == ["new", "/shop/where"]

    assert events == ["start old", "stop old", "start new", "stop new"]


async def test_a_lifespan_that_fails_gives_its_reason():
    with pytest.raises(SetupError, match=r"mounted at /shop did not start.*no database"):
        async with Sandbox(shop_app([], "broken")):
            pass


@pytest.mark.parametrize("base", ["/ai", "/shop", "/a/B"])
async def test_under_a_path_its_links_keep_the_path_and_the_checks_hold(base):
    settings = Settings(public_url=f"https://example.com{base}/")
    async with Sandbox(shop_app([]), settings, production=True) as roost:
        answer = await roost.http.get(f"{base}/shop/where/", follow_redirects=True)
        assert answer.json() == ["shop", f"{base}/shop/where"]
        for path in ("/_roost/api/audit", f"{base}/_roost/api/audit", f"{base}/shop/where"):
            assert (await roost.http_as(None).get(path)).status_code == 401
        assert (await roost.http_as(None).get(f"{base}{base}/_roost/api/audit")).is_client_error
        assert (await roost.http.get(f"{base}?a=1")).headers["location"] == f"{base}/?a=1"


@pytest.mark.parametrize("path", ["/v1", "/agents/x", "/a b", "/a/../b", "//a", "/a?b"])
def test_a_path_that_cannot_work_is_refused(path):
    with pytest.raises(ValueError, match="path"):
        Settings(public_url=f"https://example.com{path}")
    with pytest.raises(SetupError):
        App().mount(path, FastAPI())


def test_a_mount_takes_an_app_and_a_rule_that_it_can_check():
    with pytest.raises(SetupError, match="FastAPI or Starlette"):
        App().mount("/shop", print)
    with pytest.raises(SetupError, match="access="):
        App().mount("/shop", FastAPI(), access=Owner())
