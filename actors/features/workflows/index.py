"""The list of all runs. Each run sends the index an update whenever its state changes."""

from itertools import starmap
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from actors.errors import InvalidInput
from actors.features.sharded_index import Row, ShardedIndex, placeholders
from actors.features.workflows.info import RunInfo, RunState, check_state
from actors.security.hashing import short_hash

LONGEST_PAGE = 1000

_FILTERS = ("workflow", "state", "agent", "parent")
_PERSONAL = {"agent", "requester", "error"}


class RunPage(BaseModel):
    runs: list[RunInfo]
    """Newest first, without their progress and output."""
    next: str | None
    """Pass this as `after` for the next page."""


class RunIndex(ShardedIndex):
    kind = "roost-runs"
    table = "runs"
    sql_migrations = (
        """CREATE TABLE runs (
               place TEXT PRIMARY KEY, workflow TEXT, state TEXT, agent TEXT, parent TEXT, run TEXT
           ) WITHOUT ROWID;
           CREATE INDEX by_workflow ON runs (workflow);
           CREATE INDEX by_state ON runs (state);
           CREATE INDEX by_agent ON runs (agent) WHERE agent IS NOT NULL;
           CREATE INDEX by_parent ON runs (parent) WHERE parent IS NOT NULL""",
        """ALTER TABLE runs ADD COLUMN personal TEXT;
           CREATE INDEX by_personal ON runs (personal)""",
    )

    def put(self, run: RunInfo) -> None:
        row = {
            "place": _sort_key(run),
            **{name: getattr(run, name) for name in _FILTERS},
            "agent": run.agent and short_hash(run.agent),
            "run": run.model_dump_json(exclude=_PERSONAL, exclude_defaults=True),
        }
        self._put(row, run.model_dump_json(include=_PERSONAL))

    def remove(self, run: RunInfo) -> None:
        self._delete("place", _sort_key(run))

    def newest(self, filters: dict[str, str], after: str, limit: int) -> list[RunInfo]:
        query, values = "SELECT run, personal FROM runs WHERE place < ?", [after]
        for name in filter(filters.__contains__, _FILTERS):
            forms = self._forms_of(filters[name]) if name == "agent" else [filters[name]]
            query += f" AND {name} IN {placeholders(forms)}"
            values += forms
        return list(starmap(_run_in, self._rows(f"{query} ORDER BY place DESC", values, limit)))

    def started_by(self, records: list[str]) -> list[str]:
        """The ids of the runs that have these records."""
        query = "SELECT place FROM runs WHERE personal = ?"
        return [row["place"].partition(":")[2] for each in records for row in self.sql(query, each)]

    def _write_again(self, row: Row) -> None:
        self.put(_run_in(row, None))


def _run_in(row: Row, personal: bytes | None) -> RunInfo:
    return RunInfo.model_validate(from_json(row["run"]) | from_json(personal or b"{}"))


async def list_runs(
    *,
    workflow: str | None = None,
    state: RunState | None = None,
    agent: str | None = None,
    parent: str | None = None,
    after: str | None = None,
    limit: int = 50,
) -> RunPage:
    check_state(state)
    if not 1 <= limit <= LONGEST_PAGE:
        raise InvalidInput(f"limit must be from 1 to {LONGEST_PAGE:,}, not {limit}.")
    if after is not None and not after.partition(":")[0].isdecimal():
        raise InvalidInput("after= takes the `next` of the page before.")
    given: dict[str, Any] = dict(zip(_FILTERS, (workflow, state, agent, parent), strict=True))
    filters = {name: value for name, value in given.items() if value is not None}
    found: list[RunInfo] = await RunIndex.ask_all("newest", filters, after or "~", limit + 1)
    found.sort(key=_sort_key, reverse=True)
    return RunPage(runs=found[:limit], next=_sort_key(found[limit - 1]) if found[limit:] else None)


def _sort_key(run: RunInfo) -> str:
    return f"{run.created.timestamp() * 1000:015.0f}:{run.id}"
