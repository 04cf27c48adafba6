"""What the formats share: both write an answer as a sequence of blocks, one after another.

A Chat Completions stream may interleave its tool calls. So the first unfinished block is streamed,
and later ones wait for it. A whole answer is written as if it were a stream of one chunk.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from inference.chat_format import is_cut_off, objects_in, reasoning_in, text_in
from inference.errors import ModelError, bad_request
from inference.gateway.counts import Counts
from inference.gateway.records import Usage
from inference.gateway.tool_calls import is_json
from inference.protocol import EngineAnswer, Json
from inference.sse import DONE, EVENT_STREAM, EventParser


@dataclass
class Block:
    kind: Literal["text", "reasoning", "call", "image"]
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """Its text, or a call's arguments, or an image's URL."""
    citations: list[Json] = field(default_factory=list)
    is_cut_off: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Format:
    """Translates one request and its answer."""

    def __init__(self) -> None:
        self.model = ""
        self.ending = "stop"
        self.stop: str | None = None
        """The stop sequence that ended the answer, or "" if the server does not say which."""
        self.usage = Usage()
        self.written: list[Json] = []
        """The finished blocks, in this format."""
        self._blocks: list[Block] = []
        """The unfinished ones."""
        self._sent: int | None = None
        """How many pieces of the first have been sent. None until it has been opened."""
        self._calls: dict[int, Block] = {}
        self._citations: list[Json] = []
        self._parser = EventParser()
        self._events: list[bytes] = []
        self._has_begun = False

    def read_request(self, body: Json) -> Json:
        """Return the request in the Chat Completions format."""
        try:
            chat = self.to_chat(body)
        except KeyError as error:
            raise bad_request(f"The request lacks the field {error}.") from None
        except (TypeError, AttributeError) as error:
            raise bad_request(f"The request has a field of the wrong type: {error}") from None
        self.model = body.get("model") or "default"
        chat |= {"model": body.get("model"), "stream": body.get("stream")}
        if chat["stream"]:
            chat["stream_options"] = {"include_usage": True}
        return {name: value for name, value in chat.items() if value is not None}

    def write_events(self, data: bytes) -> bytes:
        for _, event in self._parser.feed(data):
            if event != DONE:
                self._read(msgspec.json.decode(event), "delta")
        self._advance(is_last=False)
        return self._flush()

    def write_answer(self, answer: EngineAnswer) -> EngineAnswer:
        """Translate a whole answer, or the end of a stream."""
        if answer.content_type != EVENT_STREAM:
            self._read(msgspec.json.decode(answer.body), "message")
            self._advance(is_last=True)
            return EngineAnswer.of(self.end())
        events = self.write_events(answer.body)
        self._advance(is_last=True)
        self.end()
        return EngineAnswer(events + self._flush(), EVENT_STREAM)

    def write_error(self, error: ModelError, *, in_stream: bool) -> bytes:
        if not in_stream:
            return msgspec.json.encode(self.error_body(error))
        self.fail(error)
        return self._flush()

    def emit(self, event: Json) -> None:
        name = event["type"].encode()
        self._events.append(b"event: %s\ndata: %s\n\n" % (name, msgspec.json.encode(event)))

    def to_chat(self, body: Json) -> Json:
        raise NotImplementedError

    def begin(self) -> None:
        raise NotImplementedError

    def open_block(self, block: Block) -> None:
        raise NotImplementedError

    def add_to_block(self, block: Block, text: str) -> None:
        raise NotImplementedError

    def close_block(self, block: Block) -> Json:
        """Return the block as a whole answer holds it."""
        raise NotImplementedError

    def end(self) -> Json:
        """Emit the last events, and return the whole answer."""
        raise NotImplementedError

    def fail(self, error: ModelError) -> None:
        raise NotImplementedError

    def error_body(self, error: ModelError) -> Json:
        return error.to_openai()

    def _flush(self) -> bytes:
        data, self._events = b"".join(self._events), []
        return data

    def _read(self, chunk: Json, field: str) -> None:
        if chunk.get("usage"):
            self.usage = msgspec.convert(chunk["usage"], Counts).usage(1, None) or self.usage
        for choice in (chunk.get("choices") or ())[:1]:
            self.ending = choice.get("finish_reason") or self.ending
            # These are vLLM's and SGLang's fields. A number in them is the id of a token.
            if isinstance(stop := choice.get("stop_reason", choice.get("matched_stop")), str):
                self.stop = stop
            delta = choice.get(field) or {}
            self._add_text("reasoning", reasoning_in(delta))
            self._add_text("text", text_in(delta))
            cited = (each.get("url_citation") for each in objects_in(delta, "annotations"))
            self._citations += [each for each in cited if isinstance(each, dict)]
            for image in objects_in(delta, "images"):
                url = str((image.get("image_url") or {}).get("url"))
                self._blocks.append(Block("image", pieces=[url]))
            for place, piece in enumerate(objects_in(delta, "tool_calls")):
                self._add_call(piece["index"] if field == "delta" else place, piece)

    def _add_text(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if not text:
            return
        if not self._blocks or self._blocks[-1].kind != kind:
            self._blocks.append(Block(kind))
        self._blocks[-1].pieces.append(text)

    def _add_call(self, index: int, piece: Json) -> None:
        if index not in self._calls:
            self._calls[index] = Block("call", piece["id"])
            self._blocks.append(self._calls[index])
        function = piece.get("function") or {}
        self._calls[index].name += function.get("name") or ""
        if arguments := function.get("arguments"):
            self._calls[index].pieces.append(arguments)

    def _advance(self, is_last: bool) -> None:
        if not self._has_begun:
            self._has_begun = True
            self.begin()
        if is_last and self._citations and all(block.kind != "text" for block in self._blocks):
            self._blocks.append(Block("text"))
        while self._blocks:
            block = self._blocks[0]
            is_finished = is_last or len(self._blocks) > 1
            if block.kind == "call":
                is_newest = block is self._calls[max(self._calls)]
                if is_last:
                    block.is_cut_off = is_cut_off(block.text, self.ending, is_last=is_newest)
                else:
                    is_finished = not is_newest and is_json(block.text)
                # A client would run a call with no arguments, so it hears of none until they come.
                if self._sent is None and (block.is_cut_off or not block.text.strip()):
                    if not is_last:
                        return
                    del self._blocks[0]
                    continue
            if self._sent is None:
                self.open_block(block)
            if fresh := "".join(block.pieces[self._sent :]):
                self.add_to_block(block, fresh)
            self._sent = len(block.pieces)
            if not is_finished:
                return
            if block.kind == "text":
                block.citations, self._citations = self._citations, []
            self.written.append(self.close_block(block))
            del self._blocks[0]
            self._sent = None


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def chat_tool(name: str, description: str | None, schema: Json | None, strict: object) -> Json:
    function = {"name": name, "description": description or ""}
    more = {"parameters": schema or {"type": "object", "properties": {}}}
    return {"type": "function", "function": function | more | ({"strict": True} if strict else {})}


def add_message(
    messages: list[Json], role: str, parts: list[Json], calls: Sequence[Json] = ()
) -> None:
    """Add a message, or add to the last if it has this role, since some templates need turns."""
    if not (parts or calls):
        return
    if not messages or messages[-1]["role"] != role:
        messages.append({"role": role, "content": []})
    messages[-1]["content"] += parts
    if calls:
        messages[-1].setdefault("tool_calls", []).extend(calls)


def unsupported(what: str, kind: object) -> ModelError:
    return bad_request(f"The gateway does not take {what} of the type {kind!r:.60}.")
