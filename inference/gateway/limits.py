"""Rate limits and budgets, shared by every replica through Redis.

Before a call, one script checks every limit and, only if all pass, reserves the most that the call
could use. The unused part is returned afterwards. Concurrent calls therefore cannot overspend, and
a crash can only leave too little in a budget, never too much.
"""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Literal

import msgspec

from inference.errors import ModelError, bad_request, unavailable
from inference.gateway.backends import Backend
from inference.gateway.estimates import with_longest_answer
from inference.gateway.records import ApiCaller, Usage
from inference.gateway.redis_pool import REDIS_ERRORS, GatewayRedis
from inference.protocol import EngineRequest
from inference.settings import DEFAULT_MAX_TOKENS, InferenceSettings, Limit

logger = logging.getLogger(__name__)

NANO = 10**9
Unit = Literal["requests", "tokens", "dollars"]
_Applying = tuple[Limit, str, str]
"""A rule, the Redis key of a caller's count under it, and that caller's name in a refusal."""

# ARGV: a unit, a limit, an amount and a lifetime for each key, and then a unique id for the call.
# A refusal returns the key's index, and the milliseconds to wait or the amount already used.
RESERVE = """#!lua
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
for i, key in ipairs(KEYS) do
  local unit, limit, amount = unpack(ARGV, i * 4 - 3, i * 4 - 1)
  if unit == 'requests' then
    local edge = redis.call('ZRANGE', key, -limit, -limit, 'WITHSCORES')[2]
    if edge and edge + 60000 > now then return {i, edge + 60000 - now} end
  else
    local used = tonumber(redis.call('GET', key) or 0)
    if used + amount > tonumber(limit) then return {i, used} end
  end
end
local counted = {}
for i, key in ipairs(KEYS) do
  local unit, _, amount, lifetime = unpack(ARGV, i * 4 - 3, i * 4)
  if unit == 'requests' then
    redis.call('ZREMRANGEBYSCORE', key, 0, now - 60000)
    redis.call('ZADD', key, now, ARGV[#ARGV])
  elseif not counted[key] then
    redis.call('INCRBY', key, amount)
  end
  counted[key] = true
  redis.call('EXPIRE', key, lifetime)
end
"""

SETTLE = """#!lua flags=allow-oom
for i, key in ipairs(KEYS) do
  if redis.call('EXISTS', key) == 1 then redis.call('INCRBY', key, ARGV[i]) end
end
"""


@dataclass(frozen=True)
class _Claim:
    key: str
    owner: str
    rule: Limit
    unit: Unit
    limit: int
    amount: int
    seconds_left: float


@dataclass(frozen=True)
class Reservation:
    request: EngineRequest
    """The request to send to the model. If a budget applies, it always sets `max_tokens`."""
    claims: tuple[_Claim, ...] = ()


