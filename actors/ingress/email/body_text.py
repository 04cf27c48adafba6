"""The text that a person wrote: out of HTML, out of wrapped lines, and without quoted history."""

import re

import lxml.etree
import lxml.html

from actors.features.knowledge.formats.web_page import empty, with_links

_UNSEEN = "//head | //body//*[contains(translate(@style, ' ', ''), 'display:none')]"
_LABELLED = re.compile(r"\*?[^\W\d][\w ]{0,24}[:\uff1a]")
_RULE = re.compile(r"_{8,}|-{3,}[^-]{0,60}-{3,}")
_TIME = re.compile(r"\d:\d\d")
_YEAR = re.compile(r"\b\d{4}")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_HEADER_LINES = 3


def of_html(html: str) -> str:
    """Links keep their addresses, and quotations get the marks that plain text gives them."""
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    try:
        root = lxml.html.document_fromstring(html.encode(), parser)
    except lxml.etree.ParserError:  # It is empty.
        return ""
    for element in root.xpath(_UNSEEN):
        empty(element)
    for quotation in root.xpath("//blockquote[not(ancestor::blockquote)]"):
        lines = _shown(quotation).split("\n")
        quotation.clear(keep_tail=True)
        quotation.tag = "pre"
        quotation.text = _NOT_IN_XML.sub("", "\n".join(f"> {line}" for line in lines))
    return _shown(root)


def _shown(element: object) -> str:
    return with_links(lxml.html.tostring(element, encoding="unicode", with_tail=False), "")


def unflowed(text: str, drops_space: bool) -> str:
    """Join the lines that `format=flowed` has wrapped, by RFC 3676."""
    pieces, open_depth = [], None
    for line in text.split("\n"):
        depth = len(line) - len(words := line.lstrip(">"))
        words = words.removeprefix(" ")
        if depth != open_depth or words == "-- ":
            pieces.append("\n" + ">" * depth + " " * bool(depth))
        flows = words.endswith(" ") and words != "-- "
        pieces.append(words[:-1] if flows and drops_space else words)
        open_depth = depth if flows else None
    return "".join(pieces)[1:]


def without_history(text: str, domain: str) -> str:
    """Drop the quotation at the end of a reply to an agent at `domain`, in any language.

    Quotations with answers between or below them stay, since those answers need them.
    """
    lines = text.split("\n")
    lines = lines[: _copied_from(lines, f"@{domain}")]
    signature = next((at for at, line in enumerate(lines) if line in ("-- ", "--")), len(lines))
    if (end := _quoted_from(lines)) < len(lines):
        lines = lines[:end]
    else:
        lines = lines[: _quoted_from(lines[:signature])] + lines[signature:]
    return "\n".join(lines).strip() or text


def _copied_from(lines: list[str], own: str) -> int:
    """Outlook marks no lines. It copies the message under its headers, the first being `From`."""
    for at, line in enumerate(lines):
        if own in line.lower() and _LABELLED.match(line):
            block = [each for each in lines[at : at + 2 * _HEADER_LINES] if each.strip()]
            before = lines[at - 1].rstrip() if at else ""
            is_first = not _LABELLED.match(before) or before.endswith(":")
            if (
                is_first
                and sum(bool(_LABELLED.match(each)) for each in block) >= _HEADER_LINES
                and any(map(_YEAR.search, block[1:]))
            ):
                end = _before_blanks(lines, at)
                return end - 1 if end and _RULE.fullmatch(lines[end - 1].strip()) else end
    return len(lines)


def _quoted_from(lines: list[str]) -> int:
    """Where the last lines begin that are marked with `>`, with the line that says who wrote."""
    end = len(lines)
    while end and (lines[end - 1].startswith(">") or not lines[end - 1].strip()):
        end -= 1
    if not any(line.startswith(">") for line in lines[end:]):
        return len(lines)
    if end and lines[end - 1].rstrip().endswith((":", "\uff1a")):
        if _TIME.search(last := lines[end - 1]) or ("@" in last and _YEAR.search(last)):
            return end - 1
        if end > 1 and "@" in lines[end - 2] + last and _TIME.search(lines[end - 2]):
            return end - 2  # Gmail wraps that line.
    return end


def _before_blanks(lines: list[str], end: int) -> int:
    while end and not lines[end - 1].strip():
        end -= 1
    return end
