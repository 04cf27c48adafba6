"""Runs an agent of the OpenAI Agents SDK as a reply.

A reply that continues runs the agent from the top. The model's answers and the tools' results then
come from the journal, until the run reaches the point where it had stopped.
"""

import copy
from collections.abc import Iterator
from contextlib import aclosing, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import httpx2
import msgspec
from agents import (
    Agent,
    FunctionTool,
    InputGuardrailTripwireTriggered,
    OpenAIChatCompletionsModel,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    RunHooks,
    Runner,
    RunResult,
    ToolApprovalItem,
    ToolCallOutputItem,
)
from agents.items import ItemHelpers
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall
from pydantic_ai.models import ModelRequestParameters

from actors.errors import InvalidInput, ModelFailed, RoostError, UserError
from actors.features.ai.content import CUT_OFF
from actors.features.ai.openai_client import openai_client
from actors.features.chat.frameworks.chat_tools import ChatTool, ToolFailed
from actors.features.chat.frameworks.run import (
    NoFurtherStep,
    NoResult,
    Run,
    as_json,
    call_chunk,
    original,
    shown,
)
from actors.features.chat.generation.step import Step
from actors.features.chat.store.pending_calls import decision_of, open_calls
from actors.features.chat.suspended_calls import inner_call
from actors.features.tools import Approval, Json
from actors.protocol.ui_messages import Chunk
from inference.chat_format import reasoning_in, text_in

_current: ContextVar["_AgentRun | None"] = ContextVar("agents_run", default=None)
_within: ContextVar[tuple[str, ...]] = ContextVar("within_calls", default=())
"""The ids of the calls that the running code is inside, outermost first."""
_WORDS = ("content", "refusal", "audio", "reasoning", "reasoning_content", "reasoning_details")


class _InputRefused(InputGuardrailTripwireTriggered, RoostError):
    """Code that catches the SDK's error still does. If none does, the user is told."""

    code, status = UserError.code, 400

    def __str__(self) -> str:
        return "A guardrail refused this message."


class _OutputRefused(OutputGuardrailTripwireTriggered, RoostError):
    code, status = UserError.code, 400

    def __str__(self) -> str:
        return "A guardrail refused this answer."


async def generate(run: Run, agent: Agent[Any], context: Any) -> RunResult | None:
    token = _current.set(agent_run := _AgentRun(run))
    try:
        return await agent_run.to_end(_checking_first(agent), context)
    except (InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered) as error:
        is_input = isinstance(error, InputGuardrailTripwireTriggered)
        result: Any = error.guardrail_result
        refusal = _InputRefused(result) if is_input else _OutputRefused(result)
        refusal.run_data = error.run_data
        raise refusal from None
    except Exception as error:
        if isinstance(cause := original(error), NoFurtherStep):
            return None
        raise cause from cause.__cause__
    finally:
        _current.reset(token)


def function_tool(offered: ChatTool) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        try:
            result = await offered.call(_decoded(arguments))
        except ToolFailed as error:
            return str(error)
        return result if isinstance(result, str) else msgspec.json.encode(result).decode()

    tool = offered.tool
    parameters = copy.deepcopy(tool.parameters)
    return FunctionTool(tool.name, tool.description, parameters, invoke, strict_json_schema=False)


def _decoded(arguments: str | None) -> Any:
    with suppress(ValueError):
        return msgspec.json.decode(arguments or "{}")
    return arguments


def _checking_first(agent: Agent[Any]) -> Agent[Any]:
    """Words stream to the user, so the model must not run beside the guardrails of its input."""
    if not any(each.run_in_parallel for each in agent.input_guardrails):
        return agent
    waited_for = [replace(each, run_in_parallel=False) for each in agent.input_guardrails]
    return agent.clone(input_guardrails=waited_for)


class _Speaker(RunHooks[Any]):
    """Notes whether a guardrail will judge the answer of the agent that is about to speak."""

    is_guarded = False

    async def on_llm_start(self, context: Any, agent: Agent[Any], *_: Any, **__: Any) -> None:
        self.is_guarded = bool(agent.output_guardrails)


