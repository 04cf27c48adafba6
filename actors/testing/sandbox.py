"""`Sandbox`: one app, running in this process."""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import httpx2
import msgspec
from starlette.responses import PlainTextResponse
from starlette.types import Scope

from actors.agent.agent import BaseAgent, agent_id, definition_of
from actors.agent.clock import Duration, seconds_of
from actors.agent.host_context import GatewayAccess
from actors.agent.messaging.references import CallChannel, Reference
from actors.agent.threads import fair_threads
from actors.app import App
from actors.client import AgentClient
from actors.client.network import Endpoint
from actors.errors import InvalidInput, SetupError, UserError
from actors.features.email.outbox import SentEmail
from actors.features.erasure import NewOrder
from actors.features.workflows.definition import BaseWorkflow, workflow_definition
from actors.features.workflows.journal import Journal
from actors.features.workflows.run import Run
from actors.ingress.admin import routes
from actors.ingress.admin.agents.routes import agent_routes
from actors.ingress.app import IngressApp
from actors.ingress.auth.access_control import DEVELOPER, AccessControl
from actors.ingress.auth.authenticator import Principal
from actors.ingress.files.server import FileServer
from actors.ingress.paths import API
from actors.ingress.provider_keys import ProviderKeys
from actors.ingress.request_parts import header
from actors.ingress.users.eraser import Eraser
from actors.protocol.agent_ids import path_of
from actors.runtime.routing.due_sweeper import Sweeper
from actors.security.access import User
from actors.security.secrets import Vault
from actors.settings import DevSettings, Limits, Settings
from actors.storage.store import Commit
from actors.testing.app_store import MemoryAppStore
from actors.testing.clock import MovableClock
from actors.testing.hosts import Hosts
from actors.testing.model import ScriptedModel
from actors.testing.recording import Player, Recorder
from actors.testing.sockets import MemorySocket
from actors.testing.store import MemoryStore

AgentType = type[BaseAgent[Any]]
OwnerOrNone = Reference[Any] | None

_ORIGIN = "http://localhost"
_USER_HEADER = "x-roost-test-user"
_GATEWAY_KEY = "test"
_REAL_CALL_SECONDS = 600
"""A test's `ask` may wait for a model to load, and behind its other cases."""
_QUIET_STEPS = 8
_STEPS_PER_PAUSE = 200
# A slow import, such as the first chat's, blocks for seconds and must not use up `settle`'s time.
_LONGEST_COUNTED_STEP = 0.1


