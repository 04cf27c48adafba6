"""Reads a message as mail programs write it."""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from email.utils import getaddresses

from actors.errors import InvalidInput, LimitExceeded
from actors.features.email.addresses import bare_address
from actors.features.email.inbox import Arrival, Attachment
from actors.features.email.message import Email
from actors.features.files.media_types import UNKNOWN, media_type_for
from actors.features.files.paths import base_name
from actors.ingress.email import body_text
from actors.ingress.email.mime import TOO_DEEP, Part, parse, to_text

_MOST_HEADERS = 200
_MOST_TAGS = 100_000
_TEXT_LENGTH = 1_000_000
_NAME_LENGTH = 150
_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")
_ENCODED_WORDS = re.compile(r"(?:=\?[^?\s]+\?[bq]\?[^?]*\?=(?:\s+(?==\?))?)+", re.IGNORECASE)
_NO_REPLY = re.compile(r"(do-?not|no)[-_.]?reply([-+.].*)?@", re.IGNORECASE)
_SERVER = re.compile(r"(mailer-daemon|postmaster)@", re.IGNORECASE)
_MARKS_OF_ROBOTS = ("x-autoreply", "x-autorespond", "list-id", "list-unsubscribe")
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature")


def read(raw: bytes, envelope_sender: str | None) -> Arrival:
    """`envelope_sender` is empty for a bounce. The message's `mailbox` is left to the caller."""
    try:
        return _read(parse(raw), envelope_sender)
    except RecursionError:
        raise InvalidInput(TOO_DEEP) from None


def _read(message: Part, envelope_sender: str | None) -> Arrival:
    headers: dict[str, str] = {}
    for key, value in itertools.islice(message.raw_items(), _MOST_HEADERS):
        headers.setdefault(key.lower()[:100], _line(message.policy.header_fetch_parse(key, value)))
    name, sender = _address(message, "from")
    if _NO_REPLY.match(sender) and (person := _address(message, "reply-to"))[1]:
        name, sender = person  # A contact form writes for someone in this way.
    is_bounce = envelope_sender in ("", "<>") or message.get_content_type() == "multipart/report"
    if not (sender or is_bounce):
        raise InvalidInput("The message needs one From address, with ASCII before its @.")
    texts, pages, attachments, tags = [], [], [], 0
    for part, is_shown in _leaves(message):
        if not _is_body(part):
            attachments.append(_attachment(part))
            continue
        text = to_text(_bytes(part), part.get_content_charset())
        if part.get_content_type() == "text/html":
            pages.append(text)
            if is_shown and (tags := tags + text.count("<")) > _MOST_TAGS:
                raise LimitExceeded(f"A message's HTML may have at most {_MOST_TAGS:,} tags.")
            texts += [body_text.of_html(text)] if is_shown else []
        elif is_shown:
            is_flowed = str(part.get_param("format")).lower() == "flowed"
            drops_space = str(part.get_param("delsp")).lower() == "yes"
            texts.append(body_text.unflowed(text, drops_space) if is_flowed else text)
    text, html = "\n\n".join(filter(None, map(str.strip, texts))), "\n".join(pages)
    if len(text) > _TEXT_LENGTH:
        raise LimitExceeded(f"A message's text may have at most {_TEXT_LENGTH:,} characters.")
    if len(html) > _TEXT_LENGTH:
        attachments.append(Attachment("message.html", "text/html", html.encode()))
    thread = [message.get(key, "") for key in ("references", "in-reply-to", "message-id")]
    email = Email(
        id=_id(headers, text, attachments),
        sender=sender,
        sender_name=name,
        mailbox="",
        subject=_line(message.get("subject", "")),
        text=text,
        full_text=text,
        html=html if 0 < len(html) <= _TEXT_LENGTH else None,
        headers=headers,
        references=tuple(dict.fromkeys(_MESSAGE_ID.findall(" ".join(thread)))),
        automatic=is_bounce or _is_automatic(headers, sender),
    )
    return Arrival(email, _named_apart(attachments))


