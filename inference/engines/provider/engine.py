"""The engine for a provider that pydantic-ai knows. Its SDK is imported at first use."""

import asyncio
import logging
from importlib.util import find_spec
from typing import TYPE_CHECKING

from inference import providers
from inference.engines.failures import ProviderKey
from inference.errors import ModelError, missing_extra
from inference.protocol import ChunkStream, Engine, EngineAnswer, EngineRequest
from inference.settings import DEFAULT_MAX_TOKENS, SdkModel

if TYPE_CHECKING:
    from inference.engines.provider.client import ProviderClient

logger = logging.getLogger(__name__)

THINKING_MAX_TOKENS = 32_000


class ProviderEngine(Engine):
    translates = True

    def __init__(self, name: str, model: SdkModel, limit: int) -> None:
        self._model = model
        self._limit = limit
        self._key = ProviderKey(model.key_variable)
        self._client: ProviderClient
        self._clients: dict[str, ProviderClient] = {}
        """By API key. One whose key has been replaced stays open for the calls that use it."""
        self._loading = asyncio.Lock()
        self._missing = _missing_sdk(model.engine)
        if self._missing:
            logger.error("The model %r cannot be called. %s", name, self._missing)

    async def load(self) -> None:
        if self._missing:
            raise self._missing.with_traceback(None)
        is_optional = self._model.engine in providers.KEY_OPTIONAL and not self._model.api_key_env
        key = self._key.read() if is_optional else self._key.required()
        if key not in self._clients:
            async with self._loading:
                if key not in self._clients:
                    self._clients[key] = await asyncio.to_thread(self._connect, key)
        self._client = self._clients[key]

    async def answer(self, request: EngineRequest) -> EngineAnswer:
        return await self._client.answer(request)

    def stream(self, request: EngineRequest) -> ChunkStream:
        return self._client.stream(request)

    async def count_tokens(self, request: EngineRequest) -> int | None:
        await self.load()
        return await self._client.count_tokens(request)

    async def usual_max_tokens(self) -> int:
        if chosen := self._model.model_settings.get("max_tokens"):
            return int(chosen)
        await self.load()
        return THINKING_MAX_TOKENS if self._client.can_think else DEFAULT_MAX_TOKENS

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def _connect(self, key: str) -> "ProviderClient":
        from inference.engines.provider.client import ProviderClient

        return ProviderClient(self._model, self._key, key, self._limit)


def _missing_sdk(engine: str) -> ModelError | None:
    if engine not in providers.EXTRAS:
        return None
    extra, module = providers.EXTRAS[engine]
    return None if find_spec(module) else missing_extra(extra, module)
