"""`breakpoint()` under `roost dev`."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from actors.client.sync import connect
from actors.runtime.placement import leases
from tests.support.server import DevServer

pytestmark = pytest.mark.slow

APP = """
import asyncio, os
from actors import Agent, App, rpc

class Till(Agent):
    placement = "shared"
    turn_seconds = 2

    @rpc
    async def total(self):
        price, process = 20, os.getpid()
        breakpoint()
        price += 1
        await asyncio.sleep(0.3)
        self.kv["price"] = price
        return price, process

    @rpc
    def stored(self):
        return self.kv["price"], os.getpid()

app = App([Till])
"""


def test_a_stop_outlasts_the_deadline_and_the_lease(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    keyboard, typist = os.openpty()[::-1]
    server = DevServer(tmp_path, tmp_path / ".roost", stdin=keyboard)
    with ThreadPoolExecutor() as thread, server, connect(server.url, "till") as till:
        answer = thread.submit(till.call, "total")
        server.wait_for_output("(Pdb) ")
        time.sleep(leases.SECONDS + 1)
        os.write(typist, b"p price * 111\nprice = 40\nnext\ncontinue\n")

        assert answer.result()[0] == 41
        assert till.call("stored") == answer.result()
        assert "2220" in server.output()
        assert "blocks a shared host" not in server.output()

        answer = thread.submit(till.call, "total")
        os.write(typist, b"\x04")  # The input ends, as it does where there is no terminal.
        assert answer.result()[0] == 21
    os.close(keyboard)
    os.close(typist)
