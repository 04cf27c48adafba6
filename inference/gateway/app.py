"""The ASGI app behind `/v1/`. It shares the WebSockets' event loop, so it must never block."""

import asyncio
import logging
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

import aiohttp
import msgspec
from starlette.types import Receive, Scope, Send

from inference.engines.factory import make_engine
from inference.errors import ModelError, bad_request, not_running
from inference.gateway.admin import admin_router
from inference.gateway.asgi import Disconnected, ResponseWriter, read_body, read_headers
from inference.gateway.backends import Backend, make_backend, make_slots
from inference.gateway.cache import AnswerCache
from inference.gateway.call import ModelCall, Services
from inference.gateway.erasure import Matcher, erase
from inference.gateway.estimates import estimate
from inference.gateway.formats.base import Format
from inference.gateway.formats.messages import MessagesFormat
from inference.gateway.formats.responses import ResponsesFormat
from inference.gateway.keys import ApiKeys
from inference.gateway.limits import Limiter
from inference.gateway.log import CallLog
from inference.gateway.provider_state import KeptStates
from inference.gateway.records import ApiCaller
from inference.gateway.redis_pool import REDIS_ERRORS, GatewayRedis
from inference.gateway.requests import parse
from inference.protocol import AGENTS, ROUTES, EngineAnswer, EngineRequest
from inference.settings import InferenceSettings

logger = logging.getLogger(__name__)

COUNT_ROUTE = "messages/count_tokens"
FORMATS: dict[str, type[Format]] = {
    "responses": ResponsesFormat,
    "messages": MessagesFormat,
    COUNT_ROUTE: MessagesFormat,
}
POST_ROUTES = (*ROUTES, *FORMATS)

_SAMPLED_TRACE = re.compile(r"00-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f][13579bdf]")
"""A W3C `traceparent` header whose lowest flag says that the trace is kept."""


