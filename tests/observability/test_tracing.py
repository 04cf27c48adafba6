"""Tracing's switches, and its real exporter."""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from actors import Agent, App, rpc
from actors.observability import tracing
from actors.observability.span_store import KEPT_SPANS
from actors.observability.trace_setup import sample_of
from actors.settings import DevSettings, Settings
from actors.testing import Sandbox


class Counter(Agent):
    @rpc
    def ping(self) -> None: ...


def test_it_is_on_in_dev_and_off_in_production_unless_set():
    half = Settings(tracing={"sample": 0.5})
    assert [sample_of(s) for s in (Settings(), DevSettings.of(Settings()), half)] == [0, 1, 0.5]
    with pytest.raises(ValidationError, match="needs sample"):
        Settings(tracing={"otlp_url": "http://127.0.0.1:4318/v1/traces"})


def test_off_it_imports_nothing():
    code = """
import sys
from actors.observability import tracing
with tracing.inside(tracing.begin("a", "b/c", {})) as span:
    span.note({"a": 1})
print([name for name in sys.modules if "opentelemetry" in name])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


async def test_a_call_that_leads_to_nothing_else_has_no_span(trace):
    read = trace(1)
    async with Sandbox(App([Counter])) as roost:
        await (await roost.connect(Counter)).call("ping")
    assert await read() == []


async def test_a_sampled_trace_is_whole(trace):
    read = trace(0.5)
    for key in list(map(str, range(100))) * 2:
        with tracing.inside(tracing.begin("outer", "a/b", {}, key=key)):
            tracing.begin("inner", "a/b", {}).end()

    sizes = list(map(len, await read()))
    assert 30 < len(sizes) < 70 and set(sizes) == {4}


async def test_only_the_latest_spans_are_kept(trace):
    read = trace(1)
    for _ in range(KEPT_SPANS // 1000 + 1):
        for _ in range(1000):
            tracing.begin("a", "a/b", {}).end()
        traces = await read()
    assert len(traces) == KEPT_SPANS
