"""A server with OpenAI's API that answers at once, so that a benchmark measures no model.

A prompt that ends in "COUNT SECONDS" asks for that many tokens, that far apart. Any other prompt
gets one token. Each token of a stream is a separate event and a separate write.
"""

import asyncio
import contextlib
import functools
import re
import sys
from collections.abc import Iterator

import msgspec
import uvloop
from aiohttp import web

from benchmarks.harness.processes import listens, running, scratch_folder
from inference.sse import DONE, EVENT_STREAM, encode_events
from tests.support.server import free_port

_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "mock"}


@contextlib.contextmanager
def mock_model() -> Iterator[dict[str, str]]:
    """Run the server in another process, and yield its table for `roost.toml`."""
    port = free_port()
    command = [sys.executable, "-m", __name__, port]
    with scratch_folder() as folder, running(command, folder / "model.log", lambda: listens(port)):
        yield {"engine": "openai", "model": "mock", "base_url": f"http://127.0.0.1:{port}/v1"}


@functools.cache
def expected_answer(tokens: int = 1) -> str:
    return "".join(f"w{number}." for number in range(tokens))


def _event(*choices: object, **fields: object) -> bytes:
    chunk = {**_HEAD, "object": "chat.completion.chunk", "choices": choices, **fields}
    return encode_events([msgspec.json.encode(chunk)])


@functools.cache
def _token_event(number: int) -> bytes:
    return _event({"index": 0, "delta": {"content": f"w{number}."}})


async def _answer(request: web.Request) -> web.StreamResponse:
    body = msgspec.json.decode(await request.read())
    asked = re.search(r"(\d+) ([\d.]+)$", body["messages"][-1]["content"])
    count, gap = (int(asked[1]), float(asked[2])) if asked else (1, 0)
    usage = {"prompt_tokens": 10, "completion_tokens": count, "total_tokens": count + 10}
    if not body.get("stream"):
        message = {"role": "assistant", "content": expected_answer(count)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        whole = {**_HEAD, "object": "chat.completion", "choices": [choice], "usage": usage}
        return web.Response(body=msgspec.json.encode(whole), content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": EVENT_STREAM})
    await response.prepare(request)
    clock = asyncio.get_running_loop().time
    start = clock()
    for number in range(count):
        await response.write(_token_event(number))
        # Even with no gap this yields, so streams take turns by the token, as on a real engine.
        await asyncio.sleep(max(start + (number + 1) * gap - clock(), 0))
    last = _event({"index": 0, "delta": {}, "finish_reason": "stop"})
    await response.write(last + _event(usage=usage) + encode_events([DONE]))
    return response


async def _embed(request: web.Request) -> web.Response:
    from actors.testing.model_tasks import word_vector  # Slow, and most benchmarks do not embed.

    texts = msgspec.json.decode(await request.read())["input"]
    data = [{"index": at, "embedding": word_vector(text)} for at, text in enumerate(texts)]
    return web.Response(body=msgspec.json.encode({"data": data}), content_type="application/json")


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _answer)
    app.router.add_post("/v1/embeddings", _embed)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=loop)
