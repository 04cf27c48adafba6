"""The text of all threads, in their owner's database, so that a search wakes none of them.

Text is indexed in passages. Removing a passage hides it at once. Erasing it from the database's
pages is more work, which `erase_some` does a little at a time.

Erasing rewrites a page for each term, and each page that is read costs a round trip to the store.
So passages are grouped into shards by age, and a term begins with its shard. That keeps a shard's
terms together on a few hundred pages, however large the index is.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from actors.features.threads import words
from actors.features.threads.reports import digest

Query = Callable[..., list[dict[str, Any]]]

SCHEMA = """
CREATE TABLE roost_passages (id INTEGER PRIMARY KEY, thread INTEGER, message TEXT);
CREATE INDEX roost_passages_by_message ON roost_passages (thread, message);
CREATE TABLE roost_passage_texts (id INTEGER PRIMARY KEY, shard INTEGER, text TEXT);
CREATE VIRTUAL TABLE roost_terms USING fts5(
    terms, content='', columnsize=0, detail=none, tokenize=ascii);
INSERT INTO roost_terms (roost_terms, rank) VALUES ('secure-delete', 1);
"""
"""A search reads many rows of `roost_passages`, so their text is kept apart."""

TITLE = ""
"""In place of a message's id, this stands for the thread's title."""

_REMOVED = 0
"""In place of a thread's number, this marks a passage that has yet to be erased."""
_TITLES_SHARD = 0
_IDS_PER_SHARD = 2**15
_LENGTH_PER_ID = 256
"""A long passage uses up several ids, so that all shards hold about as much text."""
_PASSAGE_LENGTH = 4000
_ERASE_LENGTH = 20_000
_ERASE_PASSAGES = 200

# Each statement makes FTS5 write out what it has gathered, so one statement takes many passages.
_EACH = "SELECT value ->> 0, value ->> 1 FROM json_each(?)"
_ADD_TERMS = f"INSERT INTO roost_terms (rowid, terms) {_EACH}"
_DELETE_TERMS = f"""
INSERT INTO roost_terms (roost_terms, rowid, terms) SELECT 'delete', * FROM ({_EACH})"""
_WITH_TEXT = "SELECT * FROM roost_passages CROSS JOIN roost_passage_texts USING (id)"
_MATCHES = """
SELECT thread, max(id) AS newest, min(id) AS oldest, count(*) AS count FROM (
    SELECT id, thread FROM roost_terms(?) CROSS JOIN roost_passages ON id = roost_terms.rowid
    WHERE roost_terms.rowid < ? ORDER BY roost_terms.rowid DESC LIMIT ?)
GROUP BY thread ORDER BY newest DESC"""


class Hit(NamedTuple):
    thread: int
    message: str
    excerpt: str


