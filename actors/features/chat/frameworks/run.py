"""What every framework's run needs of the chat: its history, stored tool calls and approvals."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import msgspec
from pydantic_ai.models import ModelRequestParameters

from actors.agent.stray_exits import stray_exits_as_errors
from actors.errors import RoostError
from actors.features.chat import overlap
from actors.features.chat.attachments import with_files
from actors.features.chat.conversation import INTERRUPTED
from actors.features.chat.generation import loop
from actors.features.chat.generation.model_messages import Rendering
from actors.features.chat.generation.openai_format import FileFilter, openai_messages
from actors.features.chat.generation.tool_runner import failure, success
from actors.features.chat.journal import Journal
from actors.features.chat.store.reply_steps import FAILED, RETURNED, STARTED
from actors.features.tool_calls import error_text
from actors.features.tools import Json
from actors.observability import gen_ai, tracing
from actors.protocol.ui_messages import Chunk, Part

running_call: ContextVar[str | None] = ContextVar("running_call", default=None)
"""The `toolCallId` of the call that the running code is inside."""


class NoFurtherStep(Exception):
    """Ends a run before it asks the model again."""


class NoResult(Exception):
    """A call was interrupted or failed earlier. The text is for the model."""


class Run:
    def __init__(self, journal: Journal, model: str | None) -> None:
        self.journal = journal
        self.recorder = journal.recorder
        self.chat = journal.recorder.chat
        self.model: str = model or self.chat.agent.model
        self.name = journal.numbered("run")
        """Starts the names of all that this run stores."""

    def id_for(self, *keys: object) -> str:
        """A call id that is new to the chat, and the same when the reply continues."""
        named = repr((self.recorder.request.reply_id, self.name, keys))
        return hashlib.sha256(named.encode()).hexdigest()[:9]  # Mistral takes just 9 characters.

    def part(self, call_id: str) -> Part | None:
        parts = self.recorder.message["parts"]
        return next((part for part in parts if part.get("toolCallId") == call_id), None)

    async def history(self) -> list[Json]:
        """The messages before the reply that fit the context window, in OpenAI's format."""
        budget = self.chat.context.budget(self.model, 0)
        selection = await loop.select_history(self.recorder, self.model, budget)
        await loop.keep_selection(self.recorder, selection)
        earlier = await with_files(
            self.chat.instance, selection.messages, has_tools=self.journal.has_offered_tools
        )
        rendering = Rendering(earlier, self.recorder.message | {"parts": []}, budget)
        parameters = ModelRequestParameters()
        messages = openai_messages(rendering.model_messages(), parameters, FileFilter())
        if text := selection.cutoff.summary:
            summary = f"A summary of the earlier conversation:\n{text}"
            messages.insert(0, {"role": "system", "content": summary})
        return messages

    def check_step(self) -> None:
        """Raise `NoFurtherStep` if the model must not be asked again."""
        steps = sum(part["type"] == "step-start" for part in self.recorder.message["parts"])
        if steps >= self.chat.agent.max_steps or self.recorder.stream.silent:
            raise NoFurtherStep

    async def check_steering(self) -> None:
        if self.chat.agent.overlap == "steer":
            async with self.recorder.turn():
                is_steered = overlap.hand_over(self.chat.requests)
            if is_steered:
                raise NoFurtherStep

    async def call_once(
        self,
        call: Chunk,
        work: Callable[[], Awaitable[tuple[bytes, list[Chunk]] | None]],
        *,
        idempotent: bool,
        waits: tuple[type[Exception], ...] = (),
    ) -> bytes | None:
        """Return the call's stored result, or do its work and return None.

        `work` gives what to store and what to show. If it gives None, or raises one of `waits`,
        the call has paused and may run again.
        """
        id = call["toolCallId"]
        if stored := await self.begin(call, idempotent):
            if stored.startswith(RETURNED):
                return stored[1:]
            raise NoResult(stored[1:].decode() or INTERRUPTED)
        token = running_call.set(id)
        try:
            with self._span(call), stray_exits_as_errors:
                outcome = await work()
        except waits:
            await self.end(id, None)
            raise
        except Exception as error:
            await self.fail(call, error)
            raise
        finally:
            running_call.reset(token)
        if outcome is None:
            await self.end(id, None)
        else:
            await self.end(id, RETURNED + outcome[0], *outcome[1])
        return None

    async def begin(self, call: Chunk, idempotent: bool) -> bytes | None:
        """Show the call and store it as started, or return what is stored of it already."""
        recorder, id = self.recorder, call["toolCallId"]
        async with recorder.turn():
            stored = self.journal.get(f"call:{id}")
            chunks = [] if self.part(id) else [call]
            if stored == STARTED:
                self.journal.put(f"call:{id}", FAILED + INTERRUPTED.encode())
                chunks.append(failure(id, INTERRUPTED))
            elif stored is None and not idempotent:
                self.journal.put(f"call:{id}", STARTED)
                started = recorder.stored_request().started_calls
                recorder.update_request(started_calls=[*started, id])
            if chunks:
                recorder.record(*chunks, is_progress=False)
        await self.chat.instance.buffer.stored()
        return stored

    async def end(self, id: str, stored: bytes | None, *chunks: Chunk) -> None:
        recorder = self.recorder
        async with recorder.turn():
            self.journal.put(f"call:{id}", stored)
            started = recorder.stored_request().started_calls
            recorder.update_request(started_calls=[each for each in started if each != id])
            is_denied = (self.part(id) or {}).get("state") == "output-denied"
            recorder.record(*(() if is_denied else chunks), is_progress=stored is not None)

    async def fail(self, call: Chunk, error: Exception) -> None:
        id, text = call["toolCallId"], error_text(error, call["toolName"], self.chat.instance)
        await self.end(id, FAILED + text.encode(), failure(id, text))

    def _span(self, call: Chunk) -> AbstractContextManager[object]:
        agent = self.chat.instance.id
        return tracing.inside(gen_ai.begin_tool(call["toolName"], call["toolCallId"], agent))


def call_chunk(id: str, name: str, input: object) -> Chunk:
    named = {"toolCallId": id, "toolName": name}
    return {"type": "tool-input-available", **named, "input": as_json(input)}


def shown(id: str, output: object) -> list[Chunk]:
    return success(id, as_json(output))


def as_json(value: object) -> Any:
    """For showing. A framework's tools may return anything, which its model is given as text."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain))


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def original(error: Exception) -> BaseException:
    """OpenAI's client wraps whatever its transport raises, and a framework may wrap that again."""
    from openai import APIConnectionError

    cause: BaseException = error
    while isinstance(cause, APIConnectionError) and cause.__cause__:
        cause = cause.__cause__
    is_ours = isinstance(cause, NoFurtherStep | RoostError)
    return cause if is_ours else error
