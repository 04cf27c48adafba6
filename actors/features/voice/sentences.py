"""Turns Markdown, as a model writes it, into sentences to say."""

import re

from markdown_it import MarkdownIt
from sentence_stream import SentenceBoundaryDetector

_LONGEST = 300
_FENCES = ("```", "~~~")
_LINE_MARK = re.compile(r"^(?:[-+*>]|#+)\s+")
_TIMES = re.compile(r"(?<=\d)\*(?=\d)")
"""As a mark of emphasis it would be dropped, and 2*3*4 would be said as 234."""
_MAY_BEGIN_TIMES = re.compile(r"(?=\d\*?\Z)|\Z")
_markdown = MarkdownIt(options_update={"html": False})


class Sentences:
    """A line's end also ends a sentence, and blocks of code are left out."""

    def __init__(self) -> None:
        self._boundaries = SentenceBoundaryDetector()
        self._line_start: str | None = ""
        """The line so far, until it is long enough to tell whether it is a fence."""
        self._in_code = self._is_skipped = False
        self._waiting = 0
        self._held = ""

    def add(self, text: str) -> list[str]:
        text = _TIMES.sub("\N{MULTIPLICATION SIGN}", self._held + text)
        text, self._held = _MAY_BEGIN_TIMES.split(text)[:2]
        found = []
        for piece in re.findall(r"\n|[^\S\n]|\S{1,40}", text):
            found += self._end_line() if piece == "\n" else self._add_to_line(piece)
        return _plain(found)

    def finish(self) -> list[str]:
        held, self._held = self._held, ""
        return _plain([*self._add_to_line(held), *self._end_line()])

    def _add_to_line(self, piece: str) -> list[str]:
        if self._line_start is not None:
            piece = self._line_start = (self._line_start + piece).lstrip()
            if len(piece) < 3:
                return []
            is_fence, self._line_start = piece.startswith(_FENCES), None
            self._in_code ^= is_fence
            self._is_skipped = self._in_code or is_fence
        if self._is_skipped:
            return []
        found = list(self._boundaries.add_chunk(piece))
        self._waiting = len(piece) + (0 if found else self._waiting)
        if self._waiting > (_LONGEST if piece.isspace() else 2 * _LONGEST):
            found.append(self._rest())
        return found

    def _end_line(self) -> list[str]:
        short, self._line_start = self._line_start, ""
        return [] if self._in_code else [short or self._rest()]

    def _rest(self) -> str:
        self._waiting = 0
        return str(self._boundaries.finish())


def _plain(sentences: list[str]) -> list[str]:
    said = []
    for sentence in sentences:
        [line] = _markdown.parseInline(_LINE_MARK.sub("", sentence))
        words = (each for each in line.children or () if each.type in ("text", "code_inline"))
        said.append("".join(each.content for each in words).strip())
    return [each for each in said if any(map(str.isalnum, each))]
