"""pydantic-ai's responses and stream events as Chat Completions answers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from pydantic_ai import messages as parts
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_jsonable_python

from inference.chat_format import STATE, chat_call
from inference.engines.chunks import ChatWriter, usage
from inference.engines.provider.state import state_of
from inference.errors import ModelError, bad_answer
from inference.protocol import EngineAnswer, EngineRequest, Json
from inference.settings import SdkModel

_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_BROKEN_ENDINGS = ("schema_enforcement_failed",)
"""Anthropic says to discard such an answer, and not to run its tool calls."""


@dataclass
class _SentCall:
    index: int
    name: str
    arguments: list[str]


class AnswerWriter:
    def __init__(self, settings: SdkModel, request: EngineRequest) -> None:
        self._writer = ChatWriter(settings.model)
        # pydantic-ai would charge OpenAI's prices for any server that speaks its API.
        self._has_list_price = settings.engine != "openai" or settings.at_provider
        self._wants_json = (request.body.get("response_format") or {}).get("type", "text") != "text"
        stops = request.body.get("stop") or ""
        self._only_stop = stops if isinstance(stops, str) else stops[0] if len(stops) == 1 else ""
        self._sent: dict[int, int] = {}
        """How many characters of each text or thought have been sent, by the part's place."""
        self._calls: dict[int, _SentCall] = {}
        self._last_thought: int | None = None
        self._prompt_is_counted = False

    def whole(self, response: parts.ModelResponse) -> EngineAnswer:
        if not (response.parts or response.finish_reason):
            raise bad_answer("sent an answer with nothing in it")
        ending = _ending(response)
        text = "".join(p.content for p in response.parts if isinstance(p, parts.TextPart))
        # A model that can only be asked for JSON in words tends to put it in a code block.
        if self._wants_json and (fenced := _FENCED.fullmatch(text)):
            text = fenced[1]
        message: Json = {"content": text or None, **_extras(response)}
        thoughts = [p.content for p in response.parts if isinstance(p, parts.ThinkingPart)]
        if any(thoughts):
            message["reasoning_content"] = "\n\n".join(filter(None, thoughts))
        if calls := response.tool_calls:
            message["tool_calls"] = [_call(call, _arguments(call)) for call in calls]
        state = {STATE: text} if (text := state_of(response) or "") else {}
        return self._writer.whole(
            message, ending, self._counts(response), self._stop(response), **state
        )

    def start(self) -> bytes:
        return self._writer.delta({"role": "assistant", "content": ""})

    def read(self, event: parts.ModelResponseStreamEvent, so_far: RequestUsage) -> list[bytes]:
        deltas: list[Json] = []
        if isinstance(event, parts.PartStartEvent):
            deltas += self._unsent(event.index, event.part, is_final=False)
        elif isinstance(event, parts.PartDeltaEvent):
            deltas += self._addition(event.index, event.delta)
        chunks = list(map(self._writer.delta, deltas))
        # If the stream breaks or is abandoned, the prompt is still charged at its real size.
        if not self._prompt_is_counted and so_far.input_tokens:
            self._prompt_is_counted = True
            chunks.append(self._writer.counts(_tokens(so_far)))
        return chunks

    def counts(self, response: parts.ModelResponse) -> list[bytes]:
        return [self._writer.counts(counts)] if (counts := self._counts(response)) else []

    def end(self, response: parts.ModelResponse) -> list[bytes]:
        if response.state == "incomplete" or not (
            response.finish_reason or (response.provider_details or {}).get("finish_reason")
        ):
            raise bad_answer("broke off its answer")
        ending = _ending(response)
        deltas = [
            delta
            for place, part in enumerate(response.parts)
            for delta in self._unsent(place, part, is_final=True)
        ]
        last = self._writer.delta(_extras(response), ending, self._stop(response))
        chunks = [*map(self._writer.delta, deltas), last]
        if state := state_of(response):
            chunks.append(msgspec.json.encode({STATE: state}))
        return chunks

    def _addition(self, place: int, delta: parts.ModelResponsePartDelta) -> Iterator[Json]:
        if isinstance(delta, parts.TextPartDelta | parts.ThinkingPartDelta):
            is_thought = isinstance(delta, parts.ThinkingPartDelta)
            yield from self._words(place, delta.content_delta or "", is_thought)
        elif (
            isinstance(delta, parts.ToolCallPartDelta)
            and isinstance(delta.args_delta, str)
            and place in self._calls
        ):
            yield from _more_arguments(self._calls[place], delta.args_delta)

    def _unsent(self, place: int, part: parts.ModelResponsePart, is_final: bool) -> Iterator[Json]:
        """What a part holds beyond what has been sent. A part can be started more than once."""
        if isinstance(part, parts.TextPart | parts.ThinkingPart):
            rest = part.content[self._sent.get(place, 0) :]
            yield from self._words(place, rest, isinstance(part, parts.ThinkingPart))
        elif isinstance(part, parts.ToolCallPart):
            if place not in self._calls:
                self._calls[place] = _SentCall(len(self._calls), part.tool_name, [])
                yield {"tool_calls": [{"index": self._calls[place].index, **_call(part, "")}]}
            call = self._calls[place]
            # Arguments that come as an object can still gain fields.
            if is_final or isinstance(part.args, str):
                sent, arguments = "".join(call.arguments), _arguments(part)
                if arguments.startswith(sent) and part.tool_name == call.name:
                    yield from _more_arguments(call, arguments[len(sent) :])
                elif is_final:
                    raise bad_answer("changed a tool call after sending it")

    def _words(self, place: int, text: str, is_thought: bool) -> Iterator[Json]:
        if not text:
            return
        self._sent[place] = self._sent.get(place, 0) + len(text)
        if is_thought:
            gap = "" if self._last_thought in (None, place) else "\n\n"
            self._last_thought = place
            yield {"reasoning_content": gap + text}
        else:
            yield {"content": text}

    def _stop(self, response: parts.ModelResponse) -> str | None:
        """pydantic-ai passes on that a stop sequence ended the answer, but not which."""
        given = (response.provider_details or {}).get("finish_reason")
        return self._only_stop if given == "stop_sequence" else None

    def _counts(self, response: parts.ModelResponse) -> Json | None:
        if response.usage.unmeasured_requests or not response.usage.total_tokens:
            return None
        cost = response.usage.cost
        if cost is None and self._has_list_price:
            with suppress(LookupError, ValueError):
                cost = response.cost().total_price
        return _tokens(response.usage) | ({} if cost is None else {"cost": float(cost)})


