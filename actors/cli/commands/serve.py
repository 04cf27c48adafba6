"""`roost dev`, `roost serve` and `roost pull`: running an app on one machine."""

import sys
from typing import Annotated

import typer

from actors.cli.arguments import AppPath, DataDir, Port
from actors.errors import SetupError


def dev(
    app: AppPath,
    port: Port = None,
    data_dir: DataDir = None,
    reload: Annotated[bool, typer.Option(help="Serve new code when a file is saved.")] = True,
    as_user: Annotated[
        str | None,
        typer.Option("--as", metavar="USER[:ROLE,...]", help="Sign everyone in as this user."),
    ] = None,
    sign_in: Annotated[
        bool, typer.Option("--sign-in", help="Sign people in with the app's own auth=.")
    ] = False,
) -> None:
    """Run an app on this machine, on loopback only. Everyone may do anything."""
    _check_platform()
    user, _, roles = (as_user or "").partition(":")
    if as_user is not None and (sign_in or not user.strip()):
        raise SetupError("Give either --sign-in, or --as with a user, as in --as alice:manager.")
    from actors.cli.dev.server import run

    who = {"user": user.strip() or None, "roles": tuple(roles.replace(",", " ").split())}
    run(app, reload, who | {"sign_in": sign_in}, port=port, data_dir=data_dir)


def serve(
    app: AppPath,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")
    ] = None,
    port: Port = None,
    data_dir: DataDir = None,
) -> None:
    """Run an app in production on this machine. It needs sign-in and access rules."""
    _check_platform()
    from actors.cli.foreground import serve_in_production

    serve_in_production(app, host=host, port=port, data_dir=data_dir)


def pull(app: AppPath) -> None:
    """Fetch the programs and models that an app needs, so that it starts with no network."""
    from actors.provision.build import find_entry
    from actors.provision.local.redis_program import find_redis
    from actors.settings.loader import load_settings
    from inference.errors import ModelError
    from inference.pull import pull_models

    settings = load_settings(find_entry(app).parent)
    if not settings.redis_url:
        typer.echo(f"Redis is at {find_redis(alone=True)}.")
    try:
        pull_models(settings)
    except ModelError as error:
        raise SetupError(str(error)) from None
    typer.echo("All that the app needs is on this machine.")


def _check_platform() -> None:
    if sys.platform == "win32":
        raise SetupError("Roost runs on Linux and macOS. On Windows, use WSL.")
