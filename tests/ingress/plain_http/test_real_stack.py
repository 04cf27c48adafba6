"""The official clients on one real server, and a stream whose agent's process is killed."""

import json
import os
import signal
from pathlib import Path

import httpx2
import openai
import pytest

from actors.protocol.ui_messages import fold, text_of
from tests.ingress.plain_http.kit import ASK_OVER_A2A, NEW_AG_UI_AGENT, NEW_CHAT, streamed_text
from tests.support.server import DevServer

pytestmark = pytest.mark.slow

ASKED, SAID = "words 3 0.01", "0 1 2 "


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with DevServer(Path(__file__).parent / "desk", tmp_path_factory.mktemp("data")) as server:
        yield server


async def test_each_client_adds_to_one_conversation(server, node):
    url, message = f"{server.url}/agents/desk/a", {"role": "user", "content": ASKED}
    assert streamed_text(await node.run(ASK_OVER_A2A, url, ASKED)) == SAID
    await node.run(NEW_AG_UI_AGENT, url)
    assert (await node.run("run", message))["messages"][-1]["content"] == SAID
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="ada") as client:
        answer = await client.chat.completions.create(model="agent/desk/a", messages=[message])
    assert answer.choices[0].message.content == SAID
    async with httpx2.AsyncClient(base_url=server.url, timeout=60) as http:
        assert (await http.post("/agents/till/a/_rpc/consult", json=["a", ASKED])).json() == SAID
    await node.run(NEW_CHAT, url)
    await node.run("(text) => chat.sendMessage({ text })", ASKED)
    assert [*map(text_of, await node.run("() => chat.messages"))] == [ASKED, SAID] * 5


async def test_a_stream_outlives_its_agents_process(server):
    chunks = []
    async with httpx2.AsyncClient(base_url=f"{server.url}/agents/desk/b", timeout=60) as http:
        pid = (await http.post("/_rpc/pid")).json()
        async with http.stream("POST", "/_chat", json={"text": "words 20 0.1"}) as response:
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    chunks.append(json.loads(line[6:]))
                    if pid and chunks[-1].get("delta"):
                        os.kill(pid, signal.SIGKILL)
                        pid = None
    assert {"type": "reset-step"} in chunks
    assert text_of(fold(chunks)).split() == [*map(str, range(20))]
