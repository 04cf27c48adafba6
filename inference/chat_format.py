"""Pieces of the Chat Completions format. Agents import this too, so it imports nothing."""

from typing import Any

STATE = "provider_state"
"""Roost's addition to the format: what a provider needs back with a step, as opaque text.

It is a field of an answer, or of a stream's last chunk, and goes back in the assistant's message.
"""
STATE_HEADER = "x-roost-provider-state"
"""A caller that stores the state itself sends this header. For others, the gateway keeps it."""

_CUT_OFF = ("length", "content_filter")


def text_in(delta: dict[str, Any]) -> str:
    """What a message or a delta says, be it an answer, a refusal or the words of its speech."""
    text = delta.get("content") or delta.get("refusal")
    if not text and isinstance(audio := delta.get("audio"), dict):
        text = audio.get("transcript")
    return text if isinstance(text, str) else ""


def reasoning_in(delta: dict[str, Any]) -> str:
    text = delta.get("reasoning_content") or delta.get("reasoning")
    if not text and (details := objects_in(delta, "reasoning_details")):
        text = "".join(str(each.get("text") or each.get("summary") or "") for each in details)
    return text if isinstance(text, str) else ""


def objects_in(delta: dict[str, Any], field: str) -> list[dict[str, Any]]:
    """The objects in a field that should hold a list of them."""
    items = delta.get(field)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def chat_call(id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def is_cut_off(arguments: str, ending: str | None, *, is_last: bool) -> bool:
    """Whether a tool call must not run, because the model did not get to finish it.

    The last call is suspect even if it reads as JSON, since servers repair what was cut off.
    """
    return ending in _CUT_OFF and (ending != "length" or is_last or not arguments.strip())
