"""Finds the agents and runs that belong to some users."""

import asyncio
from contextlib import suppress

import msgspec

from actors.app import App
from actors.errors import NotFound
from actors.features.erasure import Subjects
from actors.ingress.admin.agents.stored import StoredAgent
from actors.ingress.users.indexes import Indexes
from actors.security.hashing import full_hash
from actors.storage.store import Store

_AGENTS_PER_PAGE = 2000
_MCP_SESSIONS_PART = "mcp-sessions"


class _McpSession(msgspec.Struct):
    owner: str | None


async def unnamed_agents(app: App, store: Store, subjects: Subjects) -> list[str]:
    """Those whose names do not say whose they are: runs, and MCP servers for one session each."""

    def has_session(agent: str) -> bool:
        with suppress(NotFound):
            for _, data in StoredAgent(store, agent).items(_MCP_SESSIONS_PART):
                if subjects.has_user(msgspec.json.decode(data, type=_McpSession).owner):
                    return True
        return False

    found = await Indexes(app, store, subjects).runs()
    for kind in app.mcp_kinds("session"):
        agents = await listed_agents(store, f"{kind}/")
        found += await asyncio.to_thread(list, filter(has_session, agents))
    return found


async def agents_of(app: App, store: Store, subjects: Subjects) -> list[str]:
    """All of their agents and runs. `subjects` learns of those that names do not give away."""
    subjects.agents.update(map(full_hash, await unnamed_agents(app, store, subjects)))
    return await listed_agents(store, of=subjects)


async def listed_agents(store: Store, prefix: str = "", of: Subjects | None = None) -> list[str]:
    found, after = list[str](), ""
    while page := await store.agents(prefix=prefix, after=after, limit=_AGENTS_PER_PAGE):
        found += filter(of.has_agent, page) if of else page
        after = page[-1]
    return found
