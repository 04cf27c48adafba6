"""The documents and their passages, in the agent's own database.

Invariant: a passage is found only through its document's row. Deleting that row hides all of them
at once, and `erase_some` then takes them out of the database's pages a few at a time.
"""

import json
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import msgspec

from actors.features.files.file import File
from actors.features.knowledge.document import Document, Passage, Status
from actors.features.knowledge.formats.blocks import Text
from actors.features.knowledge.ranking import Candidate, Candidates, rarity

_SCHEMA = """
CREATE TABLE roost_documents (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT UNIQUE, media_type TEXT, size INTEGER,
    status TEXT, progress REAL DEFAULT 0, problem TEXT DEFAULT '',
    passages INTEGER DEFAULT 0, embedded INTEGER DEFAULT 0);
CREATE INDEX roost_documents_by_status ON roost_documents (status);
CREATE TABLE roost_documents_removed (id INTEGER PRIMARY KEY);
CREATE TABLE roost_document_texts (id INTEGER PRIMARY KEY, place TEXT, page INTEGER, text TEXT);
CREATE TABLE roost_document_vectors (id INTEGER PRIMARY KEY, vector BLOB);
CREATE VIRTUAL TABLE roost_document_terms USING fts5(terms, detail=none, tokenize='porter ascii');
INSERT INTO roost_document_terms (roost_document_terms, rank) VALUES ('secure-delete', 1);
"""
_SPAN = 2**20
"""A passage's id is its document's times this, plus its number. So a document is a range of ids."""
_CANDIDATES = 30
_SHORTLIST = 600
"""BM25 reads each passage that it scores, and a question has words that nearly all of them have."""
_ERASED_AT_ONCE = 4

_LIVE = f"/ {_SPAN} IN (SELECT id FROM roost_documents)"
_AMONG = "IN (SELECT value FROM json_each(?))"
_MATCHES = "FROM roost_document_terms WHERE roost_document_terms MATCH ?"
_BM25 = "bm25(roost_document_terms)"
_DISTANCE = "vec_distance_cosine(vec_int8(vector), vec_int8(?1))"
_COMPARABLE = f"""
FROM roost_document_vectors v WHERE length(vector) = length(?1)
AND v.id % {_SPAN} <= (SELECT embedded FROM roost_documents d WHERE d.id = v.id / {_SPAN})"""
"""A document's vectors past `embedded` are those of an earlier model."""
_PASSAGES = f"""
SELECT t.*, path, media_type FROM roost_document_texts t
CROSS JOIN roost_documents d ON d.id = t.id / {_SPAN}"""


@dataclass
class Row:
    id: int
    path: str
    media_type: str
    size: int
    status: Status
    progress: float
    problem: str
    passages: int
    embedded: int
    """How many of the passages have been given to the embedding model."""

    @property
    def ids(self) -> tuple[int, int]:
        return self.id * _SPAN, (self.id + 1) * _SPAN - 1


