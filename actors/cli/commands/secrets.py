"""`roost secrets`, `roost token` and `roost audit`: what an operator needs to keep an app safe."""

import getpass
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from actors.cli.arguments import AppPath, DataDir, Json, MetricsOnly, TokenHours
from actors.cli.output import as_utc, one_line, show_rows
from actors.cli.remote import DEFAULT_URL, Token, Url, ask, segment
from actors.errors import InvalidInput, SetupError

if TYPE_CHECKING:
    from actors.settings import Settings

secrets = typer.Typer(help="Keep values that the app reads with Secret.", no_args_is_help=True)


@secrets.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def set_secret(
    context: typer.Context, name: str, url: Url = DEFAULT_URL, token: Token = None
) -> None:
    """Store a secret. It asks for the value, or reads it from standard input."""
    if context.args or "=" in name:
        raise InvalidInput(
            "Give only the name. A value on the command line would stay in the shell's history, "
            "so type it when asked, or pipe it in."
        )
    ask(url, token, f"secrets/{segment(name)}", method="PUT", json={"value": _read_value(name)})


@secrets.command("list")
def list_secrets(url: Url = DEFAULT_URL, token: Token = None, as_json: Json = False) -> None:
    """List the stored secrets by name. Their values cannot be read back."""
    rows = ask(url, token, "secrets")
    show_rows(rows, ["name", "updated"], _cell, as_json, "There are no stored secrets.")


@secrets.command()
def delete(name: str, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Remove a stored secret."""
    ask(url, token, f"secrets/{segment(name)}", method="DELETE")


@secrets.command()
def key() -> None:
    """Print a new random key, for use as ROOST_SECRET_KEY, an API key or a signing key."""
    from actors.provision.local.key_file import new_key

    print(new_key())


@secrets.command()
def rotate(app: AppPath = Path(), data_dir: DataDir = None) -> None:
    """Give the app on this machine a new secret key, which it uses from its next start."""
    from actors.provision.local import key_file

    settings = _local_settings(app, data_dir)
    if settings.secret_key:
        raise SetupError(
            "The key comes from the settings. Set ROOST_SECRET_KEY=NEW,OLD, with NEW from "
            "`roost secrets key`, and restart."
        )
    _current_key(settings)  # This raises if there is no key to rotate.
    key_file.add_key(settings.data_dir)
    print(f"{settings.data_dir / key_file.FILE_NAME} has a new first key. Restart the app.")


def token(
    app: AppPath = Path(),
    data_dir: DataDir = None,
    hours: TokenHours = 12,
    name: Annotated[
        str | None, typer.Option(help="The name for the audit log. Default: your login.")
    ] = None,
    metrics: MetricsOnly = False,
) -> None:
    """Print an admin's token for --token or ROOST_TOKEN. This needs the app's secret key."""
    from actors.auth.operator import metrics_token, operator_token

    secret_key = _current_key(_local_settings(app, data_dir))
    make = metrics_token if metrics else operator_token
    print(make(secret_key, name or getpass.getuser(), hours * 3600))


def audit(
    kind: Annotated[
        Literal["changes", "reads", "refusals", "sign-ins"], typer.Argument()
    ] = "changes",
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    before: Annotated[str | None, typer.Option(help="Only entries before this id.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Show the audit log, newest last."""
    rows = ask(url, token, "audit", {"kind": kind, "limit": limit, "before": before or None})
    columns = ["id", "time", "user", "address", "action"]
    show_rows(rows[::-1], columns, _cell, as_json, "The log has no such entry.")


def _read_value(name: str) -> str:
    if sys.stdin.isatty():
        return getpass.getpass(f"Value of {name}: ").strip()
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InvalidInput("The value is not UTF-8 text. Encode binary data as base64.") from None


def _local_settings(app: Path, data_dir: Path | None) -> "Settings":
    from actors.provision.build import find_folder
    from actors.settings.loader import load_settings

    return load_settings(find_folder(app), data_dir=data_dir)


def _current_key(settings: "Settings") -> str:
    from actors.provision.local.key_file import read_keys

    if keys := settings.secret_key or read_keys(settings.data_dir):
        return keys[0]
    raise SetupError(
        f"{settings.data_dir} holds no secret key. Give the app and --data-dir as roost serve "
        "was given them, or set ROOST_SECRET_KEY."
    )


def _cell(_: str, value: str | float) -> str:
    return one_line(value) if isinstance(value, str) else as_utc(value)
