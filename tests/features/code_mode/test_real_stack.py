"""Both kinds of sandbox in a real host, which is killed while they run."""

import os
import signal
from pathlib import Path

import httpx2
import psutil
import pytest

from actors.client import Chat, connect
from actors.testing import Call
from tests.support.served_model import environment_for, served_model
from tests.support.server import DevServer, free_port, is_running
from tests.support.tool_use import files_in, result_in
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PROGRAM = """
first = await run_python("open('a.txt', 'a').write('once')")
signed = await sign(await read_skill('signing'))
try:
    await run_python("while True: pass")
except RuntimeError:
    print('cut short')
signed
"""


def is_spinning(process):
    return process.name().startswith("python") and process.cpu_times().user > 0.5


async def test_a_program_outlasts_its_host_and_its_processes_do_not(bubblewrap, tmp_path):
    port, app = free_port(), Path(__file__).parent / "office"
    env = environment_for(port) | {"ROOST_PLACEMENT": "own"}
    with DevServer(app, tmp_path, env, ["--no-reload"]) as server:
        async with served_model(port) as model, connect(server.url, "office", "a") as agent:
            model.will(Call("run_code", {"code": PROGRAM})).will("Done.")
            async with Chat(agent) as chat:
                await chat.send("Go.")
                host = psutil.Process(server.actor_pid("office/a"))
                reply = chat.approve(chat.approvals[0].id)
                await eventually(lambda: any(map(is_spinning, host.children(recursive=True))))
                children = host.children(recursive=True)
                assert {"monty", "bwrap"} <= {each.name() for each in children}
                os.kill(host.pid, signal.SIGKILL)

                assert result_in(message := await reply) == "cut short\nsigned Sign it."
        await eventually(lambda: not any(map(is_running, children)))
        assert httpx2.get(server.url + files_in(message)[0]["url"]).text == "once"
