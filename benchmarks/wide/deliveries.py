"""What other services deliver to an agent: mail, by SMTP or from a provider, and webhooks."""

import asyncio
import base64
import contextlib
import email.policy
import json
import secrets
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from email.message import EmailMessage

import aiosmtplib
from aiosmtpd.smtp import SMTP, Envelope
from standardwebhooks import Webhook

from benchmarks.harness.benchmark import expect
from benchmarks.harness.clients import http_session
from benchmarks.harness.load import Step
from benchmarks.harness.server import Server
from benchmarks.wide.interfaces import Items, new_agent
from tests.support.server import free_port

_DOMAIN = "agents.example.com"
_SECRET = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
_INBOUND, _OUTBOUND = free_port(), free_port()

VARIABLES = {"EMAIL_WEBHOOK_SECRET": _SECRET}
EMAIL_SETTINGS = {
    "domain": _DOMAIN,
    "port": _INBOUND,
    "webhook": "standard",
    "smtp_url": f"smtp://127.0.0.1:{_OUTBOUND}",
    "send_in_dev": True,
}


def _signed(body: object) -> dict[str, object]:
    """The arguments of a request as a service that follows Standard Webhooks sends it."""
    id, now, data = secrets.token_hex(8), datetime.now(UTC), json.dumps(body)
    headers = {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(_SECRET).sign(id, now, data),
    }
    return {"data": data, "headers": headers}


async def webhooks(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        for item in items:
            await http.post(f"{agent}/_webhooks/event", **_signed({"item": item}))
        async with http.post(agent, json=len(items)) as answer:
            expect("events", await answer.json(), items)

    agent = f"/agents/{new_agent(server, 'mailroom')}"
    async with http_session(server.url) as http:
        yield work


class _Relay:
    """The mail server that the app sends through."""

    def __init__(self) -> None:
        self.texts: asyncio.Queue[str] = asyncio.Queue()

    async def handle_DATA(self, server: SMTP, session: object, envelope: Envelope) -> str:
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.texts.put_nowait(message.get_body(["plain"]).get_content().strip())
        return "250 OK"


async def emails(server: Server, interface: str, items: Items) -> AsyncIterator[Step]:
    async def work() -> None:
        for sender, raw in letters:
            if interface == "SMTP":
                await aiosmtplib.send(raw, sender=sender, recipients=[to], **inbound)
            else:
                body = {"to": to, "from": sender, "raw": base64.b64encode(raw).decode()}
                await http.post("/_email/mime", **_signed(body))
        async with asyncio.timeout(120):
            expect("answers", sorted([await relay.texts.get() for _ in items]), sorted(items))

    to = f"{new_agent(server, 'mailroom').replace('/', '+')}@{_DOMAIN}"
    letters, relay = [_letter(to, item) for item in items], _Relay()
    inbound = {"hostname": "127.0.0.1", "port": _INBOUND, "local_hostname": "example.org"}
    listener = await asyncio.get_running_loop().create_server(
        lambda: SMTP(relay, hostname="example.org"), "127.0.0.1", _OUTBOUND
    )
    with contextlib.closing(listener):
        async with http_session(server.url) as http:
            yield work


def _letter(to: str, text: str) -> tuple[str, bytes]:
    """Each has its own sender, since one may send only so many in a day."""
    sender, message = f"{secrets.token_hex(8)}@example.org", EmailMessage(email.policy.SMTP)
    message["From"], message["To"], message["Subject"] = sender, to, "An item"
    message.set_content(text, cte="base64")
    return sender, message.as_bytes()
