"""Cuts blocks into passages that are small enough for an embedding model, and for a citation."""

import re
from collections.abc import Iterable, Iterator

from actors.features.knowledge.formats.blocks import Block, Note, Text
from actors.features.threads.words import query_words

PASSAGE_BYTES = 1000
"""Bytes follow tokens more closely than characters do, across scripts."""
_HEADER_BYTES = 400
_LONGEST_PLACE = 120

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f\xad\u200b\ufeff\ufffe\uffff\ud800-\udfff]")
_BREAKS = (r"\n\n", r"[.!?]\s|[。！？।]", r"\n", r"\s")  # noqa: RUF001


def passages_of(blocks: Iterable[Block | Note]) -> Iterator[Text | Note]:
    held: list[Block] = []
    size = 0
    for block in blocks:
        if isinstance(block, Note):
            yield block
            continue
        for piece in _pieces(_tidy(block.text)):
            length = len(piece.encode()) + 1
            if held and (size + length > PASSAGE_BYTES or _source(held[0]) != _source(block)):
                yield _joined(held)
                held, size = [], 0
            held.append(block._replace(text=piece))
            size += length
    if held:
        yield _joined(held)


def _source(block: Block) -> tuple[object, ...]:
    return block.place, block.page, block.header


def _joined(blocks: list[Block]) -> Text:
    first, last = blocks[0], blocks[-1]
    header = _start_of(_tidy(first.header), _HEADER_BYTES)
    text = "\n".join(filter(None, (header, *(block.text for block in blocks))))
    place = " ".join(_tidy(first.place).split())[:_LONGEST_PLACE]
    # A heading says what all passages below it are about. "Page 3" does not.
    terms = " ".join(query_words(text if first.page else f"{place} {text}"))
    if first.row:
        rows = f"row {first.row}" if first.row == last.row else f"rows {first.row} to {last.row}"
        place = f"{place}, {rows}" if place else rows
    return Text(text, terms, place, first.page, last.progress)


def _tidy(text: str) -> str:
    lines = (line.rstrip() for line in _INVISIBLE.sub("", text).replace("\xa0", " ").splitlines())
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"[ \t]{9,}", " " * 8, "\n".join(lines))).strip()


def _pieces(text: str) -> Iterator[str]:
    """Each ends at the strongest break in the second half of what would fit."""
    start = 0
    while start < len(text):
        piece = _start_of(text[start : start + PASSAGE_BYTES], PASSAGE_BYTES)
        if start + len(piece) < len(text):
            half = len(piece) // 2
            ends = ([found.end() for found in re.finditer(each, piece[half:])] for each in _BREAKS)
            piece = next((piece[: half + each[-1]] for each in ends if each), piece)
        start += len(piece)
        if piece.strip():
            yield piece.strip()


def _start_of(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
