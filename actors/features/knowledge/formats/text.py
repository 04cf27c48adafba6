"""Plain text and Markdown, in whichever encoding they were saved."""

import re
from collections.abc import Iterator
from contextlib import suppress

from actors.features.knowledge.formats.blocks import Block

_WESTERN = "cp1252"
_TOO_SHORT_TO_TELL = 100
_NOT_ASCII_IN_A_ROW = re.compile(rb"[\x80-\xff]{4}")


def decoded(data: bytes) -> str | None:
    """None if it is not text."""
    # Some exports pad their fields with a few zeros. UTF-16 has many more.
    if data.rstrip(b"\0").count(0) <= len(data) // 50:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    # With a few accents among ASCII, many encodings fit equally, and this one is the most used.
    is_latin = b"\0" not in data and not _NOT_ASCII_IN_A_ROW.search(data)
    if is_latin and len(data) < _TOO_SHORT_TO_TELL:
        return data.decode(_WESTERN, errors="replace")
    import charset_normalizer

    matches = charset_normalizer.from_bytes(data)
    best = matches.best()
    western = next((each for each in matches if _WESTERN in each.could_be_from_charset), None)
    if is_latin and (best is None or (western and western.chaos <= best.chaos + 0.05)):
        return data.decode(_WESTERN, errors="replace")
    return None if best is None or "\0" in str(best) else str(best)


def read_plain(text: str) -> Iterator[Block]:
    paragraphs = re.split(r"\n\s*\n", text)
    for done, paragraph in enumerate(paragraphs, 1):
        yield Block(paragraph, done / len(paragraphs))


def read_markdown(text: str) -> Iterator[Block]:
    from markdown_it import MarkdownIt

    lines = re.split(r"\r\n?|\n", text)
    tokens = MarkdownIt().disable("inline").parse(text)
    headings = {0: ""} | {
        token.map[0]: tokens[at + 1].content
        for at, token in enumerate(tokens)
        if token.type == "heading_open" and token.map and "\n" not in tokens[at + 1].content
    }
    for start, end in zip(headings, [*list(headings)[1:], len(lines)], strict=True):
        yield Block("\n".join(lines[start:end]), end / len(lines), headings[start])
