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

_PRIMARY = "Redis's primary"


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
    access = _access(folder)
    sentinels = Sentinels(access).ask(roster.members, len(roster.members))
    for member in roster.members:
        role = _role(access, member, roster.name)
        if role and member in sentinels:
            text = f"{member} has {role} and a Sentinel."
        else:
            missing = "Sentinel that answers" if role else "copy of Redis that is in step"
            text = (
                f"{member} has no {missing}. The loss of another machine would stop the app. "
                "Unless it is only catching up, start its node, or add a machine to take its place."
            )
        yield Check(name="replicas", ok=bool(role) and member in sentinels, text=text)


def check_outage(folder: Path) -> Iterator[Check]:
    """Yield nothing while Redis works. The other checks need a head, and a head needs Redis."""
    if not (roster := read_roster(folder)):
        return
    access = _access(folder)
    answers = Sentinels(access).ask(roster.members, roster.majority)
    if not answers:  # The operator may have moved to a Redis of their own.
        return
    primary = max(answers.values()).primary
    if len(answers) < roster.majority:
        silent = " and ".join(each for each in roster.members if each not in answers)
        cause = f"{silent} do not answer. Start a node there, with the cluster's token"
    elif _role(access, primary, roster.name) != _PRIMARY:
        cause = (
            f"its primary, on {primary}, does not answer. Unless a replica takes over within "
            "seconds, start the node there, or read its node.log"
        )
    else:
        return
    text = (
        f"Redis cannot be used, because {cause}. If what is missing is gone for good, run "
        f"`roost node promote` on a member that is left: {' or '.join(answers)}."
    )
    yield Check(name="replicas", ok=False, text=text)


def _access(folder: Path) -> RedisAccess:
    return RedisAccess((folder / "token").read_text(), tls_files(folder))


def _role(access: RedisAccess, host: str, user: str) -> str | None:
    with suppress(redis.RedisError), access.client(host, REDIS_PORT, user) as server:
        state = server.info("replication")
        if state["role"] == "master":
            return _PRIMARY
        if state["master_link_status"] == "up":
            return "a replica of Redis"
    return None
