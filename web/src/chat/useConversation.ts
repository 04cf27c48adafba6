import { useAgentChat } from "@cloudflare/ai-chat/react";
import { type FileUIPart, generateId, isToolUIPart, type UIMessage } from "ai";
import { useEffect, useState } from "react";
import { requireConnection } from "../ui/offline";
import { endingOf } from "./endings";
import { type ChatAgent, exchange, frameOf, post } from "./exchange";
import { useEarlier } from "./useEarlier";
import { refusalText } from "./words";

export type Tools = Record<string, (input: unknown) => unknown>;
export type Answer = { toolCallId: string; approved: boolean };

export type Conversation = ReturnType<typeof useConversation>;

export const textOf = ({ parts }: UIMessage) =>
  parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n\n");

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

  const earlier = useEarlier(agent, chat.messages, unsentId);

  async function send(text: string, files: FileUIPart[] = []) {
    const parts = [...files, ...(text ? [{ type: "text" as const, text }] : [])];
    const message: UIMessage = { id: generateId(), role: "user", parts };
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

  // The hook's own ways to do these know only the newest messages, and show the change too soon.
  function request(trigger: string, message: object, isDone: (stored: UIMessage[]) => boolean) {
    const init = { body: JSON.stringify({ trigger, messages: [message] }) };
    return exchange(
      agent,
      () => post(agent, "use_chat_request", { id: generateId(), init }),
      isDone,
    );
  }

  async function edit(message: UIMessage, text: string) {
    if (!text) throw new Error("A message cannot be empty.");
    if (text === textOf(message)) return regenerateFrom(message);
    const parts = [...message.parts.filter(({ type }) => type !== "text"), { type: "text", text }];
    const isEdited = (each: UIMessage) => each.id === message.id && textOf(each) === text;
    await request("submit-message", { ...message, parts }, (stored) => stored.some(isEdited));
  }

  const promptOf = (reply: UIMessage) =>
    earlier.messages
      .slice(0, earlier.messages.indexOf(reply))
      .findLast(({ role }) => role === "user");

  function regenerateFrom(prompt: UIMessage) {
    const last = earlier.messages.at(-1);
    const isReplaced = (stored: UIMessage[]) =>
      last === prompt || !stored.some(({ id }) => id === last?.id);
    return request("regenerate-message", prompt, isReplaced);
  }

  async function switchTo(versionId: string) {
    requireConnection(agent);
    await agent.call("switch_version", [versionId]);
  }

  // The hook's `regenerate` would hide the reply and all after it, and run its tools again.
  function retry({ id, role }: UIMessage) {
    return request("retry-message", { id, role }, (stored) =>
      stored.some((each) => each.id === id && endingOf(each).retriedBy),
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
    ...earlier,
    busy: chat.isStreaming || chat.isRecovering || chat.status === "submitted",
    sending: Boolean(unsentId),
    refusal,
    send,
    retry,
    edit,
    promptOf,
    regenerate: (reply: UIMessage) => regenerateFrom(promptOf(reply) as UIMessage),
    switchTo,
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
