"""Keys, the log, totals and metrics."""

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from redis.asyncio import Redis

from inference.gateway.prices import find_pricing
from inference.gateway.records import Usage
from inference.settings import InferenceSettings
from tests.support.gateway import HELLO
from tests.support.provider import failure
from tests.support.waiting import eventually

PRICE = {"input": 1000, "output": 2000}


async def stored(redis_url):
    """Every key of every gateway, with its value."""
    async with Redis.from_url(redis_url) as redis:
        await redis.config_set("rdbcompression", "no")
        keys = await redis.keys("roost:*:{gateway}:*")
        return b"".join([key + (await redis.dump(key) or b"") for key in keys])


def question(text):
    return [{"role": "user", "content": text}]


async def test_a_key_works_on_every_replica_until_it_is_revoked(serve_gateway, provider, redis_url):
    first, second = [
        await serve_gateway({"default": provider.model()}, require_key=True) for _ in "12"
    ]
    key = await first.new_key("laptop")

    assert await second.chat(client=second.client(key)) == "Hi there"
    assert [each["name"] for each in await first.admin("keys")] == ["laptop"]
    assert key.encode() not in await stored(redis_url)

    await first.admin("keys/laptop", "DELETE")

    async def refused():
        answer = await second.http.get("/v1/models", headers={"Authorization": f"Bearer {key}"})
        return answer.status_code == 401

    await eventually(refused)
    for wrong in (key, "internal", "roost_guess"):
        with pytest.raises(openai.AuthenticationError):
            await first.chat(client=first.client(wrong))
    assert (await first.http.get("/v1/models")).status_code == 401


async def test_a_key_reaches_only_its_models_even_by_fallback(serve_gateway, provider, backup):
    provider.script(failure(500))
    running = await serve_gateway(
        {"a": provider.model(fallback=["b"], retries=0), "b": backup.model()}
    )
    client = running.client(await running.new_key("narrow", models=["a"]))

    with pytest.raises(openai.InternalServerError):
        await running.chat("a", client=client)
    with pytest.raises(openai.NotFoundError):
        await running.chat("b", client=client)
    assert backup.seen == []


async def test_only_the_app_can_name_an_agent(serve_gateway, provider):
    running = await serve_gateway({"default": provider.model()})
    key = await running.new_key("partner")

    await running.chat(client=running.client(key, agent="inbox/ada", user="ada"))

    [call] = await running.log(1)
    assert (call["key"], call["agent"], call["user"]) == ("partner", None, None)
    for name in ("partner", "agents"):
        taken = await running.http.post("/_roost/api/gateway/keys", json={"name": name})
        assert taken.status_code == 409


async def test_another_sites_page_cannot_use_a_gateway_that_needs_no_key(serve_gateway, provider):
    running = await serve_gateway({"default": provider.model()})

    for origin, status in [("https://example.com", 403), (running.url, 200)]:
        answer = await running.http.post(
            "/v1/chat/completions", json={"messages": HELLO}, headers={"Origin": origin}
        )
        assert answer.status_code == status


async def test_a_record_names_its_trace_only_if_that_is_kept(serve_gateway, provider):
    running = await serve_gateway({"default": provider.model()})
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    for ending in ("00f067aa0ba902b7-01", "00f067aa0ba902b7-00", "<b>"):
        await running.chat(extra_headers={"traceparent": f"00-{trace}-{ending}"})

    assert [call["trace"] for call in await running.log(3)] == [trace, None, None]
    assert len(await running.log(text=trace)) == 1
    assert not any("traceparent" in request.headers for request in provider.seen)


async def test_the_log_is_searched_and_paged(serve_gateway, provider):
    running = await serve_gateway({"default": provider.model(price=PRICE)})
    for user, text in [("ada", "Où est la GARE?"), ("bob", "Tea"), ("ada", "Coffee")]:
        client = running.client(user=user, agent=f"inbox/{user}")
        await running.chat(client=client, messages=question(text), stream=True)

    async def prompts(**search):
        return [call["prompt"] for call in await running.log(**search)]

    call = (await running.log(3))[0]
    assert (call["answer"], call["dollars"]) == ("Hi there", 0.02)
    assert 0 < call["first_token_seconds"] <= call["seconds"]
    assert await prompts(user="ada") == ["user: Où est la GARE?", "user: Coffee"]
    assert await prompts(text="OÙ est la gare") == ["user: Où est la GARE?"]
    assert await prompts(agent="inbox/bob") == ["user: Tea"]
    assert [len(await prompts(**s)) for s in ({"agent": "inbox"}, {"outcome": "error"})] == [3, 0]
    page = await running.admin("log", limit=2)
    assert (await running.admin("log", before=page["next"]))["calls"] == [call]


async def test_the_log_is_bounded_but_totals_and_metrics_cover_every_replica(
    serve_gateway, provider
):
    models = {"default": provider.model(price=PRICE)}
    first, second = [await serve_gateway(models, log_entries=3) for _ in "12"]
    for replica in (first, second) * 4:
        await replica.chat(client=replica.client(user="ada"), stream=True)
    await second.log()

    assert len(await first.log()) == 3
    for by, step, name in [("model", "day", "default"), ("user", "hour", "ada")]:
        totals = await first.admin("totals", by=by, step=step)
        assert {total["name"] for total in totals} == {name}
        sums = [
            sum(t[column] for t in totals) for column in ("requests", "input_tokens", "dollars")
        ]
        assert sums == [8, 80, pytest.approx(0.16)]
    families = text_string_to_metric_families(await first.gateway.metrics())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["roost_gateway_requests_total"] == 8
    assert values["roost_gateway_output_tokens_total"] == 40
    assert values["roost_gateway_first_token_seconds_count"] == 8


async def test_old_calls_leave_the_log(serve_gateway, provider):
    running = await serve_gateway({"default": provider.model()}, log_days=0.3 / 86400)
    await running.chat()

    async def gone():
        return await running.admin("totals") and not await running.log()

    await eventually(gone)


async def test_prompts_can_be_kept_out_even_when_an_error_quotes_them(
    serve_gateway, provider, redis_url
):
    running = await serve_gateway({"default": provider.model()}, log_prompts=False)

    await running.chat(messages=question("my private words"))
    provider.script(failure(400, "Cannot read 'my private words'"))
    with pytest.raises(openai.BadRequestError):
        await running.chat(messages=question("my private words"))

    answered, failed = await running.log(2)
    assert (answered["prompt"], answered["answer"], answered["input_tokens"]) == (None, None, 10)
    assert failed["error"] == "The model's server answered 400"
    assert b"private words" not in await stored(redis_url)


@pytest.mark.parametrize(
    ("engine", "model", "dollars"),
    [("openai", "gpt-6.1-sol", 0.012), ("anthropic", "claude-haiku-4-5", 0.006)],
)
def test_well_known_models_need_no_price(engine, model, dollars):
    settings = InferenceSettings(models={"default": {"engine": engine, "model": model}})

    pricing = find_pricing(settings.models["default"])

    assert pricing(Usage(1000, 1000)) == pytest.approx(dollars)
    assert pricing(Usage(1000, 1000, cached_tokens=900)) < dollars
