"""Which agent a URL is for."""

from typing import NamedTuple
from urllib.parse import unquote

from actors.agent.definition.agent_definition import BUILT_IN, AgentDefinition
from actors.app import App
from actors.errors import InvalidInput, NotFound
from actors.protocol.agent_ids import SUB, URL_PREFIX

PREFIX = URL_PREFIX
API = "/_roost/api"
ME = "@me"


class Target(NamedTuple):
    definition: AgentDefinition
    name: str
    hops: list[tuple[AgentDefinition, str]]
    """The class and name of each child that the path goes on to."""
    base: str
    """The path up to the end of the last name, still percent-encoded."""
    rest: str


def parse(app: App, raw_path: bytes) -> Target:
    """Split the path before decoding it, so that a name may hold a slash."""
    try:
        kind, name, rest = (*raw_path.decode()[len(PREFIX) :].split("/", 2), "", "")[:3]
        base = f"{PREFIX}{kind}/{name}"
        hops = []
        while hop := _split_hop(app, rest):
            child, child_name, rest = hop
            base += f"/{SUB}/{child.kind}/{child_name}"
            hops.append((child, unquote(child_name, errors="strict")))
        name, rest = unquote(name, errors="strict"), unquote(rest, errors="strict")
    except UnicodeDecodeError:
        raise InvalidInput("The path is not UTF-8. Write a percent sign as %25.") from None
    definition = app.agents.get(kind)
    if definition is None and kind in app.children and not kind.startswith(BUILT_IN):
        # It is short because the reason for closing a socket may have only 123 bytes.
        raise NotFound(f"A thread or other child is reached at KIND/NAME/{SUB}/{kind}/ID.")
    if definition is None:
        raise NotFound(f"There are no agents of the kind {kind[:100]!r}.")
    if not name:
        raise NotFound(f"The path names no agent. Use {PREFIX}{kind}/NAME.")
    return Target(definition, name, hops, base, rest)


def _split_hop(app: App, rest: str) -> tuple[AgentDefinition, str, str] | None:
    """`sub/KIND/NAME` leads to a child only if the app has that kind. Else it is a plain suffix."""
    match rest.split("/", 3):
        case [word, kind, name, *more] if word == SUB and kind in app.classes:
            return None if kind.startswith(BUILT_IN) else (app.classes[kind], name, "".join(more))
    return None
