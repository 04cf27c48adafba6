"""`roost users`: erase or export all that belongs to one user."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from actors.cli.arguments import Json, agent_id
from actors.cli.output import note, show, show_rows
from actors.cli.remote import DEFAULT_URL, Token, Url, ask, run
from actors.errors import RoostError

users = typer.Typer(help="Erase or export all that belongs to a user.", no_args_is_help=True)

UserId = Annotated[str, typer.Argument(metavar="ID", help="The user's id.")]
Others = Annotated[
    list[str] | None,
    typer.Option("--agent", metavar="KIND/NAME", help="A further agent of theirs. Repeatable."),
]

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 60


@users.command()
def erase(
    id: UserId,
    agents: Others = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait until the last byte has gone.")] = True,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Delete a user's agents, runs, files, history, records and sessions, for good."""
    query = {"id": id, "agent": list(map(agent_id, agents or ()))}
    matches = _matches(id, ask(url, token, "user", query))
    if yes:
        show(matches)
    else:
        typer.confirm(f"{matches} Erase {id!r}? No restore can undo this.", abort=True, err=True)
    erasure = ask(url, token, "user/erase", query, method="POST")
    show("The erasure has begun. It ends by itself, and `roost users erasures` shows when.")
    if wait:
        erasure = _finished(url, token, erasure)
        show("The user is erased.")
        for text in erasure["notes"]:
            note(text)


@users.command()
def erasures(url: Url = DEFAULT_URL, token: Token = None, as_json: Json = False) -> None:
    """List erasures, newest first. An id ends in the SHA-256 of the user's id."""
    columns = ("ordered", "finished", "id", "problem", "notes")
    show_rows(ask(url, token, "erasures"), columns, _cell, as_json, "No user has been erased.")


@users.command()
def export(
    id: UserId,
    to: Annotated[Path, typer.Argument(help="A new folder, or a new .zip file.")] = Path(
        "user.zip"
    ),
    agents: Others = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Save a user's agents, runs, files and records."""
    from actors.cli.transfer import save_export

    query = {"id": id, "agent": list(map(agent_id, agents or ()))}
    show(_matches(id, ask(url, token, "user", query)))
    run(save_export(url, token, "user/export", query, to))
    show(f"Saved to {to}.")


def _matches(id: str, found: dict[str, int]) -> str:
    if not (found["agents"] or found["runs"]):
        return f"No agent or run belongs to {id!r}. Check the user's id, in which case matters."
    agents, runs = found["agents"], found["runs"]
    return f"{id!r} has {agents:,} agent{'s' * (agents != 1)} and {runs:,} run{'s' * (runs != 1)}."


def _finished(url: str, token: str | None, erasure: Any) -> Any:
    """The app may restart meanwhile."""
    answered, problem = time.monotonic(), ""
    while not erasure["finished"]:
        time.sleep(_POLL_SECONDS)
        try:
            erasure = ask(url, token, f"erasures/{erasure['id']}")
            answered = time.monotonic()
        except RoostError:
            if time.monotonic() - answered > _PATIENCE_SECONDS:
                raise
        if erasure["problem"] not in ("", problem):
            note(f"It is waiting. {(problem := erasure['problem'])}")
    return erasure


def _cell(column: str, value: Any) -> str:
    if column in ("ordered", "finished"):
        return f"{value[:10]} {value[11:19]}Z" if value else "not yet"
    return " ".join(value) if column == "notes" else str(value)
