"""An agent class as JSON Schema: its state, and the methods that clients may call."""

import inspect
from typing import Any, Literal

from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from actors.agent.definition.agent_definition import AgentDefinition, Method

Schema = dict[str, Any]

_Kind = inspect.Parameter


class MethodDescription(BaseModel):
    name: str
    description: str | None
    readonly: bool
    streams: bool
    parameters: Schema = Field(description="An object with a property for each, in order.")
    positional_only: list[str] = Field(description="Parameters that only `args` can give.")
    keyword_only: list[str] = Field(description="Parameters that only `kwargs` can give.")
    rest: Schema | None = Field(description="Each further argument, if the method takes `*args`.")
    extra: Schema | None = Field(description="Each further value, if it takes `**kwargs`.")
    returns: Schema = Field(description="The result, or each value of a stream.")


class ClassDescription(BaseModel):
    kind: str
    name: str
    description: str | None
    state: Schema | None
    methods: list[MethodDescription]


class _Lenient(GenerateJsonSchema):
    def field_is_required(self, field: Any, total: bool) -> bool:
        """A field with a default is always present in what the server sends."""
        has_default = field["schema"]["type"] == "default"
        is_sent = self.mode == "serialization" and not field.get("serialization_exclude_if")
        return (has_default and is_sent) or super().field_is_required(field, total)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def describe_class(definition: AgentDefinition) -> ClassDescription:
    return ClassDescription(
        kind=definition.kind,
        name=definition.cls.__name__,
        description=inspect.cleandoc(definition.cls.__doc__) if definition.cls.__doc__ else None,
        state=_schema(definition.state.model, "serialization") if definition.state else None,
        methods=[_describe_method(name, method) for name, method in definition.rpc.items()],
    )


def _describe_method(name: str, method: Method) -> MethodDescription:
    signature = method.signature
    hints, declared = signature.hints, signature.parameters
    named = [
        each for each in declared if each.kind not in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)
    ]
    rest = next((each.name for each in declared if each.kind is _Kind.VAR_POSITIONAL), None)
    extra = next((each.name for each in declared if each.kind is _Kind.VAR_KEYWORD), None)
    return MethodDescription(
        name=name,
        description=inspect.getdoc(method.function),
        readonly=method.readonly,
        streams=signature.streams,
        parameters=_parameters(named, hints),
        positional_only=[each.name for each in named if each.kind is _Kind.POSITIONAL_ONLY],
        keyword_only=[each.name for each in named if each.kind is _Kind.KEYWORD_ONLY],
        rest=_schema(hints.get(rest, Any), "validation") if rest else None,
        extra=_schema(hints.get(extra, Any), "validation") if extra else None,
        returns=_schema(signature.value_type, "serialization"),
    )


def _parameters(named: list[inspect.Parameter], hints: dict[str, Any]) -> Schema:
    adapters: dict[str, TypeAdapter[Any]] = {
        each.name: TypeAdapter(hints.get(each.name, Any)) for each in named
    }
    schemas, definitions = TypeAdapter.json_schemas(
        [(name, "validation", adapter) for name, adapter in adapters.items()],
        schema_generator=_Lenient,
    )
    properties = {each.name: dict(schemas[each.name, "validation"]) for each in named}
    for each in named:
        if each.default is not each.empty:
            properties[each.name]["default"] = adapters[each.name].dump_python(
                each.default, mode="json", warnings=False, fallback=repr
            )
    required = [each.name for each in named if each.default is each.empty]
    return {"type": "object", "properties": properties, "required": required, **definitions}


def _schema(annotation: Any, mode: Literal["validation", "serialization"]) -> Schema:
    try:
        return TypeAdapter(annotation).json_schema(mode=mode, schema_generator=_Lenient)
    except PydanticUserError:
        return {}
