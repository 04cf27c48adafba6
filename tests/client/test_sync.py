"""The blocking client, against `roost dev`."""

import multiprocessing
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from actors.client.sync import Chat, connect
from actors.errors import CallFailed, InvalidInput, NotFound, Unavailable
from tests.support.docs import examples
from tests.support.server import DevServer, free_port

pytestmark = pytest.mark.slow

APP = """
import asyncio
from pydantic import BaseModel
from actors import *

class Count(BaseModel):
    count: int = 0

class Tally(Agent[Count]):
    features = [ClientFiles()]

    @rpc
    def add(self, amount: int):
        self.state.count += amount
        return self.state.count

    @rpc
    async def numbers(self):
        yield 1
        yield 2
        raise UserError("No more.")

    @rpc
    async def nap(self):
        async with self.released():
            await asyncio.sleep(60)

class Assistant(ChatAgent):
    async def on_chat(self, reply):
        reply.text("Good day.")

app = App([Tally, Assistant])
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    ((folder := tmp_path_factory.mktemp("sync")) / "app.py").write_text(APP)
    with DevServer(folder, folder / ".roost") as server:
        yield server.url


@pytest.fixture
def tally(url):
    with connect(url, "tally", uuid.uuid4().hex, token=lambda: "any") as tally:
        yield tally


async def test_the_manuals_example_runs_inside_a_running_loop(url, capsys):
    exec(examples("blocking.md")[0].replace("http://127.0.0.1:8787", url), {})

    assert capsys.readouterr().out == "2 {'count': 2}\nGood day."


def test_streams_files_and_errors(tally):
    numbers = tally.stream("numbers")
    assert [next(numbers), next(numbers)] == [1, 2]
    with pytest.raises(CallFailed, match="No more"):
        next(numbers)
    tally.files.upload("a.txt", b"tea")
    assert tally.files.read("a.txt") == b"tea"
    with pytest.raises(InvalidInput, match="own callbacks"):
        tally.wait_for_state(lambda _: tally.call("add", 1))
    with pytest.raises(Unavailable):
        connect(f"http://127.0.0.1:{free_port()}", "tally").call("add", 1)


def test_a_reply_gives_its_message(url):
    with connect(url, "assistant", "bo") as agent, Chat(agent) as chat:
        reply = chat.send("Hello")
        assert reply.result(60) == chat.messages[-1]
        assert reply.outcome == "completed"


def test_a_chat_needs_no_with(url, tally):
    with connect(url, "assistant", "cy") as agent:
        chat = Chat(agent)
        assert chat.send("Hello").result(60) == chat.messages[-1]
        chat.close()
    with pytest.raises(NotFound, match="not a chat agent"):
        Chat(tally)


def test_threads_share_a_client(tally):
    with ThreadPoolExecutor(8) as threads:
        counts = threads.map(lambda _: tally.call("add", 1), range(40))

    assert sorted(counts) == list(range(1, 41))


def test_forked_workers_use_a_client_that_their_parent_has_open(tally):
    numbers = tally.stream("numbers")

    def work():
        tally.call("add", 1)
        with pytest.raises(InvalidInput, match="forked"):
            next(numbers)
        tally.close()

    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)

    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert tally.connected
    assert tally.call("add", 10) == 13


def test_the_client_works_after_ctrl_c(tally):
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(
                0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGVTALRM]
            ).start()
            tally.call("nap")
    finally:
        signal.signal(signal.SIGVTALRM, before)

    assert tally.call("add", 1) == 1
