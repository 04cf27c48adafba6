"""Fits a request from an agent, or from another format, to what Chat Completions servers take."""

import hashlib
from dataclasses import replace

from inference.gateway.provider_state import with_relayed_state
from inference.protocol import EngineRequest, Json

_LONGEST_USER = 64
"""Some servers refuse a longer `user`. Anthropic's API takes 512 characters."""


def for_chat_server(request: EngineRequest) -> EngineRequest:
    messages: list[Json] = []
    files: list[Json] = []
    for place, message in enumerate(request.body["messages"]):
        if files and message["role"] != "tool":
            messages.append({"role": "user", "content": files})
            files = []
        if state := request.states.get(place):
            message = with_relayed_state(message, state)
        if "images" in message:
            message = {name: value for name, value in message.items() if name != "images"}
        if isinstance(content := message.get("content"), list):
            if message["role"] == "tool":
                # A result can hold only text there, so its files follow the step's last result.
                if attached := [part for part in content if part.get("type") != "text"]:
                    label = f"The result of the tool call {message.get('tool_call_id')} includes:"
                    files += [{"type": "text", "text": label}, *attached]
                text = _text_of(content) or "The result is in the next message."
                message = message | {"content": text}
            elif request.translated_from:
                message = message | {"content": _without_marks(content)}
        messages.append(message)
    if files:
        messages.append({"role": "user", "content": files})
    body: Json = request.body | {"messages": messages}
    if request.translated_from and len(body.get("user") or "") > _LONGEST_USER:
        body["user"] = hashlib.sha256(body["user"].encode()).hexdigest()
    return replace(request, body=body, states={})


def _text_of(content: list[Json]) -> str:
    return "\n\n".join(str(part.get("text")) for part in content if part.get("type") == "text")


def _without_marks(content: list[Json]) -> str | list[Json]:
    """Drop Anthropic's marks for caching. Text alone becomes a string, as all templates expect."""
    if all(part["type"] == "text" for part in content):
        return _text_of(content)
    return [{k: value for k, value in part.items() if k != "cache_control"} for part in content]
