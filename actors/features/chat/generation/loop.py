"""The loop that asks the model and runs its tool calls, built on pydantic-ai.

Each run of pydantic-ai starts from the reply's stored message, and ends at an answer or at calls
that Roost has to run or wait for. So a step or call that has finished is never repeated.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import pydantic_ai
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    NativeOutput,
    RunContext,
    ToolDefinition,
)
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    ToolRetryError,
    UnexpectedModelBehavior,
)
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.toolsets import ExternalToolset
from pydantic_ai.usage import UsageLimits

from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.threads import fair_threads
from actors.errors import ModelFailed
from actors.features.chat import notes, overlap
from actors.features.chat.attachments import with_files
from actors.features.chat.generation import summary
from actors.features.chat.generation.gateway_model import CallsCutOff, GatewayModel, Refused
from actors.features.chat.generation.model_messages import Rendering, result_of, result_with_files
from actors.features.chat.generation.tool_runner import ToolRunner, failure, success
from actors.features.chat.generation.toolbox import ToolList, instructions_of, tools_of
from actors.features.chat.recorder import Recorder
from actors.features.chat.store.context_window import (
    LEAST_BYTES,
    Selection,
    weight,
)
from actors.features.chat.store.pending_calls import call_in, decision_of, open_calls
from actors.features.mcp_client.feature import McpServers
from actors.features.tools import ReplyWriter
from actors.protocol.ui_messages import (
    Part,
    is_inner_call,
    is_tool,
    outer_calls,
    tool_name,
)

# Besides printing, the banner looks online for new versions.
pydantic_ai.BANNER_ENABLED = False

_TOO_LONG = re.compile(
    r"context|too (long|large|many tokens)|maximum.*(tokens|length)|larger", re.IGNORECASE
)
_NO_LIMITS = UsageLimits(request_limit=None)


@dataclass(frozen=True)
class Options:
    agent: Agent[Any, Any] | None = None
    deps: Any = None
    model: str | None = None
    instructions: str | None = None
    tools: ToolList | None = None
    output: Any = None


class _NoFurtherStep(Exception):
    """Ends a pydantic-ai run before it asks the model again."""


async def generate(recorder: Recorder, reply: ReplyWriter, options: Options) -> Any:
    if options.tools is None:
        await McpServers.of(recorder.chat.agent).wait_for_tools(recorder.request.origin.user)
    async with recorder.turn():
        instructions = await instructions_of(recorder.chat.agent, options.instructions)
        noted = await notes.gathered(recorder.chat.agent, recorder.request.prompt_id)
        runner = ToolRunner(recorder, reply, await tools_of(recorder, options.tools))
    try:
        model_loop = _ModelLoop(recorder, runner, options, instructions, noted)
        output = await model_loop.run()
        if output is not None and not isinstance(output, str):
            reply.data("output", output)
        return model_loop.result
    except UnexpectedModelBehavior as error:
        raise ModelFailed(f"The model gave no usable answer: {error.message}") from None


class _ModelLoop(AbstractCapability[Any]):
    def __init__(
        self,
        recorder: Recorder,
        runner: ToolRunner,
        options: Options,
        instructions: str,
        noted: list[notes.Note],
    ) -> None:
        self._recorder = recorder
        self._runner = runner
        self._chat = chat = recorder.chat
        self._options = options
        self._instructions = instructions
        self._notes = noted
        self._waiting: set[str] = set()
        """The ids of the open calls that this run of pydantic-ai must leave without a result."""
        self.result: Any = None
        """pydantic-ai's result if it ran the app's agent, or else the output or last text."""
        self._output = options.output or chat.agent.output
        self._model = GatewayModel(
            recorder, options.model or chat.agent.model, self._before_step, recorder.store
        )
        tools = runner.tools.values()
        self._definitions = [
            ToolDefinition(
                name=each.name, description=each.description, parameters_json_schema=each.parameters
            )
            for each in tools
        ]
        schemas = msgspec.json.encode([(t.description, t.parameters) for t in tools])
        self._fixed_bytes = len(schemas) + sum(
            len(t.encode()) for t in (instructions, *(n.text for n in noted))
        )

    async def run(self) -> Any:
        """Return the final output, or None if the reply waits, is steered or has no step left."""
        recorder, runner = self._recorder, self._runner
        while True:
            foreign = await runner.run_open_calls(allow_foreign=self._options.agent is not None)
            if not foreign and (open_calls(recorder.message) or recorder.stream.silent):
                return None
            try:
                output = await self._ask_within_budget(foreign)
            except CallsCutOff:
                continue
            except _NoFurtherStep:
                return None
            if not isinstance(output, DeferredToolRequests):
                return output
            for_approval = [call.tool_call_id for call in output.approvals]
            for_client = [c.tool_call_id for c in output.calls if c.tool_name not in runner.tools]
            if for_approval or for_client:
                await runner.defer(for_approval, for_client)

    async def _ask_within_budget(self, foreign: list[Part]) -> Any:
        """Ask the model. If it refuses, try again with fewer messages, or fewer files."""
        name, context = self._model.model_name, self._chat.context
        budget = expected = context.budget(name, self._fixed_bytes)
        while True:
            selection = await select_history(self._recorder, name, budget)
            if budget == expected:
                await keep_selection(self._recorder, selection)
            messages = await with_files(self._chat.instance, selection.messages)
            messages, preface = notes.placed(self._notes, messages)
            if text := selection.cutoff.summary:
                preface.append(f"A summary of the earlier conversation:\n{text}")
            rendering = Rendering(messages, self._recorder.message, budget)
            try:
                output = await self._ask(rendering, preface, foreign)
                break
            except Refused as refused:
                foreign = []
                if _TOO_LONG.search(str(refused.error)) and rendering.size > LEAST_BYTES:
                    budget = rendering.size // 2
                elif self._model.files.allow_fewer():
                    # Otherwise one picture would fail every later reply of a text-only model.
                    budget = expected
                else:
                    raise refused.error from None
        # Keep the smaller budget only after a success, which shows that length was the problem.
        if budget < expected:
            context.learn(name, budget)
            await keep_selection(self._recorder, selection)
        return output

    async def _ask(self, rendering: Rendering, preface: list[str], foreign: list[Part]) -> Any:
        instructions = [text for text in (self._instructions, *preface) if text]
        if not (self._options.agent or self._output):
            return await self._ask_once(rendering.model_messages(), instructions)
        agent = self._options.agent or _agent_for(self._output)
        unanswered = [call["toolCallId"] for call in foreign]
        opened = {call["toolCallId"] for call in open_calls(self._recorder.message)}
        self._waiting = opened.difference(unanswered)
        run: dict[str, Any] = {}
        if self._options.agent:
            run["capabilities"] = [self, ReinjectSystemPrompt()]
            run["output_type"] = [agent.output_type, DeferredToolRequests]
            run["deps"] = self._options.deps
            if unanswered:
                approvals: Any = dict.fromkeys(unanswered, True)
                run["deferred_tool_results"] = DeferredToolResults(approvals=approvals)
        with agent.using_thread_executor(fair_threads()):
            result = await agent.run(
                message_history=rendering.model_messages(unanswered),
                model=self._model,
                instructions=instructions or None,
                toolsets=[ExternalToolset(self._definitions)] if self._definitions else None,
                usage_limits=_NO_LIMITS,
                infer_name=False,
                **run,
            )
        if not isinstance(result.output, DeferredToolRequests):
            self.result = result if self._options.agent else result.output
        return result.output

    async def _ask_once(self, messages: list[ModelMessage], instructions: list[str]) -> Any:
        """Ask the model directly. With no pydantic-ai agent or output type, a run adds nothing."""
        parameters = ModelRequestParameters(
            function_tools=self._definitions,
            instruction_parts=list(map(InstructionPart, instructions)),
        )
        response = await self._model.request(messages, None, parameters)
        if response.tool_calls:
            return DeferredToolRequests()
        self.result = response.text or ""
        return None

    async def _before_step(self, messages: list[ModelMessage]) -> None:
        """Store the results that pydantic-ai gave calls itself, and check if a step may follow."""
        message = self._recorder.message
        unfinished = {call["toolCallId"] for call in open_calls(message)}
        told = unfinished - self._waiting
        results = [
            success(part.tool_call_id, part.content)
            if part.outcome == "success"
            else [failure(part.tool_call_id, part.model_response_str(wrap_if_error=False))]
            for part in (messages[-1].parts if told else ())
            if isinstance(part, ToolReturnPart) and part.tool_call_id in told
        ]
        if results:
            await self._recorder.store(*chain.from_iterable(results))
        steps = sum(part["type"] == "step-start" for part in message["parts"])
        is_waiting = len(unfinished) > len(results)
        if is_waiting or steps >= self._chat.agent.max_steps or self._recorder.stream.silent:
            raise _NoFurtherStep
        if self._chat.agent.overlap == "steer":
            async with self._recorder.turn():
                is_steered = overlap.hand_over(self._chat.requests)
            if is_steered:
                raise _NoFurtherStep

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        """Make the tools of a pydantic-ai agent as durable as those of the class."""
        part = call_in(self._recorder.message, call.tool_call_id)
        # pydantic-ai resumes only approved calls, so `_ask` passes all open calls as approved.
        # Take that back for a call that nobody has approved.
        if decision_of(part) is None and ctx.tool_call_approved:
            ctx.tool_call_approved = False
            if tool_def.kind == "unapproved":
                raise ApprovalRequired
        idempotent = bool((tool_def.metadata or {}).get("idempotent"))

        async def work() -> Any:
            with stray_exits_as_errors:
                return await handler(args)

        try:
            result = await self._runner.run_outside_turn(part, work, idempotent)
        except (ApprovalRequired, CallDeferred):
            await self._runner.unmark_started(call.tool_call_id)
            raise
        except (ModelRetry, ToolRetryError):
            raise
        except Exception as error:
            chunk = self._runner.failed(part, error)
            await self._recorder.store(chunk)
            return f"The call failed: {chunk['errorText']}"
        # The model is told the same now as it will be later, from the stored message.
        message = self._recorder.message
        stored = call_in(message, call.tool_call_id)
        told = result_with_files(message, stored)
        if not isinstance(result, ToolReturn):
            return told or result
        return replace(result, return_value=told or stored.get("output"), content=None)


async def select_history(recorder: Recorder, model: str, budget: int) -> Selection:
    chat = recorder.chat
    # Leave room for the reply's own steps, or fitting them in would cut older texts each time.
    room = budget - min(weight(recorder.message), budget // 4)
    async with recorder.turn():
        end = chat.history.position_of(recorder.request.reply_id)
        selection = chat.context.select(len(chat.history) if end is None else end, room)
        _note_late_results(recorder)
    if not selection.dropped:
        return selection
    cutoff = selection.cutoff
    text = await summary.updated(chat, cutoff.summary, selection.dropped, model, budget)
    return selection._replace(cutoff=msgspec.structs.replace(cutoff, summary=text))


async def keep_selection(recorder: Recorder, selection: Selection) -> None:
    if selection.has_moved:
        async with recorder.turn():
            recorder.chat.context.keep(selection.cutoff)


def _note_late_results(recorder: Recorder) -> None:
    """Put the results that this reply has to report into its metadata, for the model."""
    follows = recorder.request.follows
    if follows is None or "lateResults" in recorder.message.get("metadata", {}):
        return
    earlier = recorder.chat.history.find(follows) or {"parts": []}
    own = [part for part in earlier["parts"] if not is_inner_call(part)]
    outer = outer_calls(earlier)
    calls = [p for p in own if "approval" in p or p.get("toolCallId") in outer] or own
    lines = [f"{tool_name(call)}: {result_of(call)[1]}" for call in calls if is_tool(call)]
    note = "\n".join(["[Not from the user] Calls that waited have ended. Tell the user.", *lines])
    metadata = {"follows": follows, "lateResults": note}
    recorder.add({"type": "message-metadata", "messageMetadata": metadata})


@lru_cache(maxsize=64)
def _agent_for(output: Any) -> Agent[None, Any]:
    # The retries are in effect unlimited, because `max_steps` limits the model's attempts.
    return Agent(output_type=[NativeOutput(output), DeferredToolRequests], retries=1000)
