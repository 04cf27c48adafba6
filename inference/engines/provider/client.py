"""Calls one model through pydantic-ai, and turns its failures into the gateway's."""

from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any

import httpx2
import msgspec
from pydantic_ai import exceptions

from inference.engines.failures import ProviderKey, status_in
from inference.engines.provider.answers import AnswerWriter
from inference.engines.provider.model_settings import check_model_settings
from inference.engines.provider.models import make_http_client, make_model
from inference.engines.provider.requests import ModelInput, to_model_input
from inference.errors import ModelError, bad_answer, bad_request, not_loaded
from inference.protocol import ChunkStream, EngineAnswer, EngineRequest
from inference.settings import SdkModel

_STATUSES: dict[type[Exception], int] = {
    exceptions.ModelRateLimitError: 429,
    exceptions.ModelAuthenticationError: 401,
    exceptions.ModelNotFoundError: 404,
    exceptions.ModelRequestRejectedError: 400,
}


class ProviderClient:
    def __init__(self, settings: SdkModel, key: ProviderKey, secret: str, limit: int) -> None:
        """This imports the provider's SDK, so call it in a thread."""
        self._settings = settings
        self._key = key
        self._http = make_http_client(settings, limit)
        try:
            self._model = make_model(settings, secret, self._http)
            check_model_settings(settings.model_settings, self._model)
            self.can_think = bool(self._model.profile.get("supports_thinking"))
        except Exception as error:
            reason = key.redact(str(error))
            raise not_loaded(f"The {settings.engine} engine cannot be set up: {reason}") from None

    async def answer(self, request: EngineRequest) -> EngineAnswer:
        with self._failures():
            try:
                response = await self._model.request(*self._input(request))
            except exceptions.ModelFeatureUnsupportedError as error:
                response = await self._model.request(*self._unforced(request, error))
            return AnswerWriter(self._settings, request).whole(response)

    async def stream(self, request: EngineRequest) -> ChunkStream:
        writer, ask = AnswerWriter(self._settings, request), self._model.request_stream
        with self._failures():
            async with AsyncExitStack() as stack:
                try:
                    events = await stack.enter_async_context(ask(*self._input(request)))
                except exceptions.ModelFeatureUnsupportedError as error:
                    events = await stack.enter_async_context(ask(*self._unforced(request, error)))
                yield [writer.start()]
                async for event in events:
                    yield writer.read(event, events.usage)
                response = events.get()
            yield writer.counts(response)
            yield writer.end(response)

    async def count_tokens(self, request: EngineRequest) -> int | None:
        with suppress(ModelError), self._failures(), suppress(NotImplementedError):
            given = self._input(request, may_force=False)
            return (await self._model.count_tokens(*given)).input_tokens or None
        return None

    async def aclose(self) -> None:
        async with self._model:  # Leaving it closes the connections that its SDK made itself.
            await self._http.aclose()

    def _input(self, request: EngineRequest, *, may_force: bool = True) -> ModelInput:
        return to_model_input(request, self._model, self._settings, may_force=may_force)

    def _unforced(
        self, request: EngineRequest, error: exceptions.ModelFeatureUnsupportedError
    ) -> ModelInput:
        """Raise the error, unless it only says that this model cannot be forced to call a tool."""
        if error.feature != "tool_choice":
            raise error
        return self._input(request, may_force=False)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except ModelError:
            raise
        except Exception as error:
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> ModelError:
        causes = list(_causes(error))
        if ours := next((each for each in causes if isinstance(each, ModelError)), None):
            return ours
        if isinstance(error, exceptions.UserError | NotImplementedError):
            return bad_request(f"The model cannot take this: {self._key.redact(str(error))}")
        if any(isinstance(each, httpx2.ConnectError | httpx2.ConnectTimeout) for each in causes):
            return self._key.unreachable(error)
        if isinstance(error, exceptions.ModelConnectionError | httpx2.TransportError):
            if getattr(error, "phase", None) == "connect":
                return self._key.unreachable(error)
            return bad_answer("broke off its answer")
        if isinstance(error, exceptions.ModelAPIError):
            return self._refusal(error)
        # An SDK can raise almost anything when an answer is not in the format that it expects.
        reason = self._key.redact(f"{type(error).__name__}: {error}")
        return ModelError(
            f"The call to the model's server failed: {reason}", code="bad_answer", transient=True
        )

    def _refusal(self, error: exceptions.ModelAPIError) -> ModelError:
        given: Any = error.body or error.message
        body = (
            given.encode() if isinstance(given, str) else msgspec.json.encode(given, enc_hook=str)
        )
        if isinstance(error, exceptions.UnexpectedModelBehavior):
            return bad_answer("sent an answer that cannot be read")
        status = getattr(error, "status_code", 0)
        if status < 300:  # The error came inside a stream.
            known = (each for kind, each in _STATUSES.items() if isinstance(error, kind))
            status = status_in(body) or next(known, 500)
        refusal = self._key.error_for(status, body, getattr(error, "headers", None) or {})
        refusal.transient &= not isinstance(error, exceptions.ModelQuotaExceededError)
        if refusal.retry_after is None:
            refusal.retry_after = error.retry_after
        return refusal


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