def _tokens(used: RequestUsage) -> Json:
    counts = usage(used.input_tokens, used.output_tokens, used.cache_read_tokens)
    counts["prompt_tokens_details"]["cache_write_tokens"] = used.cache_write_tokens
    return counts | {
        "completion_tokens_details": {"reasoning_tokens": used.output_reasoning_tokens}
    }


def _ending(response: parts.ModelResponse) -> str:
    given = (response.provider_details or {}).get("finish_reason")
    if response.finish_reason == "error" or given in _BROKEN_ENDINGS:
        text = f"The model could not finish its answer: {given or 'it gave no reason'}."
        raise ModelError(text, code="bad_answer", transient=True)
    if response.finish_reason in ("length", "content_filter"):
        return response.finish_reason
    if response.state == "suspended" or (given and not response.finish_reason):
        return "length"
    return "tool_calls" if response.tool_calls else "stop"


def _call(call: parts.ToolCallPart, arguments: str) -> Json:
    return chat_call(call.tool_call_id, call.tool_name, arguments)


def _arguments(call: parts.ToolCallPart) -> str:
    """None stays blank, for the gateway to tell a call with none from one that was cut off."""
    return call.args if isinstance(call.args, str) else call.args_as_json_str() if call.args else ""


def _more_arguments(call: _SentCall, text: str) -> Iterator[Json]:
    if text:
        call.arguments.append(text)
        yield {"tool_calls": [{"index": call.index, "function": {"arguments": text}}]}


def _extras(response: parts.ModelResponse) -> Json:
    """All that a message holds besides its text, reasoning and calls."""
    found = {
        "refusal": (response.provider_details or {}).get("refusal"),
        "annotations": list(_annotations(response)),
        "images": [{"type": "image_url", "image_url": {"url": f.data_uri}} for f in response.files],
        "provider_tools": [
            {
                "name": call.tool_name,
                "input": call.args_as_dict(),
                "output": to_jsonable_python(result.content, bytes_mode="base64", fallback=str),
            }
            for call, result in response.native_tool_calls
        ],
    }
    return {name: value for name, value in found.items() if value}


def _annotations(response: parts.ModelResponse) -> Iterator[Json]:
    start = 0
    for part in response.parts:
        if not isinstance(part, parts.TextPart):
            continue
        for citation in part.citations or ():
            anchor = citation.anchor
            first, last = (anchor.start, anchor.end) if anchor else (0, len(part.content))
            span = {"start_index": start + first, "end_index": start + last}
            for source in citation.sources:
                about = {"title": source.title or "", **span}
                if isinstance(source, parts.WebCitationSource):
                    yield {"type": "url_citation", "url_citation": {"url": source.url, **about}}
                else:
                    yield {"type": "file_citation", "file_citation": about}
        start += len(part.content)