class _AgentRun:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._recorder = run.recorder
        self._outer: dict[str, str] = {}
        """For each call of an agent that is itself a tool, the outermost call around it."""
        self._unanswered: dict[str, set[str]] = {}
        """For each call to such an agent, the calls of its last answer that have no result."""
        self._speaker = _Speaker()
        self._held: dict[str, str] = {}
        """The reasoning and text of the last answer, while they wait for its guardrails."""

    async def to_end(self, agent: Agent[Any], context: Any) -> RunResult | None:
        run = self._run
        model = _Model(run.model, openai_client(self._answer))
        config = RunConfig(
            model=model, tracing_disabled=True, tool_not_found_behavior="return_error_to_model"
        )
        options: Json = {"run_config": config, "max_turns": None, "hooks": self._speaker}
        items: Any = [item for message in await run.history() for item in _items(message)]
        result = await Runner.run(agent, items, context=context, **options)
        while result.interruptions:
            outputs = (x for x in result.new_items if isinstance(x, ToolCallOutputItem))
            await self._close({str(x.call_id): x.output for x in outputs}, only_these=True)
            state, undecided = result.to_state(), []
            for item in result.interruptions:
                decision = decision_of(run.part(str(item.call_id)) or {})
                if decision is None:
                    undecided.append(item)
                elif decision.approved:
                    state.approve(item)
                else:
                    told = f"The call was denied, and did not run. {decision.reason}".strip()
                    state.reject(item, rejection_message=told)
            if len(undecided) == len(result.interruptions):
                await self._ask(undecided)
                return None
            result = await Runner.run(agent, state, **options)
        await self._close({})
        await self._show_held()
        if not isinstance(output := result.final_output, str | None):
            self._recorder.add({"type": "data-output", "id": run.name, "data": as_json(output)})
        return result

    async def _show_held(self) -> None:
        if not self._held:
            return
        journal, recorder, name = self._run.journal, self._recorder, f"{self._run.name}:shown"
        async with recorder.turn():
            if journal.get(name) is not None:
                return
        for kind, words in self._held.items():
            recorder.write(kind, words)
        recorder.end_text()
        async with recorder.turn():
            journal.put(name, b"true")
            recorder.record()

    async def call(self, tool: FunctionTool, invoke: Any, context: Any, arguments: str) -> Any:
        id, within, result = context.tool_call_id, _within.get(), None
        # Such a tool is an agent that runs on this run's model, and so is journaled step by step.
        resolve = tool._resolve_agent_tool_run_config
        is_agent = resolve is not None and resolve(context.run_config) is context.run_config

        async def work() -> tuple[bytes, list[Chunk]] | None:
            nonlocal result
            before, token = _plain_fields(context.context), _within.set((*within, id))
            try:
                result = await invoke(context, arguments)
            finally:
                _within.reset(token)
            if is_agent and self._unanswered.get(id):  # It has paused for an approval.
                return None
            fields = _plain_fields(context.context).items()
            changed = {name: x for name, x in fields if name not in before or before[name] != x}
            return msgspec.json.encode([_for_model(result), changed]), shown(id, result)

        try:
            chunk = self._chunk(id, tool.name, arguments)
            stored = await self._run.call_once(chunk, work, idempotent=is_agent)
        except NoResult as error:
            result, stored = str(error), None
        if stored is not None:
            result, changed = msgspec.json.decode(stored)
            _fields(context.context).update(changed)
        if stored is not None or not self._unanswered.get(id):
            self._unanswered.get(within[-1] if within else "", set()).discard(id)
        return result

    def _chunk(self, id: str, name: str, arguments: str | None) -> Chunk:
        given, outer = _decoded(arguments), self._outer.get(id)
        return inner_call(outer, id, name, given) if outer else call_chunk(id, name, given)

    async def _ask(self, items: list[ToolApprovalItem]) -> None:
        chat, recorder = self._run.chat, self._recorder
        for item in items:
            call = self._chunk(id := str(item.call_id), str(item.name), item.arguments)
            async with recorder.turn():
                if id in chat.pending.all():
                    continue
                if outer := self._outer.get(id):
                    chat.suspended.suspend(outer)
                    chat.suspended.ask(outer, id, call["toolName"], call["input"], Approval())
                else:
                    recorder.record(chat.pending.ask_approval(call, recorder.request, Approval()))

    async def _close(self, told: Json, only_these: bool = False) -> None:
        """End the calls that the SDK has answered by itself, such as handoffs."""
        ids = [call["toolCallId"] for call in open_calls(self._recorder.message)]
        ids = [id for id in ids if id in told or not only_these]
        if chunks := [chunk for id in ids for chunk in shown(id, told.get(id))]:
            await self._recorder.store(*chunks)

    async def _answer(self, request: httpx2.Request) -> httpx2.Response:
        run, within = self._run, _within.get()
        name = run.journal.numbered(f"{run.name}:answer:{within[-1] if within else ''}")
        async with self._recorder.turn():
            stored = run.journal.get(name)
        if stored is None:
            body = msgspec.json.decode(request.content)
            answer = await (self._ask_unseen(name, body) if within else self._ask_model(body))
            async with self._recorder.turn():
                run.journal.put(name, stored := msgspec.json.encode(answer))
                self._recorder.record()
        answer = msgspec.json.decode(stored)
        if within:
            ids = self._unanswered[within[-1]] = {call["id"] for call in _calls_in(answer)}
            self._outer |= dict.fromkeys(ids, within[0])
        else:
            self._held = answer.pop("held", {})
        return httpx2.Response(200, json=answer)

    async def _ask_model(self, body: Json) -> Json:
        """Tokens go straight to the reply, and the SDK gets each answer whole."""
        run, agent = self._run, self._run.chat.agent
        results = [each for each in body["messages"] if each["role"] == "tool"]
        await self._close({each["tool_call_id"]: each["content"] for each in results})
        run.check_step()
        await run.check_steering()
        step = Step(self._recorder, ModelRequestParameters())
        defaults = {} if agent.temperature is None else {"temperature": agent.temperature}
        body = {**defaults, **agent.model_settings, **body}
        body["stream_options"] = {"include_usage": True}
        held: dict[str, str] = {}
        async with aclosing(agent.ai.chunks(body)) as batches:
            if self._speaker.is_guarded:
                held = _take_final_words(whole := [x async for batch in batches for x in batch])
                step.read(whole)
            async for batch in batches:
                step.read(batch)
        response = step.end()
        if step.has_cut_calls:
            raise ModelFailed(CUT_OFF)
        message: Json = {"role": "assistant", "content": held.get("text", response.text or "")}
        for call in response.tool_calls:
            function = {"name": call.tool_name, "arguments": call.args_as_json_str()}
            written = {"id": call.tool_call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(written)
        read, wrote = response.usage.input_tokens, response.usage.output_tokens
        usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {
            "id": "roost",
            "model": run.model,
            "choices": [choice],
            "usage": usage,
            "held": held,
        }

    async def _ask_unseen(self, name: str, body: Json) -> Json:
        """The words of an agent that is a tool are for its caller, and not for the user."""
        run = self._run
        if int(name.rpartition("#")[2]) > run.chat.agent.max_steps:
            raise ModelFailed("The model was still calling tools after its last step.")
        answer: Json = await run.chat.agent.ai.completion(body)
        for number, call in enumerate(_calls_in(answer)):
            call["id"] = run.id_for(name, number)
        return answer


class _Model(OpenAIChatCompletionsModel):
    """The model sees each tool before it can be called: those of handoffs and MCP servers too."""

    async def get_response(self, *args: Any, **options: Any) -> Any:
        for tool in options["tools"] if "tools" in options else args[3]:
            if not isinstance(tool, FunctionTool):
                raise InvalidInput(
                    f"A reply can use only function tools, and not a {type(tool).__name__}."
                )
            _guard(tool)
        return await super().get_response(*args, **options)

    def stream_response(self, *args: Any, **options: Any) -> Any:
        raise ModelFailed("An agent that is a tool cannot stream here. Leave out its on_stream.")


def _guard(tool: FunctionTool) -> None:
    """Outside a reply, the tool stays as it was."""
    if getattr(invoke := tool.on_invoke_tool, "is_guarded", False):
        return

    async def guarded(context: ToolContext[Any], arguments: str) -> Any:
        run = _current.get()
        if run is None or not isinstance(context.run_config and context.run_config.model, _Model):
            return await invoke(context, arguments)
        return await run.call(tool, invoke, context, arguments)

    guarded.is_guarded = True  # type: ignore[attr-defined]
    tool.on_invoke_tool = guarded


def _take_final_words(chunks: list[Json]) -> dict[str, str]:
    """Take the reasoning and text out of an answer that calls no tool, and so ends the run."""
    deltas = [each.get("delta") or {} for chunk in chunks for each in chunk.get("choices") or ()]
    if any(delta.get("tool_calls") for delta in deltas):
        return {}
    words = {"reasoning": "".join(map(reasoning_in, deltas)), "text": "".join(map(text_in, deltas))}
    for delta in deltas:
        for name in _WORDS:
            delta.pop(name, None)
    return {kind: text for kind, text in words.items() if text}


def _calls_in(answer: Json) -> list[Json]:
    return answer["choices"][0]["message"].get("tool_calls") or []


def _for_model(result: Any) -> Any:
    """The result as JSON that the SDK tells the model in the same words."""
    call = ResponseFunctionToolCall(type="function_call", call_id="", name="", arguments="")
    if isinstance(told := ItemHelpers.tool_call_output_item(call, result)["output"], str):
        return result if _is_plain(result) else told
    return as_json(result)


def _fields(context: Any) -> Json:
    return context if isinstance(context, dict) else getattr(context, "__dict__", {})


def _plain_fields(context: Any) -> Json:
    """A tool that does not run again must still have made its changes to the context."""
    fields = _fields(context).items()
    return {name: copy.deepcopy(x) for name, x in fields if isinstance(name, str) and _is_plain(x)}


def _is_plain(value: Any) -> bool:
    try:
        return bool(msgspec.json.decode(msgspec.json.encode(value)) == value)
    except (TypeError, ValueError, RecursionError):
        return False


def _items(message: Json) -> Iterator[Json]:
    """A message in the format of OpenAI's Responses API, which the SDK takes."""
    content = message["content"]
    if not isinstance(content, str):
        content = list(map(_content_part, content))
    if message["role"] == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": content,
        }
    elif content:
        yield {"role": message["role"], "content": content}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _content_part(part: Json) -> Json:
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
        case "file":
            return {"type": "input_file", **part["file"]}
    return part
