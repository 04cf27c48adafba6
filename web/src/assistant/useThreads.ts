import type { ChatAgent } from "../chat/exchange";
import { read } from "../ui/http";
import { requireConnection } from "../ui/offline";
import { useFrames } from "../ui/useFrames";
import { linkTo } from "./place";

export type Thread = { id: string; title: string; created: string; updated: string };
export type Match = Thread & { message_id: string | null; excerpt: string };
export type Threads = ReturnType<typeof useThreads>;

type Frame = { reset?: boolean; threads: Thread[]; deleted: string[] };

const PAGE_SIZE = 50;

export const titleOf = (thread: Thread) => thread.title || "New chat";

function apply(old: Thread[] = [], { reset, threads, deleted }: Frame) {
  const replaced = new Set([...deleted, ...threads.map(({ id }) => id)]);
  const kept = reset ? [] : old.filter(({ id }) => !replaced.has(id));
  return [...threads, ...kept].sort((a, b) => Date.parse(b.updated) - Date.parse(a.updated));
}

const mayHaveMore = (old = false, frame: Frame) =>
  frame.reset ? frame.threads.length === PAGE_SIZE : old;

/** The live list of the user's chats, and what can be done with them. */
export function useThreads(home: ChatAgent) {
  const [list, setList] = useFrames(home, "roost_threads", apply);
  const [hasMore, setHasMore] = useFrames(home, "roost_threads", mayHaveMore);

  async function call<T>(method: string, ...args: unknown[]) {
    requireConnection(home);
    return (await home.call(method, args)) as T;
  }

  async function showMore() {
    const threads = await call<Thread[]>("list_threads", list?.at(-1)?.updated, PAGE_SIZE);
    setList((old) => apply(old, { threads, deleted: [] }));
    setHasMore(threads.length === PAGE_SIZE);
  }

  /** Without a message, it copies the whole chat. */
  async function fork(id: string, messageId?: string) {
    const path = `${new URL(home.getHttpUrl()).pathname}/sub/assistant/${id}/get-messages?limit=1`;
    const last = messageId ?? (await read<{ id: string }[]>(path)).at(-1)?.id;
    if (!last) throw new Error("This chat has no messages to copy.");
    location.hash = linkTo(await call("fork_thread", id, last));
  }

  return {
    list,
    showMore: hasMore ? showMore : undefined,
    /** The id of a chat with nothing in it. One that was never used is used now. */
    blank: async () =>
      list?.find(({ title, created, updated }) => !title && created === updated)?.id ??
      call<string>("create_thread"),
    rename: (id: string, title: string) => call("rename_thread", id, title),
    remove: (id: string) => call("delete_thread", id),
    search: (words: string) => call<Match[]>("search_threads", words),
    fork,
  };
}
