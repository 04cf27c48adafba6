"""The SMTP port and the providers' webhooks."""

import asyncio
import base64
import hmac
import json
import secrets
import smtplib
import ssl
import time
import tracemalloc
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from standardwebhooks import Webhook

from actors import Agent, Anyone, rpc
from actors.ingress.auth.rate_limits import UNLIMITED
from actors.ingress.email.post_office import PostOffice
from actors.protocol import error_mapping
from tests.features.email.kit import ADA, DOMAIN, letter
from tests.support.certificates import write_certificates
from tests.support.waiting import eventually

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()
TO = f"tray+a@{DOMAIN}"
LATIN = b"From: ada@example.org\r\nContent-Type: text/plain; charset=latin1\r\n\r\nGr\xfc\xdfe\r\n"


class Tray(Agent):
    access = Anyone()

    def on_email(self, email):
        self.kv.setdefault("texts", []).append(email.text)

    @rpc
    def texts(self):
        return self.kv.get("texts", [])


async def texts(roost, name="a"):
    await roost.idle()
    return await Tray.named(name).texts()


async def test_nothing_is_accepted_before_its_commit(serve, monkeypatch):
    roost = await serve(Tray)
    commit, reached, allowed = roost.store.commit, asyncio.Event(), asyncio.Event()

    async def held(*arguments):
        reached.set()
        await allowed.wait()
        return await commit(*arguments)

    monkeypatch.setattr(roost.store, "commit", held)
    posting = asyncio.create_task(roost.post(letter(TO)))
    await reached.wait()
    await roost.post(letter(f"reply-{'0' * 32}"))  # A whole exchange, which began later.

    assert not posting.done()
    allowed.set()
    assert (await posting).startswith("250")


async def test_what_cannot_be_stored_now_is_left_with_its_sender(serve):
    roost = await serve(Tray)
    message = letter(TO)
    message.add_attachment(b"1", "text", "plain", filename="a.txt")
    objects, roost.store.objects = roost.store.objects, None

    assert "451 4.3.0 This app has no object store" in await roost.post(message)
    roost.store.objects = objects
    assert (await roost.post(message)).startswith("250")
    assert await texts(roost) == ["Where is my order?"]


async def test_one_connection_carries_several_messages(serve):
    def send():
        with smtplib.SMTP("127.0.0.1", roost.smtp_port, "a.test") as client:
            put_off = client.sendmail(ADA, [TO, f"tray+b@{DOMAIN}"], LATIN)
            with pytest.raises(smtplib.SMTPDataError, match=r"550.*From address"):
                client.sendmail(ADA, [TO], b"Subject: Who?\r\n\r\n")
            with pytest.raises(smtplib.SMTPSenderRefused, match="552"):
                client.sendmail(ADA, [TO], LATIN + b"x" * 10_000)
            client.sendmail(ADA, list(put_off), LATIN + b"x" * 5000)
            return [code for code, _ in put_off.values()]

    roost = await serve(Tray, settings={"limits": {"message_bytes": 10_000}})

    assert await asyncio.to_thread(send) == [452]
    assert await texts(roost) == ["Grüße"]
    assert await texts(roost, "b") == ["Grüße\n" + "x" * 5000]


async def test_the_postmaster_needs_no_domain(serve):
    def send():
        with smtplib.SMTP("127.0.0.1", roost.smtp_port, "a.test") as client:
            client.sendmail(ADA, ["Postmaster"], LATIN)

    roost = await serve(Tray, addresses={"postmaster": "tray/a"})
    await asyncio.to_thread(send)

    assert await texts(roost) == ["Grüße"]


async def test_a_conversations_name_depends_on_the_key_and_outlasts_its_change(serve):
    async def agent(*keys):
        roost.access_control.vault.secret_keys = keys
        return await office.deliver(await office.find(f"tray@{DOMAIN}"), ADA, LATIN, UNLIMITED)

    roost, old, new = await serve(Tray), "o" * 40, "n" * 40
    office = PostOffice(roost.access_control, roost._router)
    first = await agent(old)

    assert await agent(new, old) == first
    assert await agent(new) != first


async def test_starttls(serve, tmp_path):
    write_certificates(tmp_path)
    files = {"tls_cert": tmp_path / "node.pem", "tls_key": tmp_path / "node.key"}
    roost = await serve(Tray, settings=files)
    tls = ssl.create_default_context(cafile=tmp_path / "ca.pem")

    for _ in range(20):  # More than may be open at once.
        assert (await roost.post(letter(TO), start_tls=True, tls_context=tls)).startswith("250")
    assert len(await texts(roost)) == 20


async def test_one_address_gets_only_its_share_of_connections(serve):
    async def greeting():
        reader, writer = await asyncio.open_connection("127.0.0.1", roost.smtp_port)
        writers.append(writer)
        return (await reader.readline())[:3]

    roost, writers = await serve(Tray), []

    assert [await greeting() for _ in range(17)] == [b"220"] * 16 + [b"421"]
    writers[0].close()
    await eventually(greeting, b"220")
    for each in writers:
        each.close()


