"""Turns a draft into the bytes of a message.

Headers are set raw. Given text, the standard library decodes any `=?…?=` in it and may write the
result as it is, which would let a subject or a file's name add headers.
"""

import re
from collections.abc import Sequence
from email import policy
from email.header import Header
from email.message import EmailMessage, MIMEPart
from email.utils import formataddr, formatdate
from urllib.parse import quote

from actors.features.email import tokens
from actors.features.email.draft import Draft
from actors.features.files.media_types import UNKNOWN
from actors.features.files.paths import base_name

_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_NAME_BYTES = 200


def compose(
    draft: Draft, files: Sequence[tuple[str, bytes]], token: str, domain: str, sender_name: str
) -> bytes:
    """`files` has the media type and the bytes of each attachment."""
    message = EmailMessage(_POLICY)
    headers = {
        "From": formataddr((sender_name, f"{draft.mailbox}@{domain}")),
        "To": ",\n ".join(draft.to),
        "Cc": ",\n ".join(draft.cc),
        "Reply-To": tokens.reply_address(token, domain),
        "Subject": _encoded(draft.subject),
        "Date": formatdate(draft.date),
        "Message-ID": tokens.message_id(draft.id, token, domain),
        "In-Reply-To": "".join(draft.references[-1:]),
        "References": "\n ".join(draft.references),
        # These ask other programs not to answer. The second is the one that Exchange obeys.
        "Auto-Submitted": "auto-replied" if draft.is_reply else "auto-generated",
        "X-Auto-Response-Suppress": "OOF, AutoReply",
    }
    for name, value in headers.items():
        if value:
            message.set_raw(name, value)
    message.set_content(draft.text)
    if draft.html:
        message.add_alternative(draft.html, subtype="html")
    if files:
        message.make_mixed()
    for attached, (media_type, data) in zip(draft.attachments, files, strict=True):
        message.attach(_attachment(base_name(attached.path), media_type, data))  # type: ignore[arg-type]
    # Fixed boundaries make a repeat the same message, and spare a search of the whole body.
    for number, part in enumerate(each for each in message.walk() if each.is_multipart()):
        part.set_boundary(f"=_{number}_{draft.id}")
    return message.as_bytes()


def _encoded(subject: str) -> str:
    is_plain = subject.isascii() and "=?" not in subject and not re.search(r"\S{900}", subject)
    return Header(subject, "ascii" if is_plain else "utf-8", header_name="Subject").encode()


def _attachment(name: str, media_type: str, data: bytes) -> MIMEPart:
    part = MIMEPart(_POLICY)
    # These two kinds may not be encoded, and only encoding keeps a file's bytes.
    media_type = UNKNOWN if media_type.startswith(("message/", "multipart/")) else media_type
    part.set_content(data, *media_type.split("/"))
    name = name.encode()[-_NAME_BYTES:].decode(errors="ignore")
    is_plain = re.fullmatch(r"[\w .()-]+", name, re.ASCII)
    value = f'filename="{name}"' if is_plain else f"filename*=utf-8''{quote(name, safe='')}"
    part.set_raw("Content-Disposition", f"attachment;\n {value}")
    return part
