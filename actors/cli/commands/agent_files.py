"""The subcommands of `roost agents` that list, upload, download and delete an agent's files."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from actors.cli.arguments import Agent, Json, agent_id
from actors.cli.disk_errors import disk_errors
from actors.cli.output import show_rows
from actors.cli.remote import DEFAULT_URL, Token, Url, run
from actors.errors import InvalidInput

if TYPE_CHECKING:
    from actors.client.files import FilesClient

FilePath = Annotated[str, typer.Argument(help="The file's path in the agent.")]

agent_files = typer.Typer()


@agent_files.command()
def files(
    agent: Agent,
    prefix: Annotated[str, typer.Argument(help="How their paths begin.")] = "",
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List an agent's files. It is not woken."""
    found = run(_files_of(agent, url, token).list(prefix))
    rows = [asdict(file) | {"modified": file.modified.isoformat()} for file in found]
    show_rows(rows, ("size", "modified", "media_type", "path"), _cell, as_json, "No file matches.")


@agent_files.command()
def upload(
    agent: Agent,
    file: Annotated[Path, typer.Argument(help="A file on this machine.")],
    path: Annotated[str, typer.Argument(help="Its path in the agent. Default: its name.")] = "",
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Give an agent a file, in place of any that has the same path."""
    path += file.name if path.endswith("/") or not path else ""
    with disk_errors(file):
        run(_files_of(agent, url, token).upload(path, file))


@agent_files.command()
def download(
    agent: Agent,
    path: FilePath,
    to: Annotated[str, typer.Argument(help="A new file, or a folder to put it in.")] = ".",
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Save one of an agent's files on this machine."""
    from actors.features.files.paths import base_name

    with disk_errors(target := Path(to)):
        if to.endswith("/"):
            target.mkdir(parents=True, exist_ok=True)
        target = target / base_name(path) if target.is_dir() else target
        if target.exists():
            raise InvalidInput(f"{target} exists. Give a new name to save the file under.")
        run(_files_of(agent, url, token).download(path, target))


@agent_files.command()
def delete_file(agent: Agent, path: FilePath, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Delete one of an agent's files."""
    run(_files_of(agent, url, token).delete(path))


def _files_of(agent: str, url: str, token: str | None) -> "FilesClient":
    from actors.client.files import FilesClient
    from actors.client.network import Endpoint

    endpoint = Endpoint(url, query={"id": agent_id(agent)}, token=token)
    endpoint.path += "/_roost/api/agent"
    return FilesClient(endpoint.request)


def _cell(column: str, value: Any) -> str:
    if column == "modified":
        return f"{value[:10]} {value[11:19]}Z"
    return f"{value:,}" if column == "size" else str(value)
