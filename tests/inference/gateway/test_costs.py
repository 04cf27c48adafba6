"""Each call costs what its provider bills, and a budget holds whatever the call contains."""

import openai
import pytest

from inference.gateway.counts import Counts
from inference.gateway.prices import find_pricing
from inference.gateway.records import Usage
from inference.settings import InferenceSettings
from tests.support.provider import completion, reply
from tests.support.provider_apis import Claude, Gemini, Responses

PRICE = {"input": 2, "cached_input": 0.1, "cache_write": 2.5, "output": 10}
PROMPT = {"prompt_tokens": 50_000, "completion_tokens": 0}
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64,cGFnZXMh"}}
WITH_FILE = [{"role": "user", "content": [PDF]}]


@pytest.mark.parametrize(
    ("usage", "price", "output", "dollars"),
    [
        ({"prompt_tokens": 0, "completion_tokens": 50, "total_tokens": 5050}, PRICE, 5050, 0.0505),
        (PROMPT | {"prompt_tokens_details": {"cache_write_tokens": 50_000}}, PRICE, 0, 0.125),
        (PROMPT | {"prompt_tokens_details": {"cached_tokens": 40_000}}, PRICE, 0, 0.024),
        (PROMPT | {"prompt_cache_hit_tokens": 40_000}, PRICE, 0, 0.024),
        (PROMPT | {"prompt_cache_hit_tokens": 40_000}, {"input": 2}, 0, 0.1),
        (PROMPT | {"cost": 0.3}, None, 0, 0.3),
        (PROMPT | {"cost": {"total_cost": 0.3}}, None, 0, 0.3),
        (PROMPT | {"cost": 0.3}, PRICE, 0, 0.1),
        (PROMPT | {"cost": "much"}, None, 0, None),
        (
            PROMPT
            | {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
            *(None, 0, 0.21),
        ),
    ],
)
async def test_a_relayed_call_is_charged_as_its_counts_say(
    serve_gateway, provider, usage, price, output, dollars
):
    provider.script(reply(completion("Hi", usage=usage)))
    running = await serve_gateway({"default": provider.model(price=price)})

    await running.chat()

    [record] = await running.log(1)
    assert (record["output_tokens"], record["dollars"]) == (output, pytest.approx(dollars))


def test_the_price_list_is_given_the_cache_writes_and_the_tier():
    settings = InferenceSettings(models={"a": {"engine": "openai", "model": "gpt-6.1-sol"}})
    pricing = find_pricing(settings.models["a"])

    assert pricing(Usage(50_000, cache_write_tokens=50_000)) == pytest.approx(0.125)
    assert pricing(Counts(50_000).usage(1, "default")) == pytest.approx(0.1)
    assert pricing(Counts(50_000).usage(1, "flex")) == pytest.approx(0.05)


@pytest.mark.parametrize("streams", [False, True])
async def test_claudes_cache_is_charged_by_how_long_it_is_kept(serve_gateway, provider, streams):
    lifetimes = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 4000}
    usage |= {"cache_creation_input_tokens": 3000, "cache_creation": lifetimes}
    provider.script(Claude.says(Claude.text("Hi"), usage=usage, model="claude-haiku-4-5"))
    running = await serve_gateway({"default": Claude.settings(provider, "claude-haiku-4-5")})

    await running.chat(stream=streams)

    [record] = await running.log(1)
    counts = [record[f"{name}_tokens"] for name in ("input", "cached", "cache_write")]
    assert counts == [7100, 4000, 3000]
    # $1 for a million tokens of input, 0.1 read, 1.25 and 2 written, and 5 of output.
    assert record["dollars"] == pytest.approx((100 + 400 + 1250 + 4000 + 50) / 1e6)


async def test_thinking_is_counted_as_output(serve_gateway, provider):
    provider.script(Gemini.says(Gemini.text("Hi")))
    running = await serve_gateway({"default": Gemini.settings(provider, price={"output": 1e6})})

    await running.chat(stream=True)

    [record] = await running.log(1)
    assert (record["reasoning_tokens"], record["dollars"]) == (5, 20)


