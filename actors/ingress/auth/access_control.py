"""Decides who a request is from and what it may do, before any agent is woken or created."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from starlette.types import Scope

from actors.agent.children import ownership
from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.definition.hooks import AgentHooks
from actors.agent.threads import Share
from actors.app import App
from actors.auth.operator import METRICS_PREFIX, check_metrics_token
from actors.errors import Forbidden, RoostError, Unauthorized
from actors.features.erasure import Subjects
from actors.ingress import paths
from actors.ingress.app_code import run_check
from actors.ingress.auth.audit import AuditLog, action_of, is_described
from actors.ingress.auth.authenticator import COOKIE, SECURE, Authenticator, Principal
from actors.ingress.auth.origins import FOREIGN, OTHER_SITE, Origins
from actors.ingress.auth.rate_limits import UNLIMITED, Quotas, TokenBucket
from actors.ingress.auth.socket_registry import SocketRegistry
from actors.ingress.request_parts import bearer_token, header
from actors.protocol import agent_ids
from actors.protocol.error_mapping import to_failure
from actors.protocol.messages import Http
from actors.runtime.routing.router import Router
from actors.runtime.routing.socket_session import SocketSession
from actors.security.access import Access, Rule, User
from actors.security.secrets import Vault
from actors.settings import DevSettings, Settings
from actors.storage.store import Store

DEVELOPER = User("developer", unrestricted=True)

READS = ("GET", "HEAD")

_BY_RULE = vars(AgentHooks)["authorize"].__func__


class Admitted(NamedTuple):
    definition: AgentDefinition
    agent: str
    request: Http
    bucket: TokenBucket
    principal: Principal
    access: Access


class AccessControl:
    """One instance serves every build of the app, because sockets stay open across builds."""

    def __init__(
        self, app: App, settings: Settings, store: Store, router: Router, vault: Vault
    ) -> None:
        self.settings = settings
        self.vault = vault
        self.is_dev = isinstance(settings, DevSettings)
        self.origins = Origins(settings)
        self.quotas = Quotas(settings.limits, vault.app_store)
        self.sockets = SocketRegistry(settings.limits, self.quotas)
        self.audit = AuditLog(vault.app_store)
        self.identity_override: Callable[[Scope], Principal | None] | None = None
        """In `roost dev` and in tests, this identifies a request before the app's sign-in does."""
        if isinstance(settings, DevSettings) and not settings.sign_in:
            user = User(settings.user, settings.roles) if settings.user else DEVELOPER
            principal = Principal(user)
            self.identity_override = lambda scope: principal
        self.being_erased = Subjects(app)
        """The eraser keeps this up to date."""
        self.store = store
        self._router = router
        self.use_app(app)

    def use_app(self, app: App) -> None:
        self.app = app
        app.activate()
        self.authenticator = Authenticator(app.auth, self.vault, self.settings.limits.call_seconds)

    async def identify(self, scope: Scope, token_in_url: bool = False) -> Principal:
        if self.identity_override and (principal := self.identity_override(scope)):
            return principal
        return await self.authenticator.identify(scope, self.cookie_name(scope), token_in_url)

    def cookie_name(self, scope: Scope, name: str = COOKIE) -> str:
        if base := self.settings.base_path:  # Another app on this host has cookies of its own.
            name = f"{base[1:].replace('/', '.')}.{name}"
        return SECURE + name if self.origins.is_secure(scope) else name

    async def admit(
        self,
        scope: Scope,
        socket: SocketSession | None = None,
        only_reads: Callable[[AgentDefinition, str], bool] | None = None,
    ) -> Admitted:
        """Check a request for an agent. The caller then reads the body, or starts the socket."""
        if FOREIGN in scope:  # A link or an image has no Origin, and a GET may change an agent too.
            raise Forbidden(OTHER_SITE)
        definition, name, hops, base, rest = paths.parse(self.app, scope["raw_path"])
        principal = await self.identify(scope, token_in_url=True)
        user, method, headers = principal.user, scope.get("method", "GET"), scope["headers"]
        if principal.refusal or (name == paths.ME and not user):
            self.quotas.bucket(None, scope).spend()
            raise self.refusal(principal, "use this agent")
        name = user.id if user and name == paths.ME else name
        agent = root = definition.agent_id(name)
        for definition, name in hops:
            agent = definition.agent_id(name, agent)
        bucket = self.quotas.bucket(user, scope)
        writes = method not in READS and not (only_reads and only_reads(definition, rest))
        access = await self.decide(agent, user, bucket, writes=writes)
        if socket:
            bucket = self.sockets.add(socket, principal, scope, root, access)
        url = f"{scope['scheme']}://{(header(headers, b'host') or b'').decode('latin-1')}"
        url += self.settings.base_path + base
        query, readonly = scope["query_string"], access is Access.READ
        request = Http(method, url, rest, query, headers, b"", user, readonly)
        return Admitted(definition, agent, request, bucket, principal, access)

    async def decide(
        self, agent: str, user: User | None, bucket: TokenBucket, *, writes: bool
    ) -> Access:
        """Apply the class's rule and the user's limits. It raises instead of returning `DENY`.

        A child has the rule of its topmost owner, and each of its owners must know of the next.
        """
        self._check_not_being_erased(user, agent)
        root, *descendants = agent_ids.lineage(agent)
        access, root_or_child = Access.WRITE, root
        if bucket is not UNLIMITED:
            bucket.spend()
            access = await self._authorize(root, user)
            # Or a client could use a sub-agent's tools, and so avoid an approval on asking it.
            if access is Access.WRITE and any(map(agent_ids.is_sub_agent, descendants)):
                access, root_or_child = Access.READ, agent
        if access is Access.DENY or (access is Access.READ and writes):
            verb = "change" if access is Access.READ else "use"
            raise self.refusal(Principal(user), f"{verb} {root_or_child}")
        for owner, child in pairwise((root, *descendants)):
            if not await self._exists(owner):  # Asking it would take a host for nothing.
                raise ownership.no_such_child(child)
            await ownership.require_child(
                self._router.ask, child, self.settings.limits.call_seconds
            )
        await self._count_if_new(agent, bucket)
        return access

    async def admit_signed(self, agent: str, bucket: TokenBucket) -> None:
        """Check a request whose signature takes the place of the class's rule."""
        self._check_not_being_erased(None, agent)
        await self._count_if_new(agent, bucket)

    async def _count_if_new(self, agent: str, bucket: TokenBucket) -> None:
        if bucket is not UNLIMITED and not await self._exists(agent):
            await self.quotas.count_new_agent(bucket, agent)

    def _check_not_being_erased(self, user: User | None, agent: str | None = None) -> None:
        if self.being_erased.has_agent(agent) or self.being_erased.has_user(
            user.id if user else None
        ):
            raise Forbidden("This user's data is being erased. Try again in a few minutes.")

    async def _exists(self, agent: str) -> bool:
        route = self._router.routes.get(agent)
        return bool(route and route.host) or await self.store.exists(agent)

    async def _authorize(self, agent: str, user: User | None) -> Access:
        definition, name = self.app.class_for(agent), agent_ids.name_of(agent)
        if self.is_dev and not definition.has_rule:
            return Access.WRITE
        authorize = definition.cls.authorize
        if getattr(authorize, "__func__", None) is _BY_RULE:
            access = authorize(user, name)
        else:
            owner, seconds = user.id if user else name, self.settings.limits.call_seconds
            share = Share(f"{definition.cls.__name__}.authorize()", owner, seconds)
            access = await run_check(share, authorize, user, name)
        if not isinstance(access, Access):
            raise TypeError(
                f"{definition.cls.__name__}.authorize() must return an Access: {access!r}."
            )
        return access

    def require(self, rule: Rule, principal: Principal, scope: Scope) -> None:
        """Check a request for one of the app's own routes."""
        self.quotas.bucket(principal.user, scope).spend()
        # A link on another site may open a page, except in `roost dev`, which has no sign-in.
        if FOREIGN in scope and not rule.admits(None) and (self.is_dev or scope[FOREIGN] != "link"):
            raise Forbidden(OTHER_SITE)
        if not rule.admits(None):
            self._check_not_being_erased(principal.user)
        if not rule.admits(principal.user):
            raise self.refusal(principal, "use this route")

    async def admits_scraper(self, scope: Scope) -> bool:
        """Whether the request has a metrics token. It raises if that token is not valid."""
        token = bearer_token(scope) or ""
        if not (token.startswith(METRICS_PREFIX) and self.vault.secret_keys):
            return False
        self.quotas.bucket(None, scope).spend()
        await check_metrics_token(self.vault.secret_keys[0], token)
        return True

    async def require_admin(self, principal: Principal, scope: Scope) -> None:
        """Check an admin's request. A change is written to the audit log before it is made."""
        user, action = principal.user, action_of(scope)
        self.quotas.bucket(user, scope).spend()
        if FOREIGN in scope and (scope[FOREIGN] != "link" or scope["path"].startswith(paths.API)):
            raise Forbidden(OTHER_SITE)
        if user is None:
            hint = "This is for admins. Sign in, or send a token from `roost token`."
            raise Unauthorized(principal.refusal or hint)
        if not self.app.is_admin(user):
            await self.audit.record_once("refusals", user, scope, action)
            raise Forbidden("This is for admins.")
        if scope["method"] in READS:
            await self.audit.record_once("reads", user, scope, action)
        elif not is_described(scope):
            await self.audit.record("changes", user, scope, action)

    def refusal(self, principal: Principal, action: str) -> RoostError:
        if principal.user:
            return Forbidden(f"You may not {action}.")
        if not self.app.signs_in:
            action += ". This app has no sign-in, so only what has the rule Anyone() is open"
        return Unauthorized(principal.refusal or f"Sign in to {action}.")

    async def recheck_sign_ins(self) -> None:
        """Close sockets whose sign-in has ended, and free unused buckets. Call this regularly."""
        self.quotas.drop_unused()
        await self.sockets.recheck(self.authenticator)

    async def review_sockets(self) -> None:
        """Ask each class's rule again, since its answer or the code may have changed."""
        await self.sockets.review(self._access_now)

    async def _access_now(self, agent: str, user: User | None) -> Access | None:
        try:
            self._check_not_being_erased(user)
            return await self._authorize(agent, user)
        except Exception as error:
            # A short outage must not close sockets, so a server error counts as no answer.
            return Access.DENY if to_failure(error, f"{agent} (authorize)").status < 500 else None
