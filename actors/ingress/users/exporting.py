"""Puts all that the app has of one user in a zip. Each agent in it can be imported again."""

import asyncio
import tempfile
import zipfile
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import IO

import msgspec

from actors.errors import NotFound
from actors.features.erasure import Subjects
from actors.ingress.admin.agents.exporting import copy_members, export, plain_name
from actors.ingress.auth.access_control import AccessControl
from actors.ingress.users.belongings import agents_of
from actors.ingress.users.records import logs_of
from actors.protocol.agent_ids import name_of
from actors.runtime.routing.router import Router
from actors.storage.backup.archive import USER_DOCUMENT
from actors.storage.erasures import Erasure
from actors.storage.redis.store import RedisStore
from actors.storage.redis.streams import entries_in


async def export_user(
    control: AccessControl, router: Router, user: str, described: Erasure
) -> IO[bytes]:
    """Return a temporary file, which the caller closes. Each agent is as of a moment of its own."""
    app, store = control.app, control.store
    subjects, folders = Subjects(app, [described]), dict[str, str]()
    agents = await agents_of(app, store, subjects)
    with ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        with zipfile.ZipFile(file, "w") as archive:
            for number, agent in enumerate(agents, 1):
                folder = f"agents/{agent.partition('/')[0]}/{number}-{plain_name(name_of(agent))}/"
                with suppress(NotFound):  # It has been destroyed meanwhile.
                    seconds = control.settings.limits.call_seconds
                    with await export(store, router, agent, seconds) as exported:
                        await asyncio.to_thread(copy_members, exported, archive, folder)
                    folders[agent] = folder
            if isinstance(store, RedisStore):
                await _add_logs(archive, store, subjects)
            sessions = (await control.authenticator.sessions_of(subjects.has_user)).values()
            facts = {"user": user, "exported_at": datetime.now(UTC), "agents": folders}
            facts["sessions"] = [
                {"user": each.user, "expires": datetime.fromtimestamp(each.expires, UTC)}
                for each in sessions
            ]
            archive.writestr(USER_DOCUMENT, msgspec.json.format(msgspec.json.encode(facts)))
        on_failure.pop_all()
    return file


async def _add_logs(archive: zipfile.ZipFile, store: RedisStore, subjects: Subjects) -> None:
    for log in logs_of(store.keys, subjects):
        with archive.open(f"records/{log.name}.jsonl", "w", force_zip64=True) as file:
            async for data in entries_in(store.connection, log.key):
                if entry := log.theirs(data):
                    file.write(msgspec.json.encode(entry) + b"\n")
