"""Gets requests to agents and answers back, wherever they are and however often they move.

Invariant: a request is kept until it is answered, and is sent again, in order, to each host that
the agent moves to. The agent's receipts make it apply once. Every request ends in an answer.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextvars import Context
from typing import Protocol

from actors.agent.dispatch import receipts
from actors.errors import OutcomeUnknown, Unavailable
from actors.protocol.error_mapping import to_failure
from actors.protocol.messages import (
    Answer,
    Attach,
    Attached,
    Body,
    Broadcast,
    Call,
    Checkpoint,
    CheckpointAck,
    Close,
    CloseSocket,
    Delegation,
    Deliver,
    Detach,
    Direct,
    Failure,
    HandOver,
    Handshake,
    Inspect,
    Open,
    Part,
    Push,
    Reattach,
    Release,
    Request,
    Result,
    StreamAck,
    ToRouter,
    is_from_app,
)
from actors.runtime.routing.delegated_commits import DelegatedCommits
from actors.runtime.routing.routes import Pending, Route, Waiter
from actors.runtime.routing.waiting_room import OVERHEAD_BYTES, WaitingRoom
from actors.runtime.transport.mesh import Mesh
from actors.settings import Limits
from actors.storage.store import Store, StoreUnavailable

_MOST_PENDING_PER_AGENT = 4096
_MOST_LOSSES = 8
_WATCH_SECONDS = 1
_ALWAYS_ADMITTED = (Open, Close, Inspect)
"""The number of sockets has its own limit, and operators must always get through."""

TOO_BUSY = Failure(
    Unavailable.code, "Too many calls are waiting. This one did not run; try it again.", 503
)


class Locator(Protocol):
    build: int

    async def locate(self, agent: str, user: str | None) -> str | None:
        """The host that has the agent, or one that may take it. None means to try again."""

    def check(self, host: str) -> None:
        """Take a host's agents from it, if it has stopped without closing its links."""

    def forget(self, host: str) -> None: ...


