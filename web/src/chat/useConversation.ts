import { useAgentChat } from "@cloudflare/ai-chat/react";
import { generateId, isToolUIPart, type UIMessage } from "ai";
import { useEffect, useState } from "react";
import { requireConnection } from "../ui/offline";
import { endingOf } from "./endings";
import { type ChatAgent, exchange, frameOf, post } from "./exchange";
import { useEarlier } from "./useEarlier";
import { refusalText } from "./words";

export type Tools = Record<string, (input: unknown) => unknown>;
export type Answer = { toolCallId: string; approved: boolean };

const RENDER_MILLISECONDS = 40;

/** A chat's messages, and what a person can do with it. An action throws if it was not done. */
export function useConversation(agent: ChatAgent, tools: Tools) {
  const chat = useAgentChat({
    agent,
    experimental_throttle: RENDER_MILLISECONDS,
    syncMessagesToServer: false,
    async onToolCall({ toolCall: { toolName, toolCallId, input }, addToolOutput }) {
      if (!Object.hasOwn(tools, toolName)) return;
      try {
        addToolOutput({ toolCallId, output: await tools[toolName]?.(input) });
      } catch (error) {
        addToolOutput({ toolCallId, state: "output-error", errorText: String(error) });
      }
    },
  });
  const [unsentId, setUnsentId] = useState<string>();
  const [refusal, setRefusal] = useRefusal(agent);

  async function send(text: string) {
    const message: UIMessage = { id: generateId(), role: "user", parts: [{ type: "text", text }] };
    const isSent = ({ id }: UIMessage) => id === message.id;
    requireConnection(agent);
    setRefusal(undefined);
    setUnsentId(message.id);
    try {
      await exchange(
        agent,
        () => chat.sendMessage(message),
        (stored) => stored.some(isSent),
      );
    } catch (error) {
      chat.setMessages((shown) => shown.filter((each) => !isSent(each)));
      throw error;
    } finally {
      setUnsentId(undefined);
    }
  }

  // The hook's `regenerate` would delete the reply and all after it, and run its tools again.
  function retry({ id, role }: UIMessage) {
    const body = JSON.stringify({ trigger: "retry-message", messages: [{ id, role }] });
    return exchange(
      agent,
      () => post(agent, "use_chat_request", { id: generateId(), init: { body } }),
      (stored) => stored.some((each) => each.id === id && endingOf(each).retriedBy),
    );
  }

  // The hook's `clearHistory` would empty the page before the server has agreed.
  const clear = () =>
    exchange(
      agent,
      () => post(agent, "chat_clear"),
      (stored) => stored.length === 0,
    );

  // Its `addToolApprovalResponse` would do the same, and knows only the newest messages.
  function answer({ toolCallId, approved }: Answer) {
    const isDecided = (part: UIMessage["parts"][number]) =>
      isToolUIPart(part) && part.toolCallId === toolCallId && part.state !== "approval-requested";
    return exchange(
      agent,
      () => post(agent, "tool_approval", { toolCallId, approved }),
      (stored) => stored.some(({ parts }) => parts.some(isDecided)),
    );
  }

  function stop() {
    requireConnection(agent);
    return chat.stop();
  }

  return {
    ...useEarlier(agent, chat.messages, unsentId),
    busy: chat.isStreaming || chat.isRecovering || chat.status === "submitted",
    sending: Boolean(unsentId),
    refusal,
    send,
    retry,
    clear,
    answer,
    stop,
  };
}

/** Why the server refused the result of a tool that ran here. The hook has no place for that. */
function useRefusal(agent: ChatAgent) {
  const [refusal, setRefusal] = useState<string>();
  useEffect(() => {
    function listen(event: MessageEvent) {
      const { frame, error } = frameOf(event) ?? {};
      if (frame === "cf_agent_tool_result") setRefusal(refusalText(String(error)));
    }
    agent.addEventListener("message", listen);
    return () => agent.removeEventListener("message", listen);
  }, [agent]);
  return [refusal, setRefusal] as const;
}
