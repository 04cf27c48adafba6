"""`Email`, which `on_email` is given, and what has to be kept of one to answer it."""

import re
from dataclasses import dataclass

from actors.features.files.file import File

FOLDER = "_email/"
"""A message's attachments are in `self.files`, under this and then its id."""

_REFERENCES = 20


@dataclass(frozen=True)
class ReplyTarget:
    to: str
    mailbox: str
    """What comes before the @ in the answer's `From`."""
    subject: str
    references: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Email:
    id: str
    """Roost's id for it, which is the same each time that this message is delivered."""
    sender: str
    """Anyone can claim any address. An answer goes only here, so a forger does not get it."""
    sender_name: str
    mailbox: str
    """What comes before the @ in the address of this conversation, such as `support`."""
    subject: str
    text: str
    """The body. In a reply to this agent, the history that it quotes is left out."""
    full_text: str
    html: str | None
    """As it came, so it is not safe to put into a page."""
    headers: dict[str, str]
    """By name in lower case, with the first value of each."""
    references: tuple[str, ...]
    """The `Message-ID` of each message of its thread, ending with its own."""
    attachments: tuple[File, ...] = ()
    automatic: bool
    """It is a bounce, an auto-reply or bulk mail, which is never answered."""
    has_token: bool = False
    """It came with the token of a message that this agent sent."""
    replies_to: str | None = None
    """What `send` or `reply` returned for that message, if this one names it."""


def target_of(email: Email) -> ReplyTarget | None:
    """None if an answer could start a loop."""
    if email.automatic:
        return None
    subject = email.subject if re.match(r"(?i)re:", email.subject) else f"Re: {email.subject}"
    # Mail programs find a thread by its first message and its latest ones.
    references = email.references[:1] + email.references[1:][-_REFERENCES:]
    return ReplyTarget(email.sender, email.mailbox, subject, references)
