"""Tools: the functions that a model or an MCP client may call, and their JSON schemas."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Protocol, TypeVar, get_args, get_type_hints, overload

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from actors.agent.feature import Feature, features_of, instance_of
from actors.agent.serialization import explain, to_json
from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.turns.tasks import is_awaitable
from actors.errors import InvalidInput, SetupError
from actors.features.approvals import Decision
from actors.protocol.ui_messages import Chunk, UIMessage
from actors.security.access import Rule, User

F = TypeVar("F", bound=Callable[..., Any])
Json = dict[str, Any]

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""The names that all model providers accept."""

TOOL_MARK = "_roost_tool"
# NaN is refused, because it would skip an approval whose `when` is `amount > limit`.
_ARGUMENTS = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Approval:
    """`by` says who decides, by default the chat's user. `when` says which calls need it."""

    by: Rule | None = None
    when: Callable[..., object] | None = None


class ReplyWriter(Protocol):
    """A chat's `Reply`, as a tool uses it. That class describes each member."""

    id: str
    body: Json
    prompt: UIMessage | None

    @property
    def message(self) -> UIMessage: ...
    def text(self, delta: str) -> None: ...
    def reasoning(self, delta: str) -> None: ...
    def source(self, url: str, title: str | None = None) -> None: ...
    def file(self, url: str, media_type: str) -> None: ...
    def data(
        self, name: str, value: Any, *, id: str | None = ..., transient: bool = ...
    ) -> None: ...
    def emit(self, chunk: Chunk) -> None: ...


@dataclass(frozen=True)
class ToolContext:
    """A tool receives this if it has a parameter of this type. The model does not see it."""

    user: User | None
    idempotency_key: str
    """It is unique to this call, and stays the same if the call runs again."""
    decision: Decision | None = None
    """Who approved the call, if it needed an approval."""
    reply: ReplyWriter | None = None
    """The chat reply that made the call, to add sources, files or data to."""
    agent: Any = None
    """The agent whose model made the call."""
    call_id: str | None = None
    """The `toolCallId` of the call's part in that reply."""


@dataclass(frozen=True)
class Tool:
    """A tool from a JSON schema. `@tool` makes one from a function's annotations instead.

    `run(arguments, context)` returns the result, or raises `UserError` to tell the model why not.
    Without `run`, the client answers the call.
    """

    name: str
    description: str = ""
    parameters: Json = field(default_factory=lambda: {"type": "object", "properties": {}})
    run: Callable[[Json, ToolContext], Any | Awaitable[Any]] | None = None
    approval: Approval | bool | None = None
    idempotent: bool = False
    check: Callable[[Json], Json] = dict
    """Turns what the caller sent into the arguments of `run`, or raises `InvalidInput`."""
    in_turn: bool = False
    """Whether `run` must run in a turn, as the methods of an agent do."""
    suspends: bool = False
    """Whether `run` may make its call wait asleep. Such a call must be a part of the reply."""

    def __post_init__(self) -> None:
        if not TOOL_NAME.fullmatch(self.name):
            raise SetupError(f"A tool's name is 1 to 64 letters, digits, _ and -: {self.name!r}.")
        if not isinstance(self.approval, Approval | bool | None):
            raise SetupError(f"{self.name}: approval must be True or an Approval(...).")
        if self.approval and self.run is None:
            raise SetupError(f"{self.name} runs in the client, so it cannot require an approval.")

    async def approval_for(self, arguments: Json) -> Approval | None:
        """The approval that a call with these checked arguments needs."""
        approval = Approval() if self.approval is True else self.approval or None
        if not (approval and approval.when):
            return approval
        with stray_exits_as_errors:
            needed: Any = approval.when(**arguments)
            return approval if (await needed if is_awaitable(needed) else needed) else None


@dataclass(frozen=True)
class _Options:
    name: str | None = None
    description: str | None = None
    approval: Approval | bool = False
    client: bool = False
    idempotent: bool = False


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval | bool = False,
    client: bool = False,
    idempotent: bool = False,
) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Offer a method or function as a tool. Its docstring and annotations describe it.

    With `approval`, a call waits for a person. With `client`, the browser answers it. An
    `idempotent` tool runs again if a crash cuts it short; any other is reported as interrupted.
    """
    chosen = _Options(**options)

    def mark(function: F) -> F:
        setattr(function, TOOL_MARK, chosen)
        return function

    return mark if function is None else mark(function)


def tool_source(method: F) -> F:
    """Mark a method that returns more tools for each reply. It runs in a turn, and may be async."""
    method._roost_tool_source = True  # type: ignore[attr-defined]
    return method


def instruction_source(method: F) -> F:
    """Mark a method that returns text to follow the instructions of each of a chat's replies.

    It runs in a turn, and may be async.
    """
    method._roost_instruction_source = True  # type: ignore[attr-defined]
    return method


def tool_wrapper(method: F) -> F:
    """Mark a method that takes all of a reply's tools by name, and returns those to offer."""
    method._roost_tool_wrapper = True  # type: ignore[attr-defined]
    return method


