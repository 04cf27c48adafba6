"""A message that waits to be sent. It is the argument of its job, so these names are stored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Attached:
    path: str
    record: str
    """The file's record as JSON, so that a later change to the path does not change the mail."""


@dataclass(frozen=True, kw_only=True)
class Draft:
    id: str
    date: float
    mailbox: str
    to: tuple[str, ...]
    cc: tuple[str, ...] = ()
    subject: str
    text: str
    html: str | None = None
    attachments: tuple[Attached, ...] = ()
    references: tuple[str, ...] = ()
    is_reply: bool = False
