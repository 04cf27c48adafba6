// How a reply ended. It all comes from the stored message, so every tab shows the same.
import type { UIMessage } from "ai";

export type Ending = { status?: string; error?: string; errorCode?: string; retriedBy?: string };

export const endingOf = (message: UIMessage) =>
  (message.role === "assistant" ? (message.metadata ?? {}) : {}) as Ending;

/** Whether the reply failed or was stopped, or its last step said nothing. */
export function isUnfinished(message: UIMessage) {
  const { status } = endingOf(message);
  if (status !== "completed") return status === "failed" || status === "stopped";
  return message.parts
    .slice(message.parts.findLastIndex(({ type }) => type === "step-start") + 1)
    .every((part) => part.type === "reasoning" || (part.type === "text" && !part.text.trim()));
}

/** The newest unfinished reply that has not been retried, unless a user has written since. */
export const replyToRetry = (messages: UIMessage[]) =>
  messages
    .slice(messages.findLastIndex(({ role }) => role === "user") + 1)
    .findLast((message) => isUnfinished(message) && !endingOf(message).retriedBy);
