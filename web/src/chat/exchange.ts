// `useAgentChat` shows a change at once, and never says whether the server took it. This does.
import type { useAgentChat } from "@cloudflare/ai-chat/react";
import type { UIMessage } from "ai";
import { requireConnection, type Socket } from "../ui/offline";
import { refusalText } from "./words";

export type ChatAgent = Parameters<typeof useAgentChat>[0]["agent"] &
  Socket & { call(method: string, args?: unknown[]): Promise<unknown> };

type Frame = {
  type: string;
  messages?: UIMessage[];
  message?: UIMessage;
  /** These are the messages that a socket gets when it opens. */
  connect?: boolean;
  error?: string | boolean;
  body?: string;
  frame?: string;
  messageIds?: string[];
};

const TOO_LARGE = 1009;

export function frameOf({ data }: MessageEvent): Frame | undefined {
  const isOurs = typeof data === "string" && /^\{"type":"(cf_agent_|roost_error")/.test(data);
  return isOurs ? JSON.parse(data) : undefined;
}

/**
 * Runs `send`, and resolves once the server's messages show that it `isDone`. If the connection is
 * lost in the meantime, the messages that come with the next one settle the matter.
 */
export async function exchange(
  agent: ChatAgent,
  send: () => unknown,
  isDone: (stored: UIMessage[]) => boolean,
) {
  requireConnection(agent);
  const ended = new AbortController();
  const options = { signal: ended.signal };
  const wasSentAtOnce = agent.readyState === WebSocket.OPEN;
  let wasLost = false;
  await new Promise<void>((resolve, reject) => {
    const refuse = (why?: string) => reject(new Error(refusalText(why)));
    function receive(event: MessageEvent) {
      const frame = frameOf(event);
      const stored = frame?.message ? [frame.message] : frame?.messages;
      if (stored && isDone(stored)) resolve();
      else if (frame?.connect && wasLost)
        reject(new Error("That did not arrive, because the connection was lost. Try again."));
      else if (frame?.frame?.startsWith("cf_agent_")) refuse(String(frame.error));
      // A reply that fails names the message that it answers, and a refused request names none.
      else if (frame?.error === true && !frame.messageIds) refuse(frame.body);
    }
    function lose({ code }: CloseEvent) {
      wasLost = wasSentAtOnce;
      if (code === TOO_LARGE) refuse("limits.message_bytes");
    }
    agent.addEventListener("message", receive, options);
    agent.addEventListener("close", lose, options);
    send();
  }).finally(() => ended.abort());
}

export function post(agent: ChatAgent, type: string, fields: object = {}) {
  agent.send(JSON.stringify({ type: `cf_agent_${type}`, ...fields }));
}
