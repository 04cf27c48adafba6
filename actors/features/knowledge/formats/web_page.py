"""HTML: the text that a browser would show."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urldefrag, urljoin

import lxml.html

from actors.features.knowledge.formats.blocks import Block, row_text

_UNSEEN = "//script | //style | //template | //noscript | //svg | //*[@hidden] | //xml"
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = _HEADINGS | {
    *("address", "article", "aside", "blockquote", "br", "button", "caption", "dd", "details"),
    *("div", "dt", "figcaption", "footer", "form", "header", "hr", "li", "main", "nav", "option"),
    *("p", "pre", "section", "summary", "table", "td", "th", "title", "tr"),
}
_EMPTIED = "emptied"
_HEADING, _CODE = "\0", "\1"
"""They mark the starts of lines."""


def read(text: str) -> Iterator[Block]:
    lines, heading = _text(_visible(text)).split("\n"), ""
    for done, line in enumerate(lines, 1):
        heading = line[1:].strip() if line.startswith(_HEADING) else heading
        yield Block(line, done / len(lines), heading)


def with_links(text: str, address: str) -> str:
    """The whole page, for a model that may go on from it. Code keeps its indentation."""
    root = _visible(text)
    with suppress(ValueError):
        address = urljoin(address, root.xpath("string(//base/@href)").strip())
    for link in root.xpath("//a[@href][not(ancestor::pre)][normalize-space()]"):
        with suppress(ValueError):
            target = quote(urljoin(address, link.get("href").strip()), safe="%/:?#[]@!$&'()*+,;=")
            is_elsewhere = urldefrag(target).url != urldefrag(address).url
            if is_elsewhere and target.startswith(("https://", "http://")):
                link.append(note := root.makeelement("span"))
                note.text = f" <{target}>"
    lines = _text(root).replace(_HEADING, "").split("\n")
    tidy = (line[1:] if line.startswith(_CODE) else line.strip() or None for line in lines)
    return "\n".join(line for line in tidy if line is not None).replace(_CODE, "")


def empty(element: Any) -> None:
    """Removing it would copy all the text before it, which takes hours on a page with many."""
    element.clear(keep_tail=True)
    element.tag = _EMPTIED


def _visible(text: str) -> Any:
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    root = lxml.html.document_fromstring(text.encode(), parser)
    for element in root.xpath(_UNSEEN):
        if element is not root:
            empty(element)
    return root


def _text(element: Any) -> str:
    if element.tag == "pre":
        return "".join(f"\n{_CODE}{line}" for line in element.text_content().splitlines()) + "\n"
    # A table that holds tables or headings lays out a page, and its rows are not data.
    if element.tag == "tr" and not element.xpath(".//table | .//h1 | .//h2 | .//h3"):
        return f"\n{row_text([_text(cell) for cell in element if cell.tag != _EMPTIED])}\n"
    inner = _spaced(element.text) + "".join(_text(each) + _spaced(each.tail) for each in element)
    if element.tag in _HEADINGS:
        return f"\n{_HEADING}{' '.join(inner.split())}\n"
    return f"\n{inner}\n" if element.tag in _BLOCKS else inner


def _spaced(text: str | None) -> str:
    return re.sub(r"\s+", " ", text or "")
