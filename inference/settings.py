"""The `[models.*]` and `[gateway]` tables of `roost.toml`. Importing this loads pydantic only."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from inference import providers

MIB = 1024 * 1024
DEFAULT_MAX_TOKENS = 4096
LOCAL_SLOTS = 4
"""How many calls llama.cpp works on at once."""
THINKING_SECONDS = 600
"""The default time-out at providers whose models may think for minutes and send nothing."""
OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
DEFAULT_MODELS = {
    "embed": "sentence-transformers/all-MiniLM-L6-v2",
    "transcribe": "openai/whisper-small",
    "speak": "rhasspy/piper-voices",
    "image": "stable-diffusion-v1-5/stable-diffusion-v1-5",
}

_JINJA = re.compile(r"\{[{%]")

Task = Literal["chat", "embed", "transcribe", "speak", "image"]


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with http:// or https:// and name a host")
    if parts.username or parts.password or parts.query:
        raise ValueError("must hold no password or query; name the key with api_key_env")
    return url.rstrip("/")


def _beside_settings(path: str, info: ValidationInfo) -> Path:
    """Resolve a path against the folder of `roost.toml`, which the context gives as `root`."""
    return Path((info.context or {}).get("root", ""), os.path.expanduser(path)).absolute()  # noqa: PTH111


def _located_source(source: str, info: ValidationInfo) -> str:
    path = _beside_settings(source, info)
    is_path = source.startswith((".", "/", "~")) or path.suffix in (".gguf", ".onnx")
    return str(path) if is_path or os.path.exists(path) else source  # noqa: PTH110


def _template_text(value: str, info: ValidationInfo) -> str:
    """Read the file now, because the node that runs the model may not have it."""
    if not _JINJA.search(value):
        path = _beside_settings(value, info)
        try:
            value = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ValueError(f"cannot be read as UTF-8 text: {error}") from None
        if not _JINJA.search(value):
            raise ValueError(f"{path} is not a Jinja template")
    return value


Source = Annotated[str, Field(min_length=1), AfterValidator(_located_source)]
Template = Annotated[str, AfterValidator(_template_text)]
Url = Annotated[str, AfterValidator(_checked_url)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/-]*$", max_length=100)]
VariableName = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class Table(BaseModel):
    # Errors leave the input out, in case a key was pasted where its variable's name belongs.
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False
    )


class Price(Table):
    """All amounts are in US dollars."""

    input: NonNegativeFloat = 0
    """For a million prompt tokens."""
    cached_input: NonNegativeFloat | None = None
    """For a million prompt tokens read from the provider's cache. If unset, `input` applies."""
    cache_write: NonNegativeFloat | None = None
    """For a million prompt tokens written to the provider's cache. If unset, `input` applies."""
    output: NonNegativeFloat = 0
    """For a million generated tokens."""
    request: NonNegativeFloat = 0
    """For each call, or each image of a call that makes several."""


class Model(Table):
    """The settings that every engine takes."""

    model: str = Field(min_length=1)
    task: Task = "chat"
    fallback: list[str] = []
    """Models to try, in order, when this one fails. Their own fallbacks are not followed."""
    timeout: PositiveFloat = 120
    """Seconds to wait for a whole answer, or for each part of a stream."""
    stream_timeout: PositiveFloat = 3600
    """Seconds that a whole stream may take."""
    retries: NonNegativeInt = 2
    cache_seconds: NonNegativeInt = 0
    requests_per_minute: PositiveInt | None = None
    concurrency: PositiveInt | None = None
    """How many calls each gateway process has running at the model. Its engine has a default."""
    max_tokens: PositiveInt | None = None
    """The limit on an answer's length, for requests that set none."""
    price: Price | None = None


class OwnModel(Model):
    """Runs on the app's own machines."""

    model: Source
    """A hub id, a folder or a file."""
    revision: str | None = None
    timeout: PositiveFloat = 600


