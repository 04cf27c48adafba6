"""Word's documents. python-docx opens them, but its own text lacks tracked insertions, content
controls, text boxes and footnotes, so the text is taken from the elements."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.package import OpcPackage
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from actors.features.knowledge.formats.blocks import Block, row_text

_PARAGRAPH, _ROW, _CELL, _VALUE = qn("w:p"), qn("w:tr"), qn("w:tc"), qn("w:val")
_PAGE_MARK = qn("w:lastRenderedPageBreak")
_NEW_PAGE = "\f"
_TEXTS = (qn("w:t"), qn("m:t"))
_SIGNS = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_LEFT_OUT = {
    *map(qn, ("w:del", "w:moveFrom", "w:pPr", "w:rt")),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",  # A second copy.
}
_OTHER_PARTS = {
    RELATIONSHIP_TYPE.FOOTNOTES: "footnotes",
    RELATIONSHIP_TYPE.ENDNOTES: "endnotes",
    RELATIONSHIP_TYPE.COMMENTS: "comments",
    RELATIONSHIP_TYPE.HEADER: "header",
    RELATIONSHIP_TYPE.FOOTER: "footer",
}


def read(file: BinaryIO) -> Iterator[Block]:
    main = OpcPackage.open(file).main_document_part
    body, headings = parse_xml(main.blob), _heading_styles(main)
    # Word notes where its pages began when it saved. Other programs do not, so cite the heading.
    page = 1 if next(body.iter(_PAGE_MARK), None) is not None else None
    lines, heading = list(_lines(body)), ""
    for done, line in enumerate(lines, 1):
        text = _text(line)
        style = line.find(f"{qn('w:pPr')}/{qn('w:pStyle')}")
        if style is not None and style.get(_VALUE) in headings:
            heading = text.replace(_NEW_PAGE, "").strip() or heading
        for turned, piece in enumerate(text.split(_NEW_PAGE)):
            page = page + 1 if page and turned else page
            yield Block(piece, done / len(lines), f"page {page}" if page else heading, page)
    for kind, place in _OTHER_PARTS.items():
        texts = (_text(line) for part in _parts(main, kind) for line in _lines(part))
        yield from (Block(text, 1, place) for text in dict.fromkeys(texts))


def _parts(main: Any, kind: str) -> list[Any]:
    related = (each for each in main.rels.values() if each.reltype == kind)
    return [parse_xml(each.target_part.blob) for each in related]


def _heading_styles(main: Any) -> set[str]:
    """A style's id is in the author's language, but the names of the built-in ones are not."""
    names = (n for part in _parts(main, RELATIONSHIP_TYPE.STYLES) for n in part.iter(qn("w:name")))
    found = (name for name in names if name.get(_VALUE, "").lower().startswith("heading "))
    return {name.getparent().get(qn("w:styleId")) for name in found}


def _lines(element: Any) -> Iterator[Any]:
    for child in element:
        if child.tag in (_PARAGRAPH, _ROW):
            yield child
        elif child.tag not in _LEFT_OUT:
            yield from _lines(child)


def _text(element: Any) -> str:
    if element.tag in _TEXTS:
        return str(element.text or "")
    if element.tag == _PAGE_MARK:
        return _NEW_PAGE
    if element.tag in _LEFT_OUT:
        return ""
    if element.tag == _ROW:
        own = (c for c in element.iter(_CELL) if next(c.iterancestors(_ROW)) is element)
        cells = list(map(_text, own))
        # Each cell of a row that begins a page may have the mark.
        return _NEW_PAGE * max((c.count(_NEW_PAGE) for c in cells), default=0) + row_text(cells)
    inner = "".join(map(_text, element))
    return f"\n{inner}\n" if element.tag == _PARAGRAPH else _SIGNS.get(element.tag, inner)
