"""Text that a feature has the model read at a fixed place in the conversation.

New text in the instructions would change the start of the prompt. A note at the newest message
changes nothing that a provider has cached. Notes are not stored in the messages.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from actors.features.tools import marked_methods
from actors.protocol.ui_messages import UIMessage

F = TypeVar("F", bound=Callable[..., Any])


class Note(NamedTuple):
    message_id: str | None
    """The user message that it goes before. If that is not sent, it follows the instructions."""
    text: str


def note_source(method: F) -> F:
    """Mark an async method that gives a reply's notes. It gets the id of the prompt, or None."""
    method._roost_note_source = True  # type: ignore[attr-defined]
    return method


async def gathered(agent: object, prompt_id: str | None) -> list[Note]:
    found: list[Note] = []
    for source in marked_methods(agent, "_roost_note_source"):
        found += await source(prompt_id)
    return found


def placed(notes: list[Note], messages: list[UIMessage]) -> tuple[list[UIMessage], list[str]]:
    """The messages with their notes, and the texts of the other notes."""
    if not notes:
        return messages, []
    parts: dict[str | None, list[Any]] = {m["id"]: [] for m in messages if m["role"] == "user"}
    for note in notes:
        if note.message_id in parts:
            parts[note.message_id].append({"type": "text", "text": note.text})
    with_notes = [m | {"parts": [*parts.get(m["id"], ()), *m["parts"]]} for m in messages]
    return with_notes, [note.text for note in notes if note.message_id not in parts]
