"""Runs a pydantic-ai agent in a workflow. Each model request and each tool call is a step."""

import copy
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, ToolFailed
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from actors.agent.jobs.timing import Retry
from actors.features.ai.client import AI
from actors.features.workflows.execution import current_step
from actors.features.workflows.step_call import StepContext

RunStep = Callable[..., Awaitable[Any]]

_INTERRUPTED = "The call was interrupted, so its outcome is unknown. It may have taken effect."
_RETRY, _ONCE = Retry(), Retry(attempts=1)


async def run_agent(
    step: RunStep, ai: AI, name: str, agent: Any, prompt: Any, model: str, options: dict[str, Any]
) -> Any:
    agent = copy.copy(agent)
    agent.model = OpenAIChatModel(model, provider=OpenAIProvider(openai_client=ai.client()))
    capabilities = [*options.pop("capabilities", ()), Durability(step, name)]
    return await agent.run(prompt, capabilities=capabilities, **options)


class Durability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="Roost",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=JSON_CODEC,
        # pydantic-ai makes steps only of the tools that the agent was built with.
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        # Steps are numbered, so each replay has to begin them in the same order.
        sequential_tools_in_durable_context=True,
    )

    def __init__(self, step: RunStep, name: str) -> None:
        super().__init__(name=name)
        self._backend = _Steps(step, name)

    @property
    def in_durable_context(self) -> bool:
        return current_step.get() is None

    def get_durable_operation_backend(self) -> "_Steps":
        return self._backend


class _Steps(JournalCallableOperationBackend[Any]):
    """An operation's config is True if it is safe to repeat, and otherwise "once"."""

    def __init__(self, step: RunStep, name: str) -> None:
        config = RoleBasedOperationConfig[Any](
            model=True, event=True, capability=True, tool=True, resolve_tool=_is_repeatable
        )
        super().__init__(agent_name=name, config=config)
        self._step = step
        self._uses: Counter[str] = Counter()

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: Any,
    ) -> object:
        self._uses[name] += 1
        name, is_repeatable = f"{name} #{self._uses[name]}", config is True

        async def attempt(context: StepContext) -> dict[str, Any]:
            if not is_repeatable and context.attempt > 1:
                return {"interrupted": True}
            try:
                return {"result": await body()}
            except ModelAPIError as error:
                if (
                    not isinstance(operation_id, ModelRequestId)
                    or context.attempt < _RETRY.attempts
                ):
                    raise
                # Stored as a result, so that a replay takes the same way, such as to a fallback.
                status = error.status_code if isinstance(error, ModelHTTPError) else None
                return {"error": [error.model_name, status, error.message]}

        match await self._step(name, attempt, retry=_RETRY if is_repeatable else _ONCE):
            case {"result": result}:
                return result
            case {"error": [model, None, message]}:
                raise ModelAPIError(model, message)
            case {"error": [model, status, message]}:
                raise ModelHTTPError(status, model, message)
        raise ToolFailed(_INTERRUPTED)


def _is_repeatable(operation_id: DurableOperationId, tool: Any, tool_name: str) -> Any:
    if not isinstance(operation_id, ToolsetCallToolId):
        return True
    metadata = (tool.tool_def.metadata if tool else None) or {}
    return True if metadata.get("idempotent") else "once"
