"""Reads a message as mail programs write it, with bounds on the work that one can cause."""

import codecs
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from email.utils import getaddresses

from actors.errors import InvalidInput, LimitExceeded
from actors.features.email.addresses import bare_address
from actors.features.email.inbox import Arrival, Attachment
from actors.features.email.message import Email
from actors.features.files.media_types import UNKNOWN, media_type_for
from actors.features.files.paths import base_name
from actors.features.knowledge.formats.text import decoded
from actors.ingress.email import body_text

MOST_LINES = 500_000
TOO_MANY_LINES = f"A message may have at most {MOST_LINES:,} lines."

_MOST_PARTS = 200
_MOST_HEADERS = 200
_HEADER_LENGTH = 4096
_TEXT_LENGTH = 1_000_000
_NAME_LENGTH = 150
_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")
_ENCODED_WORDS = re.compile(r"(?:=\?[^?\s]+\?[bq]\?[^?]*\?=(?:\s+(?==\?))?)+", re.IGNORECASE)
_ROBOT = re.compile(r"(mailer-daemon|postmaster|(do-?not|no)[-_.]?reply([-+.].*)?)@", re.IGNORECASE)
_MARKS_OF_ROBOTS = ("x-autoreply", "x-autorespond", "list-id", "list-unsubscribe")
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature")
_WIDER = {"iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
"""Programs name the first and write the second."""
_NOT_CHARSETS = ("ascii", "idna", "punycode", "unicode-escape", "raw-unicode-escape")
"""Text that claims to be ASCII often is not. The others are Python's own."""


class _Policy(Compat32):
    """The older policy, because the newer one's parser of headers is slow and raises on some."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        # The end of a long thread's references matters more than its middle.
        kept = value[-_HEADER_LENGTH:] if name.lower() == "references" else value[:_HEADER_LENGTH]
        return _text(kept.encode(errors="surrogateescape"), None).replace("\n", "")


def read(raw: bytes, envelope_sender: str | None) -> Arrival:
    """`envelope_sender` is empty for a bounce. The message's `mailbox` is left to the caller."""
    if raw.count(b"\n") > MOST_LINES or raw.count(b"\r") > MOST_LINES:
        raise LimitExceeded(TOO_MANY_LINES)
    try:
        return _read(_parse(raw), envelope_sender)
    except RecursionError:
        raise InvalidInput("The message is nested too deeply to be read.") from None


def _parse(raw: bytes) -> Message:
    count = itertools.count()

    def new_part(policy: Compat32) -> Message:
        if next(count) > _MOST_PARTS:
            raise LimitExceeded(f"A message may have at most {_MOST_PARTS} parts.")
        return Message(policy)

    parser = BytesParser(policy=_Policy(message_factory=new_part, max_line_length=None))  # type: ignore[arg-type]
    return parser.parsebytes(raw.removeprefix(codecs.BOM_UTF8))


def _read(message: Message, envelope_sender: str | None) -> Arrival:
    headers: dict[str, str] = {}
    for key, value in itertools.islice(message.raw_items(), _MOST_HEADERS):
        headers.setdefault(key.lower()[:100], _line(message.policy.header_fetch_parse(key, value)))
    name, sender = _address(message, "from")
    reply_to = _address(message, "reply-to")[1] or sender
    is_bounce = envelope_sender in ("", "<>") or message.get_content_type() == "multipart/report"
    if not (sender or is_bounce):
        raise InvalidInput("The message needs a From address, with ASCII before its @.")
    texts, pages, attachments = [], [], []
    for part, is_shown in _leaves(message):
        if not _is_body(part):
            attachments.append(_attachment(part))
            continue
        text = _text(_bytes(part), part.get_content_charset())
        if part.get_content_type() == "text/html":
            pages.append(text)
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
        reply_to=reply_to,
        mailbox="",
        subject=_line(message.get("subject", "")),
        text=text,
        full_text=text,
        html=html if 0 < len(html) <= _TEXT_LENGTH else None,
        headers=headers,
        references=tuple(dict.fromkeys(_MESSAGE_ID.findall(" ".join(thread)))),
        automatic=is_bounce or _is_automatic(headers) or bool(_ROBOT.match(reply_to)),
    )
    return Arrival(email, _named_apart(attachments))


