"""What the drills need to know about the machines that keep Redis, and about the head."""

import asyncio
import contextlib
import json

import redis

from actors.provision.cluster import certificates
from actors.provision.cluster.redis_access import REDIS_PORT, RedisAccess
from tests.provision.cluster.kit import PATIENCE
from tests.provision.cluster.machines import SHARED
from tests.support.waiting import eventually


class Members:
    def __init__(self, machines, token):
        self._machines = machines
        self._access = RedisAccess(token, certificates.issue(SHARED, token))
        self.head = self.primary = None
        self.replicas = []

    async def until_whole(self, *machines):
        """Wait for a primary, two replicas in step, and one head that all nodes have joined."""
        nodes = machines or self._machines
        await eventually(lambda: asyncio.to_thread(self._look, nodes), "whole", PATIENCE)

    def _look(self, nodes):
        by_address = {each.address: each for each in nodes}
        heads = {each.head if each.is_ready else None for each in nodes}
        rosters = {each.read("roster.json") for each in nodes}
        if len(heads) > 1 or len(rosters) > 1 or not heads <= by_address.keys():
            return f"heads {heads}, rosters {rosters}"
        roles = {each: self._role(each) for each in json.loads(rosters.pop())["members"]}
        if sorted(roles.values()) != ["primary", "replica", "replica"]:
            return roles
        self.head = by_address[heads.pop()]
        self.primary, *self.replicas = (by_address[each] for each in sorted(roles, key=roles.get))
        return "whole"

    def _role(self, address):
        with contextlib.suppress(redis.RedisError), self._access.client(address, REDIS_PORT) as one:
            state = one.info("replication")
            if state["role"] == "master":
                return "primary"
            return "replica" if state["master_link_status"] == "up" else "behind"
        return "closed"
