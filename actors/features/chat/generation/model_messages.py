"""Stored messages as pydantic-ai's. Whatever happened to a reply, a model accepts the result."""

import codecs
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
from pydantic_ai.messages import (
    AudioUrl,
    DocumentUrl,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from actors.features.ai.content import file_part, is_text_file
from actors.features.chat.clients.wire import file_bytes
from actors.features.chat.store.context_window import weight
from actors.features.chat.store.old_results import call_behind
from actors.features.tool_results import ResultFile
from actors.protocol.retries import RETRIED_BY
from actors.protocol.ui_messages import Chunk, Part, UIMessage, is_inner_call, is_tool, tool_name
from inference.chat_format import STATE

STATES = "providerState"
"""The key in a reply's metadata of what the provider needs back, by the number of each step."""

_LEFT_OUT = "\n[Part of this is left out, because it is too long.]\n"
_STILL_WAITING = "The call has not run: it is still waiting for approval or an answer."
_STOPPED = "[The user stopped this reply before it began.]"
_SHORTEST_TEXT = 200
_URL_TYPES: dict[str, type[ImageUrl | AudioUrl]] = {"image": ImageUrl, "audio": AudioUrl}

_Outcome = Literal["success", "failed", "denied"]
_Files = dict[str, list[Part]]
"""The files in tools' results, by the id of each call."""


class Rendering:
    """`room` is in bytes. Messages that outweigh it lose the middle of their longest texts."""

    def __init__(self, history: Sequence[UIMessage], reply: UIMessage, room: int) -> None:
        earlier = _without_messages_between_tries(history, reply)
        messages = [_up_to_last_call(each) if _retried_by(each) else each for each in earlier]
        messages.append(_up_to_last_call(reply))
        self.size = sum(map(weight, messages))
        self._messages = messages
        self._longest: int | None = None
        if self.size > room:
            sizes = [weight({"parts": [part]}) for each in messages for part in each["parts"]]
            self._longest, self.size = _fair_share(sizes, room), room

    def model_messages(self, unanswered: Sequence[str] = ()) -> list[ModelMessage]:
        """The calls with the ids in `unanswered` get no result, for pydantic-ai to run them."""
        rendered: list[ModelMessage] = []
        last_note = None
        for message in self._messages:
            if message["role"] == "user":
                rendered.append(ModelRequest([UserPromptPart(self._content(message))]))
                continue
            note = message.get("metadata", {}).get("lateResults")
            if note and note != last_note:  # Each try of a reply has the same note.
                rendered.append(ModelRequest([UserPromptPart(self._fit(str(note)))]))
            last_note = (note or last_note) if _retried_by(message) else None
            states = message.get("metadata", {}).get(STATES, {})
            files = _result_files(message)
            before = len(rendered)
            for number, step in enumerate(_steps(message)):
                rendered += self._step(step, states.get(str(number)), files, unanswered)
            # Or the request that was stopped would read as the first part of the next one.
            if len(rendered) == before and _was_stopped(message):
                rendered.append(ModelResponse([TextPart(_STOPPED)]))
        if not unanswered and not (rendered and isinstance(rendered[-1], ModelRequest)):
            rendered.append(ModelRequest([UserPromptPart("Go on.")]))
        return rendered

    def _step(
        self, parts: list[Part], state: str | None, files: _Files, unanswered: Sequence[str]
    ) -> Iterator[ModelMessage]:
        text = "".join(part["text"] for part in parts if part["type"] == "text")
        calls = [part for part in parts if is_tool(part) and not is_inner_call(part)]
        said: list[Any] = [TextPart(self._fit(text))] if text.strip() else []
        for call in calls:
            arguments = call.get("input") if isinstance(call.get("input"), dict) else {}
            if self._longest and len(msgspec.json.encode(arguments)) > self._longest:
                arguments = arguments if call["toolCallId"] in unanswered else {}
            said.append(ToolCallPart(tool_name(call), arguments, call["toolCallId"]))
        images = [p["url"] for p in parts if p["type"] == "file" and not call_behind(p)]
        if said or (state and images):
            yield response_of(said, state, images)
        if ended := [call for call in calls if call["toolCallId"] not in unanswered]:
            yield ModelRequest([self.returned(call, files) for call in ended])

    def returned(self, call: Part, files: _Files) -> ToolReturnPart:
        outcome, text = result_of(call)
        attached = [self._file(part) for part in files.get(call["toolCallId"], ())]
        content = [self._fit(text), *attached] if attached else self._fit(text)
        return ToolReturnPart(tool_name(call), content, call["toolCallId"], outcome=outcome)

    def _content(self, message: UIMessage) -> str | list[UserContent]:
        parts = [part for part in message["parts"] if part["type"] in ("text", "file")]
        items = [self._fit(p["text"]) if p["type"] == "text" else self._file(p) for p in parts]
        texts = [item for item in items if isinstance(item, str)]
        if len(texts) < len(items):
            return items
        joined = "\n\n".join(texts)
        return joined if joined.strip() else "[An empty message]"

    def _file(self, part: Part) -> UserContent:
        url, kind, name = part["url"], part["mediaType"], part.get("filename") or "with no name"
        if not url.startswith("data:"):
            # The model's server would fetch it, from inside the app's network.
            return f"[The file {name} ({kind}) is at {self._fit(url)}. You cannot open it.]"
        if is_text_file(kind):
            return f"The file {name}:\n{self._fit(_text_in(file_bytes(url)))}"
        if file_part(kind, url)["type"] == "text":
            return f"[The file {name} is of a kind that you cannot read: {kind}.]"
        return _URL_TYPES.get(kind.partition("/")[0], DocumentUrl)(url, media_type=kind)

    def _fit(self, text: str) -> str:
        if self._longest is None or len(data := text.encode()) <= self._longest:
            return text
        half = (self._longest - len(_LEFT_OUT)) // 2
        return (
            data[:half].decode(errors="ignore") + _LEFT_OUT + data[-half:].decode(errors="ignore")
        )


def _retried_by(message: UIMessage) -> str | None:
    return message.get("metadata", {}).get(RETRIED_BY) if message["role"] == "assistant" else None


def _was_stopped(reply: UIMessage) -> bool:
    return reply.get("metadata", {}).get("status") == "stopped" and not _retried_by(reply)


def _up_to_last_call(reply: UIMessage) -> UIMessage:
    """What an unfinished reply has after its last call would read as a finished answer."""
    parts = [part for part in reply["parts"] if not is_inner_call(part)]
    while parts and not (is_tool(parts[-1]) or call_behind(parts[-1])):
        parts.pop()
    return reply | {"parts": parts}


def _without_messages_between_tries(
    history: Sequence[UIMessage], reply: UIMessage
) -> list[UIMessage]:
    """A retry goes on where its first try ended. A reminder since would read as the answer."""
    tries: list[UIMessage] = []
    end, later = len(history), reply
    for position in reversed(range(len(history))):
        if _retried_by(history[position]) == later["id"]:
            end, later = position, history[position]
            tries.append(later)
    return [*history[:end], *reversed(tries)]


def response_of(parts: list[Any], state: str | None, images: list[str]) -> ModelResponse:
    """A step. Its details are the further fields of its message in a request to the gateway."""
    details: dict[str, Any] = {STATE: state} if state else {}
    if state and (drawn := [url for url in images if url.startswith("data:image/")]):
        details["images"] = [{"type": "image_url", "image_url": {"url": url}} for url in drawn]
    return ModelResponse(parts, provider_details=details or None)


def file_chunk(call_id: str, file: ResultFile) -> Chunk:
    """A file in a tool's result is a part of the reply, where clients already show files."""
    about = {"roost": {"toolCallId": call_id}}
    return {
        "type": "file",
        "url": file.url,
        "mediaType": file.media_type,
        "providerMetadata": about,
        **({"filename": file.name} if file.name else {}),
    }


def result_with_files(message: UIMessage, call: Part) -> Any:
    """What the model is told of a call that has ended, if its result has files. Otherwise None."""
    if call["toolCallId"] not in (files := _result_files(message)):
        return None
    return Rendering([], message, sys.maxsize).returned(call, files).content


def _result_files(message: UIMessage) -> _Files:
    files: _Files = {}
    for part in message["parts"]:
        if call_id := call_behind(part):
            files.setdefault(call_id, []).append(part)
    return files


def result_of(call: Part) -> tuple[_Outcome, str]:
    """What the model is told of a call."""
    match call["state"]:
        case "output-available":
            output = call.get("output")
            text = output if isinstance(output, str) else msgspec.json.encode(output).decode()
            return "success", text or "Done."
        case "output-error":
            return "failed", call["errorText"]
        case "output-denied":
            reason = call.get("approval", {}).get("reason", "")
            return "denied", f"The call was denied, and did not run. {reason}".strip()
    return "denied", _STILL_WAITING


def _steps(message: UIMessage) -> list[list[Part]]:
    steps: list[list[Part]] = [[]]
    for part in message["parts"]:
        if part["type"] == "step-start":
            steps.append([])
        else:
            steps[-1].append(part)
    return steps


def _fair_share(sizes: list[int], room: int) -> int:
    """The size to which the largest must be cut for all to fit."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            # Several are cut to a round size, or each step of a reply would cut them all anew.
            share = max(share, _SHORTEST_TEXT)
            is_alone = done == len(sizes) - 1
            return share if is_alone else max(1 << (share.bit_length() - 1), _SHORTEST_TEXT)
        room -= size
    return max(sizes, default=_SHORTEST_TEXT)


def _text_in(data: bytes) -> str:
    """Text files as editors and spreadsheets save them."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
