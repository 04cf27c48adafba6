"""Writes chat answers in OpenAI's format, for engines whose servers use another format."""

import secrets
import time

import msgspec

from inference.protocol import EngineAnswer, Json


def usage(prompt: int, completion: int, cached: int = 0) -> Json:
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


class ChatWriter:
    def __init__(self, model: str) -> None:
        name = f"chatcmpl-{secrets.token_hex(12)}"
        self._head = {"id": name, "created": int(time.time()), "model": model}

    def whole(
        self, message: Json, ending: str, counts: Json | None, stop: str | None = None, **more: str
    ) -> EngineAnswer:
        choice = {"message": {"role": "assistant", **message}, **_ended(ending, stop)}
        body = {"object": "chat.completion", "choices": [choice], "usage": counts}
        return EngineAnswer.of(self._head | body | more)

    def delta(self, delta: Json, ending: str | None = None, stop: str | None = None) -> bytes:
        return self._chunk({"choices": [{"delta": delta, **_ended(ending, stop)}]})

    def counts(self, counts: Json) -> bytes:
        return self._chunk({"choices": [], "usage": counts})

    def _chunk(self, fields: Json) -> bytes:
        return msgspec.json.encode({**self._head, "object": "chat.completion.chunk", **fields})


def _ended(ending: str | None, stop: str | None) -> Json:
    """`stop` is the stop sequence that was reached, in vLLM's field, or "" for an unknown one."""
    choice: Json = {"index": 0, "finish_reason": ending}
    return choice if stop is None else choice | {"stop_reason": stop}
