"""Decorators that say how a method is reached. They work on agents and on features."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, get_args, overload

from actors.errors import SetupError
from actors.security.access import Rule

F = TypeVar("F", bound=Callable[..., Any])

Event = Literal[
    "start",
    "stop",
    "connect",
    "close",
    "child_destroyed",
    "file_put",
    "file_deleted",
    "message_stored",
    "messages_removed",
    "reply_end",
]


class Mark(NamedTuple):
    by: Literal["rpc", "frame", "route", "event", "name"]
    key: str = ""
    readonly: bool = False
    allow: Rule | None = None


def marks_of(function: object) -> tuple[Mark, ...]:
    return getattr(function, "_roost_marks", ())


def _marker(mark: Mark) -> Callable[[F], F]:
    def add(function: F) -> F:
        function._roost_marks = (*marks_of(function), mark)  # type: ignore[attr-defined]
        return function

    return add


@overload
def rpc(function: F, /) -> F: ...
@overload
def rpc(*, readonly: bool = False, allow: Rule | None = None) -> Callable[[F], F]: ...
def rpc(
    function: F | None = None, /, *, readonly: bool = False, allow: Rule | None = None
) -> F | Callable[[F], F]:
    """Let clients call this method. A generator streams.

    With `readonly`, read-only connections may call it too, and it may change nothing.
    With `allow`, only users whom that rule admits may.
    """
    add: Callable[[F], F] = _marker(Mark("rpc", readonly=readonly, allow=allow))
    return add if function is None else add(function)


def on_frame(frame_type: str, *, readonly: bool = False) -> Callable[[F], F]:
    """Handle protocol frames of one type, as a turn: `method(connection, data: bytes)`."""
    if not isinstance(frame_type, str):
        raise SetupError('on_frame() takes the type of the frames, as in @on_frame("ping").')
    return _marker(Mark("frame", frame_type, readonly))


def on_route(path: str) -> Callable[[F], F]:
    """Answer HTTP requests for one path below the agent's URL, in place of `on_request`."""
    if not isinstance(path, str) or path.startswith("/") or "{" in path:
        raise SetupError(
            'on_route() takes one exact path with no slash before it, as in @on_route("_visits").'
        )
    return _marker(Mark("route", path))


def on_event(event: Event) -> Callable[[F], F]:
    """Run before the app's own hook for the event, in the same turn and with its arguments."""
    if event not in get_args(Event):
        raise SetupError(f"on_event() takes one of {', '.join(get_args(Event))}, not {event!r}.")
    return _marker(Mark("event", event))


def callable_as(name: str) -> Callable[[F], F]:
    """Give a feature's method the name by which jobs, sends and references reach it."""
    return _marker(Mark("name", name))
