"""Retries, fallbacks and providers that misbehave."""

import asyncio
import json
import socket

import openai
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.engines.local.engine import LocalEngine
from inference.gateway import backends, call
from inference.sse import EventParser
from tests.support.gateway import HELLO
from tests.support.provider import CUT, DONE, HANG, chunk, failure, hang, reply, says, stream
from tests.support.waiting import eventually

KEY = "sk-provider-secret"
BOTH_WAYS = pytest.mark.parametrize("streams", [False, True])


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(call, "FIRST_BACKOFF", 0.01)


def attempts(record):
    return [(attempt["model"], attempt["outcome"]) for attempt in record["attempts"]]


@pytest.mark.parametrize(
    "refusal",
    [
        failure(429),
        stream({"error": {"type": "rate_limit_error", "message": "Slow down"}}),
        stream(chunk({"role": "assistant"}), {"error": {"code": 429, "message": "Slow down"}}),
    ],
)
async def test_s30_a_stream_falls_back_before_its_first_token(
    serve_gateway, provider, backup, refusal
):
    provider.script(refusal)
    running = await serve_gateway({"default": provider.model(fallback=["b"]), "b": backup.model()})

    answer = await running.http.post(
        "/v1/chat/completions", json={"messages": HELLO, "stream": True}
    )

    *events, last = (line[6:] for line in answer.text.split("\n\n") if line)
    deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
    opening = {"role": "assistant", "content": ""}
    assert (deltas, last) == ([opening, {"content": "Hi"}, {"content": " there"}, {}], DONE)
    [record] = await running.log(1)
    assert attempts(record) == [("default", "error"), ("b", "ok")]
    assert record["answered_by"] == answer.headers["x-roost-model"] == "b"


@pytest.mark.parametrize("end", [[CUT], [], ["not json"], [{"error": {"message": "Oops"}}], [HANG]])
async def test_a_stream_that_breaks_after_a_token_ends_in_one_error(
    serve_gateway, provider, backup, end
):
    read = asyncio.Event()
    provider.script(stream(chunk({"content": "Hi"}), read, *end))
    model = provider.model(fallback=["b"], timeout=2 if end == [HANG] else 60)
    running = await serve_gateway({"default": model, "b": backup.model()})
    create = running.client().chat.completions.create
    chunks = await create(model="default", messages=HELLO, stream=True)
    read.set()

    with pytest.raises(openai.APIError, match="The model"):
        [part async for part in chunks]

    [record] = await running.log(1)
    assert (len(provider.seen), backup.seen) == (1, [])
    assert (record["outcome"], record["estimated"]) == ("error", True)


@BOTH_WAYS
async def test_a_provider_that_hangs_times_out_and_is_let_go(serve_gateway, provider, streams):
    provider.script(hang)
    running = await serve_gateway({"default": provider.model(timeout=0.2)})

    with pytest.raises(openai.APIStatusError, match=r"sent nothing for 0\.2 seconds") as failed:
        await running.chat(stream=streams)

    assert failed.value.status_code == 504
    await eventually(lambda: provider.open == 0)


@BOTH_WAYS
async def test_garbage_is_one_clear_error(serve_gateway, provider, streams):
    running = await serve_gateway({"default": provider.model(retries=0)}, answer_bytes=10_000)
    garbage = [b"<html>", b"", b"\xff\xfe", [], {}, {"choices": []}, {"choices": 7}, b"x" * 20_000]

    for handler in [*map(reply, garbage), stream("<html>"), stream(DONE), stream(b"x" * 20_000)]:
        provider.script(handler)
        with pytest.raises(openai.APIStatusError, match=r"The model's server|answer_bytes") as bad:
            await running.chat(stream=streams)
        assert bad.value.status_code == 502


async def test_a_retry_waits_as_long_as_the_provider_asks(serve_gateway, provider):
    provider.script(failure(429, Retry_After="0.3"), failure(503), says("Done"))
    running = await serve_gateway({"default": provider.model()})

    assert await running.chat() == "Done"

    assert provider.seen[1].time - provider.seen[0].time >= 0.29
    assert [outcome for _, outcome in attempts((await running.log(1))[0])] == ["error"] * 2 + ["ok"]


