"""Records the answers of real models in a file, and gives them again.

No header and no request is kept, only each request's hash. Secrets are masked before the model
gets a request: it might repeat one in pieces, which could not be masked afterwards.
"""

import base64
import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

import httpx2
import msgspec

from actors.errors import SetupError
from actors.observability.logger import logger
from actors.observability.masking import mask

_CALL_IDS = ("id", "tool_call_id", "call_id")
"""These may be random, so they do not tell requests apart."""


class _Answer(msgspec.Struct, omit_defaults=True):
    status: int
    type: str
    lines: list[str] = []
    base64: str = ""

    @classmethod
    def of(cls, response: httpx2.Response) -> "_Answer":
        status, type = response.status_code, response.headers.get("content-type", "")
        if "json" not in type and not type.startswith("text/"):
            return cls(status, type, base64=base64.b64encode(response.content).decode())
        text = response.text if response.is_success else mask(response.text)
        return cls(status, type, text.split("\n"))

    def is_outage(self) -> bool:
        is_cut_short = any(line.startswith('data: {"error"') for line in self.lines)
        return is_cut_short or self.status > 400

    def response(self) -> httpx2.Response:
        body = base64.b64decode(self.base64) or "\n".join(self.lines).encode()
        return httpx2.Response(self.status, headers={"content-type": self.type}, content=body)


class Recorder(httpx2.AsyncBaseTransport):
    def __init__(self, path: Path, models: httpx2.AsyncBaseTransport) -> None:
        self._path, self._models = path, models
        self._answers: dict[str, list[_Answer]] = {}
        self._unanswered = 0

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        request = await _masked(request)
        self._unanswered += 1
        await (response := await self._models.handle_async_request(request)).aread()
        self._answers.setdefault(_key(request), []).append(answer := _Answer.of(response))
        self._unanswered -= 1
        return answer.response()

    def finish(self) -> None:
        answers = [each for some in self._answers.values() for each in some]
        if self._unanswered or any(each.is_outage() for each in answers):
            logger.warning("%s was not written, because a call to a model failed.", self._path)
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(msgspec.json.format(msgspec.json.encode(self._answers)) + b"\n")


class Player(httpx2.AsyncBaseTransport):
    def __init__(self, path: Path) -> None:
        try:
            self._answers = msgspec.json.decode(path.read_bytes(), type=dict[str, list[_Answer]])
        except msgspec.DecodeError as error:
            raise SetupError(f"{path} is not a recording: {error}") from None
        self._played: Counter[str] = Counter()
        self._has_missed = False
        self._problem = (
            f"{path} has no answer to a request, so a prompt, a tool or its result has changed. "
            "Delete the file to record it again."
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (answers := self._answers.get(key := _key(await _masked(request)))):
            self._has_missed = True
            return httpx2.Response(400, json={"error": {"message": self._problem}})
        self._played[key] += 1
        return answers[min(self._played[key], len(answers)) - 1].response()

    def finish(self) -> None:
        """The app may have caught the error, and the test must not pass for that."""
        if self._has_missed:
            raise SetupError(self._problem)


async def _masked(request: httpx2.Request) -> httpx2.Request:
    body = await request.aread()
    if "json" in request.headers.get("content-type", ""):
        body = json.dumps(_mask_texts(json.loads(body))).encode()
    headers = [each for each in request.headers.multi_items() if each[0] != "content-length"]
    return httpx2.Request(request.method, request.url, headers=headers, content=body)


def _mask_texts(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _mask_texts(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_mask_texts(each) for each in value]
    return mask(value) if isinstance(value, str) else value


def _key(request: httpx2.Request) -> str:
    body, type = request.content, request.headers.get("content-type", "")
    if "json" in type:
        body = json.dumps(json.loads(body, object_hook=_without_ids), sort_keys=True).encode()
    elif boundary := type.partition("boundary=")[2]:
        body = body.replace(boundary.encode(), b"")
    return f"{request.url.path} {hashlib.sha256(body).hexdigest()[:32]}"


def _without_ids(fields: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in fields.items() if not (k in _CALL_IDS and isinstance(v, str))}
