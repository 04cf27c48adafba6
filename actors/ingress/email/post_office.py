"""Decides which agent a message is for, and whether its sender may write there.

Invariant: `From` never opens an agent. Only a token does, or an address that the operator has
listed, or a rule that admits visitors who are not signed in.
"""

import asyncio
import hmac
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

from msgspec import msgpack

from actors.agent.definition.agent_definition import AgentDefinition
from actors.app import App
from actors.errors import Forbidden, InvalidInput, NotFound, SetupError, Unauthorized
from actors.features.agent import Agent
from actors.features.chat.feature import Chat
from actors.features.email import inbox, outbox, tokens
from actors.features.email.addresses import bare_address, domain_of
from actors.features.email.inbox import Arrival
from actors.features.email.message import Email
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.auth.rate_limits import UNLIMITED, TokenBucket
from actors.protocol.error_mapping import from_failure
from actors.protocol.messages import Direct, Failure
from actors.runtime.routing.router import Router
from actors.security.access import Owner
from actors.security.hashing import short_hash
from actors.settings import Settings

_ACCEPT = f"{inbox.__name__}:{inbox.accept.__name__}"
_DAY = 24 * 3600
_NOBODY = "No agent takes mail from you at this address."
"""It is the same for every cause, so that nobody can find out which agents there are."""
_ENDED = "This conversation has ended, or has been silent for too long to be answered."
_OTHER_SENDER = "Reply from the address to which the message was sent."


class Mailbox(NamedTuple):
    local_part: str
    definition: AgentDefinition | None = None
    name: str | None = None
    """Without one, each new conversation gets an agent of its own."""
    is_listed: bool = False
    grant: tokens.Grant | None = None


def is_final(failure: Failure) -> bool:
    """Whether the same message would be refused again. Otherwise its sender should keep it."""
    return failure.status in (400, 403, 404, 413, 422)


def takes_mail(definition: AgentDefinition) -> bool:
    is_chat = any(isinstance(each, Chat) for each in definition.features)
    return (is_chat and issubclass(definition.cls, Agent)) or _has_handler(definition)


def _has_handler(definition: AgentDefinition) -> bool:
    return issubclass(cls := definition.cls, Agent) and cls.on_email is not Agent.on_email


def require_extra() -> None:
    if not all(map(find_spec, ("aiosmtpd", "aiosmtplib", "lxml"))):
        raise SetupError(outbox.EXTRA)


def check_setup(app: App, settings: Settings) -> None:
    email = settings.email
    if email.port or email.webhook:
        require_extra()
    named = {f"addresses.{key}": value.partition("/")[0] for key, value in email.addresses.items()}
    for key, kind in (named | {"default_kind": email.default_kind}).items():
        if kind is None:
            continue
        if (definition := app.agents.get(kind)) is None or not takes_mail(definition):
            raise SetupError(
                f"email.{key}: {kind!r} must be the kind of a ChatAgent, or of a class with "
                "on_email, in App(agents=)."
            )
        if isinstance(definition.cls.access, Owner):
            raise SetupError(
                f"email.{key}: {definition.cls.__name__} has the rule Owner(), so only replies "
                "to its own mail may reach it."
            )
        if (email.port or email.webhook) and not _has_handler(definition):
            outbox.check_setup(settings)  # The chat would take mail that it cannot answer.


