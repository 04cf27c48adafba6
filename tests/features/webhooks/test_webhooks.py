"""`@webhook`, in the sandbox under the rules of `roost serve`."""

import asyncio
import hmac
import json
from base64 import b64encode

import pytest

from actors import Agent, App, Public, Retry, Role, Secret, webhook
from actors import GitHub as SignIn
from actors.errors import LimitExceeded, SetupError
from actors.features.webhooks import inbox
from actors.ingress.admin.agents.exporting import _Hold
from actors.webhooks import Delivery, GitHub, Slack, StandardWebhooks, Stripe
from tests.features.webhooks import senders
from tests.features.webhooks.senders import OTHER_SECRET, SECRET
from tests.support.docs import examples
from tests.support.waiting import eventually

METHODS = ["slack", "github", "stripe", "standard"]


class Hooked(Agent):
    access = Role("staff")
    gate = None

    @webhook(Slack(SECRET))
    def slack(self, delivery: Delivery):
        self.note(delivery)

    @webhook(GitHub([SECRET, OTHER_SECRET]))
    def github(self, delivery):
        self.note(delivery)

    @webhook(Stripe(Secret("TEST_STRIPE_SECRET")), retry=Retry(attempts=2))
    def stripe(self, delivery: "Delivery"):
        self.note(delivery)

    @webhook(StandardWebhooks({"a": SECRET}.get))
    async def standard(self, delivery: Delivery):
        self.note(delivery)
        if self.gate:
            self.queue(self.note, delivery)
            await self.gate.wait()
            await self.gate.wait()
            raise ValueError

    def note(self, delivery: Delivery):
        self.kv["seen"] = [*self.seen(), 1 / delivery.data.get("divisor", 1) * delivery.data["n"]]

    def seen(self):
        return self.kv.get("seen", [])


@pytest.fixture
async def roost(serve_app):
    sandbox = await serve_app(app=App([Hooked], auth=Public()))
    await sandbox.secrets.set("TEST_STRIPE_SECRET", SECRET)
    return sandbox


def signed(method, n, more=None, **options):
    body = json.dumps({"n": n, "id": f"e{n}", "event_id": f"e{n}", **(more or {})}).encode()
    return {"content": body, "headers": getattr(senders, method)(body, **{"id": f"e{n}"} | options)}


async def post(roost, method, request, name="a"):
    answer = await roost.http.post(f"/agents/hooked/{name}/_webhooks/{method}", **request)
    return answer.status_code


async def seen(roost, name="a"):
    await roost.settle()
    return await Hooked.named(name).seen()


@pytest.mark.parametrize("method", METHODS)
async def test_each_event_runs_once_and_in_order(roost, method):
    first = signed(method, 1)
    assert await asyncio.gather(*(post(roost, method, first) for _ in range(3))) == [200] * 3
    assert await post(roost, method, signed(method, 2)) == 200
    await roost.restart()
    assert await post(roost, method, signed(method, 1, age=60)) == 200

    assert await seen(roost) == [1, 2]
    assert (await roost.http.get("/agents/hooked/a")).status_code == 401


@pytest.mark.parametrize("method", METHODS)
async def test_a_refused_request_wakes_and_creates_nothing(roost, method):
    good = signed(method, 1)
    refused = [good | {"headers": {}}, good | {"content": good["content"] + b" "}]
    refused.append(signed(method, 1, secret="whsec_d3Jvbmc="))
    if method != "github":
        refused += [signed(method, 1, age=400), signed(method, 1, age=-400)]

    assert {await post(roost, method, each) for each in refused} == {401}
    assert not roost.is_awake(Hooked, "a") and not await roost.store.exists("hooked/a")


async def test_a_request_is_valid_at_one_url(roost):
    request = signed("slack", 1)

    assert [await post(roost, "slack", request, name) for name in "aba"] == [200, 409, 200]
    assert await post(roost, "standard", signed("standard", 1), "b") == 401
    assert not await roost.store.exists("hooked/b")


