"""`roost agents`: inspect and manage the agents of a running app."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from actors.cli.arguments import Agent, Json, agent_id, parse_value
from actors.cli.output import note, show, show_table
from actors.cli.remote import DEFAULT_URL, Token, Url, ask, run
from actors.cli.times import TIME_HELP, parse_time
from actors.errors import RoostError
from actors.observability.terminal import printable

_PAGE = 1000

agents = typer.Typer(
    help="List, inspect, export, restore and destroy agents.", no_args_is_help=True
)


@agents.command("list")
def list_agents(
    search: Annotated[str, typer.Argument(help="Any part of KIND/NAME.")] = "",
    kind: Annotated[str, typer.Option(help="Only agents of this kind.")] = "",
    after: Annotated[str, typer.Option(help="Start after this KIND/NAME.")] = "",
    limit: Annotated[int, typer.Option(min=1, help="List at most this many.")] = 100,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List agents in order of kind and name."""
    found: list[dict[str, Any]] = []
    cursor: str | None = after
    while cursor is not None and len(found) < limit:
        query = {"search": search, "kind": kind, "after": cursor}
        page = ask(url, token, "agents", query | {"limit": min(_PAGE, limit - len(found))})
        found, cursor = found + page["agents"], page["next"]
    for agent in found:
        show(agent if as_json else f"{_status(agent):6}  {agent['id']}", as_json)
    if cursor is not None:
        note("There are more. Raise --limit, or pass the last one to --after.")
    elif not found:
        note("No agent matches.")


@agents.command("show")
def show_agent(
    agent: Agent, url: Url = DEFAULT_URL, token: Token = None, as_json: Json = False
) -> None:
    """Show where an agent runs, and its state, connections, kv and jobs. It is not woken."""
    detail = ask(url, token, "agent", {"id": agent_id(agent)})
    show(detail if as_json else "\n".join(_describe(detail)), as_json)