class SearchIndex:
    def __init__(self, sql: Query) -> None:
        self._sql = sql

    def add(self, thread: int, texts: Iterable[tuple[str, str]]) -> None:
        """`texts` has each message's id and text."""
        sql, id, terms = self._sql, self._end_id("max"), []
        for message, text in texts:
            for passage in _passages(text):
                id += 1 + len(passage) // _LENGTH_PER_ID
                shard = _TITLES_SHARD if message == TITLE else _shard_of(id)
                sql("INSERT INTO roost_passages VALUES (?, ?, ?)", id, thread, message)
                sql("INSERT INTO roost_passage_texts VALUES (?, ?, ?)", id, shard, passage)
                terms.append((id, _in_shard(shard, words.index_terms(passage))))
        sql(_ADD_TERMS, json.dumps(terms))

    def remove(self, thread: int, messages: Iterable[str]) -> None:
        for message in messages:
            self._remove_where("thread = ? AND message = ?", thread, message)

    def remove_thread(self, thread: int) -> None:
        self._remove_where("thread = ?", thread)

    def erase_oldest(self) -> None:
        if not self.has_removed:
            oldest = "SELECT id FROM roost_passages WHERE message != ? ORDER BY id LIMIT ?"
            self._remove_where(f"id IN ({oldest})", TITLE, _ERASE_PASSAGES)
        self.erase_some()

    def digests(self, thread: int) -> dict[str, int]:
        """Of the text that the index has for each of the thread's messages."""
        found: dict[str, int] = {}
        query = f"{_WITH_TEXT} WHERE thread = ? AND message != ? ORDER BY message, id"
        for row in self._sql(query, thread, TITLE):
            found[row["message"]] = digest(row["text"], found.get(row["message"], 0))
        return found

    def start_of(self, thread: int, message: str) -> str:
        """The message's first passage."""
        first = f"{_WITH_TEXT} WHERE thread = ? AND message = ? ORDER BY id LIMIT 1"
        return next((row["text"] for row in self._sql(first, thread, message)), "")

    @property
    def has_removed(self) -> bool:
        return bool(self._sql("SELECT 1 FROM roost_passages WHERE thread = ? LIMIT 1", _REMOVED))

    def erase_some(self) -> None:
        sql, length, terms = self._sql, 0, []
        oldest = f"{_WITH_TEXT} WHERE thread = ? AND message IS NULL ORDER BY id LIMIT ?"
        for row in (rows := sql(oldest, _REMOVED, _ERASE_PASSAGES)):
            if length > _ERASE_LENGTH or _shard_of(row["id"]) != _shard_of(rows[0]["id"]):
                break
            length += len(row["text"])
            terms.append((row["id"], _in_shard(row["shard"], words.index_terms(row["text"]))))
            sql("DELETE FROM roost_passage_texts WHERE id = ?", row["id"])
            sql("DELETE FROM roost_passages WHERE id = ?", row["id"])
        sql(_DELETE_TERMS, json.dumps(terms))

    def search(self, wanted: list[str], limit: int) -> list[Hit]:
        """A hit for each thread: first those whose title matches, then by the newest match.

        Ranking by relevance would read every match, which for a common word is most of the index.
        """
        terms = list(map(words.term, sorted(wanted, key=len, reverse=True)))
        shards = range(_shard_of(self._end_id("max")), _shard_of(self._end_id("min")) - 1, -1)
        titles = self._newest_matches(terms, [_TITLES_SHARD], limit)
        passages = self._newest_matches(terms, shards if len(titles) < limit else (), limit)
        return [
            self._hit(thread, passages.get(thread) or titles[thread], wanted)
            for thread in list(titles | passages)[:limit]
        ]

    def _newest_matches(
        self, terms: list[str], shards: Iterable[int], limit: int
    ) -> dict[int, int]:
        """The newest matching passage of each thread, until there are at least `limit` threads."""
        found: dict[int, int] = {}
        for shard in shards:
            if len(found) >= limit:
                break
            if not self._may_match(shard, terms):
                continue
            before, batch = 2**62, 2 * limit
            while len(found) < limit:
                rows = self._sql(_MATCHES, _in_shard(shard, terms), before, batch)
                for row in rows:
                    if row["thread"] != _REMOVED:
                        found.setdefault(row["thread"], row["newest"])
                if sum(row["count"] for row in rows) < batch:
                    break
                before, batch = min(row["oldest"] for row in rows), 4 * batch
        return found

    def _may_match(self, shard: int, terms: list[str]) -> bool:
        """SQLite reads pages for every term of a query, though its rarest few mostly rule it out.

        The terms of the longest words come first, since those tend to be the rarest.
        """
        probes = (_in_shard(shard, terms[:count]) for count in (1, 2, 4) if count < len(terms))
        return all(self._sql("SELECT 1 FROM roost_terms(?) LIMIT 1", each) for each in probes)

    def _hit(self, thread: int, passage: int, wanted: list[str]) -> Hit:
        [row] = self._sql(f"{_WITH_TEXT} WHERE id = ?", passage)
        return Hit(thread, row["message"], words.excerpt(row["text"], wanted))

    def _end_id(self, end: str) -> int:
        return self._sql(f"SELECT {end}(id) AS id FROM roost_passages")[0]["id"] or 0

    def _remove_where(self, condition: str, *values: object) -> None:
        update = f"UPDATE roost_passages SET thread = ?, message = NULL WHERE {condition}"
        self._sql(update, _REMOVED, *values)


def _shard_of(id: int) -> int:
    return 1 + id // _IDS_PER_SHARD


def _in_shard(shard: int, terms: Iterable[str]) -> str:
    return " ".join(f"{shard:x}z{term}" for term in terms)


def _passages(text: str) -> Iterator[str]:
    """The text in pieces, which are cut between words where that is possible."""
    start = 0
    while start < len(text):
        end = start + _PASSAGE_LENGTH
        if end < len(text):
            last_gap = max(text.rfind(gap, end - _PASSAGE_LENGTH // 2, end) for gap in " \n。")
            end = last_gap + 1 or end
        yield text[start:end]
        start = end