class LocalModel(OwnModel):
    """Runs beside the gateway, in a child process that starts at first use."""

    engine: Literal["local"]
    file: str | None = None
    """Which file of the repository or folder to load. It may be a pattern."""
    context: PositiveInt = 8192
    threads: PositiveInt | None = None
    chat_template: Template | None = None
    """A Jinja file to use instead of the model's template."""

    @model_validator(mode="before")
    @classmethod
    def _choose_model(cls, values: Any) -> Any:
        if not isinstance(values, dict) or "model" in values:
            return values
        return {"model": DEFAULT_MODELS.get(str(values.get("task")), DEFAULT_MODEL), **values}


class ServedModel(OwnModel):
    """Runs in a Ray Serve deployment of its own, on whichever nodes have the accelerator."""

    accelerator: str | None = None
    """One of Ray's accelerator types, such as "L4", or "cpu". If unset, any GPU will do."""
    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt = 1
    target_requests: PositiveInt = 32
    """Replicas are added when each one has more than this many calls in progress."""
    idle_seconds: PositiveFloat = 600
    """How long a replica is kept after the load no longer needs it."""

    @property
    def most_requests(self) -> int:
        """How many calls one replica takes at once."""
        return self.target_requests * 8

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("max_replicas must be at least min_replicas")
        return self


class VllmModel(ServedModel):
    engine: Literal["vllm"]
    task: Literal["chat", "embed"] = "chat"
    tensor_parallel: PositiveInt = 1
    """How many GPUs one replica is split across."""
    quantization: str | None = None
    context: PositiveInt | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    chat_template: Template | None = None
    prefix_routing: bool = True
    """Send a prompt to the replica that has its beginning cached."""
    engine_args: dict[str, Any] = {}
    """Any other arguments of `vllm serve`, by their Python names."""


class LoraModel(OwnModel):
    """An adapter that shares the replicas of a vLLM model."""

    engine: Literal["lora"]
    task: Literal["chat"] = "chat"
    base: str
    revision: None = None
    """vLLM can load an adapter only from the main branch."""


class TorchModel(ServedModel):
    engine: Literal["torch"]
    task: Literal["transcribe", "image"] = "image"
    target_requests: PositiveInt = 2


class HostedModel(Model):
    """Runs on a server outside the app."""

    engine: str
    base_url: Url | None = None
    api_key_env: VariableName | None = None
    """If unset, the provider's usual variable is read, but only at the provider's own address."""
    context: PositiveInt | None = None
    """The size of the model's context, in tokens."""

    @property
    def at_provider(self) -> bool:
        return bool(self.base_url == type(self).model_fields["base_url"].default)

    @property
    def key_variable(self) -> str | None:
        trusted = self.at_provider or self.engine in providers.OWN_ADDRESSES
        return self.api_key_env or (providers.usual_key_variable(self.engine) if trusted else None)


class SdkModel(HostedModel):
    """Can be reached through pydantic-ai and the provider's SDK."""

    api: Literal["chat", "responses"] | None = None
    """Which of OpenAI's two APIs to use, at a provider that has both."""
    model_settings: dict[str, Any] = {}
    """pydantic-ai's settings for every request, such as `thinking`."""
    provider_settings: dict[str, Any] = {}
    """Arguments for pydantic-ai's provider class, such as `region_name`."""


class OpenAIModel(SdkModel):
    engine: Literal["openai"]
    base_url: Url = OPENAI_URL

    @property
    def is_relayed(self) -> bool:
        """Whether requests pass to the server as they are, without pydantic-ai."""
        return self.task != "chat" or self.api == "chat" or not (self.api or self.at_provider)

    @model_validator(mode="after")
    def _fit_to_api(self) -> Self:
        if self.is_relayed and (self.model_settings or self.provider_settings):
            raise ValueError('model_settings and provider_settings need api = "responses"')
        if not self.is_relayed and "timeout" not in self.model_fields_set:
            object.__setattr__(self, "timeout", THINKING_SECONDS)  # The model is frozen.
        return self


