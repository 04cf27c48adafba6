"""Signatures, against the makers' published examples and their own libraries."""

from urllib.parse import urlencode

import pytest

from actors import Secret
from actors.errors import InvalidInput, SetupError, Unauthorized
from actors.webhooks import GitHub, Slack, StandardWebhooks, Stripe
from tests.features.webhooks import senders
from tests.features.webhooks.senders import OTHER_SECRET, SECRET, SIGNERS

BODY = '{"text": "héllo"}'.encode()

every_scheme = pytest.mark.parametrize("scheme", SIGNERS)


def test_slacks_published_example():
    body = (
        b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id="
        b"G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-"
        b"collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F3977008"
        b"85554%2F96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c4"
        b"47fce8b6703c"
    )
    headers = {
        "X-Slack-Request-Timestamp": "1531420618",
        "X-Slack-Signature": "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
    }

    delivery, _ = Slack("8f742231b10e8888abcd99yyyzzz85a5").verify(headers, body, now=1531420618)

    assert (delivery.type, delivery.data["text"]) == ("/webhook-collect", "")


def test_githubs_published_example():
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"

    scheme = GitHub("It's a Secret to Everybody")
    delivery, _ = scheme.verify({"X-Hub-Signature-256": signature}, b"Hello, World!")

    assert delivery.body == b"Hello, World!"
    with pytest.raises(InvalidInput, match="neither JSON nor a form"):
        _ = delivery.data


@pytest.mark.parametrize("others", ["", ",v1=00,v0=11"])
def test_a_header_that_stripes_library_made(others):
    # From WebhookSignature.generate_signature_header in stripe 17.2.0, which takes 35 MB.
    header = "t=1700000000,v1=69bd205bcad1195457e6fc82764f29a8c2358e0b2c8ccd9c7619c30c17546721"
    body = '{"id":"evt_1","object":"event","type":"invoice.paid","note":"é"}'.encode()

    scheme = Stripe("whsec_test_secret")
    delivery, _ = scheme.verify({"Stripe-Signature": header + others}, body, now=1700000000)

    assert (delivery.id, delivery.type) == ("evt_1", "invoice.paid")


@pytest.mark.parametrize("prefix", ["webhook", "svix"])
def test_the_published_example_of_standard_webhooks(prefix):
    headers = {
        f"{prefix}-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        f"{prefix}-timestamp": "1614265330",
        f"{prefix}-signature": "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }

    delivery, _ = StandardWebhooks(SECRET).verify(headers, b'{"test": 2432232314}', now=1614265330)

    assert (delivery.id, delivery.data) == ("msg_p5jXN8AQM9LWM0D4loKWxJek", {"test": 2432232314})


@every_scheme
def test_another_body_or_secret_is_refused(scheme):
    headers = SIGNERS[scheme](BODY)
    assert scheme(SECRET).verify(headers, BODY).delivery.data == {"text": "héllo"}

    with pytest.raises(Unauthorized, match="does not match"):
        scheme(SECRET).verify(headers, BODY + b" ")
    with pytest.raises(Unauthorized, match="does not match"):
        scheme(OTHER_SECRET).verify(headers, BODY)


@every_scheme
@pytest.mark.parametrize("value", ["", "é", "v0=", "t=,v1=", "v1,", "sha256=", "9" * 5000], ids=len)
def test_a_spoiled_header_is_refused(scheme, value):
    headers = SIGNERS[scheme](BODY)

    for name in headers.keys() - {"X-GitHub-Delivery", "X-GitHub-Event"}:
        with pytest.raises(Unauthorized):
            scheme(SECRET).verify(headers | {name: value}, BODY)


@pytest.mark.parametrize("scheme", [Slack, Stripe, StandardWebhooks])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_signature_lasts_five_minutes_either_way(scheme, direction, monkeypatch):
    monkeypatch.setattr(senders.time, "time", lambda: 1700000000)
    scheme(SECRET).verify(SIGNERS[scheme](BODY, age=300 * direction), BODY)

    with pytest.raises(Unauthorized, match="within 300 seconds"):
        scheme(SECRET).verify(SIGNERS[scheme](BODY, age=301 * direction), BODY)


@every_scheme
@pytest.mark.parametrize("secret", ["", " \n", None, [], [SECRET, ""], b"bytes"])
def test_an_empty_secret_is_an_error(scheme, secret):
    with pytest.raises(SetupError, match="not empty"):
        scheme(secret)


@pytest.mark.parametrize("secret", ["whsec_", "whsec_====", "whsec_!!!!"])
def test_a_standard_secret_must_hold_a_key(secret):
    with pytest.raises(SetupError):
        StandardWebhooks(secret)


def test_a_secret_that_is_not_set_admits_nobody(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "")

    with pytest.raises(SetupError, match="HOOK_SECRET"):
        GitHub(Secret("HOOK_SECRET")).verify(senders.github(BODY, ""), BODY)
    with pytest.raises(SetupError, match="not empty"):
        GitHub(lambda name: "").verify(senders.github(BODY, ""), BODY)


@every_scheme
def test_any_of_several_secrets_is_enough(scheme):
    for secret in (SECRET, OTHER_SECRET):
        verified = scheme([SECRET, OTHER_SECRET]).verify(SIGNERS[scheme](BODY, secret), BODY)
        assert verified.delivery.body == BODY


def test_json_in_a_forms_payload_is_unwrapped():
    body = urlencode({"payload": '{"type": "block_actions"}'}).encode()

    delivery, _ = Slack(SECRET).verify(senders.slack(body), body)

    assert (delivery.type, delivery.data) == ("block_actions", {"type": "block_actions"})