class PostOffice:
    def __init__(self, control: AccessControl, router: Router) -> None:
        self._control = control
        self._router = router
        self._settings = control.settings

    async def find(self, recipient: str) -> Mailbox:
        """What can be told from the address alone, before the message is read."""
        if recipient.strip(" <>").lower() == "postmaster":  # By RFC 5321, it needs no domain.
            recipient = f"postmaster@{domain_of(self._settings)}"
        local_part, _, domain = (bare_address(recipient) or "").rpartition("@")
        if domain != domain_of(self._settings):
            raise NotFound(_NOBODY)
        if token := tokens.in_mailbox(local_part):
            if (grant := await tokens.redeem(token)) is None:
                raise NotFound(_ENDED)
            return Mailbox(grant.mailbox, grant=grant)
        email, agents = self._settings.email, self._control.app.agents
        if listed := email.addresses.get(local_part.lower()):
            kind, _, name = listed.partition("/")
            return Mailbox(local_part.lower(), agents.get(kind), name or None, is_listed=True)
        spelled, _, name = local_part.partition("+")
        for kind, definition in agents.items():
            if spelled.lower() in (kind, definition.cls.__name__.lower()):
                return Mailbox(local_part, definition, name or None)
        return Mailbox(local_part, agents.get(email.default_kind or ""), local_part)

    async def deliver(
        self, mailbox: Mailbox, envelope_sender: str | None, raw: bytes, bucket: TokenBucket
    ) -> str:
        """Return the agent's id once it has the message on disk."""
        arrival = await self._read(raw, envelope_sender, mailbox.local_part)
        email = arrival.email
        if mailbox.grant:
            return await self._deliver_reply(mailbox.grant, arrival)
        if grant := await self._grant_in_thread(email):
            with suppress(NotFound):  # Its agent has gone, but the address may still take mail.
                return await self._deliver_reply(grant, arrival)
        agent = await self._admit(mailbox, email, bucket)
        await self._count(email, email.sender.lower())
        return await self._hand_over(agent, arrival)

    async def deliver_to(self, agent: str, raw: bytes) -> str:
        """For the developer, who may write to any agent."""
        definition = self._control.app.class_for(agent)
        if not takes_mail(definition):
            raise InvalidInput(f"{definition.cls.__name__} is no ChatAgent and has no on_email.")
        return await self._hand_over(agent, await self._read(raw, None, definition.kind))

    async def _read(self, raw: bytes, envelope_sender: str | None, local_part: str) -> Arrival:
        from actors.ingress.email import reading

        arrival = await asyncio.to_thread(reading.read, raw, envelope_sender)
        arrival.email = replace(arrival.email, mailbox=local_part)
        return arrival

    async def _deliver_reply(self, grant: tokens.Grant, arrival: Arrival) -> str:
        from actors.ingress.email import body_text

        email, domain = arrival.email, domain_of(self._settings)
        # A bounce is from a server, and nothing answers it.
        if email.sender.lower() not in grant.recipients and not email.automatic:
            raise Forbidden(_OTHER_SENDER)
        if not takes_mail(self._control.app.class_for(grant.agent)):
            raise NotFound(_NOBODY)
        await self._count(email, f"{grant.agent} {email.sender.lower()}")
        text = await asyncio.to_thread(body_text.without_history, email.text, domain)
        referred = tokens.in_references(email.references)
        email = replace(
            email, text=text, has_token=True, replies_to=referred[0] if referred else None
        )
        try:
            return await self._hand_over(
                grant.agent, Arrival(email, arrival.attachments, grant.life)
            )
        except NotFound:
            raise NotFound(_ENDED) from None

    async def _grant_in_thread(self, email: Email) -> tokens.Grant | None:
        """Some programs answer to `From`. A message to any other address starts anew."""
        referred = tokens.in_references(email.references)
        grant = await tokens.redeem(referred[1]) if referred else None
        if grant is None or grant.mailbox.lower() != email.mailbox.lower():
            return None
        return grant if email.sender.lower() in grant.recipients else None

    async def _admit(self, mailbox: Mailbox, email: Email, bucket: TokenBucket) -> str:
        control, definition = self._control, mailbox.definition
        if definition is None or not takes_mail(definition):
            raise NotFound(_NOBODY)
        name = mailbox.name or await self._conversation_name(definition, email)
        agent = definition.agent_id(name)
        if mailbox.is_listed:
            if bucket is not UNLIMITED and not await control.store.exists(agent):
                await control.quotas.count_new_agent(bucket, agent)
            return agent
        if not definition.has_plain_http:  # Its `on_connect` may be what keeps strangers out.
            raise NotFound(_NOBODY)
        try:
            await control.decide(agent, None, bucket, writes=True)
        except (Unauthorized, Forbidden):
            raise NotFound(_NOBODY) from None
        return agent

    async def _conversation_name(self, definition: AgentDefinition, email: Email) -> str:
        """Nobody can work it out, and a repeat gets the same one, even after a change of key."""
        from actors.security.keyring import derive  # cryptography is slow to import.

        current, *earlier = (
            hmac.digest(derive(key, "email conversation"), email.id.encode(), "sha256").hex()[:32]
            for key in self._control.vault.secret_keys
        )
        for name in earlier:
            if await self._control.store.exists(definition.agent_id(name)):
                return name
        return current

    async def _count(self, email: Email, who: str) -> None:
        """This ends a loop with a program that does not mark its answers as automatic."""
        most, records = self._settings.email.per_sender_per_day, self._control.vault.app_store
        name = f"email-from:{short_hash(who)}"
        if not email.automatic and not await records.add_to_set(name, email.id, most, _DAY):
            raise Forbidden(f"One sender may write {most:,} times a day. Write again tomorrow.")

    async def _hand_over(self, agent: str, arrival: Arrival) -> str:
        if self._control.being_erased.has_agent(agent):
            raise NotFound(_NOBODY)
        if arrival.email.automatic and not _has_handler(self._control.app.class_for(agent)):
            return agent  # A chat would ignore it, and nobody would see what it had stored.
        request = Direct(_ACCEPT, msgpack.encode(arrival), None, creates=arrival.life is None)
        result = await self._router.ask(agent, request, self._settings.limits.call_seconds)
        if isinstance(result, Failure):
            raise from_failure(result)
        return agent
