"""Roost's own routes: health, metrics and the API under `/_roost/api`."""

from collections.abc import Callable

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from actors.agent.definition.agent_definition import kind_of
from actors.app import App, as_app
from actors.errors import Unavailable
from actors.ingress.admin.agents.hosts import RayHostControl
from actors.ingress.admin.agents.routes import agent_routes
from actors.ingress.admin.console import console_routes
from actors.ingress.admin.health import check_app, check_machine, data_folder
from actors.ingress.admin.log import log_routes
from actors.ingress.admin.metrics import server_metrics
from actors.ingress.admin.traces import trace_routes
from actors.ingress.admin.workflows import approval_routes, workflow_routes
from actors.ingress.paths import API
from actors.observability.checks import Check
from actors.observability.log_store import LogStore
from actors.observability.span_store import SpanStore
from actors.observability.trace_setup import sample_of
from actors.runtime.node_environment import Mark
from actors.runtime.peer import LocalPeer
from inference.gateway import Gateway


class AgentKind(BaseModel):
    kind: str
    chat: bool
    threads: bool


class AppDescription(BaseModel):
    name: str
    agents: list[AgentKind]
    children: list[AgentKind]
    """The classes that clients reach only as children."""
    mcp: list[str]
    """The paths of its MCP servers."""


def app_routes(app: App) -> APIRouter:
    """The routes that need only the app, and so are served under `actors.testing` too."""
    router = APIRouter(prefix=API)
    router.include_router(workflow_routes(app))
    router.include_router(approval_routes(app))

    @router.get("/app")
    async def describe_app() -> AppDescription:
        def describe(kind: str) -> AgentKind:
            is_chat = "cf_agent_use_chat_request" in app.classes[kind].frames
            has_threads = "roost-threads" in map(kind_of, app.classes[kind].features)
            return AgentKind(kind=kind, chat=is_chat, threads=has_threads)

        agents = list(map(describe, app.agents))
        children = [describe(kind) for kind in app.children if kind not in app.agents]
        return AppDescription(name=app.name, agents=agents, children=children, mcp=list(app.mcp))

    return router


def server_routes(peer: LocalPeer, gateway: Gateway, is_stale: Callable[[], bool]) -> APIRouter:
    router, build = APIRouter(), peer.code.id
    router.include_router(gateway.admin, prefix=f"{API}/gateway")
    router.include_router(console_routes(gateway, peer.gateway.key))
    sample = sample_of(peer.settings)
    router.include_router(trace_routes(SpanStore(peer.store), peer.app.name, sample))
    router.include_router(log_routes(LogStore(peer.store)))
    settings, hosts = peer.settings, RayHostControl(peer)
    router.include_router(agent_routes(as_app(peer.app), settings, peer.store, peer.router, hosts))

    @router.get("/healthz")
    async def health() -> dict[str, str]:
        if not peer.lease.valid():
            raise Unavailable("Redis is not answering, so this node takes no agents.")
        if Mark.DRAINING.is_set():
            raise Unavailable("The cluster does not need this node, so it is being drained.")
        if is_stale():
            raise Unavailable("The app's new code could not be loaded. The log says why.")
        return {"build": build}

    @router.get(f"{API}/checks", tags=["health"])
    async def run_checks() -> list[Check]:
        """The checks of `roost doctor`. Memory and disk are those of the node that answers."""
        return [*await check_app(peer.store, settings), *check_machine(data_folder(settings))]

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> str:
        return await server_metrics(peer) + await gateway.metrics()

    return router
