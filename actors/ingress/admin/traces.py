"""The routes for recent traces."""

import heapq
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from msgspec.structs import asdict
from pydantic import BaseModel, Field

from actors.errors import NotFound
from actors.ingress.paths import API
from actors.observability.span_store import KEPT_SPANS, SpanStore, StoredSpan
from actors.observability.tracing import AGENT

_INTERNAL_SPAN, _CLIENT_SPAN, _STATUS_ERROR = 1, 3, 2


class SpanView(BaseModel):
    id: str
    parent: str | None
    name: str
    started: float
    ended: float
    failed: bool
    attributes: dict[str, Any]


class TraceSummary(BaseModel):
    id: str
    name: str
    agent: str | None
    started: float
    ended: float
    spans: int
    failed: bool = Field(description="Whether any span failed.")


class TracePage(BaseModel):
    traces: list[TraceSummary] = Field(description="Those with the latest spans first.")
    next: str | None = Field(description="The `before` of the next page.")
    sample: float = Field(description="The share of traces that is kept.")


def trace_routes(span_store: SpanStore, app_name: str, sample: float) -> APIRouter:
    routes = APIRouter(prefix=f"{API}/traces", tags=["traces"])

    async def spans_of(id: str) -> list[StoredSpan]:
        if spans := (await span_store.traces()).get(id):
            return spans
        raise NotFound(f"There is no such trace. The latest {KEPT_SPANS:,} spans are kept.")

    @routes.get("")
    async def list_traces(
        agent: Annotated[str, Query(description="KIND or KIND/NAME.")] = "",
        mentions: Annotated[
            str, Query(description="A span's attribute, such as a call's id.")
        ] = "",
        before: Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,9}-[0-9a-f]+$")] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> TracePage:
        def involves(span: StoredSpan) -> bool:
            owner = span.attributes[AGENT]
            is_named = agent.strip() in ("", owner, owner.partition("/")[0])
            return is_named and (not mentions or mentions in span.attributes.values())

        found = [each for each in (await span_store.traces()).values() if any(map(involves, each))]
        found = [each for each in found if not before or _position(each) < before]
        page = heapq.nlargest(limit, found, _position)
        following = _position(page[-1]) if len(found) > limit else None
        return TracePage(traces=list(map(_summary, page)), next=following, sample=sample)

    @routes.get("/{id}")
    async def show_trace(id: str) -> list[SpanView]:
        return [SpanView(**asdict(span)) for span in await spans_of(id)]

    @routes.get("/{id}/otlp")
    async def export_trace(id: str) -> Response:
        """The trace in OTLP's JSON, as a collector takes it at `/v1/traces`."""
        spans = list(map(_otlp_span, await spans_of(id)))
        resource = {"attributes": _otlp_attributes({"service.name": app_name})}
        scopes = [{"scope": {"name": "roost"}, "spans": spans}]
        return JSONResponse(
            {"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]},
            headers={"content-disposition": f'attachment; filename="trace-{id}.json"'},
        )

    return routes


def _end(spans: list[StoredSpan]) -> float:
    return max(span.ended for span in spans)


def _position(spans: list[StoredSpan]) -> str:
    """Text that sorts traces by their ends."""
    return f"{_end(spans):019.6f}-{spans[0].trace}"


def _summary(spans: list[StoredSpan]) -> TraceSummary:
    first = spans[0]
    return TraceSummary(
        id=first.trace,
        name=" → ".join(list(dict.fromkeys(span.name for span in spans))[:4]),
        agent=first.attributes[AGENT],
        started=first.started,
        ended=_end(spans),
        spans=len(spans),
        failed=any(span.failed for span in spans),
    )


def _otlp_span(span: StoredSpan) -> dict[str, Any]:
    return {
        "traceId": span.trace,
        "spanId": span.id,
        "parentSpanId": span.parent or "",
        "name": span.name,
        "kind": _CLIENT_SPAN if span.is_client else _INTERNAL_SPAN,
        "startTimeUnixNano": str(int(span.started * 1e9)),
        "endTimeUnixNano": str(int(span.ended * 1e9)),
        "attributes": _otlp_attributes(span.attributes),
        "status": {"code": _STATUS_ERROR} if span.failed else {},
    }


def _otlp_attributes(attributes: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _otlp_value(value)} for key, value in attributes.items()]


def _otlp_value(value: object) -> dict[str, Any]:
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_otlp_value, value))}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}