class ProviderModel(SdkModel):
    engine: providers.Provider
    task: Literal["chat"] = "chat"
    timeout: PositiveFloat = THINKING_SECONDS

    @property
    def at_provider(self) -> bool:
        host = urlsplit(self.base_url or "")[:2]
        is_anthropic = self.engine == "anthropic" and host == ("https", "api.anthropic.com")
        return self.base_url is None or is_anthropic

    @model_validator(mode="after")
    def _check_api(self) -> Self:
        if self.api and self.engine in providers.EXTRAS:
            raise ValueError(f"api does not apply to {self.engine}, which has an API of its own")
        return self


class ReplicateModel(HostedModel):
    engine: Literal["replicate"]
    model: str = Field(pattern=r"^\w[\w.-]*/\w[\w.-]*(:\w+)?$")
    """`owner/name`, or `owner/name:version`."""
    task: Literal["chat", "image"] = "chat"
    base_url: Url = "https://api.replicate.com/v1"
    input: dict[str, Any] = {}
    """More of the model's inputs, sent with every call."""
    timeout: PositiveFloat = 600


AnyModel = Annotated[
    LocalModel | VllmModel | LoraModel | TorchModel | OpenAIModel | ProviderModel | ReplicateModel,
    Field(discriminator="engine"),
]


class Limit(Table):
    """A rate limit or a budget. Each key, user, agent or model is counted separately."""

    per: Literal["app", "key", "user", "agent", "model"]
    match: str = "*"
    """A pattern for the name of the key, user, agent or model."""
    model: str | None = None
    """Count only the calls to this model."""
    requests_per_minute: PositiveInt | None = None
    tokens: NonNegativeInt | None = None
    dollars: float | None = Field(default=None, ge=0, le=1_000_000)
    period: Literal["minute", "hour", "day", "month"] = "day"
    """How often the counts for `tokens` and `dollars` are reset, by the UTC calendar."""

    @model_validator(mode="after")
    def _check_amounts(self) -> Self:
        if (self.requests_per_minute, self.tokens, self.dollars) == (None, None, None):
            raise ValueError("a limit needs requests_per_minute, tokens or dollars")
        return self


class GatewaySettings(Table):
    limits: list[Limit] = []
    log_prompts: bool = True
    """Keep the end of each prompt and the start of each answer in the log."""
    log_entries: PositiveInt = 10_000
    log_days: PositiveFloat = 30
    log_characters: PositiveInt = 4000
    """How much of a prompt's end, and of an answer's start, the log keeps."""
    totals_days: PositiveInt = 90
    cache_bytes: PositiveInt = 64 * MIB
    request_bytes: PositiveInt = 32 * MIB
    answer_bytes: PositiveInt = 64 * MIB
    max_retry_wait: NonNegativeFloat = 20
    """A call is not retried if the model's server asks it to wait more seconds than this."""


class InferenceSettings(Table):
    models: dict[Name, AnyModel] = Field(default={}, validate_default=True)
    gateway: GatewaySettings = GatewaySettings()

    def adapters(self, base: str) -> dict[str, LoraModel]:
        models = self.models.items()
        return {name: m for name, m in models if isinstance(m, LoraModel) and m.base == base}

    @field_validator("models")
    @classmethod
    def _add_default(cls, models: dict[str, Any]) -> dict[str, Any]:
        if "default" in models or any(model.task == "chat" for model in models.values()):
            return models
        return {"default": LocalModel(engine="local", model=DEFAULT_MODEL), **models}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name, model in self.models.items():
            if isinstance(model, LoraModel):
                base = self.models.get(model.base)
                if not isinstance(base, VllmModel) or base.task != "chat":
                    raise ValueError(f"models.{name}.base: {model.base!r} is not a vLLM chat model")
            for other in model.fallback:
                if other == name or other not in self.models:
                    raise ValueError(f"models.{name}.fallback: {other!r} is not another model")
                if self.models[other].task != model.task:
                    raise ValueError(f"models.{name}.fallback: {other!r} has a different task")
        for limit in self.gateway.limits:
            if limit.model is not None and limit.model not in self.models:
                raise ValueError(f"gateway.limits: there is no model {limit.model!r}")
        return self
