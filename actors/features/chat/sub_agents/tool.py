"""Makes one chat agent, the sub-agent, into a tool of another."""

import inspect
from dataclasses import replace
from typing import Any

from actors.agent.agent import definition_of
from actors.errors import CallFailed, InvalidInput, SetupError
from actors.features import tools
from actors.features.chat.recorder import Recorder, current_recorder
from actors.features.chat.settings import ChatSettings
from actors.features.chat.sub_agents import standing
from actors.features.chat.sub_agents.feature import SubAgents, SubAgentTool
from actors.features.chat.sub_agents.runs import Run
from actors.features.chat.suspended_calls import Suspended
from actors.features.tools import Approval, Tool, ToolContext
from actors.protocol.agent_ids import SUB_AGENT_MARK

_STARTED = "It is working in the background, and will report when it is done. Do not wait for it."


def as_tool(
    cls: type[ChatSettings[Any]],
    name: str | None,
    description: str | None,
    *,
    instance: str | None,
    approval: Approval | bool,
    fresh: bool,
    background: bool,
) -> Tool:
    if instance and background:
        raise SetupError("Only a child works in the background, so leave out instance=.")

    async def ask(request: str, context: ToolContext) -> str:
        if not (context.call_id and (recorder := current_recorder.get())):
            raise SetupError(f"{cls.__name__}.as_tool() works only among the tools of a ChatAgent.")
        if not request:
            raise InvalidInput("The request must not be empty.")
        key, feature = context.idempotency_key, SubAgents.of(recorder.chat.agent)
        id = SUB_AGENT_MARK + key[:16]
        async with recorder.turn():
            run = feature.runs.get(id)
            is_new, keeps_history = run is None, not (fresh or background)
            if not (run or instance or standing.is_in_use(recorder.chat, kind, key, keeps_history)):
                child = id if fresh else f"{SUB_AGENT_MARK}kept"
                run = feature.start(cls, id, child, request, context.call_id, background)
        if run is None:
            return await standing.ask(recorder, cls, instance, request, key)
        if is_new:
            await feature.check_started(run, recorder)
        return _STARTED if run.in_background else await _answer_of(recorder, feature, id)

    kind = definition_of(cls).kind
    tool = replace(
        tools.as_tool(ask),
        name=name or f"ask_{kind.replace('-', '_')}",
        description=description or inspect.cleandoc(cls.__doc__ or f"Ask the {kind} agent."),
        approval=approval,
        idempotent=True,
        suspends=not instance,
    )
    return tool if instance else SubAgentTool(**vars(tool), agent_class=cls)


async def _answer_of(recorder: Recorder, feature: SubAgents, id: str) -> str:
    """The reply runs, and so can be stopped, for as long as any of its sub-agents is working."""
    while True:
        async with recorder.turn():
            run = feature.runs.get(id)
            assert run is not None
            # Only a run that waits depends on the others. If all did, each change would wake all.
            waits = not run.has_ended and run.state != "running"
            answer = feature.runs.answer(run)
            changed = None if run.has_ended else feature.changed[None if waits else id]
            if sleeps := waits and not _is_any_working(feature.runs.all(), run):
                recorder.chat.suspended.suspend(run.call_id)
        if sleeps:
            raise Suspended
        if run.state == "completed":
            return answer
        if changed is None:
            raise CallFailed(answer)
        await changed.wait()


def _is_any_working(runs: list[Run], run: Run) -> bool:
    siblings = (each for each in runs if each.reply_id == run.reply_id and not each.in_background)
    return any(each.state == "running" for each in siblings)
