"""`RunHandle`, which `Workflow.named(id)` returns, and by which server code controls one run."""

import asyncio
import time
from typing import Any, Self

import msgspec

from actors.agent.messaging.references import existing
from actors.agent.serialization import to_json
from actors.errors import InvalidInput, NotFound, RoostError, SetupError, error_from_code
from actors.features import approvals
from actors.features.workflows.definition import WorkflowDefinition
from actors.features.workflows.ids import age_of
from actors.features.workflows.info import ENDED
from actors.features.workflows.journal import Origin
from actors.features.workflows.run import Run
from actors.features.workflows.status import RunStatus
from actors.features.workflows.values import check_name
from actors.observability import tracing
from actors.security.access import User

_START_ARRIVES_SECONDS = 5
_LONGEST_POLL_SECONDS = 0.5


class RunHandle:
    """Each call raises `NotFound` if there is no such run, and never creates one."""

    def __init__(self, id: str, definition: WorkflowDefinition | None = None) -> None:
        """With no definition, it stands for a run of any workflow."""
        self.id = check_name(id, "A run's id")
        self._definition = definition

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    async def start(self, /, *args: Any, **kwargs: Any) -> Self:
        """Start the run with this id. It is an error if there is one already."""
        if self._definition is None:
            raise SetupError("Start a run through its workflow: Ticket.named(id).start(...).")
        if "/" in self.id or self.id in (".", ".."):
            raise InvalidInput(f"A run's id must fit in one segment of a URL, unlike {self.id!r}.")
        start = self._definition.start_request(args, kwargs, Origin(trace=tracing.current()))
        if refusal := await Run.named(self.id).try_to_begin(start):
            raise error_from_code(*refusal)
        return self

    async def status(self, *, steps: bool = True) -> RunStatus:
        """With `steps=False` it leaves out the steps and the input."""
        status = RunStatus.model_validate_json(await self._call("status", steps))
        if self._definition:
            self._definition.restore_output(status)
        return status

    async def wait(self) -> RunStatus:
        """Return the status once the run has ended. In a workflow, use `self.child` instead."""
        pause, asked = 0.002, time.monotonic()
        while not await self._has_ended():
            pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)
            await asyncio.sleep(asked + pause - time.monotonic())
            asked = time.monotonic()
        return await self.status()

    async def approve(self, name: str, *, by: User, reason: str = "") -> None:
        await self._decide(name, by, approvals.decision_by(by, True, reason))

    async def reject(self, name: str, *, by: User, reason: str = "") -> None:
        await self._decide(name, by, approvals.decision_by(by, False, reason))

    async def send_event(self, name: str, payload: Any = None) -> None:
        """An event that the run does not wait for yet is kept until it does."""
        plain = msgspec.json.decode(to_json(payload, "The event", "base64"))
        await self._call("send_event", check_name(name, "An event's name"), plain)

    async def pause(self) -> None:
        """Let running steps finish, and begin no new ones. Deadlines are not postponed."""
        await self._call("pause")

    async def resume(self) -> None:
        """Continue after a pause, or after a stop because changed code could not replay it."""
        await self._call("resume")

    async def cancel(self) -> None:
        """End the run and its children, after undoing the steps that have an `undo`."""
        await self._call("cancel")

    async def restart(self, from_step: str | None = None) -> None:
        """Discard that step and all that began after it, or every step, and run them again."""
        await self._call("restart", from_step)

    async def _has_ended(self) -> bool:
        try:
            return bool(await self._call("has_ended"))
        except RoostError:  # A call that is held may be cut short, as by an operator's restart.
            return (await self.status(steps=False)).state in ENDED

    async def _decide(self, name: str, by: User, decision: approvals.Decision) -> None:
        user = User(by.id, by.roles, unrestricted=by.unrestricted)
        await self._call("decide", name, user, decision)

    async def _call(self, method: str, *args: object) -> Any:
        kind = self._definition.kind if self._definition else None
        call, pause = getattr(existing(Run.named(self.id)), method), 0.002
        while True:
            try:
                return await call(kind, *args)
            except NotFound:
                # An agent starts a run with a send, which may not have arrived yet.
                if age_of(self.id) > _START_ARRIVES_SECONDS:
                    raise NotFound(f"There is no {kind or 'workflow'} run {self.id!r}.") from None
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_POLL_SECONDS))
