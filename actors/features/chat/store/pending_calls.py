"""Tool calls that wait, with no time limit, for a person's approval or a client's result.

An answer only names a call. The tool always runs with the arguments in the stored message.
"""

from typing import Any

import msgspec
from msgspec import Struct

from actors.agent.agent import BaseAgent
from actors.agent.feature import instance_of
from actors.agent.turns.records import Records
from actors.errors import Forbidden
from actors.features import approvals
from actors.features.approvals import Decision, user_audience
from actors.features.chat.store.request_queue import ChatRequest, Origin, new_id
from actors.features.tools import Approval
from actors.protocol.agent_ids import root_name
from actors.protocol.ui_messages import Chunk, Part, UIMessage, is_inner_call, is_tool, tool_name
from actors.security.access import User

MOST_RESULT_BYTES = 1024 * 1024

_FIELD = "waits"
_ENDED = ("output-available", "output-error", "output-denied")


class PendingCall(Struct, omit_defaults=True):
    reply_id: str
    origin: Origin
    for_approval: bool
    audience: str | None = None
    """Who may answer, in the form that `approvals` stores. If None, anyone who may write can."""
    answer: dict[str, Any] | None = None
    """An answer that is kept here until the reply stops streaming, and is then put into it."""
    owner: str | None = None
    """The chat's owner, who counts as the requester if no user sent the message."""
    is_suspended: bool = False
    """It waits for its own tool to wake it, and nobody can answer it."""
    outer: str | None = None
    """The id of the call within which this one was made."""

    @property
    def requester(self) -> str | None:
        return self.origin.user.id if self.origin.user else self.owner

    def is_only_for(self, user: User | None) -> bool:
        """Whether this user's answer is the only one that the call is waiting for."""
        asker = self.origin.user
        own = user and asker and user.id == asker.id and self.audience == user_audience(user.id)
        return self.audience is None or bool(own)

    def check(self, user: User | None) -> None:
        if self.is_suspended:
            raise Forbidden("This call runs on the server, so a client cannot answer it.")
        if self.audience is None:
            return
        if self.for_approval:
            approvals.check(self.audience, self.requester, user)
        elif user is None or not (user.unrestricted or user.id == self.requester):
            raise Forbidden("Only the client of the user who asked may answer this call.")


class PendingCalls:
    def __init__(self, agent: BaseAgent[Any], records: Records) -> None:
        self._agent = agent
        self._records = records
        self.acts_for: str | None = None
        """The agent that `Owner()` refers to, if that is not this one."""
        self.last_resort: str | None = None
        """The audience of an approval that would have none, where no client can answer it."""

    @property
    def owning_user(self) -> str | None:
        instance = instance_of(self._agent)
        return instance.host.app.owning_user(self.acts_for or instance.id)

    def last_resort_for(self, origin: Origin) -> str | None:
        if origin.email is None:
            return self.last_resort
        # The sender of an email cannot decide, and perhaps nobody has the chat open.
        return user_audience(owner) if (owner := self.owning_user) else approvals.OPERATORS

    def all(self) -> dict[str, PendingCall]:
        """The keys are the ids of the calls."""
        return msgspec.json.decode(self._records.get(_FIELD) or b"{}", type=dict[str, PendingCall])

    def of(self, reply_id: str) -> dict[str, PendingCall]:
        """The reply's own calls, without inner ones."""
        calls = self.all().items()
        return {id: each for id, each in calls if each.reply_id == reply_id and not each.outer}

    def put(self, call_id: str, pending: PendingCall) -> None:
        self._records.put(_FIELD, msgspec.json.encode(self.all() | {call_id: pending}))

    def remove(self, call_id: str) -> None:
        calls = self.all()
        pending = calls.pop(call_id)
        self._records.put(_FIELD, msgspec.json.encode(calls) if calls else None)
        if pending.for_approval and pending.audience:
            approvals.withdraw(self._agent, call_id)

    def await_client(self, call_id: str, request: ChatRequest) -> None:
        audience = user_audience(user.id) if (user := request.origin.user) else None
        self.put(call_id, PendingCall(request.reply_id, request.origin, False, audience))

    def ask_approval(self, call: Part, request: ChatRequest, approval: Approval) -> Chunk:
        """Make the call wait, and return the chunk that asks clients for the approval."""
        id, pending = call["toolCallId"], PendingCall(request.reply_id, request.origin, True)
        agent = self.acts_for or instance_of(self._agent).id
        pending.owner, pending.audience = self.owning_user, self.last_resort_for(request.origin)
        if approval.by:
            pending.audience = approvals.audience_of(approval.by, root_name(agent))
        elif request.origin.user:
            pending.audience = user_audience(request.origin.user.id)
        self.put(id, pending)
        chunk: Chunk = {"type": "tool-approval-request", "toolCallId": id, "approvalId": new_id()}
        if pending.audience:
            chunk["approvalDescriptor"] = {"by": pending.audience}
            approvals.register(
                self._agent,
                id,
                source="tool",
                name=tool_name(call),
                by=pending.audience,
                requester=pending.requester,
                details=call["input"],
            )
        return chunk

    def apply_answers(self, message: UIMessage) -> None:
        for id, pending in self.of(message["id"]).items():
            if pending.answer:
                call_in(message, id).update(pending.answer)
                self.remove(id)


def call_in(message: UIMessage, call_id: str) -> Part:
    parts: list[Part] = message["parts"]
    return next(part for part in parts if part.get("toolCallId") == call_id)


def open_calls(message: UIMessage, *, with_inner: bool = False) -> list[Part]:
    """The model's calls that have no result yet."""
    calls = (p for p in message["parts"] if is_tool(p) and (with_inner or not is_inner_call(p)))
    return [call for call in calls if call["state"] not in _ENDED]


def decision_of(call: Part) -> Decision | None:
    approval = call.get("approval", {})
    if "approved" not in approval:
        return None
    by, reason = approval.get("by", ""), approval.get("reason", "")
    return Decision(approved=approval["approved"], by=by, reason=reason)


def end_call(call: Part, reason: str) -> None:
    """End a call that will never get its result, with a denial or an error that says why."""
    if call["state"] == "approval-requested":
        approval = {**call["approval"], "approved": False, "reason": reason}
        call.update(state="output-denied", approval=approval)
    else:
        call.update(state="output-error", errorText=reason, input=call.get("input", {}))
