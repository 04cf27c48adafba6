"""Checks a webhook's signature, and only then hands it to its agent."""

from msgspec import msgpack
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from actors.agent.serialization import check_size
from actors.app import App
from actors.errors import NotFound, SetupError, Unavailable, UserError
from actors.features.webhooks import inbox
from actors.features.webhooks.decorator import Webhook, webhooks_of
from actors.features.webhooks.schemes import Headers, Verified
from actors.ingress import paths
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.auth.rate_limits import TokenBucket
from actors.ingress.transport.request_body import RequestBody
from actors.protocol.error_mapping import from_failure, log_once_a_minute
from actors.protocol.messages import Failure, HandOver
from actors.runtime.routing.router import Router
from actors.security.hashing import short_hash

ROUTE = "_webhooks"

_ACCEPT = f"{inbox.__name__}:{inbox.accept.__name__}"
_TIED_WITHOUT_TIME_SECONDS = 30 * 24 * 3600


class Webhooks:
    def __init__(self, app: App, access_control: AccessControl, router: Router) -> None:
        self._app = app
        self._access_control = access_control
        self._router = router
        self._limits = access_control.settings.limits
        self._by_kind = {kind: webhooks_of(each) for kind, each in app.classes.items()}

    def target_of(self, scope: Scope) -> paths.Target | None:
        """A class with no webhook keeps these paths for its `on_request`."""
        if f"/{ROUTE}/" not in scope["path"]:
            return None
        target = paths.parse(self._app, scope["raw_path"])
        last = target.hops[-1][0] if target.hops else target.definition
        return target if self._by_kind[last.kind] and target.rest.startswith(f"{ROUTE}/") else None

    async def serve(self, target: paths.Target, scope: Scope, receive: Receive, send: Send) -> None:
        bucket = self._access_control.quotas.bucket(None, scope)
        bucket.spend()
        hook, agent = self._find(target, scope["method"]), target.definition.agent_id(target.name)
        headers = {key.decode("latin-1"): text.decode("latin-1") for key, text in scope["headers"]}
        body = await RequestBody(scope, receive, self._limits.message_bytes, bucket).read()
        answer = None
        if not hook.scheme.is_probe(body):
            verified = _verify(hook, target, headers, body)
            if (answer := hook.scheme.handshake(verified.delivery)) is None:
                has_time = hook.scheme.read(headers, body).timestamp is not None
                await self._hand_over(hook, agent, verified, has_time, bucket)
        await PlainTextResponse(answer)(scope, receive, send)

    def _find(self, target: paths.Target, http_method: str) -> Webhook:
        if target.hops or target.name == paths.ME:
            raise NotFound(f"A webhook cannot go to a child or to {paths.ME}. Name the agent.")
        name = target.rest.removeprefix(f"{ROUTE}/").removesuffix("/")
        if (hook := self._by_kind[target.definition.kind].get(name)) is None:
            raise NotFound(f"Agents of the kind {target.definition.kind} have no such webhook.")
        if http_method != "POST":
            refusal = UserError("Send a webhook with POST.", status=405)
            refusal.headers = (("allow", "POST"),)
            raise refusal
        return hook

    async def _hand_over(
        self, hook: Webhook, agent: str, verified: Verified, has_time: bool, bucket: TokenBucket
    ) -> None:
        (delivery, fingerprints), method = verified, hook.method
        arguments = method.signature.pack([delivery], {})
        check_size(arguments.positional[0], "The webhook, as stored,", self._limits.state_bytes)
        seconds = inbox.REPLAY_SECONDS if has_time else _TIED_WITHOUT_TIME_SECONDS
        await self._tie_to(f"{agent}/{method.name}", fingerprints, seconds)
        await self._access_control.admit_signed(agent, bucket)
        # GitHub signs no time and no id, so only the signature shows a replay under a new id.
        marks = [delivery.id] if has_time else [delivery.id, *fingerprints]
        keys = [short_hash(f"{method.name} {each}") for each in marks]
        event = msgpack.encode(inbox.Event(keys, method.name, arguments, hook.retry))
        # This outwaits the sender, who may never try again, and whose repeat does no harm.
        result = await self._router.ask(agent, HandOver(_ACCEPT, event), self._limits.call_seconds)
        if isinstance(result, Failure):
            raise from_failure(result)

    async def _tie_to(self, address: str, fingerprints: list[str], seconds: int) -> None:
        """No sender signs the URL, so a request would be just as valid for any other agent."""
        app_store = self._access_control.vault.app_store
        for each in fingerprints:
            name = f"webhook:{short_hash(each)}"
            if not await app_store.add_to_set(name, short_hash(address), 1, seconds):
                raise UserError("This request has been sent to another URL already.", status=409)


def _verify(hook: Webhook, target: paths.Target, headers: Headers, body: bytes) -> Verified:
    try:
        return hook.scheme.verify(headers, body, name=target.name)
    except SetupError as error:
        handler = f"{target.definition.cls.__name__}.{hook.method.name}"
        raise without_secret(handler, error) from None


def without_secret(webhook: str, error: SetupError) -> Unavailable:
    """Log the cause, and give the error that has the sender try again."""
    log_once_a_minute(f"The webhook {webhook} refuses its requests. {error}")
    return Unavailable(
        "This webhook's secret is missing or malformed. The server's log says which it is."
    )
