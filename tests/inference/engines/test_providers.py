"""What holds for every provider that is reached through pydantic-ai."""

import json
import socket
from typing import get_args

import openai
import pytest
from pydantic import ValidationError
from pydantic_ai.providers import infer_provider_class

from inference import providers
from inference.engines.provider import engine
from inference.gateway import call
from inference.settings import InferenceSettings
from tests.support.gateway import HELLO, TOOLS, step_after
from tests.support.provider import (
    CUT,
    DONE,
    HANG,
    USAGE,
    chunk,
    completion,
    failure,
    hang,
    reply,
    says,
    stream,
)
from tests.support.provider_apis import (
    Claude,
    Gemini,
    Responses,
    amazon_event,
    either,
    named_events,
)
from tests.support.waiting import eventually

KEY = "sk-provider-secret"
SIGNATURE = "c2lnbmVkIQ=="
EACH_API = pytest.mark.parametrize("api", [Claude, Responses, Gemini])
BOTH_WAYS = pytest.mark.parametrize("streams", [False, True])


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr(call, "FIRST_BACKOFF", 0.01)
    monkeypatch.setenv("PROVIDER_KEY", KEY)
    # Otherwise Amazon's SDK may ask the cloud's metadata address for credentials.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@EACH_API
@BOTH_WAYS
async def test_a_tool_loop_keeps_its_signed_thinking_across_replicas(
    serve_gateway, provider, api, streams
):
    calls = [api.call("a", "weather", city="Oslo"), api.call("b", "now")]
    provider.script(
        api.says(api.thinking("Hm", SIGNATURE), api.text("Checking"), *calls),
        api.says(api.text("Rain")),
    )
    first, second = [await serve_gateway({"default": api.settings(provider)}) for _ in range(2)]

    choice = await first.choice(tools=TOOLS, stream=streams)
    messages = [*HELLO, *step_after(choice.message, "Wet", "Noon")]
    assert await second.chat(messages=messages, tools=TOOLS, stream=streams) == "Rain"

    made = [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]
    assert made == [("weather", {"city": "Oslo"}), ("now", {})]
    said = (choice.message.content, choice.message.reasoning_content, choice.finish_reason)
    assert said == ("Checking", "Hm", "tool_calls")
    sent = json.dumps(provider.seen[1].body)
    assert all(each in sent for each in (SIGNATURE, "Checking", "Oslo", "Wet", "Noon", '"a"'))
    assert choice.message.tool_calls[0].id not in sent
    [record, _] = await first.log(2)
    assert (record["input_tokens"], record["output_tokens"], record["estimated"]) == (10, 20, False)


@EACH_API
async def test_thinking_goes_to_no_other_model_and_no_other_key(
    serve_gateway, provider, backup, api
):
    provider.script(api.says(api.thinking("Hm", SIGNATURE), api.call("a", "now")))
    models = {
        "default": api.settings(provider),
        "sibling": api.settings(provider, model="another"),
        "plain": backup.model(),
    }
    running = await serve_gateway(models)
    messages = [*HELLO, *step_after((await running.choice(tools=TOOLS)).message, "Noon")]
    stranger = running.client(await running.new_key("stranger"))

    await running.chat("sibling", messages=messages, tools=TOOLS)
    await running.chat("plain", messages=messages, tools=TOOLS)
    await running.chat(messages=messages, tools=TOOLS, client=stranger)

    sent = [json.dumps(seen.body) for seen in (*provider.seen[1:], *backup.seen)]
    assert [("Noon" in each, SIGNATURE in each) for each in sent] == [(True, False)] * 3


