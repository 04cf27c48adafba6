"""OpenAI's Responses API, without the parts that need responses to be stored."""

import secrets
import time
from contextlib import suppress

import msgspec

from inference.errors import ModelError
from inference.gateway.formats import responses_requests
from inference.gateway.formats.base import Block, Format
from inference.gateway.formats.responses_requests import OfferedTool
from inference.protocol import Json

INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "metadata", "reasoning", "text")),
    **dict.fromkeys(("temperature", "top_p")),
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
}
"""The fields of a request that its response repeats, with their defaults."""


class ResponsesFormat(Format):
    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {"id": f"resp_{secrets.token_hex(12)}", "created_at": int(time.time())}
        self._tools: dict[str, OfferedTool] = {}
        self._sequence = 0

    def to_chat(self, body: Json) -> Json:
        chat, self._tools = responses_requests.to_chat(body)
        for name, default in ECHOED.items():
            self._head[name] = default if body.get(name) is None else body[name]
        return chat

    def begin(self) -> None:
        for stage in ("created", "in_progress"):
            self._emit(stage, response=self._response("in_progress"))

    def open_block(self, block: Block) -> None:
        item = self._item(block, None)
        self._emit("output_item.added", output_index=len(self.written), item=item)
        if block.kind == "text":
            self._emit_in(block, "content_part.added", content_index=0, part=_text("", []))
        elif block.kind == "reasoning":
            self._emit_in(block, "reasoning_summary_part.added", summary_index=0, part=_summary(""))

    def add_to_block(self, block: Block, text: str) -> None:
        if block.kind == "text":
            self._emit_in(block, "output_text.delta", content_index=0, delta=text, logprobs=[])
        elif block.kind == "reasoning":
            self._emit_in(block, "reasoning_summary_text.delta", summary_index=0, delta=text)
        elif block.kind == "call" and not self._tool(block).is_custom:
            self._emit_in(block, "function_call_arguments.delta", delta=text)

    def close_block(self, block: Block) -> Json:
        text = block.text
        item = self._item(block, text)
        if block.kind == "text":
            for at, each in enumerate(item["content"][0]["annotations"]):
                cited = {"content_index": 0, "annotation_index": at, "annotation": each}
                self._emit_in(block, "output_text.annotation.added", **cited)
            self._emit_in(block, "output_text.done", content_index=0, text=text, logprobs=[])
            self._emit_in(block, "content_part.done", content_index=0, part=item["content"][0])
        elif block.kind == "reasoning":
            part = _summary(text)
            self._emit_in(block, "reasoning_summary_text.done", summary_index=0, text=text)
            self._emit_in(block, "reasoning_summary_part.done", summary_index=0, part=part)
        elif block.is_cut_off:
            return item | {"status": "incomplete"}  # Clients run a call as soon as it is done.
        elif item["type"] == "custom_tool_call":
            self._emit_in(block, "custom_tool_call_input.delta", delta=item["input"])
            self._emit_in(block, "custom_tool_call_input.done", input=item["input"])
        elif block.kind == "call":
            self._emit_in(block, "function_call_arguments.done", name=item["name"], arguments=text)
        self._emit("output_item.done", output_index=len(self.written), item=item)
        return item

    def end(self) -> Json:
        reason, used = INCOMPLETE_REASONS.get(self.ending), self.usage
        response = self._response("incomplete" if reason else "completed")
        response["incomplete_details"] = reason and {"reason": reason}
        cached = {
            "cached_tokens": used.cached_tokens,
            "cache_write_tokens": used.cache_write_tokens,
        }
        response["usage"] = {
            "input_tokens": used.input_tokens,
            "input_tokens_details": cached,
            "output_tokens": used.output_tokens,
            "output_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
            "total_tokens": used.input_tokens + used.output_tokens,
        }
        self._emit(response["status"], response=response)
        return response

    def fail(self, error: ModelError) -> None:
        # Some clients look for the failed response, and OpenAI's SDK raises only for the event.
        failure = {"code": "server_error", "message": str(error)}
        self._emit("failed", response=self._response("failed") | {"error": failure})
        event = {"type": "error", "sequence_number": self._sequence, **failure, "param": None}
        self.emit(event | error.to_openai())

    def _emit(self, event: str, **fields: object) -> None:
        self.emit({"type": f"response.{event}", "sequence_number": self._sequence, **fields})
        self._sequence += 1

    def _emit_in(self, block: Block, event: str, **fields: object) -> None:
        self._emit(event, item_id=_item_id(block), output_index=len(self.written), **fields)

    def _response(self, status: str) -> Json:
        rest = {"object": "response", "model": self.model, "status": status, "store": False}
        return {**self._head, **rest, "error": None, "output": list(self.written)}

    def _tool(self, block: Block) -> OfferedTool:
        return self._tools.get(block.name) or OfferedTool(block.name, None, False)

    def _item(self, block: Block, text: str | None) -> Json:
        """With no `text`, the item as it starts."""
        item: Json = {
            "id": _item_id(block),
            "status": "in_progress" if text is None else "completed",
        }
        if block.kind == "text":
            content = [] if text is None else [_text(text, block.citations)]
            return item | {"type": "message", "role": "assistant", "content": content}
        if block.kind == "reasoning":
            return item | {"type": "reasoning", "summary": [] if text is None else [_summary(text)]}
        if block.kind == "image":
            return item | {
                "type": "image_generation_call",
                "result": text and text.partition(",")[2],
            }
        tool = self._tool(block)
        item |= {"call_id": block.id, "name": tool.name}
        if tool.namespace:
            item["namespace"] = tool.namespace
        if not tool.is_custom:
            return item | {"type": "function_call", "arguments": text or ""}
        with suppress(ValueError, KeyError, RecursionError):
            text = msgspec.json.decode(text or "", type=dict[str, str])["input"]
        return item | {"type": "custom_tool_call", "input": text or ""}


def _item_id(block: Block) -> str:
    prefix = {"text": "msg", "reasoning": "rs", "call": "fc", "image": "ig"}[block.kind]
    return f"{prefix}_{block.id}"


def _text(text: str, citations: list[Json]) -> Json:
    usual = {"type": "url_citation", "url": "", "title": "", "start_index": 0, "end_index": 0}
    annotations = [{name: each.get(name) or usual[name] for name in usual} for each in citations]
    return {"type": "output_text", "text": text, "annotations": annotations}


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}
