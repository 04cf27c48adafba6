"""Rate limits and budgets, over two replicas of one gateway."""

import asyncio
import socket
from functools import partial

import openai
import pytest

from actors.errors import RoostError
from actors.features.ai.client import AI
from inference.gateway import limits
from tests.support.gateway import HELLO, INTERNAL_KEY
from tests.support.provider import HANG, chunk, failure, hang, says, stream
from tests.support.waiting import eventually

DOLLAR_A_TOKEN = {"input": 0, "output": 1e6}


@pytest.fixture(autouse=True)
def one_period(monkeypatch):
    """A test that ran over midnight would get a new budget."""
    period = limits._period("day")
    monkeypatch.setattr(limits, "_period", lambda _: (period[0], 3600))


async def outcomes(*calls):
    results = await asyncio.gather(*calls, return_exceptions=True)
    return [getattr(result, "code", "ok") for result in results]


async def left(running, **caller):
    """The refusal of an enormous call says what remains of a budget."""
    with pytest.raises(openai.RateLimitError) as refused:
        await running.chat(max_tokens=10**6, client=running.client(**caller))
    return float(refused.value.message.partition(" has $")[2].partition(" ")[0])


async def test_a_rate_limit_holds_over_replicas_in_a_burst(serve_gateway, provider):
    models = {"default": provider.model(requests_per_minute=7)}
    replicas = [await serve_gateway(models), await serve_gateway(models)]

    results = await outcomes(*(replica.chat() for replica in replicas * 15))

    assert (results.count("ok"), results.count("rate_limit_exceeded")) == (7, 23)
    assert len(provider.seen) == 7
    with pytest.raises(openai.RateLimitError) as refused:
        await replicas[0].chat()
    assert 0 < int(refused.value.response.headers["retry-after"]) <= 61


@pytest.mark.parametrize("per", ["user", "agent", "key"])
async def test_each_caller_has_a_limit_of_its_own(serve_gateway, provider, per):
    rule = {"per": per, "match": "free*", "requests_per_minute": 1}
    running = await serve_gateway({"default": provider.model()}, limits=[rule])

    for name, second in [
        ("free-1", "rate_limit_exceeded"),
        ("free-2", "rate_limit_exceeded"),
        ("paid", "ok"),
    ]:
        client = running.client(**{per: await running.new_key(name) if per == "key" else name})
        assert await outcomes(running.chat(client=client)) == ["ok"]
        assert await outcomes(running.chat(client=client)) == [second]


async def test_a_key_cannot_use_up_the_limit_of_the_apps_user(serve_gateway, provider):
    rule = {"per": "user", "requests_per_minute": 1}
    running = await serve_gateway({"default": provider.model()}, limits=[rule])

    await running.chat(client=running.client(await running.new_key("partner")), user="ada")

    assert await running.chat(client=running.client(user="ada")) == "Hi there"


async def test_an_agents_limit_covers_those_that_work_for_it(serve_gateway, provider):
    rule = {"per": "agent", "match": "lead/*", "requests_per_minute": 1}
    running = await serve_gateway({"default": provider.model()}, limits=[rule])

    def working_for(*payers):
        ai = AI(
            f"{running.url}/v1",
            INTERNAL_KEY,
            agent=f"helper/{len(provider.seen)}",
            user=None,
            before_call=partial(asyncio.sleep, 0),
            http=running.http,
        )
        ai.payers = payers
        return ai.chat("Hi")

    await working_for("helper/above", "lead/a,b")
    await working_for("lead/a")
    with pytest.raises(RoostError, match="agent 'lead/a,b'"):
        await working_for("lead/a,b")


async def test_a_model_at_its_limit_falls_back(serve_gateway, provider, backup):
    first = provider.model(requests_per_minute=1, fallback=["b"])
    running = await serve_gateway({"default": first, "b": backup.model()})

    await outcomes(running.chat(), running.chat(), running.chat())

    assert (len(provider.seen), len(backup.seen)) == (1, 2)


async def test_a_burst_cannot_overspend_and_unused_money_comes_back(serve_gateway, provider):
    release = asyncio.Event()

    async def held(request):
        await release.wait()
        return await says("Hi")(request)

    provider.script(held)
    models = {"default": provider.model(price=DOLLAR_A_TOKEN)}
    replicas = [
        await serve_gateway(models, limits=[{"per": "app", "dollars": 100}]) for _ in range(2)
    ]

    calls = [asyncio.create_task(replica.chat(max_tokens=30)) for replica in replicas * 10]
    await eventually(lambda: sum(call.done() for call in calls) + provider.open == 20)
    release.set()

    assert sorted(await outcomes(*calls)) == ["budget_exceeded"] * 17 + ["ok"] * 3
    assert await left(replicas[0]) == 100 - 3 * 5


