"""Steps that a sub-agent does. It is a child of the run, which sleeps until it reports."""

from typing import Any

from actors.agent.agent import BaseAgent, definition_of
from actors.agent.feature import instance_of
from actors.agent.instance import Instance
from actors.errors import InvalidInput, SetupError
from actors.features import approvals, delegation
from actors.features.delegation import Assignment
from actors.features.workflows.ids import new_id
from actors.features.workflows.journal import Journal, JournalEntry
from actors.protocol.agent_ids import SUB_AGENT_MARK
from actors.security.access import User


def checked_kind(instance: Instance, cls: Any, prompt: object) -> str:
    if not (isinstance(cls, type) and issubclass(cls, BaseAgent) and hasattr(cls, "as_tool")):
        raise InvalidInput(f"agent_step() takes a subclass of ChatAgent, not {cls!r:.100}.")
    if not (isinstance(prompt, str) and prompt):
        raise InvalidInput(f"A prompt must be text that is not empty, not {prompt!r:.50}.")
    if len(prompt.encode()) > (most := instance.limits.state_bytes // 8):
        raise InvalidInput(f"A prompt may have {most:,} bytes.")
    definition = definition_of(cls)
    if instance.host.app.classes.get(definition.kind) is not definition:
        raise SetupError(f"{cls.__name__} is not a class of this app. Add it to App(children=).")
    return definition.kind


def begin(journal: Journal, cls: type, prompt: str, entry: JournalEntry) -> None:
    run: Any = journal.instance.agent
    origin = journal.record.origin
    child: Any = run.children.create(cls, SUB_AGENT_MARK + new_id())
    entry.subject = f"{definition_of(cls).kind}/{child.name}"
    journal.add(entry)
    owner = origin.agent and journal.instance.host.app.owning_user(origin.agent)
    assignment = Assignment(
        id=child.name,
        prompt=prompt,
        user=User(origin.requester) if origin.requester else None,
        caused_by=origin.caused_by,
        trace=origin.trace,
        payers=[origin.agent or journal.instance.id],
        is_watched=False,
        acts_for=origin.agent,
        approver=approvals.user_audience(owner) if owner else approvals.OPERATORS,
    )
    run.send(getattr(child, delegation.ASSIGN), assignment)
    run.schedule(run.check_sub_agent, child.name, after=0)


def child_of(run: BaseAgent[Any], entry: JournalEntry) -> Any:
    kind, _, name = (entry.subject or "").partition("/")
    definition = instance_of(run).host.app.classes.get(kind)
    return definition and run.children.get(definition.cls, name)


def stop(run: BaseAgent[Any], entry: JournalEntry) -> None:
    if child := child_of(run, entry):
        run.send(getattr(child, delegation.STOP), child.name)


def waiting_for(journal: Journal, child_name: str) -> JournalEntry | None:
    entries = (entry for entry in journal.waiting.values() if entry.kind == "agent")
    return next((e for e in entries if (e.subject or "").endswith(f"/{child_name}")), None)
