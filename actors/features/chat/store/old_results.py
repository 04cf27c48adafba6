"""Shortens the tool results of an old message, for the model only."""

import msgspec

from actors.protocol.ui_messages import Part, UIMessage, is_tool

_KEPT_BYTES = 300
_REST = "\n[The rest of this old result is left out. Call the tool again if you need it.]"


def with_short_results(message: UIMessage) -> UIMessage:
    return message | {"parts": [_short(p) for p in message["parts"] if not call_behind(p)]}


def call_behind(part: Part) -> str | None:
    """If this is a file in a tool's result, the id of that call."""
    about = part.get("providerMetadata") if part["type"] == "file" else None
    return about.get("roost", {}).get("toolCallId") if isinstance(about, dict) else None


def _short(part: Part) -> Part:
    if not is_tool(part) or part["state"] != "output-available":
        return part
    output = part.get("output")
    data = output.encode() if isinstance(output, str) else msgspec.json.encode(output)
    if len(data) <= _KEPT_BYTES + len(_REST):
        return part
    return part | {"output": data[:_KEPT_BYTES].decode(errors="ignore") + _REST}
