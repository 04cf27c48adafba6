"""Stores the work of a running reply, for `reply.step` and for other frameworks.

Invariant: work that is not safe to repeat is stored as started before it runs, and work that is
stored as started never runs again.
"""

import asyncio
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.turns.tasks import is_awaitable
from actors.errors import CallFailed, LimitExceeded
from actors.features.ai.reconnect import GatewayLost
from actors.features.chat.recorder import Recorder
from actors.features.chat.store.pending_calls import MOST_RESULT_BYTES
from actors.features.chat.store.reply_steps import FAILED, RETURNED, STARTED, STEP
from actors.features.workflows.step_call import StepCall, check_callable
from actors.features.workflows.values import check_name, codec_for
from actors.protocol.error_mapping import to_failure


class Journal:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._steps, self._id = recorder.chat.steps, recorder.request.reply_id
        self._uses: Counter[str] = Counter()
        self.has_offered_tools = False
        """Whether `on_chat` has taken the chat's tools for another framework."""

    def numbered(self, name: str) -> str:
        """The name, with how often this run of `on_chat` has used it."""
        self._uses[name] += 1
        return f"{name}#{self._uses[name]}"

    # These three need a turn.

    def get(self, name: str) -> bytes | None:
        return self._steps.get(self._id, name)

    def put(self, name: str, value: bytes | None) -> None:
        self._steps.put(self._id, name, value)

    def names(self, prefix: str) -> list[str]:
        return self._steps.names(self._id, prefix)

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        idempotent: bool,
    ) -> Any:
        check_callable(function, "A step")
        key = self.numbered(STEP + check_name(name, "A step's name"))
        recorder, what = self.recorder, f"The result of {name!r}"
        codec = codec_for(StepCall(function, args, kwargs).annotations.returns, what)
        async with recorder.turn():
            if (stored := self.get(key)) is None and not idempotent:
                self.put(key, STARTED)
        if stored == STARTED:
            raise CallFailed(f"The step {name!r} was interrupted. It may have taken effect.")
        if stored and stored.startswith(FAILED):
            raise CallFailed(f"The step {name!r} failed: {stored[1:].decode()}")
        if stored:
            return codec.decode(stored[1:])
        await recorder.chat.instance.buffer.stored()
        before = msgspec.json.encode(recorder.message)
        try:
            data = codec.encode(await _call(function, args, kwargs), what)
            if len(data) > MOST_RESULT_BYTES:
                raise LimitExceeded(f"{what} may have {MOST_RESULT_BYTES:,} bytes.")
        except GatewayLost:
            raise  # The reply starts again, as it does after a crash.
        except Exception as error:
            async with recorder.turn():
                self.put(key, FAILED + to_failure(error, f"step {name}").message.encode())
            raise
        async with recorder.turn():
            self.put(key, RETURNED + data)
            recorder.update_request(crashes=0, gateways_lost=0)
            # What the step wrote will not be written again. What came before it usually is.
            if msgspec.json.encode(recorder.message) != before:
                recorder.record()
        return codec.decode(data)


async def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with stray_exits_as_errors:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await asyncio.to_thread(function, *args, **kwargs)
        return await result if is_awaitable(result) else result
