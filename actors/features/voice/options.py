"""What an app can set on `Voice()`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class VoiceOptions:
    transcribe: Mapping[str, Any] = field(default_factory=dict)
    """Keywords for `self.ai.transcribe`, such as `model` and `language`."""
    speak: Mapping[str, Any] = field(default_factory=dict)
    """Keywords for `self.ai.speak`, such as `model`, `voice` and `speed`."""
    dictation: bool = False
    """The words go only to the client that spoke them, and nothing answers."""
    pause_seconds: float = 0.5
    """A silence this long ends what the user says."""
    idle_seconds: float = 300
    """A call ends when neither side has spoken for this long."""
    instructions: str = (
        "The user is talking to you, and your answer is read aloud. Answer in short, plain "
        "sentences, with no lists, tables or links."
    )
    """They are added to the agent's own while it is in a call."""
    failure_notice: str = "Sorry, something went wrong. Please try again."
    approval_notice: str = "That needs an approval before I can go on."
