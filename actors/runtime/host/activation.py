"""The time that one agent spends on one host, from claiming it to releasing it."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from functools import partial
from typing import Any, Protocol

from actors.agent import lifecycle
from actors.agent.clock import Timer
from actors.agent.dispatch.dispatcher import Dispatcher
from actors.agent.dispatch.job_runner import JobRunner
from actors.agent.host_context import HostContext
from actors.agent.instance import Instance
from actors.agent.jobs.api import Jobs
from actors.agent.turns.interruption import Interruption
from actors.errors import OutcomeUnknown, StoredDataError
from actors.observability.logger import logger
from actors.protocol.error_mapping import log_store_unavailable, to_failure
from actors.protocol.messages import (
    Attach,
    Attached,
    CancelJob,
    Destroy,
    Detach,
    Failure,
    FindChild,
    Inspect,
    Reattach,
    Request,
    Restart,
    Sleep,
    StreamAck,
)
from actors.runtime.host.delegating_committer import DelegatingCommitter
from actors.runtime.host.output_windows import OutputWindows
from actors.storage.changes import HEAD, Changes
from actors.storage.head import COLD, INTERRUPTED, OWNER
from actors.storage.store import DAMAGED_SECONDS, Claim, ReadFailed, StoreUnavailable, retry_until
from actors.storage.write_buffer import WriteBuffer

_STAY_FOR_JOB_SECONDS = 3
"""This is longer than the sweeper looks ahead, so that it does not wake the agent again at once."""
_PATIENCE_SECONDS: dict[type, float] = {Destroy: 2, Sleep: 4}
_CANCEL_SECONDS = 2
_HOLD_SECONDS = 1
_SOONEST_RECHECK_SECONDS = 0.05
_STAY_UNBORN_SECONDS = 1
"""For a name that was woken but not created, as by the close of a destroyed agent's socket."""


class ActivationHost(HostContext, Protocol):
    id: str
    draining: bool
    drain_seconds: float
    committer: DelegatingCommitter
    output: OutputWindows
    still_owns: Callable[[str, str], Awaitable[bool]]
    """Takes a host and an agent. False means that the agent may be taken from that host."""

    def attach(self, activation: "Activation", router: str) -> None: ...

    def forget(self, activation: "Activation") -> None: ...


