"""Runs one model call: the cache, limits, retries, fallbacks and the log record.

The caller gets one model's answer or one error, never a mix, because another attempt is made only
while nothing has been sent. However the call ends, it leaves exactly one log record, and each
attempt's reservation in a budget is replaced by what the attempt really used.
"""

import asyncio
import heapq
import random
import re
import secrets
import time
from contextlib import aclosing
from dataclasses import dataclass, replace

import msgspec

from inference.chat_format import STATE
from inference.errors import ModelError
from inference.gateway.answer_reader import AnswerReader
from inference.gateway.asgi import ResponseWriter
from inference.gateway.backends import Backend
from inference.gateway.cache import AnswerCache
from inference.gateway.chat_servers import for_chat_server
from inference.gateway.excerpts import prompt_excerpt
from inference.gateway.limits import Limiter
from inference.gateway.log import CallLog
from inference.gateway.prices import dollars_for
from inference.gateway.provider_state import KeptStates, with_own_states
from inference.gateway.records import ApiCaller, CallOutcome, CallRecord, ModelAttempt, Usage
from inference.gateway.slots import holder_of
from inference.protocol import CHAT, EngineAnswer, EngineRequest
from inference.settings import GatewaySettings, HostedModel
from inference.sse import DONE, EVENT_STREAM, encode_events

FIRST_BACKOFF = 0.5
REFUSALS = ("rate_limit_exceeded", "budget_exceeded")
BILLED_FAILURES = ("timeout", "bad_answer", "answer_too_large")
"""After these errors the provider may have done the work, and may charge for it."""
_ABOUT_STATE = re.compile(r"signature|encrypted|thinking|reasoning|Item with id", re.IGNORECASE)


@dataclass(frozen=True)
class Services:
    settings: GatewaySettings
    cache: AnswerCache
    states: KeptStates
    limits: Limiter
    log: CallLog