@pytest.mark.parametrize("wait", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
async def test_a_long_wait_is_passed_on_to_the_caller(serve_gateway, provider, wait):
    provider.script(failure(429, Retry_After=wait))
    running = await serve_gateway({"default": provider.model()})

    with pytest.raises(openai.RateLimitError) as refused:
        await running.chat()

    assert int(refused.value.response.headers["retry-after"]) >= 3600
    assert len(provider.seen) == 1


async def test_a_bad_request_is_neither_retried_nor_passed_to_a_fallback(
    serve_gateway, provider, backup
):
    provider.script(failure(400, "temperature is too high"))
    running = await serve_gateway({"default": provider.model(fallback=["b"]), "b": backup.model()})

    with pytest.raises(openai.BadRequestError, match="temperature is too high"):
        await running.chat()

    assert (len(provider.seen), backup.seen) == (1, [])


async def test_when_every_model_fails_each_cause_is_named(serve_gateway, provider):
    provider.script(failure(500, "Disk on fire"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = provider.model(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}", retries=0)
        running = await serve_gateway({"default": provider.model(fallback=["b"]), "b": away})

        with pytest.raises(openai.APIStatusError, match=r"\[default\].*fire.*\[b\].*be reached"):
            await running.chat()

    assert len(provider.seen) == 3


@BOTH_WAYS
async def test_the_providers_key_goes_only_to_the_provider(
    serve_gateway, provider, backup, monkeypatch, caplog, streams
):
    monkeypatch.setenv("PROVIDER_KEY", f"{KEY}\n")
    running = await serve_gateway(
        {"default": provider.model(api_key_env="PROVIDER_KEY", retries=0)}
    )
    shown = []

    for handler in (
        failure(401, f"Incorrect key {KEY[:12]}***"),
        failure(400, f"Bad header: Bearer {KEY}"),
        reply(f"{'x' * 990}{KEY}".encode(), 500),
        stream({"error": {"message": KEY}}),
        reply(b"", 307, Location=f"{backup.url}/v1/chat/completions"),
    ):
        provider.script(handler)
        with pytest.raises(openai.APIStatusError) as failed:
            await running.chat(stream=streams)
        shown.append(failed.value.response.text)

    assert provider.seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert "Check PROVIDER_KEY" in shown[0]
    everything = [shown, await running.log(5), await running.admin("models"), caplog.text]
    assert KEY[:9] not in str(everything)
    assert backup.seen == []


async def test_openais_key_is_not_sent_to_another_server(serve_gateway, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    running = await serve_gateway(
        {"default": provider.model(), "b": provider.model(api_key_env="UNSET_")}
    )

    await running.chat()
    with pytest.raises(openai.APIStatusError, match="Set UNSET_ to"):
        await running.chat("b")

    assert ["Authorization" in seen.headers for seen in provider.seen] == [False]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("ab: \né", max_size=8), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 12),
)
def test_events_survive_any_chunking(texts, newline, size):
    lines = [
        line
        for text in texts
        for line in [": comment", "event: output", *(f"data: {x}" for x in text.split("\n")), ""]
    ]
    data = "".join(line + newline for line in lines).encode()
    parser = EventParser()

    events = [e for start in range(0, len(data), size) for e in parser.feed(data[start:][:size])]

    assert events == [(b"output", text.encode()) for text in texts]


async def test_a_stream_that_never_ends_is_ended_and_gives_up_its_slot(serve_gateway, provider):
    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while True:
            await response.write(f"data: {json.dumps(chunk({'content': 'la'}))}\n\n".encode())
            await asyncio.sleep(0.02)

    provider.script(endless, says("Hi"))
    running = await serve_gateway({"default": provider.model(stream_timeout=0.3, concurrency=1)})

    with pytest.raises(openai.APIError, match=r"stream_timeout of 0\.3 s"):
        await running.chat(stream=True)

    assert await running.chat() == "Hi"
    assert (await running.log(2))[0]["output_tokens"] > 0


async def test_a_model_that_never_loads_gives_way_to_its_fallback(
    serve_gateway, provider, monkeypatch
):
    monkeypatch.setattr(backends, "LOAD_SECONDS", 0.1)
    monkeypatch.setattr(LocalEngine, "_launch", lambda self: asyncio.Event().wait())
    provider.script(says("Hi"))
    stuck = {"engine": "local"}
    models = {"default": stuck | {"fallback": ["b"]}, "alone": stuck, "b": provider.model()}
    running = await serve_gateway(models)

    assert await running.chat() == "Hi"
    with pytest.raises(openai.APIStatusError, match="'alone' is still loading"):
        await running.chat("alone")
