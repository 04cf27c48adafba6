"""Checks a model's answer on its way to the caller, and collects its text and token counts.

A chunk's bytes are passed on unchanged unless it has to be repaired. The ending of an answer with
tool calls waits for the end of the stream, because only the counts may show that it was cut off.
"""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from inference.errors import bad_answer
from inference.gateway.counts import Counts
from inference.gateway.estimates import billed_requests, estimate
from inference.gateway.provider_state import RelayedState
from inference.gateway.records import Usage
from inference.gateway.tool_calls import ToolCalls
from inference.protocol import EngineAnswer, EngineRequest, Json
from inference.sse import DONE

NORMAL_ENDINGS = {"stop", "tool_calls", "function_call"}
CUT_ENDINGS = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
    "sensitive": "content_filter",
}
BROKEN_ENDINGS = ("error", "abort", "insufficient_system_resource", "network_error")
TEXT_FORMATS = ("text", "srt", "vtt")


class _Message(Struct, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    extra_content: Any = None
    refusal: Any = None
    audio: Any = None
    images: Any = None
    tool_calls: list[Json] | None = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: _Message | None = None
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Body(Struct, gc=False):
    choices: list[_Choice] | None = None
    data: list[msgspec.Raw] | None = None
    text: str | None = None
    usage: Counts | None = None
    service_tier: Any = None
    provider_state: Any = None


@dataclass
class _Answer:
    """What is known of one choice."""

    calls: ToolCalls
    ending: str | None = None
    is_ending_sent: bool = False
    edits: Json = field(default_factory=dict)
    """The fields of its latest message or delta that have been repaired."""


_decoder = msgspec.json.Decoder(_Body)


class AnswerReader:
    """Reads the answer to one attempt. With `new_ids`, tool calls get ids that nobody can guess."""

    def __init__(self, request: EngineRequest, *, translated: bool, new_ids: bool) -> None:
        self._request = request
        self._new_ids = new_ids
        self._wants_usage = bool((request.body.get("stream_options") or {}).get("include_usage"))
        self._counts: Counts | None = None
        self._counts_event: bytes | None = None
        self._tier: Any = None
        self._texts: list[str] = []
        self._reasoning = 0
        self._answers: dict[int, _Answer] = {}
        self._last_chunk = b"{}"
        self._is_done = False
        self._state: str | None = None
        needs_state = not (translated or request.is_plain) and request.body.get("tools")
        self._relayed = RelayedState() if needs_state else None

    @property
    def has_output(self) -> bool:
        return bool(self._texts or self._reasoning)

    @property
    def has_text(self) -> bool:
        return bool(self._texts)

    @property
    def text(self) -> str:
        return "".join(self._texts)

    @property
    def finished_normally(self) -> bool:
        """Whether the model ended by itself, and not at a length limit or a content filter."""
        return NORMAL_ENDINGS.issuperset(answer.ending for answer in self._answers.values())

    @property
    def call_ids(self) -> list[str]:
        return [call.id for answer in self._answers.values() for call in answer.calls.calls]

    def state(self) -> str | None:
        """What the provider needs back with this answer."""
        if self._relayed and 0 in self._answers:
            return self._relayed.encode(self._answers[0].calls.calls)
        return self._state

    def usage(self, unseen_seconds: float = 0) -> Usage:
        requests = billed_requests(self._request)
        counted = self._counts.usage(requests, self._tier) if self._counts else None
        if counted is None and self._request.task not in ("chat", "embed"):
            return Usage(requests=requests)
        if counted and all(answer.ending for answer in self._answers.values()):
            return counted
        # In a broken stream, the provider's last counts miss the tokens that came after them.
        guess = estimate(self._request, len(self.text), self._reasoning, unseen_seconds)
        if counted is None:
            return guess
        output = max(guess.output_tokens, counted.output_tokens)
        dollars = counted.dollars if output == counted.output_tokens else None
        return msgspec.structs.replace(
            counted, output_tokens=output, dollars=dollars, estimated=True
        )

    def read_events(self, batch: list[bytes]) -> list[bytes]:
        """Return the events that the caller should get now."""
        passed = []
        for event in batch:
            if event == DONE:
                self._is_done = True
                continue
            body = self._decode(event)
            if not body.choices:
                self._counts_event = event if body.usage else self._counts_event
                continue
            is_changed = False
            for choice in body.choices:
                is_changed |= self._take(choice, choice.delta, is_whole=False)
            self._last_chunk = event
            passed.append(self._repaired_chunk(event) if is_changed else event)
        return passed

    def end_stream(self) -> list[bytes]:
        """Return the last events. Raise if the stream stopped before the answer was complete."""
        answers = self._answers.values()
        if not answers or not (self._is_done or all(answer.ending for answer in answers)):
            raise bad_answer("broke off its answer")
        events = []
        for index, answer in self._answers.items():
            if answer.is_ending_sent:
                continue
            answer.ending = ending = self._true_ending(answer)
            filled = [
                {"index": call.index, "function": {"arguments": "{}"}}
                for call in answer.calls.without_arguments(ending)
            ]
            last = msgspec.json.decode(self._last_chunk)
            head = {
                name: last[name] for name in ("id", "object", "created", "model") if name in last
            }
            delta = {"tool_calls": filled} if filled else {}
            choice = {"index": index, "delta": delta, "finish_reason": ending}
            events.append(msgspec.json.encode(head | {"choices": [choice]}))
        if self._wants_usage and self._counts_event:
            events.append(self._counts_event)
        return events

    def read_answer(self, answer: EngineAnswer) -> EngineAnswer:
        task = self._request.task
        if task == "speak":
            audible = answer.content_type.startswith(("audio/", "application/octet-stream"))
            if not (answer.body and audible):
                raise bad_answer("sent something that is not audio")
            return answer
        if task == "transcribe" and self._request.body.get("response_format") in TEXT_FORMATS:
            self._texts.append(answer.body.decode(errors="replace"))
            return EngineAnswer(answer.body, "text/plain; charset=utf-8")
        body = self._decode(answer.body)
        if task == "chat":
            return self._choices(body, answer.body)
        if body.text is None if task == "transcribe" else not body.data:
            raise bad_answer("sent an answer with nothing in it")
        self._texts.append(body.text or "")
        return EngineAnswer(answer.body)

    def _choices(self, body: _Body, data: bytes) -> EngineAnswer:
        if not body.choices or any(c.message is None and c.text is None for c in body.choices):
            raise bad_answer("sent an answer with nothing in it")
        is_changed = body.provider_state is not None
        for place, choice in enumerate(body.choices):
            choice.index = place
            is_changed |= self._take(choice, choice.message, is_whole=True)
            self._answers[place].ending = self._true_ending(self._answers[place])
        if not is_changed:
            return EngineAnswer(data)
        value = msgspec.json.decode(data)
        value.pop("provider_state", None)
        for item, answer in zip(value["choices"], self._answers.values(), strict=True):
            item["finish_reason"] = answer.ending
            for call in answer.calls.without_arguments(answer.ending or ""):
                answer.edits["tool_calls"][call.index].setdefault("function", {})["arguments"] = (
                    "{}"
                )
            if answer.edits:
                item["message"] |= answer.edits
        return EngineAnswer.of(value)

    def _decode(self, data: bytes) -> _Body:
        try:
            body = _decoder.decode(data)
        except (ValueError, RecursionError):
            raise bad_answer("sent something that is not in OpenAI's format") from None
        if body.usage:
            self._counts, self._tier = body.usage, body.service_tier
        if isinstance(body.provider_state, str):
            self._state = body.provider_state
        return body

    def _take(self, choice: _Choice, message: _Message | None, is_whole: bool) -> bool:
        """Note what a choice says, and return whether it has to be rewritten."""
        if (answer := self._answers.get(choice.index or 0)) is None:
            answer = self._answers[choice.index or 0] = _Answer(ToolCalls(new_ids=self._new_ids))
        if message is not None:
            self._take_message(answer, message, is_whole)
        elif choice.text:
            self._texts.append(choice.text)
        if not (given := choice.finish_reason):
            return bool(answer.edits)
        if given in BROKEN_ENDINGS:
            raise bad_answer(f"broke off its answer ({given})")
        answer.ending = CUT_ENDINGS.get(given.lower(), given)
        answer.is_ending_sent = not answer.calls.calls
        return bool(answer.edits or answer.calls.calls) or answer.ending != given

    def _take_message(self, answer: _Answer, message: _Message, is_whole: bool) -> None:
        text, reasoning = message.content, message.reasoning or message.reasoning_content
        if isinstance(text, list):
            answer.edits |= _flattened(text)
            text, reasoning = answer.edits["content"], answer.edits.get("reasoning_content")
        if text or (text := message.refusal):
            self._texts.append(str(text))
        elif message.audio or message.images:
            self._texts.append("")
        if reasoning:
            self._reasoning += len(str(reasoning))
        if self._relayed:
            self._relayed.add(msgspec.structs.asdict(message))
        if message.tool_calls:
            try:
                calls = [answer.calls.add(call, is_whole=is_whole) for call in message.tool_calls]
            except (TypeError, ValueError):
                raise bad_answer("sent a tool call that is not in OpenAI's format") from None
            if is_whole or calls != message.tool_calls:
                answer.edits["tool_calls"] = calls
            for function in (call.get("function") or {} for call in calls):
                self._texts.append(f"{function.get('name') or ''}{function.get('arguments') or ''}")

    def _repaired_chunk(self, event: bytes) -> bytes:
        chunk = msgspec.json.decode(event)
        for item in chunk["choices"]:
            answer = self._answers[item.get("index") or 0]
            item["delta"], answer.edits = (item.get("delta") or {}) | answer.edits, {}
            if item.get("finish_reason"):
                item["finish_reason"] = answer.ending if answer.is_ending_sent else None
        return msgspec.json.encode(chunk)

    def _true_ending(self, answer: _Answer) -> str:
        ending, calls = answer.ending, answer.calls.calls
        if not calls or ending in CUT_ENDINGS:
            return ending or "stop"
        # Some servers say "tool_calls" whenever they found one, even in an answer that they cut.
        written = self._counts.completion_tokens if self._counts else None
        longest = self._request.max_tokens
        if written and longest and written >= longest and len(self._answers) == 1:
            return "length"
        if ending and ending in NORMAL_ENDINGS:
            return ending
        is_whole = calls[-1].arguments.strip() or (ending is None and written)
        return "tool_calls" if is_whole else "length"


def _flattened(content: list[Any]) -> Json:
    """Content that came as a list of parts, as Mistral's does, in the usual fields."""
    texts, thoughts, images = [], [], []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind is None or kind in ("text", "refusal"):
            texts.append(str(part.get(kind) or "") if kind else str(part))
        elif kind == "thinking":
            inner = part.get("thinking") or ""
            thoughts.append(_flattened(inner)["content"] if isinstance(inner, list) else str(inner))
        elif kind == "image_url":
            images.append(part)
        else:
            texts.append(f"[The model sent content of the type {kind}, which cannot be shown.]")
    extras = {"reasoning_content": "".join(thoughts), "images": images}
    return {"content": "".join(texts), **{name: each for name, each in extras.items() if each}}
