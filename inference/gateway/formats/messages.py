"""Anthropic's Messages API."""

import secrets

import msgspec

from inference.chat_format import chat_call
from inference.errors import ModelError, bad_request
from inference.gateway.formats.base import (
    Block,
    Format,
    add_message,
    chat_tool,
    text_part,
    unsupported,
)
from inference.protocol import Json

TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
ERROR_TYPES = {404: "not_found_error", 413: "request_too_large", 504: "timeout_error"}
NO_IMAGES = "[The model made an image, which this API cannot carry.]"
THINKING_BLOCKS = ("thinking", "redacted_thinking")
"""These are skipped in a request. The gateway itself keeps what a provider needs back."""


class MessagesFormat(Format):
    def __init__(self) -> None:
        super().__init__()
        self._id = f"msg_{secrets.token_hex(12)}"
        self._stops: list[str] = []

    def to_chat(self, body: Json) -> Json:
        for name in ("mcp_servers", "container"):
            if body.get(name):
                raise bad_request(f"The gateway does not take `{name}`.")
        self._stops = list(body.get("stop_sequences") or ())
        output = body.get("output_config") or {}
        chat = {
            **{name: body.get(name) for name in ("max_tokens", "temperature", "top_p", "top_k")},
            **_tools(body),
            "messages": _messages(body),
            "stop": body.get("stop_sequences") or None,
            "user": (body.get("metadata") or {}).get("user_id"),
            "reasoning_effort": _effort(body.get("thinking") or {}, output.get("effort")),
        }
        if shape := output.get("format"):
            schema = {"name": "output", "schema": shape["schema"]}
            chat["response_format"] = {"type": "json_schema", "json_schema": schema}
        return chat

    def begin(self) -> None:
        self.emit({"type": "message_start", "message": self._message([])})

    def open_block(self, block: Block) -> None:
        empty = _content(Block(block.kind, block.id, block.name))
        if block.kind == "image":
            empty = text_part("")
        self._emit_for_block("start", content_block=empty)

    def add_to_block(self, block: Block, text: str) -> None:
        deltas = {
            "text": {"type": "text_delta", "text": text},
            "image": {"type": "text_delta", "text": NO_IMAGES},
            "reasoning": {"type": "thinking_delta", "thinking": text},
            "call": {"type": "input_json_delta", "partial_json": text},
        }
        self._emit_for_block("delta", delta=deltas[block.kind])

    def close_block(self, block: Block) -> Json:
        content = _content(block)
        for citation in content.get("citations", ()):
            self._emit_for_block("delta", delta={"type": "citations_delta", "citation": citation})
        # Clients run a call as soon as its block stops.
        if not block.is_cut_off:
            self._emit_for_block("stop")
        return content

    def end(self) -> Json:
        has_calls = any(block["type"] == "tool_use" for block in self.written)
        reason = STOP_REASONS.get(self.ending, "tool_use" if has_calls else "end_turn")
        delta = {"stop_reason": reason, "stop_sequence": None}
        if reason == "end_turn" and self._stops and self.stop in ("", *self._stops):
            delta = {"stop_reason": "stop_sequence", "stop_sequence": self.stop or None}
        message = self._message(self.written) | delta
        self.emit({"type": "message_delta", "delta": delta, "usage": message["usage"]})
        self.emit({"type": "message_stop"})
        return message

    def fail(self, error: ModelError) -> None:
        self.emit(self.error_body(error))

    def error_body(self, error: ModelError) -> Json:
        kind = ERROR_TYPES.get(error.status) or error.to_openai()["error"]["type"]
        return {"type": "error", "error": {"type": kind, "message": str(error)}}

    def _emit_for_block(self, stage: str, **fields: Json) -> None:
        self.emit({"type": f"content_block_{stage}", "index": len(self.written), **fields})

    def _message(self, content: list[Json]) -> Json:
        used = self.usage
        # Anthropic counts cached tokens beside the prompt's; OpenAI, among them.
        counts = {
            "input_tokens": used.input_tokens - used.cached_tokens - used.cache_write_tokens,
            "cache_read_input_tokens": used.cached_tokens,
            "cache_creation_input_tokens": used.cache_write_tokens,
            "output_tokens": used.output_tokens,
        }
        head = {"id": self._id, "type": "message", "role": "assistant", "model": self.model}
        ending = {"stop_reason": None, "stop_sequence": None}
        return {**head, "content": content, **ending, "usage": counts}