async def test_a_budget_bounds_an_answer_that_has_no_bound(serve_gateway, provider):
    running = await serve_gateway(
        {"default": provider.model()}, limits=[{"per": "app", "tokens": 4300}]
    )

    await running.chat()

    assert provider.seen[0].body["max_tokens"] == 4096
    with pytest.raises(openai.RateLimitError, match="has 4285 tokens left"):
        await running.chat(n=2)


@pytest.mark.parametrize("streams", [False, True])
async def test_s31_an_abandoned_call_is_recorded_and_charged(
    serve_gateway, provider, streams, monkeypatch
):
    monkeypatch.setattr("inference.gateway.estimates.TOKENS_PER_SECOND", 0)
    provider.script(stream(chunk({"content": "x" * 40}), HANG) if streams else hang)
    price = {"input": 1e6, "output": 1e6}
    rule = {"per": "user", "dollars": 10_000}
    running = await serve_gateway({"default": provider.model(price=price)}, limits=[rule])
    create = running.client(user="ada").chat.completions.create

    call = asyncio.create_task(create(model="default", messages=HELLO, stream=streams))
    if streams:
        await anext(await call)
        await call.result().close()
    else:
        await eventually(lambda: provider.open)
        call.cancel()

    await eventually(lambda: provider.open == 0)
    [record] = await running.log(1)
    assert (record["outcome"], record["estimated"], record["user"]) == ("cancelled", True, "ada")
    assert record["dollars"] == record["input_tokens"] + record["output_tokens"] > 0
    assert record["output_tokens"] == 10 or not streams
    assert await left(running, user="ada") == 10_000 - record["dollars"]


@pytest.mark.parametrize("shown", [{"reasoning_content": "A summary"}, {"content": "Yes"}])
async def test_a_stream_that_is_abandoned_pays_for_hidden_thinking(
    serve_gateway, provider, shown, monkeypatch
):
    # At this speed, any wait at all fills max_tokens.
    monkeypatch.setattr("inference.gateway.estimates.TOKENS_PER_SECOND", 10**12)
    provider.script(stream(chunk(shown), HANG))
    models = {"default": provider.model(price={"output": 1e6})}
    running = await serve_gateway(models, limits=[{"per": "user", "dollars": 10_000}])
    create = running.client(user="ada").chat.completions.create

    async with await create(model="default", messages=HELLO, stream=True, max_tokens=700) as answer:
        await anext(answer)

    [record] = await running.log(1)
    assert (record["output_tokens"], record["dollars"], record["estimated"]) == (700, 700, True)


async def test_a_call_that_the_provider_refuses_costs_nothing(serve_gateway, provider):
    provider.script(failure(400))
    models = {"default": provider.model(price=DOLLAR_A_TOKEN)}
    running = await serve_gateway(models, limits=[{"per": "model", "dollars": 100}])

    assert await outcomes(running.chat(max_tokens=50)) == ["invalid_request"]

    assert await left(running) == 100


async def test_a_model_of_unknown_price_cannot_slip_past_a_budget(serve_gateway, provider):
    running = await serve_gateway(
        {"default": provider.model()}, limits=[{"per": "app", "dollars": 5}]
    )

    with pytest.raises(openai.APIStatusError, match="set `price` for the model 'default'"):
        await running.chat()


async def test_without_redis_only_calls_under_a_limit_are_refused(serve_gateway, provider):
    models = {
        "default": provider.model(cache_seconds=9),
        "b": provider.model(requests_per_minute=9),
    }
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        running = await serve_gateway(models, redis=f"redis://127.0.0.1:{closed.getsockname()[1]}")

        assert await outcomes(running.chat(), running.chat("b")) == ["ok", "unavailable"]


async def test_a_budget_reserves_one_answer_for_each_prompt(serve_gateway, provider):
    models = {"default": provider.model(price=DOLLAR_A_TOKEN)}
    running = await serve_gateway(models, limits=[{"per": "app", "dollars": 5}])

    for route, fields, dollars in [
        ("completions", {"prompt": ["One", "Two"]}, 20),
        ("completions", {"prompt": [[1, 2, 3], [4]]}, 20),
        ("completions", {"prompt": [1, 2, 3]}, 10),
        ("chat/completions", {"messages": HELLO, "prompt": []}, 10),
    ]:
        answer = await running.http.post(f"/v1/{route}", json={**fields, "max_tokens": 10})
        assert f"this call could use ${dollars}." in answer.text
