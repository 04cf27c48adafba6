"""The ids of agents. An id says who owns its agent, so finding that out takes no lookup.

    KIND/NAME               an agent with no owner, such as home/ada
    KIND/@sub/OWNER/NAME    a child, such as assistant/@sub/home/ada/5f3a

`OWNER` is itself an id. Any slash in a child's own name is percent-encoded.
"""

from urllib.parse import quote, unquote

CHILD_MARK = "@sub/"
SUB_AGENT_MARK = "roost-task-"
"""How the name of a child begins that works for its owner alone."""
URL_PREFIX = "/agents/"
SUB = "sub"
"""The segment of a URL that leads from an agent to its child: /sub/KIND/NAME."""


def child_id(owner: str, kind: str, name: str) -> str:
    return f"{kind}/{CHILD_MARK}{owner}/{name.replace('%', '%25').replace('/', '%2F')}"


def owner_of(agent: str) -> str | None:
    name = agent.partition("/")[2]
    if not name.startswith(CHILD_MARK):
        return None
    owner = name.removeprefix(CHILD_MARK).rpartition("/")[0]
    return owner if "/" in owner else None


def name_of(agent: str) -> str:
    """The agent's own name. A child's is unique only among its owner's children of that kind."""
    return unquote(agent.rpartition("/")[2]) if owner_of(agent) else agent.partition("/")[2]


def is_sub_agent(agent: str) -> bool:
    return (
        SUB_AGENT_MARK in agent
        and bool(owner_of(agent))
        and name_of(agent).startswith(SUB_AGENT_MARK)
    )


def lineage(agent: str) -> list[str]:
    """The agent and all its owners, starting with the one that has no owner."""
    ids = [agent]
    while owner := owner_of(ids[-1]):
        ids.append(owner)
    return ids[::-1]


def root_of(agent: str) -> str:
    """The topmost owner, or the agent itself. Its access rule and name apply to all below it."""
    return lineage(agent)[0]


def root_name(agent: str) -> str:
    """The name that `Owner()` compares with a user's id."""
    return name_of(root_of(agent))


def path_of(agent: str) -> str:
    """The path of the agent's URL."""
    segments = (f"{id.partition('/')[0]}/{quote(name_of(id), safe='')}" for id in lineage(agent))
    return URL_PREFIX + f"/{SUB}/".join(segments)
