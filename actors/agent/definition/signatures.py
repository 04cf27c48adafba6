"""The arguments and results of a method, checked against its annotations."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar, get_args, get_type_hints

import pydantic_core
from pydantic import PydanticUserError, ValidationError

from actors.agent.definition.value_codec import ValueCodec, WouldChange, as_json, split
from actors.agent.serialization import explain
from actors.errors import InvalidInput, SetupError
from actors.protocol.messages import Arguments

T = TypeVar("T")

_Kind = inspect.Parameter
_ADVICE = "Annotate it with its exact type, or send plain data."


class _Parameter:
    __slots__ = ("codec", "name", "required")

    def __init__(self, declared: inspect.Parameter, annotation: Any) -> None:
        self.name = declared.name
        self.required = declared.default is declared.empty
        self.codec = ValueCodec(annotation, strict=True)


class Signature:
    """The parameters of a method, after `self`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__name__
        self.streams = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        self.parameters = list(inspect.signature(function).parameters.values())[1:]
        self._positional: list[_Parameter] = []
        self._named: dict[str, _Parameter] = {}
        self._rest: dict[Any, _Parameter] = {}
        try:
            self.hints = get_type_hints(function, include_extras=True)
            for declared in self.parameters:
                self._add(declared)
        except (NameError, PydanticUserError) as error:
            reason = str(error).partition("\n")[0]
            raise SetupError(
                f"The arguments of {function.__qualname__} cannot travel as JSON: {reason}"
            ) from None
        returns = self.hints.get("return", Any)
        self.returns_nothing = returns is type(None)
        self.value_type = next(iter(get_args(returns)), Any) if self.streams else returns
        """The type of the result, or of each value of a stream."""
        self.result_type: Any = list[self.value_type] if self.streams else returns  # type: ignore[name-defined]
        self._required = [
            each for each in dict.fromkeys((*self._positional, *self._named.values()))
            if each.required
        ]  # fmt: skip
        self._enough: float = len(self._required)
        """How many positional arguments leave nothing missing."""
        if any(each not in self._positional for each in self._required):
            self._enough = float("inf")

    def _add(self, declared: inspect.Parameter) -> None:
        parameter = _Parameter(declared, self.hints.get(declared.name, Any))
        if declared.kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD):
            self._rest[declared.kind] = parameter
            return
        if declared.kind is not _Kind.KEYWORD_ONLY:
            self._positional.append(parameter)
        if declared.kind is not _Kind.POSITIONAL_ONLY:
            self._named[declared.name] = parameter

    @cached_property
    def positional_names(self) -> set[str]:
        return {each.name for each in self._positional}

    def parse(
        self, positional: Sequence[bytes], named: Mapping[str, bytes]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Give the values to call the method with, or raise `InvalidInput`."""
        return self._bind(self._decode, positional, named)

    def pack(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """Encode arguments, and refuse now any that would be refused later or arrive changed."""
        return Arguments(*self._bind(self._encode, args, kwargs))

    def pack_result(self, value: object) -> bytes:
        """Encode the result, or one value of a stream, for `parse_result`."""
        try:
            return self._value.encode(value)
        except ValidationError as error:
            raise self._wrong_result(error) from None
        except WouldChange as error:
            raise InvalidInput(
                f"The result of {self._name} cannot be sent: {error}. {_ADVICE}"
            ) from None

    def parse_result(self, data: bytes) -> Any:
        try:
            if (items := split(data)) is not None:
                return list(map(self._value.decode, items))
            return self._result.decode(data)
        except ValidationError as error:
            raise self._wrong_result(error) from None

    @cached_property
    def _result(self) -> ValueCodec:
        return ValueCodec(self.result_type, strict=False)

    @cached_property
    def _value(self) -> ValueCodec:
        return ValueCodec(self.value_type, strict=False) if self.streams else self._result

    def _bind(
        self,
        convert: Callable[[_Parameter, Any], T],
        positional: Sequence[Any],
        named: Mapping[str, Any],
    ) -> tuple[list[T], dict[str, T]]:
        parameters = self._positional
        if (extra := len(positional) - len(parameters)) > 0:
            parameters = parameters + [self._extra_positional(len(positional))] * extra
        args = [*map(convert, parameters, positional)] if positional else []
        if not named and len(args) >= self._enough:
            return args, {}
        kwargs = {
            name: convert(self._by_name(name, len(args)), each) for name, each in named.items()
        }
        for each in self._required:
            if each.name not in kwargs and each not in self._positional[: len(args)]:
                raise InvalidInput(f"{self._name} is missing its argument {each.name}.")
        return args, kwargs

    def _decode(self, parameter: _Parameter, data: bytes) -> Any:
        try:
            return parameter.codec.decode(data)
        except ValidationError as error:
            raise self._wrong_argument(parameter, error) from None

    def _encode(self, parameter: _Parameter, value: object) -> bytes:
        try:
            return parameter.codec.encode(value)
        except ValidationError as error:
            raise self._wrong_argument(parameter, error) from None
        except WouldChange as error:
            raise InvalidInput(
                f"The argument {parameter.name} of {self._name} cannot be sent: {error}. {_ADVICE}"
            ) from None

    def _wrong_argument(self, parameter: _Parameter, error: ValidationError) -> InvalidInput:
        return InvalidInput(f"Invalid argument for {self._name}: {explain(error, parameter.name)}")

    def _wrong_result(self, error: ValidationError) -> InvalidInput:
        problem = explain(error)
        return InvalidInput(f"{self._name} did not return what its annotation says: {problem}")

    def _extra_positional(self, given: int) -> _Parameter:
        if rest := self._rest.get(_Kind.VAR_POSITIONAL):
            return rest
        names = ", ".join(each.name for each in self._positional)
        raise InvalidInput(
            f"{self._name}({names}) has no argument {len(self._positional) + 1}, but got {given}."
        )

    def _by_name(self, name: str, given: int) -> _Parameter:
        parameter = self._named.get(name) or self._rest.get(_Kind.VAR_KEYWORD)
        if parameter is None:
            raise InvalidInput(f"{self._name} has no argument {name}.")
        if parameter in self._positional[:given]:
            raise InvalidInput(f"{self._name} got its argument {name} twice.")
        return parameter


def in_json(arguments: Arguments) -> Arguments:
    named = {name: as_json(data) for name, data in arguments.named.items()}
    return Arguments(list(map(as_json, arguments.positional)), named)


def unpack(arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
    """As plain JSON values, whatever the method's annotations are."""
    decode, plain = pydantic_core.from_json, in_json(arguments)
    named = {name: decode(data) for name, data in plain.named.items()}
    return list(map(decode, plain.positional)), named
