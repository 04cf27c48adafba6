"""A step's function with its arguments: what its annotations say, and how it is called."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple, get_type_hints
from weakref import WeakKeyDictionary

from actors.agent.messaging.references import RemoteMethod
from actors.errors import InvalidInput
from actors.features.workflows.values import digest_of


@dataclass(frozen=True)
class StepContext:
    """Give a step's function a parameter of this type to get one."""

    key: str
    """An idempotency key: the same for every attempt at this step and for no other step."""
    attempt: int
    """Starts at 1, and includes attempts that a crash interrupted."""
    run: str
    step: str


class _Annotations(NamedTuple):
    name: str
    returns: Any
    context: tuple[int, str] | None
    """The position and name of the `StepContext` parameter. The position counts `self`."""
    is_async: bool


_cache: WeakKeyDictionary[Any, _Annotations] = WeakKeyDictionary()


class StepCall:
    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        if isinstance(function, partial):
            args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
            function = function.func
        self._function, self._args, self._kwargs = function, args, kwargs
        self.annotations = _annotations_of(function)

    def digest(self) -> bytes:
        return digest_of(self._args, self._kwargs)

    def identity(self) -> str:
        """Identifies the function, so that a step that was only renamed can be recognised."""
        function, name = self._function, self.annotations.name
        if "<" not in name or not inspect.isfunction(function):
            return name
        # A lambda or nested function is identified by its code and the values that it captures.
        code = function.__code__
        values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                values.append(cell.cell_contents)
        constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
        fingerprints = [_fingerprint(each) for each in (*constants, *values)]
        return digest_of(code.co_code, code.co_names, fingerprints).hex()

    def bind(self, context: Callable[[], StepContext]) -> Callable[[], Any]:
        """The function with all its arguments, for one attempt."""
        args, kwargs = self._args, self._kwargs
        if self.annotations.context:
            position, name = self.annotations.context
            position -= inspect.ismethod(self._function)
            if position < len(args):
                args = (*args[:position], context(), *args[position:])
            else:
                kwargs = {**kwargs, name: context()}
        return partial(self._function, *args, **kwargs)


def check_callable(function: object, what: str) -> None:
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise InvalidInput(
            f"{what} takes a function and its arguments, not the result of calling it: "
            'self.step("name", function, argument).'
        )


def _fingerprint(value: object) -> object:
    """A collection counts only by its class, or one that grows would slow down every step."""
    if isinstance(value, str | bytes | int | float):
        return value
    return (value if inspect.isroutine(value) else type(value)).__qualname__


def _annotations_of(function: Callable[..., Any]) -> _Annotations:
    if type(function) is MethodType:
        function = function.__func__
    if type(function) is FunctionType:
        return _cache.get(function) or _cache.setdefault(function, _inspect(function))
    if isinstance(function, RemoteMethod):
        name = f"{function.target}.{function.name}"
        return _Annotations(name, function.signature.result_type, None, True)
    return _inspect(function)


def _inspect(function: Callable[..., Any]) -> _Annotations:
    name = getattr(function, "__qualname__", type(function).__qualname__)
    is_routine = inspect.isroutine(function) or inspect.isclass(function)
    described = function if is_routine else type(function).__call__
    try:
        hints = get_type_hints(described, include_extras=True)
    except NameError as error:
        raise InvalidInput(f"The annotations of {name} cannot be read: {error}.") from None
    context = None
    if StepContext in hints.values():
        for position, each in enumerate(inspect.signature(function).parameters.values()):
            if hints.get(each.name) is StepContext:
                context = (sys.maxsize if each.kind is each.KEYWORD_ONLY else position, each.name)
    returns = function if inspect.isclass(function) else hints.get("return", Any)
    return _Annotations(name, returns, context, inspect.iscoroutinefunction(described))
