"""Sets up OpenTelemetry's SDK to send spans to the app's span store and to any OTLP collector."""

import hashlib
import secrets
import threading
from collections.abc import Sequence

import redis
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from actors.observability.span_store import SpanStore, StoredSpan
from actors.storage.redis.store import RedisStore

_GATHER_MILLISECONDS = 1000
"""How long spans collect before they are sent, since each batch makes Redis sync to disk."""
_FLUSH_SECONDS = 1
_TEXT_LENGTH = 300


class Tracer:
    """It has a private `TracerProvider`, so that the app is free to set the global one."""

    def __init__(self, store: RedisStore, app: str, sample: float, otlp_url: str | None) -> None:
        self._ids = _Ids()
        provider = TracerProvider(
            ParentBasedTraceIdRatio(sample),
            Resource.create({"service.name": app}),
            shutdown_on_exit=False,
            id_generator=self._ids,
            span_limits=SpanLimits(max_attribute_length=_TEXT_LENGTH),
        )
        exporters: list[SpanExporter] = [_SpanStoreExporter(SpanStore(store))]
        if otlp_url:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            exporters.append(OTLPSpanExporter(otlp_url))
        for exporter in exporters:
            batches = BatchSpanProcessor(exporter, schedule_delay_millis=_GATHER_MILLISECONDS)
            provider.add_span_processor(batches)
        self._provider, self._tracer = provider, provider.get_tracer("roost")

    def start(
        self, name: str, parent: str | None, key: str | None, at: float | None, is_client: bool
    ) -> Span:
        carried = {"traceparent": parent} if parent else {}
        context = TraceContextTextMapPropagator().extract(carried, Context())
        self._ids.key = key
        began = None if at is None else int(at * 1e9)
        kind = SpanKind.CLIENT if is_client else SpanKind.INTERNAL
        return self._tracer.start_span(name[:_TEXT_LENGTH], context, kind, start_time=began)

    def flush(self) -> None:
        # The SDK ignores its own timeout while a collector cannot be reached.
        flushing = threading.Thread(target=self._provider.force_flush, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)


class _Ids(IdGenerator):
    """Ids do not come from `random`, because an app may seed that."""

    key: str | None = None

    def generate_span_id(self) -> int:
        return secrets.randbits(64) or 1

    def generate_trace_id(self) -> int:
        seed = self.key.encode() if self.key else secrets.token_bytes()
        return int.from_bytes(hashlib.sha256(seed).digest()[:16])


class _SpanStoreExporter(SpanExporter):
    def __init__(self, span_store: SpanStore) -> None:
        self._span_store = span_store

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            self._span_store.add(map(_stored, spans))
        except redis.RedisError:
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS


def _stored(span: ReadableSpan) -> StoredSpan:
    assert span.context and span.start_time and span.end_time
    return StoredSpan(
        trace=f"{span.context.trace_id:032x}",
        id=f"{span.context.span_id:016x}",
        parent=f"{span.parent.span_id:016x}" if span.parent else None,
        name=span.name,
        started=span.start_time / 1e9,
        ended=span.end_time / 1e9,
        failed=not span.status.is_ok,
        attributes=dict(span.attributes or {}),
        is_client=span.kind is SpanKind.CLIENT,
    )
