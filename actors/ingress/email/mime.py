"""The standard library's parser of mail, with bounds on the work that one message can cause."""

import codecs
import encodings
import itertools
import pkgutil
from contextlib import suppress
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from encodings.aliases import aliases
from typing import Any

from actors.errors import InvalidInput, LimitExceeded
from actors.features.knowledge.formats.text import decoded

MOST_LINES = 500_000
TOO_MANY_LINES = f"A message may have at most {MOST_LINES:,} lines."
TOO_DEEP = "The message is nested too deeply to be read."

_MOST_PARTS = 200
_MOST_LEVELS = 16
_HEADER_LENGTH = 4096
_NOT_CHARSETS = {"ascii", "idna", "punycode", "unicode_escape", "raw_unicode_escape"}
"""Text that claims to be ASCII often is not. The others are Python's own."""
_CODECS = {each.name for each in pkgutil.iter_modules(encodings.__path__)} - _NOT_CHARSETS
_MEANT = {
    "latin_1": "cp1252",
    "gb2312": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "windows_874": "cp874",
    "iso_8859_8_i": "iso8859_8",
    "x_gbk": "gb18030",
}
"""Programs name the first and write the second."""


class Part(Message):
    level = 0

    def attach(self, payload: Any) -> None:
        # The parser compares each line with the boundary of every part around it.
        payload.level = self.level + 1
        if payload.level > _MOST_LEVELS:
            raise InvalidInput(TOO_DEEP)
        super().attach(payload)

    @property
    def media_type(self) -> str:
        return super().get_content_type()

    def get_content_type(self) -> str:
        """The parser must not take a forwarded message apart, since that changes its bytes."""
        return "application/mail" if self.media_type.startswith("message/") else self.media_type

    def get_param(self, param: str, failobj: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Always text. The library raises on some values in the form of RFC 2231."""
        with suppress(ValueError, TypeError):
            match super().get_param(param, None, *args, **kwargs):
                case (charset, _, str(value)):
                    return to_text(value.encode("latin-1", "replace"), charset)
                case str(value):
                    return value
        return failobj


class _Policy(Compat32):
    """The older policy, because the newer one's parser of headers is slow and raises on some."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        # The end of a long thread's references matters more than its middle.
        kept = value[-_HEADER_LENGTH:] if name.lower() == "references" else value[:_HEADER_LENGTH]
        return to_text(kept.encode(errors="surrogateescape"), None).replace("\n", "")


def parse(raw: bytes) -> Part:
    if raw.count(b"\n") > MOST_LINES or raw.count(b"\r") > MOST_LINES:
        raise LimitExceeded(TOO_MANY_LINES)
    count = itertools.count()

    def new_part(policy: Compat32) -> Part:
        if next(count) > _MOST_PARTS:
            raise LimitExceeded(f"A message may have at most {_MOST_PARTS} parts.")
        return Part(policy)

    parser = BytesParser(policy=_Policy(message_factory=new_part))  # type: ignore[arg-type]
    message = parser.parsebytes(raw.removeprefix(codecs.BOM_UTF8))
    assert isinstance(message, Part)
    return message


def to_text(data: bytes, charset: str | None) -> str:
    text, name = None, encodings.normalize_encoding((charset or "").lower())
    name = aliases.get(name, name)
    # Python is not asked for other names, because it remembers each one for ever.
    if (name := _MEANT.get(name, name)) in _CODECS:
        with suppress(LookupError, ValueError):
            text = data.decode(name, errors="replace")
    text = text or decoded(data) or data.decode(errors="replace")
    text = text.encode(errors="replace").decode()
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
