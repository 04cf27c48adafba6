"""The ways to talk to a chat, and the script of the model. Each way returns the reply's text."""

import json
import uuid
from typing import Any

from actors.client import Chat, connect
from actors.testing import Call
from actors.testing.model import ModelRequest
from benchmarks.harness.clients import http_session
from benchmarks.harness.server import Server
from benchmarks.wide.interfaces import roost


def script(request: ModelRequest) -> Any:
    """Pass the user's lines through the tools that there are, and answer with the results."""
    results = []
    for message in reversed(request.messages):
        content = message["content"]
        text = content if isinstance(content, str) else "".join(p["text"] for p in content or ())
        if message["role"] != "tool":
            break
        results.append(text.strip())
    if results or not request.tools:
        return "\n".join(reversed(results)) or text
    if "run_code" in request.tools:
        code = f"'\\n'.join([await same(line) for line in {text.splitlines()}])"
        return Call("run_code", {"code": code})
    if "run_python" in request.tools:
        return [Call("run_python", {"code": f"print({line!r})"}) for line in text.splitlines()]
    return [Call("same", {"request": line}) for line in text.splitlines()]


async def _events(server: Server, path: str, body: object) -> list[Any]:
    async with http_session(server.url) as http:
        answer = await http.post(path, json=body, headers={"A2A-Version": "1.0"})
        lines = (await answer.read()).split(b"\n")
    return [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]


async def by_python(server: Server, agent: str, text: str) -> str:
    async with connect(f"{server.url}/agents/{agent}") as client, Chat(client) as chat:
        return "".join([piece async for piece in chat.send(text).text()])


async def by_command(server: Server, agent: str, text: str) -> str:
    last = (await roost(server, "chat", agent, "-m", text))[-text.count("\n") - 1 :]
    return "\n".join(last)


async def by_http(server: Server, agent: str, text: str) -> str:
    events = await _events(server, f"/agents/{agent}/_chat", {"text": text})
    return "".join(each["delta"] for each in events if each["type"] == "text-delta")


async def by_ag_ui(server: Server, agent: str, text: str) -> str:
    messages = [{"id": uuid.uuid4().hex, "role": "user", "content": text}]
    body = {"threadId": "a", "runId": uuid.uuid4().hex, "messages": messages}
    events = await _events(server, f"/agents/{agent}/_agui", body)
    return "".join(each["delta"] for each in events if each["type"] == "TEXT_MESSAGE_CONTENT")


async def by_a2a(server: Server, agent: str, text: str) -> str:
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}]}
    events = await _events(server, f"/agents/{agent}/_a2a/message:stream", {"message": message})
    updates = (each["artifactUpdate"] for each in events if "artifactUpdate" in each)
    return "".join(part["text"] for each in updates for part in each["artifact"]["parts"])


async def as_model(server: Server, agent: str, text: str) -> str:
    body = {"model": f"agent/{agent}", "messages": [{"role": "user", "content": text}]}
    events = await _events(server, "/v1/chat/completions", body | {"stream": True})
    return "".join(c["delta"].get("content") or "" for each in events for c in each["choices"])


WAYS = {"HTTP": by_http, "Python": by_python, "CLI": by_command}
OTHER_PROTOCOLS = {"AG-UI": by_ag_ui, "A2A": by_a2a, "Chat Completions": as_model}
