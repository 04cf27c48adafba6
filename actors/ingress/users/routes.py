"""The admin API for users. An id goes in the query, since it may hold a slash."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field

from actors.agent.clock import date_of
from actors.agent.dispatch.admin_commands import missing
from actors.app import App
from actors.errors import NotFound
from actors.features.erasure import Subjects
from actors.ingress.admin.agents.exporting import ZIP, zip_response
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.paths import API
from actors.ingress.users.belongings import agents_of
from actors.ingress.users.exporting import export_user
from actors.ingress.users.indexes import RUN_KIND
from actors.runtime.routing.router import Router
from actors.storage.erasures import ID_PATTERN, Erasure, Erasures
from actors.storage.head import IMAGE, LIFE

UserId = Annotated[str, Query(min_length=1)]
Others = Annotated[list[str], Query(description="Further agents of theirs, each as KIND/NAME.")]

_MOST_LISTED = 1000


class ErasureStatus(BaseModel):
    id: str = Field(description="When it was ordered, and the SHA-256 of the user's id.")
    ordered: datetime
    destroyed: datetime | None = Field(description="When the agents, runs and sessions had ended.")
    finished: datetime | None = Field(description="When the last byte had gone.")
    problem: str = Field(description="Why the last attempt failed. It is tried again.")
    notes: list[str] = Field(description="What is left for an operator to do.")


class Belongings(BaseModel):
    agents: int = Field(description="How many agents are theirs, children included.")
    runs: int = Field(description="How many workflow runs are theirs.")


def user_routes(app: App, access_control: AccessControl, router: Router) -> APIRouter:
    routes = APIRouter(prefix=API, tags=["users"])
    erasures = Erasures(access_control.vault.app_store)

    async def described(user: str, others: list[str]) -> Erasure:
        erasure = app.belongings_of(user, others)
        for agent in map(app.checked_id, others):
            # An agent that a restore of the whole app has removed has only its history.
            if await access_control.store.read_head(agent, (LIFE, IMAGE)) == [None, None]:
                raise missing(agent)
        return erasure

    @routes.get("/user")
    async def count_belongings(id: UserId, agent: Others = []) -> Belongings:  # noqa: B006
        """Count what an erasure or an export of the user would reach."""
        subjects = Subjects(app, [await described(id, agent)])
        found = await agents_of(app, access_control.store, subjects)
        runs = sum(each.startswith(f"{RUN_KIND}/") for each in found)
        return Belongings(agents=len(found) - runs, runs=runs)

    @routes.post("/user/erase", status_code=202)
    async def erase_user(id: UserId, agent: Others = []) -> ErasureStatus:  # noqa: B006
        """Delete all that belongs to a user. It goes on after the answer, until `finished`."""
        await described(id, agent)
        return _status(await app.erase_user(id, agents=agent))

    @routes.get("/erasures")
    async def list_erasures() -> list[ErasureStatus]:
        """The latest 1,000 of the last year, newest first."""
        return list(map(_status, reversed(await erasures.since(0, _MOST_LISTED))))

    @routes.get("/erasures/{id}")
    async def show_erasure(id: Annotated[str, Path(pattern=ID_PATTERN)]) -> ErasureStatus:
        if erasure := await erasures.get(id):
            return _status(erasure)
        raise NotFound(f"There is no erasure {id}.")

    @routes.get("/user/export", response_class=Response, responses={200: ZIP})
    async def export(id: UserId, agent: Others = []) -> Response:  # noqa: B006
        """A zip of the user's agents, runs, files, model calls, logs and traces."""
        file = await export_user(access_control, router, id, await described(id, agent))
        return zip_response(file, id)

    return routes


def _status(erasure: Erasure) -> ErasureStatus:
    return ErasureStatus(
        id=erasure.id,
        ordered=date_of(erasure.ordered),
        destroyed=date_of(erasure.destroyed) if erasure.destroyed else None,
        finished=date_of(erasure.finished) if erasure.finished else None,
        problem=erasure.problem,
        notes=erasure.notes,
    )
