import type { UIMessage } from "ai";
import { useEffect, useState } from "react";
import useSWRImmutable from "swr/immutable";
import { read } from "../ui/http";
import { type ChatAgent, frameOf } from "./exchange";

const PAGE_SIZE = 100;

/**
 * The server sends only the `newest` messages. This puts earlier ones before them: those that were
 * asked for, and those that have been pushed out of the newest since the page loaded.
 */
export function useEarlier(agent: ChatAgent, newest: UIMessage[], unsentId?: string) {
  const [shown, setShown] = useState({ newest, earlier: [] as UIMessage[] });
  if (shown.newest !== newest) {
    const before = [...shown.earlier, ...shown.newest];
    const seam = before.findIndex(({ id }) => id === newest[0]?.id);
    setShown({ newest, earlier: before.slice(0, Math.max(seam, 0)) });
  }
  const messages = [...shown.earlier, ...newest];

  useEffect(() => {
    function listen(event: MessageEvent) {
      const changed = frameOf(event)?.message;
      const update = (each: UIMessage) => (each.id === changed?.id ? changed : each);
      if (changed) setShown((old) => ({ ...old, earlier: old.earlier.map(update) }));
    }
    agent.addEventListener("message", listen);
    return () => agent.removeEventListener("message", listen);
  }, [agent]);

  // Only asking shows whether there are more.
  const first = messages[0]?.id;
  const probe = first && first !== unsentId ? pageUrl(agent, first, 1) : null;
  const hasMore = Boolean(useSWRImmutable<UIMessage[]>(probe, read).data?.length);

  async function showMore() {
    const page = await read<UIMessage[]>(pageUrl(agent, first as string, PAGE_SIZE));
    setShown((old) => {
      const fits = (old.earlier[0] ?? old.newest[0])?.id === first;
      return fits ? { ...old, earlier: [...page, ...old.earlier] } : old;
    });
  }
  return { messages, showMore: hasMore ? showMore : undefined };
}

function pageUrl(agent: ChatAgent, before: string, limit: number) {
  const url = new URL(agent.getHttpUrl() || location.href);
  url.pathname += "/get-messages";
  url.searchParams.set("before", before);
  url.searchParams.set("limit", String(limit));
  return url.href;
}
