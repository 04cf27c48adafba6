"""The feature behind `self.mcp`. The rest of this folder is imported only once it is used."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from actors.agent.connection import Connection
from actors.agent.feature import Feature, instance_of
from actors.features.mcp_client.base import MCP_PART, NO_SERVERS, McpClientHooks
from actors.security.access import User

if TYPE_CHECKING:
    from actors.features.mcp_client.client import McpClient
    from actors.features.tools import Tool


class McpServers(Feature[McpClientHooks]):
    kind = "roost-mcp-servers"

    def for_caller(self) -> "McpClient":
        from actors.features.mcp_client.client import McpClient
        from actors.features.mcp_client.registry import owner_for_caller

        instance = instance_of(self.agent)
        return McpClient(instance, owner_for_caller(instance))

    def greeting(self, agent: McpClientHooks, connection: Connection) -> Sequence[bytes]:
        instance = instance_of(agent)
        if MCP_PART not in instance.buffer.parts:
            return [NO_SERVERS]
        from actors.features.mcp_client.pool import ConnectionPool

        return [instance.get(ConnectionPool).greeting(connection.user)]

    async def wait_for_tools(self, user: User | None) -> None:
        """Wait briefly for servers that are still connecting, as they are after `on_start`."""
        instance = instance_of(self.agent)
        if MCP_PART in instance.buffer.parts:
            from actors.features.mcp_client.pool import ConnectionPool
            from actors.features.mcp_client.registry import owner_for

            await instance.get(ConnectionPool).wait_for_tools(owner_for(user))

    def chat_tools(self, taken: Collection[str], *, unabridged: bool = False) -> "list[Tool]":
        """The tools of the caller's servers, under names that are not among `taken`."""
        if MCP_PART not in instance_of(self.agent).buffer.parts:
            return []
        from actors.features.mcp_client.chat_tools import chat_tools

        return chat_tools(instance_of(self.agent), taken, unabridged)
