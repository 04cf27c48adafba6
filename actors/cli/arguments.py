"""The arguments and options that several commands share, and how they are parsed."""

import json
import math
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import typer

from actors.errors import InvalidInput
from actors.protocol import agent_ids

AppPath = Annotated[
    Path, typer.Argument(metavar="APP", help="The app's file, or a folder with app.py.")
]
Port = Annotated[int | None, typer.Option(help="The port to listen on. Default: 8787.")]
DataDir = Annotated[
    Path | None, typer.Option(help="Where data is kept. Default: .roost beside the app.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one value a line.")]
Agent = Annotated[str, typer.Argument(metavar="KIND/NAME", help="Such as counter/room-1.")]
Values = Annotated[list[str] | None, typer.Argument(help="Each is read as JSON, or else as text.")]
MetricsOnly = Annotated[
    bool, typer.Option("--metrics", help="Make a token that can read /metrics and nothing else.")
]
TokenHours = Annotated[float, typer.Option(min=0, max=24 * 400, help="How long the token lasts.")]

_LAST_HOP = re.compile(r"(?P<owner>.+/.+)/sub/(?P<kind>[a-z0-9-]+)/(?P<name>[^/]+)")

ALLOW_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}
"""Keeps -1 from being read as an option. A command with this must call `refuse_options`."""


def refuse_options(*words: str) -> None:
    for word in words:
        if word.startswith("--"):
            raise typer.BadParameter(f"No such option: {word}. To pass it, quote it as JSON.")


def split_agent(agent: str) -> tuple[str, str]:
    """Return the kind and the name in `KIND[/NAME]`. The name may contain slashes."""
    kind, slash, name = agent.partition("/")
    if not kind or "://" in agent or (slash and not name):
        raise InvalidInput(f"Expected KIND/NAME, such as counter/room-1, not {agent!r}.")
    return kind, name or "default"


def agent_id(agent: str) -> str:
    """A child is given by its id, or as in its URL: `KIND/NAME/sub/KIND/NAME`."""
    id = "/".join(split_agent(agent))
    if not agent_ids.owner_of(id) and (hop := _LAST_HOP.fullmatch(id)):
        return agent_ids.child_id(agent_id(hop["owner"]), hop["kind"], unquote(hop["name"]))
    return id


def url_parts(agent: str) -> tuple[str, str, list[tuple[str, str]]]:
    """The kind, name and `sub` with which a client connects to the agent."""
    ids = agent_ids.lineage(agent_id(agent))
    (kind, name), *sub = ((id.partition("/")[0], agent_ids.name_of(id)) for id in ids)
    return kind, name, sub


def parse_value(argument: str) -> object:
    """Read the argument as JSON, or else as text. NaN and Infinity are not JSON."""
    try:
        return json.loads(argument, parse_float=_finite, parse_constant=_finite)
    except ValueError:
        return argument


def _finite(word: str) -> float:
    if not math.isfinite(number := float(word)):
        raise ValueError(word)
    return number
