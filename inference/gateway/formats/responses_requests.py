"""A request to OpenAI's Responses API, as a Chat Completions request."""

from typing import NamedTuple

import msgspec

from inference.chat_format import chat_call
from inference.errors import bad_request
from inference.gateway.formats.base import add_message, chat_tool, text_part, unsupported
from inference.protocol import Json

STORED = ("previous_response_id", "conversation", "prompt", "background")
SAME_NAMES = ("temperature", "top_p", "user", "service_tier")
FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
"""A custom tool takes any text. Other models are offered it as a function of one string."""


class OfferedTool(NamedTuple):
    name: str
    namespace: str | None
    is_custom: bool


def to_chat(body: Json) -> tuple[Json, dict[str, OfferedTool]]:
    """Return the request, and its tools by the names under which the model gets them."""
    for name in STORED:
        if body.get(name):
            raise bad_request(
                f"The gateway stores no responses, so it does not take `{name}`. "
                "Send the whole conversation as `input`."
            )
    chat = {name: body.get(name) for name in SAME_NAMES}
    chat["messages"] = _messages(body)
    chat["max_tokens"] = body.get("max_output_tokens")
    chat["reasoning_effort"] = (body.get("reasoning") or {}).get("effort")
    shape = (body.get("text") or {}).get("format") or {"type": "text"}
    if shape["type"] == "json_schema":
        schema = {name: value for name, value in shape.items() if name != "type"}
        chat["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif shape["type"] != "text":
        chat["response_format"] = shape
    offered: dict[str, OfferedTool] = {}
    if tools := _tools(body.get("tools") or [], None, offered):
        chat |= {"tools": tools, "parallel_tool_calls": body.get("parallel_tool_calls")}
        chat["tool_choice"] = _tool_choice(body.get("tool_choice"))
    return chat, offered


def _tools(given: list[Json], namespace: str | None, offered: dict[str, OfferedTool]) -> list[Json]:
    tools = []
    for tool in given:
        kind, about = tool["type"], tool.get("description")
        if kind == "namespace":
            tools += _tools(tool["tools"], tool["name"], offered)
            continue
        if kind not in ("function", "custom"):
            raise unsupported("a tool", kind)
        name = _full_name(tool["name"], namespace)
        offered[name] = OfferedTool(tool["name"], namespace, kind == "custom")
        if grammar := (tool.get("format") or {}).get("definition"):
            about = f"{about or ''}\nThe input must follow this grammar:\n{grammar}"
        schema = FREE_TEXT if kind == "custom" else tool.get("parameters")
        tools.append(chat_tool(name, about, schema, tool.get("strict")))
    return tools


def _full_name(name: str, namespace: str | None) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def _tool_choice(choice: Json | str | None) -> Json | str | None:
    if not isinstance(choice, dict):
        return choice
    if choice["type"] not in ("function", "custom"):
        raise unsupported("a tool_choice", choice["type"])
    return {"type": "function", "function": {"name": choice["name"]}}


def _messages(body: Json) -> list[Json]:
    messages: list[Json] = []
    add_message(messages, "system", _parts(body.get("instructions") or []))
    given = body["input"]
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        match kind := item.get("type") or "message":
            case "message":
                role = "system" if item["role"] == "developer" else item["role"]
                add_message(messages, role, _parts(item["content"]))
            case "function_call" | "custom_tool_call":
                if kind == "function_call":
                    arguments = item["arguments"]
                else:
                    arguments = msgspec.json.encode({"input": item["input"]}).decode()
                name = _full_name(item["name"], item.get("namespace"))
                add_message(
                    messages, "assistant", [], [chat_call(item["call_id"], name, arguments)]
                )
            case "function_call_output" | "custom_tool_call_output":
                result = {"tool_call_id": item["call_id"], "content": _parts(item["output"]) or ""}
                messages.append({"role": "tool", **result})
            case "image_generation_call":
                add_message(messages, "assistant", [text_part("[An image]")])
            case "reasoning":
                pass  # The gateway itself keeps what a provider needs back.
            case _:
                raise unsupported("an item", kind)
    return messages


def _parts(content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)] if content else []
    return list(map(_part, content))


def _part(part: Json) -> Json:
    match kind := part["type"]:
        case "input_text" | "output_text":
            return text_part(part["text"])
        case "refusal":
            return text_part(part["refusal"])
        case "input_audio":
            return part
        case "input_image" if part.get("image_url"):
            detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
        case "input_file" if part.get("file_data"):
            file = {"filename": part.get("filename") or "file", "file_data": part["file_data"]}
            return {"type": "file", "file": file}
        case "input_image" | "input_file":
            raise bad_request("The gateway stores no files. Send the file itself, as a data: URL.")
    raise unsupported("content", kind)
