"""The OpenAPI document of an agent's `@rpc` methods."""

import inspect
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from actors.agent.definition.agent_definition import AgentDefinition, Method
from actors.agent.dispatch.http_calls import ROUTE
from actors.protocol.agent_ids import root_name
from actors.security.access import User

Json = dict[str, Any]

_JSON = "application/json"
_ERROR = {
    "type": "object",
    "properties": {"error": {"type": "string"}, "code": {"type": "string"}},
    "required": ["error", "code"],
}
_KEY = {"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}}
_Kind = inspect.Parameter


class _Lenient(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}


def document(
    definition: AgentDefinition, agent: str, url: str, user: User | None, readonly: bool
) -> Json:
    """It has the methods that this user may call."""
    operations, schemas = _describe(definition)
    paths = {
        f"/{ROUTE}/{name}": {"post": operations[name]}
        for name, method in definition.rpc.items()
        if method.readonly or not readonly
        if not method.allow or method.allow.admits(user, root_name(agent))
    }
    about = inspect.cleandoc(definition.cls.__doc__ or "")
    return {
        "openapi": "3.1.0",
        "info": {"title": definition.cls.__name__, "description": about, "version": "1"},
        "servers": [{"url": url}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"bearer": []}, {}],
    }


@lru_cache(maxsize=64)
def _describe(definition: AgentDefinition) -> tuple[dict[str, Json], Json]:
    types: list[tuple[tuple[str, str], JsonSchemaMode, TypeAdapter[Any]]] = []
    for name, method in definition.rpc.items():
        signature = method.signature
        types.append(((name, "return"), "serialization", _adapter(signature.value_type)))
        for each in signature.parameters:
            annotation = signature.hints.get(each.name, Any)
            types.append(((name, each.name), "validation", _adapter(annotation)))
    found, shared = TypeAdapter.json_schemas(
        types, ref_template="#/components/schemas/{model}", schema_generator=_Lenient
    )
    schemas = {key: schema for (key, _), schema in found.items()}
    operations = {name: _operation(name, m, schemas) for name, m in definition.rpc.items()}
    return operations, shared.get("$defs", {})


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError:
        return TypeAdapter(Any)


def _operation(name: str, method: Method, schemas: dict[tuple[str, str], Json]) -> Json:
    signature, result = method.signature, {"schema": schemas[name, "return"]}
    body: Json = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    for each in signature.parameters:
        if each.name in signature.positional_names:
            body["properties"][each.name] = schemas[name, each.name]
            body["required"] += [each.name] if each.default is each.empty else []
    is_required = bool(body["required"])
    if any(e.kind in (_Kind.POSITIONAL_ONLY, _Kind.VAR_POSITIONAL) for e in signature.parameters):
        listed = [e for e in signature.parameters if e.kind <= _Kind.POSITIONAL_OR_KEYWORD]
        rest = [e for e in signature.parameters if e.kind is _Kind.VAR_POSITIONAL]
        body = {"type": "array", "items": schemas[name, rest[0].name] if rest else False}
        body |= {"prefixItems": [schemas[name, each.name] for each in listed]} if listed else {}
    success = {"description": "The result.", "content": {_JSON: result}}
    if signature.streams:
        about = "Server-sent events. The data of each is one value, and the schema describes that."
        success = {"description": about, "content": {"text/event-stream": result}}
    return {
        "operationId": name,
        "description": inspect.getdoc(method.function) or "",
        "parameters": [] if method.readonly else [_KEY],
        "requestBody": {"required": is_required, "content": {_JSON: {"schema": body}}},
        "responses": {
            "200": success,
            "default": {"description": "An error.", "content": {_JSON: {"schema": _ERROR}}},
        },
    }
