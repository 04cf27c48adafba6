"""Tells which framework an agent belongs to, without importing any."""

from typing import Any

from actors.errors import InvalidInput, SetupError
from actors.features.chat.journal import Journal

_LANGGRAPH_EXTRA = 'LangGraph needs an extra. Run: uv add "roost-agents[langgraph]"'


def framework_of(agent: object) -> str | None:
    """The package of the agent's framework, or None for pydantic-ai and for no agent."""
    packages = {cls.__module__.partition(".")[0] for cls in type(agent).__mro__}
    if agent is None or "pydantic_ai" in packages:
        return None
    if found := packages & {"langgraph", "agents"}:
        return found.pop()
    raise InvalidInput(
        "generate() takes a pydantic-ai agent, a compiled LangGraph graph or an agent of the "
        f"OpenAI Agents SDK, not a {type(agent).__name__}."
    )


async def generate(journal: Journal, agent: Any, deps: Any, model: str | None) -> Any:
    from actors.features.chat.frameworks.run import Run

    if framework_of(agent) == "agents":
        from actors.features.chat.frameworks import openai_agents

        return await openai_agents.generate(Run(journal, model), agent, deps)
    from actors.features.chat.frameworks.langgraph import graph

    return await graph.generate(Run(journal, model), agent, deps)


def langchain_model(model: str = "default", **options: Any) -> Any:
    """A LangChain chat model that asks the gateway, for a graph that `reply.generate` runs.

    `model` is a name in `roost.toml`. The options are those of `ChatOpenAI`.
    """
    try:
        from actors.features.chat.frameworks.langgraph.model import chat_model
    except ModuleNotFoundError:
        raise SetupError(_LANGGRAPH_EXTRA) from None
    return chat_model(model, options)
