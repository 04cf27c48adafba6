"""`roost backup` and `roost restore`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from actors.cli.arguments import AppPath, DataDir, agent_id
from actors.cli.output import note, show
from actors.cli.remote import DEFAULT_URL, Token, Url, run
from actors.cli.times import TIME_HELP, parse_time
from actors.errors import InvalidInput, NotFound, StoredDataError

_PLACE_HELP = "A folder, or s3://BUCKET/PREFIX."
OnlyAgent = Annotated[str | None, typer.Option(metavar="KIND/NAME", help="Only this agent.")]
AppName = Annotated[str | None, typer.Option(help="The app's name, if there are several.")]


def backup(
    place: Annotated[str, typer.Argument(metavar="PLACE", help=_PLACE_HELP)],
    app: AppPath = Path(),
    agent: OnlyAgent = None,
    name: AppName = None,
    data_dir: DataDir = None,
) -> None:
    """Save a consistent copy of an app's data. The app may keep running."""
    import asyncio

    from actors.provision.backup import back_up, explain_store_errors, redis_of
    from actors.storage.backup.files import is_unused, place_at

    only = None if agent is None else agent_id(agent)
    target = place_at(place)
    with explain_store_errors():
        if not asyncio.run(is_unused(target)):
            raise InvalidInput(f"{place} is not empty. Give each backup a place of its own.")
        with redis_of(app, data_dir, may_create=False) as settings:
            manifest = asyncio.run(back_up(settings, target, name, only))
    show(f"Saved {manifest.agent or 'the app ' + manifest.app} to {place}.")
    show("The secret key is not in it. Keep a copy of that elsewhere.")
    _report(
        manifest.problems, "The backup has no sound copy of the above, and has everything else."
    )


def restore(
    place: Annotated[str | None, typer.Argument(metavar="[PLACE]", help=_PLACE_HELP)] = None,
    app: AppPath = Path(),
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"Restore from history instead. {TIME_HELP}")
    ] = None,
    agent: OnlyAgent = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite that agent.")] = False,
    name: AppName = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="With --at, go on past damaged objects.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --at, do not ask first.")] = False,
    data_dir: DataDir = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Restore an app or one agent from a backup, or with --at the whole app from its history."""
    from actors.provision.backup import explain_store_errors

    with explain_store_errors():
        if at is None and place is not None:
            _restore_backup(place, app, agent, replace, data_dir, url, token)
        elif at is None:
            raise InvalidInput("Give the place of a backup, or --at TIME.")
        elif agent is not None:
            raise InvalidInput("For one agent, run `roost agents restore KIND/NAME --at TIME`.")
        elif place is not None and (app != Path() or Path(place, "manifest.json").exists()):
            raise InvalidInput("Give either the place of a backup or --at, not both.")
        else:
            folder = app if place is None else Path(place)  # With --at, the only argument is APP.
            _restore_from_history(parse_time(at), folder, name, data_dir, skip_damaged, yes)


def _restore_from_history(
    at: datetime, app: Path, name: str | None, data_dir: Path | None, skip_damaged: bool, yes: bool
) -> None:
    import asyncio

    from actors.provision.backup import redis_of, restore_to
    from actors.storage.tiers.past import moment_of, text_of

    if not yes:
        typer.confirm(f"Restore every agent to {text_of(moment_of(at))}?", abort=True, err=True)
    with redis_of(app, data_dir, may_create=True) as settings:
        outcome = asyncio.run(restore_to(settings, name, moment_of(at), skip_damaged=skip_damaged))
    show(f"The app is as it was at {text_of(outcome.moment)}.")
    if outcome.undo:
        show(f"To undo this, restore to {text_of(outcome.undo)}.")
    _report(outcome.problems, "All but the above was restored.")


def _restore_backup(
    place: str,
    app: Path,
    agent: str | None,
    replace: bool,
    data_dir: Path | None,
    url: str,
    token: str | None,
) -> None:
    import asyncio

    from actors.features.erasure import refuse_if_erased
    from actors.provision.backup import redis_of, restore_backup
    from actors.storage.backup.erasures import erased_since
    from actors.storage.backup.files import Backup, place_at
    from actors.storage.backup.operations import SavedAgent

    source = asyncio.run(Backup.open(place_at(place)))
    manifest = source.manifest
    moment = f"as of {manifest.taken_at:%Y-%m-%d %H:%M:%S} UTC"
    if only := manifest.agent if agent is None else agent_id(agent):
        # The app checks its own orders too.
        refuse_if_erased(only, asyncio.run(erased_since(source)).orders)
        saved = asyncio.run(SavedAgent.load(source, only))
        _import_into_app(saved, only, manifest.taken_at, replace, url, token)
        show(f"Restored {only} {moment}.")
        return
    if replace:
        raise InvalidInput("--replace goes with --agent. A whole app needs an empty Redis.")
    with redis_of(app, data_dir, may_create=True) as settings:
        erased = asyncio.run(restore_backup(settings, source))
    show(f"Restored the app {manifest.app} {moment}.")
    show("Start it with the secret key that it had when the backup was made.")
    if erased.orders:
        show("Users have been erased since then. The app erases them again when it starts.")
    if not erased.is_complete:
        show("The record of later erasures was not found. If you erased any user, do so again.")
    _report(manifest.problems, "The backup had no sound copy of the above. The rest was restored.")


def _report(problems: list[str], summary: str) -> None:
    for problem in problems:
        note(problem)
    if problems:
        raise StoredDataError(summary)


def _import_into_app(
    saved: Any, agent: str, as_of: datetime, replace: bool, url: str, token: str | None
) -> None:
    """An import is fenced against the agent's own writes, and checked against the current code."""
    import asyncio

    from actors.cli.transfer import upload
    from actors.ingress.admin.agents.exporting import copy_out, with_files

    try:
        export = asyncio.run(with_files(saved.objects, copy_out(saved, agent, held=False)))
    except NotFound:
        raise NotFound(f"The backup has no agent {agent}.") from None
    with export:
        run(upload(url, token, agent, export, replace=replace, as_of=as_of))
