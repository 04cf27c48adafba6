import { useAgent } from "agents/react";
import { useState } from "react";
import { Chat } from "../chat/Chat";
import { ChatPage } from "../chat/ChatPage";
import { type Connected, McpServers } from "../chat/McpServers";
import { type Asked, Question } from "../chat/Question";
import { useConnection } from "../ui/connection";
import { requireConnection } from "../ui/offline";

export function App() {
  const connection = useConnection("assistant", "@me");
  const [mcp, setMcp] = useState<Connected>();
  const agent = useAgent<{ questions: Record<string, Asked> }>({
    ...connection.options,
    onMcpUpdate: setMcp,
  });
  function call(method: string, args: unknown[]) {
    requireConnection(agent);
    return agent.call(method, args);
  }
  return (
    <ChatPage title="MCP chat" connection={connection} aside={<McpServers mcp={mcp} call={call} />}>
      <Chat
        agent={agent}
        greeting="Add a server, and ask away"
        suggestions={["Which tools do you have?"]}
      >
        {Object.entries(agent.state?.questions ?? {}).map(([id, asked]) => (
          <Question key={id} {...asked} answer={(values) => call("answer", [id, values])} />
        ))}
      </Chat>
    </ChatPage>
  );
}