class Sandbox:
    """Inside `async with Sandbox(app)`, `Cls.named(name)` reaches the app's agents.

    The app's `static` path is relative to `root`, and the clock starts at `now`.
    With `production`, the rules of `roost serve` apply instead of those of `roost dev`.
    `models` are real ones, as in `[models]`. Their answers are written to the file `record`, and
    come from that file if it exists.
    """

    def __init__(
        self,
        app: App,
        settings: Settings | None = None,
        *,
        root: str | Path = ".",
        now: datetime | None = None,
        production: bool = False,
        models: Mapping[str, Any] | None = None,
        record: str | Path | None = None,
    ) -> None:
        app.check(root)
        self.app = app
        settings = settings or Settings()
        if models is not None:
            real = Settings.model_validate({"models": models}).models
            given = settings.limits.model_dump(exclude_unset=True)
            limits = Limits(**{"call_seconds": _REAL_CALL_SECONDS, **given})
            settings = settings.model_copy(update={"models": real, "limits": limits})
        self._has_models = models is not None
        self._record = None if record is None else Path(record)
        self._recording: Recorder | Player | None = None
        self.settings = settings if production else DevSettings.of(settings, sign_in=True)
        if production and app.unguarded():
            raise SetupError("\n".join(app.unguarded()))
        self.clock = MovableClock(now)
        self.store = MemoryStore(self.clock)
        self.secrets = Vault(
            MemoryAppStore(self.clock), settings.secret_key or [secrets.token_hex()]
        )
        """`await roost.secrets.set(name, value)` does what `roost secrets set` does."""
        self.model = ScriptedModel()
        """It answers chats and `self.ai`, whichever model they name."""
        self._root = str(root)
        self._users: dict[bytes, User | None] = {}
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            return await self._start()
        except BaseException:
            await self._exits.aclose()
            raise

    async def _start(self) -> Self:
        fair_threads()
        gateway = GatewayAccess(f"{_ORIGIN}/v1", _GATEWAY_KEY, await self._models())
        self._hosts = Hosts(self.app, self.settings, self.store, self.clock, gateway)
        self._exits.push_async_callback(self._hosts.close)
        _, self._router = self._hosts.new_router()
        self._sweeper = Sweeper(
            self.store,
            self._router,
            self._hosts,
            self.clock,
            lambda agent: self.app.placement_of(agent, self.settings),
        )
        self._exits.callback(self._sweeper.close)
        self._exits.callback(setattr, CallChannel, "current", CallChannel.current)
        CallChannel.current = CallChannel(self._router.ask, self.settings.limits.call_seconds)
        self._exits.callback(setattr, Vault, "current", Vault.current)
        Vault.current = self.secrets
        await self.secrets.open()
        self.access_control = AccessControl(
            self.app, self.settings, self.store, self._router, self.secrets
        )
        self.access_control.identity_override = self._identify
        self._files = FileServer(
            self.store, self._router, self.secrets.app_store, self.settings.limits
        )
        self._exits.callback(setattr, NewOrder, "event", NewOrder.event)
        self._eraser = Eraser(self.access_control, self._router, self._hosts, None)
        self._exits.callback(asyncio.create_task(self._eraser.run()).cancel)
        await self._serve()
        self._exits.push_async_callback(lambda: self._ingress_app.stop())
        self.http = self.http_as(DEVELOPER)
        """An HTTP client for the app's routes, signed in as the developer."""
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        await self._exits.aclose()
        if self._recording and error is None:
            self._recording.finish()

    # Clients

    async def connect(
        self,
        cls: AgentType,
        name: str = "default",
        *,
        owner: OwnerOrNone = None,
        user: User | None = DEVELOPER,
        query: Mapping[str, str] | None = None,
    ) -> AgentClient:
        """Open a socket with the real Python client. It closes with the sandbox."""
        path, http = self.path(cls, name, owner=owner), self.http_as(user)
        scope = {
            "type": "http",
            "scheme": "http",
            "path": path,
            "raw_path": path.encode(),
            "query_string": urlencode(query or {}).encode(),
            "headers": [(key.lower(), value) for key, value in http.headers.raw],
        }

        async def dial() -> MemorySocket:
            socket = MemorySocket()
            await self._ingress_app.open_socket(socket, scope)
            return socket

        endpoint = Endpoint(
            _ORIGIN + path, query=query, headers=http.headers, transport=self._transport()
        )
        client = AgentClient(dial, endpoint.fetch, request=endpoint.request)
        return await self._exits.enter_async_context(client)

    def http_as(self, user: User | None) -> httpx2.AsyncClient:
        if not isinstance(user, User | None):
            raise InvalidInput(f'Expected a user such as User("ada"), or None, not {user!r}.')
        self._users[(token := secrets.token_hex(8)).encode()] = user
        return httpx2.AsyncClient(
            transport=self._transport(), base_url=_ORIGIN, headers={_USER_HEADER: token}
        )

    @staticmethod
    def path(cls: AgentType, name: str = "default", *, owner: OwnerOrNone = None) -> str:
        return path_of(agent_id(cls, name, owner))

    # Email

    async def write_email(
        self, to: str | SentEmail, text: str, *, sender: str = "ada@example.com", subject: str = ""
    ) -> str:
        """Write to an address or to `KIND/NAME`, or reply to a message. Give the agent's id."""
        letter = {"to": to, "sender": sender, "subject": subject, "text": text}
        if isinstance(to, SentEmail):
            letter |= {"to": to.reply_to, "sender": to.to[0], "in_reply_to": to.message_id}
            letter["subject"] = subject or to.subject
        answer = await self.http.post(f"{API}/email", json=letter)
        if answer.is_error:
            raise UserError(answer.json()["error"], status=answer.status_code)
        return str(answer.json()["agent"])

    async def sent_email(self) -> list[SentEmail]:
        """Let due work run, and give what agents have sent, oldest first."""
        await self.settle(timeout=self.settings.limits.call_seconds)
        page = (await self.http.get(f"{API}/email")).raise_for_status().json()
        return msgspec.convert(page["sent"][::-1], list[SentEmail])

    # Time

    async def advance(self, duration: Duration) -> None:
        """Move the clock, stopping to run each job at its time."""
        target = self.clock.now() + seconds_of(duration, "The duration")
        await self.settle()
        while (now := self.clock.now()) < target:
            upcoming = [when for when in self.store.due_times.values() if when > now]
            self.clock.set(min([target, *upcoming]))
            await self.settle()

    async def settle(self, timeout: float = 2) -> None:
        """Let work that is due run, until the app is idle or `timeout` real seconds have passed."""
        loop = asyncio.get_running_loop()
        quiet, steps = 0, 0
        while quiet < _QUIET_STEPS and timeout > 0:
            started = loop.time()
            # Also sweep now and then while busy, or one busy agent would starve sleeping ones.
            if quiet == _QUIET_STEPS // 2 or steps % _STEPS_PER_PAUSE == _STEPS_PER_PAUSE - 1:
                await self._sweeper.sweep()
            quiet, steps = 0 if self._is_busy() else quiet + 1, steps + 1
            await asyncio.sleep(0.001 if steps % _STEPS_PER_PAUSE == 0 else 0)
            timeout -= min(loop.time() - started, _LONGEST_COUNTED_STEP)

    # Faults

    def is_awake(self, cls: AgentType, name: str = "default", *, owner: OwnerOrNone = None) -> bool:
        return self._hosts.holding(agent_id(cls, name, owner)) is not None

    async def sleep(
        self, cls: AgentType, name: str = "default", *, owner: OwnerOrNone = None
    ) -> None:
        """Put the agent to sleep now, as a full node or a deploy would."""
        agent = agent_id(cls, name, owner)
        if host := self._hosts.holding(agent):
            activation = host.activations[agent]
            while host.activations.get(agent) is activation:
                activation.sleep()
                await asyncio.sleep(0)

    async def crash(
        self, cls: AgentType, name: str = "default", *, owner: OwnerOrNone = None
    ) -> None:
        """Kill the agent's host. Its sockets stay open, and calls in flight are sent again."""
        if host := self._hosts.holding(agent_id(cls, name, owner)):
            self._hosts.kill(host)
        await asyncio.sleep(0)

    def crash_after_commits(
        self, count: int, cls: AgentType | type[BaseWorkflow] | None = None
    ) -> None:
        """Kill the host that makes the `count`th commit from now, before it is acknowledged."""

        def count_down(commit: Commit) -> None:
            nonlocal count
            count -= cls is None or self._is_of(cls, commit.agent)
            if count == 0 and (host := self._hosts.holding(commit.agent)):
                self.store.after_commit = None
                self._hosts.kill(host)

        self.store.after_commit = count_down

    async def restart(self, app: App | None = None, *, down_for: Duration = 0) -> None:
        """Kill every agent, let `down_for` pass, and start again, with `app` if one is given."""
        for host in list(self._hosts.by_name.values()):
            self._hosts.kill(host)
        if app:
            app.check(self._root)
            self.app = self._hosts.app = app
            await self._ingress_app.stop()
            await self._serve()
        self.clock.set(self.clock.now() + seconds_of(down_for, "down_for"))
        if app:
            await self._sweeper.retry_stuck()
        await self.settle()

    async def _models(self) -> httpx2.AsyncClient:
        if not (self._has_models or self._record):
            return self.model.http
        ProviderKeys(self.settings, self.secrets)  # This has their values masked.
        if self._record and self._record.exists():
            self._recording = Player(self._record)
            return httpx2.AsyncClient(transport=self._recording)
        if not self._has_models:
            raise SetupError(f"{self._record} does not exist. Give models= to record it.")
        from actors.testing.real_models import start_gateway  # It is slow to import.

        gateway = await start_gateway(self.settings, _GATEWAY_KEY, self._exits)
        self._recording = Recorder(self._record, gateway) if self._record else None
        return httpx2.AsyncClient(transport=self._recording or gateway)

    async def _serve(self) -> None:
        self._ingress_app = IngressApp(
            self.app,
            self.settings,
            self._router,
            self.access_control,
            root=self._root,
            gateway=PlainTextResponse("The sandbox has no gateway.", 404),
            files=self._files,
            own_routes=[
                routes.app_routes(self.app),
                agent_routes(self.app, self.settings, self.store, self._router, self._hosts),
            ],
        )
        await self._ingress_app.start()

    def _transport(self) -> httpx2.ASGITransport:
        return httpx2.ASGITransport(lambda *call: self._ingress_app(*call))

    def _identify(self, scope: Scope) -> Principal | None:
        """The test's user. If there is none, the app's own `auth=` checks the request."""
        user = self._users.get(header(scope["headers"], _USER_HEADER.encode()) or b"")
        return Principal(user) if user else None

    def _is_of(self, cls: AgentType | type[BaseWorkflow], agent: str) -> bool:
        if not issubclass(cls, BaseWorkflow):
            return agent.startswith(f"{definition_of(cls).kind}/")
        host = self._hosts.holding(agent) if self._is_of(Run, agent) else None
        instance = host.activations[agent].instance if host else None
        record = Journal.stored_record(instance) if instance else None
        return record is not None and record.workflow == workflow_definition(cls).kind

    def _is_busy(self) -> bool:
        hosts = self._hosts.by_name.values()
        return bool(
            self._hosts.in_flight
            or self.store.calls_under_way
            or self._sweeper.busy
            or any(route.pending or route.locating for route in self._router.routes.values())
            or any(
                not activation.idle for host in hosts for activation in host.activations.values()
            )
        )
