"""PDF, by PDFium, which is the reader in Chrome."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import pypdfium2
from pypdfium2 import raw

from actors.features.knowledge.formats.blocks import Block, Note, Unreadable

_STAMP_LENGTH = 60
"""Scanners add a page number or their name as text."""
_PAGES_NAMED = 10
_DOTTED_LINE = re.compile(r"(?:\. ?){5,}")
"""In a table of contents, each dot would cost a token."""
_OCR = "Run it through text recognition (OCR), and add it again."


def read(file: BinaryIO) -> Iterator[Block | Note]:
    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("This PDF is locked with a password. Add a copy without it.") from None
        raise
    document.init_forms()
    scanned = []
    for number in range(1, len(document) + 1):
        page = document[number - 1]
        # What was typed into a form is not part of the page until it is flattened.
        if document.formenv and raw.FPDFPage_Flatten(page, 0) == raw.FLATTEN_SUCCESS:
            page.close()
            page = document[number - 1]
        # PDFium marks a hyphen that only breaks a word at the end of a line. Passages drop it.
        text = _DOTTED_LINE.sub("... ", page.get_textpage().get_text_range())
        if len(text.strip()) < _STAMP_LENGTH and _is_picture(page):
            scanned.append(number)
        yield Block(text, number / len(document), f"page {number}", number)
        page.close()
    if len(scanned) == len(document):
        raise Unreadable(f"This PDF is a scan: its pages are pictures, with no text. {_OCR}")
    if scanned:
        named = ", ".join(map(str, scanned[:_PAGES_NAMED]))
        more = f" and {len(scanned) - _PAGES_NAMED} more" if len(scanned) > _PAGES_NAMED else ""
        yield Note(f"These pages are scans or pictures, and cannot be searched: {named}{more}.")


def _is_picture(page: pypdfium2.PdfPage) -> bool:
    """Whether pictures cover a good part of it. Some scanners save a page in strips."""
    boxes = (each.get_bounds() for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(area > page.get_width() * page.get_height() / 4)
