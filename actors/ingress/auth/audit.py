"""The audit log: what admins did, who signed in, and who was refused."""

import json
import re
import time
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel
from starlette.types import Scope

from actors.ingress.base_path import route_path
from actors.ingress.request_parts import client_address, path_and_query
from actors.observability.masking import mask
from actors.security.access import User
from actors.storage.app_store import AppStore
from actors.storage.store import StoreUnavailable

# Each kind has a log of its own, so that a flood of one cannot push out another.
Kind = Literal["changes", "reads", "refusals", "sign-ins"]

_KEEP = 100_000
_TEXT_LENGTH = 1000
_REPEAT_SECONDS = 60
_MOST_RECENT = 10_000
_DESCRIBED = re.compile(
    r"POST /_roost/api/(agent/(sql|call)|(approvals|workflows/runs)/[^/]+/(approve|reject))"
)


class AuditEntry(BaseModel):
    id: str = ""
    time: float
    user: str
    address: str
    action: str
    detail: str | None = None
    """The SQL, the method or the approval that the request was about."""


class AuditLog:
    def __init__(self, app_store: AppStore) -> None:
        self._app_store = app_store
        self._recent: dict[tuple[Kind, str, str], float] = {}

    async def record(
        self, kind: Kind, user: User, scope: Scope, action: str, detail: str | None = None
    ) -> None:
        """Raises `StoreUnavailable` if the entry is not stored."""
        entry = AuditEntry(
            time=time.time(),
            user=user.id,
            address=client_address(scope),
            action=mask(action[:_TEXT_LENGTH]),
            detail=detail and mask(detail[:_TEXT_LENGTH]).encode(errors="replace").decode(),
        )
        await self._app_store.append(f"audit:{kind}", entry.model_dump_json().encode(), _KEEP)

    async def record_once(self, kind: Kind, user: User, scope: Scope, action: str) -> None:
        """Record an action at most once a minute, and let it proceed even if Redis is down."""
        key, now = (kind, user.id, action[:_TEXT_LENGTH]), time.monotonic()
        if self._recent.get(key, 0) < now:
            if len(self._recent) >= _MOST_RECENT:
                self._recent.clear()
            self._recent[key] = now + _REPEAT_SECONDS
            with suppress(StoreUnavailable):
                await self.record(kind, user, scope, action)

    async def record_failure(self, user: User, scope: Scope, status: int) -> None:
        with suppress(StoreUnavailable):
            await self.record("changes", user, scope, f"failed ({status}): {action_of(scope)}")

    def routes(self) -> APIRouter:
        router = APIRouter()

        @router.get("/_roost/api/audit")
        async def read_audit_log(
            kind: Kind = "changes",
            before: Annotated[str | None, Query(pattern=r"^[0-9]{1,15}-[0-9]{1,15}$")] = None,
            limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        ) -> list[AuditEntry]:
            """Newest first. For the next page, give the last `id` as `before`."""
            found = await self._app_store.entries(f"audit:{kind}", before, limit)
            return [AuditEntry(**json.loads(data) | {"id": id}) for id, data in found]

        return router


def is_described(scope: Scope) -> bool:
    """Whether the route writes the entry itself, because the URL does not say what is done."""
    return bool(_DESCRIBED.fullmatch(f"{scope['method']} {route_path(scope)}"))


def action_of(scope: Scope) -> str:
    """Describe a request. Its body is left out, since that may hold secrets."""
    return f"{scope['method']} {path_and_query(scope).decode('latin-1')}"
