"""What the gateway records about a call: who made it, what it used and how it ended."""

from typing import Literal

from msgspec import Struct

CallOutcome = Literal["ok", "cached", "error", "refused", "cancelled"]


class ApiCaller(Struct, frozen=True):
    key: str
    """The name of the gateway key."""
    user: str | None = None
    agent: str | None = None
    models: tuple[str, ...] | None = None
    """The models that the key may use, if not all."""
    trace: str | None = None
    payers: tuple[str, ...] = ()
    """The agents for which `agent` works. Their limits apply to its calls too."""


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that the provider read from its own cache."""
    requests: int = 0
    """How many times the price per request is charged: once, or once for each image."""
    estimated: bool = False
    cache_write_tokens: int = 0
    """The part of the input that the provider wrote to its cache."""
    cache_write_1h_tokens: int = 0
    """The part of those that it keeps for an hour."""
    reasoning_tokens: int = 0
    """The part of the output that was thinking."""
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    service_tier: str | None = None
    dollars: float | None = None
    """The cost, if it came with the answer."""


class ModelAttempt(Struct):
    model: str
    outcome: CallOutcome
    seconds: float
    error: str | None = None


class CallRecord(Struct, kw_only=True):
    id: str
    time: float
    route: str
    model: str
    key: str
    user: str | None
    agent: str | None
    stream: bool
    trace: str | None = None
    """The id of the trace that the call is part of, if that trace is kept."""
    outcome: CallOutcome = "error"
    error: str | None = None
    answered_by: str | None = None
    attempts: list[ModelAttempt] = []
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False
    """The provider gave no counts, so the tokens and the cost are the gateway's estimate."""
    dollars: float | None = 0
    """`None` if the model has no known price."""
    seconds: float = 0
    first_token_seconds: float | None = None
    prompt: str | None = None
    answer: str | None = None

    def add(self, usage: Usage, dollars: float | None) -> None:
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cached_tokens += usage.cached_tokens
        self.cache_write_tokens += usage.cache_write_tokens
        self.reasoning_tokens += usage.reasoning_tokens
        self.estimated |= usage.estimated
        self.dollars = None if dollars is None or self.dollars is None else self.dollars + dollars