async def test_a_github_event_stays_tied_to_its_url(roost):
    assert await post(roost, "github", signed("github", 1)) == 200
    await roost.advance(29 * 24 * 3600)

    assert await post(roost, "github", signed("github", 1, id="new"), "b") == 409
    assert await post(roost, "github", signed("github", 2), "b") == 200
    assert (await seen(roost), await seen(roost, "b")) == ([1], [2])


async def test_slacks_test_of_the_certificate_needs_no_signature_and_runs_nothing(roost):
    for body in ("ssl_check=1&token=gIkuvaNzQIHg97", "token=gIkuvaNzQIHg97&ssl_check=1"):
        assert await post(roost, "slack", {"content": body}) == 200
        assert await post(roost, "slack", {"content": f"{body}&command=/pay"}) == 401
        assert await post(roost, "github", {"content": body}) == 401

    assert not await roost.store.exists("hooked/a")


async def test_a_github_replay_with_a_new_id_or_the_other_secret_is_dropped(roost):
    for options in ({}, {"id": "new"}, {"id": "newer", "secret": OTHER_SECRET}):
        assert await post(roost, "github", signed("github", 1, **options)) == 200

    assert await seen(roost) == [1]


async def test_two_services_may_use_one_id(roost):
    for method in METHODS:
        await post(roost, method, signed(method, 1))

    assert await seen(roost) == [1] * 4


async def test_the_oldest_events_are_forgotten_once_they_cannot_be_replayed(roost, monkeypatch):
    monkeypatch.setattr(inbox, "REMEMBERED", 3)
    for n in (*range(6), 0):
        await post(roost, "slack", signed("slack", n))
    await roost.advance(601)
    for n in (6, 7, 8):
        await post(roost, "slack", signed("slack", n))
    assert len(roost.store.fields("hooked/a", inbox.PART)) == 1 + 2 * 3
    for n in (6, 5):
        await post(roost, "slack", signed("slack", n))

    assert await seen(roost) == [*range(9), 5]


async def test_a_busy_agent_answers_and_its_rollback_loses_nothing(roost, monkeypatch):
    monkeypatch.setattr(Hooked, "gate", gate := asyncio.Barrier(2))
    await post(roost, "standard", signed("standard", 1))
    await gate.wait()
    assert [await post(roost, "slack", signed("slack", n)) for n in (2, 3, 2)] == [200] * 3
    await gate.wait()

    assert await seen(roost) == [2, 3]
    Hooked.gate = None
    await roost.restart(down_for=2)
    assert await seen(roost) == [2, 3, 1]


@pytest.mark.parametrize("commits", range(1, 5))
async def test_a_crash_after_any_commit_changes_nothing(roost, commits):
    roost.crash_after_commits(commits)
    assert [await post(roost, "slack", signed("slack", n)) for n in (1, 2, 3)] == [200] * 3
    await roost.advance(60)

    assert await seen(roost) == [1, 2, 3]


async def test_an_export_holds_events_back(roost):
    await post(roost, "github", signed("github", 1))
    hold = _Hold(roost._router, "hooked/a")
    await hold.begin(60)
    posting = asyncio.create_task(post(roost, "github", signed("github", 2)))
    await eventually(lambda: len(roost._router.routes["hooked/a"].pending) == 2 or posting.done())
    await roost.settle()
    assert not posting.done()
    hold.release()

    assert await posting == 200
    assert await seen(roost) == [1, 2]


async def test_a_method_that_raises_is_retried_and_then_kept(roost):
    assert await post(roost, "stripe", signed("stripe", 1, {"divisor": 0})) == 200
    await roost.advance(60)

    [job] = await Hooked.named("a").failed_jobs()
    assert (job.method, job.attempts, job.args[0]["id"]) == ("stripe", 2, "e1")


