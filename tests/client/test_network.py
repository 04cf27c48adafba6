import asyncio

import pytest

from actors.cli.remote import run
from actors.client.network import Endpoint, connect
from actors.errors import InvalidInput, OutcomeUnknown, RoostError, Unavailable


async def test_a_write_that_gets_no_answer_may_have_run_unless_it_never_connected():
    async def hang_up(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        endpoint = Endpoint(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        with pytest.raises(OutcomeUnknown, match="may have run"):
            await endpoint.fetch("thing", "POST", {})
        with pytest.raises(Unavailable):
            await endpoint.fetch("thing")

    with pytest.raises(Unavailable, match="Cannot reach"):
        await endpoint.fetch("thing", "POST", {})


async def test_a_command_line_argument_that_is_not_utf_8_is_refused_before_anything_is_sent():
    argument = b"caf\xe9".decode(errors="surrogateescape")

    with pytest.raises(InvalidInput, match="a URL cannot carry it"):
        connect("http://127.0.0.1", "counter", argument)
    with pytest.raises(InvalidInput, match="cannot be sent as JSON"):
        await Endpoint("http://127.0.0.1").fetch("thing", "POST", {"name": argument})


async def test_a_download_that_breaks_off_is_not_taken_for_a_server_that_is_away():
    async def send_half(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\nhalf")
        writer.close()

    async with await asyncio.start_server(send_half, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(RoostError, match=r"broke off.*`roost tail --level error`\.$"):
            await asyncio.to_thread(run, connect(url, "drive", "a").files.read("big.bin"))
