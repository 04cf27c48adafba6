"""A real SMTP server on loopback, and mail to send to the app."""

import asyncio
import contextlib
import email
import email.policy
from email.message import EmailMessage
from email.utils import make_msgid

import aiosmtplib
from aiosmtpd.smtp import SMTP

DOMAIN = "agents.example.com"
ADA = "ada@example.org"


class Relay:
    """The server that the app sends through. `before_answer` may delay or replace its 250."""

    def __init__(self):
        self.envelopes = []
        self.refusals = {}
        self.before_answer = None

    @property
    def messages(self):
        return [parsed(each.content) for each in self.envelopes]

    @property
    def texts(self):
        return [each.get_body(["plain"]).get_content().strip() for each in self.messages]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        return (self.before_answer and await self.before_answer(server)) or "250 OK"

    @contextlib.asynccontextmanager
    async def running(self, ssl=None, **options):
        def connection():
            return SMTP(self, hostname="relay.test", **options)

        server = await asyncio.get_running_loop().create_server(connection, "127.0.0.1", ssl=ssl)
        self.port = server.sockets[0].getsockname()[1]
        with contextlib.closing(server):
            yield self


def parsed(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


def letter(to, text="Where is my order?", sender=ADA, **headers):
    """`to` is a whole address, or what comes before the @ at the app's domain."""
    message = EmailMessage(email.policy.SMTP)
    defaults = {"Subject": "Order 7", "Message_ID": make_msgid(domain="example.org")}
    message["From"], message["To"] = sender, to if "@" in to else f"{to}@{DOMAIN}"
    for name, value in (defaults | headers).items():
        message[name.replace("_", "-")] = value
    message.set_content(text)
    return message


def reply_to(message, text, sender=ADA, **headers):
    return letter(message["Reply-To"], text, sender, In_Reply_To=message["Message-ID"], **headers)


async def post(port, message, envelope_sender=None, **options):
    """Give the server's last answer, as `CODE text`."""
    sender = message["From"].addresses[0].addr_spec if envelope_sender is None else envelope_sender
    client = aiosmtplib.SMTP(hostname="127.0.0.1", port=port, local_hostname="a.test", **options)
    try:
        async with client:
            _, text = await client.sendmail(sender, [message["To"]], message.as_bytes())
    except aiosmtplib.SMTPRecipientsRefused as error:
        return f"{error.recipients[0].code} {error.recipients[0].message}"
    except aiosmtplib.SMTPResponseException as error:
        return f"{error.code} {error.message}"
    return f"250 {text}"
