"""A model from the settings, with all that the gateway needs to call it."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from inference import providers, settings
from inference.errors import not_loaded
from inference.gateway.estimates import has_files, worst_case
from inference.gateway.prices import Pricing, find_context, find_pricing
from inference.gateway.provider_state import origin_of
from inference.gateway.records import Usage
from inference.gateway.slots import Slots
from inference.protocol import Engine, EngineRequest

HOSTED_CONCURRENCY = 1024
COUNT_SECONDS = 30
LOAD_SECONDS = 900
"""It is long, since the first use of a model may download it."""

T = TypeVar("T")


@dataclass(frozen=True)
class Backend:
    name: str
    settings: settings.Model
    engine: Engine
    pricing: Pricing | None
    context: int | None
    origin: str
    slots: Slots

    @property
    def is_free(self) -> bool:
        own = None if isinstance(self.settings, settings.HostedModel) else settings.Price()
        price = self.settings.price or own
        return price is not None and not any(vars(price).values())

    async def once_loaded(self, waiting: Awaitable[T]) -> T:
        """Await a method of the engine that may first have to load the model."""
        try:
            async with asyncio.timeout(LOAD_SECONDS):
                return await waiting
        except TimeoutError:
            text = f"The model {self.name!r} is still loading after {LOAD_SECONDS:g} seconds."
            raise not_loaded(f"{text} Try again later.") from None

    async def worst_prompt(self, request: EngineRequest) -> Usage | None:
        """The most that the prompt could use, or None if a file in it could be of any length."""
        if not has_files(request):
            return worst_case(request)
        counted = None
        with suppress(TimeoutError):
            async with asyncio.timeout(COUNT_SECONDS):
                counted = await self.engine.count_tokens(request)
        # Providers say that their counts can be a little off.
        tokens = counted + counted // 20 if counted else self.context
        return Usage(input_tokens=tokens, requests=1) if tokens else None


def make_backend(name: str, model: settings.Model, engine: Engine, slots: Slots) -> Backend:
    """This can read the price list, which is slow, so call it in a thread."""
    pricing, context = find_pricing(model), find_context(model)
    return Backend(name, model, engine, pricing, context, origin_of(model), slots)


def make_slots(given: settings.InferenceSettings) -> dict[str, Slots]:
    """An adapter shares the slots of its base model."""
    models = given.models.items()
    slots = {name: Slots(model.concurrency or _usual_concurrency(model)) for name, model in models}
    return slots | {n: slots[m.base] for n, m in models if isinstance(m, settings.LoraModel)}


def _usual_concurrency(model: settings.Model) -> int:
    match model:
        case settings.LocalModel():
            return settings.LOCAL_SLOTS if model.task in ("chat", "embed") else 1
        case settings.ServedModel():
            return model.most_requests * model.max_replicas
        case settings.ProviderModel():
            return providers.OWN_CONNECTIONS.get(model.engine, HOSTED_CONCURRENCY)
    return HOSTED_CONCURRENCY
