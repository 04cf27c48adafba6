"""The names of Redis keys. All keys of one agent share a hash tag, and so a Cluster slot."""

import zlib
from functools import lru_cache
from urllib.parse import quote, unquote

from actors.storage.changes import HEAD

PARTITIONS = 128

APP_TAG = "{app}"
"""The hash tag of every key that belongs to no agent, so that one script may use any of them."""


def partition_of(agent: str) -> int:
    return zlib.crc32(agent.encode()) % PARTITIONS


class Keys:
    """The keys of one app. An agent is identified by the string `<kind>/<name>`."""

    def __init__(self, app: str) -> None:
        self.root = f"roost:{app}:"
        self.agent_prefix = lru_cache(maxsize=4096)(self._agent_prefix)
        self.head = lru_cache(maxsize=4096)(lambda agent: self.of_agent(agent, HEAD))

    def of_app(self, name: str) -> str:
        return f"{self.root}{APP_TAG}:{name}"

    def of_gateway(self, name: str) -> str:
        return f"{self.root}{{gateway}}:{name}"

    def of_partition(self, partition: int, name: str) -> str:
        return f"{self.root}{{{partition}}}:{name}"

    def of_agent(self, agent: str, part: str) -> str:
        return self.agent_prefix(agent) + part

    def agent_of(self, key: str) -> str:
        """The agent that has this key."""
        _, kind, name, _ = key.removeprefix(self.root).split(":", 3)
        return f"{kind}/{unquote(name)}"

    def _agent_prefix(self, agent: str) -> str:
        kind, _, name = agent.partition("/")
        return self.of_partition(partition_of(agent), f"{kind}:{quote(name, safe='')}:")
