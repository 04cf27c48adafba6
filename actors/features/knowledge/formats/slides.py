"""PowerPoint's presentations, with their tables, charts and speaker's notes."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pptx
from pptx.shapes.group import GroupShape

from actors.features.knowledge.formats.blocks import Block, row_text


def read(file: BinaryIO) -> Iterator[Block]:
    slides = pptx.Presentation(file).slides
    for number, slide in enumerate(slides, 1):
        texts = list(_texts(slide.shapes))
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
            texts.append(notes.text)
        yield Block("\n".join(texts), number / len(slides), f"slide {number}", number)


def _texts(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _texts(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield from (row_text([cell.text for cell in row.cells]) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _chart(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield chart.chart_title.text_frame.text
    try:
        for plot in chart.plots:
            yield row_text(["", *plot.categories])
            for series in plot.series:
                yield row_text([series.name, *("" if v is None else str(v) for v in series.values)])
    except (ValueError, NotImplementedError):
        yield "[A chart]"  # python-pptx does not know every kind.
