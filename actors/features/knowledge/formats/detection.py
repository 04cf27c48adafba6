"""Chooses a file's reader. Its bytes count for more than its name, which is often wrong."""

import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from actors.features.knowledge.formats import tables, text
from actors.features.knowledge.formats.blocks import Block, Note, Unreadable

_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_HTML = re.compile(r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|table)", re.I | re.S)
_UNKNOWN = (
    "This kind of file cannot be read. Save it as PDF, Word (docx), Excel (xlsx), "
    "PowerPoint (pptx), HTML, Markdown, CSV or text."
)


def blocks_of(file: BinaryIO, name: str, media_type: str) -> Iterator[Block | Note]:
    start = file.read(1024)
    file.seek(0)
    extension = name.rpartition(".")[2].lower()
    if start.startswith(b"%PDF-") or (extension == "pdf" and b"%PDF-" in start):
        from actors.features.knowledge.formats import pdf

        return pdf.read(file)
    if start.startswith(b"PK\x03\x04"):
        return _read_zipped(file)
    if start.startswith(_OLD_OFFICE):
        return _read_old_office(file)
    if start.startswith(b"{\\rtf") or (content := text.decoded(file.read())) is None:
        raise Unreadable(_UNKNOWN)
    if not content.strip():
        return iter(())
    if extension in ("md", "markdown") or media_type == "text/markdown":
        return text.read_markdown(content)
    if extension in ("html", "htm") or media_type == "text/html" or _HTML.match(content[:2000]):
        from actors.features.knowledge.formats import web_page

        return web_page.read(content)
    if extension in ("csv", "tsv", "xls") or media_type == "text/csv":
        return tables.read_csv(content)
    return text.read_plain(content)


def _read_zipped(file: BinaryIO) -> Iterator[Block]:
    archive = zipfile.ZipFile(file)
    folders = {name.partition("/")[0] for name in archive.namelist()}
    is_ods = "mimetype" in folders and b"spreadsheet" in archive.open("mimetype").read(100)
    file.seek(0)
    if "word" in folders:
        from actors.features.knowledge.formats import word

        return word.read(file)
    if "ppt" in folders:
        from actors.features.knowledge.formats import slides

        return slides.read(file)
    if "xl" in folders or is_ods:
        return tables.read_workbook(file)
    raise Unreadable(_UNKNOWN)


def _read_old_office(file: BinaryIO) -> Iterator[Block]:
    """Office also puts a new file into this container when it is given a password."""
    data = file.read()
    file.seek(0)
    if "EncryptedPackage".encode("utf-16-le") in data:
        raise Unreadable("This file is locked with a password. Add a copy without it.")
    streams = ("WordDocument", "PowerPoint Document", "Workbook")
    if [name for name in streams if name.encode("utf-16-le") in data] == ["Workbook"]:
        return tables.read_workbook(file)
    raise Unreadable(_UNKNOWN)
