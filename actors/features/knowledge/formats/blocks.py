"""What the reader of each format gives, and what the reading process writes."""

from typing import NamedTuple

import msgspec

FETCHED_PAGE = "fetched page"
"""In place of a media type. The name is then an address, and the texts are slices of one."""


class Unreadable(Exception):
    """Its text tells the user why, and what to do about it."""


class Block(NamedTuple):
    """A paragraph, a page or a row. Neighbours with the same place and page share passages."""

    text: str
    progress: float
    """How much of the file has been read, from 0 to 1."""
    place: str = ""
    """Where a person would look for it, such as `page 3` or a heading."""
    page: int | None = None
    row: int | None = None
    header: str = ""
    """The names of a table's columns, with which each passage of its rows begins."""


class Text(msgspec.Struct, tag=True):
    text: str
    terms: str
    place: str
    page: int | None
    progress: float


class Note(msgspec.Struct, tag=True):
    """Something that was left out of a file that could otherwise be read."""

    text: str


class End(msgspec.Struct, tag=True):
    problem: str = ""


def row_text(cells: list[str]) -> str:
    return " | ".join(" ".join(cell.split()) for cell in cells).rstrip(" |")
