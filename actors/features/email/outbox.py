"""Sends drafts: one job for each recipient, so that one's failure repeats nobody else's copy."""

import asyncio
from importlib.util import find_spec

import msgspec

from actors.agent.instance import Instance
from actors.agent.jobs.api import FEATURE_PREFIX, Jobs
from actors.agent.jobs.timing import Retry
from actors.errors import SetupError
from actors.features.email import tokens
from actors.features.email.addresses import domain_of
from actors.features.email.draft import Attached, Draft
from actors.features.files.contents import Contents
from actors.features.files.records import FileRecord
from actors.observability.logger import logger
from actors.security.hashing import short_hash
from actors.security.secrets import Vault
from actors.settings import DevSettings, Settings

SEND_METHOD = "_send_email"
EXTRA = 'Email needs an extra. Run: uv add "roost-agents[email]"'
DEV_LOG = "email-sent"
"""The app's log of what its agents sent under `roost dev`."""
DEV_LOG_LENGTH = 200

_RETRY = Retry(attempts=200, delay=5, max_delay=1800)
"""About four days, as mail servers try among themselves."""


class SentEmail(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    date: float
    sender: str
    to: tuple[str, ...]
    cc: tuple[str, ...]
    reply_to: str
    message_id: str
    subject: str
    text: str
    html: str | None
    attachments: tuple[str, ...]


def really_sends(settings: Settings) -> bool:
    return not isinstance(settings, DevSettings) or settings.email.send_in_dev


def check_setup(settings: Settings) -> None:
    domain_of(settings)
    if really_sends(settings) and not settings.email.smtp_url:
        raise SetupError("Sending email needs `smtp_url` under [email] in roost.toml.")
    if really_sends(settings) and not find_spec("aiosmtplib"):
        raise SetupError(EXTRA)


def life_of(instance: Instance) -> str:
    """What tells this agent from a later one of the same name. A restore keeps it."""
    return instance.first_life.decode() if instance.first_life else instance.life or ""


class MailOutbox:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._one_at_a_time = asyncio.Lock()

    def post(self, draft: Draft) -> None:
        for recipient in _recipients(draft):
            self._schedule(draft, recipient)

    async def send(self, draft: Draft, recipient: str) -> None:
        """The job. Other handlers run while it waits for the server."""
        instance, agent = self._instance, self._instance.agent
        async with agent.released(), self._one_at_a_time:  # type: ignore[attr-defined]
            is_put_off = instance.leaving  # A send that a move cuts short could be repeated.
            refusal = None if is_put_off else await self._transmit(draft, recipient)
        if is_put_off:
            self._schedule(draft, recipient)
        elif refusal:
            logger.warning("%s: a message was not sent. %s", instance.id, refusal)
            jobs = instance.get(Jobs)
            if job := jobs.table.jobs.get(_job_id(draft, recipient)):
                failed = msgspec.structs.replace(job, failures=job.failures + 1)
                jobs.record_failure(failed, refusal)

    def _schedule(self, draft: Draft, recipient: str) -> None:
        instance = self._instance
        arguments = instance.definition.method(SEND_METHOD).signature.pack([recipient, draft], {})
        turn, now = instance.turns.require("self.email"), instance.host.clock.now()
        id = _job_id(draft, recipient)
        instance.get(Jobs).schedule(turn, (SEND_METHOD, arguments), now, None, id, _RETRY)

    async def _transmit(self, draft: Draft, recipient: str) -> str | None:
        """Give the reason if the server has refused it for good."""
        instance, settings = self._instance, self._instance.host.settings
        check_setup(settings)
        domain, everyone = domain_of(settings), tuple(map(str.lower, _recipients(draft)))
        grant = tokens.Grant(instance.id, life_of(instance), everyone, draft.mailbox)
        await instance.buffer.stored()
        token = await tokens.issue(grant, settings.email.reply_days)
        if isinstance(settings, DevSettings) and recipient == draft.to[0]:
            await self._show(draft, token, domain)
        if not really_sends(settings):
            return None
        from actors.features.email import compose, relay

        files = [await self._read(each) for each in draft.attachments]
        name, url = settings.email.sender_name or "", settings.email.smtp_url or ""
        data = await asyncio.to_thread(compose.compose, draft, files, token, domain, name)
        try:
            # A bounce goes to the envelope's sender, and so comes back to this agent.
            await relay.hand_over(url, domain, tokens.reply_address(token, domain), recipient, data)
        except relay.Refused as error:
            return str(error)
        return None

    async def _read(self, attached: Attached) -> tuple[str, bytes]:
        record = msgspec.json.decode(attached.record, type=FileRecord)
        contents = Contents(self._instance.host.store, self._instance.id)
        pieces = contents.read(attached.path, record, 0, record.size)
        return record.media_type, b"".join([piece async for piece in pieces])

    async def _show(self, draft: Draft, token: str, domain: str) -> None:
        sent = SentEmail(
            id=draft.id,
            agent=self._instance.id,
            date=draft.date,
            sender=f"{draft.mailbox}@{domain}",
            to=draft.to,
            cc=draft.cc,
            reply_to=tokens.reply_address(token, domain),
            message_id=tokens.message_id(draft.id, token, domain),
            subject=draft.subject,
            text=draft.text,
            html=draft.html,
            attachments=tuple(each.path for each in draft.attachments),
        )
        await Vault.running().app_store.append(DEV_LOG, msgspec.json.encode(sent), DEV_LOG_LENGTH)


def _recipients(draft: Draft) -> list[str]:
    first: dict[str, str] = {}
    for address in (*draft.to, *draft.cc):
        first.setdefault(address.lower(), address)
    return list(first.values())


def _job_id(draft: Draft, recipient: str) -> str:
    return f"{FEATURE_PREFIX}email:{draft.id}:{short_hash(recipient)[:12]}"
