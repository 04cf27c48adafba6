"""The routes for the log that all of an app's processes write."""

import asyncio
import logging
import re
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from actors.agent.clock import date_of
from actors.errors import NotFound
from actors.ingress.paths import API
from actors.observability.log_store import KEPT_ERRORS, LogStore, StoredLogEntry

Level = Literal["debug", "info", "warning", "error"]
Position = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$")]

_POLL_SECONDS = 0.1
_ERROR_ID = re.compile(r"(?:^|\bid |\berror )([0-9a-f]{12})\b")


class LogEntry(BaseModel):
    id: str
    time: datetime
    level: Level
    source: str = Field(description="The logger's name, or `print`.")
    agent: str | None
    text: str
    error_id: str | None
    trace: str | None = Field(description="The id of the trace in which it was logged.")


class LogPage(BaseModel):
    entries: list[LogEntry] = Field(description="Oldest first.")
    next: str = Field(description="Pass this as `after` to get the entries that follow.")
    older: str | None = Field(description="Pass this as `before` to get earlier entries.")
    missed: bool = Field(description="Whether entries since `after` are no longer kept.")


def log_routes(log_store: LogStore) -> APIRouter:
    routes = APIRouter(prefix=API, tags=["logs"])

    @routes.get("/logs")
    async def read_log(
        agent: Annotated[str, Query(description="KIND or KIND/NAME.")] = "",
        level: Level = "debug",
        search: str = "",
        after: Position = None,
        before: Position = None,
        limit: Annotated[int, Query(ge=0, le=1000)] = 100,
        wait: Annotated[float, Query(ge=0, le=25, description="Seconds to wait for one.")] = 0,
    ) -> LogPage:
        """The latest entries, or those after or before one. `search` may be an error's id."""
        agent, search = agent.strip(), search.strip().casefold()
        error_ids = _ERROR_ID.findall(search)
        lowest = logging.getLevelNamesMapping()[level.upper()] if level != "debug" else 0

        def wanted(entry: StoredLogEntry) -> bool:
            owner = entry.agent or ""
            return (
                entry.level >= lowest
                and agent in ("", owner, owner.partition("/")[0])
                and (search in entry.text.casefold() or entry.error_id in error_ids)
            )

        missed = after is not None and await log_store.has_dropped(after)
        older = None
        if after is None:
            found, after = await log_store.latest(wanted, 0 if before else limit + 1)
            if before:
                found = await log_store.preceding(before, wanted, limit + 1)
            elif error_ids and all(entry.error_id not in error_ids for _, entry in found):
                # Errors are kept for longer than other entries.
                kept = await log_store.errors(lambda e: e.error_id in error_ids and wanted(e), 1)
                found = (kept + found)[-limit - 1 :]
            if len(found) > limit:
                found = found[1:]
                older = found[0][0] if found else None
        else:
            deadline = (loop := asyncio.get_running_loop()).time() + wait
            found, after = await log_store.following(after, wanted, limit)
            while not found and loop.time() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
                found, after = await log_store.following(after, wanted, limit)
        entries = [_view(*each) for each in found]
        return LogPage(entries=entries, next=after, older=older, missed=missed)

    @routes.get("/logs/errors")
    async def list_errors(trace: str) -> list[LogEntry]:
        """The unexpected errors of one trace, oldest first."""
        found = await log_store.errors(lambda entry: entry.trace == trace, KEPT_ERRORS)
        return [_view(*each) for each in found]

    @routes.get("/logs/errors/{error_id}")
    async def find_error(error_id: str) -> LogEntry:
        """The traceback of the error whose id a caller was given."""
        if found := await log_store.error(error_id):
            return _view(*found)
        raise NotFound(f"The log has no such error. It keeps the latest {KEPT_ERRORS:,}.")

    return routes


def _view(id: str, entry: StoredLogEntry) -> LogEntry:
    levels: tuple[Level, ...] = ("debug", "debug", "info", "warning", "error")
    return LogEntry(
        id=id,
        time=date_of(entry.time),
        level=levels[min(entry.level // 10, 4)],
        source=entry.source,
        agent=entry.agent,
        text=entry.text,
        error_id=entry.error_id,
        trace=entry.trace,
    )