async def test_thinking_that_the_provider_no_longer_accepts_is_left_out(serve_gateway, provider):
    provider.script(
        Responses.says(Responses.thinking("Hm", SIGNATURE), Responses.call("a", "now")),
        failure(400, "The encrypted content could not be verified."),
        Responses.says(Responses.text("Noon")),
    )
    running = await serve_gateway({"default": Responses.settings(provider)})
    messages = [*HELLO, *step_after((await running.choice(tools=TOOLS)).message, "12:00")]

    assert await running.chat(messages=messages, tools=TOOLS) == "Noon"

    assert [SIGNATURE in json.dumps(seen.body) for seen in provider.seen] == [False, True, False]
    assert provider.seen[0].body["store"] is False


@BOTH_WAYS
@pytest.mark.parametrize(
    ("api", "ending"),
    [
        (Claude, {"stop_reason": "max_tokens"}),
        (Claude, {"stop_reason": "model_context_window_exceeded"}),
        (Claude, {"stop_reason": "a_new_reason"}),
        (Responses, {"cut_off": True}),
        (Gemini, {"reason": "MAX_TOKENS"}),
    ],
)
async def test_a_call_that_was_cut_off_gets_no_arguments(
    serve_gateway, provider, api, ending, streams
):
    cut = api.call("a", "now") | ({"arguments": ""} if api is Responses else {})
    provider.script(api.says(cut, **ending))
    running = await serve_gateway({"default": api.settings(provider)})

    choice = await running.choice(tools=TOOLS, stream=streams)

    assert choice.finish_reason == "length"
    assert [each.function.arguments for each in choice.message.tool_calls] == [""]


@pytest.mark.parametrize("end", [[], [CUT]])
@pytest.mark.parametrize(
    ("api", "start"),
    [
        (Claude, Claude.events(Claude.text("Hi"))[:-2]),
        (Responses, Responses.events(Responses.text("Hi"))[:-1]),
        (Gemini, [Gemini.answer(Gemini.text("Hi"), reason=None)]),
    ],
)
async def test_a_stream_without_its_ending_is_an_error(serve_gateway, provider, api, start, end):
    lines = [f"event: {each['type']}\n" if "type" in each else "" for each in start]
    events = [
        f"{line}data: {json.dumps(x)}\n\n".encode() for line, x in zip(lines, start, strict=True)
    ]
    provider.script(stream(*events, *end))
    running = await serve_gateway({"default": api.settings(provider, retries=0)})

    with pytest.raises(openai.APIError, match="broke off"):
        await running.chat(stream=True)

    [record] = await running.log(1)
    assert (record["outcome"], record["estimated"]) == ("error", True)


@EACH_API
@BOTH_WAYS
async def test_only_the_gateway_retries_and_then_falls_back(
    serve_gateway, provider, backup, api, streams
):
    provider.script(failure(503))
    backup.script(failure(500), failure(500), says("Done"))
    models = {"default": api.settings(provider, retries=1, fallback=["b"]), "b": backup.model()}
    running = await serve_gateway(models)

    assert await running.chat(stream=streams) == "Done"

    assert len(provider.seen) == 2


@EACH_API
async def test_failures_are_explained_without_the_key(serve_gateway, provider, backup, api, caplog):
    model = api.settings(provider, api_key_env="PROVIDER_KEY", retries=0)
    running = await serve_gateway({"default": model}, answer_bytes=10_000)
    shown = []

    for handler, status, words in [
        (failure(401, f"Incorrect key {KEY[:12]}***"), 502, "Check PROVIDER_KEY"),
        (failure(400, f"Bad header: {KEY}"), 400, "Bad header: [key]"),
        (failure(429, Retry_After="99"), 429, "answered 429"),
        (reply(b"<html>"), 502, "The "),
        (reply({"choices": 7}), 502, "The "),
        (reply(b"x" * 20_000), 502, "answer_bytes"),
        (reply(b"", 307, Location=backup.url), 502, "The "),
    ]:
        provider.script(handler)
        with pytest.raises(openai.APIStatusError) as failed:
            await running.chat(max_tokens=100)
        shown.append(failed.value.response.text)
        assert (failed.value.status_code, words in shown[-1]) == (status, True), shown[-1]

    assert KEY in str(provider.seen[0].headers)
    assert KEY[:9] not in str([shown, await running.log(7), caplog.text])
    assert backup.seen == []