@agents.command()
def sql(
    agent: Agent,
    query: Annotated[str, typer.Argument(help="SQL, or - to read it from standard input.")],
    params: Annotated[
        list[str] | None, typer.Argument(help="One for each ?, read as JSON or else as text.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Keep what the SQL changes.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="The row limit.")] = 1000,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Run SQL on an agent's database, as one transaction. Changes need --write."""
    text = sys.stdin.read() if query == "-" else query
    values = [_parameter(each) for each in params or ()]
    body = {"query": text, "params": values, "write": write, "limit": limit}
    try:
        result = ask(url, token, "agent/sql", {"id": agent_id(agent)}, method="POST", json=body)
    except RoostError as error:
        if str(error).endswith("changes were not allowed."):
            raise RoostError(f"{error} Pass --write.") from None
        raise
    columns = _distinct(result["columns"])
    if not result["rows"]:
        changed = f"The change is stored. Rows changed: {result['rows_changed']:,}."
        note(changed if result["changed"] else "No rows.")
    elif as_json:
        for row in result["rows"]:
            show(dict(zip(columns, row, strict=True)), as_json)
    else:
        show_table([columns, *(list(map(_cell, row)) for row in result["rows"])])
    if result["truncated"]:
        note(f"There are more than these {len(result['rows']):,} rows.")


@agents.command()
def export(
    agent: Agent,
    path: Annotated[Path, typer.Argument(help="A new folder, or a new file that ends in .zip.")],
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Save a consistent copy of an agent, as agent.json and a plain database.sqlite."""
    from actors.cli import transfer

    run(transfer.export_agent(url, token, agent_id(agent), path))


@agents.command("import")
def import_agent(
    agent: Agent,
    path: Annotated[Path, typer.Argument(help="The folder or zip that an export made.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the agent.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Create an agent from an export. If the import fails, nothing changes."""
    from actors.cli import transfer

    run(transfer.import_agent(url, token, agent_id(agent), path, replace=replace))


@agents.command()
def history(
    agent: Agent,
    before: Annotated[str | None, typer.Option(metavar="TIME", help=TIME_HELP)] = None,
    limit: Annotated[int, typer.Option(min=1, max=_PAGE, help="List at most this many.")] = 50,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List the times at which an agent changed, the latest first."""
    query = {"id": agent_id(agent), "before": before and parse_time(before).isoformat()}
    page = ask(url, token, "agent/history", query | {"limit": limit})
    for point in page["points"]:
        changed = ", ".join(point["changed"]) or "(the earliest that is kept)"
        show(point if as_json else f"{point['at']}  {changed}", as_json)
    if page["next"]:
        note("There are more. Raise --limit, or pass the last time to --before.")


@agents.command()
def restore(
    agent: Agent,
    at: Annotated[str, typer.Option(metavar="TIME", help=TIME_HELP)],
    name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Make a copy, and leave the agent.")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Put an agent back as it was at a time, or copy it as it was then."""
    from actors.cli import transfer

    source, when = agent_id(agent), parse_time(at)
    name = name and name.removeprefix(f"{source.partition('/')[0]}/")
    restored = run(transfer.restore_agent(url, token, source, when, name))
    show(f"{restored['id']} is as {source} was at {when:%Y-%m-%d %H:%M:%S} UTC.")
    if restored["undo_at"]:
        show(f"To undo this, restore to {restored['undo_at']}.")


@agents.command()
def destroy(
    agent: Agent,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Delete all of an agent's data and history, and close its sockets."""
    target = agent_id(agent)
    if not yes:
        typer.confirm(printable(f"Delete {target} for good?"), abort=True, err=True)
    ask(url, token, "agent", {"id": target}, method="DELETE")


@agents.command()
def sleep(agent: Agent, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Unload an agent from memory. Its sockets stay open."""
    ask(url, token, "agent/sleep", {"id": agent_id(agent)}, method="POST")


@agents.command()
def restart(agent: Agent, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """End all that an agent is doing, even if it hangs. Its data and its sockets stay."""
    ask(url, token, "agent/restart", {"id": agent_id(agent)}, method="POST")


@agents.command()
def stack(
    agent: Agent,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Show what an agent's code is doing now, even if it hangs."""
    activity = ask(url, token, "agent/stack", {"id": agent_id(agent)})
    show(activity if as_json else "\n".join(_describe_activity(activity)), as_json)


@agents.command()
def retry(agent: Agent, job: str, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Queue a failed job again."""
    ask(url, token, "agent/job/retry", {"id": agent_id(agent), "job": job}, method="POST")


@agents.command()
def cancel(agent: Agent, job: str, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Remove a job that waits or has failed, or stuck sends."""
    ask(url, token, "agent/job", {"id": agent_id(agent), "job": job}, method="DELETE")


def _parameter(text: str) -> object:
    value = parse_value(text)
    return text if isinstance(value, list | dict) else value


def _distinct(columns: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for name in columns:
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _cell(value: object) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    return "NULL" if value is None else _json(value)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _status(agent: dict[str, Any]) -> str:
    return "awake" if agent["place"] else "cold" if agent.get("cold") else "asleep"


def _describe(agent: dict[str, Any]) -> Iterator[str]:
    place, totals = agent["place"], agent["totals"]
    where = "awake in actor {actor}, process {pid} at {address}"
    yield f"{agent['id']}: {where.format_map(place) if place else _status(agent)}"
    if agent["placement"]:
        yield f"placement: {agent['placement']}"
    if agent["problem"]:
        yield f"problem: {agent['problem']}"
    if agent["activity"] and agent["activity"]["stack"]:
        yield from _describe_activity(agent["activity"])
    yield f"state (version {agent['state_version']}): {_json(agent['state'])}"
    yield f"database: {agent['database_bytes']:,} bytes"
    yield f"messages to send: {totals['sends']}"
    for stuck in agent["stuck_sends"]:
        yield "  {id}  stuck since {since}, tried {attempts} times: {error}".format_map(stuck)
    connections = [
        f"{_json(each['id'])} of {_json(each['user'])}{', read-only' * each['readonly']}, "
        f"state {_json(each['state'])}"
        for each in agent["connections"]
    ]
    kv = [f"{_json(key)}: {_json(value)[:200]}" for key, value in agent["kv"]["values"].items()]
    jobs = [f"{_job_call(job)} at {job['due']}{_recurrence(job)}" for job in agent["jobs"]]
    failed = [
        f"{_job_call(job)} at {job['failed_at']}, attempt {job['attempts']}: {_json(job['error'])}"
        for job in agent["failed_jobs"]
    ]
    for title, lines, total in (
        ("connections", connections, totals["connections"]),
        ("kv", kv, agent["kv"]["total"]),
        ("jobs", jobs, totals["jobs"]),
        ("failed jobs", failed, totals["failed_jobs"]),
    ):
        yield f"{title}: {total:,}{f' ({len(lines)} shown)' if len(lines) < total else ''}"
        yield from (f"  {line}" for line in lines)


def _describe_activity(activity: dict[str, Any] | None) -> Iterator[str]:
    if activity is None:
        yield "The agent is asleep."
        return
    doing = "running" if activity["blocked"] else "waiting"
    if (seconds := activity["turn_seconds"]) is not None:
        yield f"A turn has held the agent for {seconds:.1f} s, and {activity['waiting']} more wait."
    yield f"Its code is {doing} at:" if activity["stack"] else "None of its code is running."
    yield from activity["stack"].splitlines()


def _job_call(job: dict[str, Any]) -> str:
    named = (f"{name}={_json(value)}" for name, value in job["kwargs"].items())
    return f"{job['id']}  {job['method']}({', '.join([*map(_json, job['args']), *named])[:200]})"


def _recurrence(job: dict[str, Any]) -> str:
    if job["cron"]:
        return f", cron {job['cron']} in {job['timezone']}"
    return f", every {job['every']:g} s" if job["every"] else ""
