"""The class settings of a `ChatAgent`, kept apart so that the rest of the chat can import them."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel

from actors.agent.definition.hooks import S
from actors.features.agent import Agent
from actors.settings import MIB


class ChatSettings(Agent[S]):
    model: str = "default"
    """The name of a model in `roost.toml`."""
    instructions: Any = ""
    """Text, or a method that returns the text for each reply."""
    tools: Any = ()
    """Functions and `Tool`s in addition to the `@tool` methods, or a method that returns them."""
    max_steps: int = 8
    """The most model requests in one reply."""
    overlap: str = "queue"
    """What a message does to its sender's running reply: "queue", "steer" or "interrupt"."""
    temperature: float | None = None
    model_settings: Mapping[str, Any] = {}
    """Options that are passed to the model unchanged, such as `max_tokens`."""
    output: ClassVar[type[BaseModel] | None] = None
    """A pydantic model that each answer must fit. The value also comes as a `data-output` part."""
    context_tokens: int | None = None
    """The size of the model's context. Unset, it is taken from `roost.toml`."""
    summarize: bool = False
    """Have the model summarise the messages that no longer fit its context."""
    summarize_history: Any = None
    """A method `(summary, messages)` that returns the new summary, in place of the model's."""
    max_versions: int = 100
    """How many versions of a message are kept. With 1, an edit deletes what it replaces."""
    page_size: int = 200
    """How many of the newest messages clients are sent."""
    max_message_bytes: int = 4 * MIB
    """The largest size of a user's message as JSON, with its attachments."""
    accept_client_tools: bool = True
    """Offer the model the tools that a client declares and answers itself."""
