"""`roost gateway` and `roost models`: a running app's model calls, gateway keys and models."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

import typer

from actors.cli.arguments import Json
from actors.cli.output import as_utc, note, one_line, show, show_field, show_rows
from actors.cli.remote import DEFAULT_URL, Token, Url, ask, segment
from actors.errors import NotFound

Filter = Annotated[str | None, typer.Option()]
Since = Annotated[str | None, typer.Option(help="The first day, or a date and time.")]
Until = Annotated[str | None, typer.Option(help="The last day, or a date and time.")]
Timezone = Annotated[str, typer.Option(help="The zone of the dates, such as Asia/Tokyo.")]

_PAGE = 1000
_CELL_WIDTH = 48
_CALL_COLUMNS = (
    *("time", "id", "model", "asked_for", "outcome", "agent", "user"),
    *("input_tokens", "output_tokens", "dollars", "seconds"),
)

gateway = typer.Typer(help="Inspect model calls and manage keys.", no_args_is_help=True)
keys = typer.Typer(help="Keys for programs that call /v1 from outside.", no_args_is_help=True)
gateway.add_typer(keys, name="keys")


@gateway.command()
def log(
    text: Annotated[str | None, typer.Argument(help="Words in a prompt, answer or error.")] = None,
    model: Filter = None,
    user: Filter = None,
    agent: Filter = None,
    key: Filter = None,
    outcome: Literal["ok", "cached", "error", "refused", "cancelled"] | None = None,
    since: Since = None,
    until: Until = None,
    timezone: Timezone = "UTC",
    limit: Annotated[int, typer.Option(min=1)] = 20,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List the latest calls, newest last."""
    search = {"text": text, "model": model, "user": user, "agent": agent, "key": key}
    search |= {"outcome": outcome, "since": since, "until": until, "timezone": timezone}
    calls: list[dict[str, Any]] = []
    before = None
    while len(calls) < limit:
        paging = {"before": before, "limit": min(_PAGE, limit - len(calls))}
        page = ask(url, token, "gateway/log", {**search, **paging})
        calls += page["calls"]
        if not (before := page["next"]):
            break
    if not as_json:  # As in the totals, a call stands under the model that answered.
        calls = [
            c | {"model": c["answered_by"] or c["model"], "asked_for": c["model"]} for c in calls
        ]
    show_rows(calls[::-1], _CALL_COLUMNS, _cell, as_json, "No call matches.")


@gateway.command("show")
def show_call(
    call_id: Annotated[str, typer.Argument(metavar="ID", help="From the log, or X-Request-Id.")],
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Show one call, with its prompt, its answer and each attempt."""
    if not (calls := ask(url, token, "gateway/log", {"id": call_id, "limit": 1})["calls"]):
        raise NotFound(f"The log has no call {call_id!r}.")
    if as_json:
        show(calls[0], as_json)
        return
    attempts = calls[0].pop("attempts")
    for name, value in calls[0].items():
        if value is not None:
            show_field(name, _text(name, value))
    for number, attempt in enumerate(attempts, 1):
        line = "{model}, {outcome} after {seconds:.3f} s".format_map(attempt)
        show(f"attempt {number}: {line}. {attempt['error'] or ''}".strip())


@gateway.command()
def totals(
    by: Literal["model", "key", "user", "agent"] = "model",
    step: Literal["day", "hour", "all"] = "day",
    days: Annotated[int, typer.Option(min=1, help="The period, if there is no --since.")] = 7,
    since: Since = None,
    until: Until = None,
    timezone: Timezone = "UTC",
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Sum calls, tokens and cost over time."""
    period = {"days": days, "since": since, "until": until, "timezone": timezone}
    rows = ask(url, token, "gateway/totals", {"by": by, "step": step, **period})
    columns = [name for name in rows[0] if name not in ("key", "rounded")] if rows else []
    if any(row.get("key") for row in rows):
        columns.insert(columns.index("name") + 1, "key")
    show_rows(rows, columns, _cell, as_json, "No calls in that time.")
    if any(row["rounded"] for row in rows):
        note("Some calls are kept only by the hour or the day, so the period was rounded to those.")


@keys.command("list")
def list_keys(url: Url = DEFAULT_URL, token: Token = None, as_json: Json = False) -> None:
    """List the keys by name."""
    rows = ask(url, token, "gateway/keys")
    show_rows(rows, ["name", "created", "models"], _cell, as_json, "There are no keys.")


@keys.command()
def create(
    name: str,
    model: Annotated[
        list[str] | None, typer.Option(help="Allow only this model. May be repeated.")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    body = {"name": name, "models": model or None}
    made = ask(url, token, "gateway/keys", method="POST", json=body)
    show(made if as_json else made["key"], as_json)


@keys.command()
def revoke(name: str, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Revoke a key. Every replica refuses it within a second."""
    ask(url, token, f"gateway/keys/{segment(name)}", method="DELETE")


def models(
    word: Annotated[str, typer.Argument(help="Part of a name, a task or an engine.")] = "",
    running: Annotated[
        bool, typer.Option("--running", help="List the models of the running app instead.")
    ] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List well-known open models. Any other hub id or folder works too."""
    from inference.catalogue import CATALOGUE

    if running:
        rows = ask(url, token, "gateway/models")
        columns = ["name", "task", "engine", "model", "fallback"]
    else:
        rows = [{**asdict(entry), "gpu_gb": entry.gpu_gb} for entry in CATALOGUE]
        columns = ["id", "task", "engines", "gpu_gb", "licence", "tool_parser", "reasoning_parser"]
    found = [row for row in rows if any(word.lower() in str(row[c]).lower() for c in columns)]
    show_rows(found, columns, _cell, as_json, f"No model matches {word!r}.")


def _cell(name: str, value: Any) -> str:
    return one_line(_text(name, value), _CELL_WIDTH)


def _text(name: str, value: Any) -> str:
    if name in ("time", "start", "created"):
        return as_utc(value)
    if isinstance(value, float):
        return f"{value:.6f}" if name == "dollars" else f"{value:.3f}"
    if isinstance(value, list | tuple):
        value = ",".join(value)
    return "-" if value in (None, "") else str(value)
