"""The routes for agents. An id goes in the query, since a name may hold a slash or be `..`."""

import asyncio
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import AwareDatetime, BaseModel, Field
from starlette.requests import ClientDisconnect

from actors.agent.definition.agent_definition import BUILT_IN
from actors.agent.dispatch.admin_commands import missing, taken
from actors.agent.serialization import to_json
from actors.app import App
from actors.errors import Forbidden, InvalidInput, NotFound, StoredDataError, UserError
from actors.features.erasure import refuse_if_erased
from actors.ingress.admin.agents import views
from actors.ingress.admin.agents.exporting import ZIP, export, zip_response
from actors.ingress.admin.agents.history import History, HistoryPage, Restored, RestoreRequest
from actors.ingress.admin.agents.hosts import HostControl, insist
from actors.ingress.admin.agents.importing import CheckedArchive, too_large
from actors.ingress.admin.agents.schemas import ClassDescription, describe_class
from actors.ingress.admin.agents.stored import StoredAgent
from actors.ingress.admin.agents.views import AgentDetail, AgentSummary, HostLocation, KvPage
from actors.ingress.admin.audit_details import describe_sql, record_change
from actors.ingress.paths import API
from actors.protocol import messages
from actors.protocol.agent_ids import child_id, owner_of, root_name
from actors.protocol.error_mapping import from_failure
from actors.runtime.host.stacks import Activity
from actors.runtime.routing.router import Router
from actors.security.secrets import Vault
from actors.settings import Limits, Settings
from actors.storage.erasures import Erasures
from actors.storage.head import COLD, IMAGE, LIFE, OWNER
from actors.storage.objects.store import ObjectStoreUnavailable
from actors.storage.store import Store

