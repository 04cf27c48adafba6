"""One ingress: it serves the app's current build on the port, and wakes agents with due work."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
import uvicorn
from starlette.types import Receive, Scope, Send

from actors.agent.clock import Clock
from actors.agent.lifecycle import RESTARTED
from actors.agent.messaging.references import CallChannel
from actors.agent.threads import fair_threads
from actors.app import as_app
from actors.errors import SetupError
from actors.ingress.admin import routes
from actors.ingress.admin.agents.hosts import RayHostControl
from actors.ingress.admin.health import data_folder
from actors.ingress.admin.metrics import own_figures
from actors.ingress.app import IngressApp
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.files.server import FileServer
from actors.ingress.provider_keys import ProviderKeys
from actors.ingress.transport.backlog import BacklogBudget
from actors.ingress.transport.http_limits import CHECK_SECONDS, BoundedHttp
from actors.ingress.transport.websocket import WebSocket
from actors.ingress.users.eraser import LOOK_SECONDS, Eraser
from actors.ingress.users.remains import Remains
from actors.observability.logger import logger
from actors.runtime.archiver.starter import ArchiverStarter
from actors.runtime.builds import current
from actors.runtime.host_actor import host_class
from actors.runtime.node_environment import SHARED_STORE, Mark, on_a_node
from actors.runtime.peer import LocalPeer
from actors.runtime.placement import open_nodes
from actors.runtime.routing.due_sweeper import Sweeper
from actors.settings import DevSettings, Settings
from actors.storage.objects.folder import FolderStore
from actors.storage.objects.layout import IDENTITY
from actors.storage.redis.clients import async_options
from actors.storage.store import StoreUnavailable
from inference.gateway import Gateway
from inference.gateway.redis_pool import HASH_TAG

_SWEEP_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 5
_PING_SECONDS = 20
_SECRETS_SECONDS = 1
_SIGN_IN_SECONDS = 5
_ACCESS_SECONDS = 60
_SHUTDOWN_SECONDS = 3
_BACKLOG = 4096


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Ray handles the signals of this process.


class Ingress:
    _ingress_app: IngressApp
    _server: _Uvicorn
    build: int
    """The number of the build that it serves."""

    def __init__(self, peer: LocalPeer) -> None:
        settings = peer.settings
        assert settings.redis_url is not None
        self._peer = peer
        self._sockets: set[WebSocket] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._stale_since: float | None = None
        """Since when it has failed to load the current build."""
        self._inner_servers: list[asyncio.Server] = []
        self._gateway = Gateway(
            settings,
            redis_url=async_options(peer.store.url, HASH_TAG),
            namespace=peer.app.name,
            internal_key=peer.gateway.key,
            require_key=not isinstance(settings, DevSettings),
        )
        self._access_control = AccessControl(
            as_app(peer.app), settings, peer.store, peer.router, peer.vault
        )
        self._files = FileServer(peer.store, peer.router, peer.vault.app_store, settings.limits)
        self._provider_keys = ProviderKeys(settings, peer.vault)
        self._archiver = ArchiverStarter(peer.store, settings, peer.app.name)
        self._sweeper = Sweeper(
            peer.store,
            peer.router,
            peer,
            Clock(),
            lambda agent: peer.app.placement_of(agent, settings),
        )
        control = self._access_control
        self._sweeper.must_not_wake = lambda agent: control.being_erased.has_agent(agent)
        remains = Remains(peer.store, self._gateway, data_folder(settings) / "redis")
        self._eraser = Eraser(control, peer.router, RayHostControl(peer), remains)

    @classmethod
    async def start(cls, settings: Settings, app_name: str) -> "Ingress":
        fair_threads()
        peer = await LocalPeer.create(settings, app_name, host_class)
        if (
            on_a_node()
            and isinstance(objects := peer.store.objects, FolderStore)
            and not Path(objects.location, IDENTITY).exists()
        ):
            raise SetupError(f"This node lacks {objects.location}. storage.url {SHARED_STORE}.")
        await peer.join(None, None, [])
        if peer.store.connection.address.layout != "cluster":  # There, no script takes a batch.
            peer.router.commit_for_hosts(peer.store)
        CallChannel.current = CallChannel(peer.router.ask, settings.limits.call_seconds)
        ingress = cls(peer)
        await peer.vault.open()
        await ingress._refresh_secrets()
        await ingress._gateway.start()
        await ingress._eraser.look()
        await ingress._serve_build()
        ingress._listen()
        return ingress

    async def until_listening(self) -> None:
        """Wait until the port is served. Raise if it cannot be, as with no certificate file."""
        while not self._server.started:
            if self._tasks[0].done():
                self._tasks[0].result()
            self.check()
            await asyncio.sleep(0.01)

    def check(self) -> None:
        """Raise if this ingress cannot go on, so that it is replaced."""
        # A new process may be able to load the code. If not, the old access rules must still end.
        patience = 2 * self._peer.settings.limits.wait_seconds
        if self._stale_since is not None and time.monotonic() - self._stale_since > patience:
            raise RuntimeError(f"The ingress has not loaded the new code in {patience:g} s.")
        for task in self._tasks:
            if task.done():
                raise RuntimeError(f"{task.get_coro()} ended") from task.exception()

    def figures(self) -> dict[str, float]:
        return own_figures(self._peer) | {"build": self.build}

    def leave_port(self) -> None:
        """Leave new connections to the other ingresses on the port, and serve the open ones."""
        for server in (*self._server.servers, *self._inner_servers):
            server.close()

    @property
    def has_clients(self) -> bool:
        return bool(self._sockets or self._server.server_state.connections)

    async def close_gateway(self) -> None:
        """End the running model calls, so that they are logged and their budgets settled.

        It is the last thing that `roost dev` waits for, so mounted apps end here too.
        """
        await asyncio.gather(self._gateway.aclose(), self._ingress_app.stop())

    async def stop(self) -> None:
        """Close the sockets with a code that makes clients reconnect, and let requests finish."""
        serving, *others = self._tasks
        self._server.should_exit = True
        if self._server.started:  # Uvicorn takes up to 0.1 s, and a client could be back by then.
            self.leave_port()
        for task in others:
            task.cancel()
        self._sweeper.close()
        for each in list(self._sockets):
            each.hang_up(RESTARTED, "The server is restarting.")
        await serving
        await self.close_gateway()
        await self._archiver.stop()
        await self._peer.leave()

    async def _serve_build(self) -> None:
        peer, app = self._peer, as_app(self._peer.app)
        number, old = peer.build, getattr(self, "_ingress_app", None)
        new = IngressApp(
            app,
            peer.settings,
            peer.router,
            self._access_control,
            root=peer.code.root,
            gateway=self._gateway,
            files=self._files,
            own_routes=[
                routes.app_routes(app),
                routes.server_routes(peer, self._gateway, lambda: self._stale_since is not None),
            ],
        )
        await new.start()
        self._ingress_app, self.build = new, number
        if old:
            await old.stop()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._ingress_app(scope, receive, send)

    def _listen(self) -> None:
        def new_socket(**_: Any) -> WebSocket:
            max_bytes = settings.limits.message_bytes
            return WebSocket(max_bytes, self._ingress_app.open_socket, self._sockets, budget)

        settings, budget = self._peer.settings, BacklogBudget()
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            http=BoundedHttp,
            ws=new_socket,  # type: ignore[arg-type]
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._server = _Uvicorn(config)
        work = [
            self._server.serve([_listener(settings.host, settings.port)]),
            self._follow_builds(),
            _every(_SWEEP_SECONDS, self._sweeper.sweep),
            _every(_PING_SECONDS, self._ping_sockets),
            _every(CHECK_SECONDS, self._drop_stalled_requests),
            _every(_SECRETS_SECONDS, self._refresh_secrets),
            _every(_SIGN_IN_SECONDS, self._recheck_sign_ins),
            _every(_ACCESS_SECONDS, self._access_control.review_sockets),
            _every(LOOK_SECONDS, self._eraser.look),
            self._eraser.run(),
        ]
        if settings.storage.url:
            work.append(self._archiver.run())
        if on_a_node():
            work.append(_every(open_nodes.RENEW_SECONDS, self._announce_node))
        if settings.tls_cert:
            work.append(self._serve_inner_port(_listener(*settings.inner_address)))
        if port := settings.email.port:
            work.append(self._serve_smtp(_listener(settings.email.host or settings.host, port)))
        self._tasks = [asyncio.create_task(each) for each in work]

    async def _serve_smtp(self, listener: socket.socket) -> None:
        from actors.ingress.email.smtp import SmtpServer

        smtp = SmtpServer(self._access_control, self._peer.router)
        with closing(await smtp.listen(listener)) as server:
            self._inner_servers.append(server)
            await asyncio.Event().wait()

    async def _serve_inner_port(self, listener: socket.socket) -> None:
        """The same server without TLS, since no certificate is for a loopback address."""
        server = self._server

        def new_connection() -> BoundedHttp:
            return BoundedHttp(server.config, server.server_state, {})

        loop = asyncio.get_running_loop()
        with closing(await loop.create_server(new_connection, sock=listener)) as inner:
            self._inner_servers.append(inner)
            await asyncio.Event().wait()

    async def _announce_node(self) -> None:
        if self._peer.lease.valid() and not Mark.DRAINING.is_set():
            await open_nodes.announce(self._peer.store, ray.get_runtime_context().get_node_id())

    async def _ping_sockets(self) -> None:
        for each in list(self._sockets):
            each.keep_alive()

    async def _drop_stalled_requests(self) -> None:
        for connection in list(self._server.server_state.connections):
            if isinstance(connection, BoundedHttp):
                connection.check_progress()

    async def _recheck_sign_ins(self) -> None:
        try:
            await self._access_control.recheck_sign_ins()
        except Exception:
            logger.exception("The ingress could not check its sockets' sign-ins")

    async def _refresh_secrets(self) -> None:
        await self._peer.vault.refresh()
        self._provider_keys.update()

    async def _follow_builds(self) -> None:
        served, tried, retry_at = 0, 0, 0.0
        while True:
            with suppress(StoreUnavailable):
                number = await current.current_number(self._peer.store)
                if number != self.build and (number != tried or time.monotonic() > retry_at):
                    tried, retry_at = number, await self._load_build()
                if served != self.build:
                    await self._sweeper.retry_stuck()
                    served = self.build
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _load_build(self) -> float:
        """Give the time at which to try again, should this attempt have failed."""
        try:
            await self._peer.load_build()
            await self._serve_build()
        except StoreUnavailable:
            raise
        except (Exception, SystemExit):
            logger.exception("The ingress could not load the new code, and will try again")
            now = time.monotonic()
            self._stale_since = self._stale_since or now
            return now + min(max(now - self._stale_since, 1), _LONGEST_RETRY_SECONDS)
        self._stale_since = None
        return 0


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        with suppress(StoreUnavailable):
            await work()


def _listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # The replicas of a node share the port, and a new one opens it before the old one leaves.
    return socket.create_server((host, port), family=family, reuse_port=True)
