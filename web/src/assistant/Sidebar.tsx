import { SquarePen } from "lucide-react";
import { useState } from "react";
import { Action } from "../ui/actions";
import { Matches } from "./Matches";
import { linkTo } from "./place";
import { ThreadRow } from "./ThreadRow";
import type { Threads } from "./useThreads";

export function Sidebar({ threads, onOpen }: { threads: Threads; onOpen: () => void }) {
  const [words, setWords] = useState("");
  async function start() {
    location.hash = linkTo(await threads.blank());
    setWords("");
    onOpen();
  }
  return (
    <nav className="sidebar stack tight" aria-label="Chats">
      <Action run={start}>
        <SquarePen />
        New chat
      </Action>
      <input
        type="search"
        aria-label="Search chats"
        placeholder="Search chats"
        maxLength={200}
        value={words}
        onChange={(event) => setWords(event.target.value)}
      />
      {words.trim() ? (
        <Matches words={words.trim()} threads={threads} onOpen={onOpen} />
      ) : (
        <>
          <ul className="threads">
            {threads.list?.map((thread) => (
              <ThreadRow key={thread.id} thread={thread} threads={threads} onOpen={onOpen} />
            ))}
          </ul>
          {threads.showMore && (
            <Action className="quiet" run={threads.showMore}>
              Show older chats
            </Action>
          )}
        </>
      )}
    </nav>
  );
}
