"""A Chat Completions request as pydantic-ai's messages, settings and parameters.

What would change the answer and cannot be carried over is refused. Hints that the model lacks,
such as a temperature or an effort, are left to pydantic-ai, which drops or fits them.
"""

import base64
import mimetypes
from typing import Any, cast

import msgspec
from pydantic_ai import messages as parts
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from inference.chat_format import objects_in
from inference.engines.provider.state import restored
from inference.errors import bad_request
from inference.protocol import CHAT, EngineRequest, Json
from inference.settings import SdkModel

ModelInput = tuple[list[parts.ModelMessage], ModelSettings, ModelRequestParameters]

UNSUPPORTED = ("logprobs", "audio", "functions", "web_search_options")
SAME_NAMES = (
    *("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "service_tier"),
)
RENAMED = {
    "thinking": "anthropic_thinking",
    "verbosity": "openai_text_verbosity",
    "prompt_cache_key": "openai_prompt_cache_key",
    "safety_identifier": "openai_safety_identifier",
}
EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
UNIONS = ("anyOf", "oneOf", "allOf")
_SYSTEM_ROLES = ("system", "developer")


def to_model_input(
    request: EngineRequest, model: Model, settings: SdkModel, *, may_force: bool
) -> ModelInput:
    body = request.body
    hint = ' Set api = "chat" for it.' if settings.engine == "openai" else ""
    if request.route != CHAT:
        raise bad_request(f"This model does not answer /v1/{request.route}.{hint}")
    for name in UNSUPPORTED:
        if body.get(name):
            raise bad_request(f"This model does not take `{name}`.{hint}")
    if (body.get("n") or 1) > 1:
        raise bad_request(f"This model gives one answer, so `n` must be 1.{hint}")
    try:
        conversation = _Conversation(request)
        chosen = _settings(request, settings, conversation.cache_ttl)
        parameters = ModelRequestParameters(instruction_parts=conversation.instructions)
        _offer_tools(body, chosen, parameters, may_force)
        _ask_for_output(body, model, parameters)
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise bad_request(f"The request is not in OpenAI's format: {error!r:.200}") from None
    messages = model.prepare_messages(conversation.messages, parameters)
    return messages, cast(ModelSettings, chosen), parameters


class _Conversation:
    def __init__(self, request: EngineRequest) -> None:
        self.instructions: list[parts.InstructionPart] = []
        self.messages: list[parts.ModelMessage] = []
        self._calls: dict[str, parts.ToolCallPart] = {}
        """By the caller's id, which may differ from the one that the provider gave."""
        given = request.body["messages"]
        marks = [p.get("cache_control") or {} for m in given for p in objects_in(m, "content")]
        # Anthropic refuses a longer lifetime after a shorter one, so all marks get the same.
        self.cache_ttl: Any = "1h" if any(mark.get("ttl") == "1h" for mark in marks) else "5m"
        for place, message in enumerate(given):
            if message["role"] == "assistant":
                self._add_step(message, request.states.get(place))
            elif message["role"] in _SYSTEM_ROLES and not self.messages:
                self.instructions.append(parts.InstructionPart(_text_of(message)))
            else:
                self._add(self._request_part(message))

    def _add(self, part: parts.ModelRequestPart) -> None:
        if self.messages and isinstance(last := self.messages[-1], parts.ModelRequest):
            last.parts = [*last.parts, part]
        else:
            self.messages.append(parts.ModelRequest([part]))

    def _add_step(self, message: Json, state: str | None) -> None:
        given = message.get("tool_calls") or ()
        calls = [
            parts.ToolCallPart(call["function"]["name"], _arguments(call["function"]), call["id"])
            for call in given
        ]
        files = [_inline(each["image_url"]["url"]) for each in objects_in(message, "images")]
        response, calls = restored(state, _text_of(message), calls, files)
        self._calls |= {call["id"]: part for call, part in zip(given, calls, strict=True)}
        if response.parts:
            self.messages.append(response)

    def _request_part(self, message: Json) -> parts.ModelRequestPart:
        role, content = message["role"], message.get("content") or ""
        if role in _SYSTEM_ROLES:
            return parts.SystemPromptPart(_text_of(message))
        items: list[parts.UserContent] = []
        for part in objects_in(message, "content"):
            items.append(_content(part))
            if role == "user" and part.get("cache_control"):
                items.append(parts.CachePoint(ttl=self.cache_ttl))
        if role == "user":
            return parts.UserPromptPart(items or content)
        if role != "tool":
            raise bad_request(f"A message cannot have the role {role!r:.50}.")
        if not (call := self._calls.get(message["tool_call_id"])):
            raise bad_request(f"The tool result {message['tool_call_id']!r:.100} answers no call.")
        result = _text_of(message) if all(isinstance(item, str) for item in items) else items
        return parts.ToolReturnPart(call.tool_name, result, call.tool_call_id)


def _text_of(message: Json) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    if other := next((p["type"] for p in content if p["type"] not in ("text", "refusal")), None):
        raise bad_request(f"A message of the role {message['role']} cannot hold {other!r:.50}.")
    return "\n\n".join(part[part["type"]] for part in content)


def _content(part: Json) -> parts.UserContent:
    match part["type"]:
        case "text" | "refusal" as kind:
            return str(part[kind])
        case "image_url":
            image = part["image_url"]
            detail = {"detail": image["detail"]} if image.get("detail") else None
            if image["url"].startswith(("https://", "http://")):
                kind = mimetypes.guess_type(image["url"].partition("?")[0])[0] or "image/jpeg"
                return parts.ImageUrl(image["url"], media_type=kind, vendor_metadata=detail)
            inline = _inline(image["url"])
            inline.vendor_metadata = detail
            return inline
        case "input_audio":
            audio = part["input_audio"]
            kind = "audio/mpeg" if audio["format"] == "mp3" else f"audio/{audio['format']}"
            return parts.BinaryContent(base64.b64decode(audio["data"]), media_type=kind)
        case "file":
            return _inline(part["file"].get("file_data") or "")
        case "video_url":
            return _inline(part["video_url"]["url"])
    raise bad_request(f"This model does not take content of type {part['type']!r:.50}.")


def _inline(url: str) -> parts.BinaryContent:
    if not url.startswith("data:"):
        raise bad_request("Send this model a file as a data: URL.")
    return parts.BinaryContent.from_data_uri(url)


def _arguments(function: Json) -> Json:
    given = function["arguments"]
    try:
        return given if isinstance(given, dict) else msgspec.json.decode(given, type=Json)
    except ValueError:
        # Another model may have written these, and the conversation must be able to go on.
        return {"invalid_json": given}


def _settings(request: EngineRequest, settings: SdkModel, cache_ttl: str) -> Json:
    body = {name: value for name, value in request.body.items() if value is not None}
    # OpenAI stores each conversation unless told not to. Retries and deadlines are the gateway's.
    chosen: Json = {"cache": True, "openai_store": False}
    if settings.engine != "bedrock":
        chosen["max_retries"] = 0
    if settings.engine not in ("bedrock", "cohere"):
        chosen["timeout"] = settings.timeout + 10
    chosen |= settings.model_settings
    if cache_ttl == "1h":
        chosen["cache"] = cache_ttl
    chosen |= {name: body[name] for name in SAME_NAMES if name in body}
    chosen |= {new: body[name] for name, new in RENAMED.items() if name in body}
    if request.max_tokens:
        chosen["max_tokens"] = request.max_tokens
    if stop := body.get("stop"):
        chosen["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if effort := body.get("reasoning_effort"):
        if effort not in ("none", *EFFORTS):
            raise bad_request(f"reasoning_effort must be one of: none, {', '.join(EFFORTS)}.")
        chosen["thinking"] = effort != "none" and effort
    return chosen


def _offer_tools(
    body: Json, settings: Json, parameters: ModelRequestParameters, may_force: bool
) -> None:
    functions = [tool["function"] for tool in body.get("tools") or ()]
    wanted = body.get("tool_choice") or "auto"
    if not functions:
        return
    if isinstance(wanted, dict):
        wanted = [wanted["function"]["name"]]
        if all(function["name"] not in wanted for function in functions):
            raise bad_request(
                f"tool_choice names {wanted[0]!r:.100}, which is not among the tools."
            )
    elif wanted not in ("auto", "none", "required"):
        raise bad_request("tool_choice must be auto, none or required, or name a function.")
    if not may_force and wanted not in ("auto", "none"):
        functions = [f for f in functions if wanted == "required" or f["name"] in wanted]
        order = parts.InstructionPart("You must answer by calling one of the tools.", dynamic=True)
        parameters.instruction_parts = [*(parameters.instruction_parts or ()), order]
    elif wanted != "auto":
        settings["tool_choice"] = wanted
    if body.get("parallel_tool_calls") is not None:
        settings["parallel_tool_calls"] = body["parallel_tool_calls"]
    parameters.function_tools = list(map(_tool, functions))


def _tool(function: Json) -> ToolDefinition:
    schema = {"type": "object", "properties": {}, **(function.get("parameters") or {})}
    description = function.get("description") or ""
    # Anthropic and OpenAI refuse a union at the top, so its fields are merged and its rule told.
    if unions := {name: schema.pop(name) for name in UNIONS if name in schema}:
        fields: dict[str, list[Json]] = {}
        for branch in (each for branches in unions.values() for each in branches):
            if reference := branch.get("$ref", "").removeprefix("#/"):
                section, _, name = reference.partition("/")
                branch = schema.get(section, {}).get(name, {})
            for name, field in branch.get("properties", {}).items():
                if field not in fields.setdefault(name, []):
                    fields[name].append(field)
        merged = {name: x[0] if len(x) == 1 else {"anyOf": x} for name, x in fields.items()}
        schema["properties"] = merged | schema["properties"]
        schema.pop("discriminator", None)
        rule = msgspec.json.encode(unions).decode()
        description = f"{description}\nThe arguments must also fit: {rule}".strip()
    return ToolDefinition(
        name=function["name"],
        description=description,
        parameters_json_schema=schema,
        strict=not unions and bool(function.get("strict")),
    )


def _ask_for_output(body: Json, model: Model, parameters: ModelRequestParameters) -> None:
    shape = body.get("response_format") or {"type": "text"}
    if shape["type"] == "text":
        return
    any_object: Json = {"schema": {"type": "object"}}
    given = any_object if shape["type"] == "json_object" else shape["json_schema"]
    parameters.output_object = OutputObjectDefinition(
        given["schema"], given.get("name"), given.get("description"), given.get("strict")
    )
    is_native = shape["type"] != "json_object" and model.profile.get("supports_json_schema_output")
    parameters.output_mode = "native" if is_native else "prompted"
