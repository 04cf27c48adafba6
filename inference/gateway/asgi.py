"""Reads a request's body and writes the response, using ASGI directly for speed."""

import msgspec
from starlette.types import Receive, Scope, Send

from inference.errors import ModelError
from inference.gateway.formats.base import Format
from inference.protocol import EngineAnswer
from inference.sse import EVENT_STREAM, encode_events


class Disconnected(Exception):
    """The caller has disconnected, so there is nobody to answer."""


def read_headers(scope: Scope) -> dict[str, str]:
    """By their names in lower case. If one is repeated, the first counts."""
    pairs = reversed(scope["headers"])
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in pairs}


async def read_body(receive: Receive, declared: str, limit: int) -> bytes:
    parts, size = [], 0
    fits = not declared.isdecimal() or int(declared) <= limit
    while fits:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Disconnected
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        fits = size <= limit
        if fits and not message.get("more_body"):
            return b"".join(parts)
    text = f"The request is larger than gateway.request_bytes ({limit})."
    raise ModelError(text, status=413, code="request_too_large")


class ResponseWriter:
    """Takes answers in the Chat Completions format, and writes them in `format` if it is given."""

    def __init__(self, send: Send, format: Format | None = None) -> None:
        self._send = send
        self.format = format
        self.headers: dict[str, str] = {}
        self.started = False

    async def part(self, data: bytes) -> None:
        """Send the next events of a stream."""
        if not self.started:
            self.headers |= {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}
            await self._start(200, EVENT_STREAM)
        if self.format:
            data = self.format.write_events(data)
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def finish(self, answer: EngineAnswer) -> None:
        """Send a whole answer, or the end of a stream."""
        await self._send_last(self.format.write_answer(answer) if self.format else answer)

    async def _send_last(self, answer: EngineAnswer, status: int = 200) -> None:
        if not self.started:
            self.headers["content-length"] = str(len(answer.body))
            await self._start(status, answer.content_type)
        await self._send({"type": "http.response.body", "body": answer.body})

    async def fail(self, error: ModelError) -> None:
        if error.retry_after is not None:
            self.headers["retry-after"] = str(int(error.retry_after) + 1)
        # OpenAI's clients would repeat the retries that the gateway has already made.
        if error.code != "rate_limit_exceeded":
            self.headers["x-should-retry"] = "false"
        if self.format:
            body = self.format.write_error(error, in_stream=self.started)
        else:
            body = msgspec.json.encode(error.to_openai())
            body = encode_events([body]) if self.started else body
        await self._send_last(EngineAnswer(body), error.status)

    async def _start(self, status: int, content_type: str) -> None:
        self.started = True
        self.headers |= {"content-type": content_type, "x-content-type-options": "nosniff"}
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