Id = Annotated[str, Query(description="KIND/NAME, such as counter/room-1.", pattern="^[^/]+/.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, lt=2**53, description="Where its lists begin, except kv.")]
AsOf = Annotated[
    AwareDatetime | None,
    Query(description="When it was backed up. It is refused if its user has been erased since."),
]

_NAMES_PER_SCAN = 2000
_SCANS_PER_PAGE = 50
_POLL_SECONDS = 0.02


class AgentPage(BaseModel):
    agents: list[AgentSummary]
    next: str | None = Field(description="The `after` of the next page. This one may be short.")


class SqlRequest(BaseModel, extra="forbid"):
    query: str
    params: list[str | int | float | None] = []
    write: bool = Field(False, description="Keep what the query changes.")
    limit: int = Field(1000, ge=1, le=100_000, description="The most rows to give.")
    offset: int = Field(0, ge=0, lt=2**53, description="How many rows to leave out first.")


class SqlResult(BaseModel):
    columns: list[str]
    rows: list[list[Any]] = Field(description='A blob is given as {"base64": "..."}.')
    truncated: bool
    changed: bool
    rows_changed: int = Field(description="Those that triggers changed are included.")


class CallRequest(BaseModel, extra="forbid"):
    method: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}


class CallResult(BaseModel):
    result: Any = Field(description="A stream gives the list of its values.")


def agent_routes(
    app: App, settings: Settings, store: Store, router: Router, hosts: HostControl
) -> APIRouter:
    routes = APIRouter(prefix=API, tags=["agents"])
    limits = settings.limits
    history = History(store, limits.call_seconds)

    async def exists(agent: str) -> bool:
        return await store.read_head(agent, [LIFE]) != [None]

    async def existing(id: Id) -> str:
        if not await exists(id):
            raise missing(id)
        return id

    def valid(id: Id) -> str:
        return app.checked_id(id)

    async def ask(agent: str, body: messages.Body) -> bytes:
        result = await router.ask(agent, body, limits.call_seconds)
        if isinstance(result, messages.Failure):
            raise from_failure(result)
        return result if isinstance(result, bytes) else b""

    async def locate(agent: str) -> HostLocation | None:
        owner = await store.owner(agent)
        return await hosts.place(owner) if owner else None

    async def activity_of(agent: str) -> Activity | None:
        owner = await store.owner(agent)
        return await hosts.activity(owner, agent) if owner else None

    async def delete_data(agent: str, command: messages.Inspect) -> None:
        """A cold agent whose objects are damaged cannot take a command, but may be discarded."""
        try:
            await ask(agent, command)
        except StoredDataError:
            if store.cold and isinstance(command.action, messages.Destroy):
                await destroy_children(agent)  # Its own record of them is lost.
            if not (store.cold and await store.cold.discard(agent)):
                raise
            if isinstance(command.action, messages.Replace):
                await ask(agent, command)
            await store.flag("damaged", agent, 0)
            # Its head names the damaged image until it has a new one, and backups go by that name.
            with suppress(ObjectStoreUnavailable, StoredDataError):
                await store.cold.checkpoint(limits.wait_seconds, agent)

    async def destroy_children(owner: str) -> None:
        for kind in app.classes:
            after, prefix = "", child_id(owner, kind, "")
            while page := await store.agents(prefix=prefix, after=after, limit=_NAMES_PER_SCAN):
                for child in (each for each in page if owner_of(each) == owner):
                    await delete_data(child, messages.Inspect(messages.Destroy()))
                after = page[-1]

    async def put_in_place(agent: str, staged: messages.Replace) -> None:
        # A restore is to be undone, so it never discards.
        send = delete_data if staged.overwrite and not staged.first_life else ask
        await send(agent, messages.Inspect(staged))

    async def summary(agent: str) -> AgentSummary:
        place, [cold] = await asyncio.gather(locate(agent), store.read_head(agent, [COLD]))
        return views.summary(agent, place, is_cold=cold is not None)

    Existing = Annotated[str, Depends(existing)]
    Valid = Annotated[str, Depends(valid)]

    @routes.get("/agents")
    async def list_agents(
        kind: str = "", search: str = "", after: str = "", limit: Limit = 100
    ) -> AgentPage:
        """Agents in order of id. `search` is any part of the id, in any case."""
        found, following = await _search(store, kind and f"{kind}/", search, after, limit)
        return AgentPage(agents=await asyncio.gather(*map(summary, found)), next=following)

    @routes.get("/agent")
    async def show_agent(id: Id, offset: Offset = 0) -> AgentDetail:
        """What is stored of an agent, and what it is doing. It is not woken."""
        definition = app.classes.get(id.partition("/")[0])
        place, activity = await asyncio.gather(locate(id), activity_of(id))
        return await asyncio.to_thread(
            lambda: views.detail(
                StoredAgent(store, id), definition, settings, place, activity, offset
            )
        )

    @routes.get("/agent/stack")
    async def show_stack(agent: Existing) -> Activity | None:
        """What the agent is doing now, or null if it sleeps. This works while it hangs."""
        return await activity_of(agent)

    @routes.post("/agent/restart", status_code=204)
    async def restart_agent(agent: Existing) -> None:
        """End all that the agent is doing. Calls in flight fail, and sockets stay open."""
        if await store.owner(agent):
            await insist(store, hosts, agent, ask(agent, messages.Inspect(messages.Restart())), 2)

    @routes.get("/agent/kv")
    def list_kv(id: Id, prefix: str = "", after: str | None = None, limit: Limit = 100) -> KvPage:
        return views.kv_page(StoredAgent(store, id), prefix, after, limit)

    @routes.post("/agent/sql", response_model=SqlResult)
    async def run_sql(agent: Existing, sql: SqlRequest, request: Request) -> Response:
        """Run SQL as one transaction. Unless `write` is set, a change is refused."""
        text = msgspec.json.decode(to_json(sql.query, "The query"))
        parameters = to_json(sql.params, "A parameter")
        await record_change(request, await asyncio.to_thread(describe_sql, text, sql.write))
        query = messages.Query(text, parameters, sql.write, sql.limit, sql.offset)
        return Response(await ask(agent, messages.Inspect(query)), media_type="application/json")

    @routes.post("/agent/call", response_model=CallResult)
    async def call_method(agent: Valid, call: CallRequest, request: Request) -> Response:
        """Call an `@rpc` method as the signed-in user. Like any call, it may create the agent."""
        await record_change(request, f"Call {call.method}")
        method, user = app.class_for(agent).rpc.get(call.method), request.scope.get("user")
        if method is None:
            raise NotFound(f"{agent} has no @rpc method {call.method[:100]!r}.")
        if method.allow and not method.allow.admits(user, root_name(agent)):
            raise Forbidden(f"You may not call {call.method}.")
        arguments = method.signature.pack(call.args, call.kwargs)
        body = messages.Call(method.name, arguments, (), user, limits.call_seconds, as_json=True)
        return Response(b'{"result":%b}' % await ask(agent, body), media_type="application/json")

    @routes.post("/agent/job/retry", status_code=204)
    async def retry_job(agent: Existing, job: str) -> None:
        """Queue a failed job again."""
        await ask(agent, messages.Inspect(messages.RetryJob(job)))

    @routes.delete("/agent/job", status_code=204)
    async def cancel_job(agent: Existing, job: str) -> None:
        """Remove a job that waits, hangs or has failed."""
        await insist(
            store,
            hosts,
            agent,
            ask(agent, messages.Inspect(messages.CancelJob(job))),
            5,
            may_wait=True,
        )

    @routes.post("/agent/sleep", status_code=204)
    async def put_to_sleep(agent: Existing) -> None:
        """Have the agent leave memory. Its sockets stay open, and any work wakes it again."""

        async def sleep() -> None:
            activation = await store.read_head(agent, [OWNER, "token"])
            await ask(agent, messages.Inspect(messages.Sleep()))
            while activation == await store.read_head(agent, [OWNER, "token"]):
                if not await locate(agent):
                    break
                await asyncio.sleep(_POLL_SECONDS)

        if await locate(agent):
            await insist(store, hosts, agent, sleep(), 5)

    @routes.delete("/agent", status_code=204)
    async def destroy_agent(id: Id) -> None:
        """Delete all that the agent keeps, with its history, and close its sockets."""
        # An agent that a restore of the whole app has removed has only its history.
        if await store.read_head(id, (LIFE, IMAGE)) == [None, None]:
            raise missing(id)
        await insist(store, hosts, id, delete_data(id, messages.Inspect(messages.Destroy())), 3)

    @routes.get("/agent/export", response_class=Response, responses={200: ZIP})
    async def export_agent(id: Id) -> Response:
        """A consistent copy of the agent, as a zip of `agent.json`, any database, and its files."""
        return zip_response(await export(store, router, id, limits.call_seconds), id)

    @routes.put("/agent/import", status_code=204, openapi_extra={"requestBody": ZIP})
    async def import_agent(
        agent: Valid, request: Request, replace: bool = False, as_of: AsOf = None
    ) -> None:
        """Create an agent from an export. If that fails, nothing is changed."""
        if as_of:
            erasures = Erasures(Vault.running().app_store)
            refuse_if_erased(agent, await erasures.since(as_of.timestamp()))
        if not replace and await exists(agent):
            raise taken(agent)
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
            await _receive(request, file, limits)
            check = partial(CheckedArchive, file, Path(folder), app.class_for(agent), limits)
            checked = await asyncio.to_thread(check)
            staged = await checked.stage(store, agent, replace)
        await put_in_place(agent, staged)

    @routes.get("/agent/history")
    async def show_history(
        id: Id, before: AwareDatetime | None = None, limit: Limit = 100
    ) -> HistoryPage:
        """The times at which the agent changed. It is not woken."""
        return await history.page(id, before, limit)

    @routes.post("/agent/restore")
    async def restore_agent(agent: Valid, restore: RestoreRequest) -> Restored:
        """Put the agent back as it was, or copy it. If that fails, nothing is changed."""
        definition = app.class_for(agent)
        target = agent if restore.name is None else valid(definition.agent_id(restore.name))
        if restore.name is not None and await exists(target):
            raise UserError(f"{target} exists. Give the copy another name.", status=409)
        return await history.restore(agent, target, restore.at, definition, put_in_place)

    @routes.get("/classes/{kind}")
    def describe_agent_class(kind: str) -> ClassDescription:
        return describe_class(app.class_for(kind))

    return routes


async def _search(
    store: Store, prefix: str, search: str, after: str, limit: int
) -> tuple[list[str], str | None]:
    found: list[str] = []
    wanted = search.strip().casefold()
    for size in (limit + 1, *[_NAMES_PER_SCAN] * _SCANS_PER_PAGE):
        names = await store.agents(prefix=prefix, after=after, limit=size)
        # Roost's own kinds are listed only when asked for by name.
        shown = names if prefix else (name for name in names if not name.startswith(BUILT_IN))
        found += [name for name in shown if wanted in name.casefold()]
        if len(found) > limit:
            return found[:limit], found[limit - 1]
        if len(names) < size:
            return found, None
        after = names[-1]
    return found, after


async def _receive(request: Request, file: IO[bytes], limits: Limits) -> None:
    """Save the body to the file. Its limit is `import_bytes`, far above that of a message."""
    if int(request.headers.get("content-length", 0)) > limits.import_bytes:
        raise too_large(limits)
    try:
        async for piece in Request(request.scope, request.scope["receive_unlimited"]).stream():
            await asyncio.to_thread(file.write, piece)
            if file.tell() > limits.import_bytes:
                raise too_large(limits)
    except ClientDisconnect:
        raise InvalidInput("The upload was cut short.") from None
