"""The checks of `roost doctor` that say what the loss of one machine would cost."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import redis

from actors.observability.checks import Check
from actors.provision.cluster.redis_access import REDIS_PORT, RedisAccess
from actors.provision.cluster.roster import read_roster
from actors.provision.cluster.sentinel import Sentinels
from actors.runtime.node_environment import STANDBY, tls_files


def check_redundancy(folder: Path, head: str, url: str) -> Iterator[Check]:
    yield Check(name="head", ok=True, text=f"The head is {head}.")
    roster = read_roster(folder)
    if not roster or roster.name not in url:  # The operator runs Redis.
        return
    if len(roster.members) == 1:
        text = (
            f"Redis has no replica. While {roster.members[0]} is down nothing is served, and with "
            "its disk all data and the secret key would be lost. Three machines prevent both. "
            f"Where nodes have types, two workers need the resource {STANDBY}."
        )
        yield Check(name="replicas", ok=True, text=text)
        return
    access = RedisAccess((folder / "token").read_text(), tls_files(folder))
    sentinels = Sentinels(access).ask(roster.members, len(roster.members))
    for member in roster.members:
        role = _role(access, member, roster.name)
        if role and member in sentinels:
            text = f"{member} has {role} and a Sentinel."
        else:
            missing = "Sentinel that answers" if role else "copy of Redis that is in step"
            text = f"{member} has no {missing}. The loss of another machine would stop the app."
        yield Check(name="replicas", ok=bool(role) and member in sentinels, text=text)


def _role(access: RedisAccess, host: str, user: str) -> str | None:
    with suppress(redis.RedisError), access.client(host, REDIS_PORT, user) as server:
        state = server.info("replication")
        if state["role"] == "master":
            return "Redis's primary"
        if state["master_link_status"] == "up":
            return "a replica of Redis"
    return None