class Limiter:
    def __init__(self, settings: InferenceSettings, redis: GatewayRedis) -> None:
        self._redis = redis
        self._reserve = redis.client.register_script(RESERVE)
        self._settle = redis.client.register_script(SETTLE)
        self._rules = settings.gateway.limits + [
            Limit(per="model", model=name, requests_per_minute=model.requests_per_minute)
            for name, model in settings.models.items()
            if model.requests_per_minute
        ]

    async def reserve(
        self, caller: ApiCaller, backend: Backend, request: EngineRequest, *, again: bool
    ) -> Reservation:
        """Reserve for one attempt. With `again`, an earlier one has counted as the request."""
        if not self._rules or not (rules := list(self._applying(caller, backend.name))):
            return Reservation(request)
        if not any(_has_budget(rule, backend) for rule, _, _ in rules):
            return await self._claim(request, _claims(rules, backend, [], again))
        if "n_predict" in request.body:  # llama.cpp would obey it in place of max_tokens.
            raise bad_request("A budget applies, so set max_tokens instead of n_predict.")
        if not (prompt := await backend.worst_prompt(request)):
            text = (
                "A budget applies and a file can be of any length, "
                f"so set `context` for the model {backend.name!r}."
            )
            raise ModelError(text, status=503, code="context_unknown")
        is_open_ended = request.task == "chat" and not request.max_tokens
        if is_open_ended:
            usual = await backend.once_loaded(backend.engine.usual_max_tokens())
            request = request.with_fields(max_tokens=usual)
        while True:
            worst = with_longest_answer(prompt, request)
            try:
                return await self._claim(request, _claims(rules, backend, worst, again))
            except ModelError as error:
                # A budget that has no room for long thinking may still have room for an answer.
                longest = request.max_tokens or 0
                if (
                    error.code != "budget_exceeded"
                    or not is_open_ended
                    or longest <= DEFAULT_MAX_TOKENS
                ):
                    raise
                request = request.with_fields(max_tokens=max(longest // 2, DEFAULT_MAX_TOKENS))

    async def settle(self, reservation: Reservation, usage: Usage, dollars: float) -> None:
        """Replace what was reserved by what was used, even if the caller is cancelled."""
        if reservation.claims:
            await asyncio.shield(self._redis.spawn(self._adjust(reservation, usage, dollars)))

    def _applying(self, caller: ApiCaller, model: str) -> Iterator[_Applying]:
        own = {"app": "", "model": model}
        named = [(rule, own.get(rule.per, getattr(caller, rule.per, None))) for rule in self._rules]
        named += [(r, payer) for r in self._rules if r.per == "agent" for payer in caller.payers]
        for rule, name in named:
            if name is None or rule.model not in (None, model) or not fnmatchcase(name, rule.match):
                continue
            # Any key's holder can name any user, so users are counted separately for each key.
            scope = [rule.per, caller.key if rule.per == "user" else "", name, rule.model or ""]
            key = f"{self._redis.prefix}limit:{msgspec.json.encode(scope).decode()}"
            yield rule, key, "the app" if rule.per == "app" else f"{rule.per} {name!r}"

    async def _claim(self, request: EngineRequest, wanted: Iterator[_Claim]) -> Reservation:
        claims = tuple(wanted)
        reservation = Reservation(request, tuple(c for c in claims if c.unit != "requests"))
        if claims:
            verdict = self._redis.spawn(self._ask(claims))
            try:
                refusal = await asyncio.shield(verdict)
            except asyncio.CancelledError:
                self._redis.spawn(self._undo(verdict, reservation))
                raise
            if refusal:
                raise refusal
        return reservation

    async def _ask(self, claims: tuple[_Claim, ...]) -> ModelError | None:
        arguments = [
            value
            for claim in claims
            for value in (claim.unit, claim.limit, claim.amount, int(claim.seconds_left) + 60)
        ]
        try:
            refused = await self._reserve(
                [claim.key for claim in claims], [*arguments, secrets.token_hex(8)]
            )
        except REDIS_ERRORS:
            return unavailable("The gateway cannot check its limits: Redis is unreachable or full.")
        return _refusal(claims[refused[0] - 1], refused[1]) if refused else None

    async def _undo(self, verdict: asyncio.Task[ModelError | None], held: Reservation) -> None:
        if await verdict is None:
            await self._adjust(held, Usage(), 0)

    async def _adjust(self, held: Reservation, usage: Usage, dollars: float) -> None:
        changes = {c.key: _amount(c.unit, usage, dollars) - c.amount for c in held.claims}
        try:
            await self._settle(list(changes), list(changes.values()))
        except REDIS_ERRORS as error:
            logger.warning("The unused part of a call's budget could not be returned: %s", error)


def _has_budget(rule: Limit, backend: Backend) -> bool:
    """A budget in dollars does not limit a model that costs nothing."""
    return rule.tokens is not None or (rule.dollars is not None and not backend.is_free)


def _claims(
    rules: list[_Applying], backend: Backend, worst: list[Usage], again: bool
) -> Iterator[_Claim]:
    for rule, key, owner in rules:
        if rule.requests_per_minute and (not again or rule.model or rule.per == "model"):
            yield _Claim(key, owner, rule, "requests", rule.requests_per_minute, 1, 60)
        if not worst:
            continue
        start, left = _period(rule.period)
        key = f"{key}:{rule.period}:{start}"
        if rule.tokens is not None:
            tokens = _amount("tokens", worst[0], 0)
            yield _Claim(f"{key}:tokens", owner, rule, "tokens", rule.tokens, tokens, left)
        if rule.dollars is not None:
            if backend.pricing is None:
                text = (
                    f"A budget in dollars applies, so set `price` for the model {backend.name!r}."
                )
                raise ModelError(text, status=503, code="price_unknown")
            if cost := _amount("dollars", worst[0], max(map(backend.pricing, worst))):
                limit = round(rule.dollars * NANO)
                yield _Claim(f"{key}:dollars", owner, rule, "dollars", limit, cost, left)


def _amount(unit: Unit, usage: Usage, dollars: float) -> int:
    return usage.input_tokens + usage.output_tokens if unit == "tokens" else round(dollars * NANO)


def _period(period: str) -> tuple[int, float]:
    """Return when the current period began, and how many seconds it has left."""
    now = datetime.now(UTC)
    if period == "month":
        start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        end = (start + timedelta(days=32)).replace(day=1)
        return int(start.timestamp()), (end - now).total_seconds()
    length = {"minute": 60, "hour": 3600, "day": 86400}[period]
    return int(now.timestamp()) // length * length, length - now.timestamp() % length


def _refusal(claim: _Claim, detail: int) -> ModelError:
    if claim.unit == "requests":
        text = f"The limit of {claim.limit} requests a minute for {claim.owner} is reached."
        return ModelError(text, status=429, code="rate_limit_exceeded", retry_after=detail / 1000)

    def show(amount: int) -> str:
        return f"{amount} tokens" if claim.unit == "tokens" else f"${amount / NANO:g}"

    text = (
        f"The budget of {show(claim.limit)} per {claim.rule.period} for {claim.owner} has "
        f"{show(max(claim.limit - detail, 0))} left, and this call could use "
        f"{show(claim.amount)}. A lower max_tokens reserves less."
    )
    return ModelError(text, status=429, code="budget_exceeded")
