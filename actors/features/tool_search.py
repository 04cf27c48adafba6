"""Finds tools by keywords, where there are too many to show a model."""

import math
import re
from collections import Counter

from actors.features.tools import Tool

MOST_MATCHES = 5

_WORD = re.compile(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])")


def best_matches(tools: list[Tool], query: str) -> list[Tool]:
    """Rank by matching words. Rare words count for more, and words in a name count double."""
    wanted = _words(query)
    matches = [(wanted & _words(t.name), wanted & _words(t.description)) for t in tools]
    having = Counter(word for named, described in matches for word in named | described)
    scores = [
        sum(math.log(1 + len(tools) / having[w]) for w in (*named, *named, *described))
        for named, described in matches
    ]
    ranked = sorted(range(len(tools)), key=lambda index: -scores[index])
    return [tools[index] for index in ranked[:MOST_MATCHES] if scores[index]]


def _words(text: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in _WORD.findall(text)}