class Index:
    def __init__(self, sql: Callable[..., list[dict[str, Any]]], url: Callable[[str], str]) -> None:
        self._sql = sql
        self._url = url

    def begin_change(self) -> None:
        # Every change needs this, since SQLite also moves rows that stay. It is not stored.
        self._sql("PRAGMA secure_delete = ON")
        if not self._sql("SELECT 1 FROM sqlite_schema WHERE name = 'roost_documents'"):
            self._sql(_SCHEMA)

    # Documents

    def rows(self, condition: str, *values: object) -> list[Row]:
        found = self._sql(f"SELECT * FROM roost_documents WHERE {condition}", *values)
        return [Row(**row) for row in found]

    def first(self, condition: str, *values: object) -> Row | None:
        return next(iter(self.rows(f"{condition} LIMIT 1", *values)), None)

    def shown(self, row: Row) -> Document:
        return Document(url=self._url(row.path), **vars(row))

    def add(self, file: File | Row, status: Status) -> Row:
        insert = "INSERT INTO roost_documents (path, media_type, size, status) VALUES (?, ?, ?, ?)"
        [row] = self._sql(f"{insert} RETURNING *", file.path, file.media_type, file.size, status)
        return Row(**row)

    def save(self, row: Row) -> None:
        marks = ", ".join("?" * len(fields(row)))
        self._sql(f"REPLACE INTO roost_documents VALUES ({marks})", *vars(row).values())

    def remove(self, row: Row) -> None:
        self._sql("DELETE FROM roost_documents WHERE id = ?", row.id)
        self._sql("INSERT INTO roost_documents_removed VALUES (?)", row.id)

    def emptied(self, row: Row) -> Row:
        """The same document, with no passages."""
        self.remove(row)
        return self.add(row, row.status)

    @property
    def has_removed(self) -> bool:
        return bool(self._sql("SELECT 1 FROM roost_documents_removed LIMIT 1"))

    def erase_some(self) -> bool:
        """Say whether there may be more."""
        if not (removed := self._sql("SELECT id FROM roost_documents_removed LIMIT 1")):
            return False
        start = removed[0]["id"] * _SPAN
        some = "SELECT id FROM roost_document_texts WHERE id BETWEEN ? AND ? LIMIT ?"
        ids = [row["id"] for row in self._sql(some, start, start + _SPAN - 1, _ERASED_AT_ONCE)]
        for table in ("terms", "vectors", "texts"):
            self._sql(f"DELETE FROM roost_document_{table} WHERE rowid {_AMONG}", json.dumps(ids))
        if not ids:
            self._sql("DELETE FROM roost_documents_removed WHERE id = ?", removed[0]["id"])
        return True

    # Passages

    def append(self, row: Row, texts: Sequence[Text]) -> None:
        numbered = list(enumerate(texts, row.ids[0] + row.passages + 1))
        for id, each in numbered:
            values = id, each.place, each.page, each.text
            self._sql("INSERT INTO roost_document_texts VALUES (?, ?, ?, ?)", *values)
        # Each statement makes FTS5 write out what it has gathered, so one statement takes all.
        self._sql(
            "INSERT INTO roost_document_terms (rowid, terms) "
            "SELECT value ->> 0, value ->> 1 FROM json_each(?)",
            json.dumps([(id, each.terms) for id, each in numbered]),
        )
        row.passages += len(texts)

    def append_vectors(self, row: Row, vectors: Sequence[bytes]) -> None:
        for id, vector in enumerate(vectors, row.ids[0] + row.embedded + 1):
            self._sql("REPLACE INTO roost_document_vectors VALUES (?, ?)", id, vector)
        row.embedded += len(vectors)

    def forget_vectors(self) -> None:
        """They stay until new ones replace them. Deleting all could be too much for one turn."""
        self._sql("UPDATE roost_documents SET embedded = 0")

    @property
    def has_vectors(self) -> bool:
        return bool(self._sql("SELECT 1 FROM roost_document_vectors LIMIT 1"))

    def passages(self, row: Row, start: int, limit: int, page: int | None = None) -> list[Passage]:
        """From the one with the number `start`, and from `page` on."""
        query = f"{_PASSAGES} WHERE t.id BETWEEN ? AND ? AND (?3 IS NULL OR page >= ?3) LIMIT ?"
        first, last = row.ids
        return list(map(self._passage, self._sql(query, first + start, last, page, limit)))

    def candidates(self, words: list[str], vector: bytes | None, only: Row | None) -> Candidates:
        """The best passages by words and the best by vector, each measured in both ways."""
        sql, (first, last) = self._sql, only.ids if only else (0, 2**62)
        wanted = f"rowid BETWEEN {first} AND {last} AND rowid {_LIVE}"
        total = sql("SELECT total(passages) AS passages FROM roost_documents")[0]["passages"]
        terms, found = [f'"{word}"' for word in words], []
        having = dict(zip(words, map(self._ids_with, terms), strict=True))
        if shortlist := self._shortlist(having.values(), total, only):
            # With the plus sign, FTS5 runs the search once and not for each id.
            best = f"SELECT rowid AS id {_MATCHES} AND +rowid {_AMONG} ORDER BY {_BM25} LIMIT ?"
            found += sql(best, " OR ".join(terms), json.dumps(shortlist), _CANDIDATES)
        if vector:
            nearest = f"SELECT id {_COMPARABLE} AND {wanted} ORDER BY {_DISTANCE} NULLS LAST"
            found += sql(f"{nearest} LIMIT {_CANDIDATES}", vector)
        ids = json.dumps([row["id"] for row in found])
        rows = sql(f"{_PASSAGES} WHERE t.id {_AMONG}", ids)
        by_id = {row["id"]: Candidate(passage=self._passage(row)) for row in rows}
        for word, with_word in having.items():
            for id in by_id.keys() & with_word:
                by_id[id].words.append(word)
        if vector:
            distances = f"SELECT id, {_DISTANCE} AS distance {_COMPARABLE} AND id {_AMONG}"
            for row in sql(distances, vector, ids):
                by_id[row["id"]].similarity = 0 if row["distance"] is None else 1 - row["distance"]
        counts = {word: len(with_word) for word, with_word in having.items()}
        return Candidates(found=list(by_id.values()), counts=counts, passages=total)

    def _ids_with(self, term: str) -> list[int]:
        [row] = self._sql(f"SELECT json_group_array(rowid) AS ids {_MATCHES}", term)
        return msgspec.json.decode(row["ids"], type=list[int])

    def _shortlist(self, having: Iterable[list[int]], total: float, only: Row | None) -> list[int]:
        """The passages that have most of the words, weighted by rarity."""
        scores: defaultdict[int, float] = defaultdict(float)
        for ids in having:
            weight = rarity(len(ids), total)
            for id in ids:
                scores[id] += weight
        live = self._sql(
            "SELECT id FROM roost_documents WHERE id = ifnull(?, id)", only and only.id
        )
        documents = {row["id"] for row in live}
        wanted = [id for id in scores if id // _SPAN in documents]
        return sorted(wanted, key=scores.__getitem__, reverse=True)[:_SHORTLIST]

    def _passage(self, row: dict[str, Any]) -> Passage:
        return Passage(url=self._url(row["path"]), number=row["id"] % _SPAN, **row)


def packed(vector: Sequence[float]) -> bytes:
    """One byte for each number. A search reads every vector, and the cosine ignores the scale."""
    scale = 127 / (max(map(abs, vector)) or 1)
    return array("b", [round(each * scale) for each in vector]).tobytes()
