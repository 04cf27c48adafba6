"""Spreadsheets and CSV. Values stay as they were written, so no date or number is guessed at."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from typing import BinaryIO

from actors.features.knowledge.formats.blocks import Block, Unreadable, row_text

_ROWS_SAMPLED = 50
_DELIMITERS = "\t;,|"


def read_workbook(file: BinaryIO) -> Iterator[Block]:
    from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum

    try:
        book = CalamineWorkbook.from_filelike(file)
    except PasswordError:
        raise Unreadable("This file is locked with a password. Add a copy without it.") from None
    names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    for done, name in enumerate(names):
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = [list(map(_shown, row)) for row in sheet.to_python()]
        for block in _blocks(rows, f"sheet {name}", (sheet.start or (0, 0))[0] + 1):
            yield block._replace(progress=(done + block.progress) / len(names))


def read_csv(text: str) -> Iterator[Block]:
    csv.field_size_limit(len(text) + 1)
    if declared := re.match(r'"?sep=(.)"?\r?\n', text):  # Excel's own way to say it.
        text, delimiter = text[declared.end() :], declared[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _regularity(text, each))
    return _blocks(list(_rows(text, delimiter)), "", 1)


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _regularity(text: str, delimiter: str) -> int:
    """How many rows it splits alike. `csv.Sniffer` is misled by a title or by decimal commas."""
    widths = Counter(len(row) for row in islice(_rows(text, delimiter), _ROWS_SAMPLED))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _blocks(rows: list[list[str]], place: str, first_number: int) -> Iterator[Block]:
    # The header is the first row that is nearly full. Any above it are titles.
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows[:_ROWS_SAMPLED]]
    most = max(filled, default=0)
    top = next((at for at, count in enumerate(filled) if count > most * 0.6), 0)
    has_body = any(any(row) for row in islice(rows, top + 1, None))
    header = row_text(rows[top]) if has_body else ""
    for at, row in enumerate(rows):
        if at != top or not header:
            above = header if at > top else ""
            yield Block(row_text(row), at / len(rows), place, row=first_number + at, header=above)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # As many digits as a spreadsheet shows.
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)
