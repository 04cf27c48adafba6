"""Sums for any period, and their agreement with the log."""

import json
import random
import time
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from inference.gateway import totals as totals_module
from inference.gateway.log import CallLog
from inference.gateway.periods import DAY, Period
from inference.gateway.records import CallRecord, ModelAttempt
from inference.gateway.redis_pool import GatewayRedis
from inference.settings import GatewaySettings
from tests.support.command import roost
from tests.support.gateway import start_gateway


def call(at, user="ada", **fields):
    fixed = {"route": "chat/completions", "model": "default", "key": "agents", "stream": False}
    return CallRecord(id=f"call_{at}", time=at, user=user, agent=None, dollars=1, **fixed, **fields)


@pytest.fixture
async def gateway(redis_url, provider):
    """`gateway.add(calls)` stores calls as another replica would."""
    namespace = f"totals-{time.time_ns()}"
    redis = GatewayRedis(redis_url, namespace)
    log = CallLog(redis, GatewaySettings())

    async def add(calls):
        for each in calls:
            log.add(each)
        await log.flush()

    async with start_gateway({"models": {"default": provider.model()}}, redis_url, namespace) as it:
        it.add, it.redis = add, redis
        yield it
    await redis.aclose()


@pytest.mark.parametrize(
    ("timezone", "days"), [("UTC", 80), ("America/New_York", 80), ("Asia/Kathmandu", 6)]
)
async def test_each_call_counts_to_its_day_where_the_reader_is(gateway, timezone, days):
    chance, now, zone = random.Random(0), time.time(), ZoneInfo(timezone)
    calls = [call(now - chance.uniform(0, days * DAY), chance.choice("ab")) for _ in range(400)]
    await gateway.add(calls)

    def day(at):
        return datetime.fromtimestamp(at, zone).date().isoformat()

    first, last = day(now - (days - 1) * DAY), day(now - DAY)
    period = {"since": first, "until": last, "timezone": timezone}
    inside = [each for each in calls if first <= day(each.time) <= last]

    daily = await gateway.admin("totals", by="user", **period)
    (whole,) = await gateway.admin("totals", step="all", **period)

    expected = Counter((day(each.time), each.user) for each in inside)
    assert {(day(each["start"]), each["name"]): each["dollars"] for each in daily} == expected
    assert (whole["requests"], whole["rounded"]) == (len(inside), False)
    assert len(await gateway.log(**period)) == len(inside)


async def test_a_period_that_only_coarser_sums_cover_says_so_and_loses_no_call(gateway):
    noon = (int(time.time()) // DAY - 20) * DAY + DAY // 2
    await gateway.add([call(noon)])
    client = gateway.redis.client
    await client.delete(*await client.keys(f"{gateway.redis.prefix}totals:*:hour:*"))

    (total,) = await gateway.admin("totals", days=30, timezone="Asia/Tokyo")

    assert (total["requests"], total["rounded"]) == (1, True)


async def test_a_model_that_is_down_has_failed_attempts_though_its_fallback_answers(gateway):
    attempts = [ModelAttempt("default", "error", 0), ModelAttempt("spare", "ok", 0)]
    await gateway.add([call(time.time(), outcome="ok", answered_by="spare", attempts=attempts)])

    totals = await gateway.admin("totals")

    assert [(each["name"], each["failed_attempts"], each["dollars"]) for each in totals] == [
        ("default", 1, 0),
        ("spare", 0, 1),
    ]


async def test_a_user_takes_one_field_which_adds_to_the_sums_of_release_0_1(gateway):
    day = int(now := time.time()) // DAY * DAY
    client, key = gateway.redis.client, f"{gateway.redis.prefix}totals:user:day:{day}"
    await client.hset(key, mapping={"requests:a:b": 2, "dollars:a:b": 0.1})
    for _ in range(3):
        await gateway.add([call(now, "a:b", outcome="ok", input_tokens=10**12 + 1, seconds=0.1)])

    (total,) = await gateway.admin("totals", by="user")

    measures = ("name", "requests", "input_tokens", "dollars", "seconds")
    assert [total[each] for each in measures] == ["a:b", 5, 3 * 10**12 + 3, 3.1, 0.3]
    assert await client.hlen(key) == 3


async def test_too_many_rows_are_refused_unless_each_name_has_only_one(gateway, monkeypatch):
    monkeypatch.setattr(totals_module, "MOST_ROWS", 2)
    await gateway.add([call(time.time(), user) for user in "abc"])

    answer = await gateway.http.get("/_roost/api/gateway/totals?by=user&step=hour")

    assert (answer.status_code, "more than 2 rows" in answer.text) == (422, True)
    assert len(await gateway.admin("totals", by="user", step="all")) == 3


async def test_the_cli_lists_more_than_one_page(gateway):
    await gateway.add([call(time.time() - number) for number in range(1200)])

    listed = await roost("gateway", "log", "--limit=5000", "--json", "--url", gateway.url)

    assert len({json.loads(line)["id"] for line in listed.out.splitlines()}) == 1200


@pytest.mark.parametrize(
    ("period", "message"),
    [
        ({"since": "1/2/2027"}, "is no date"),
        ({"until": "9999-12-31"}, "is no date"),
        ({"timezone": "Asia"}, "is no time zone"),
        ({"since": "2027-01-02", "until": "2027-01-01"}, "must end after"),
    ],
)
async def test_a_bad_period_is_named(gateway, period, message):
    answer = await gateway.http.get("/_roost/api/gateway/totals", params=period)
    assert (answer.status_code, message in answer.text) == (422, True)


def test_a_day_on_which_the_clocks_change_has_its_real_length():
    edges = Period.parse("2026-03-07", "2026-03-08", "America/New_York").edges("day")
    assert [datetime.fromtimestamp(each, UTC).hour for each in edges] == [5, 5, 4]