async def test_a_line_that_never_ends_is_cut_off(serve):
    def send():
        with smtplib.SMTP("127.0.0.1", roost.smtp_port, "a.test") as client:
            client.ehlo(), client.mail(ADA), client.rcpt(TO), client.docmd("DATA")
            for _ in range(100):
                client.send(b"x" * 2**20)
            client.close()

    roost = await serve(Tray, settings={"limits": {"message_bytes": 10_000}})

    with pytest.raises(smtplib.SMTPServerDisconnected):
        await asyncio.to_thread(send)


async def test_a_refused_message_does_not_count_against_the_next(serve, monkeypatch):
    def send():
        with smtplib.SMTP("127.0.0.1", roost.smtp_port, "a.test") as client:
            client.ehlo(), client.mail(ADA), client.rcpt(TO)
            assert client.data(LATIN + (b"x" * 200 + b"\r\n") * 60)[0] == 552
            client.sendmail(ADA, [TO], LATIN + b"\r\n" * 60)

    monkeypatch.setattr("actors.ingress.email.smtp.MOST_LINES", 100)
    roost = await serve(Tray, settings={"limits": {"message_bytes": 10_000}})
    await asyncio.to_thread(send)

    assert await texts(roost) == ["Grüße"]


@pytest.fixture
def hooked(serve):
    async def start(provider):
        roost = await serve(Tray, webhook=provider)
        await roost.secrets.set("EMAIL_WEBHOOK_SECRET", SECRET)
        roost.http = roost.http_as(None)
        return roost

    return start


def standard(to=TO, secret=SECRET, raw=LATIN, encode=base64.b64encode):
    body = json.dumps({"to": to, "from": ADA, "raw": encode(raw).decode()})
    now = datetime.now(UTC)
    headers = {"webhook-id": "1", "webhook-timestamp": str(int(now.timestamp()))}
    headers["webhook-signature"] = Webhook(secret).sign("1", now, body)
    return {"content": body, "headers": headers}


def mailgun(to=TO, secret=SECRET, raw=LATIN, age=0, multipart=False):
    timestamp, token = str(int(time.time() - age)), secrets.token_hex(25)
    signature = hmac.digest(secret.encode(), (timestamp + token).encode(), "sha256").hex()
    form = {"timestamp": timestamp, "token": token, "signature": signature}
    form |= {"recipient": to, "sender": ADA, "body-mime": raw}
    if multipart:
        return {"files": {name: (None, value) for name, value in form.items()}}
    headers = {"content-type": "application/x-www-form-urlencoded"}
    return {"content": urlencode(form), "headers": headers}


@pytest.mark.parametrize(
    ("provider", "form"),
    [
        ("standard", standard),
        ("standard", lambda **changes: standard(encode=base64.encodebytes, **changes)),
        ("mailgun", mailgun),
        ("mailgun", lambda **changes: mailgun(multipart=True, **changes)),
    ],
)
async def test_a_webhook_is_checked_and_applied_once(hooked, provider, form):
    async def status(request):
        return (await roost.http.post("/_email/mime", **request)).status_code

    roost = await hooked(provider)

    assert await status(form(secret="whsec_" + "A" * 32)) == 401
    assert await status({"content": b"\xff"}) == 401
    assert await status(form(to=f"nobody@{DOMAIN}")) == 406
    assert await status(form(raw=b"Subject: From nobody\r\n\r\n")) == 406
    assert await texts(roost) == []
    assert [await status(form()), await status(form())] == [200, 200]
    assert await texts(roost) == ["Grüße"]


async def test_a_message_that_is_not_in_base64_is_refused(hooked):
    roost = await hooked("standard")
    answer = await roost.http.post("/_email/mime", **standard(raw=b"From: a@b.c", encode=bytes))

    assert (answer.status_code, "`raw` in base64" in answer.text) == (422, True)


@pytest.mark.parametrize("form", [standard, mailgun])
async def test_a_webhook_with_no_secret_has_its_sender_try_again(serve, form, caplog):
    roost = await serve(Tray, webhook=form.__name__)
    error_mapping._log_once.cache_clear()

    assert (await roost.http_as(None).post("/_email/mime", **form())).status_code == 503
    assert "EMAIL_WEBHOOK_SECRET is not set" in caplog.text


async def test_mailguns_signature_carries_no_other_message_and_does_not_last(hooked):
    roost = await hooked("mailgun")
    request = mailgun()
    await roost.http.post("/_email/mime", **request)

    changes = [("body-mime=", "body-mime=X:+y%0A"), ("tray%2Ba", "tray%2Bb"), ("sender=", "x=")]
    others = [request | {"content": request["content"].replace(*each)} for each in changes]
    for other in (*others, mailgun(age=400)):
        assert (await roost.http.post("/_email/mime", **other)).status_code == 401
    assert (await texts(roost), await texts(roost, "b")) == (["Grüße"], [])


async def test_a_form_without_a_signature_takes_little_more_memory_than_its_size(hooked):
    roost, body = await hooked("mailgun"), b"body-mime=" + b"%41" * 1_000_000
    await roost.http.post("/_email/mime", **mailgun())
    tracemalloc.start()
    try:
        assert (await roost.http.post("/_email/mime", content=body)).status_code == 401
        assert tracemalloc.get_traced_memory()[1] < 10 * len(body)
    finally:
        tracemalloc.stop()
