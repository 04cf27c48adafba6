"""Makes pydantic-ai's model from a table of `roost.toml`."""

import logging
from collections.abc import AsyncIterator
from typing import Any

import httpx2
import pydantic_ai
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from inference import providers
from inference.errors import ModelError, too_large
from inference.settings import SdkModel

# Besides printing, the banner looks online for new versions.
pydantic_ai.BANNER_ENABLED = False

NO_KEY = "none"
"""Given no key at all, an SDK would read the provider's own from the environment."""
ANTHROPIC_URL = "https://api.anthropic.com"
_ADDRESS_ARGUMENTS = {"azure": "azure_endpoint", "litellm": "api_base"}


def make_http_client(settings: SdkModel, limit: int) -> httpx2.AsyncClient:
    async def bound(response: httpx2.Response) -> None:
        # Some SDKs follow redirects, and would take the key along.
        if response.has_redirect_location:
            raise ModelError("The model's server sent a redirect.", code="provider_error")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream, limit)

    return httpx2.AsyncClient(
        # The gateway's own deadline comes first, and its slots limit the connections.
        timeout=httpx2.Timeout(settings.timeout + 10, connect=10),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
        event_hooks={"response": [bound]},
        trust_env=False,
    )


def make_model(settings: SdkModel, key: str, http: httpx2.AsyncClient) -> Model:
    engine, name = settings.engine, settings.model
    provider = _make_provider(settings, key, http)
    model = infer_model(f"{engine}:{name}", lambda _: provider)
    if engine in providers.EXTRAS:
        return model
    from pydantic_ai.models.deepseek import DeepSeekResponsesModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

    # OpenAI's reasoning models keep their thinking, or take tools at all, only by that API.
    needs_responses = model.profile.get("openai_supports_encrypted_reasoning_content")
    api = settings.api or ("responses" if engine == "azure" and needs_responses else None)
    if api == "responses" and not isinstance(model, OpenAIResponsesModel):
        kind = DeepSeekResponsesModel if engine == "deepseek" else OpenAIResponsesModel
        return kind(name, provider=provider)
    if api == "chat" and not isinstance(model, OpenAIChatModel):
        return OpenAIChatModel(name, provider=provider)
    return model


def _make_provider(settings: SdkModel, key: str, http: httpx2.AsyncClient) -> Provider[Any]:
    engine, url = settings.engine, settings.base_url
    kind = infer_provider_class(engine)
    arguments: dict[str, Any] = {}
    if engine not in providers.OWN_CONNECTIONS:
        arguments["http_client"] = http
    elif engine == "bedrock":
        arguments["aws_read_timeout"] = settings.timeout
    if key or engine not in providers.CLOUD_ACCOUNTS:
        arguments["token" if engine == "snowflake" else "api_key"] = key or NO_KEY
    if engine == "anthropic":
        # Left unset, it is ANTHROPIC_BASE_URL, which may well name this very gateway.
        url = (url or ANTHROPIC_URL).removesuffix("/v1")
    elif engine == "google" and url:
        url = url.removesuffix("/v1beta")  # The SDK adds it.
    if engine in ("google", "google-cloud"):
        # At each call the SDK would log that it runs the tools itself, which it does not.
        logging.getLogger("google_genai.models").setLevel(logging.ERROR)
    if url:
        arguments[_ADDRESS_ARGUMENTS.get(engine, "base_url")] = url
    return kind(**arguments | settings.provider_settings)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, limit: int) -> None:
        self._stream = stream
        self._limit = limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            if (size := size + len(data)) > self._limit:
                raise too_large(self._limit)
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()
