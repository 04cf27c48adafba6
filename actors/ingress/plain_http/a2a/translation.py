"""Between A2A's messages and tasks, as JSON, and a chat's."""

import hashlib
import json
from typing import Any

from actors.errors import InvalidInput
from actors.features.chat.clients import wire
from actors.features.chat.following.messages import Answer, StoredReply, status_of
from actors.ingress.plain_http.exchange import as_text, awaiting_approval, calls_in, convert
from actors.protocol.ui_messages import Part, UIMessage, text_of, tool_name

Json = dict[str, Any]

WORKING = "TASK_STATE_WORKING"
INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
TEXT_ARTIFACT = "text"

_DIGEST_MARK = "#a2a-"
_ENDINGS = {
    "completed": "TASK_STATE_COMPLETED",
    "stopped": "TASK_STATE_CANCELED",
    "failed": "TASK_STATE_FAILED",
}
FINAL_STATES = tuple(_ENDINGS.values())
_HOW_TO_ANSWER = (
    'Answer each call with a data part: {"toolCallId": …, "approved": true or false} if it needs '
    'approval, or else {"toolCallId": …, "output": …}.'
)


def user_message(message: Json) -> UIMessage:
    """Its id depends on its parts too, because a chat takes a changed message for an edit."""
    parts = [*map(_read, message["parts"])]
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
    return {"id": f"{message['messageId']}{_DIGEST_MARK}{digest}", "role": "user", "parts": parts}


def answer(message: Json, reply: StoredReply) -> Answer:
    """Plain text can answer a reply's only client call. It never approves anything."""
    result, asked = Answer([], [], reply.id), awaiting_approval(reply.message)
    for part in message["parts"]:
        if isinstance(data := part.get("data"), dict) and "toolCallId" in data:
            if data["toolCallId"] in reply.client_calls:
                result.results.append(convert(data, wire.ToolResult))
            elif any(call["toolCallId"] == data["toolCallId"] for call in asked):
                result.approvals.append(convert(data, wire.ToolApproval))
    text = "\n\n".join(part["text"] for part in message["parts"] if "text" in part)
    if not (result.results or result.approvals):
        if not text or len(reply.client_calls) != 1 or asked:
            raise InvalidInput(f"The message answers no call that is waiting. {_HOW_TO_ANSWER}")
        result.results.append(wire.ToolResult(reply.client_calls[0], text))
    return result


def task(reply: StoredReply, context: str, history_length: int | None = None) -> Json:
    ids, history = {"taskId": reply.id, "contextId": context}, []
    for message, role in ((reply.prompt, "ROLE_USER"), (reply.message, "ROLE_AGENT")):
        if message and (parts := [*filter(None, map(_write, message["parts"]))]):
            id = message["id"].partition(_DIGEST_MARK)[0]
            history.append({"messageId": id, "role": role, "parts": parts, **ids})
    if history_length is not None:
        history = history[-history_length:] if history_length else []
    text = text_of(reply.message) if reply.message else ""
    return {
        "id": reply.id,
        "contextId": context,
        "status": status(reply, context),
        "artifacts": [*([text_artifact(text)] if text else []), *other_artifacts(reply.message)],
        "history": history,
    }


def state_of(reply: StoredReply) -> str:
    if reply.is_queued:
        return WORKING if reply.is_running else "TASK_STATE_SUBMITTED"
    needs_input = reply.client_calls or awaiting_approval(reply.message)
    return _ENDINGS.get(status_of(reply.message), INPUT_REQUIRED if needs_input else WORKING)


def status(reply: StoredReply, context: str) -> Json:
    state, parts = state_of(reply), list[Json]()
    if state == INPUT_REQUIRED:
        parts.append({"text": _HOW_TO_ANSWER})
        for call in calls_in(reply.message):
            needs_approval = call["state"] == "approval-requested"
            if needs_approval or call["toolCallId"] in reply.client_calls:
                about = {"toolCallId": call["toolCallId"], "toolName": tool_name(call)}
                about |= {"input": call.get("input"), "needsApproval": needs_approval}
                parts.append({"data": about})
    elif state == _ENDINGS["failed"] and reply.message:
        parts.append({"text": reply.message["metadata"]["error"]})
    ids = {"messageId": f"{reply.id}-status", "taskId": reply.id, "contextId": context}
    message = {"message": {"role": "ROLE_AGENT", "parts": parts, **ids}} if parts else {}
    return {"state": state, **message}


def text_artifact(text: str) -> Json:
    return {"artifactId": TEXT_ARTIFACT, "parts": [{"text": text}]}


def other_artifacts(message: UIMessage | None) -> list[Json]:
    parts = (_write(each) for each in (message or {}).get("parts", ()) if each["type"] != "text")
    numbered = enumerate(filter(None, parts), 1)
    return [{"artifactId": f"part-{number}", "parts": [part]} for number, part in numbered]


def _read(part: Json) -> Part:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if "data" in part:  # A model is not shown a user's data parts.
        return {"type": "text", "text": as_text(part["data"])}
    if "raw" not in part and "url" not in part:
        raise InvalidInput("A part needs text, data, raw bytes or a URL.")
    kind = part.get("mediaType", "application/octet-stream")
    url = part["url"] if "url" in part else f"data:{kind};base64,{part['raw']}"
    name = {"filename": part["filename"]} if "filename" in part else {}
    return {"type": "file", "mediaType": kind, "url": url, **name}


def _write(part: Part) -> Json | None:
    if part["type"] == "text":
        return {"text": part["text"]}
    if part["type"].startswith("data-"):
        return {"data": part.get("data"), "metadata": {"name": part["type"].removeprefix("data-")}}
    if part["type"] != "file":
        return None
    head, _, data = part["url"].partition(",")
    is_inline = head.startswith("data:") and head.endswith(";base64")
    about = {key: part[key] for key in ("mediaType", "filename") if part.get(key)}
    return about | ({"raw": data} if is_inline else {"url": part["url"]})
