"""The AI SDK's UI messages, and how a stream of chunks becomes one.

Deltas are collected and joined only when the message is read, so a reply costs time in proportion
to its length.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import from_json

from actors.errors import InvalidInput

UIMessage = dict[str, Any]
Part = dict[str, Any]
Chunk = dict[str, Any]

OUTER_CALL = "parentToolCallId"
"""The key in a part's `toolMetadata` that names the call within which this one was made."""

_CHUNKS_THAT_ARE_PARTS = frozenset(
    {"file", "reasoning-file", "source-url", "source-document", "custom", "steering-message"}
)
_RESULT_FIELDS = ("output", "errorText", "preliminary")


def text_of(message: UIMessage) -> str:
    """The message's text parts, a paragraph each."""
    return "\n\n".join(p["text"] for p in message["parts"] if p["type"] == "text" and p["text"])


def is_tool(part: Part) -> bool:
    return bool(part["type"] == "dynamic-tool" or part["type"].startswith("tool-"))


def is_inner_call(part: Part) -> bool:
    """Whether a tool made this call. It is shown to people, and not to the model."""
    about = part.get("toolMetadata")
    return isinstance(about, dict) and OUTER_CALL in about


def outer_calls(message: UIMessage) -> set[str]:
    """The ids of the calls that have made inner calls."""
    return {part["toolMetadata"][OUTER_CALL] for part in message["parts"] if is_inner_call(part)}


def tool_name(part: Part) -> str:
    return str(part.get("toolName") or part["type"].removeprefix("tool-"))


def fold(chunks: Iterable[Chunk], message: UIMessage | None = None) -> UIMessage:
    """The message that these chunks make, or make of `message`."""
    builder = MessageBuilder(message)
    for chunk in chunks:
        builder.add(chunk)
    return builder.message


