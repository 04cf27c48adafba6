"""The admin API for workflows and approvals. A decision is made as the admin who is signed in."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from actors.app import App
from actors.errors import InvalidInput, NotFound
from actors.features.approvals import ApprovalIndex, PendingApproval
from actors.features.workflows.handle import RunHandle
from actors.features.workflows.ids import new_id
from actors.features.workflows.index import LONGEST_PAGE, RunPage, list_runs
from actors.features.workflows.info import RunState
from actors.features.workflows.status import RunStatus
from actors.ingress.admin.audit_details import record_change

Limit = Annotated[int, Query(ge=1, le=LONGEST_PAGE)]


class WorkflowDescription(BaseModel):
    kind: str
    description: str
    parameters: list[str]


class NewRun(BaseModel, extra="forbid"):
    workflow: str
    id: str | None = None
    args: list[Any] = []
    kwargs: dict[str, Any] = {}


class NewEvent(BaseModel, extra="forbid"):
    name: str
    payload: Any = None


class Restart(BaseModel, extra="forbid"):
    from_step: str | None = None


class Verdict(BaseModel, extra="forbid"):
    reason: str = ""


class NamedVerdict(Verdict):
    name: str


def workflow_routes(app: App) -> APIRouter:
    router = APIRouter(prefix="/workflows", tags=["workflows"])

    def run(id: str) -> RunHandle:
        if not app.workflows.by_kind:
            raise NotFound("The app has no workflows.")
        return RunHandle(id)

    @router.get("")
    async def list_workflows() -> list[WorkflowDescription]:
        return [
            WorkflowDescription(kind=kind, description=each.description, parameters=each.parameters)
            for kind, each in app.workflows.by_kind.items()
        ]

    @router.get("/runs")
    async def list_workflow_runs(
        workflow: str | None = None,
        state: RunState | None = None,
        agent: str | None = None,
        parent: str | None = None,
        after: str | None = None,
        limit: Limit = 50,
    ) -> RunPage:
        if not app.workflows.by_kind:
            return RunPage(runs=[], next=None)
        return await list_runs(
            workflow=workflow, state=state, agent=agent, parent=parent, after=after, limit=limit
        )

    @router.post("/runs", status_code=201)
    async def start_run(new: NewRun) -> RunStatus:
        handle = RunHandle(new.id or new_id(), app.workflows.named(new.workflow))
        await handle.start(*new.args, **new.kwargs)
        return await run(handle.id).status()

    @router.get("/runs/{id}")
    async def describe_run(id: str, steps: bool = True) -> RunStatus:
        return await run(id).status(steps=steps)

    @router.post("/runs/{id}/pause", status_code=204)
    async def pause_run(id: str) -> None:
        await run(id).pause()

    @router.post("/runs/{id}/resume", status_code=204)
    async def resume_run(id: str) -> None:
        await run(id).resume()

    @router.post("/runs/{id}/cancel", status_code=204)
    async def cancel_run(id: str) -> None:
        await run(id).cancel()

    @router.post("/runs/{id}/restart", status_code=204)
    async def restart_run(id: str, restart: Restart) -> None:
        await run(id).restart(restart.from_step)

    @router.post("/runs/{id}/events", status_code=204)
    async def send_run_event(id: str, event: NewEvent) -> None:
        await run(id).send_event(event.name, event.payload)

    @router.post("/runs/{id}/approve", status_code=204)
    async def approve_run(id: str, verdict: NamedVerdict, request: Request) -> None:
        await record_change(request, f"Approve {verdict.name!r} of the run {id}")
        await run(id).approve(verdict.name, by=request.user, reason=verdict.reason)

    @router.post("/runs/{id}/reject", status_code=204)
    async def reject_run(id: str, verdict: NamedVerdict, request: Request) -> None:
        await record_change(request, f"Deny {verdict.name!r} of the run {id}")
        await run(id).reject(verdict.name, by=request.user, reason=verdict.reason)

    return router


def approval_routes(app: App) -> APIRouter:
    router = APIRouter(prefix="/approvals", tags=["approvals"])

    @router.get("")
    async def list_approvals(
        request: Request,
        mine: bool = False,
        run: Annotated[str | None, Query(description="Only those of this run.")] = None,
        after: Annotated[str | None, Query(description="An approval's `created`,`id`.")] = None,
        limit: Limit = 100,
    ) -> list[PendingApproval]:
        """Oldest first. With `mine`, only those that the caller may decide."""
        if mine and (run or after):
            raise InvalidInput("mine cannot be combined with run or after.")
        if mine:
            return await app.approvals(request.user, limit)
        return await ApprovalIndex.page(limit, _position(after) if after else (0, ""), run)

    async def record(request: Request, verb: str, id: str) -> None:
        found = await ApprovalIndex.shard(id).find(id)
        what = [f"{a.name!r} of {a.holder}, asked by {a.requester or 'no user'}" for a in found]
        await record_change(request, f"{verb} {what[0] if what else 'an unknown approval'}")

    @router.post("/{id}/approve", status_code=204)
    async def approve(id: str, verdict: Verdict, request: Request) -> None:
        await record(request, "Approve", id)
        await app.approvals.approve(id, by=request.user, reason=verdict.reason)

    @router.post("/{id}/reject", status_code=204)
    async def reject(id: str, verdict: Verdict, request: Request) -> None:
        await record(request, "Deny", id)
        await app.approvals.reject(id, by=request.user, reason=verdict.reason)

    return router


def _position(after: str) -> tuple[float, str]:
    created, _, id = after.rpartition(",")
    try:
        return datetime.fromisoformat(created).timestamp(), id
    except ValueError:
        raise InvalidInput("after must be an approval's created, a comma and its id.") from None