class Activation:
    __slots__ = (
        *("agent", "routers", "instance", "_dispatcher", "_job_runner"),
        *("_host", "_early", "_timer", "_task", "_is_on_hold"),
    )

    _dispatcher: Dispatcher
    _job_runner: JobRunner

    def __init__(self, host: ActivationHost, agent: str) -> None:
        self.agent = agent
        self.routers: set[str] = set()
        self.instance: Instance | None = None
        self._host = host
        self._early: list[tuple[str, Attach | Request]] = []
        self._timer: Timer | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_on_hold = False
        """Whether only an operator's commands are taken, just after one has stopped the agent."""
        self._run(self._load())

    @property
    def idle(self) -> bool:
        return self.instance is not None and not self.instance.busy and not self.instance.leaving

    @property
    def _is_open(self) -> bool:
        return self.instance is not None and not self.instance.closed

    def receive(self, router: str, message: Attach | Request | StreamAck) -> None:
        instance = self.instance
        if type(message) is Request and instance and type(message.body) is Inspect:
            self._take_command(instance, router, message)
        elif type(message) is Request and instance and not (instance.leaving or self._is_on_hold):
            self._dispatcher.take(router, message)
        elif type(message) is Request and type(message.body) is FindChild and self._is_open:
            self._dispatcher.take(router, message)  # Work that is ending may wait for that child.
        elif isinstance(message, StreamAck):
            if instance:
                self._dispatcher.proceed(router, message)
        elif instance is None or self._is_on_hold:
            self._early.append((router, message))
        elif instance.leaving:
            pass  # The router sends it again, once it is told that the agent has left.
        elif isinstance(message, Attach):
            self._host.send(router, Attached(self.agent))
            message.stale |= instance.crashed_before > 0
            self._dispatcher.attach(router, message)

    def _take_command(self, instance: Instance, router: str, request: Request) -> None:
        """An operator's command does not queue for long behind the app's code."""
        assert isinstance(request.body, Inspect)
        action = request.body.action
        if isinstance(action, Restart):
            # The next activation answers, so that calls made after the answer are not cut short.
            if request.suspect and self._dispatcher.was_stopped_by_operator:
                self._dispatcher.answer(router, request, None)
            else:
                self.interrupt(Interruption())
            return
        if not instance.leaving:
            self._dispatcher.take(router, request)
        if isinstance(action, CancelJob):
            asyncio.get_running_loop().call_later(
                _CANCEL_SECONDS, self._end_job, router, request, action.id, context=Context()
            )
        elif patience := _PATIENCE_SECONDS.get(type(action)):
            asyncio.get_running_loop().call_later(
                patience, self._insist, router, request, context=Context()
            )

    def _end_job(self, router: str, request: Request, id: str) -> None:
        """A job that hangs holds the very turn that its cancellation waits for."""
        jobs = self.instance and self.instance.find(Jobs)
        if jobs and id in jobs.table.running:
            self._insist(router, request)

    def _insist(self, router: str, request: Request) -> None:
        instance = self.instance
        if instance and (instance.leaving or self._dispatcher.is_running(router, request)):
            self.interrupt(Interruption(awaits_operator=True))
        elif self._host.output.holds_answer(router, self.agent, request.number):
            self._host.output.discard(self.agent)

    def interrupt(self, interruption: Interruption) -> None:
        """End all of the agent's work at once, as a crash would, but keep what has committed."""
        instance = self.instance
        if instance and not instance.closed:
            if interruption.deadline is None:
                logger.warning("An operator ended its work.", extra={"agent": self.agent})
            lifecycle.close(instance)
            instance.buffer.put(HEAD, INTERRUPTED, interruption.encode())
            self._release(crashed=True)

    def router_lost(self, router: str) -> None:
        self.routers.discard(router)
        self._early = [each for each in self._early if each[0] != router]
        if self.instance and not self.instance.closed:
            self._dispatcher.stop_streams_to(router)
            self._close_sockets_at(router)

    def _close_sockets_at(self, router: str) -> None:
        """A router also hangs up on a host that it has fenced, and then its sockets live on."""
        if router in self.routers or not self.instance or self.instance.closed:
            return
        lease = self._host.committer.lease
        if lease.valid():
            self._dispatcher.close_sockets_at(router)
        else:
            lease.when_renewed(partial(self._close_sockets_at, router))

    def sleep(self, grace: float = 0) -> None:
        """Leave memory, after letting running work end for up to `grace` seconds."""
        if self.instance and not self.instance.leaving:
            self.instance.leaving = True
            self._run(self._sleep(self.instance, grace))

    def abandon(self, cause: StoreUnavailable | None) -> None:
        """End at once, dropping all that is unstored. No `cause` means that the host is fenced."""
        if cause:
            log_store_unavailable(cause)
        if isinstance(cause, ReadFailed):
            # As after a crash, the routers wait for Redis and then send their requests again.
            self._end(None, crashed=True)
            return
        unknown = OutcomeUnknown("Redis is not answering, so the outcome is unknown.")
        self._end(to_failure(unknown, self.agent) if cause else None)

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        if self._task and self._task is not asyncio.current_task():
            self._task.cancel()  # It is the wait of `_take_only_commands`.
        self._task = asyncio.get_running_loop().create_task(work)

    async def _load(self) -> None:
        host, token = self._host, secrets.token_hex(8)
        try:
            definition = host.app.class_for(self.agent)
            claim = await self._claim(token)
            if claim.head and COLD in claim.head:
                claim = claim._replace(head=await self._thaw(token, claim.head))
            if claim.head is None:
                return self._end(None)
            buffer = WriteBuffer(self.agent, token, claim.head, host.committer, self.abandon)
            interruption = Interruption.recent(claim.head)
            after_crash = claim.previous_owner is not None or interruption is not None
            instance = Instance(
                host,
                definition,
                buffer,
                claim.head,
                after_crash=after_crash,
                on_destroyed=self._release,
            )
            lifecycle.load(instance, claim.head)
            self._dispatcher = Dispatcher(instance, claim.head)
            self._job_runner = JobRunner(instance)
            self.instance = instance
            if interruption is None and INTERRUPTED in claim.head:
                buffer.put(HEAD, INTERRUPTED, None)
            if interruption and interruption.awaits_operator:
                await self._take_only_commands(instance)
            self._begin(instance)
        except Exception as error:
            self._end(to_failure(error, self.agent))
        if self._task is asyncio.current_task():
            self._task = None
        return None

    async def _claim(self, token: str) -> Claim:
        host, attempts = self._host, 0

        async def attempt() -> Claim:
            nonlocal attempts
            attempts, fenced = attempts + 1, None
            while True:
                claim = await host.store.claim(self.agent, host.id, token, fenced=fenced)
                owner = claim.previous_owner
                if (
                    claim.head is not None
                    or owner is None
                    or await host.still_owns(owner, self.agent)
                ):
                    return claim
                fenced = owner

        claim = await retry_until(attempt, host.settings.limits.wait_seconds)
        # An earlier attempt may have succeeded unheard, hiding a crashed owner, so assume one.
        return claim._replace(previous_owner=host.id) if attempts > 1 else claim

    async def _thaw(self, token: str, stub: dict[str, bytes]) -> dict[str, bytes] | None:
        if (cold := self._host.store.cold) is None:
            raise StoredDataError(
                f"{self.agent} is in an object store, but storage.url is not set."
            )
        try:
            head = await cold.thaw(self.agent, token, stub)
        except StoredDataError:
            self._host.flag("damaged", self.agent, DAMAGED_SECONDS)
            raise
        if head is not None:  # An object that was missing may have been put back.
            self._host.flag("damaged", self.agent, 0)
        return head

    async def _take_only_commands(self, instance: Instance) -> None:
        """The operator's command is being sent again, and must get in before code that hangs."""
        self._is_on_hold = True
        early, self._early = self._early, []
        for router, message in early:
            self.receive(router, message)
        await asyncio.sleep(_HOLD_SECONDS)
        self._is_on_hold = False

    def _begin(self, instance: Instance) -> None:
        for router in instance.connections.routers.keys() - self.routers:
            self._host.attach(self, router)
            self._host.send(router, Reattach(self.agent))
        early, self._early = self._early, []
        for router, message in early:
            self.receive(router, message)
        if self._host.draining:
            self.sleep(self._host.drain_seconds)
        elif not instance.leaving:
            lifecycle.resume_sends(instance)
            self._job_runner.check_due()
            self._sleep_if_idle()

    def _sleep_if_idle(self) -> None:
        instance, clock = self.instance, self._host.clock
        if instance is None or instance.leaving:
            return
        now, timeout = clock.now(), instance.definition.idle_timeout
        timeout = self._host.settings.idle_timeout if timeout is None else timeout
        if instance.life is None:
            timeout = min(timeout, _STAY_UNBORN_SECONDS)
        until = instance.last_active + timeout
        if now >= until and not instance.busy and not self._has_job_soon(instance, now):
            self.sleep()
        else:
            again = until if until > now else now + max(timeout, _SOONEST_RECHECK_SECONDS)
            self._timer = clock.call_at(again, self._sleep_if_idle)

    def _has_job_soon(self, instance: Instance, now: float) -> bool:
        return instance.due_times.next < now + _STAY_FOR_JOB_SECONDS

    async def _sleep(self, instance: Instance, grace: float) -> None:
        await lifecycle.stop(instance, grace)
        if not instance.closed:
            lifecycle.close(instance)
            self._release()

    def _release(self, crashed: bool = False) -> None:
        if self.instance:
            self._dispatcher.receipts.prune()
            changes = Changes()
            lifecycle.expire_if_gone(self.instance, changes)
            changes.put(HEAD, OWNER, None)
            self.instance.buffer.add(changes)
            self.instance.buffer.after_commit(self._end, None, crashed)

    def _end(self, failure: Failure | None, crashed: bool = False) -> None:
        instance, self.instance = self.instance, None
        if self._timer:
            self._timer.cancel()
        if self._task and self._task is not asyncio.current_task():
            self._task.cancel()
        self._task = self._timer = None
        if instance:
            lifecycle.close(instance)
            self._job_runner.cancel_timers()
            del self._dispatcher, self._job_runner  # A timer may keep this object for a while.
            instance.buffer.close()
        if crashed:
            self._host.output.discard(self.agent)
        for router in self.routers:
            self._host.send(router, Detach(self.agent, failure, crashed))
        self._host.forget(self)
