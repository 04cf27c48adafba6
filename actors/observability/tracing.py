"""Spans for requests, jobs, replies, model calls, tools and workflow steps.

With tracing off, nothing here imports OpenTelemetry. A span holds names, ids and counts, and never
what a user or a model wrote.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Span as OtelSpan

AGENT = "roost.agent"
_TRACE_OF_ERROR = "_roost_trace"

Attributes = Mapping[str, str | int | Sequence[str] | None]
Starter = Callable[[str, str | None, str | None, float | None, bool], "OtelSpan"]
"""Takes the name of a span, and the `parent`, `key`, `at` and `is_client` of `begin`."""

start: Starter | None = None
"""Starts an OpenTelemetry span. It is None unless tracing is on."""


class Span:
    def __init__(self, agent: str, otel: "OtelSpan | None") -> None:
        self.agent = agent
        self._otel = otel

    @property
    def traceparent(self) -> str | None:
        """The span's W3C `traceparent` header, or None once the span has ended."""
        if self._otel is None:
            return None
        context = self._otel.get_span_context()
        return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"

    @property
    def trace_id(self) -> str | None:
        """None if the span has ended, or its trace is not kept."""
        context = self._otel.get_span_context() if self._otel else None
        return f"{context.trace_id:032x}" if context and context.trace_flags.sampled else None

    def note(self, attributes: Attributes) -> None:
        if self._otel:
            self._otel.set_attributes({k: v for k, v in attributes.items() if v is not None})

    def end(self, error: str | None = None) -> None:
        if self._otel:
            from opentelemetry.trace import StatusCode

            if error:
                self._otel.set_attribute("error.type", error)
                self._otel.set_status(StatusCode.ERROR)
            self._otel.end()
            self._otel = None


class _TurnSpan(Span):
    """It is started only once something needs it as a parent, so a plain turn leaves no span."""

    def __init__(self, name: str, agent: str, attributes: Attributes, parent: str | None) -> None:
        super().__init__(agent, None)
        self.name, self._parent = name, parent
        self._waiting: tuple[Attributes, float] | None = attributes, time.time()

    @property
    def traceparent(self) -> str | None:
        self.keep()
        return super().traceparent

    def keep(self) -> None:
        if self._waiting and start:
            (attributes, at), self._waiting = self._waiting, None
            self._otel = start(self.name, self._parent, None, at, False)
            self.note({AGENT: self.agent, **attributes})

    def end(self, error: str | None = None) -> None:
        if error and self._parent:
            self.keep()
        self._waiting = None
        super().end(error)


_OFF = Span("", None)
_current: ContextVar[Span] = ContextVar("span", default=_OFF)


def current(agent: str | None = None) -> str | None:
    """The `traceparent` of the span that this code runs in. With `agent`, it must be that one's."""
    if start is None:
        return None
    running = _current.get()
    return running.traceparent if agent in (None, running.agent) else None


def enter_turn(
    name: str, agent: str, attributes: Attributes, parent: str | None, *, always: bool
) -> Span:
    """Make a span current for the rest of this context, which must be the turn's own.

    Unless `always` is set, the span is recorded only if the turn leads to other traced work, or
    fails inside a trace.
    """
    _current.set(span := _TurnSpan(name, agent, attributes, parent))
    if always:
        span.keep()
    return span


def name_turn(name: str) -> None:
    """Give the turn's span a name that was not known when the turn began."""
    if isinstance(span := _current.get(), _TurnSpan):
        span.name = name


def trace_of(error: BaseException | None) -> str | None:
    """The id of the trace in which an error was raised, or else of the one that is running."""
    return getattr(error, _TRACE_OF_ERROR, None) or _current.get().trace_id


def begin(
    name: str,
    agent: str,
    attributes: Attributes,
    *,
    parent: str | None = None,
    key: str | None = None,
    at: float | None = None,
    is_client: bool = False,
) -> Span:
    """Start a span. With neither `parent` nor `key`, it is a child of the current span.

    Spans with no parent and the same `key` share a trace id. So work that continues after an
    approval or a crash joins its earlier trace, although no id was stored.
    """
    if start is None:
        return _OFF
    parent = parent if parent or key else current(agent)
    begun = Span(agent, start(name, parent, key, at, is_client))
    begun.note({AGENT: agent, **attributes})
    return begun


@contextmanager
def ending(begun: Span) -> Iterator[Span]:
    """End the span when the block ends. Generators use this, as they share a caller's context."""
    try:
        yield begun
    except Exception as error:
        # An error is logged further up, after the span has ended.
        if trace := begun.trace_id:
            _mark(error, trace)
        begun.end(type(error).__name__)
        raise
    finally:
        begun.end()


@contextmanager
def inside(begun: Span) -> Iterator[Span]:
    """Like `ending`, and also make this the parent of the spans that begin in the block."""
    outer = _current.get()
    _current.set(begun)
    try:
        with ending(begun):
            yield begun
    finally:
        _current.set(outer)


def _mark(error: BaseException, trace: str) -> None:
    vars(error)[_TRACE_OF_ERROR] = trace
    for each in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        _mark(each, trace)