async def test_a_long_backlog_and_a_large_event_are_refused_and_not_remembered(roost, monkeypatch):
    assert await post(roost, "slack", signed("slack", 1, {"pad": "x" * 2**23})) == 413
    with monkeypatch.context() as patch:
        patch.setattr(inbox, "MOST_RECEIVED_BYTES", 0)
        assert await post(roost, "stripe", signed("stripe", 2, {"divisor": 0})) == 200
        assert await post(roost, "slack", signed("slack", 1)) == 503

    assert await post(roost, "slack", signed("slack", 1)) == 200
    assert await seen(roost) == [1]


async def test_an_agent_that_is_full_takes_no_more(serve_app):
    roost = await serve_app(app=App([Hooked], auth=Public()), limits={"data_bytes": 10_000})
    assert await post(roost, "slack", signed("slack", 1)) == 200
    await roost.settle()
    assert await post(roost, "slack", signed("slack", 2, {"divisor": 0, "x": "x" * 20_000})) == 200
    with pytest.raises(LimitExceeded):
        await Hooked.named("a").note(Delivery("", "", b'{"n": 3}'))

    assert await post(roost, "slack", signed("slack", 4)) == 503


async def test_a_missing_secret_is_named_in_the_log_and_can_be_set_later(roost, caplog):
    await roost.secrets.delete("TEST_STRIPE_SECRET")
    answer = await roost.http.post("/agents/hooked/a/_webhooks/stripe", **signed("stripe", 1))

    assert answer.status_code == 503 and "secret is missing" in answer.json()["error"]
    assert "Hooked.stripe" in caplog.text and "secrets set TEST_STRIPE_SECRET" in caplog.text
    await roost.secrets.set("TEST_STRIPE_SECRET", SECRET)
    assert await post(roost, "stripe", signed("stripe", 1)) == 200


async def test_wrong_urls(roost):
    request = signed("slack", 1)

    assert await post(roost, "note", request) == 404
    assert await post(roost, "slack", request, "@me") == 404
    assert await post(roost, "slack", request, "a/sub/hooked/b") == 404
    assert (await roost.http.get("/agents/hooked/a/_webhooks/slack")).status_code == 405
    assert not await roost.store.exists("hooked/a")


def test_mistakes_in_the_code_stop_the_app():
    def wrong_type(self, event: dict): ...

    def yields(self, delivery):
        yield

    for scheme in (Slack, wrong_type, SignIn("id", "secret")):
        with pytest.raises(SetupError, match=r"scheme from actors\.webhooks"):
            webhook(scheme)
    mistakes = {wrong_type: "a Delivery", yields: "yield", Hooked.slack: "twice"}
    for function, words in (mistakes | {lambda self: None: "one argument"}).items():
        with pytest.raises(SetupError, match=words):
            webhook(Slack(SECRET))(function)


async def test_the_examples_of_the_manual(serve_app):
    exec("\n".join(examples("webhooks.md")), page := {"__name__": __name__})

    class Billing(page["Billing"]):
        @webhook(page["Shop"]("secret"))
        def shop(self, delivery):
            self.kv["shop"] = [delivery.type, delivery.body.hex()]

        def stored(self):
            return dict(self.kv)

    roost = await serve_app(app=App([Billing], auth=Public()))
    await roost.secrets.set("STRIPE_WEBHOOK_SECRET", SECRET)
    paid = {"type": "invoice.paid", "data": {"object": {"amount_paid": 700}}}
    await roost.http.post("/agents/billing/main/_webhooks/stripe", **signed("stripe", 1, paid))
    signature = b64encode(hmac.digest(b"secret", b"\xff\0", "sha256"))
    headers = {"X-Shop-Signature": signature, "X-Shop-Topic": "order"}
    await roost.http.post("/agents/billing/main/_webhooks/shop", content=b"\xff\0", headers=headers)
    await roost.settle()

    assert await Billing.named("main").stored() == {"paid": 700, "shop": ["order", "ff00"]}
