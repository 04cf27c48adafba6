"""Spans for agents, models and tools, named as in OpenTelemetry's GenAI semantic conventions."""

from collections.abc import Mapping
from typing import Any

from actors.observability import tracing

_OPERATION = "gen_ai.operation.name"
_PROVIDER = {"gen_ai.provider.name": "roost"}
"""An agent talks to the gateway, and only the gateway knows which provider is behind it."""
_ROUTES = {
    "chat/completions": ("chat", None),
    "embeddings": ("embeddings", None),
    "audio/transcriptions": ("generate_content", "text"),
    "audio/speech": ("generate_content", "speech"),
    "images/generations": ("generate_content", "image"),
}
"""For each route of the gateway, its operation and its type of output."""


def begin_reply(kind: str, agent: str, message: str, parent: str | None) -> tracing.Span:
    about = {
        _OPERATION: "invoke_agent",
        **_PROVIDER,
        "gen_ai.agent.name": kind,
        "gen_ai.agent.id": agent,
        "gen_ai.conversation.id": agent,
        "roost.message": message,
    }
    name, key = f"invoke_agent {kind}", f"{agent} {message}"
    return tracing.begin(name, agent, about, parent=parent, key=key)


def begin_tool(name: str, call_id: str, agent: str) -> tracing.Span:
    about = {
        _OPERATION: "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.type": "function",
    }
    return tracing.begin(f"execute_tool {name}", agent, about)


def begin_model_call(route: str, model: str | None, agent: str) -> tracing.Span:
    operation, output = _ROUTES[route]
    about = {
        _OPERATION: operation,
        **_PROVIDER,
        "gen_ai.request.model": model,
        "gen_ai.output.type": output,
        "roost.gateway.route": route,
    }
    name = f"{operation} {model}" if model else operation
    return tracing.begin(name, agent, about, is_client=True)


def note_answer(span: tracing.Span, answer: Mapping[str, Any]) -> None:
    """Add what an answer in OpenAI's format, or one chunk of it, says about itself."""
    usage = answer.get("usage") or {}
    reasons = [why for each in answer.get("choices") or () if (why := each.get("finish_reason"))]
    if not (usage or reasons):  # That is so for all but the last chunks of a stream.
        return
    span.note(
        {
            "gen_ai.response.id": answer.get("id"),
            "gen_ai.response.model": answer.get("model"),
            "gen_ai.response.finish_reasons": reasons or None,
            "gen_ai.usage.input_tokens": usage.get("prompt_tokens"),
            "gen_ai.usage.output_tokens": usage.get("completion_tokens"),
        }
    )