class MessageBuilder:
    """Folds chunks into a new assistant message, or into a copy of one that they continue."""

    def __init__(self, message: UIMessage | None = None) -> None:
        self.finish_reason: str | None = None
        self.error: str | None = None
        self._head: UIMessage = {"id": "", "role": "assistant", **(message or {})}
        self._parts: list[Part] = [dict(part) for part in self._head.pop("parts", [])]
        self._open: dict[tuple[str, str], tuple[Part, list[str]]] = {}
        self._index()

    @property
    def id(self) -> str:
        return str(self._head["id"])

    @property
    def message(self) -> UIMessage:
        """The message so far. Later chunks do not change what this returned."""
        for part, pieces in self._open.values():
            _join(part, pieces)
        return {**self._head, "parts": [dict(part) for part in self._parts]}

    def add(self, chunk: Chunk) -> None:
        """Raises `InvalidInput` if the chunk lacks a field, or refers to what never started.

        Chunks of unknown types are passed over.
        """
        try:
            self._add(chunk["type"], chunk)
        except KeyError as missing:
            raise InvalidInput(
                f"A {chunk.get('type')} chunk needs {missing}, which is missing or never started."
            ) from None

    def update_call(self, call_id: str, fields: Mapping[str, Any]) -> None:
        """Set what no chunk can carry, such as who decided an approval."""
        self._tools[call_id].update(fields)

    def close(self) -> None:
        """End the parts that are still streaming, as when a reply is stopped."""
        for key in list(self._open):
            self._close(*key)

    def _add(self, kind: str, chunk: Chunk) -> None:
        family, _, stage = kind.partition("-")
        if kind in _CHUNKS_THAT_ARE_PARTS:
            self._parts.append(dict(chunk))
        elif family in ("text", "reasoning"):
            self._add_text(family, stage, chunk)
        elif family == "tool":
            self._add_tool(stage, chunk)
        elif family == "data":
            self._add_data(chunk)
        elif kind == "start-step":
            self._parts.append({"type": "step-start"})
            self._step_tools.clear()
        elif kind == "reset-step":
            self._reset_step()
        elif kind == "error":
            self.error = chunk["errorText"]
        elif kind in ("start", "message-metadata", "finish"):
            self._head["id"] = chunk.get("messageId") or self.id
            self.finish_reason = chunk.get("finishReason") or self.finish_reason
            if (metadata := chunk.get("messageMetadata")) is not None:
                self._head["metadata"] = _merged(self._head.get("metadata"), metadata)

    def _add_text(self, family: str, stage: str, chunk: Chunk) -> None:
        key = (family, chunk["id"])
        if stage == "start":
            part: Part = {"type": family, "text": "", "state": "streaming"}
            if family == "reasoning":
                part["id"] = chunk["id"]
            self._close(*key)
            self._parts.append(part)
            self._open[key] = (part, [])
        part, pieces = self._open[key]
        _copy(chunk, part, "providerMetadata", "citations")
        if stage == "delta":
            pieces.append(chunk["delta"])
        elif stage == "end":
            self._close(*key)

    def _add_tool(self, stage: str, chunk: Chunk) -> None:
        if stage == "input-delta":
            self._open["tool", chunk["toolCallId"]][1].append(chunk["inputTextDelta"])
        elif stage in ("input-start", "input-available", "input-error"):
            self._add_tool_input(stage, chunk)
        elif stage == "approval-request":
            part = self._tools[chunk["toolCallId"]]
            part.update(state="approval-requested", approval=_approval_request(chunk))
        elif stage == "approval-response":
            asked = {p["approval"]["id"]: p for p in self._tools.values() if "approval" in p}
            part = asked[chunk["approvalId"]]
            approval = {**part["approval"], "approved": chunk["approved"]}
            _copy(chunk, approval, "reason")
            part.update(state="approval-responded", approval=approval)
        elif stage in ("output-available", "output-error", "output-denied"):
            _set_tool_state(self._tools[chunk["toolCallId"]], stage, chunk)

    def _add_tool_input(self, stage: str, chunk: Chunk) -> None:
        call_id, name = chunk["toolCallId"], chunk["toolName"]
        # Some models number their calls afresh in each step.
        part = self._step_tools.get(call_id)
        if part is None:
            part = {"type": f"tool-{name}", "toolCallId": call_id}
            if chunk.get("dynamic"):
                part.update(type="dynamic-tool", toolName=name)
            self._parts.append(part)
            self._tools[call_id] = self._step_tools[call_id] = part
        self._open.pop(("tool", call_id), None)
        if stage == "input-start":
            self._open["tool", call_id] = (part, [])
        else:
            part["input"] = chunk.get("input")
        states = {"input-start": "input-streaming", "input-error": "output-error"}
        _set_tool_state(part, states.get(stage, stage), chunk)

    def _add_data(self, chunk: Chunk) -> None:
        if chunk.get("transient"):
            return
        key = (chunk["type"], chunk.get("id"))
        if key[1] is not None and key in self._data:
            self._data[key]["data"] = chunk["data"]
        else:
            self._data[key] = dict(chunk)
            self._parts.append(self._data[key])

    def _close(self, family: str, part_id: str) -> None:
        if opened := self._open.pop((family, part_id), None):
            _join(*opened)
            if family != "tool":
                opened[0]["state"] = "done"

    def _reset_step(self) -> None:
        self.close()
        while self._parts and self._parts[-1]["type"] != "step-start":
            self._parts.pop()
        self._index()

    def _index(self) -> None:
        self._tools = {part["toolCallId"]: part for part in self._parts if is_tool(part)}
        self._data = {(p["type"], p.get("id")): p for p in self._parts if "data" in p}
        self._step_tools: dict[str, Part] = {}
        for part in reversed(self._parts):
            if part["type"] == "step-start":
                break
            if is_tool(part):
                self._step_tools[part["toolCallId"]] = part


def _join(part: Part, pieces: list[str]) -> None:
    pieces[:] = ["".join(pieces)]
    if not is_tool(part):
        part["text"] = pieces[0]
        return
    try:
        part["input"] = from_json(pieces[0], allow_partial="trailing-strings", allow_inf_nan=False)
    except ValueError:
        part.pop("input", None)


def _set_tool_state(part: Part, state: str, chunk: Chunk) -> None:
    part["state"] = state
    for field in _RESULT_FIELDS:
        part.pop(field, None)
    _copy(chunk, part, *_RESULT_FIELDS, "title", "providerExecuted", "toolMetadata")
    if state == "output-available":
        part["output"] = chunk.get("output")
    if chunk.get("providerMetadata") is not None:
        stage = "result" if state.startswith("output") else "call"
        part[f"{stage}ProviderMetadata"] = chunk["providerMetadata"]


def _approval_request(chunk: Chunk) -> dict[str, Any]:
    approval = {"id": chunk["approvalId"]}
    _copy(chunk, approval, "isAutomatic", "signature", "inputSchemaInput")
    renamed = {"descriptor": chunk.get("approvalDescriptor"), "requestReason": chunk.get("reason")}
    _copy(renamed, approval, *renamed)
    return approval


def _copy(source: Mapping[str, Any], target: dict[str, Any], *fields: str) -> None:
    for field in fields:
        if source.get(field) is not None:
            target[field] = source[field]


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