def _id(headers: dict[str, str], text: str, attachments: list[Attachment]) -> str:
    """Not the `Message-ID` alone: some programs reuse one, and anyone could claim another's."""
    parts = [headers.get(key, "").encode() for key in ("message-id", "from", "date", "subject")]
    parts += [text.encode(), *(each.data for each in attachments)]
    return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()[:32]


def _is_automatic(headers: dict[str, str], sender: str) -> bool:
    """By RFC 3834, and by what Exchange and list servers write."""
    return (
        not headers.get("auto-submitted", "no").lower().startswith("no")
        or headers.get("precedence", "").lower() in ("bulk", "junk", "list", "auto_reply")
        or "all" in headers.get("x-auto-response-suppress", "").lower()
        or headers.get("return-path") == "<>"
        or any(name in headers for name in _MARKS_OF_ROBOTS)
        or bool(_NO_REPLY.match(sender) or _SERVER.match(sender))
    )


def _leaves(part: Part, is_shown: bool = True) -> Iterator[tuple[Part, bool]]:
    """Each part with content, and whether it is in the one alternative that is read as the text."""
    if not part.is_multipart():
        if part.get_content_type().replace("/x-", "/") not in _SIGNATURES:
            yield part, is_shown
        return
    children = [each for each in part.get_payload() if isinstance(each, Part)]
    shown = children
    if part.get_content_subtype() == "alternative":
        plain = [c for c in children if c.get_content_type() == "text/plain" and _bytes(c).strip()]
        rich = [c for c in children if c.is_multipart() or c.get_content_type() == "text/html"]
        shown = plain[:1] or rich[-1:]
    for child in children:
        yield from _leaves(child, is_shown and child in shown)


def _is_body(part: Part) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    is_broken = part.get_content_maintype() == "multipart"  # It lacks its boundary.
    is_file = part.get_content_disposition() == "attachment" or _file_name(part)
    return is_broken or (is_text and not is_file)


def _bytes(part: Part) -> bytes:
    # Some programs put a space after the encoding's name, which the library would not know.
    if encoding := part.get("content-transfer-encoding"):
        part.replace_header("content-transfer-encoding", re.sub(r"[^!-~]", "", encoding))
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _file_name(part: Part) -> str:
    return _line(part.get_filename(""))


def _attachment(part: Part) -> Attachment:
    is_mail = part.media_type == "message/rfc822"
    name = base_name(_file_name(part))[-_NAME_LENGTH:].strip(". ")
    name = name or ("message.eml" if is_mail else "attachment")
    try:
        media_type = media_type_for(name, part.media_type)
    except InvalidInput:
        media_type = UNKNOWN
    return Attachment(name, media_type, _bytes(part))


def _named_apart(attachments: list[Attachment]) -> list[Attachment]:
    taken: set[str] = set()
    for each in attachments:
        name = unicodedata.normalize("NFC", each.name)
        names = itertools.chain([name], (f"{number}-{name}" for number in itertools.count(2)))
        each.name = next(free for free in names if free not in taken)
        taken.add(each.name)
    return attachments


def _address(message: Part, header: str) -> tuple[str, str]:
    """Nothing if there are several, since a filter on the way may have checked another of them.

    Names are decoded only after the split, so that none can pass for an address.
    """
    written = getaddresses(message.get_all(header, [])[:_MOST_HEADERS])
    found = {bare.lower(): (name, bare) for name, each in written if (bare := bare_address(each))}
    name, address = found.popitem()[1] if len(found) == 1 else ("", "")
    return _line(name), address


def _line(value: str) -> str:
    def decode(words: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            pieces = decode_header(words[0])
            return "".join(
                p if isinstance(p, str) else to_text(p, charset) for p, charset in pieces
            )
        return words[0]

    return _CONTROL.sub(" ", _ENCODED_WORDS.sub(decode, value)).strip()
