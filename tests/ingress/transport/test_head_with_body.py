"""What Uvicorn writes to a connection for each kind of response."""

import asyncio
from unittest.mock import Mock

import uvicorn
from uvicorn.server import ServerState

from actors.ingress.transport.http_limits import BoundedHttp
from tests.support.waiting import eventually

START = {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]}
BODY = {"type": "http.response.body", "body": b"hi"}
HEAD = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n"


def serve(app, *methods):
    """Gives the writes as they come. Closing the connection adds None."""
    writes, transport = [], Mock(get_extra_info=lambda *_: None)
    transport.write, transport.close = writes.append, lambda: writes.append(None)
    transport.is_closing = lambda: None in writes
    protocol = BoundedHttp(uvicorn.Config(app, log_config=None), ServerState(), {})
    protocol.connection_made(transport)
    protocol.data_received(b"".join(b"%b / HTTP/1.1\r\n\r\n" % each for each in methods))
    return writes


async def test_each_of_several_pipelined_responses_is_one_write():
    async def app(scope, receive, send):
        await send(START)
        await send(BODY)

    writes = serve(app, b"GET", b"HEAD", b"POST")

    await eventually(lambda: writes, [HEAD + b"hi", HEAD, HEAD + b"hi"])


async def test_the_head_does_not_wait_for_a_late_body():
    async def app(scope, receive, send):
        await send(START)
        await is_ready.wait()
        await send(BODY)

    is_ready = asyncio.Event()
    writes = serve(app, b"GET")

    await eventually(lambda: writes, [HEAD])
    is_ready.set()
    await eventually(lambda: writes, [HEAD, b"hi"])


async def test_a_response_that_breaks_off_still_has_its_head():
    async def app(scope, receive, send):
        await send(START)

    writes = serve(app, b"GET")

    await eventually(lambda: writes, [HEAD, None])
