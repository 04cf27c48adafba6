"""An agent's SQLite database: one transaction for each turn, within a quota and a time limit."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import apsw

from actors.errors import InvalidInput, LimitExceeded, StoredDataError
from actors.storage.changes import Writes
from actors.storage.format import PAGE_SIZE
from actors.storage.sqlite.vfs import PageFile, ReadFields

Row = dict[str, Any]

# With cache_spill on, pages of an open transaction would reach the file. SQLite reserves room for
# 20 pages whenever its cache begins to fill, unless the cache is tiny just then.
_SETUP = f"""
PRAGMA cache_size=1; PRAGMA shrink_memory;
PRAGMA page_size={PAGE_SIZE}; PRAGMA locking_mode=exclusive; PRAGMA journal_mode=memory;
PRAGMA synchronous=off; PRAGMA temp_store=memory; PRAGMA cache_spill=off; PRAGMA foreign_keys=on;
PRAGMA user_version; PRAGMA cache_size=-2000;
"""
_READ_ONLY_PRAGMAS = frozenset(
    {"user_version", "schema_version", "page_count", "page_size", "freelist_count", "foreign_keys"}
)
_HARMLESS_PRAGMAS = frozenset(
    {
        *("table_info", "table_xinfo", "table_list", "index_info", "index_xinfo", "index_list"),
        *("foreign_key_list", "foreign_key_check", "defer_foreign_keys", "data_version"),
        *("integrity_check", "quick_check", "optimize", "function_list", "module_list"),
        "secure_delete",
    }
)
_STEPS_BETWEEN_CLOCK_CHECKS = 20_000


@cache
def _vector_extension() -> str:
    # Importing sqlite_vec would import NumPy into every agent.
    spec = find_spec("sqlite_vec")
    assert spec is not None and spec.origin is not None
    return str(Path(spec.origin).with_name("vec0"))


class Database:
    def __init__(
        self, read: ReadFields, *, max_bytes: int, max_seconds: float, clock: Callable[[], float]
    ) -> None:
        """`max_seconds` is counted by `clock`."""
        self._clock = clock
        self._file = PageFile(read)
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        self._deadline = 0.0
        self._trusted = False
        self._begun = False
        self._connection = connection = self._file.connect()
        connection.execute(f"{_SETUP} PRAGMA max_page_count={max_bytes // PAGE_SIZE}").fetchall()
        connection.enable_load_extension(True)
        connection.load_extension(_vector_extension())
        connection.enable_load_extension(False)
        connection.authorizer = self._authorize
        connection.set_progress_handler(self._is_late, _STEPS_BETWEEN_CLOCK_CHECKS)

    @property
    def pages(self) -> int:
        return self._file.xFileSize() // PAGE_SIZE

    def close(self) -> None:
        self._connection.close(True)

    def migrate(self, scripts: Sequence[str]) -> Writes:
        """Run the scripts that this database has not had yet, all or none."""
        if not scripts:
            return {}
        done: int = self.query("PRAGMA user_version", ())[0]["user_version"]
        if done > len(scripts):
            raise StoredDataError(
                f"The database has had {done} migrations, but sql_migrations lists only "
                f"{len(scripts)}. Add to that list; never remove from it."
            )
        for number, script in enumerate(scripts[done:], done + 1):
            try:
                self.query(script, ())
            except apsw.Error as error:
                raise StoredDataError(f"SQL migration {number} failed: {error}") from error
            self._control(f"PRAGMA user_version={number}")
        return self.commit()

    def query(
        self, text: str, parameters: Sequence[Any], on_row: Callable[..., None] | None = None
    ) -> list[Row]:
        """Return the rows or, if `on_row` is given, call `on_row(cursor, row)` for each."""
        if not self._begun:
            self._control("BEGIN")
            self._begun = True
        self._check_transaction()
        self._deadline = self._clock() + self._max_seconds
        cursor = self._connection.cursor()
        cursor.row_trace = on_row or _as_dict
        try:
            rows: list[Any] = cursor.execute(text, parameters).fetchall()
        except apsw.FullError:
            raise LimitExceeded(
                f"The database is full: limits.sql_bytes is {self._max_bytes:,}."
            ) from None
        except apsw.InterruptError:
            raise LimitExceeded(
                f"The query was stopped: limits.sql_seconds is {self._max_seconds:g}."
            ) from None
        except apsw.AuthError:
            raise InvalidInput(
                "An agent's SQL cannot use ATTACH, BEGIN, COMMIT, ROLLBACK or a PRAGMA that "
                "changes settings. Each turn is a transaction already; SAVEPOINT works inside it."
            ) from None
        return rows

    def commit(self) -> Writes:
        """End the transaction, and return the pages that it changed."""
        if self._begun:
            self._check_transaction()
            self._control("COMMIT")
            self._begun = False
        self._file.recent.clear()
        changed, self._file.dirty = self._file.dirty, {}
        return changed

    def roll_back(self) -> None:
        self._begun = False
        if self._connection.in_transaction:
            self._control("ROLLBACK")
        self._file.recent.clear()

    def _check_transaction(self) -> None:
        if not self._connection.in_transaction:
            raise InvalidInput(
                "An earlier SQL error made SQLite undo all of this turn's SQL, so the turn "
                "cannot go on."
            )

    def _control(self, statement: str) -> None:
        # Cached statements are not authorized again. The comment makes this text unlike a user's.
        self._trusted, self._deadline = True, float("inf")
        try:
            self._connection.execute(f"{statement} /* roost */")
        finally:
            self._trusted = False

    def _is_late(self) -> bool:
        return self._clock() > self._deadline

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        if action == apsw.SQLITE_PRAGMA:
            name = (first or "").lower()
            allowed = name in _HARMLESS_PRAGMAS or (name in _READ_ONLY_PRAGMAS and second is None)
        else:
            allowed = action not in (apsw.SQLITE_ATTACH, apsw.SQLITE_TRANSACTION)
        return apsw.SQLITE_OK if allowed or self._trusted else apsw.SQLITE_DENY


def _as_dict(cursor: apsw.Cursor, row: tuple[Any, ...]) -> Row:
    return {column[0]: value for column, value in zip(cursor.get_description(), row, strict=True)}