class Gateway:
    """Answers OpenAI's and Anthropic's APIs for the models in the settings.

    Holders of `internal_key` are trusted to name their agent and user in `X-Roost-Agent` and
    `X-Roost-User`. `admin` has the routes for the log, the totals and the keys.
    """

    def __init__(
        self,
        settings: InferenceSettings,
        *,
        redis_url: str | Mapping[str, Any],
        namespace: str,
        internal_key: str,
        require_key: bool,
    ) -> None:
        """`redis_url` is a URL, or the options of a `redis.asyncio` connection pool."""
        self._settings = settings
        self._redis = redis = GatewayRedis(redis_url, namespace)
        self._keys = ApiKeys(redis, internal_key, require_key)
        self._log = CallLog(redis, settings.gateway)
        cache = AnswerCache(redis, settings.gateway.cache_bytes)
        states = KeptStates(AnswerCache(redis, settings.gateway.cache_bytes, "states"))
        limits = Limiter(settings, redis)
        self._services = Services(settings.gateway, cache, states, limits, self._log)
        self._backends: dict[str, Backend] = {}
        self._calls: set[asyncio.Task[EngineAnswer]] = set()
        self._exits = AsyncExitStack()
        self.admin = admin_router(settings, self._keys, self._log)

    async def start(self) -> None:
        """Get ready to answer. Models load at their first use."""
        self._exits.push_async_callback(self._redis.aclose)
        self._exits.push_async_callback(self._stop_log, asyncio.create_task(self._log.run()))
        http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        await self._exits.enter_async_context(http)
        slots = make_slots(self._settings)
        for name, model in self._settings.models.items():
            engine = make_engine(name, self._settings, http)
            self._exits.push_async_callback(engine.aclose)
            backend = await asyncio.to_thread(make_backend, name, model, engine, slots[name])
            self._backends[name] = backend

    async def aclose(self) -> None:
        """Cancel the running calls, stop the local models and write the remaining log records."""
        self._backends = {}
        await _cancel(*self._calls)
        await self._exits.aclose()

    async def erase(self, hashes: set[str], is_user: Matcher, is_agent: Matcher) -> None:
        """Delete all but the log of some of the app's users and agents, whose ids have `hashes`."""
        await erase(self._redis, hashes, is_user, is_agent)

    async def metrics(self) -> str:
        """Return Prometheus text for all replicas together. It is empty if Redis is unreachable."""
        with suppress(*REDIS_ERRORS):
            return await self._log.metrics()
        return ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return
        route = scope["path"].partition("/v1/")[2]
        response = ResponseWriter(send, FORMATS[route]() if route in FORMATS else None)
        try:
            await response.finish(await self._answer(route, scope, receive, response))
        except Disconnected:
            pass
        except ModelError as error:
            await response.fail(error)
        except Exception:
            logger.exception("The gateway failed on %s", response.headers.get("x-request-id"))
            text = "The gateway failed. The server's log has the trace."
            await response.fail(ModelError(text, status=500, code="internal"))

    async def _answer(
        self, route: str, scope: Scope, receive: Receive, response: ResponseWriter
    ) -> EngineAnswer:
        headers = read_headers(scope)
        caller = await self._keys.identify(headers)
        if scope["method"] == "GET" and route.partition("/")[0] == "models":
            return self._describe(caller, route.partition("/")[2])
        if scope["method"] != "POST" or route not in POST_ROUTES:
            text = f"The gateway answers GET /v1/models, and POST to: {', '.join(POST_ROUTES)}."
            raise ModelError(
                text, status=405 if route in POST_ROUTES else 404, code="unknown_route"
            )
        limit = self._settings.gateway.request_bytes
        data = await read_body(receive, headers.get("content-length", ""), limit)
        request = await parse(route, headers, data, caller.key, response.format)
        if caller.key != AGENTS and (user := request.body.get("user")):
            caller = msgspec.structs.replace(caller, user=user)
        if sampled := _SAMPLED_TRACE.fullmatch(headers.get("traceparent", "")):
            caller = msgspec.structs.replace(caller, trace=sampled[1])
        chain = self._choose_models(caller, request)
        if route == COUNT_ROUTE:
            response.format = None
            return EngineAnswer.of({"input_tokens": estimate(request, 0).input_tokens})
        call = ModelCall(self._services, caller, request, chain, response)
        return await self._while_connected(call, receive, headers)

    async def _while_connected(
        self, call: ModelCall, receive: Receive, headers: dict[str, str]
    ) -> EngineAnswer:
        work = asyncio.create_task(call.run(fresh="no-cache" in headers.get("cache-control", "")))
        self._calls.add(work)
        work.add_done_callback(self._calls.discard)
        # After the body, the only message that can come is the disconnect.
        watch = asyncio.ensure_future(receive())
        watch.add_done_callback(lambda _: work.cancel())
        try:
            return await work
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Disconnected if watch.done() else not_running() from None
        finally:
            watch.cancel()

    def _choose_models(self, caller: ApiCaller, request: EngineRequest) -> list[Backend]:
        """Return the requested model, followed by the fallbacks that the caller may use."""
        task, names = request.task, self._names(caller)
        if not (name := request.body.get("model")):
            fitting = [name for name in names if self._settings.models[name].task == task]
            if not fitting:
                text = (
                    f'There is no model for this route. Add one with task = "{task}" to roost.toml.'
                )
                raise ModelError(text, status=404, code="model_not_found")
            name = "default" if "default" in fitting else fitting[0]
        self._check_known(name, names)
        model = self._settings.models[name]
        if model.task != task:
            raise bad_request(f'The model {name!r} has task = "{model.task}", not "{task}".')
        if len(self._backends) < len(self._settings.models):
            raise not_running()
        return [self._backends[each] for each in (name, *model.fallback) if each in names]

    def _describe(self, caller: ApiCaller, name: str) -> EngineAnswer:
        cards = {
            each: {"id": each, "object": "model", "created": 0, "owned_by": "roost"}
            for each in self._names(caller)
        }
        if not name:
            return EngineAnswer.of({"object": "list", "data": list(cards.values())})
        self._check_known(name, list(cards))
        return EngineAnswer.of(cards[name])

    def _names(self, caller: ApiCaller) -> list[str]:
        allowed = caller.models
        return [name for name in self._settings.models if allowed is None or name in allowed]

    def _check_known(self, name: str, names: list[str]) -> None:
        if name not in names:
            text = f"There is no model {name!r}. The models are: {', '.join(names)}."
            if name.startswith("agent/"):
                text += " An agent takes a user's token, and not a gateway key."
            raise ModelError(text, status=404, code="model_not_found")

    async def _stop_log(self, writer: asyncio.Task[None]) -> None:
        await _cancel(writer)
        try:
            await self._log.flush()
        except REDIS_ERRORS as error:
            logger.warning("The last calls are missing from the gateway's log: %s", error)


async def _cancel(*tasks: asyncio.Task[Any]) -> None:
    # Cancel repeatedly, since on Python 3.11 redis-py can swallow a cancellation as a write ends.
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=1)
    await asyncio.gather(*tasks, return_exceptions=True)