async def test_another_server_is_not_charged_openais_prices(serve_gateway, provider):
    provider.script(Responses.says(Responses.text("Hi")))
    running = await serve_gateway({"default": Responses.settings(provider)})

    await running.chat()

    assert (await running.log(1))[0]["dollars"] is None


async def test_a_file_is_counted_by_the_provider_before_it_is_sent(serve_gateway, provider):
    long, short = reply({"input_tokens": 200_000}), reply({"input_tokens": 2000})
    provider.script(long, short, Claude.says(Claude.text("Hi")))
    budget = [{"per": "app", "tokens": 50_000}]
    running = await serve_gateway({"default": Claude.settings(provider)}, limits=budget)

    with pytest.raises(openai.RateLimitError, match="could use 210010 tokens"):
        await running.chat(messages=WITH_FILE, max_tokens=10)
    assert await running.chat(messages=WITH_FILE, max_tokens=10) == "Hi"

    assert [seen.path for seen in provider.seen] == ["/v1/messages/count_tokens"] * 2 + [
        "/v1/messages"
    ]


async def test_a_file_that_nobody_counts_reserves_the_whole_context(serve_gateway, provider):
    models = {"default": provider.model(context=128_000), "unknown": provider.model()}
    running = await serve_gateway(models, limits=[{"per": "app", "tokens": 50_000}])
    hours = {"type": "input_audio", "input_audio": {"data": "A" * 2_000_000, "format": "mp3"}}

    with pytest.raises(openai.RateLimitError, match="could use 128010 tokens"):
        await running.chat(messages=WITH_FILE, max_tokens=10)
    with pytest.raises(openai.APIStatusError, match="set `context` for the model 'unknown'"):
        await running.chat("unknown", messages=WITH_FILE)
    with pytest.raises(openai.RateLimitError):
        await running.chat(messages=[{"role": "user", "content": [hours]}], max_tokens=10)

    assert provider.seen == []


async def test_a_budget_reserves_for_a_write_to_the_cache(serve_gateway, provider):
    model = provider.model(price={"input": 0, "cache_write": 1e6})
    running = await serve_gateway({"default": model}, limits=[{"per": "app", "dollars": 50}])

    with pytest.raises(openai.RateLimitError):
        await running.chat()


async def test_a_keys_user_is_not_the_apps_user_of_that_name(serve_gateway, provider):
    running = await serve_gateway({"default": provider.model()})
    partner = running.client(await running.new_key("partner"))

    for user in ("ada", "ada", "partner:ada"):
        await running.chat(client=running.client(user=user))
    await running.chat(client=partner, user="ada")

    await running.log(4)
    totals = await running.admin("totals", by="user")
    assert [(each["name"], each["key"], each["requests"]) for each in totals] == [
        ("ada", None, 2),
        ("ada", "partner", 1),
        ("partner:ada", None, 1),
    ]


def as_image(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize(
    "options",
    [
        {"messages": as_image("data:application/pdf;base64,JVBERg==")},
        {"messages": as_image("https://example.com/film.mp4?v=1")},
        {"functions": [{"name": "f", "description": "word " * 20_000}]},
        {"extra_body": {"documents": [{"text": "word " * 20_000}]}},
        {"extra_body": {"n_predict": -1}},
    ],
)
async def test_a_budget_holds_wherever_a_request_puts_its_tokens(serve_gateway, provider, options):
    provider.script(reply(completion("Hi")))
    models = {"default": provider.model(context=128_000)}
    running = await serve_gateway(models, limits=[{"per": "app", "tokens": 50_000}])

    with pytest.raises(openai.APIStatusError, match="budget"):
        await running.chat(**options)

    assert await running.chat(messages=as_image("data:image/png;base64,iVBORw==")) == "Hi"


async def test_a_budget_keeps_the_limit_in_model_settings(serve_gateway, provider):
    provider.script(Claude.says(Claude.text("Hi")))
    model = Claude.settings(provider) | {"model_settings": {"max_tokens": 500}}
    running = await serve_gateway({"default": model}, limits=[{"per": "app", "tokens": 50_000}])

    await running.chat()

    assert provider.seen[0].body["max_tokens"] == 500