def _content(block: Block) -> Json:
    match block.kind:
        case "reasoning":
            return {"type": "thinking", "thinking": block.text, "signature": ""}
        case "image":
            return text_part(NO_IMAGES)
        case "call":
            try:
                given = msgspec.json.decode(block.text or "{}", type=Json)
            except (ValueError, RecursionError):
                given = {"invalid_json": block.text}
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": given}
    citations = [
        {
            "type": "web_search_result_location",
            **{name: each.get(name) or "" for name in ("url", "title")},
            "cited_text": each.get("content") or "",
            "encrypted_index": "",
        }
        for each in block.citations
    ]
    return text_part(block.text) | ({"citations": citations} if citations else {})


def _messages(body: Json) -> list[Json]:
    messages: list[Json] = []
    add_message(messages, "system", _parts(body.get("system") or [], with_marks=True))
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        blocks = [text_part(content)] if isinstance(content, str) else content
        calls, others = [], []
        for block in blocks:
            if block["type"] == "tool_use":
                arguments = msgspec.json.encode(block["input"]).decode()
                calls.append(chat_call(block["id"], block["name"], arguments))
            elif block["type"] == "tool_result":
                parts = _parts(block.get("content") or [])
                parts = [text_part("The call failed."), *parts] if block.get("is_error") else parts
                result = {"tool_call_id": block["tool_use_id"], "content": parts or ""}
                messages.append({"role": "tool", **result})
            elif block["type"] not in THINKING_BLOCKS:
                others.append(block)
        add_message(messages, role, _parts(others, with_marks=True), calls)
    return messages


def _parts(content: str | list[Json], with_marks: bool = False) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)]
    found = []
    for block in content:
        found += _parts_of(block)
        if with_marks and found and block.get("cache_control"):
            found[-1]["cache_control"] = block["cache_control"]
    return found


def _parts_of(block: Json) -> list[Json]:
    kind = block["type"]
    if kind == "text":
        return [text_part(block["text"])]
    if kind == "search_result":
        return [text_part(f"{block['title']} ({block['source']})"), *_parts(block["content"])]
    if kind not in ("image", "document"):
        raise unsupported("content", kind)
    source = block["source"]
    about = [text_part(block[name]) for name in ("title", "context") if block.get(name)]
    if source["type"] in ("text", "content"):
        return about + _parts(source["data" if source["type"] == "text" else "content"])
    if source["type"] == "base64":
        url = f"data:{source['media_type']};base64,{source['data']}"
    elif source["type"] == "url" and kind == "image":
        url = source["url"]
    else:
        raise unsupported(f"a source for a {kind}", source["type"])
    if kind == "image":
        return [{"type": "image_url", "image_url": {"url": url}}]
    return [*about, {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}]


def _tools(body: Json) -> Json:
    tools = []
    for tool in body.get("tools") or ():
        if (kind := tool.get("type") or "custom") != "custom":
            raise unsupported("a tool", kind)
        about = (tool.get("description"), tool["input_schema"], tool.get("strict"))
        tools.append(chat_tool(tool["name"], *about))
    if not tools:
        return {}
    chat: Json = {"tools": tools}
    if choice := body.get("tool_choice"):
        if choice["type"] == "tool":
            chat["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        elif choice["type"] in TOOL_CHOICES:
            chat["tool_choice"] = TOOL_CHOICES[choice["type"]]
        else:
            raise unsupported("a tool_choice", choice["type"])
        if choice.get("disable_parallel_tool_use"):
            chat["parallel_tool_calls"] = False
    return chat


def _effort(thinking: Json, effort: str | None) -> str | None:
    """Other models take an effort, and not a budget of tokens."""
    if effort or thinking.get("type") in (None, "disabled"):
        return effort
    budget = thinking.get("budget_tokens") or 10_000
    return "low" if budget < 4096 else "medium" if budget < 16_000 else "high"
