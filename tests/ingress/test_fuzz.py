"""Damaged frames, link batches, stored records and credentials crash and hang nothing."""

import asyncio
import contextlib
import json
import logging
import random
import socket
from unittest.mock import Mock

import msgspec
import pytest

from actors import JWT, Agent, App, ChatAgent, User, rpc
from actors.client.transport import SocketClosed
from actors.errors import RoostError
from actors.protocol.messages import Attach, Frame, Http, Push, Request
from actors.runtime.transport.peer_connection import PeerConnection
from actors.testing import Sandbox
from tests.apps.guarded.app import Text
from tests.apps.guarded.served import call
from tests.support.identity import AUDIENCE, SHARED_KEY, signed

pytestmark = pytest.mark.timeout(90)

ODD_BYTES = (
    b"",
    b"\0",
    b"\xff",
    b'"',
    b"\\ud800",
    b"[" * 2000,
    b"9" * 5000,
    b"\xdd\xff\xff\xff\xff",
)
ODD_VALUES = (None, True, -1, 2**70, 1e308, "", "\ud800", "\0", [], [[]], {}, {"type": []})

MESSAGE = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
FRAMES = [
    {"type": "rpc", "id": "1", "method": "keep", "args": [1]},
    {"type": "cf_agent_state", "state": {"text": "a"}},
    {"type": "cf_agent_use_chat_request", "id": "r", "init": {"body": {"messages": [MESSAGE]}}},
    {"type": "cf_agent_chat_messages", "messages": [MESSAGE]},
    {"type": "cf_agent_chat_request_cancel", "id": "r"},
    {"type": "cf_agent_tool_result", "toolCallId": "t", "output": 1, "autoContinue": True},
    {"type": "cf_agent_tool_approval", "toolCallId": "t", "approved": True},
    {"type": "cf_agent_stream_resume_request", "probeId": "p"},
    {"type": "cf_agent_stream_resume_ack", "id": "r"},
]


def damaged(data, rng):
    start = rng.randrange(len(data) + 1)
    patch = rng.choice([rng.randbytes(rng.randrange(4)), rng.choice(ODD_BYTES), data[start:][:9]])
    return data[:start] + patch + data[start + rng.choice([0, 1, len(patch), len(data)]) :]


def reshaped(value, rng):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.2:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value)) if isinstance(value, dict) else 0
    value = value.copy()
    value[key] = reshaped(value[key], rng)
    return value


class Keeper(Agent[Text]):
    @rpc
    def keep(self, value: int):
        self.state.text = self.kv["value"] = value
        self.sql("CREATE TABLE IF NOT EXISTS t (n); INSERT INTO t VALUES (1)")
        self.schedule(self.keep, 1, after=3600, id="later")

    def on_request(self, request):
        return [
            self.state,
            self.kv.get("value"),
            self.sql("SELECT * FROM t"),
            len(self.schedules()),
        ]


class Talker(ChatAgent[Text]):
    client_writes = True

    @rpc
    def keep(self, value: int):
        return value

    def on_chat(self, *_, **__):
        return None


def errors_in(caplog):
    return [
        record.exc_info or record.msg
        for record in caplog.get_records("call")
        if record.levelno >= logging.ERROR
    ]


async def test_frames(caplog):
    rng = random.Random(1)
    async with Sandbox(App([Talker])) as roost:
        wire = await (await roost.connect(Talker))._socket._dial()
        for number in range(3000):
            frame = rng.choice(FRAMES)
            frame = reshaped(frame, rng) if number % 2 else frame
            with contextlib.suppress(KeyError, TypeError):
                frame = frame | {"init": {"body": json.dumps(frame["init"]["body"])}}
            data = json.dumps(frame).encode()
            await wire.send((data if number % 2 else damaged(data, rng)).decode(errors="ignore"))
            await wire.send(call("keep", number, id=f"after {number}"))
            while f'"after {number}"' not in await wire.recv():
                pass
        await roost.settle()
    assert errors_in(caplog) == []


async def test_link_batches():
    loop, dialled = asyncio.get_running_loop(), Mock()
    dialled.get_extra_info = {"socket": Mock(family=socket.AF_UNIX)}.get
    loop.set_exception_handler(lambda *_: None)  # The loop ends a link whose parser raises.
    PeerConnection("a", "secret", None, "b", Mock(), Mock(), Mock()).connection_made(dialled)
    hello = dialled.write.call_args.args[0]
    http = Http("GET", "url", "", b"", [(b"a", b"b")], b"", User("ada", ["x"], {"a": 1}), False)
    bodies = (http, Frame("s", b"{}", True, False))
    batch = [Attach("a/b", 1, {}, False), Push("a/b", "s", b"x")]
    batch = msgspec.msgpack.encode(batch + [Request("a/b", 0, 1, body) for body in bodies])
    rng, outcomes = random.Random(2), set()
    for number in range(600):
        body, greeting = damaged(batch, rng), hello if number % 2 else damaged(hello, rng)
        (ours, theirs), deliver, on_lost = socket.socketpair(), Mock(), Mock()
        link = PeerConnection("b", "secret", None, None, Mock(), deliver, on_lost)
        with ours:
            await loop.connect_accepted_socket(lambda link=link: link, theirs)
            ours.sendall(greeting + len(body).to_bytes(4) + body)
            ours.shutdown(socket.SHUT_WR)
            await link.closed.wait()
        assert greeting.startswith(hello) or not deliver.called
        assert on_lost.call_count == 1
        outcomes.add((greeting == hello, deliver.called))
    assert {(True, True), (True, False), (False, False)} <= outcomes


async def test_stored_records():
    rng, statuses = random.Random(3), set()
    async with Sandbox(App([Keeper])) as roost:
        await Keeper.named("bystander").keep(7)
        for number in range(300):
            name = str(number)
            await Keeper.named(name).keep(1)
            with contextlib.suppress(RoostError, SocketClosed):
                client = await roost.connect(Keeper, name)
            await roost.sleep(Keeper, name)
            parts = [
                part for (agent, _), part in roost.store.parts.items() if agent == f"keeper/{name}"
            ]
            part, field = rng.choice([(part, field) for part in parts for field in part])
            part[field] = damaged(part[field], rng)
            async with asyncio.timeout(10):
                statuses.add((await roost.http.get(roost.path(Keeper, name))).status_code)
            await client.close()
        assert (await roost.http.get(roost.path(Keeper, "bystander"))).json()[1] == 7
    assert {200, 500} <= statuses


async def test_credentials_and_headers(serve_app, caplog):
    roost, rng = await serve_app(JWT(SHARED_KEY, audience=AUDIENCE)), random.Random(4)
    usual = {
        b"authorization": b"Bearer " + signed(exp=2**40).encode(),
        b"cookie": b"roost-session=abc; roost-attempt-61=YWJj",
        b"host": b"localhost:80",
        b"origin": b"http://localhost",
    }
    statuses = set()
    for _ in range(1000):
        name = rng.choice(list(usual))
        path = rng.choice(
            ["/agents/inbox/@me", "/auth/me", "/auth/login", "/auth/callback?state=a"]
        )
        token = {b"authorization": usual[b"authorization"]} if rng.random() < 0.5 else {}
        response = await roost.http.get(path, headers=token | {name: damaged(usual[name], rng)})
        statuses.add(response.status_code)
    assert statuses == {200, 401, 403}
    assert errors_in(caplog) == []
