"""The gateway's admin routes. Whoever mounts them decides who may call them."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from inference.gateway.keys import ApiKeys
from inference.gateway.log import CallLog, LogFilter
from inference.gateway.periods import Period, Step
from inference.gateway.redis_pool import REDIS_ERRORS
from inference.gateway.totals import Dimension, TooManyRows
from inference.protocol import Json
from inference.settings import InferenceSettings

End = Annotated[str | None, Query(description="An ISO date, or a date and time.")]


class NewKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)
    models: list[str] | None = None


async def _report_redis_errors() -> AsyncIterator[None]:
    try:
        yield
    except REDIS_ERRORS:
        raise HTTPException(503, "Redis is unreachable or full.") from None


def _period(since: End = None, until: End = None, timezone: str = "UTC") -> Period:
    try:
        return Period.parse(since, until, timezone)
    except ValueError as error:
        raise HTTPException(422, str(error)) from None


def admin_router(settings: InferenceSettings, keys: ApiKeys, log: CallLog) -> APIRouter:
    router = APIRouter(tags=["gateway"], dependencies=[Depends(_report_redis_errors)])

    @router.get("/models")
    async def list_models() -> list[Json]:
        shown = {"engine", "model", "task", "fallback"}
        return [
            {"name": name, **model.model_dump(include=shown)}
            for name, model in settings.models.items()
        ]

    @router.get("/log")
    async def search_log(
        search: Annotated[LogFilter, Depends()],
        period: Annotated[Period, Depends(_period)],
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
        before: Annotated[str | None, Query(pattern=r"^[1-9][0-9]{0,14}-[0-9]{1,15}$")] = None,
        scan: Annotated[int | None, Query(ge=1, description="The most calls to look at.")] = None,
    ) -> Json:
        """List calls, newest first. To get older ones, pass the answer's `next` as `before`."""
        calls, position = await log.search(search, period, limit, before, scan)
        return {"calls": msgspec.to_builtins(calls), "next": position}

    @router.get("/totals")
    async def read_totals(
        period: Annotated[Period, Depends(_period)],
        by: Dimension = "model",
        step: Step = "day",
        days: Annotated[int, Query(ge=1, description="The period, if there is no `since`.")] = 7,
    ) -> Any:
        if not period.since:
            period = replace(period, since=period.start_of_last(days, step))
        await log.flush()
        try:
            return msgspec.to_builtins(await log.totals.read(by, period, step))
        except TooManyRows as error:
            raise HTTPException(422, str(error)) from None

    @router.get("/keys")
    async def list_keys() -> Any:
        return msgspec.to_builtins(await keys.all())

    @router.post("/keys", status_code=201)
    async def create_key(new: NewKey) -> Json:
        """Create a key. The answer contains it, and it cannot be read again later."""
        for name in new.models or ():
            if name not in settings.models:
                raise HTTPException(422, f"There is no model {name!r}.")
        if not (key := await keys.create(new.name, new.models)):
            raise HTTPException(409, f"The name {new.name!r} is taken.")
        return {"name": new.name, "key": key}

    @router.delete("/keys/{name}", status_code=204)
    async def revoke_key(name: str) -> None:
        if not await keys.revoke(name):
            raise HTTPException(404, f"There is no key {name!r}.")

    return router