class ModelCall:
    def __init__(
        self,
        services: Services,
        caller: ApiCaller,
        request: EngineRequest,
        chain: list[Backend],
        response: ResponseWriter,
    ) -> None:
        """`chain` is the requested model, followed by its fallbacks."""
        self._services = services
        self._caller = caller
        self._request = request
        self._chain = chain
        self._response = response
        self._began = time.monotonic()
        self._admitted = False
        self._reader: AnswerReader | None = None
        self._text_began: float | None = None
        self._sent: list[bytes] | None = None
        self._record = CallRecord(
            id=f"call_{secrets.token_hex(12)}",
            time=time.time(),
            route=request.translated_from or request.route,
            model=chain[0].name,
            key=caller.key,
            user=caller.user,
            agent=caller.agent,
            stream=request.streams,
            trace=caller.trace,
        )
        response.headers["x-request-id"] = self._record.id

    async def run(self, *, fresh: bool) -> EngineAnswer:
        """Return the whole answer, or the unsent end of a stream. `fresh` ignores the cache."""
        try:
            return await self._through_cache(fresh)
        except (ModelError, asyncio.CancelledError) as error:
            self._record.outcome, self._record.error = _outcome(error), str(error) or None
            raise
        finally:
            self._log()

    async def _through_cache(self, fresh: bool) -> EngineAnswer:
        cache, first = self._services.cache, self._chain[0]
        if not first.settings.cache_seconds:
            return await self._try_models()
        key = cache.key(self._caller, first.settings, self._request)
        if not fresh and (answer := await cache.get(key)):
            self._record.outcome, self._record.answered_by = "cached", first.name
            self._response.headers |= {"x-roost-cache": "hit", "x-roost-model": first.name}
            return answer
        self._response.headers["x-roost-cache"] = "miss"
        self._sent = []
        rest = await self._try_models()
        complete = self._reader is not None and self._reader.finished_normally
        if complete and self._record.answered_by == first.name:
            whole = EngineAnswer(b"".join([*self._sent, rest.body]), rest.content_type)
            await cache.put(key, whole, first.settings.cache_seconds)
        return rest

    async def _try_models(self) -> EngineAnswer:
        """Try each model once, then retry those with transient errors as their waits run out."""
        queue = [(0.0, index, 0) for index in range(len(self._chain))]
        errors: dict[str, ModelError] = {}
        while queue:
            due, index, retries = heapq.heappop(queue)
            if due:
                await asyncio.sleep(due - time.monotonic())
            backend = self._chain[index]
            try:
                return await self._attempt(backend)
            except ModelError as error:
                if self._response.started or (error.status == 400 and index == 0):
                    raise
                errors[backend.name] = error
                if error.transient and retries < backend.settings.retries:
                    longest = self._services.settings.max_retry_wait
                    wait = error.retry_after
                    if wait is None:
                        wait = min(FIRST_BACKOFF * 2**retries * random.uniform(0.5, 1), longest)
                    if wait <= longest:
                        heapq.heappush(queue, (time.monotonic() + wait, index, retries + 1))
        raise _combined(errors)

    async def _attempt(self, backend: Backend) -> EngineAnswer:
        began = time.monotonic()
        attempt = ModelAttempt(backend.name, "error", 0)
        self._record.attempts.append(attempt)
        try:
            request = await self._request_for(backend)
            try:
                answer = await self._within_limits(backend, request)
            except ModelError as error:
                # A state can go stale, as when the provider's key is now another account's.
                is_stale = error.status == 400 and _ABOUT_STATE.search(str(error))
                if self._response.started or not (is_stale and request.states):
                    raise
                answer = await self._within_limits(backend, replace(request, states={}))
        except (ModelError, asyncio.CancelledError) as error:
            attempt.outcome, attempt.error = _outcome(error), str(error) or None
            raise
        finally:
            attempt.seconds = round(time.monotonic() - began, 6)
        attempt.outcome = self._record.outcome = "ok"
        self._name_answerer(backend)
        return answer

    async def _request_for(self, backend: Backend) -> EngineRequest:
        request = self._request
        if backend.settings.max_tokens and not request.max_tokens:
            request = request.with_fields(max_tokens=backend.settings.max_tokens)
        if self._keeps_state(backend):
            request = await self._services.states.added_to(request)
        return with_own_states(request, backend.origin) if request.states else request

    def _keeps_state(self, backend: Backend) -> bool:
        """Whether the gateway must keep this model's state, because the caller cannot."""
        request = self._request
        is_hidden = backend.engine.translates or request.translated_from is not None
        return is_hidden and request.route == CHAT and not request.carries_state

    async def _within_limits(self, backend: Backend, request: EngineRequest) -> EngineAnswer:
        limits, engine = self._services.limits, backend.engine
        reservation = await limits.reserve(self._caller, backend, request, again=self._admitted)
        self._admitted = True
        request = reservation.request
        if not (request.is_plain or engine.translates):
            request = for_chat_server(request)
        self._reader = reader = AnswerReader(
            request, translated=engine.translates, new_ids=self._keeps_state(backend)
        )
        self._text_began = None
        usage, asked, holder = Usage(), None, holder_of(self._caller)
        try:
            if engine.loads:
                await backend.once_loaded(engine.load())
            await backend.slots.acquire(holder, backend.settings.timeout)
            try:
                asked = time.monotonic()
                answer = await self._ask(backend, request, reader)
            finally:
                backend.slots.release(holder)
            usage = reader.usage()
        except (ModelError, asyncio.CancelledError) as error:
            billed = not isinstance(error, ModelError) or error.code in BILLED_FAILURES
            if asked is not None and (billed or reader.has_output):
                usage = reader.usage(self._unseen_seconds(backend, asked))
            raise
        finally:
            dollars = dollars_for(usage, backend.settings, backend.pricing) if usage.requests else 0
            self._record.add(usage, dollars)
            await limits.settle(reservation, usage, dollars or 0)
        if state := reader.state():
            return await self._with_state(answer, backend.origin + state, reader)
        return answer

    def _unseen_seconds(self, backend: Backend, asked: float) -> float:
        """Providers charge for thinking that they do not stream. The app's own models show it."""
        if self._request.streams and not isinstance(backend.settings, HostedModel):
            return 0
        return (self._text_began or time.monotonic()) - asked

    async def _with_state(
        self, answer: EngineAnswer, state: str, reader: AnswerReader
    ) -> EngineAnswer:
        """Give the state to a caller that stores it. Otherwise keep it, if a result will follow."""
        if not self._request.carries_state:
            if calls := reader.call_ids:
                await self._services.states.keep(self._request, calls[0], state)
            return answer
        if not self._request.streams:
            return EngineAnswer.of(msgspec.json.decode(answer.body) | {STATE: state})
        ending = encode_events([msgspec.json.encode({"choices": [], STATE: state}), DONE])
        return replace(answer, body=answer.body.removesuffix(encode_events([DONE])) + ending)

    async def _ask(
        self, backend: Backend, request: EngineRequest, reader: AnswerReader
    ) -> EngineAnswer:
        seconds, in_all = backend.settings.timeout, backend.settings.stream_timeout
        latest = asyncio.get_running_loop().time() + in_all
        try:
            async with asyncio.timeout(seconds) as deadline:
                if request.streams:
                    return await self._relay(backend, request, reader, deadline, latest)
                return reader.read_answer(await backend.engine.answer(request))
        except TimeoutError:
            text = f"The model sent nothing for {seconds:g} seconds."
            if deadline.when() == latest:
                text = f"The model's answer took longer than its stream_timeout of {in_all:g} s."
            raise ModelError(text, status=504, code="timeout") from None

    async def _relay(
        self,
        backend: Backend,
        request: EngineRequest,
        reader: AnswerReader,
        deadline: asyncio.Timeout,
        latest: float,
    ) -> EngineAnswer:
        clock = asyncio.get_running_loop().time
        held: list[bytes] = []
        # The gateway always needs the token counts. The reader drops them unless the caller asked.
        options = {**(request.body.get("stream_options") or {}), "include_usage": True}
        request = request.with_fields(stream_options=options)
        async with aclosing(backend.engine.stream(request)) as batches:
            async for batch in batches:
                held += reader.read_events(batch)
                if self._text_began is None and reader.has_text:
                    self._text_began = time.monotonic()
                # Until there is a token to show, another model can still take over.
                if not (held and reader.has_output):
                    continue
                if not self._response.started:
                    self._record.first_token_seconds = round(time.monotonic() - self._began, 6)
                    self._name_answerer(backend)
                data, held = encode_events(held), []
                if self._sent is not None:
                    self._sent.append(data)
                await self._response.part(data)
                deadline.reschedule(min(clock() + backend.settings.timeout, latest))
        return EngineAnswer(encode_events([*held, *reader.end_stream(), DONE]), EVENT_STREAM)

    def _name_answerer(self, backend: Backend) -> None:
        self._record.answered_by = self._response.headers["x-roost-model"] = backend.name

    def _log(self) -> None:
        record = self._record
        record.seconds = round(time.monotonic() - self._began, 6)
        if self._services.settings.log_prompts:
            characters = self._services.settings.log_characters
            record.prompt = prompt_excerpt(self._request, characters)
            record.answer = self._reader.text[:characters] if self._reader else None
        else:
            # The text after the colon is the provider's, and may quote the prompt.
            failures: list[CallRecord | ModelAttempt] = [record, *record.attempts]
            for failure in failures:
                failure.error = failure.error and failure.error.partition(": ")[0]
        self._services.log.add(record)


def _outcome(error: BaseException) -> CallOutcome:
    if not isinstance(error, ModelError):
        return "cancelled"
    return "refused" if error.code in REFUSALS else "error"


def _combined(errors: dict[str, ModelError]) -> ModelError:
    first = next(iter(errors.values()))
    if len({str(error) for error in errors.values()}) == 1:
        return first
    text = "Every model failed: " + " ".join(f"[{name}] {error}" for name, error in errors.items())
    return ModelError(text, status=first.status, code=first.code, retry_after=first.retry_after)