@EACH_API
async def test_a_provider_that_is_away_or_hangs(serve_gateway, provider, api):
    provider.script(hang)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = {"base_url": f"http://127.0.0.1:{closed.getsockname()[1]}", "retries": 0}
        models = {"default": api.settings(provider, timeout=1), "b": api.settings(provider) | away}
        running = await serve_gateway(models)

        with pytest.raises(openai.APIStatusError, match="cannot be reached"):
            await running.chat("b")
    with pytest.raises(openai.APIStatusError, match="sent nothing for 1 seconds"):
        await running.chat(stream=True)

    await eventually(lambda: provider.open == 0)


async def test_a_caller_who_leaves_stops_the_provider_and_pays_for_the_prompt(
    serve_gateway, provider
):
    events = Claude.events(Claude.text("Hi"), usage={"input_tokens": 5000, "output_tokens": 9})
    lines = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events[:-2])
    provider.script(stream(*lines, HANG))
    running = await serve_gateway({"default": Claude.settings(provider)})
    create = running.client().chat.completions.create

    chunks = await create(model="default", messages=HELLO, stream=True)
    await anext(chunks)
    await chunks.close()

    await eventually(lambda: provider.open == 0)
    [record] = await running.log(1)
    assert (record["outcome"], record["input_tokens"]) == ("cancelled", 5000)
    assert record["dollars"] > 0


@EACH_API
@BOTH_WAYS
async def test_the_cache_and_the_limits_apply(serve_gateway, provider, api, streams):
    provider.script(api.says(api.text("Hi")))
    model = api.settings(provider, cache_seconds=60, requests_per_minute=1)
    running = await serve_gateway({"default": model})

    assert [await running.chat(stream=streams) for _ in range(2)] == ["Hi", "Hi"]
    with pytest.raises(openai.RateLimitError):
        await running.chat(stream=streams, seed=1)

    assert len(provider.seen) == 1


@EACH_API
async def test_files_in_a_prompt_and_in_a_tools_result_reach_the_model(
    serve_gateway, provider, api
):
    provider.script(api.says(api.text("Hi")))
    running = await serve_gateway({"default": api.settings(provider)})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cGl4ZWxz"}}
    document = {"type": "file", "file": {"file_data": "data:application/pdf;base64,cGFnZXMh"}}
    function = {"name": "now", "arguments": "not JSON"}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Read this"}, document]},
        {"role": "assistant", "tool_calls": [{"id": "now:1", "function": function}]},
        {"role": "tool", "tool_call_id": "now:1", "content": [image]},
        {"role": "system", "content": "Now in French."},
    ]

    assert await running.chat(messages=messages, tools=TOOLS) == "Hi"

    sent = json.dumps(provider.seen[0].body)
    wanted = ("Be brief.", "Read this", "cGFnZXMh", "not JSON", "cGl4ZWxz", "Now in French.")
    assert [each for each in wanted if each not in sent] == []


@BOTH_WAYS
async def test_an_image_that_the_model_draws_reaches_the_caller(serve_gateway, provider, streams):
    drawn = {"inlineData": {"mimeType": "image/png", "data": "cGl4ZWxz"}}
    provider.script(Gemini.says(Gemini.text("Here"), drawn))
    running = await serve_gateway({"default": Gemini.settings(provider, "gemini-3.1-flash-image")})

    message = (await running.choice(stream=streams)).message

    assert message.content == "Here"
    assert [each["image_url"]["url"] for each in message.images] == [
        "data:image/png;base64,cGl4ZWxz"
    ]


async def test_a_call_that_gemini_could_not_write_is_asked_for_again(serve_gateway, provider):
    provider.script(
        Gemini.says(Gemini.text(""), reason="MALFORMED_FUNCTION_CALL"),
        Gemini.says(Gemini.text("Hi")),
    )
    running = await serve_gateway({"default": Gemini.settings(provider)})

    assert await running.chat(tools=TOOLS, stream=True) == "Hi"


