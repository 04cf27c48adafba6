"""Errors that callers treat differently. Each has a stable code, because they cross the wire."""

from typing import ClassVar


class RoostError(Exception):
    """The base of Roost's errors. Its message is written for people, and callers see it."""

    code: ClassVar[str] = "error"
    status: int = 500
    """The HTTP status that answers a request which ends in this error."""
    headers: tuple[tuple[str, str], ...] = ()
    """Further headers for that answer."""
    shown_as: str | None = None
    """What callers are told instead, if the message is only for the app's code and its log."""


class UserError(RoostError):
    """Raise this to undo the turn and show the message to the caller."""

    code = "user_error"

    def __init__(self, message: str, *, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class InvalidInput(RoostError, ValueError):
    """An argument or a value does not fit what it is meant for."""

    code = "invalid_input"
    status = 422


class NotFound(RoostError):
    """There is no such agent, method or record."""

    code = "not_found"
    status = 404


class Unauthorized(RoostError):
    """The caller has to sign in, or its credential is not taken."""

    code = "unauthorized"
    status = 401


class Forbidden(RoostError):
    """The caller may not do this."""

    code = "forbidden"
    status = 403


class LimitExceeded(RoostError):
    """Something is larger or took longer than the settings allow. Nothing was stored."""

    code = "limit_exceeded"
    status = 413


class TooMany(RoostError):
    """The caller has used up its share. The call did not run."""

    code = "too_many"
    status = 429


class Unavailable(RoostError):
    """The call did not run, and may be tried again."""

    code = "unavailable"
    status = 503


class OutcomeUnknown(RoostError):
    """The call may have run, in whole or in part."""

    code = "outcome_unknown"
    status = 502


class CallFailed(RoostError):
    """The agent answered with an error. An unexpected one gives only the id of its log entry."""

    code = "call_failed"


class ModelFailed(RoostError):
    """A model gave no usable answer, after the gateway's retries and fallbacks."""

    code = "model_failed"
    status = 502


class McpFailed(RoostError):
    """Another MCP server could not be reached, or gave no usable answer."""

    code = "mcp_failed"
    status = 502


class CallCycle(RoostError):
    """Agents would wait for each other for ever."""

    code = "call_cycle"
    status = 508


class StoredDataError(RoostError):
    """What is stored does not fit this code. It is left as it is."""

    code = "stored_data"


class SetupError(RoostError):
    """The app, its settings or its surroundings must change before it can start.

    Its message is for the developer. A running app logs it, and gives callers only an id.
    """

    code = "setup"


class OutsideTurn(RuntimeError):
    """Code touched an agent's state or storage without holding its turn."""


def error_from_code(code: str, message: str) -> RoostError:
    """Rebuild an error that another process raised."""
    kinds = {kind.code: kind for kind in RoostError.__subclasses__() if kind.__module__ == __name__}
    return kinds.get(code, CallFailed)(message)
