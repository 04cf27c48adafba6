"""`roost deploy`, `roost rollback` and `roost doctor`. On a cluster, its head does the work."""

import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from actors.cli.arguments import AppPath
from actors.cli.remote import DEFAULT_URL, Token, Url, ask
from actors.errors import InvalidInput, SetupError

Env = Annotated[
    str | None,
    typer.Option("--env", metavar="NAME", help="Use cluster.NAME.yaml and any roost.NAME.toml."),
]
Via = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND",
        help="Reach the head with a command such as 'kubectl exec -i POD --', not cluster.yaml.",
    ),
]


def deploy(app: AppPath = Path(), env: Env = None, via: Via = None) -> None:
    """Ship the app's folder to a cluster, check it there, and serve it."""
    from actors.provision.build import find_entry
    from actors.runtime.builds.bundles import pack
    from actors.settings.loader import FILE_NAME

    entry = find_entry(app)
    head = _Head(entry, env, via)
    own_settings = entry.with_name(f"roost.{env}.toml")
    if env and via and not own_settings.is_file():
        raise SetupError(f"There is no file {own_settings}.")
    try:
        replacements = {FILE_NAME: own_settings} if env and own_settings.is_file() else {}
        bundle = pack(entry.parent, replacements)
    except OSError as error:
        raise SetupError(f"Cannot read {error.filename}: {error.strerror}.") from None
    head.run("deploy", entry.name, bundle=bundle)


def rollback(app: AppPath = Path(), env: Env = None, via: Via = None) -> None:
    """Serve the release before the current one. Data stays as it is."""
    _Head(app, env, via).run("rollback")


def doctor(
    context: typer.Context,
    app: AppPath = Path(),
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Check the cluster of cluster.yaml.")
    ] = False,
    env: Env = None,
    via: Via = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Check the app that runs from this folder, or else the cluster of cluster.yaml."""
    from actors.observability.checks import Check, print_checks
    from actors.provision.build import find_folder
    from actors.provision.local.data_folder import DataFolder
    from actors.settings.loader import load_settings

    # ROOST_URL does not count, so that a cluster's nodes are checked even where it is set.
    source = context.get_parameter_source("url")
    has_url = source is not None and source.name == "COMMANDLINE"
    names_cluster = cluster or env is not None or via is not None
    if has_url and names_cluster:
        raise InvalidInput("Give either --url, or --cluster, --env or --via for a cluster.")
    if not has_url and not names_cluster:
        folder, run = find_folder(app), None
        with suppress(SetupError):  # A cluster can be checked while the settings here are wrong.
            run = DataFolder(load_settings(folder).data_dir).current_run()
        if run:
            url = run["url"]
            typer.echo(f"Checking the app that runs here, at {url}.")
        else:
            names_cluster = (folder / "cluster.yaml").is_file()
    if names_cluster:
        _Head(app, env, via).run("doctor")
    else:
        print_checks(Check(**each) for each in ask(url, token, "checks"))


class _Head:
    """Runs `roost node` commands on a cluster's head."""

    def __init__(self, app: Path, env: str | None, via: str | None) -> None:
        from actors.provision.build import find_folder

        if env is not None and not re.fullmatch(r"[\w-]+", env):
            raise InvalidInput("An environment's name has only letters, digits, _ and -.")
        try:
            self._via = shlex.split(via or "")
        except ValueError as error:
            raise InvalidInput(f"--via is not a command: {error}.") from None
        self._config = find_folder(app) / (f"cluster.{env}.yaml" if env else "cluster.yaml")
        if not self._via and not self._config.is_file():
            raise SetupError(f"There is no file {self._config}. It says where the cluster is.")

    def run(self, *arguments: str, bundle: bytes = b"") -> None:
        command = ["roost", "node", *arguments]
        if not self._via:
            from actors.provision.cluster.remote_exec import run_on_head

            raise typer.Exit(run_on_head(self._config, command, bundle))
        try:
            status = subprocess.run([*self._via, *command], input=bundle).returncode
        except OSError as error:
            raise SetupError(f"Cannot run {self._via[0]}: {error.strerror}.") from None
        raise typer.Exit(status)
