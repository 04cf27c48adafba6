"""What passes between a sub-agent and the chat or workflow run that owns it."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel

from actors.errors import OutcomeUnknown, RoostError, Unavailable
from actors.security.access import User

# Sends store these names of methods, so they must not change.
ASSIGN = "_take_assignment"
STOP = "_stop_assignment"
ANSWER = "_answer_for_assignment"
REPORT = "_on_sub_agent_report"
READY = "_is_ready"

Status = Literal["completed", "error", "aborted"]


class Assignment(BaseModel):
    id: str
    prompt: str
    user: User | None = None
    caused_by: str | None = None
    trace: str | None = None
    payers: list[str] = []
    """The agents above it, whose budgets its model calls use as well."""
    levels_left: int | None = None
    """How many levels of sub-agents may be below it, if an owner has limited that."""
    is_watched: bool = True
    """Whether the owner wants more than the ending."""
    acts_for: str | None = None
    """Under a workflow, the agent that started it, which `Owner()` in an approval refers to."""
    approver: str | None = None
    """Under a workflow, who decides an approval that names nobody, if there is no user."""


class WaitingCall(BaseModel):
    """A call that waits for an approval or, if it has no `approval`, for a client's result."""

    id: str
    name: str
    input: Any
    approval: dict[str, Any] | None
    audience: str | None


class Ending(BaseModel):
    status: Status
    text: str = ""
    """The answer, or the error."""
    output: Any = None


class Report(BaseModel):
    id: str
    chunks: list[dict[str, Any]] = []
    retracted: list[str] = []
    """The ids of text parts that a crash made the model write differently."""
    asked: list[WaitingCall] = []
    """The calls that have begun to wait."""
    answered: dict[str, dict[str, Any]] = {}
    """What has since become of such calls, as fields of their parts."""
    blocked_by: list[str] | None = None
    """If the sub-agent can do nothing for now, the ids of all the calls that wait."""
    ending: Ending | None = None


async def failure_to_start(child: Any) -> Ending | None:
    """A call fails if an agent cannot start, where a send waits. Call this outside a turn."""
    try:
        # A child that is only slow or far away still gets its assignment.
        with suppress(Unavailable, OutcomeUnknown):
            await getattr(child, READY)()
    except RoostError as error:
        return Ending(status="error", text=str(error))
    return None
