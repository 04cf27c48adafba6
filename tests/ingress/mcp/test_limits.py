"""How long grants and links last, and what a user cannot do to the log or the ingress."""

import time
from types import SimpleNamespace

import pytest

from actors import Access, Agent, App, McpAgent, SignedIn, User, rpc
from actors.features.mcp_client.connection import McpConnection
from actors.features.mcp_client.pool import ConnectionPool
from actors.features.mcp_client.registry import Status
from actors.ingress.auth import rate_limits
from actors.ingress.mcp import connect, tokens
from actors.observability import masking
from actors.settings import Limits, Settings
from actors.testing import Sandbox
from tests.support.mcp_clients import AUTH, signed_in

ADA = User("ada")
HOUR = 3600
ADMITTED = {}


class Tools(McpAgent):
    access = SignedIn()


class Room(Agent):
    @classmethod
    def authorize(cls, user, name):
        return ADMITTED["access"]

    @rpc
    async def add(self, key: str, shared: bool = False) -> str:
        mcp = self.mcp.shared if shared else self.mcp
        await mcp.add("shop", f"https://shop.test/mcp?{key}", headers={"k": key})
        return mcp.servers()[0].auth_url or ""


@pytest.fixture
async def roost(monkeypatch):
    async def nothing(*_):
        pass

    async def ask_for_sign_in(pool, server, who):
        McpConnection(pool._instance, server, None, print)
        pool.registry.set_status(server, who, Status("authenticating"))

    # Nothing is resolved or connected to.
    monkeypatch.setattr(ConnectionPool, "check_address", nothing)
    monkeypatch.setattr(ConnectionPool, "connect", ask_for_sign_in)
    monkeypatch.setattr(McpConnection, "_run", nothing)
    monkeypatch.setattr(connect, "SIGN_IN", f"{__name__}:agree")
    ADMITTED["access"] = Access.WRITE
    app = App([Room], mcp={"/mcp": Tools}, auth=AUTH)
    settings = Settings(limits=Limits(messages_per_second=5))
    async with Sandbox(app, settings, production=True) as roost:
        yield roost


async def agree(instance, turn, data, pipe):
    return b"https://shop.test/agree?state=s"


def move_on(monkeypatch, module, seconds):
    clock = SimpleNamespace(time=lambda: time.time() + seconds)
    monkeypatch.setattr(module, "time", clock, raising=False)


async def test_a_grant_that_cannot_be_checked_again_lasts_as_long_as_a_session(monkeypatch):
    async with Sandbox(App(mcp={"/mcp": Tools}, auth=lambda _: ADA), production=True) as roost:
        issued = tokens.Tokens(roost.access_control)
        holder, grant = await issued.grant(await roost.access_control.authenticator.by_token("any"))
        token = tokens.Token(holder, grant, 0, "", "/mcp", 0)
        move_on(monkeypatch, tokens, 23 * HOUR)
        assert (await issued.principal_for(token)).user == ADA
        move_on(monkeypatch, tokens, 25 * HOUR)
        assert await issued.principal_for(token) is None


async def test_an_auth_url_expires(roost, monkeypatch):
    url = await (await roost.connect(Room, user=ADA)).call("add", "a-key")
    assert (await roost.http_as(ADA).get(url)).status_code == 303
    move_on(monkeypatch, connect, HOUR + 1)
    answer = await roost.http_as(ADA).get(url)
    assert answer.status_code == 400 and "has expired" in answer.text


@pytest.mark.parametrize("access", [Access.DENY, Access.READ])
async def test_an_auth_url_needs_the_right_to_change_its_agent(roost, access):
    url = await (await roost.connect(Room, user=ADA)).call("add", "a-key")
    ADMITTED["access"] = access
    assert (await roost.http_as(ADA).get(url)).status_code == 403


async def test_only_the_apps_own_servers_put_words_in_the_logs_mask(roost):
    ada = await roost.connect(Room, user=ADA)
    await ada.call("add", "Traceback")
    assert masking.mask("Traceback") == "Traceback"
    await ada.call("add", "the-apps-key", True)
    assert masking.mask("the-apps-key") == masking.MASK


@pytest.mark.parametrize("path", ["/mcp", "/agents/room/a", "/agents/room/@me"])
async def test_refused_tokens_count_against_their_address(roost, monkeypatch, path):
    monkeypatch.setattr(rate_limits, "monotonic", lambda: 0)
    http, wrong = roost.http_as(None), {"authorization": "Bearer wrong"}
    roost.access_control.identity_override = None
    statuses = [(await http.get(path, headers=wrong)).status_code for _ in range(7)]
    assert statuses == [401] * 5 + [429] * 2
    assert (await http.get(path, headers=signed_in("ada"))).status_code not in (401, 429)
