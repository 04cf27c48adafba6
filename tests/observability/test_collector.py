"""A real server sends a trace that crosses processes to a collector, by OTLP over HTTP.

The collector is a stand-in that decodes with OpenTelemetry's own protobuf classes.
"""

import asyncio

import httpx2
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.provider import Provider, failure
from tests.support.server import DevServer
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

APP = """
from actors import Agent, App, ChatAgent

class Talker(ChatAgent): ...

class Desk(Agent):
    def on_request(self, request):
        self.queue(self.pass_on)
        return "Taken"

    async def pass_on(self):
        await Talker.named("t").ask("Hello")

app = App([Desk, Talker], name="shop")
"""
SETTINGS = """
placement = "own"

[tracing]
sample = 1
otlp_url = "{collector}/v1/traces"

[models.default]
engine = "openai"
model = "upstream"
base_url = "{provider}/v1"
"""
CHAIN = [
    "request desk",
    "job desk.pass_on",
    "call talker.ask",
    "invoke_agent talker",
    "chat default",
]


def values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


async def test_a_collector_that_fails_at_first_gets_the_whole_trace(provider, tmp_path):
    spans, services = {}, set()

    async def collect(request):
        for sent in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            services.add(values(sent.resource.attributes)["service.name"])
            spans.update({span.name: span for scope in sent.scope_spans for span in scope.spans})
        return web.Response(content_type="application/x-protobuf")

    async with Provider() as collector:
        collector.script(failure(503), collect)
        (tmp_path / "app.py").write_text(APP)
        settings = SETTINGS.format(collector=collector.url, provider=provider.url)
        (tmp_path / "roost.toml").write_text(settings)
        credentials = {"OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20open-sesame"}
        server = await asyncio.to_thread(DevServer(tmp_path, tmp_path / "data", credentials).start)
        try:
            async with httpx2.AsyncClient(base_url=server.url, timeout=90) as http:
                (await http.post("/agents/desk/a")).raise_for_status()
                await eventually(lambda: set(spans), set(CHAIN), seconds=120)

                async def logged():
                    return (await http.get("/_roost/api/gateway/log")).json()["calls"]

                (record,) = await eventually(logged)
        finally:
            await asyncio.to_thread(server.stop)

    chain = [spans[name] for name in CHAIN]
    assert [span.parent_span_id for span in chain] == [b"", *(span.span_id for span in chain[:-1])]
    assert {span.trace_id.hex() for span in chain} == {record["trace"]}
    about = values(chain[-1].attributes)
    assert about["roost.gateway.call"] == record["id"]
    assert (about["gen_ai.usage.input_tokens"], about["gen_ai.usage.output_tokens"]) == (10, 5)
    assert chain[-1].kind == Span.SPAN_KIND_CLIENT
    assert services == {"shop"}
    requests = {(seen.path, seen.headers["authorization"]) for seen in collector.seen}
    assert requests == {("/v1/traces", "Bearer open-sesame")}
