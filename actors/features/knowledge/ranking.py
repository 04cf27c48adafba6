"""Orders the passages that several agents' indexes have found.

Each index gives measures, not ranks. Otherwise the best passage of a thread's one attachment would
count as much as the best of a whole library, however badly it fits.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median

from pydantic import BaseModel

from actors.features.knowledge.document import Passage

_LEAST_SHARE_OF_BEST = 0.6
"""A passage that is much worse than the best only distracts the model, and would be cited."""


class Candidate(BaseModel):
    passage: Passage
    words: list[str] = []
    """Those of the query that it has."""
    similarity: float | None = None


class Candidates(BaseModel):
    found: list[Candidate] = []
    counts: dict[str, int] = {}
    """In how many passages each word of the query is."""
    passages: float = 0


def rarity(count: int, total: float) -> float:
    """The weight of a word that is in `count` of all passages."""
    return math.log1p((max(total - count, 0) + 0.5) / (count + 0.5))


def best(indexes: Sequence[Candidates], limit: int) -> list[Passage]:
    """A score is the share of the query's words, weighted by rarity, plus the cosine."""
    found = [candidate for index in indexes for candidate in index.found]
    total, counts = sum(index.passages for index in indexes), Counter[str]()
    for index in indexes:
        counts.update(index.counts)
    weights = {word: rarity(count, total) for word, count in counts.items()}
    whole = sum(weights.values()) or 1
    # This stands in for a passage that has no vector yet.
    usual = median([each.similarity for each in found if each.similarity is not None] or [0])

    def score(candidate: Candidate) -> float:
        similarity = usual if candidate.similarity is None else candidate.similarity
        return sum(weights[word] for word in candidate.words) / whole + max(similarity, 0)

    found = sorted(found, key=score, reverse=True)[:limit]
    least = _LEAST_SHARE_OF_BEST * score(found[0]) if found else 0
    return [each.passage for each in found if score(each) > least]
