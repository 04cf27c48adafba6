"""Plain HTTP gives a client nothing that a socket would not."""

import asyncio
import time

import httpx2
import pytest

from actors import (
    JWT,
    Access,
    Anyone,
    App,
    ChatAgent,
    Feature,
    Threads,
    User,
    UserError,
    on_event,
    rpc,
)
from actors.agent.dispatch import http_handlers
from actors.settings import Limits
from tests.support.identity import AUDIENCE, SHARED_KEY, bearer, signed
from tests.support.waiting import eventually

ROOM = "/agents/room/a"
SAID = {"role": "user", "content": "Hi"}
TASK = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Hi"}]}}
STREAMS = {
    f"{ROOM}/_rpc/ticks": [],
    f"{ROOM}/_chat": {"text": "Hi"},
    f"{ROOM}/_agui": {"threadId": "t", "runId": "r", "messages": [SAID | {"id": "m"}]},
    f"{ROOM}/_a2a/message:stream": TASK,
    "/v1/chat/completions": {"model": "agent/room/a", "stream": True, "messages": [SAID]},
}


class Room(ChatAgent):
    shut_out = False
    may_end = False

    @classmethod
    async def authorize(cls, user, name):
        return Access.DENY if user is None or cls.shut_out else Access.WRITE

    async def on_chat(self, reply):
        while not self.may_end:
            reply.text("tick ")
            await asyncio.sleep(0.02)

    @rpc(readonly=True)
    async def ticks(self):
        while True:
            yield "tick"
            await asyncio.sleep(0.02)

    @rpc
    def large(self) -> str:
        self.kv["calls"] = self.kv.get("calls", 0) + 1
        return "x" * 2000

    def calls(self) -> int:
        return self.kv["calls"]


class Doorman(Feature):
    @on_event("connect")
    def refuse(self, connection):
        raise UserError("Not you.")


class Club(ChatAgent):
    access = Anyone()
    features = (Doorman(),)


class Talk(ChatAgent): ...


class Lobby(Threads[Talk]):
    access = Anyone()


app = App([Room, Club, Lobby], auth=JWT(SHARED_KEY, audience=AUDIENCE))


@pytest.fixture
async def roost(serve_on_port):
    limits = Limits(sockets_per_user=1, new_agents_per_hour=3)
    roost = await serve_on_port(app, production=True, limits=limits)
    headers = bearer(signed()) | {"a2a-version": "1.0"}
    async with httpx2.AsyncClient(
        base_url=roost.url, headers=headers, timeout=30, verify=False
    ) as roost.http:
        yield roost


async def rest_of(lines):
    async with asyncio.timeout(30):
        return "\n".join([line async for line in lines])


async def first_tick(response):
    async for line in (lines := response.aiter_lines()):
        if "tick" in line:
            return lines
    raise AssertionError(response)


@pytest.mark.parametrize("path", STREAMS)
async def test_a_stream_ends_with_its_users_access(roost, monkeypatch, path):
    async with roost.http.stream("POST", path, json=STREAMS[path]) as response:
        lines = await first_tick(response)
        monkeypatch.setattr(Room, "shut_out", True)
        await roost.access_control.review_sockets()
        assert "Your access has changed." in await rest_of(lines)


async def test_a_crash_ends_a_methods_stream_with_an_error_event(roost):
    async with roost.http.stream("POST", f"{ROOM}/_rpc/ticks") as response:
        lines = await first_tick(response)
        await roost.crash(Room, "a")
        *_, name, data = (await rest_of(lines)).strip().splitlines()
    assert name == "event: error" and '"code":"outcome_unknown"' in data


async def test_a_token_that_expires_ends_a_methods_stream_and_no_reply(roost, monkeypatch):
    brief = bearer(signed(exp=(expiry := time.time() + 3600)))
    async with (
        roost.http.stream("POST", f"{ROOM}/_chat", json={"text": "Hi"}, headers=brief) as reply,
        roost.http.stream("POST", f"{ROOM}/_rpc/ticks", headers=brief) as ticks,
    ):
        words, lines = await first_tick(reply), await first_tick(ticks)
        sockets = roost.access_control.sockets
        with monkeypatch.context() as later:
            later.setattr(time, "time", lambda: expiry + 3600)
            for session in list(sockets._open):
                sockets._expire(session)
        assert "The sign-in has expired." in await rest_of(lines)
        monkeypatch.setattr(Room, "may_end", True)
        assert (await rest_of(words)).endswith("data: [DONE]\n")


async def test_streams_count_as_sockets(roost):
    again = f"{ROOM}/_chat/x/stream"
    async with roost.http.stream("POST", f"{ROOM}/_chat", json={"text": "Hi"}) as response:
        _lines = await first_tick(response)
        async with roost.http.stream("GET", again) as second:
            assert second.status_code == 429
    await eventually(lambda: roost.http.post(f"{ROOM}/_chat/stop"), lambda got: got.is_success)


async def test_a_features_connect_handler_closes_plain_http(roost):
    response = await roost.http.post("/agents/club/a/_rpc/list_versions")
    assert (response.status_code, "plain_http = True" in response.text) == (403, True)


async def test_forks_are_limited_for_those_who_are_not_signed_in(roost):
    http, calls = roost.http_as(None), "/agents/lobby/a/_rpc"
    id = (await http.post(f"{calls}/create_thread")).json()
    message = await Talk.named(id, owner=Lobby.named("a")).say("Hello.")
    forks = [await http.post(f"{calls}/fork_thread", json=[id, message]) for _ in range(4)]
    assert [each.status_code for each in forks] == [200, 200, 200, 429]


async def test_large_answers_are_kept_within_a_limit_for_each_user(roost, monkeypatch):
    monkeypatch.setattr(http_handlers, "_LARGE_ANSWERS_BYTES", 3000)

    async def twice(user, key):
        http, keyed = roost.http_as(User(user)), {"idempotency-key": key}
        return [(await http.post(f"{ROOM}/_rpc/large", headers=keyed)).status_code for _ in "12"]

    assert await twice("ada", "1") == [200, 200]
    assert await twice("ada", "2") == [200, 409]
    assert await twice("bo", "1") == [200, 200]
    assert await Room.named("a").calls() == 3


async def test_a_session_under_a_path_works_until_it_signs_out(serve_on_port):
    site = "http://localhost/ai"
    roost = await serve_on_port(app, production=True, public_url=site)
    async with httpx2.AsyncClient(base_url=f"{roost.url}/ai", timeout=30, verify=False) as http:
        await http.post("/auth/login", data={"token": signed()})
        document = (await http.get(f"{ROOM}/_rpc")).json()
        assert document["servers"] == [{"url": site + ROOM}]
        card = (await http.get(f"{ROOM}/_a2a")).json()
        assert card["supportedInterfaces"][0]["url"] == f"{site}{ROOM}/_a2a"
        for path, body in STREAMS.items():
            for page in ({"origin": "https://other.example"}, {"sec-fetch-site": "same-site"}):
                assert (await http.post(path, json=body, headers=page)).status_code == 403
        path = "/v1/chat/completions"
        async with http.stream("POST", path, json=STREAMS[path]) as response:
            lines = await first_tick(response)
            await http.post("/auth/logout")
            assert "The sign-in has ended." in await rest_of(lines)
