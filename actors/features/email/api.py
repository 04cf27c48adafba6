"""`self.email`, as an agent's code sees it."""

import re
import secrets
from collections.abc import Sequence
from typing import Any, Self

import msgspec

from actors.agent.feature import instance_of
from actors.agent.instance import Instance
from actors.errors import InvalidInput, LimitExceeded
from actors.features.email.addresses import checked_address, is_mailbox
from actors.features.email.draft import Attached, Draft
from actors.features.email.message import Email, ReplyTarget, target_of
from actors.features.email.outbox import MailOutbox, check_setup
from actors.features.files.directory import Directory
from actors.features.files.file import File
from actors.features.files.paths import checked_path

_MOST_RECIPIENTS = 50
_SUBJECT_LENGTH = 1000
_NOT_IN_A_LINE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


class Mailer:
    """A message leaves once its turn has committed, and not at all if the turn rolls back."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance

    @classmethod
    def of(cls, agent: Any) -> Self:
        """That agent's mail, even if its class uses the name `email` for something else."""
        return instance_of(agent).get(cls)

    def send(
        self,
        to: str | Sequence[str],
        subject: str,
        text: str,
        *,
        html: str | None = None,
        attachments: Sequence[str | File] = (),
        cc: str | Sequence[str] = (),
        mailbox: str | None = None,
    ) -> str:
        """Give the message's id. Its recipients can then write to this agent, by replying.

        `attachments` are among `self.files`. It is from `mailbox`, or else the agent's kind.
        """
        mailbox = self._instance.definition.kind if mailbox is None else mailbox
        if not (isinstance(mailbox, str) and is_mailbox(mailbox)):
            raise InvalidInput(f"mailbox= takes what comes before the @, not {mailbox!r:.100}.")
        to, cc = _addresses(to), _addresses(cc)
        if not to or len(to + cc) > _MOST_RECIPIENTS:
            raise InvalidInput(f"A message needs from 1 to {_MOST_RECIPIENTS} recipients.")
        check_setup(self._instance.host.settings)
        return self._post(subject, text, html, attachments, to=to, cc=cc, mailbox=mailbox)

    def reply(
        self,
        email: Email,
        text: str,
        *,
        html: str | None = None,
        attachments: Sequence[str | File] = (),
    ) -> str | None:
        """Answer in the same thread. For automatic mail it sends nothing, and returns None."""
        if not isinstance(email, Email):
            raise InvalidInput(f"reply() takes the Email to answer, not {email!r:.100}.")
        check_setup(self._instance.host.settings)
        target = target_of(email)
        return self._answer(target, text, html, attachments) if target else None

    def _answer(
        self,
        target: ReplyTarget,
        text: str,
        html: str | None = None,
        attachments: Sequence[str | File] = (),
    ) -> str:
        to, mailbox = (checked_address(target.to),), target.mailbox
        thread = {"references": target.references, "is_reply": True}
        return self._post(target.subject, text, html, attachments, to=to, mailbox=mailbox, **thread)

    def _post(
        self,
        subject: str,
        text: str,
        html: str | None,
        attachments: Sequence[str | File],
        **headers: Any,
    ) -> str:
        instance = self._instance
        instance.turns.require("self.email")
        draft = Draft(
            id=secrets.token_hex(8),
            date=instance.host.clock.now(),
            subject=_NOT_IN_A_LINE.sub(" ", _text(subject, "subject")).strip()[:_SUBJECT_LENGTH],
            text=_text(text, "text"),
            html=None if html is None else _text(html, "html"),
            attachments=self._attached(attachments, len(text) + len(html or "")),
            **headers,
        )
        instance.get(MailOutbox).post(draft)
        return draft.id

    def _attached(self, files: Sequence[str | File], size: int) -> tuple[Attached, ...]:
        attached, limit = [], self._instance.limits.message_bytes
        for file in [files] if isinstance(files, str | File) else files:
            path = checked_path(file.path if isinstance(file, File) else file)
            record = self._instance.get(Directory).catalog.require(path)
            attached.append(Attached(path, msgspec.json.encode(record).decode()))
            size += record.size
        if size > limit:
            raise LimitExceeded(f"The message is too large: limits.message_bytes is {limit:,}.")
        return tuple(attached)


def answer(instance: Instance, target: ReplyTarget, text: str) -> None:
    """For Roost's own answers. A fault in the settings fails their job, and not this turn."""
    instance.get(Mailer)._answer(target, text)


def _addresses(given: str | Sequence[str]) -> tuple[str, ...]:
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    return tuple(map(checked_address, listed))


def _text(value: str, name: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"A message's {name} must be text, not {type(value).__name__}.")
    return value.encode(errors="replace").decode()
