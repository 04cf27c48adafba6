// The address is `#/THREAD`, or `#/THREAD/MESSAGE` for a message that a search has found.
import { useLocationProperty } from "wouter/use-browser-location";
import { decoded } from "../chat/files";

export function usePlace() {
  const [, threadId, messageId] = useLocationProperty(() => location.hash).split("/");
  return { threadId, messageId: messageId && decoded(messageId) };
}

export const linkTo = (threadId: string, messageId?: string | null) =>
  `#/${threadId}${messageId ? `/${encodeURIComponent(messageId)}` : ""}`;