async def test_an_error_inside_a_stream_is_retried_if_it_may_pass(serve_gateway, provider):
    started = Responses.events()[0]
    error = {"code": "server_error", "message": "Try again"}
    failed = started["response"] | {"status": "failed", "error": error}
    ending = {"type": "response.failed", "sequence_number": 1, "response": failed}
    provider.script(named_events([started, ending]), Responses.says(Responses.text("Hi")))
    running = await serve_gateway({"default": Responses.settings(provider)})

    assert await running.chat(stream=True) == "Hi"


def own_answer(name):
    if name == "anthropic":
        return Claude.says(Claude.text("Hi there"))
    if name.startswith("google"):
        return Gemini.says(Gemini.text("Hi there"))
    if name in ("meta", "bedrock-mantle"):
        return Responses.says(Responses.text("Hi there"))
    if name == "bedrock":
        message = {"role": "assistant", "content": [{"text": "Hi there"}]}
        usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
        events = {
            "messageStart": {"role": "assistant"},
            "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Hi there"}},
            "contentBlockStop": {"contentBlockIndex": 0},
            "messageStop": {"stopReason": "end_turn"},
            "metadata": {"usage": usage},
        }
        whole = {"output": {"message": message}, "stopReason": "end_turn", "usage": usage}
        return either(whole, reply(b"".join(map(amazon_event, events, events.values()))))
    if name == "cohere":
        message = {"role": "assistant", "content": [{"type": "text", "text": "Hi there"}]}
        counts = {"input_tokens": 10, "output_tokens": 5}
        usage = {"billed_units": counts, "tokens": counts}
        text = {"message": {"content": {"text": "Hi there"}}}
        events = [
            {"type": "message-start", "id": "c1"},
            {"type": "content-delta", "index": 0, "delta": text},
            {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": usage}},
        ]
        whole = {"id": "c1", "finish_reason": "COMPLETE", "message": message, "usage": usage}
        return either(whole, named_events(events))
    if name == "groq":
        last = chunk(finish="stop", x_groq={"id": "r1", "usage": USAGE})
        return either(completion("Hi there"), stream(chunk({"content": "Hi there"}), last, DONE))
    return says("Hi", " there", provider="Maker")


@pytest.mark.parametrize("name", get_args(providers.Provider))
async def test_every_provider_answers_with_its_own_key(serve_gateway, provider, monkeypatch, name):
    provider.script(own_answer(name))
    model = {"bedrock-mantle": "openai.gpt-6.1-sol"}.get(name, "maker/upstream")
    settings = provider.model(engine=name, model=model, api_key_env="PROVIDER_KEY", retries=0)
    if name.startswith("bedrock"):
        settings["provider_settings"] = {"region_name": "eu-west-1"}
    if name == "bedrock":  # Its SDK sends an API key only over HTTPS.
        del settings["api_key_env"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    running = await serve_gateway({"default": settings})

    assert await running.chat() == "Hi there"
    assert await running.chat(stream=True) == "Hi there"

    assert all(KEY in str(seen.headers) for seen in provider.seen)
    counts = [(record["input_tokens"], record["estimated"]) for record in await running.log(2)]
    assert counts == [(10, False)] * 2
    known = infer_provider_class(name).credential_env_vars
    assert not known or providers.usual_key_variable(name) in known


@EACH_API
async def test_the_usual_key_is_not_sent_to_another_server(
    serve_gateway, provider, monkeypatch, api
):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, KEY)
    provider.script(api.says(api.text("Hi")))
    running = await serve_gateway({"default": api.settings(provider)})

    await running.chat()

    assert KEY not in str(provider.seen[0].headers)


@pytest.mark.parametrize("engine", ["openai", "ollama", "replicate"])
@pytest.mark.parametrize("value", [None, " "])
async def test_no_request_goes_out_while_the_named_key_is_unset(
    serve_gateway, provider, monkeypatch, engine, value
):
    monkeypatch.setenv(f"{engine.upper()}_API_KEY", KEY)
    if value is not None:
        monkeypatch.setenv("UNSET_KEY", value)
    model = provider.model() | {"engine": engine, "model": "a/b", "api_key_env": "UNSET_KEY"}
    running = await serve_gateway({"default": model})

    with pytest.raises(openai.APIStatusError, match="Set UNSET_KEY to"):
        await running.chat()

    assert provider.seen == []


async def test_a_new_key_is_used_without_a_restart(serve_gateway, provider, monkeypatch):
    provider.script(Claude.says(Claude.text("Hi")))
    running = await serve_gateway({"default": Claude.settings(provider, api_key_env="LATER_KEY")})

    with pytest.raises(openai.APIStatusError, match="Set LATER_KEY to"):
        await running.chat()
    for key in ("first", "second"):
        monkeypatch.setenv("LATER_KEY", key)
        await running.chat()

    assert [seen.headers["Authorization"] for seen in provider.seen] == [
        "Bearer first",
        "Bearer second",
    ]


async def test_a_missing_extra_gives_the_command(serve_gateway, provider, monkeypatch, caplog):
    monkeypatch.setattr(engine, "find_spec", lambda module: None)
    running = await serve_gateway({"default": Claude.settings(provider)})
    command = 'uv add "roost-agents[anthropic]"'

    assert command in caplog.text
    with pytest.raises(openai.APIStatusError) as failed:
        await running.chat()
    assert command in failed.value.body["message"]


async def test_a_mistyped_provider_setting_is_named(serve_gateway, provider):
    model = Claude.settings(provider, provider_settings={"regoin": "eu"})
    running = await serve_gateway({"default": model})

    with pytest.raises(openai.APIStatusError, match=r"cannot be set up.*regoin"):
        await running.chat()


@pytest.mark.parametrize(
    ("model", "api", "path", "limit"),
    [
        ("gpt-6.1-sol", None, "/responses", "max_output_tokens"),
        ("gpt-6.1-sol", "chat", "/chat/completions", "max_completion_tokens"),
        ("a-deployment", None, "/chat/completions", "max_completion_tokens"),
    ],
)
async def test_azure_gets_the_api_and_the_limit_that_its_model_takes(
    serve_gateway, provider, model, api, path, limit
):
    provider.script(Responses.says(Responses.text("Hi")) if path == "/responses" else says("Hi"))
    given = provider.model(engine="azure", model=model, api=api, api_key_env="PROVIDER_KEY")
    running = await serve_gateway({"default": given}, limits=[{"per": "app", "tokens": 10**6}])

    assert await running.chat() == "Hi"

    [seen] = provider.seen
    assert seen.path.endswith(path)
    assert [name for name in seen.body if name.startswith("max_")] == [limit]


@pytest.mark.parametrize(
    ("table", "is_relayed", "timeout"),
    [
        ({}, False, 600),
        ({"timeout": 5}, False, 5),
        ({"base_url": "https://api.openai.com/v1/"}, False, 600),
        ({"api": "chat"}, True, 120),
        ({"task": "embed"}, True, 120),
        ({"base_url": "http://127.0.0.1:1/v1"}, True, 120),
    ],
)
def test_only_openais_own_address_gets_the_responses_api_by_default(table, is_relayed, timeout):
    settings = InferenceSettings(models={"a": {"engine": "openai", "model": "m", **table}})

    assert (settings.models["a"].is_relayed, settings.models["a"].timeout) == (is_relayed, timeout)


@pytest.mark.parametrize(
    "table",
    [
        {"engine": "anthropic", "api": "chat"},
        {"engine": "openai", "api": "chat", "model_settings": {"thinking": "low"}},
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(table):
    with pytest.raises(ValidationError, match="api"):
        InferenceSettings(models={"default": {"model": "m", **table}})
