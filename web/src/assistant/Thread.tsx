import { useAgent } from "agents/react";
import { type ReactNode, useEffect } from "react";
import { Chat } from "../chat/Chat";
import { useDocuments } from "../chat/useDocuments";
import { useVersions } from "../chat/useVersions";
import { Empty } from "../ui/basics";
import { useConnection } from "../ui/connection";
import type { Shelf } from "./Files";
import { useCall } from "./useCall";
import type { Threads } from "./useThreads";

const SUGGESTIONS = [
  "Remember that I am vegetarian",
  "Save a shopping list with eggs and milk as a file",
  "Research two topics: what hens eat, and what goats eat",
  "Draw a bar chart of 30 eggs in May and 42 in June",
];

type Props = {
  id: string;
  found?: string;
  threads: Threads;
  /** What goes beside the chat, given the chat's own files. */
  children: (own?: Shelf) => ReactNode;
};

export function Thread({ id, found, threads, children }: Props) {
  const { options, refusal } = useConnection("home", "@me");
  const agent = useAgent({ ...options, sub: [{ agent: "assistant", name: id }] });
  const [documents, versions] = [useDocuments(agent), useVersions(agent)];
  const call = useCall({ ...options, name: `@me/sub/assistant/${encodeURIComponent(id)}` });
  const title = threads.list?.find((each) => each.id === id)?.title;
  useEffect(() => {
    document.title = title ? `${title} · Assistant` : "Assistant";
  }, [title]);
  return (
    <>
      {refusal ? (
        <div className="column">
          <Empty title="This chat cannot be opened">It may have been deleted.</Empty>
        </div>
      ) : (
        <Chat
          agent={agent}
          greeting="Ask anything, or drop a file here"
          suggestions={SUGGESTIONS}
          documents={documents}
          versions={versions}
          fork={(messageId) => threads.fork(id, messageId)}
          found={found}
          call={call}
          overlaps
        />
      )}
      {children(refusal ? undefined : { agent, documents })}
    </>
  );
}
