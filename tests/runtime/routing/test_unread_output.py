"""HTTP clients that do not read, on real connections."""

import asyncio
import random

import pytest
import uvicorn
from uvicorn.server import ServerState

from actors.ingress.transport.http_limits import BoundedHttp
from actors.protocol.messages import HttpReply
from actors.runtime.routing import http_exchange, unread_output
from actors.runtime.routing.http_exchange import send_reply
from actors.runtime.routing.unread_output import StreamBroken, UnreadOutput
from actors.settings import MIB
from tests.support.waiting import eventually

BODY = random.Random(0).randbytes(8 * MIB + 1)


@pytest.fixture
def cut_off():
    return []


@pytest.fixture
async def get(cut_off):
    async def app(scope, receive, send):
        try:
            await send_reply(send, HttpReply(200, [(b"content-length", b"%d" % len(BODY))], BODY))
        except StreamBroken:
            cut_off.append(scope["path"])

    async def get(path):
        reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
        writers.append(writer)
        writer.write(b"GET %b HTTP/1.1\r\n\r\n" % path.encode())
        await reader.readuntil(b"\r\n\r\n")
        return reader

    config, writers = uvicorn.Config(app, interface="asgi3", log_config=None), []
    listener = await asyncio.get_running_loop().create_server(
        lambda: BoundedHttp(config, ServerState(), {}), "127.0.0.1", 0
    )
    yield get
    for closable in (listener, *writers):
        closable.close()
    await eventually(lambda: UnreadOutput.total, 0)


async def test_the_longest_stalled_answers_are_cut_off_and_the_others_arrive_whole(
    get, cut_off, monkeypatch
):
    monkeypatch.setattr(unread_output, "MOST_BYTES", 28 * MIB)
    # More than the kernel takes, so that each answer stalls at once and never moves again.
    monkeypatch.setattr(http_exchange, "_PIECE_BYTES", 8 * MIB)

    readers = [await get(f"/{number}") for number in range(5)]

    await eventually(lambda: cut_off, ["/0", "/1"])
    assert len(await readers[0].read()) < len(BODY)
    for reader in readers[2:]:
        assert await reader.readexactly(len(BODY)) == BODY


async def test_one_answer_may_be_larger_than_the_limit(get, monkeypatch):
    monkeypatch.setattr(unread_output, "MOST_BYTES", MIB)

    assert await (await get("/")).readexactly(len(BODY)) == BODY