class Router:
    def __init__(self, mesh: Mesh, locator: Locator, limits: Limits) -> None:
        self.routes: dict[str, Route] = {}
        self.limits = limits
        self.settled = self.failed = 0
        """Requests that have ended, and those of them that ended in a fault of the server's."""
        self._mesh = mesh
        self._send = mesh.send
        self._delegated: DelegatedCommits | None = None
        self._locator = locator
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._by_host: dict[str, set[Route]] = {}
        self._waiting: set[Route] = set()
        self._room = WaitingRoom()
        self._watch: asyncio.TimerHandle | None = None
        mesh.router = self

    def commit_for_hosts(self, store: Store) -> None:
        """Offer from now on to make the commit of a call that is alone on its agent."""
        self._delegated = DelegatedCommits(store, self._mesh, self._note_stored)

    def route(self, agent: str) -> Route:
        route = self.routes.get(agent)
        if route is None:
            route = self.routes[agent] = Route(agent)
        return route

    def submit(
        self, route: Route, body: Body, waiter: Waiter, size: int = 0, user: str | None = None
    ) -> Pending:
        """Send a request. The waiter is told once how it ends, which may be before this returns."""
        slot = route.free_slots.pop() if route.free_slots else len(route.pending)
        offer = self._delegated is not None and self._delegated.is_prompt and not route.pending
        request = Request(route.agent, slot, next(self._numbers), body, False, offer, route.stored)
        pending = route.pending[request.number] = Pending(route, request, waiter, size, user)
        if type(body) not in _ALWAYS_ADMITTED:
            size += OVERHEAD_BYTES
            if len(route.pending) <= _MOST_PENDING_PER_AGENT:
                pending.holders = self._room.admit(route.agent, user, size, route.pending_bytes)
            if pending.holders is None:
                self._settle(pending, TOO_BUSY)
                return pending
            route.pending_bytes += size
        self._waiting.add(route)
        if route.host:
            self._send(route.host, request)
        elif not route.locating:
            self._search(route)
        if self._watch is None:
            self._watch = self._loop.call_later(_WATCH_SECONDS, self._check_hosts, request.number)
        return pending

    def proceed(self, pending: Pending, wanted: bool) -> None:
        route, number = pending.route, pending.request.number
        if route.host and number in route.pending:
            self._send(route.host, StreamAck(route.agent, number, wanted))

    def withdraw(self, pending: Pending) -> None:
        """The caller has gone. Its request is dropped, unless it has begun to run."""
        self.proceed(pending, False)
        self._settle(pending, None)

    async def ask(
        self, agent: str, body: Body, seconds: float, on_part: Callable[[Part], None] | None = None
    ) -> Result:
        waiter = _FutureWaiter(self._loop.create_future(), on_part)
        user = body.user.id if isinstance(body, Call | Direct) and body.user else None
        pending = self.submit(self.route(agent), body, waiter, _size_of(body), user)
        timer = self._loop.call_later(
            seconds, self._give_up, pending, f"{agent} did not answer within {seconds:g} s."
        )
        try:
            return await waiter.future
        finally:
            timer.cancel()
            self.withdraw(pending)

    async def wake(self, agent: str) -> bool:
        """Wake the agent, so that it runs its own jobs. Say whether that worked."""
        route = self.route(agent)
        if not route.host and not route.locating:
            self._search(route)
        if route.give_up_at is not None:
            route.when_awake = route.when_awake or asyncio.Event()
            await route.when_awake.wait()
        return route.host is not None

    def forget_if_unused(self, route: Route) -> None:
        in_use = route.host or route.locating or route.sessions or route.pending
        if not in_use and self.routes.get(route.agent) is route:
            del self.routes[route.agent]

    def receive(self, peer: str, message: ToRouter) -> None:
        route = self.routes.get(message.agent)
        if type(message) is Delegation and self._delegated:
            self._delegated.add(peer, message)
        elif type(message) is Release and self._delegated:
            self._delegated.release(peer, message)
        elif route is not None and route.host == peer:
            if type(message) is Answer:
                route.tries = 0
                if pending := route.pending.get(message.number):
                    self._settle(pending, message.result)
            else:
                self._from_host(route, message)
        elif isinstance(message, Checkpoint):
            self._send(peer, CheckpointAck(message.amount))
        elif isinstance(message, Reattach):
            route = self.route(message.agent)
            route.stale |= route.host is not None
            self._attach(route, peer)
        elif route and is_from_app(message):
            self._from_host(route, message)  # The next host's `Reattach` arrived before this.

    def lost(self, peer: str) -> None:
        self._locator.forget(peer)
        if self._delegated:
            self._delegated.forget(peer)
        for route in list(self._by_host.get(peer, ())):
            self._resend(route, crashed=True)

    def evacuate(self, host: str, staying: str) -> None:
        """Find other hosts for all agents of one that `staying` has blocked."""
        self._locator.forget(host)
        for route in list(self._by_host.get(host, ())):
            if route.agent != staying:
                self._resend(route, crashed=False)

    def _note_stored(self, delegation: Delegation) -> None:
        if route := self.routes.get(delegation.agent):
            route.stored = delegation.number

    def _resend(self, route: Route, *, crashed: bool) -> None:
        self._detach(route)
        route.stale = True
        for pending in list(route.pending.values()):
            pending.may_have_run = True
            pending.request.suspect |= crashed
            pending.losses += 1
            if pending.losses > _MOST_LOSSES:
                self._give_up(pending, "The agent's process keeps dying.")
        # Sockets may have missed the last change, and nothing else may wake the agent.
        self._search_again(route, route.sessions and route.tries <= _MOST_LOSSES)

    def _from_host(self, route: Route, message: ToRouter) -> None:
        match message:
            case Broadcast():
                self._fan_out(route, message)
            case Part():
                if pending := route.pending.get(message.number):
                    pending.waiter.streamed(pending, message)
            case Push() | Handshake() | CloseSocket():
                if session := route.sessions.get(message.socket):
                    session.on_push(message)
            case Attached():
                route.stale = False
                route.end_search()
            case Detach(crashed=True):
                self._resend(route, crashed=True)
            case Detach(failure=None):
                if route.host and route.give_up_at:  # It never took the agent.
                    self._locator.forget(route.host)
                self._detach(route)
                if not any(pending.wakes for pending in route.pending.values()):
                    for pending in list(route.pending.values()):
                        self._settle(pending, None)
                self._search_again(route, route.stale and route.sessions)
            case Detach(failure=Failure() as failure):
                self._detach(route)
                route.stale = True
                self._fail_all(route, failure)

    def _fan_out(self, route: Route, message: Broadcast) -> None:
        encoded, exclude = None, message.exclude
        for socket, session in route.sessions.items():
            if session.greeted and socket not in exclude:
                encoded = encoded or session.encode(message.data, message.text)
                session.write(encoded, message.is_state)

    def _settle(self, pending: Pending, result: Result) -> None:
        route = pending.route
        if route.pending.pop(pending.request.number, None) is None:
            return
        if pending.holders is not None:
            route.pending_bytes -= (size := pending.size + OVERHEAD_BYTES)
            self._room.leave(pending.holders, size)
        self.settled += 1
        if type(result) is Failure and result.status >= 500:
            self.failed += 1
        if route.pending:
            route.free_slots.append(pending.request.slot)
        else:
            route.free_slots.clear()
            self._waiting.discard(route)
        pending.waiter.answered(pending, result)
        if not route.host:
            self.forget_if_unused(route)

    def _give_up(self, pending: Pending, reason: str) -> None:
        error = (
            OutcomeUnknown(f"{reason} The call's outcome is unknown.")
            if pending.may_have_run or pending.route.host
            else Unavailable(f"{reason} The call did not run.")
        )
        self.proceed(pending, False)
        self._settle(pending, to_failure(error, pending.route.agent))

    def _fail_all(self, route: Route, failure: Failure) -> None:
        route.tries = 0
        route.end_search()
        for pending in list(route.pending.values()):
            if pending.may_have_run and failure.code != OutcomeUnknown.code:
                self._give_up(pending, failure.message)
            else:
                self._settle(pending, failure)
        self.forget_if_unused(route)

    def _search_again(self, route: Route, even_with_nothing_pending: object) -> None:
        if route.pending or even_with_nothing_pending:
            self._search(route)
        else:
            route.tries = 0
            route.end_search()
            self.forget_if_unused(route)

    def _search(self, route: Route) -> None:
        if route.locating is None:
            route.give_up_at = route.give_up_at or self._loop.time() + self.limits.wait_seconds
            route.locating = self._loop.create_task(self._locate(route), context=Context())

    async def _locate(self, route: Route) -> None:
        try:
            host = await self._find_host(route)
        except Exception as error:
            failure = to_failure(error, route.agent)
            route.locating = None
            self._fail_all(route, failure)
        else:
            route.locating = None
            self._attach(route, host)

    async def _find_host(self, route: Route) -> str:
        problem: Exception = Unavailable(f"No host took {route.agent} in time.")
        while self._loop.time() < (route.give_up_at or 0):
            if route.tries:
                await asyncio.sleep(min(0.004 * 2 ** min(route.tries, 6), 0.2))
            route.tries += 1
            user = next((each.user for each in route.pending.values()), None)
            try:
                if host := await self._locator.locate(route.agent, user):
                    return host
            except StoreUnavailable as error:
                problem = error
        raise problem

    def _attach(self, route: Route, host: str) -> None:
        if route.locating:
            route.locating.cancel()
            route.locating = None
        self._detach(route)
        route.host = host
        self._by_host.setdefault(host, set()).add(route)
        sockets = {socket: session.greeted for socket, session in route.sessions.items()}
        self._send(host, Attach(route.agent, self._locator.build, sockets, route.stale))
        forgotten = time.time() - 0.8 * receipts.KEPT_SECONDS
        for pending in list(route.pending.values()):
            if pending.may_have_run and pending.since < forgotten:
                self._give_up(pending, "The agent moved, and the call is too old to send again.")
            else:
                self._send(host, pending.request)

    def _detach(self, route: Route) -> None:
        if route.host:
            for pending in route.pending.values():
                pending.may_have_run |= route.give_up_at is None
            self._by_host[route.host].discard(route)
            if not self._by_host[route.host]:
                del self._by_host[route.host]
            route.host = None

    def _check_hosts(self, oldest_recent: int) -> None:
        """Check on each host that has left a request unanswered since the last check."""
        late = set()
        for route in list(self._waiting):
            for number, pending in route.pending.items():
                if number > oldest_recent:
                    break
                late.add(route.host)
                if on_slow := pending.on_slow:
                    pending.on_slow = None
                    on_slow(pending)
        for host in filter(None, late):
            self._locator.check(host)
            if self._delegated:
                self._delegated.decline_if_held(host)
        self._watch = None
        if self._waiting:
            number = next(self._numbers)
            self._watch = self._loop.call_later(_WATCH_SECONDS, self._check_hosts, number)


def _size_of(body: Body) -> int:
    if isinstance(body, Deliver):
        return sum(send.arguments.size for send in body.sends)
    if isinstance(body, HandOver) or (isinstance(body, Direct) and body.user):
        return len(body.data)
    return body.arguments.size if isinstance(body, Call) else 0


class _FutureWaiter:
    __slots__ = ("future", "on_part")

    def __init__(
        self, future: asyncio.Future[Result], on_part: Callable[[Part], None] | None
    ) -> None:
        self.future = future
        self.on_part = on_part

    def answered(self, pending: Pending, result: Result) -> None:
        if not self.future.done():
            self.future.set_result(result)

    def streamed(self, pending: Pending, part: Part) -> None:
        """No `StreamAck` is sent, so the agent itself must limit how much it streams."""
        if self.on_part:
            self.on_part(part)