def _id(headers: dict[str, str], text: str, attachments: list[Attachment]) -> str:
    """Not the `Message-ID` alone: some programs reuse one, and anyone could claim another's."""
    parts = [headers.get(key, "").encode() for key in ("message-id", "from", "date", "subject")]
    parts += [text.encode(), *(each.data for each in attachments)]
    return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()[:32]


def _is_automatic(headers: dict[str, str]) -> bool:
    """By RFC 3834, and by what Exchange and list servers write."""
    return (
        not headers.get("auto-submitted", "no").lower().startswith("no")
        or headers.get("precedence", "").lower() in ("bulk", "junk", "list", "auto_reply")
        or "all" in headers.get("x-auto-response-suppress", "").lower()
        or headers.get("return-path") == "<>"
        or any(name in headers for name in _MARKS_OF_ROBOTS)
    )


def _leaves(part: Message, is_shown: bool = True) -> Iterator[tuple[Message, bool]]:
    """Each part with content, and whether it is in the one alternative that is read as the text."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        if part.get_content_type().replace("/x-", "/") not in _SIGNATURES:
            yield part, is_shown
        return
    children = [each for each in part.get_payload() if isinstance(each, Message)]
    shown = children
    if part.get_content_subtype() == "alternative":
        plain = [c for c in children if c.get_content_type() == "text/plain" and _bytes(c).strip()]
        rich = [c for c in children if c.is_multipart() or c.get_content_type() == "text/html"]
        shown = plain[:1] or rich[-1:]
    for child in children:
        yield from _leaves(child, is_shown and child in shown)


def _is_body(part: Message) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    is_broken = part.get_content_maintype() == "multipart"  # It lacks its boundary.
    is_file = part.get_content_disposition() == "attachment" or _file_name(part)
    return is_broken or (is_text and not is_file)


def _bytes(part: Message) -> bytes:
    if part.is_multipart():  # A forwarded message, or a bounce's report.
        inner = (each for each in part.get_payload() if isinstance(each, Message))
        return b"".join(each.as_bytes() for each in inner)
    # Some programs put a space after the encoding's name, which the library would not know.
    if encoding := part.get("content-transfer-encoding"):
        part.replace_header("content-transfer-encoding", re.sub(r"[^!-~]", "", encoding))
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _file_name(part: Message) -> str:
    with suppress(ValueError, TypeError):
        match part.get_param("filename", header="content-disposition") or part.get_param("name"):
            case (charset, _, str(name)):
                return _line(_text(name.encode("latin-1", "replace"), charset))
            case str(name):
                return _line(name)
    return ""


def _attachment(part: Message) -> Attachment:
    is_mail = part.get_content_type() == "message/rfc822"
    name = base_name(_file_name(part))[-_NAME_LENGTH:].strip(". ")
    name = name or ("message.eml" if is_mail else "attachment")
    try:
        media_type = media_type_for(name, part.get_content_type())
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


def _address(message: Message, header: str) -> tuple[str, str]:
    """Names are decoded only after the split, so that none can pass for an address."""
    for name, address in getaddresses([message.get(header, "")]):
        if bare := bare_address(address):
            return _line(name), bare
    return "", ""


def _line(value: str) -> str:
    def decode(words: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            pieces = decode_header(words[0])
            return "".join(p if isinstance(p, str) else _text(p, charset) for p, charset in pieces)
        return words[0]

    return _CONTROL.sub(" ", _ENCODED_WORDS.sub(decode, value)).strip()


def _text(data: bytes, charset: str | None) -> str:
    text = None
    with suppress(LookupError, ValueError):
        if charset and (name := codecs.lookup(charset).name) not in _NOT_CHARSETS:
            text = data.decode(_WIDER.get(name, name), errors="replace")
    text = text or decoded(data) or data.decode(errors="replace")
    return text.encode(errors="replace").decode().replace("\r\n", "\n").replace("\0", "")
