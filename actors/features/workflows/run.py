"""The built-in agent that holds one run. Only server code can reach it, through a `RunHandle`."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import convert

from actors.agent.agent import BaseAgent
from actors.agent.definition.decorators import on_event
from actors.agent.feature import instance_of
from actors.agent.serialization import to_json
from actors.errors import NotFound, RoostError
from actors.features import approvals
from actors.features.approvals import Decision
from actors.features.delegation import Ending, Report, failure_to_start
from actors.features.workflows import agent_steps
from actors.features.workflows.definition import StartRequest, WorkflowDefinition
from actors.features.workflows.driver import Driver
from actors.features.workflows.errors import conflict
from actors.features.workflows.ids import new_id
from actors.features.workflows.journal import Journal, Origin, RunRecord
from actors.features.workflows.registry import workflows_of
from actors.features.workflows.status import status_json
from actors.features.workflows.values import check_size
from actors.observability import tracing
from actors.security.access import User


class Run(BaseAgent[None]):
    """A method that is given a `workflow` raises `NotFound` if the run is of another workflow.

    Jobs and sends store the names of these methods, so the names must not change.
    """

    kind = "roost-run"
    placement = "shared"
    idle_timeout = 1

    _driver: Driver | None = None

    def on_start(self) -> None:
        if record := Journal.stored_record(instance_of(self)):
            self._driver = Driver(self, record)

    def begin(self, start: StartRequest) -> None:
        origin = dict(start.origin)
        if self.caller and self.caller.user:
            origin["requester"] = self.caller.user.id
        user = instance_of(self).user_id
        if not origin.get("parent") and user != origin.get("requester"):
            origin["caused_by"] = user
        if not origin.get("trace"):  # Its steps and child runs need a parent in common.
            tracing.name_turn(f"start {start.workflow}")
            origin["trace"] = tracing.current()
        now = instance_of(self).host.clock.now()
        record = RunRecord(start.workflow, convert(origin, Origin), now, now, start.retention)
        driver = self._driver = Driver(self, record)
        driver.journal.save_record()
        driver.journal.set_value("input", start.arguments())
        driver.reporter.started()
        driver.keep_driving()

    def try_to_begin(self, start: StartRequest) -> tuple[str, str] | None:
        """Return any refusal as an error code and message, since raising would undo `destroy`."""
        if self._driver:
            raise conflict(f"There is already a run with the id {self.name!r}.")
        try:
            workflows_of(instance_of(self)).named(start.workflow)
            start.check_size(instance_of(self).limits)
        except RoostError as error:
            self.destroy()
            return error.code, str(error)
        self.begin(start)
        return None

    async def drive(self) -> None:
        await self._driver_for(None).drive()

    def ring(self) -> None:
        self._driver_for(None).on_timer()

    def status(self, workflow: str | None, with_steps: bool) -> str:
        return status_json(self._driver_for(workflow).journal, with_steps)

    async def has_ended(self, workflow: str | None) -> bool:
        """While the run is at work, the answer is held back for a moment in case it ends."""
        driver = self._driver_for(workflow)
        await driver.wait_while_driving()
        return driver.ended

    def pause(self, workflow: str | None) -> None:
        self._driver_for(workflow).pause()

    def resume(self, workflow: str | None) -> None:
        self._driver_for(workflow).resume()

    def cancel(self, workflow: str | None) -> None:
        self._driver_for(workflow).cancel()

    def restart(self, workflow: str | None, from_step: str | None) -> None:
        self._driver_for(workflow).restart(from_step)

    async def send_event(self, workflow: str | None, name: str, payload: Any) -> None:
        data = check_size(to_json(payload, "The event"), "The event", instance_of(self).limits)
        driver = await self._up_to_date(workflow)
        if not driver.is_unfinished:
            raise conflict("The run has ended, so it takes no more events.")
        driver.waits.send_event(name, data)

    async def decide(self, workflow: str | None, name: str, user: User, decision: Decision) -> None:
        driver = await self._up_to_date(workflow)
        entry = driver.waits.approval_named(name)
        approvals.check(entry.subject or "", driver.record.origin.requester, user)
        driver.waits.decide(entry, decision)

    async def _on_decision(self, key: str, decision: Decision) -> None:
        waits = (await self._up_to_date(None)).waits
        if (entry := waits.approval_listed_as(key)) is None:
            raise NotFound("The approval no longer waits.")
        waits.decide(entry, decision)

    def child_ended(self, step: str, child: str, output: Any, error: str | None) -> None:
        driver = self._driver_for(None)
        entry = driver.journal.waiting.get(step)
        if entry is None or entry.subject != child:
            return
        if error is None:
            driver.waits.finish(entry, "done", to_json(output, "The output"))
        else:
            entry.error = f"The child {step!r} did not complete: {error}"
            driver.waits.finish(entry, "failed")

    def _on_sub_agent_report(self, report: Report) -> None:
        if report.ending:
            self._end_agent_step(report.id, report.ending)

    async def check_sub_agent(self, name: str) -> None:
        """Fail the step of a child that cannot start."""
        entry = agent_steps.waiting_for(self._driver_for(None).journal, name)
        if child := entry and agent_steps.child_of(self, entry):
            async with self.released():
                ending = await failure_to_start(child)
            if ending:
                self._end_agent_step(name, ending)

    @on_event("child_destroyed")
    def _on_sub_agent_destroyed(self, child: Any) -> None:
        self._end_agent_step(child.name, Ending(status="error", text="It was destroyed."))

    def _end_agent_step(self, child: str, ending: Ending) -> None:
        driver = self._driver_for(None)
        if (entry := agent_steps.waiting_for(driver.journal, child)) is None:
            return
        if ending.status == "completed":
            answer = ending.text if ending.output is None else ending.output
            driver.waits.finish(entry, "done", to_json(answer, "The answer"))
        else:
            entry.error = f"The agent of {entry.name!r} did not complete: {ending.text}"
            driver.waits.finish(entry, "failed")

    def discard(self) -> None:
        """End the run as if it had expired. No step is undone."""
        self._driver_for(None).reporter.expired()
        self.destroy()

    def parent_left(self) -> None:
        if self._driver is None:
            self.destroy()  # The run had expired, and this send has created an empty agent.
        elif self._driver.is_unfinished:
            self._driver.cancel()

    def _driver_for(self, workflow: str | None) -> Driver:
        if self._driver is None or workflow not in (None, self._driver.record.workflow):
            raise NotFound(f"There is no run {self.name!r}.")
        return self._driver

    async def _up_to_date(self, workflow: str | None) -> Driver:
        """Apply the timeouts that are due, so that a late event or decision is treated as late."""
        driver = self._driver_for(workflow)
        if driver.waits.finish_due():
            await self.commit()
        return driver


def start_from_agent(
    agent: BaseAgent[Any],
    definition: WorkflowDefinition,
    requester: str | None,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> str:
    """Start a run when the agent's turn commits, and return its id."""
    instance, id = instance_of(agent), new_id()
    origin = Origin(instance.id, requester, life=instance.life, trace=tracing.current(instance.id))
    start = definition.start_request(args, kwargs, origin)
    start.check_size(instance.limits)
    agent.send(Run.named(id).begin, start)
    return id