def as_tool(offered: Tool | Callable[..., Any], owner: object = None) -> Tool:
    """Make a `Tool` of a function. Methods of the agent `owner` or its features run in a turn."""
    if isinstance(offered, Tool):
        return offered
    if inspect.ismethod(offered):
        bound_to = offered.__self__
        agent = getattr(bound_to, "agent", bound_to) if isinstance(bound_to, Feature) else bound_to
        return _Schema.of_method(offered.__func__).tool(offered, in_turn=agent is owner)
    if not inspect.isfunction(offered):
        raise SetupError(f"A tool must be a function, a method or a Tool, not {offered!r}.")
    # Cached on the function itself, so that a function made anew for each reply does not leak.
    schema = vars(offered).get("_roost_schema")
    if schema is None or schema.function is not offered:
        schema = vars(offered)["_roost_schema"] = _Schema(offered, is_method=False)
    return schema.tool(offered, in_turn=False)


def marked_tools(agent: object) -> list[Tool]:
    """The tools for the `@tool` methods of the agent and of its features."""
    return [as_tool(method, agent) for method in marked_methods(agent, TOOL_MARK)]


def tool_sources(agent: object) -> list[Callable[[], Any]]:
    return marked_methods(agent, "_roost_tool_source")


def instruction_sources(agent: object) -> list[Callable[[], Any]]:
    return marked_methods(agent, "_roost_instruction_source")


def tool_wrappers(agent: object) -> list[Callable[[dict[str, Tool]], dict[str, Tool]]]:
    return marked_methods(agent, "_roost_tool_wrapper")


def features_with(agent: object, *marks: str) -> list[object]:
    """The agent's copies of the features that have a method with one of these marks."""
    listed = instance_of(agent).definition.features
    return [each.of(agent) for each in listed if any(marked_names(type(each), m) for m in marks)]


def marked_methods(agent: object, mark: str) -> list[Any]:
    owners = (agent, *features_with(agent, mark))
    return [getattr(owner, name) for owner in owners for name in marked_names(type(owner), mark)]


def check_tools(cls: type) -> None:
    """Raise `SetupError` if a method with `@tool` cannot be a tool."""
    for owner in (cls, *map(type, features_of(cls))):
        for name in marked_names(owner):
            if inspect.isfunction(method := inspect.getattr_static(owner, name)):
                _Schema.of_method(method).tool(method, in_turn=True)


_marked: dict[tuple[type, str], list[str]] = {}


def marked_names(cls: type, mark: str = TOOL_MARK) -> list[str]:
    if (cls, mark) not in _marked:
        names = dict.fromkeys(name for each in reversed(cls.__mro__) for name in vars(each))
        _marked[cls, mark] = [name for name in names if hasattr(getattr(cls, name, None), mark)]
    return _marked[cls, mark]


class _Untitled(GenerateJsonSchema):
    """Leaves out titles, which only repeat the names and cost tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _Schema:
    """Describes a function's parameters as a JSON object, and checks arguments against them."""

    def __init__(self, function: Callable[..., Any], *, is_method: bool) -> None:
        self.function = function
        self._options: _Options = getattr(function, TOOL_MARK, _Options())
        self._contexts: list[str] = []
        self._names: dict[str, str] = {}
        try:
            fields = self._fields(list(inspect.signature(function).parameters.values())[is_method:])
            self._model = create_model("Arguments", __config__=_ARGUMENTS, **fields)
            schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError) as error:
            reason = str(error).partition("\n")[0]
            raise SetupError(f"{function.__qualname__} cannot be a tool: {reason}") from None
        del schema["title"], schema["additionalProperties"]
        options = self._options
        name = options.name or function.__name__
        description = options.description or inspect.getdoc(function) or ""
        self._tool = Tool(name, description, schema, idempotent=options.idempotent)

    @staticmethod
    @cache
    def of_method(function: Callable[..., Any]) -> "_Schema":
        return _Schema(function, is_method=True)

    def tool(self, bound: Callable[..., Any], *, in_turn: bool) -> Tool:
        def run(arguments: Json, context: ToolContext) -> Any:
            return bound(**arguments, **dict.fromkeys(self._contexts, context))

        async def run_async(arguments: Json, context: ToolContext) -> Any:
            return await run(arguments, context)

        runner = run_async if inspect.iscoroutinefunction(bound) else run
        return replace(
            self._tool,
            run=None if self._options.client else runner,
            approval=self._options.approval,
            check=self._check,
            in_turn=in_turn,
        )

    def _fields(self, parameters: list[inspect.Parameter]) -> dict[str, Any]:
        hints = get_type_hints(self.function, include_extras=True)
        fields: dict[str, Any] = {}
        for each in parameters:
            hint = hints.get(each.name, Any)
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise SetupError(f"{self.function.__qualname__}: a tool cannot take {each}.")
            if any(ToolContext in getattr(t, "__mro__", ()) for t in (hint, *get_args(hint))):
                self._contexts.append(each.name)
                continue
            # The alias allows names that pydantic reserves for itself, such as `schema`.
            key = f"field_{len(fields)}"
            self._names[key] = each.name
            aliased = Annotated[hint, Field(alias=each.name)]  # type: ignore[valid-type]
            fields[key] = (aliased, ... if each.default is each.empty else each.default)
        return fields

    def _check(self, given: Mapping[str, Any]) -> Json:
        try:
            values = self._model.model_validate_json(to_json(given, "The arguments"))
        except ValidationError as error:
            raise InvalidInput(f"Invalid arguments: {explain(error)}") from None
        return {name: getattr(values, key) for key, name in self._names.items()}
